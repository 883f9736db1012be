/* Products of int8 matrices that XNNPACK leaves, as in attention: BATCH_MATMUL, and FULLY_CONNECTED
 * whose weights vary. */
#include "product.h"

/* Sums of this depth fit in 32 bits. A block of the left operand should stay in the cache. */
enum { MAX_DEPTH = 1 << 15, BLOCK_VALUES = 1 << 16, MIN_BLOCK = 96, MAX_BLOCK = 480 };

typedef struct {
    tflk_product form;
    tflk_byte_product job;
    bool is_batched, replaces_ruy;
} state;

static bool has_one_scale(const tflk_tensor *tensor)
{
    return is_plain(tensor, TFCY_INT8) && scale_count(tensor) == 1 && tensor->zero_point >= INT8_MIN
        && tensor->zero_point <= INT8_MAX;
}

static int32_t quantized_limit(float real, const tflk_tensor *output)
{
    const float steps = roundf(real / output->scale) + (float)output->zero_point;
    return (int32_t)fminf(fmaxf(steps, INT8_MIN), INT8_MAX);
}

static bool matches(tflk_site *site)
{
    state *self = site->state;
    const tflk_tensor *left = INPUT(0), *right = INPUT(1), *bias = INPUT(2), *output = OUTPUT(0);
    const tflk_dense_options *dense = site->node->options;
    if (!TFLK_IS_X86 || site->host->lanes < 8 || !site->host->has_known_rounding
        || !site->node->options || !has_one_scale(left) || !has_one_scale(right)
        || !has_one_scale(output) || (bias && !is_plain(bias, TFCY_INT32)))
        return false;
    self->is_batched = IS_OP("BATCH_MATMUL");
    if (!self->is_batched && (is_constant(right) || dense->weights_format))
        return false;
    /* The runtime multiplies with the ruy library, which has threads and AVX-512, unless it has a
     * plain loop for this op. We beat ruy only with AVX2, on one thread. */
    self->replaces_ruy = !self->is_batched || !site->host->has_plain_int8_matmul;
    if (self->replaces_ruy && (site->host->lanes != 8 || site->host->threads != 1))
        return false;
    /* The runtime rounds the product of the first two scales to a float. */
    const double scale = (double)(left->scale * right->scale) / output->scale;
    float low, high;
    if (!(scale > 0x1p-31 && scale < 0.49)
        || !activation_range(self->is_batched ? TFLK_LINEAR : dense->activation, &low, &high))
        return false;
    self->job = (tflk_byte_product){.left_zero = left->zero_point,
                                    .right_zero = right->zero_point,
                                    .output_zero = output->zero_point,
                                    .scale = multiplier_of(scale),
                                    .rounds_halves_up = self->replaces_ruy,
                                    .low = quantized_limit(low, output),
                                    .high = quantized_limit(high, output)};
    return true;
}

static bool describe_dense(tflk_site *site, tflk_product *form)
{
    const tflk_tensor *weights = INPUT(1), *bias = INPUT(2);
    if (RANK(weights) != 2 || count_of(weights) == 0)
        return false;
    form->depth = DIM(weights, 1);
    form->left = (tflk_matrix){NULL, count_of(INPUT(0)) / form->depth, form->depth, 1};
    form->right = (tflk_matrix){NULL, DIM(weights, 0), form->depth, 1};
    return count_of(OUTPUT(0)) == form->left.lines * form->right.lines
        && (!bias || count_of(bias) == form->right.lines);
}

/* The limits are from timings of both kernels. A thin product does not earn back the copies. */
static bool pays(tflk_site *site)
{
    const state *self = site->state;
    const ptrdiff_t rows = self->form.left.lines, columns = self->form.right.lines;
    return self->replaces_ruy ? rows >= 16 && columns >= 16
                              : rows >= 4 && columns >= site->host->lanes && rows * columns >= 64;
}

/* The older runtime takes a transposed batch for one matrix, if the right operand's batch is 1. */
static bool is_misread(tflk_site *site)
{
    const state *self = site->state;
    const tflk_matmul_options *given = site->node->options;
    const tflk_tensor *left = INPUT(0), *right = INPUT(1);
    return self->is_batched && self->replaces_ruy && given->transposes_left && RANK(left) > 2
        && RANK(right) > 2 && DIM(right, RANK(right) - 3) == 1 && DIM(left, RANK(left) - 3) > 1;
}

static int prepare(tflk_site *site)
{
    state *self = site->state;
    tflk_product *form = &self->form;
    tflk_byte_product *job = &self->job;
    if (!(self->is_batched ? describe_batches(site, form) : describe_dense(site, form))
        || form->depth < 1 || form->depth > MAX_DEPTH || !pays(site) || is_misread(site))
        return TFLK_DECLINED;
    job->depth = form->depth;
    job->block = smaller(larger(BLOCK_VALUES / form->depth, MIN_BLOCK), MAX_BLOCK);
    job->block = round_up(smaller(job->block, form->left.lines), TFLK_TILE_ROWS);
    const ptrdiff_t lines = job->block + 2 * TFLK_MAX_PANEL;
    return tflk_need_scratch(site, 2 * (size_t)(lines * round_up(form->depth, 2))) ? TFLK_OK
                                                                                   : TFLK_DECLINED;
}

static int invoke(tflk_site *site)
{
    const state *self = site->state;
    const tflk_tensor *left = INPUT(0), *right = INPUT(1), *bias = INPUT(2), *output = OUTPUT(0);
    if (!has_data(left) || !has_data(right) || !has_data(output) || (bias && !has_data(bias)))
        return TFLK_DECLINED;
    tflk_byte_product job = self->job;
    job.left = self->form.left;
    job.right = self->form.right;
    job.bias = bias ? bias->data : NULL;
    job.scratch = site->host->scratch;
    const ptrdiff_t size = job.left.lines * job.right.lines;
    for (ptrdiff_t index = 0; index < count_of(output) / size; index++) {
        job.left.data = self->is_batched ? matrix_at(left, output, index) : left->data;
        job.right.data = self->is_batched ? matrix_at(right, output, index) : right->data;
        job.output = (int8_t *)output->data + index * size;
        site->host->loops->multiply_bytes(&job);
    }
    return TFLK_OK;
}

const tflk_kernel tflk_matmul_8bit = {
    .name = "matmul_8bit",
    .ops = "BATCH_MATMUL FULLY_CONNECTED",
    .state_size = sizeof(state),
    .matches = matches,
    .prepare = prepare,
    .invoke = invoke,
};
