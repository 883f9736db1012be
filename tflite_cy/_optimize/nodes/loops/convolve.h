/* Sums of products: float convolutions, and int16 dot products. */

#if LANES > 1
typedef float quad __attribute__((vector_size(16)));
#ifdef __clang__
#define PICK(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define PICK(a, b, ...) __builtin_shuffle(a, b, (int __attribute__((vector_size(16)))){__VA_ARGS__})
#endif
#endif

INLINE void transpose_4x4(const float *source, ptrdiff_t source_step, float *target,
                          ptrdiff_t target_step)
{
#if LANES > 1
    quad in[4];
    UNROLL for (int row = 0; row < 4; row++)
        memcpy(in + row, source + row * source_step, sizeof(quad));
    quad a = PICK(in[0], in[1], 0, 4, 1, 5), b = PICK(in[2], in[3], 0, 4, 1, 5);
    quad c = PICK(in[0], in[1], 2, 6, 3, 7), d = PICK(in[2], in[3], 2, 6, 3, 7);
    quad out[4] = {PICK(a, b, 0, 1, 4, 5), PICK(a, b, 2, 3, 6, 7), PICK(c, d, 0, 1, 4, 5),
                   PICK(c, d, 2, 3, 6, 7)};
    UNROLL for (int row = 0; row < 4; row++)
        memcpy(target + row * target_step, out + row, sizeof(quad));
#else
    for (int at = 0; at < 16; at++)
        memcpy(target + at % 4 * target_step + at / 4, source + at / 4 * source_step + at % 4, 4);
#endif
}

static TARGET void transpose(const float *restrict source, ptrdiff_t source_step, ptrdiff_t rows,
                             ptrdiff_t columns, float *restrict target, ptrdiff_t target_step)
{
    if (rows >= 4 && columns >= 4) {
        /* The last block on each axis overlaps the one before it. */
        for (ptrdiff_t column = 0; column < columns; column += 4)
            for (ptrdiff_t row = 0; row < rows; row += 4) {
                ptrdiff_t y = smaller(row, rows - 4), x = smaller(column, columns - 4);
                transpose_4x4(source + y * source_step + x, source_step,
                              target + x * target_step + y, target_step);
            }
    } else if (rows < columns) {
        for (ptrdiff_t row = 0; row < rows; row++)
            for (ptrdiff_t column = 0; column < columns; column++)
                memcpy(target + column * target_step + row, source + row * source_step + column, 4);
    } else {
        for (ptrdiff_t column = 0; column < columns; column++)
            for (ptrdiff_t row = 0; row < rows; row++)
                memcpy(target + column * target_step + row, source + row * source_step + column, 4);
    }
}

/* It adds to the bias in the weights' order, as XNNPACK does, which mostly gives the same bits. */
INLINE void convolve_channels(const tflk_strip *job, ptrdiff_t first, const int channels,
                              const int vectors)
{
    const float *weights = job->weights + first * job->weights_per_channel;
    for (ptrdiff_t at = 0; at < job->positions; at += vectors * LANES) {
        floats sums[8][8];
        UNROLL for (int c = 0; c < channels; c++)
            UNROLL for (int v = 0; v < vectors; v++)
                sums[c][v] = spread(job->bias ? job->bias[first + c] : 0.0f);
        for (const tflk_tap *tap = job->taps; tap < job->taps + job->tap_count; tap++) {
            floats inputs[8];
            UNROLL for (int v = 0; v < vectors; v++)
                inputs[v] = load(job->input + at + tap->input + v * LANES);
            UNROLL for (int c = 0; c < channels; c++) {
                floats weight = spread(weights[c * job->weights_per_channel + tap->weight]);
                UNROLL for (int v = 0; v < vectors; v++)
                    sums[c][v] = FMA(inputs[v], weight, sums[c][v]);
            }
        }
        UNROLL for (int c = 0; c < channels; c++)
            UNROLL for (int v = 0; v < vectors; v++)
                store(job->output + (first + c) * TFLK_CHUNK + at + v * LANES, sums[c][v]);
    }
}

static TARGET void convolve(const tflk_strip *job)
{
    ptrdiff_t done = 0;
    for (; REGISTERS == 32 && done + 8 <= job->channels; done += 8)
        convolve_channels(job, done, 8, 3);
    for (; done + 4 <= job->channels; done += 4)
        convolve_channels(job, done, 4, 3);
    for (; done + 2 <= job->channels; done += 2)
        convolve_channels(job, done, 2, 4);
    if (done < job->channels)
        convolve_channels(job, done, 1, 8);

    const float low = job->low, high = job->high;
    for (ptrdiff_t c = 0; low > -INFINITY && c < job->channels; c++) {
        float *output = job->output + c * TFLK_CHUNK;
        for (ptrdiff_t at = 0; at < job->positions; at += LANES)
            store(output + at, clamp(load(output + at), low, high));
    }
}

static TARGET void dot_rows(const int16_t *restrict vector, const int16_t *restrict rows,
                            ptrdiff_t count, ptrdiff_t length, int64_t *restrict sums)
{
    /* This many products of 16 bits by 9 cannot overflow 32 bits. */
    enum { RUN = 256 };
    memset(sums, 0, (size_t)count * sizeof *sums);
    for (ptrdiff_t row = 0; row < count; row += 4, rows += 4 * length)
        for (ptrdiff_t start = 0; start < length; start += RUN) {
            const int16_t *left = vector + start, *right = rows + start;
            const ptrdiff_t run = smaller(length - start, RUN) & -(ptrdiff_t)TFLK_DOT_STEP;
            int32_t a = 0, b = 0, c = 0, d = 0;
            for (ptrdiff_t at = 0; at < run; at++) {
                a += left[at] * right[at];
                b += left[at] * right[length + at];
                c += left[at] * right[2 * length + at];
                d += left[at] * right[3 * length + at];
            }
            sums[row] += a, sums[row + 1] += b, sums[row + 2] += c, sums[row + 3] += d;
        }
}
