/* One step of a float LSTM. */

/* exp(x) - 1, to about one unit in the last place, so that tanh stays accurate near zero. */
INLINE float exp_minus_one(float x)
{
    const float rounder = 0x1.8p23f;
    x = clamp(x, -87.0f, 87.0f);
    float shifted = x * 1.44269504f + rounder, octave = shifted - rounder, scale;
    /* ln 2 in two parts, of which the first multiplies exactly. */
    float r = (x - octave * 0.693359375f) + octave * 2.12194440e-4f, r2 = r * r;
    float series = r + r2 * ((1.0f / 2 + r * (1.0f / 6))
                             + r2 * ((1.0f / 24 + r * (1.0f / 120))
                                     + r2 * (1.0f / 720 + r * (1.0f / 5040))));
    uint32_t bits;
    memcpy(&bits, &shifted, 4);
    bits = (bits + 127) << 23;
    memcpy(&scale, &bits, 4);
    return scale * series + (scale - 1);
}

INLINE float sigmoid(float x)
{
    return 1 / (2 + exp_minus_one(-x));
}

INLINE float hyperbolic_tangent(float x)
{
    float e = exp_minus_one(2 * x);
    return e / (e + 2);
}

static TARGET void update_block(const tflk_float_step *job, const float *restrict gates,
                                float *restrict cell, float *restrict output)
{
    const float clip = job->clip, coupling = job->is_coupled;
    for (int at = 0; at < TFLK_CELLS; at++) {
        float forget = sigmoid(gates[TFLK_CELLS + at]), input = sigmoid(gates[at]);
        input = coupling != 0 ? 1 - forget : input;
        float value = forget * cell[at] + input * hyperbolic_tangent(gates[2 * TFLK_CELLS + at]);
        cell[at] = value = clamp(value, -clip, clip);
        output[at] = sigmoid(gates[3 * TFLK_CELLS + at]) * hyperbolic_tangent(value);
    }
}

static TARGET void lstm_float(const tflk_float_step *job)
{
    /* Eight sums at once hide the latency of each. The widest vectors take two rows for that. */
    enum { ROW = 4 * TFLK_CELLS, ROWS = 8 * LANES > ROW ? 2 : 1, VECTORS = 8 / ROWS };
    const ptrdiff_t depth = job->inputs + job->cells;
    const float *weights = job->weights, *values = job->input_and_hidden;
    for (ptrdiff_t first = 0; first < job->cells; first += TFLK_CELLS, weights += (1 + depth) * ROW) {
        float gates[ROW];
        for (int column = 0; column < ROW; column += VECTORS * LANES) {
            const float *row = weights + column;
            floats sums[8] = {0};
            UNROLL for (int v = 0; v < VECTORS; v++)
                sums[v] = load(row + v * LANES);
            ptrdiff_t k = 0;
            for (row += ROW; k + ROWS <= depth; k += ROWS, row += ROWS * ROW)
                UNROLL for (int v = 0; v < 8; v++)
                    sums[v] = FMA(spread(values[k + v / VECTORS]), load(row + v * LANES), sums[v]);
            UNROLL for (int v = 0; v < VECTORS; v++) {
                if (k < depth)
                    sums[v] = FMA(spread(values[k]), load(row + v * LANES), sums[v]);
                store(gates + column + v * LANES, ROWS == 2 ? sums[v] + sums[v % 4 + 4] : sums[v]);
            }
        }
        update_block(job, gates, job->cell + first, job->output + first);
    }
}
