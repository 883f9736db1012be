/* For ops that only move values, which the builtin kernels copy one by one.
 *
 * Each of ours works out its output's shape, and declines unless the output has it already. So the
 * builtin kernel resizes a dynamic output, and reports a bad index. */
#ifndef TFLK_COPY_H
#define TFLK_COPY_H

#include "kernel.h"

typedef struct { ptrdiff_t count, target_step, source_step; } axis_copy;

void tflk_copy_rows(char *target, ptrdiff_t target_step, const char *source, ptrdiff_t source_step,
                    ptrdiff_t rows, ptrdiff_t size);
/* Copy a box of items. Axes of one index, and those that continue a run of bytes, cost nothing. */
void tflk_copy_box(char *target, const char *source, const axis_copy *axes, int rank,
                   ptrdiff_t size);
/* target[i] = source[indices[i]] */
void tflk_copy_picked(char *target, const char *source, const int32_t *indices, ptrdiff_t count,
                      ptrdiff_t size);

static inline ptrdiff_t step_of(const tflk_tensor *tensor, int axis)
{
    return item_size(tensor) * product(tensor, axis + 1, RANK(tensor));
}

static inline bool keeps_type(tflk_site *site)
{
    return item_size(INPUT(0)) && INPUT(0)->type == OUTPUT(0)->type && site->node->options;
}

static inline bool can_copy(const tflk_tensor *a, const tflk_tensor *b)
{
    return has_data(a) && has_data(b) && a->type == b->type && a->data != b->data;
}

#endif
