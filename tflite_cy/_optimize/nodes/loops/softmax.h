/* SOFTMAX of bytes. A row's weights are added one by one, as the runtime adds them, since another
 * order would round differently. Several rows are summed at once, so that no addition waits. */

INLINE uint8_t largest_byte(const uint8_t *values, ptrdiff_t count)
{
    uint8_t most = 0;
    NO_UNROLL
    for (ptrdiff_t at = 0; at < count; at++)
        most = values[at] > most ? values[at] : most;
    return most;
}

/* Look up the weights of TFLK_SUMS rows, and sum each row. */
INLINE void weigh_rows(const float *table, const uint8_t *restrict values, ptrdiff_t length,
                       float *restrict weights, float *restrict totals)
{
    const float *tables[TFLK_SUMS];
    float sums[TFLK_SUMS] = {0};
    UNROLL
    for (int row = 0; row < TFLK_SUMS; row++)
        tables[row] = table + (255 - largest_byte(values + row * length, length));
    UNROLL
    for (ptrdiff_t at = 0; at < length; at++) {
        UNROLL
        for (int row = 0; row < TFLK_SUMS; row++)
            sums[row] += weights[row * length + at] = tables[row][values[row * length + at]];
    }
    UNROLL
    for (int row = 0; row < TFLK_SUMS; row++)
        totals[row] = sums[row];
}

INLINE void softmax_rows(const tflk_softmax job, const ptrdiff_t length)
{
    const ptrdiff_t padded = round_up(job.rows, TFLK_SUMS), count = job.rows * length;
    float *restrict weights = job.scratch, *restrict shares = weights + padded * length + LANES;
    uint8_t *restrict values = (uint8_t *)(shares + padded * length + LANES);
    float factors[TFLK_CHUNK];
    for (ptrdiff_t at = 0; at < count; at++)
        values[at] = job.input[at] ^ job.flip;
    for (ptrdiff_t row = 0; row < padded; row += TFLK_SUMS)
        weigh_rows(job.weights, values + row * length, length, weights + row * length,
                   factors + row);
    for (ptrdiff_t row = 0; row < job.rows; row++)
        factors[row] = 1 / (factors[row] * job.scale);
    /* A row's last vector may run on into the next row, which is written after it. */
    for (ptrdiff_t row = 0; row < job.rows; row++)
        for (ptrdiff_t at = 0; at < length; at += LANES)
            store(shares + row * length + at, load(weights + row * length + at) * factors[row]);
    for (ptrdiff_t at = 0; at < count; at++) {
        const int32_t steps = (int32_t)(shares[at] + job.half);
        job.output[at] = (uint8_t)(steps < 255 ? steps : 255) ^ job.flip;
    }
}

static TARGET void softmax(const tflk_softmax *job)
{
    /* A row of one short vector is quicker with no loop around it. */
    if (job->length == 16)
        softmax_rows(*job, 16);
    else
        softmax_rows(*job, job->length);
}
