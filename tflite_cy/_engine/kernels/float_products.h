/* A template for the matrix products of floats.
 *
 * The includer defines PANEL_VECTORS, and for each number of vectors up to one more, the rows of a
 * tall tile and of a short one: `tall_rows` and `short_rows`. */

enum { MOST_ROWS = 8, MOST_VECTORS = PANEL_VECTORS + 1 };

#define EACH_SUM(...)                                                                              \
    UNROLLED (int row = 0; row < rows; row++)                                                      \
        UNROLLED (int v = 0; v < vectors; v++) {                                                   \
            __VA_ARGS__;                                                                           \
        }

/* A tile that would pass the last row does that row again. */
INLINE ptrdiff_t row_of(const tfe_float_product *job, ptrdiff_t wanted)
{
    return wanted < job->rows ? wanted : job->rows - 1;
}

INLINE ptrdiff_t channel_of(const tfe_float_product *job, const int v, const int vectors)
{
    return v && v == vectors - 1 ? job->channels - LANES : LANES * v;
}

/* Only a panel of one vector can have fewer channels than lanes. */
INLINE TARGET vfloat load_channels(const tfe_float_product *job, const float *values, const int v,
                                   const int vectors)
{
    return load_floats(values + channel_of(job, v, vectors), vectors > 1 ? LANES : job->channels);
}

INLINE TARGET void add_residual(const tfe_float_product *job, vfloat sums[][MOST_VECTORS],
                                ptrdiff_t at, const int rows, const int vectors)
{
    UNROLLED (int v = 0; v < vectors; v++) {
        const ptrdiff_t channel = channel_of(job, v, vectors);
        if (channel >= job->residual_channels)
            break;
        const vmask present = first_lanes(job->residual_channels - channel);
        UNROLLED (int row = 0; row < rows; row++)
            sums[row][v] += load_lanes(
                job->residual + row_of(job, at + row) * job->residual_stride + 4 * channel,
                present);
    }
}

INLINE TARGET void multiply_tile(const tfe_float_product *job, ptrdiff_t at, const int rows,
                                 const int vectors)
{
    vfloat sums[MOST_ROWS][MOST_VECTORS];
    EACH_SUM(sums[row][v] = row ? sums[0][v] : load_channels(job, job->biases, v, vectors))
    const float *packed = job->weights;
    const ptrdiff_t ahead = job->ahead;
    const tfe_span *span = job->spans, *end = span + job->span_count;
    do {
        const float *ends[MOST_ROWS];
        UNROLLED (int row = 0; row < rows; row++)
            ends[row] = span->length
                + (const float *)(span->start + job->places[row_of(job, at + row)] * span->stride);
        ptrdiff_t input = -span->length;
        do {
            vfloat weights[MOST_VECTORS];
            UNROLLED (int v = 0; v < vectors; v++)
                weights[v] = load_vector(packed + LANES * v);
            UNROLLED (int line = 0; line < VECTOR * vectors / 64; line++)
                __builtin_prefetch((const void *)((uintptr_t)packed + (uintptr_t)ahead + 64 * line));
            UNROLLED (int row = 0; row < rows; row++) {
                const vfloat value = splat(ends[row][input]);
                UNROLLED (int v = 0; v < vectors; v++)
                    sums[row][v] = fused(value, weights[v], sums[row][v]);
            }
            packed += LANES * vectors;
        } while (++input);
    } while (++span != end);
    EACH_SUM(SETTLE(sums[row][v]))

    if (job->residual)
        add_residual(job, sums, at, rows, vectors);
    if (job->low != -INFINITY)
        EACH_SUM(sums[row][v] = V(max_ps)(splat(job->low), sums[row][v]))
    if (job->high != INFINITY)
        EACH_SUM(sums[row][v] = V(min_ps)(splat(job->high), sums[row][v]))
    if (job->slopes)
        EACH_SUM(sums[row][v] =
                     scale_negatives(sums[row][v], load_channels(job, job->slopes, v, vectors)))
    uint8_t *output = job->output;
    const ptrdiff_t stride = job->stride;
    if (vectors == 1 && job->channels < LANES) {
        vfloat spilt[MOST_ROWS];
        EACH_SUM(spilt[row] = sums[row][v])
        for (ptrdiff_t row = 0; row < rows && at + row < job->rows; row++)
            store_floats(output + (at + row) * stride, spilt[row], job->channels);
        return;
    }
    EACH_SUM(store_vector(output + row_of(job, at + row) * stride + 4 * channel_of(job, v, vectors),
                          sums[row][v]))
}

