/* One step of a float LSTM. */

/* exp(x) - 1, to about one unit in the last place, so that tanh stays accurate near zero. */
INLINE floats exp_minus_one(floats x)
{
    const float rounder = 0x1.8p23f;
    x = clamp(x, -87.0f, 87.0f);
    floats shifted = x * 1.44269504f + rounder, octave = shifted - rounder, scale;
    /* ln 2 in two parts, of which the first multiplies exactly. */
    floats r = (x - octave * 0.693359375f) + octave * 2.12194440e-4f, r2 = r * r;
    floats series = FMA(r2, r * (1.0f / 5040) + 1.0f / 720, r * (1.0f / 120) + 1.0f / 24);
    series = FMA(r2, FMA(r2, series, r * (1.0f / 6) + 0.5f), r);
    words bits;
    memcpy(&bits, &shifted, sizeof bits);
    bits = (bits + 127) << 23;
    memcpy(&scale, &bits, sizeof bits);
    return FMA(scale, series, scale - 1.0f);
}

INLINE floats sigmoid(floats x)
{
    return 1.0f / (2.0f + exp_minus_one(-x));
}

INLINE floats hyperbolic_tangent(floats x)
{
    floats e = exp_minus_one(x + x);
    return e / (e + 2.0f);
}

INLINE void update_cells(const tflk_float_step *job, ptrdiff_t padded)
{
    for (ptrdiff_t at = 0; at < job->cells; at += LANES) {
        const float *gates = job->gates + at;
        floats forget = sigmoid(load(gates + padded));
        floats input = job->is_coupled ? 1.0f - forget : sigmoid(load(gates));
        floats cell =
            forget * load(job->cell + at) + input * hyperbolic_tangent(load(gates + 2 * padded));
        cell = clamp(cell, -job->clip, job->clip);
        store(job->cell + at, cell);
        store(job->output + at, sigmoid(load(gates + 3 * padded)) * hyperbolic_tangent(cell));
    }
}

static TARGET void lstm_float(const tflk_float_step *job)
{
    /* Eight sums at once hide the latency of each. The widest vectors take two rows for that. */
    enum { ROW = 4 * TFLK_CELLS, ROWS = 8 * LANES > ROW ? 2 : 1, VECTORS = 8 / ROWS };
    const ptrdiff_t depth = job->inputs + job->cells, padded = round_up(job->cells, TFLK_CELLS);
    const float *weights = job->weights, *values = job->input_and_hidden;
    for (ptrdiff_t first = 0; first < job->cells;
         first += TFLK_CELLS, weights += (1 + depth) * ROW) {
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
                int at = column + v * LANES;
                store(job->gates + at / TFLK_CELLS * padded + first + at % TFLK_CELLS,
                      ROWS == 2 ? sums[v] + sums[v % 4 + 4] : sums[v]);
            }
        }
    }
    update_cells(job, padded);
}
