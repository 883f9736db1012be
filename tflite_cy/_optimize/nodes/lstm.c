/* UNIDIRECTIONAL_SEQUENCE_LSTM, in floats and in int8, without peepholes, projection or layer
 * normalization. The state stays in the node's variable tensors, where a reset clears it. */
#include "kernel.h"

/* Positions of the operands. Weights and biases come in the gates' order: input, forget, cell and
 * output. Without the input gate's, that gate is coupled to the forget gate. */
enum { WEIGHTS = 1, RECURRENT = 5, PEEPHOLES = 9, BIASES = 12, PROJECTION = 16, HIDDEN = 18, CELL };

typedef struct {
    int activation;
    float cell_clip, projection_clip;
    bool is_time_major, is_asymmetric, is_diagonal;
} options;

typedef struct {
    ptrdiff_t inputs, cells, batch, steps;
    bool is_coupled;
    tflk_int8_step step;
} state;

static bool is_weight(const tflk_tensor *tensor, int type, int rank, const ptrdiff_t *dims)
{
    return is_constant(tensor) && tensor->type == type && has_shape(tensor, rank, dims);
}

static bool has_form(tflk_site *site, int type, int bias_type, int cell_type)
{
    state *self = site->state;
    const options *given = site->node->options;
    const tflk_tensor *forget = INPUT(WEIGHTS + 1);
    if (!given || given->activation != TFLK_TANH || given->is_diagonal || !(given->cell_clip >= 0)
        || !is_plain(INPUT(0), type) || !is_plain(OUTPUT(0), type) || !is_plain(INPUT(HIDDEN), type)
        || !is_plain(INPUT(CELL), cell_type) || INPUT(CELL) == INPUT(HIDDEN)
        || !INPUT(CELL)->is_variable || !INPUT(HIDDEN)->is_variable || !is_constant(forget)
        || RANK(forget) != 2)
        return false;
    self->cells = DIM(forget, 0);
    self->inputs = DIM(forget, 1);
    self->is_coupled = !INPUT(WEIGHTS);
    for (int at = PEEPHOLES; at < site->node->inputs->size; at++)
        if (INPUT(at) && (at < BIASES || (at >= PROJECTION && at != HIDDEN && at != CELL)))
            return false;
    for (int gate = self->is_coupled; gate < 4; gate++)
        if (!is_weight(INPUT(WEIGHTS + gate), type, 2, (ptrdiff_t[]){self->cells, self->inputs})
            || !is_weight(INPUT(RECURRENT + gate), type, 2, (ptrdiff_t[]){self->cells, self->cells})
            || !is_weight(INPUT(BIASES + gate), bias_type, 1, &self->cells))
            return false;
    return site->host->lanes > 1;
}

static bool fits_now(tflk_site *site)
{
    state *self = site->state;
    const tflk_tensor *input = INPUT(0);
    if (!has_data(input) || !has_data(OUTPUT(0)) || !has_data(INPUT(HIDDEN))
        || !has_data(INPUT(CELL)) || RANK(input) != 3 || DIM(input, 2) != self->inputs)
        return false;
    bool is_time_major = ((const options *)site->node->options)->is_time_major;
    self->batch = DIM(input, is_time_major);
    self->steps = DIM(input, !is_time_major);
    return count_of(INPUT(HIDDEN)) == self->batch * self->cells
           && count_of(INPUT(CELL)) == self->batch * self->cells
           && count_of(OUTPUT(0)) == self->batch * self->steps * self->cells;
}

static ptrdiff_t row_of(tflk_site *site, ptrdiff_t sequence, ptrdiff_t step)
{
    const state *self = site->state;
    return ((const options *)site->node->options)->is_time_major ? step * self->batch + sequence
                                                                 : sequence * self->steps + step;
}

static bool matches_float(tflk_site *site)
{
    return has_form(site, TFCY_FLOAT32, TFCY_FLOAT32, TFCY_FLOAT32);
}

static void *pack_float(tflk_site *site)
{
    const state *self = site->state;
    const ptrdiff_t rows = 1 + self->inputs + self->cells, row = 4 * TFLK_CELLS;
    float *packed = tfcy_allocate((size_t)(divide_up(self->cells, TFLK_CELLS) * rows * row) * 4);
    for (int gate = self->is_coupled; packed && gate < 4; gate++) {
        const float *own = INPUT(WEIGHTS + gate)->data, *fed_back = INPUT(RECURRENT + gate)->data;
        for (ptrdiff_t cell = 0; cell < self->cells; cell++) {
            float *column =
                packed + cell / TFLK_CELLS * rows * row + gate * TFLK_CELLS + cell % TFLK_CELLS;
            *column = ((const float *)INPUT(BIASES + gate)->data)[cell];
            for (ptrdiff_t k = 0; k < self->inputs; k++)
                column[(1 + k) * row] = *own++;
            for (ptrdiff_t k = 0; k < self->cells; k++)
                column[(1 + self->inputs + k) * row] = *fed_back++;
        }
    }
    return packed;
}