/* Each shape of tile is a function of its own, so that no other competes for its registers. It
 * works on a copy of the job, since the compiler knows that no store changes that. */
#define TILES(name, rows, vectors)                                                                 \
    static TARGET __attribute__((noinline)) void name(const tfe_float_product *given,              \
                                                      ptrdiff_t at, ptrdiff_t end)                 \
    {                                                                                              \
        const tfe_float_product job = *given;                                                      \
        for (; at < end; at += rows)                                                               \
            multiply_tile(&job, at, rows, vectors);                                                \
    }
/* The last rows go to one or two short tiles, where that does fewer of them twice. */
#define PANEL(name, vectors)                                                                       \
    TILES(name##_tall, tall_rows(vectors), vectors)                                                \
    TILES(name##_short, short_rows(vectors), vectors)                                              \
    static TARGET void name(const tfe_float_product *job)                                          \
    {                                                                                              \
        const ptrdiff_t tall = tall_rows(vectors), low = short_rows(vectors);                      \
        ptrdiff_t rest = job->rows % tall;                                                         \
        if (rest && rest + tall <= 2 * low && job->rows > tall)                                    \
            rest += tall;                                                                          \
        else if (rest > low)                                                                       \
            rest = 0;                                                                              \
        if (job->rows > rest)                                                                      \
            name##_tall(job, 0, job->rows - rest);                                                 \
        if (rest)                                                                                  \
            name##_short(job, job->rows - rest, job->rows);                                        \
    }
PANEL(one_vector, 1)
PANEL(two_vectors, 2)
PANEL(three_vectors, 3)
#if PANEL_VECTORS == 4
PANEL(four_vectors, 4)
PANEL(five_vectors, 5)
#endif

static TARGET void product(const tfe_float_product *job)
{
    static void (*const panels[MOST_VECTORS])(const tfe_float_product *) = {
        one_vector,   two_vectors,  three_vectors,
#if PANEL_VECTORS == 4
        four_vectors, five_vectors,
#endif
    };
    panels[(job->channels - 1) / LANES](job);
}

/* A thin tile has eight sums: of eight rows and one channel, or of four rows and two. Here each
 * channel takes the place of a vector. */
INLINE TARGET void multiply_thin_tile(const tfe_float_product *job, ptrdiff_t at, ptrdiff_t channel,
                                      ptrdiff_t depth, const int vectors)
{
    const int rows = 8 / vectors;
    vfloat sums[8];
    EACH_SUM(sums[row * vectors + v] = splat(0))
    const float *weights = job->weights + channel * depth;
    for (const tfe_span *span = job->spans; span < job->spans + job->span_count; span++) {
        const float *starts[8];
        UNROLLED (int row = 0; row < rows; row++)
            starts[row] =
                (const float *)(span->start + job->places[row_of(job, at + row)] * span->stride);
        const ptrdiff_t length = span->length;
        EACH_VECTOR(length,
                    EACH_SUM(sums[row * vectors + v] = fused(
                                 load_floats(starts[row] + at, left),
                                 load_floats(weights + v * depth + at, left),
                                 sums[row * vectors + v])));
        weights += length;
    }
    float biases[8], results[8];
    EACH_SUM(biases[row * vectors + v] = job->biases[channel + v])
    const __m256 totals = sums_of_eight(sums) + _mm256_loadu_ps(biases);
    _mm256_storeu_ps(
        results,
        _mm256_min_ps(_mm256_set1_ps(job->high), _mm256_max_ps(_mm256_set1_ps(job->low), totals)));
    UNROLLED (int row = 0; row < rows; row++)
        memcpy(job->output + row_of(job, at + row) * job->stride + 4 * channel,
               results + row * vectors, 4 * (size_t)vectors);
}

static TARGET void thin_product(const tfe_float_product *given)
{
    const tfe_float_product job = *given;
    ptrdiff_t depth = 0;
    for (ptrdiff_t span = 0; span < job.span_count; span++)
        depth += job.spans[span].length;
    for (ptrdiff_t at = 0; at < job.rows; at += 4)
        for (ptrdiff_t channel = 0; channel + 1 < job.channels; channel += 2)
            multiply_thin_tile(&job, at, channel, depth, 2);
    for (ptrdiff_t at = 0; job.channels % 2 && at < job.rows; at += 8)
        multiply_thin_tile(&job, at, job.channels - 1, depth, 1);
}
