/* CONCATENATION and PACK, and the ops that undo them. */
#include "copy.h"

/* Each row of `whole`, from `axis` on, is the same row of every piece, one after another. */
static int interleave(tflk_site *site, tflk_tensor *whole, const tflk_ints *pieces,
                      int64_t given_axis)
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
            const ptrdiff_t size = (ptrdiff_t)piece->bytes / rows,
                            count = smaller(block, rows - row);
            char *own = (char *)piece->data + row * size;
            if (joins)
                tflk_copy_rows(place, step, own, size, count, size);
            else
                tflk_copy_rows(own, size, place, step, count, size);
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
        return interleave(site, INPUT(0), outputs,
                          ((const pack_options *)site->node->options)->axis);
    const bool is_even = IS_OP("SPLIT");
    return interleave(site, INPUT(is_even), outputs, integer_at(INPUT(is_even ? 0 : 2), 0));
}

const tflk_kernel tflk_split = {
    .name = "movement", .ops = "SPLIT SPLIT_V UNPACK",
    .matches = matches_split, .invoke = invoke_split,
};
