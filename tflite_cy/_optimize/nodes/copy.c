/* Copies of many small pieces. */
#include "copy.h"

/* Run `loop` with a constant `unit`, for which `move` compiles to one or two plain moves. */
#define WITH_UNIT(size, loop)                                    \
    if (size == 1) { enum { unit = 1, is_exact = 1 }; loop; }    \
    else if (size < 4) { enum { unit = 2, is_exact = 0 }; loop; } \
    else if (size == 4) { enum { unit = 4, is_exact = 1 }; loop; } \
    else if (size < 8) { enum { unit = 4, is_exact = 0 }; loop; } \
    else if (size == 8) { enum { unit = 8, is_exact = 1 }; loop; } \
    else if (size <= 16) { enum { unit = 8, is_exact = 0 }; loop; } \
    else if (size <= 32) { enum { unit = 16, is_exact = 0 }; loop; } \
    else if (size <= 64) { enum { unit = 32, is_exact = 0 }; loop; } \
    else { const ptrdiff_t unit = size, is_exact = 1; loop; }

static inline void move(char *target, const char *source, ptrdiff_t size, ptrdiff_t unit,
                        bool is_exact)
{
    memcpy(target, source, (size_t)unit);
    if (!is_exact)
        memcpy(target + size - unit, source + size - unit, (size_t)unit);
}

void tflk_copy_rows(char *target, ptrdiff_t target_step, const char *source,
                      ptrdiff_t source_step, ptrdiff_t rows, ptrdiff_t size)
{
    WITH_UNIT(size, for (ptrdiff_t row = 0; row < rows; row++)
        move(target + row * target_step, source + row * source_step, size, unit, is_exact))
}

static void copy_axes(char *target, const char *source, const axis_copy *axes, int rank,
                      ptrdiff_t size)
{
    if (rank == 0)
        memcpy(target, source, (size_t)size);
    else if (rank == 1)
        tflk_copy_rows(target, axes->target_step, source, axes->source_step, axes->count, size);
    else
        for (ptrdiff_t at = 0; at < axes->count; at++)
            copy_axes(target + at * axes->target_step, source + at * axes->source_step, axes + 1,
                      rank - 1, size);
}

void tflk_copy_box(char *target, const char *source, const axis_copy *axes, int rank,
                     ptrdiff_t size)
{
    axis_copy kept[TFLK_MAX_RANK];
    int count = 0;
    for (int axis = 0; axis < rank; axis++) {
        if (axes[axis].count == 0)
            return;
        if (axes[axis].count > 1)
            kept[count++] = axes[axis];
    }
    while (count && kept[count - 1].target_step == size && kept[count - 1].source_step == size)
        size *= kept[--count].count;
    copy_axes(target, source, kept, count, size);
}

void tflk_copy_picked(char *target, const char *source, const int32_t *indices, ptrdiff_t count,
                      ptrdiff_t size)
{
    WITH_UNIT(size, for (ptrdiff_t at = 0; at < count; at++)
        move(target + at * size, source + indices[at] * size, size, unit, is_exact))
}
