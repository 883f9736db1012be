/* What the filters share: scratch memory, where a pixel's bytes lie, and how levels are mixed. */
#ifndef TFLITE_CY_RESAMPLE_PARTS_H
#define TFLITE_CY_RESAMPLE_PARTS_H

#include "resample.h"
#include "resample_loops.h"

#if defined(TFLF_HAS_AVX2) || defined(TFLF_HAS_NEON)
#define DONE_BY_SIMD(job, loop) ((job)->uses_simd ? (loop) : 0)
#else
#define DONE_BY_SIMD(job, loop) ((void)(job), (ptrdiff_t)(0 * sizeof(loop)))
#endif

enum { SLOTS = TFLF_SLOTS, OUTSIDE = -1, NO_ROW = -2, CACHE_LINE = 64 };

#define LEAST(a, b) ((a) < (b) ? (a) : (b))
#define MOST(a, b) ((a) > (b) ? (a) : (b))

/* Hands out the scratch memory. With none, it only counts. */
typedef struct {
    char *memory;
    uint64_t used;
} scratch;

static inline void *take(scratch *from, uint64_t count, size_t size)
{
    void *part = from->memory ? from->memory + from->used : NULL;
    from->used += (count * size + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
    return part;
}

/* The offsets of the lowest byte of some pixels side by side, and of the one after the highest. */
typedef struct {
    ptrdiff_t low, high;
} extent;

static inline extent extent_of(const tflf_job *job, ptrdiff_t pixels)
{
    const ptrdiff_t *at = job->colours, reach = (pixels - 1) * job->x.stride;
    return (extent){LEAST(at[0], LEAST(at[1], at[2])) + LEAST(reach, 0),
                    MOST(at[0], MOST(at[1], at[2])) + MOST(reach, 0) + 1};
}

/* Whether vectors can read the rows. If not, as for planes or a rotated view, plain loops do. */
static inline bool is_dense(const tflf_job *job)
{
    const extent pair = extent_of(job, LEAST(job->x.frame_length, 2));
    return job->x.frame_length > 1 && pair.high - pair.low <= TFLF_WINDOW;
}

/* For a dense frame. A window starts at the lowest byte of two pixels side by side. */
static inline tflf_window window_of(const tflf_job *job)
{
    const ptrdiff_t low = extent_of(job, 2).low;
    tflf_window window;
    for (int slot = 0; slot < 2 * SLOTS; slot++) {
        const ptrdiff_t at = slot / SLOTS * TFLF_WINDOW + job->colours[slot % SLOTS % 3] - low;
        window.left[slot] = (uint8_t)at;
        window.right[slot] = (uint8_t)(at + job->x.stride);
    }
    return window;
}

typedef struct {
    ptrdiff_t first, second; /* Two pixels of the frame, or OUTSIDE. */
    int16_t weight; /* The second one's. */
} neighbours;

static inline bool are_inside(neighbours two)
{
    return two.first != OUTSIDE && two.second != OUTSIDE;
}

static inline ptrdiff_t pixel_or_outside(const tflf_axis *axis, ptrdiff_t pixel)
{
    return pixel >= 0 && pixel < axis->frame_length ? pixel : OUTSIDE;
}

/* From an index into `from`, whose last pixel repeats. */
static inline ptrdiff_t in_frame(const tflf_axis *axis, ptrdiff_t index)
{
    return pixel_or_outside(axis, axis->from.start + LEAST(index, axis->from.length - 1));
}

/* The pixels around the centre of the tensor's pixel `index`. */
static inline neighbours neighbours_of(const tflf_axis *axis, ptrdiff_t index)
{
    const double step = (double)axis->from.length / (double)axis->to.length;
    const double centre = MOST(((double)index + 0.5) * step - 0.5, 0.0);
    const int64_t fixed = (int64_t)(centre * (1 << TFLF_WEIGHT_SHIFT) + 0.5);
    const ptrdiff_t whole = (ptrdiff_t)(fixed >> TFLF_WEIGHT_SHIFT);
    const int16_t weight = (int16_t)(fixed & ((1 << TFLF_WEIGHT_SHIFT) - 1));
    return (neighbours){in_frame(axis, whole), in_frame(axis, whole + 1), weight};
}

static inline int16_t mix(int first, int second, int weight)
{
    const int half = 1 << (TFLF_WEIGHT_SHIFT - 1);
    return (int16_t)((first * 2 * half + (second - first) * weight + half) >> TFLF_WEIGHT_SHIFT);
}

static inline uint8_t whole_level(int level, int fraction_bits)
{
    return (uint8_t)((level + (1 << (fraction_bits - 1))) >> fraction_bits);
}

#endif
