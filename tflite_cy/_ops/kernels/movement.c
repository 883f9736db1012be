/* Ops that only move values. The builtin kernels copy them one by one, whatever their layout.
 *
 * Each works out its output's shape, and declines unless the output has it already. So the builtin
 * kernel resizes a dynamic output, and reports a bad index. */
#include "kernel.h"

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

static inline void move(char *target, const char *source, ptrdiff_t size, ptrdiff_t unit, bool is_exact)
{
    memcpy(target, source, (size_t)unit);
    if (!is_exact)
        memcpy(target + size - unit, source + size - unit, (size_t)unit);
}

static void copy_rows(char *target, ptrdiff_t target_step, const char *source,
                      ptrdiff_t source_step, ptrdiff_t rows, ptrdiff_t size)
{
    WITH_UNIT(size, for (ptrdiff_t row = 0; row < rows; row++)
        move(target + row * target_step, source + row * source_step, size, unit, is_exact))
}

typedef struct { ptrdiff_t count, target_step, source_step; } axis_copy;

static void copy_axes(char *target, const char *source, const axis_copy *axes, int rank,
                      ptrdiff_t size)
{
    if (rank == 0)
        memcpy(target, source, (size_t)size);
    else if (rank == 1)
        copy_rows(target, axes->target_step, source, axes->source_step, axes->count, size);
    else
        for (ptrdiff_t at = 0; at < axes->count; at++)
            copy_axes(target + at * axes->target_step, source + at * axes->source_step, axes + 1,
                      rank - 1, size);
}

/* Copy a box of items. Axes of one index, and those that continue a run of bytes, cost nothing. */
static void copy_box(char *target, const char *source, const axis_copy *axes, int rank,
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

static ptrdiff_t step_of(const tflk_tensor *tensor, int axis)
{
    return item_size(tensor) * product(tensor, axis + 1, RANK(tensor));
}

static bool keeps_type(tflk_site *site)
{
    return item_size(INPUT(0)) && INPUT(0)->type == OUTPUT(0)->type && site->node->options;
}

static bool can_copy(const tflk_tensor *a, const tflk_tensor *b)
{
    return has_data(a) && has_data(b) && a->type == b->type && a->data != b->data;
}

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
    copy_box(output->data, (const char *)input->data + offset, axes, RANK(input), item_size(input));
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
        WITH_UNIT(size, for (ptrdiff_t at = 0; at < count; at++)
            move(target + at * size, source + indices[at] * size, size, unit, is_exact))
    }
    return TFLK_OK;
}

const tflk_kernel tflk_gather = {
    .name = "movement", .ops = "GATHER", .matches = matches_gather, .invoke = invoke_gather,
};

/* Each row of `whole`, from `axis` on, is the same row of every piece, one after another. */
static int interleave(tflk_site *site, tflk_tensor *whole, const tflk_ints *pieces, int64_t given_axis)
{
    const int axis = has_data(whole) ? axis_of(whole, given_axis) : -1;
    if (axis < 0)
        return TFLK_DECLINED;
    const bool joins = whole == OUTPUT(0);
    const ptrdiff_t rows = product(whole, 0, axis), step = (ptrdiff_t)whole->bytes / rows;
    ptrdiff_t total = 0;
    for (int at = 0; at < pieces->size; at++) {
        const tflk_tensor *piece = tflk_among(site, pieces, at);
        if (!can_copy(piece, whole) || RANK(piece) < axis || product(piece, 0, axis) != rows
            || (joins ? whole : piece)->memory == TFLK_DYNAMIC)
            return TFLK_DECLINED;
        total += (ptrdiff_t)piece->bytes;
    }
    if (total != (ptrdiff_t)whole->bytes)
        return TFLK_DECLINED;
    /* Rows go in blocks that stay in the cache until every piece has passed over them. */
    const ptrdiff_t block = larger(16384 / step, 1);
    for (ptrdiff_t row = 0; row < rows; row += block) {
        char *place = (char *)whole->data + row * step;
        for (int at = 0; at < pieces->size; at++) {
            const tflk_tensor *piece = tflk_among(site, pieces, at);
            const ptrdiff_t size = (ptrdiff_t)piece->bytes / rows, count = smaller(block, rows - row);
            char *own = (char *)piece->data + row * size;
            if (joins)
                copy_rows(place, step, own, size, count, size);
            else
                copy_rows(own, size, place, step, count, size);
            place += size;
        }
    }
    return TFLK_OK;
}

