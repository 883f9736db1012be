/* SOFTMAX of 8-bit values, with each float operation as the runtime does it on x86-64. Its Arm
 * builds compute in other ways. */
#include "kernel.h"

enum { MIN_COUNT = 2048, MIN_ROWS = 4, LONGEST_ROW = 1 << 18, BLOCK_VALUES = 2048 };

typedef struct {
    float beta;
} softmax_options;

/* The natural logarithm of the ratio between the weights of two neighbouring values. */
static float step_of(tflk_site *site)
{
    return INPUT(0)->scale * ((const softmax_options *)site->node->options)->beta;
}

static bool matches(tflk_site *site)
{
    const tflk_tensor *input = INPUT(0), *output = OUTPUT(0);
    return TFLK_IS_X86 && site->host->lanes > 1 && site->host->has_known_rounding
        && has_arity(site, 1, 1) && site->node->options && is_8bit(input)
        && is_plain(output, input->type) && scale_count(input) == 1 && scale_count(output) == 1
        && isnormal(step_of(site)) && step_of(site) > 0 && output->scale > 0x1p-16f
        && output->scale <= 1 && output->zero_point == (input->type == TFCY_INT8 ? -128 : 0)
        && (has_free_axis(input) || count_of(input) >= MIN_COUNT);
}

static void *pack(tflk_site *site)
{
    float *weights = tfcy_allocate(256 * sizeof *weights);
    for (int below = 0; weights && below < 256; below++)
        weights[255 - below] = expf(-step_of(site) * (float)below);
    return weights;
}

/* How many rows are done at a time. */
static ptrdiff_t block_of(ptrdiff_t length)
{
    return smaller(round_up(divide_up(BLOCK_VALUES, length), TFLK_SUMS), TFLK_CHUNK);
}

static int prepare(tflk_site *site)
{
    const tflk_tensor *input = INPUT(0);
    /* With fewer rows, or rows of one value, the builtin kernel is as quick. */
    if (RANK(input) < 1 || !same_shape(input, OUTPUT(0)) || count_of(input) < MIN_COUNT
        || LAST_DIM(input) < 2 || LAST_DIM(input) > LONGEST_ROW
        || count_of(input) < MIN_ROWS * LAST_DIM(input))
        return TFLK_DECLINED;
    const ptrdiff_t values = block_of(LAST_DIM(input)) * LAST_DIM(input) + TFLK_MAX_LANES;
    return tflk_need_scratch(site, 9 * (size_t)values) ? TFLK_OK : TFLK_DECLINED;
}

static int invoke(tflk_site *site)
{
    const tflk_tensor *input = INPUT(0), *output = OUTPUT(0);
    if (!has_data(input) || !has_data(output))
        return TFLK_DECLINED;
    const bool is_signed = input->type == TFCY_INT8;
    const ptrdiff_t length = LAST_DIM(input), rows = count_of(input) / length;
    /* For uint8 the runtime adds a half and truncates. For int8 it calls `roundf`, which is the
     * same as adding the float just below a half. */
    tflk_softmax job = {.weights = site->packed,
                        .length = length,
                        .scale = output->scale,
                        .half = is_signed ? 0x1.fffffep-2f : 0.5f,
                        .flip = is_signed ? 128 : 0,
                        .scratch = site->host->scratch};
    for (ptrdiff_t top = 0; top < rows; top += job.rows) {
        job.rows = smaller(block_of(length), rows - top);
        job.input = (const uint8_t *)input->data + top * length;
        job.output = (uint8_t *)output->data + top * length;
        site->host->loops->softmax(&job);
    }
    return TFLK_OK;
}

const tflk_kernel tflk_softmax_8bit = {
    .name = "softmax_8bit",
    .ops = "SOFTMAX",
    .matches = matches,
    .pack = pack,
    .prepare = prepare,
    .invoke = invoke,
};