/* An upper bound for both kinds. */
static int prepare(tflk_site *site)
{
    const state *self = site->state;
    ptrdiff_t cells = round_up(self->cells, TFLK_DOT_STEP),
              inputs = round_up(self->inputs, TFLK_DOT_STEP);
    return tflk_need_scratch(site, (size_t)(80 * cells + 4 * inputs)) ? TFLK_OK : TFLK_DECLINED;
}

static int invoke_float(tflk_site *site)
{
    const state *self = site->state;
    const options *given = site->node->options;
    /* Many sequences in step make a matrix product, which the builtin kernel does well. */
    if (!fits_now(site) || (given->is_time_major && self->batch > 2 && self->cells > 64))
        return TFLK_DECLINED;
    const ptrdiff_t cells = self->cells, padded = round_up(cells, TFLK_CELLS);
    const size_t size = 4 * (size_t)cells;
    float *gates = site->host->scratch, *cell = gates + 4 * padded, *result = cell + padded;
    float *values = result + padded;
    const tflk_float_step step = {site->packed,
                                  values,
                                  self->inputs,
                                  cells,
                                  self->is_coupled,
                                  given->cell_clip > 0 ? given->cell_clip : INFINITY,
                                  gates,
                                  cell,
                                  result};
    const float *input = INPUT(0)->data;
    float *output = OUTPUT(0)->data, *hiddens = INPUT(HIDDEN)->data, *kept = INPUT(CELL)->data;
    for (ptrdiff_t sequence = 0; sequence < self->batch; sequence++) {
        memset(cell, 0, 4 * (size_t)padded);
        memcpy(cell, kept + sequence * cells, size);
        memcpy(result, hiddens + sequence * cells, size);
        for (ptrdiff_t time = 0; time < self->steps; time++) {
            ptrdiff_t row = row_of(site, sequence, time);
            memcpy(values, input + row * self->inputs, 4 * (size_t)self->inputs);
            memcpy(values + self->inputs, result, size);
            site->host->loops->lstm_float(&step);
            memcpy(output + row * cells, result, size);
        }
        memcpy(kept + sequence * cells, cell, size);
        memcpy(hiddens + sequence * cells, result, size);
    }
    return TFLK_OK;
}

const tflk_kernel tflk_lstm_float = {
    .name = "lstm", .ops = "UNIDIRECTIONAL_SEQUENCE_LSTM", .state_size = sizeof(state),
    .matches = matches_float, .pack = pack_float, .prepare = prepare, .invoke = invoke_float,
};

static bool has_one_scale(const tflk_tensor *tensor)
{
    return tensor && scale_count(tensor) == 1 && tensor->zero_point >= -128
           && tensor->zero_point < 128;
}

static bool set_scale(tflk_multiplier *multiplier, float real)
{
    *multiplier = isnormal(real) ? multiplier_of(real) : (tflk_multiplier){0, 31};
    return multiplier->shift < 8;
}

static bool matches_int8(tflk_site *site)
{
    /* On Arm the builtin kernel is vectorized already, and has its own rounding. */
    if (!TFLK_IS_X86)
        return false;
    state *self = site->state;
    tflk_int8_step *step = &self->step;
    const tflk_tensor *hidden = tflk_among(site, site->node->intermediates, 4);
    if (!site->host->has_known_rounding
        || !has_form(site, TFCY_INT8, TFCY_INT32, TFCY_INT16) || !has_one_scale(hidden)
        || !has_one_scale(INPUT(0)) || !has_one_scale(INPUT(HIDDEN)) || !has_one_scale(INPUT(CELL))
        || self->cells < 4)
        return false;
    /* Gates have 12 bits of fraction. The runtime works these scales out in single precision. */
    for (int gate = self->is_coupled; gate < 4; gate++) {
        const tflk_tensor *own = INPUT(WEIGHTS + gate), *fed_back = INPUT(RECURRENT + gate);
        if (!has_one_scale(own) || !has_one_scale(fed_back)
            || !set_scale(&step->scales[0][gate], own->scale * INPUT(0)->scale * 4096.0f)
            || !set_scale(&step->scales[1][gate], fed_back->scale * INPUT(HIDDEN)->scale * 4096.0f))
            return false;
    }
    int exponent;
    const float cell_scale = INPUT(CELL)->scale, fraction = frexpf(cell_scale, &exponent);
    const float clip = ((const options *)site->node->options)->cell_clip;
    step->cell_bits = 14 + exponent;
    step->clip = (int)fminf(clip / cell_scale, 32767.0f);
    step->hidden_zero_point = hidden->zero_point;
    step->padded_cells = round_up(self->cells, TFLK_DOT_STEP);
    step->is_coupled = self->is_coupled;
    return fraction == 0.5f && step->cell_bits >= 0 && step->cell_bits <= 6
           && set_scale(&step->hidden_scale, (float)(0x1p-30 / hidden->scale))
           && step->hidden_scale.shift <= 0;
}

