/* MIRROR_PAD and PAD. */
#include "copy.h"

enum { REFLECT = 1, SYMMETRIC = 2 };

static bool matches_mirror_pad(tflk_site *site)
{
    const int *mode = site->node->options;
    return has_arity(site, 2, 1) && keeps_type(site) && (*mode == REFLECT || *mode == SYMMETRIC);
}

static int invoke_mirror_pad(tflk_site *site)
{
    const tflk_tensor *input = INPUT(0), *pads = INPUT(1), *output = OUTPUT(0);
    if (!can_copy(input, output) || !has_integers(pads) || count_of(pads) != 2 * RANK(input)
        || RANK(output) != RANK(input))
        return TFLK_DECLINED;
    const ptrdiff_t skips_edge = *(const int *)site->node->options == REFLECT;
    const int rank = RANK(input);
    axis_copy axes[TFLK_MAX_RANK] = {{0}};
    char *corner = output->data;
    for (int axis = 0; axis < rank; axis++) {
        int64_t before = integer_at(pads, 2 * axis), after = integer_at(pads, 2 * axis + 1);
        ptrdiff_t length = DIM(input, axis);
        if (before < 0 || after < 0 || before > length - skips_edge || after > length - skips_edge
            || DIM(output, axis) != before + length + after)
            return TFLK_DECLINED;
        axes[axis] = (axis_copy){length, step_of(output, axis), step_of(input, axis)};
        corner += before * step_of(output, axis);
    }
    tflk_copy_box(corner, input->data, axes, rank, item_size(input));
    /* The filled box then grows along each axis in turn, by mirroring itself. */
    for (int axis = 0; axis < rank; axis++)
        axes[axis].source_step = axes[axis].target_step;
    for (int axis = rank - 1; axis >= 0; axis--) {
        const ptrdiff_t step = step_of(output, axis), length = DIM(input, axis);
        const ptrdiff_t before = (ptrdiff_t)integer_at(pads, 2 * axis);
        axes[axis] = (axis_copy){before, -step, step};
        if (before)
            tflk_copy_box(corner - step, corner + skips_edge * step, axes, rank, item_size(input));
        axes[axis] = (axis_copy){DIM(output, axis) - before - length, step, -step};
        if (axes[axis].count)
            tflk_copy_box(corner + length * step, corner + (length - 1 - skips_edge) * step, axes,
                          rank, item_size(input));
        axes[axis] = (axis_copy){DIM(output, axis), step, step};
        corner -= before * step;
    }
    return TFLK_OK;
}

const tflk_kernel tflk_mirror_pad = {
    .name = "movement", .ops = "MIRROR_PAD",
    .matches = matches_mirror_pad, .invoke = invoke_mirror_pad,
};

/* XNNPACK pads with a call for each run of the last axis, however short, and even if that axis has
 * no padding. settings[0] says that it would fold the padding into the node that follows. */
static bool matches_pad(tflk_site *site)
{
    const tflk_tensor *input = INPUT(0), *pads = INPUT(1), *output = OUTPUT(0);
    if (site->settings[0] || !has_arity(site, 2, 1) || !is_constant(pads)
        || pads->type != TFCY_INT32 || !(is_plain(input, TFCY_FLOAT32) || is_8bit(input))
        || is_constant(input) || output->type != input->type || output->scale != input->scale
        || output->zero_point != input->zero_point || RANK(input) < 2 || RANK(input) > TFLK_MAX_RANK
        || count_of(pads) != 2 * RANK(input))
        return false;
    const ptrdiff_t count = count_of(pads);
    for (ptrdiff_t at = 0; at < count; at++)
        if (integer_at(pads, at) < 0 || integer_at(pads, at) > (at < count - 2 ? 1 << 20 : 0))
            return false;
    return LAST_DIM(input) * item_size(input) <= 128 / site->host->threads
           && product(input, 0, RANK(input) - 1) >= 512;
}

static int prepare_pad(tflk_site *site)
{
    const tflk_tensor *input = INPUT(0), *pads = INPUT(1);
    ptrdiff_t dims[TFLK_MAX_RANK];
    if (count_of(pads) != 2 * RANK(input))
        return tflk_fail(site, "the input has the wrong rank");
    for (int axis = 0; axis < RANK(input); axis++)
        dims[axis] = DIM(input, axis) + integer_at(pads, 2 * axis) + integer_at(pads, 2 * axis + 1);
    return tflk_resize_output(site, RANK(input), dims);
}

static int invoke_pad(tflk_site *site)
{
    const tflk_tensor *input = INPUT(0), *output = OUTPUT(0);
    if (!has_data(output) || (count_of(input) && !can_copy(input, output)))
        return TFLK_DECLINED;
    memset(output->data, is_8bit(output) ? output->zero_point : 0, output->bytes);
    axis_copy axes[TFLK_MAX_RANK] = {{0}};
    char *corner = output->data;
    for (int axis = 0; axis < RANK(input); axis++) {
        axes[axis] = (axis_copy){DIM(input, axis), step_of(output, axis), step_of(input, axis)};
        corner += DIM(input, axis) ? integer_at(INPUT(1), 2 * axis) * step_of(output, axis) : 0;
    }
    tflk_copy_box(corner, input->data, axes, RANK(input), item_size(input));
    return TFLK_OK;
}

const tflk_kernel tflk_pad = {
    .name = "movement", .ops = "PAD", .precedes_xnnpack = true,
    .matches = matches_pad, .prepare = prepare_pad, .invoke = invoke_pad,
};