typedef struct { int axis, activation; } concatenation_options;
typedef struct { int count, axis; } pack_options;

static bool matches_join(tflk_site *site)
{
    const tflk_tensor *output = OUTPUT(0);
    for (int at = 0; at < site->node->inputs->size; at++)
        if (!INPUT(at) || INPUT(at)->scale != output->scale
            || INPUT(at)->zero_point != output->zero_point)
            return false;
    return keeps_type(site)
           && (IS_OP("PACK") || !((const concatenation_options *)site->node->options)->activation);
}

static int invoke_join(tflk_site *site)
{
    const void *options = site->node->options;
    return interleave(site, OUTPUT(0), site->node->inputs,
                      IS_OP("PACK") ? ((const pack_options *)options)->axis
                                    : ((const concatenation_options *)options)->axis);
}

const tflk_kernel tflk_join = {
    .name = "movement", .ops = "CONCATENATION PACK", .matches = matches_join, .invoke = invoke_join,
};

static bool matches_split(tflk_site *site)
{
    if (IS_OP("UNPACK"))
        return keeps_type(site);
    const tflk_tensor *axis = INPUT(IS_OP("SPLIT") ? 0 : 2);
    return item_size(OUTPUT(0)) && is_constant(axis) && has_integers(axis);
}

static int invoke_split(tflk_site *site)
{
    const tflk_ints *outputs = site->node->outputs;
    if (IS_OP("UNPACK"))
        return interleave(site, INPUT(0), outputs, ((const pack_options *)site->node->options)->axis);
    const bool is_even = IS_OP("SPLIT");
    return interleave(site, INPUT(is_even), outputs, integer_at(INPUT(is_even ? 0 : 2), 0));
}

const tflk_kernel tflk_split = {
    .name = "movement", .ops = "SPLIT SPLIT_V UNPACK",
    .matches = matches_split, .invoke = invoke_split,
};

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
    copy_box(corner, input->data, axes, rank, item_size(input));
    /* The filled box then grows along each axis in turn, by mirroring itself. */
    for (int axis = 0; axis < rank; axis++)
        axes[axis].source_step = axes[axis].target_step;
    for (int axis = rank - 1; axis >= 0; axis--) {
        const ptrdiff_t step = step_of(output, axis), length = DIM(input, axis);
        const ptrdiff_t before = (ptrdiff_t)integer_at(pads, 2 * axis);
        axes[axis] = (axis_copy){before, -step, step};
        if (before)
            copy_box(corner - step, corner + skips_edge * step, axes, rank, item_size(input));
        axes[axis] = (axis_copy){DIM(output, axis) - before - length, step, -step};
        if (axes[axis].count)
            copy_box(corner + length * step, corner + (length - 1 - skips_edge) * step, axes, rank,
                     item_size(input));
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
    if (site->settings[0] || !has_arity(site, 2, 1) || !is_constant(pads) || pads->type != TFCY_INT32
        || !(is_plain(input, TFCY_FLOAT32) || is_8bit(input)) || is_constant(input)
        || output->type != input->type || output->scale != input->scale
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
    if (count_of(output) == 0)
        return TFLK_OK;
    if (!has_data(output) || (count_of(input) && !can_copy(input, output)))
        return TFLK_DECLINED;
    memset(output->data, is_8bit(output) ? output->zero_point : 0, output->bytes);
    axis_copy axes[TFLK_MAX_RANK] = {{0}};
    char *corner = output->data;
    for (int axis = 0; axis < RANK(input); axis++) {
        axes[axis] = (axis_copy){DIM(input, axis), step_of(output, axis), step_of(input, axis)};
        corner += DIM(input, axis) ? integer_at(INPUT(1), 2 * axis) * step_of(output, axis) : 0;
    }
    copy_box(corner, input->data, axes, RANK(input), item_size(input));
    return TFLK_OK;
}

const tflk_kernel tflk_pad = {
    .name = "movement", .ops = "PAD", .precedes_xnnpack = true,
    .matches = matches_pad, .prepare = prepare_pad, .invoke = invoke_pad,
};