/* The biases, the input's weights and the hidden state's, each padded with zeros. */
static void *pack_int8(tflk_site *site)
{
    const state *self = site->state;
    const ptrdiff_t cells = self->step.padded_cells, inputs = round_up(self->inputs, TFLK_DOT_STEP);
    int32_t *biases = tfcy_allocate((size_t)(4 * cells * (4 + 2 * inputs + 2 * cells)));
    for (int gate = self->is_coupled; biases && gate < 4; gate++) {
        const int8_t *own = INPUT(WEIGHTS + gate)->data, *fed_back = INPUT(RECURRENT + gate)->data;
        int16_t *weights = (int16_t *)(biases + 4 * cells),
                *recurrent = weights + 4 * cells * inputs;
        memcpy(biases + gate * cells, INPUT(BIASES + gate)->data, 4 * (size_t)self->cells);
        for (ptrdiff_t row = gate * cells; row < gate * cells + self->cells; row++) {
            for (ptrdiff_t k = 0; k < self->inputs; k++)
                weights[row * inputs + k] = *own++;
            for (ptrdiff_t k = 0; k < self->cells; k++)
                recurrent[row * cells + k] = *fed_back++;
        }
    }
    return biases;
}

/* Multiply int8 values, less their zero point, by the four gates' rows of weights. */
static void multiply(tflk_site *site, const int8_t *values, ptrdiff_t count, int32_t zero_point,
                     const int16_t *weights, int16_t *widened, int64_t *sums)
{
    const state *self = site->state;
    const ptrdiff_t length = round_up(count, TFLK_DOT_STEP), rows = self->step.padded_cells;
    for (ptrdiff_t at = 0; at < count; at++)
        widened[at] = (int16_t)(values[at] - zero_point);
    for (int gate = self->is_coupled; gate < 4; gate++)
        site->host->loops->dot_rows(widened, weights + gate * rows * length,
                                    round_up(self->cells, 4), length, sums + gate * rows);
}

static int invoke_int8(tflk_site *site)
{
    const state *self = site->state;
    if (!fits_now(site))
        return TFLK_DECLINED;
    tflk_int8_step step = self->step;
    const ptrdiff_t cells = self->cells, padded = step.padded_cells;
    int64_t *own_sums = site->host->scratch, *fed_sums = own_sums + 4 * padded;
    step.sums[0] = own_sums, step.sums[1] = fed_sums;
    step.bias = site->packed;
    step.gates = (int16_t *)(fed_sums + 4 * padded);
    step.cell = step.gates + 4 * padded;
    step.output = (int8_t *)(step.cell + padded);
    int16_t *widened = step.cell + 2 * padded;
    const int16_t *weights = (const int16_t *)(step.bias + 4 * padded);
    const int16_t *recurrent = weights + 4 * padded * round_up(self->inputs, TFLK_DOT_STEP);
    const tflk_tensor *input = INPUT(0), *hiddens = INPUT(HIDDEN);
    int8_t *output = OUTPUT(0)->data;
    for (ptrdiff_t sequence = 0; sequence < self->batch; sequence++) {
        int8_t *hidden = (int8_t *)hiddens->data + sequence * cells;
        int16_t *kept = (int16_t *)INPUT(CELL)->data + sequence * cells;
        memcpy(step.cell, kept, 2 * (size_t)cells);
        for (ptrdiff_t time = 0; time < self->steps; time++) {
            ptrdiff_t row = row_of(site, sequence, time);
            multiply(site, (const int8_t *)input->data + row * self->inputs, self->inputs,
                     input->zero_point, weights, widened, own_sums);
            multiply(site, hidden, cells, hiddens->zero_point, recurrent, widened, fed_sums);
            site->host->loops->lstm_int8(&step);
            memcpy(hidden, step.output, (size_t)cells);
            memcpy(output + row * cells, step.output, (size_t)cells);
        }
        memcpy(kept, step.cell, 2 * (size_t)cells);
    }
    return TFLK_OK;
}

const tflk_kernel tflk_lstm_int8 = {
    .name = "lstm", .ops = "UNIDIRECTIONAL_SEQUENCE_LSTM", .state_size = sizeof(state),
    .matches = matches_int8, .pack = pack_int8, .prepare = prepare, .invoke = invoke_int8,
};
