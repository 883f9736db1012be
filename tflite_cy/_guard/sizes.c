/* Checks on the values from which kernels work out the size of a result, often in 32 bits. */
#include "hazard.h"
#include "operands.h"

const char *tflg_check_broadcast_args(const tflg_site *site, bool is_running)
{
    const tflk_tensor *a = integers(site, 0, is_running), *b = integers(site, 1, is_running);
    if (!a || !b)
        return NULL;
    for (int64_t i = tflg_size(a->dims), j = tflg_size(b->dims); i-- > 0 && j-- > 0;) {
        const int64_t first = integer_at(a, i), second = integer_at(b, j);
        if (first != second && first != 1 && second != 1)
            return "the shapes that they hold do not broadcast.";
    }
    return NULL;
}

const char *tflg_check_shape(const tflg_site *site, bool is_running)
{
    return has_item_outside(integers(site, 0, is_running), 0, INT32_MAX) ? "a length is negative, or too large." : NULL;
}

const char *tflg_check_size(const tflg_site *site, bool is_running)
{
    return has_item_outside(integers(site, 1, is_running), 1, INT32_MAX) ? "the size must be positive." : NULL;
}

const char *tflg_check_transpose_conv(const tflg_site *site, bool is_running)
{
    const struct { int padding, strides[2]; } *options = site->node->options; /* Width first. */
    const tflk_tensor *shape = integers(site, 0, is_running);
    const tflk_ints *window = tflg_operand(site, 1)->dims, *image = tflg_operand(site, 2)->dims;
    if (!shape || tflg_size(shape->dims) != 4 || window->size != 4 || image->size != 4)
        return NULL;
    if (integer_at(shape, 3) != window->at[0])
        return "the weights do not give the channels that are asked for.";
    for (int axis = 1; axis < 3; axis++) {
        const int stride = options->strides[2 - axis];
        const int reach = options->padding == TFLK_VALID ? window->at[axis] : 1;
        const int64_t span = integer_at(shape, axis) - reach;
        if (stride > 0 && (span + stride) / stride != image->at[axis])
            return "the image does not fit the shape that is asked for.";
    }
    return NULL;
}
