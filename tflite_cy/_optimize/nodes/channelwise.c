/* Float arithmetic with a constant for each of a few channels. XNNPACK makes a call for each pixel.
 * With the constants repeated to fill whole vectors, the image is one flat loop. */
#include "kernel.h"

enum { MAX_CHANNELS = 15, MIN_PIXELS = 1024, REPEATS = 2 * TFLK_MAX_LANES };

typedef struct {
    tflk_arithmetic operation;
    ptrdiff_t channels;
    float low, high;
} state;

/* settings[0] says whether the second operand is a constant, or widened from one. */
static bool matches(tflk_site *site)
{
    state *self = site->state;
    const tflk_tensor *input = INPUT(0), *constants = INPUT(1);
    const int *activation = site->node->options;
    if (!site->settings[0] || !has_arity(site, 2, 1) || !is_plain(input, TFCY_FLOAT32)
        || !is_plain(constants, TFCY_FLOAT32) || !is_plain(OUTPUT(0), TFCY_FLOAT32)
        || is_constant(input) || RANK(constants) < 1 || RANK(input) < larger(RANK(constants), 2))
        return false;
    self->operation = IS_OP("ADD")   ? TFLK_ADD
                      : IS_OP("SUB") ? TFLK_SUBTRACT
                      : IS_OP("MUL") ? TFLK_MULTIPLY
                                     : TFLK_PRELU;
    self->channels = LAST_DIM(constants);
    return self->channels > 1 && self->channels <= MAX_CHANNELS / site->host->threads
           && count_of(constants) == self->channels && LAST_DIM(input) == self->channels
           && (count_of(input) >= MIN_PIXELS * self->channels
               || (RANK(input) == 4 && is_free(input, 2)))
           && site->host->lanes > 1
           && activation_range(activation && !IS_OP("PRELU") ? *activation : TFLK_LINEAR,
                               &self->low, &self->high);
}

static int prepare(tflk_site *site)
{
    const state *self = site->state;
    const tflk_tensor *input = INPUT(0);
    const int rank = (int)larger(RANK(input), RANK(INPUT(1)));
    const ptrdiff_t last = RANK(input) ? LAST_DIM(input) : 1;
    if (count_of(INPUT(1)) != self->channels)
        return tflk_fail(site, "the constants do not have the shape that the model declares");
    if (rank > TFLK_MAX_RANK || (last != self->channels && last != 1))
        return tflk_fail(site, "the operands' shapes do not broadcast");
    if (IS_OP("PRELU") && (rank != RANK(input) || last != self->channels))
        return tflk_fail(site, "the slopes do not broadcast to the input's shape");
    if (!tflk_need_scratch(site, 4 * REPEATS * MAX_CHANNELS))
        return tflk_fail(site, "out of memory");
    ptrdiff_t dims[TFLK_MAX_RANK];
    for (int axis = 0, own = RANK(input) - rank; axis < rank; axis++, own++)
        dims[axis] = axis == rank - 1 ? self->channels : own < 0 ? 1 : DIM(input, own);
    return tflk_resize_output(site, rank, dims);
}

static int invoke(tflk_site *site)
{
    const state *self = site->state;
    const tflk_tensor *input = INPUT(0), *output = OUTPUT(0);
    const ptrdiff_t count = count_of(output), period = REPEATS * self->channels;
    if (!has_data(input) || !has_data(INPUT(1)) || !has_data(output))
        return TFLK_DECLINED;
    float *pattern = site->host->scratch, *target = output->data;
    const float *source = input->data;
    for (ptrdiff_t at = 0; at < period; at += self->channels)
        memcpy(pattern + at, INPUT(1)->data, 4 * (size_t)self->channels);
    if (count_of(input) < count) {
        /* A resize left it one channel, which broadcasts. */
        for (ptrdiff_t at = count - 1; at >= 0; at--)
            target[at] = source[at / self->channels];
        source = target;
    }
    for (ptrdiff_t at = 0; at < count; at += period)
        site->host->loops->combine(self->operation, source + at, pattern, self->low, self->high,
                                   target + at, smaller(period, count - at));
    return TFLK_OK;
}

const tflk_kernel tflk_channelwise = {
    .name = "channelwise", .ops = "ADD MUL PRELU SUB", .precedes_xnnpack = true,
    .state_size = sizeof(state), .matches = matches, .prepare = prepare, .invoke = invoke,
};
