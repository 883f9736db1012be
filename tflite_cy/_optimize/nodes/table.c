/* An 8-bit op with one varying operand is a table of 256 values, or one for each channel. The
 * runtime's own kernel fills it, so it holds that kernel's bits on any library and CPU. */
#include "kernel.h"

/* A builtin's vector loop and its scalar ending can round differently. So the table stands only for
 * whole blocks, and the builtin does what is left over. */
enum { BLOCK = 64, MAX_CHANNELS = 64, MIN_COUNT = 256 };

typedef struct {
    int varying; /* The position of the operand that is not constant. */
    ptrdiff_t channels;
    int learned_rank; /* 0 until the table is filled. */
} state;

static bool matches(tflk_site *site)
{
    state *self = site->state;
    self->channels = 1;
    if (has_arity(site, 2, 1) && is_8bit(INPUT(0)) && is_8bit(INPUT(1))) {
        self->varying = is_constant(INPUT(0));
        const tflk_tensor *constant = INPUT(1 - self->varying);
        if (!is_constant(constant))
            return false;
        self->channels = count_of(constant);
        /* The builtin kernels compare whole vectors, which beats a table for each channel. */
        if (self->channels > 1
            && (self->channels > MAX_CHANNELS || LAST_DIM(constant) != self->channels
                || IS_OP("MAXIMUM") || IS_OP("MINIMUM")))
            return false;
    } else if (!has_arity(site, 1, 1)) {
        return false;
    }
    const tflk_tensor *input = INPUT(self->varying);
    return is_8bit(input) && is_8bit(OUTPUT(0)) && !is_constant(input) && scale_count(input) == 1
           && scale_count(OUTPUT(0)) == 1
           && (has_free_axis(input) || count_of(input) >= MIN_COUNT * self->channels);
}

/* Have the builtin kernel map `rows` rows of all the channels. */
static int run_builtin_on(tflk_site *site, const uint8_t *source, uint8_t *target, ptrdiff_t rows)
{
    const state *self = site->state;
    tflk_tensor *input = INPUT(self->varying), *output = OUTPUT(0);
    int rank = RANK(input);
    tflk_shape shape = {{rank, 1, 1, 1, 1, 1, 1}};
    shape.words[rank] = (int)self->channels;
    shape.words[self->channels > 1 ? rank - 1 : rank] = (int)rows;
    tflk_tensor saved_input = tflk_redirect(input, source, &shape);
    tflk_tensor saved_output = tflk_redirect(output, target, &shape);
    int status = tflk_run_builtin(site);
    *input = saved_input;
    *output = saved_output;
    return status;
}

static int prepare(tflk_site *site)
{
    state *self = site->state;
    const tflk_tensor *input = INPUT(self->varying);
    const ptrdiff_t channels = self->channels, size = 256 * channels;
    if (RANK(input) > TFLK_MAX_RANK || count_of(input) < MIN_COUNT * channels
        || OUTPUT(0)->memory == TFLK_DYNAMIC || !same_shape(input, OUTPUT(0))
        || (channels > 1 && LAST_DIM(input) != channels))
        return TFLK_DECLINED;
    if (self->learned_rank == RANK(input))
        return TFLK_OK;
    if (!tflk_need_memory(site, (size_t)size) || !tflk_need_scratch(site, (size_t)size + BLOCK))
        return TFLK_DECLINED;
    uint8_t *ramp = site->host->scratch;
    for (ptrdiff_t at = 0; at < size; at++)
        ramp[at] = (uint8_t)(at / channels);
    if (run_builtin_on(site, ramp, site->memory, 256) != TFLK_OK)
        return TFLK_DECLINED;
    self->learned_rank = RANK(input);
    return TFLK_OK;
}

static int invoke(tflk_site *site)
{
    const state *self = site->state;
    if (!has_data(INPUT(self->varying)) || !has_data(OUTPUT(0)))
        return TFLK_DECLINED;
    const uint8_t *table = site->memory, *source = INPUT(self->varying)->data;
    uint8_t *target = OUTPUT(0)->data;
    const ptrdiff_t count = count_of(OUTPUT(0)), channels = self->channels;
    if (channels == 3) {
        for (ptrdiff_t at = 0; at < count; at += 3) {
            target[at] = table[3 * source[at]];
            target[at + 1] = table[3 * source[at + 1] + 1];
            target[at + 2] = table[3 * source[at + 2] + 2];
        }
    } else if (channels > 1) {
        for (ptrdiff_t at = 0; at < count; at += channels)
            for (ptrdiff_t c = 0; c < channels; c++)
                target[at + c] = table[channels * source[at + c] + c];
    } else {
        ptrdiff_t whole = count - count % BLOCK;
        site->host->loops->look_up(table, source, target, whole);
        if (whole < count)
            return run_builtin_on(site, source + whole, target + whole, count - whole);
    }
    return TFLK_OK;
}

/* DIV, SQRT and RSQRT are missing because they refuse some values. */
const tflk_kernel tflk_table = {
    .name = "table",
    .ops = "ABS ADD ELU EXP GELU HARD_SWISH LEAKY_RELU LOGISTIC MAXIMUM MINIMUM MUL PRELU QUANTIZE "
           "RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 SQUARED_DIFFERENCE SUB TANH",
    .state_size = sizeof(state), .matches = matches, .prepare = prepare, .invoke = invoke,
};
