/* ARG_MAX and ARG_MIN, for many rows or columns side by side. The first of equal values wins. */
#include "kernel.h"

enum { TILE = 16384, MAX_COLUMNS = 256, MIN_COLUMNS = 8, LONGEST_ROW = 64 };

static bool matches(tflk_site *site)
{
    return has_arity(site, 2, 1) && (is_8bit(INPUT(0)) || is_plain(INPUT(0), TFCY_FLOAT32))
           && is_constant(INPUT(1)) && has_integers(INPUT(1)) && count_of(INPUT(1)) == 1
           && site->host->lanes > 1;
}

static int prepare(tflk_site *site)
{
    const int axis = axis_of(INPUT(0), integer_at(INPUT(1), 0));
    if (axis < 0 || DIM(INPUT(0), axis) > TILE)
        return TFLK_DECLINED;
    size_t floats = (size_t)larger(TILE, DIM(INPUT(0), axis) * 32);
    return tflk_need_scratch(site, 4 * (2 * floats + 2 * MAX_COLUMNS)) ? TFLK_OK : TFLK_DECLINED;
}

/* Copy values as floats that keep their order. */
static void read_values(tflk_site *site, const tflk_tensor *input, ptrdiff_t start, ptrdiff_t count,
                        float *target)
{
    if (input->type == TFCY_FLOAT32)
        memcpy(target, (const float *)input->data + start, 4 * (size_t)count);
    else
        site->host->loops->widen((const uint8_t *)input->data + start,
                                 input->type == TFCY_INT8 ? 128 : 0, target, count);
}

static int invoke(tflk_site *site)
{
    const tflk_tensor *input = INPUT(0), *output = OUTPUT(0);
    const tflk_loops *loops = site->host->loops;
    if (!has_data(input) || !has_integers(output))
        return TFLK_DECLINED;
    const int axis = axis_of(input, integer_at(INPUT(1), 0));
    const ptrdiff_t length = DIM(input, axis), total = count_of(input) / length;
    const ptrdiff_t inner = product(input, axis + 1, RANK(input));
    /* On the last axis the rows become columns, by a transpose. */
    const ptrdiff_t group = inner == 1 ? total : inner;
    if (count_of(output) != total || group < MIN_COLUMNS || (inner == 1 && length > LONGEST_ROW))
        return TFLK_DECLINED;
    const bool reads_words = is_8bit(input) && inner == 1 && length >= 4;
    const uint8_t flip = (input->type == TFCY_INT8 ? 128 : 0) ^ (IS_OP("ARG_MIN") ? 255 : 0);
    const ptrdiff_t most = larger(32, smaller(MAX_COLUMNS, TILE / 4 / length / 32 * 32));
    float *best = site->host->scratch, *tile = best + 2 * MAX_COLUMNS, *rows = tile + most * length;
    int32_t *found = (int32_t *)(best + MAX_COLUMNS);
    const float sign = IS_OP("ARG_MAX") ? 1.0f : -1.0f;
    for (ptrdiff_t first = 0, count; first < total; first += count) {
        count = smaller(most, group - first % group);
        if (reads_words) {
            loops->find_best_bytes((const uint8_t *)input->data + first * length, count, length,
                                   flip, found);
        } else if (inner == 1) {
            read_values(site, input, first * length, count * length, rows);
            loops->transpose(rows, length, count, length, tile, count);
        } else if (count == inner) {
            read_values(site, input, first * length, count * length, tile);
        } else {
            for (ptrdiff_t row = 0; row < length; row++)
                read_values(site, input, (first / inner * length + row) * inner + first % inner,
                            count, tile + row * count);
        }
        /* Each runtime has its own way with NaN. */
        if (!reads_words && !loops->find_best(tile, length, count, sign, best, found))
            return TFLK_DECLINED;
        if (output->type == TFCY_INT32)
            memcpy((int32_t *)output->data + first, found, 4 * (size_t)count);
        else
            for (ptrdiff_t at = 0; at < count; at++)
                memcpy((char *)output->data + 8 * (first + at), &(int64_t){found[at]}, 8);
    }
    return TFLK_OK;
}

const tflk_kernel tflk_arg_max = {
    .name = "arg_max", .ops = "ARG_MAX ARG_MIN",
    .matches = matches, .prepare = prepare, .invoke = invoke,
};
