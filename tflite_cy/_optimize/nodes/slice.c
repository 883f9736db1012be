/* STRIDED_SLICE and GATHER. */
#include "copy.h"

typedef struct {
    int from_start, to_end, ellipsis, new_axes, dropped; /* Each has a bit for each axis. */
    bool ends_are_offsets;
} slice_options;

static bool matches_slice(tflk_site *site)
{
    const slice_options *options = site->node->options;
    return has_arity(site, 4, 1) && keeps_type(site) && !options->ellipsis && !options->new_axes
           && !options->ends_are_offsets;
}

static ptrdiff_t slice_bound(int64_t index, ptrdiff_t length, ptrdiff_t stride)
{
    index += index < 0 ? length : 0;
    return larger(-(stride < 0), smaller((ptrdiff_t)index, length - (stride < 0)));
}

static int invoke_slice(tflk_site *site)
{
    const slice_options *options = site->node->options;
    const tflk_tensor *input = INPUT(0), *output = OUTPUT(0);
    const tflk_tensor *begins = INPUT(1), *ends = INPUT(2), *strides = INPUT(3);
    if (!can_copy(input, output))
        return TFLK_DECLINED;
    for (int operand = 1; operand < 4; operand++)
        if (!has_data(INPUT(operand)) || INPUT(operand)->type != TFCY_INT32
            || count_of(INPUT(operand)) != RANK(input))
            return TFLK_DECLINED;

    axis_copy axes[TFLK_MAX_RANK];
    ptrdiff_t dims[TFLK_MAX_RANK], offset = 0, target_step = item_size(input);
    int first = TFLK_MAX_RANK;
    for (int axis = RANK(input) - 1; axis >= 0; axis--) {
        const ptrdiff_t length = DIM(input, axis), stride = (ptrdiff_t)integer_at(strides, axis);
        const bool is_dropped = options->dropped >> axis & 1;
        int64_t begin = integer_at(begins, axis), end = integer_at(ends, axis);
        if (stride == 0 || (is_dropped && (stride != 1 || begin < -length || begin >= length)))
            return TFLK_DECLINED;
        if (options->from_start >> axis & 1)
            begin = stride > 0 ? 0 : length;
        if (options->to_end >> axis & 1)
            end = stride > 0 ? length : -length - 1;
        ptrdiff_t start = slice_bound(begin, length, stride);
        ptrdiff_t span = is_dropped ? 1 : slice_bound(end, length, stride) - start;
        ptrdiff_t count = stride > 0 ? divide_up(span, stride) : divide_up(-span, -stride);
        if (count <= 0)
            return TFLK_DECLINED;
        if (!is_dropped)
            dims[--first] = count;
        axes[axis] = (axis_copy){count, target_step, count > 1 ? stride * step_of(input, axis) : 0};
        offset += start * step_of(input, axis);
        target_step *= count;
    }
    if (!has_shape(output, TFLK_MAX_RANK - first, dims + first))
        return TFLK_DECLINED;
    tflk_copy_box(output->data, (const char *)input->data + offset, axes, RANK(input),
                  item_size(input));
    return TFLK_OK;
}

const tflk_kernel tflk_slice = {
    .name = "movement", .ops = "STRIDED_SLICE", .matches = matches_slice, .invoke = invoke_slice,
};

typedef struct { int axis, batch_axes; } gather_options;

static bool matches_gather(tflk_site *site)
{
    return has_arity(site, 2, 1) && keeps_type(site) && is_plain(INPUT(1), TFCY_INT32)
           && ((const gather_options *)site->node->options)->batch_axes == 0;
}

static int invoke_gather(tflk_site *site)
{
    const tflk_tensor *input = INPUT(0), *output = OUTPUT(0);
    if (!can_copy(input, output) || !has_data(INPUT(1)))
        return TFLK_DECLINED;
    const int axis = axis_of(input, ((const gather_options *)site->node->options)->axis);
    if (axis < 0)
        return TFLK_DECLINED;
    const int32_t *indices = INPUT(1)->data;
    const ptrdiff_t count = count_of(INPUT(1)), size = step_of(input, axis);
    const ptrdiff_t groups = product(input, 0, axis);
    const uint32_t length = (uint32_t)DIM(input, axis);
    uint32_t is_outside = 0;
    for (ptrdiff_t at = 0; at < count; at++)
        is_outside |= (uint32_t)indices[at] >= length;
    if (is_outside || (double)output->bytes != (double)groups * (double)count * (double)size)
        return TFLK_DECLINED;
    for (ptrdiff_t group = 0; group < groups; group++) {
        const char *source = (const char *)input->data + group * DIM(input, axis) * size;
        char *target = (char *)output->data + group * count * size;
        tflk_copy_picked(target, source, indices, count, size);
    }
    return TFLK_OK;
}

const tflk_kernel tflk_gather = {
    .name = "movement", .ops = "GATHER", .matches = matches_gather, .invoke = invoke_gather,
};
