/* The floats around a dynamic-range layer. A last, partial vector goes through the same
 * instructions as the others, so no result depends on where a tile ends. */

INLINE TARGET vfloat splat(float value)
{
    return _mm256_set1_ps(value);
}

INLINE TARGET vint first_lanes(ptrdiff_t count)
{
    return _mm256_cmpgt_epi32(_mm256_set1_epi32((int)count),
                              _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

/* These two take the first `count` floats, or a whole vector if there are more. */
INLINE TARGET vfloat load_floats(const void *source, ptrdiff_t count)
{
    return count >= LANES ? _mm256_loadu_ps(source)
                          : _mm256_maskload_ps(source, first_lanes(count));
}

INLINE TARGET void store_floats(float *target, vfloat values, ptrdiff_t count)
{
    if (count >= LANES)
        _mm256_storeu_ps(target, values);
    else
        store_part((uint8_t *)target, _mm256_castps_si256(values), 4 * count);
}

/* With a NaN among their operands, these instructions give the second. So NaN passes. */
INLINE TARGET vfloat clamped(vfloat values, float low, float high)
{
    return _mm256_min_ps(splat(high), _mm256_max_ps(splat(low), values));
}

static TARGET void measure(const float *source, ptrdiff_t count, float limits[2])
{
    vfloat least[2] = {splat(limits[0]), splat(limits[0])};
    vfloat most[2] = {splat(limits[1]), splat(limits[1])};
    ptrdiff_t at = 0;
    for (; at + 2 * LANES <= count; at += 2 * LANES)
        UNROLLED (int v = 0; v < 2; v++) {
            const vfloat values = _mm256_loadu_ps(source + at + LANES * v);
            least[v] = _mm256_min_ps(values, least[v]), most[v] = _mm256_max_ps(values, most[v]);
        }
    for (; at < count; at += LANES) {
        /* The unused lanes become NaN. */
        const vint unused = ~first_lanes(count - at);
        const vfloat values = _mm256_or_ps(load_floats(source + at, count - at), (vfloat)unused);
        least[0] = _mm256_min_ps(values, least[0]), most[0] = _mm256_max_ps(values, most[0]);
    }
    /* Negated, the greatest is found by the same steps as the least. */
    const vfloat low = _mm256_min_ps(least[0], least[1]), high = -_mm256_max_ps(most[0], most[1]);
    const vfloat pairs =
        _mm256_min_ps(_mm256_unpacklo_ps(low, high), _mm256_unpackhi_ps(low, high));
    __m128 both = _mm_min_ps(_mm256_castps256_ps128(pairs), _mm256_extractf128_ps(pairs, 1));
    both = _mm_min_ps(both, _mm_movehl_ps(both, both));
    limits[0] = both[0], limits[1] = -both[1];
}

INLINE TARGET void quantize_vector(uint8_t *target, const float *source, ptrdiff_t count,
                                   float factor, int32_t zero, const bool rounds_away)
{
    const limits within = limits_of((tfe_range){(uint8_t)zero, 0, 255});
    vint whole[4] = {{0}};
    UNROLLED (int v = 0; v < 4; v++) {
        if (count <= LANES * v)
            break;
        vfloat values = load_floats(source + LANES * v, count - LANES * v) * splat(factor);
        if (rounds_away)
            values += _mm256_or_ps(_mm256_and_ps(values, splat(-0.0f)), splat(0.5f));
        values = _mm256_min_ps(values, splat(256));
        whole[v] = rounds_away ? _mm256_cvttps_epi32(values) : _mm256_cvtps_epi32(values);
    }
    store_part(target, in_order(narrowed(whole[0], whole[1], whole[2], whole[3], within)), count);
}

INLINE TARGET void quantize_all(uint8_t *target, const float *source, ptrdiff_t count, float factor,
                                int32_t zero, const bool rounds_away)
{
    ptrdiff_t at = 0;
    for (; at + VECTOR <= count; at += VECTOR)
        quantize_vector(target + at, source + at, VECTOR, factor, zero, rounds_away);
    if (at < count)
        quantize_vector(target + at, source + at, count - at, factor, zero, rounds_away);
}

static TARGET void quantize(uint8_t *target, const float *source, ptrdiff_t count, float factor,
                            int32_t zero, bool rounds_away)
{
    if (rounds_away)
        quantize_all(target, source, count, factor, zero, true);
    else
        quantize_all(target, source, count, factor, zero, false);
}

/* Run a statement for each vector of `count` floats, with `left` as their number. */
#define EACH_VECTOR(count, ...)                                                                    \
    do {                                                                                           \
        ptrdiff_t at = 0;                                                                          \
        for (const ptrdiff_t left = LANES; at + LANES <= (count); at += LANES) {                   \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
        const ptrdiff_t left = (count)-at;                                                         \
        if (left) {                                                                                \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
    } while (0)

INLINE TARGET vfloat rescaled(const tfe_rescaling *job, const float *row, tfe_dynamic input,
                              ptrdiff_t at, ptrdiff_t left)
{
    const vint excess = _mm256_mullo_epi32((vint)load_floats(job->weight_sums + at, left),
                                           _mm256_set1_epi32(input.zero - job->centre));
    const vfloat sums =
        _mm256_cvtepi32_ps(_mm256_sub_epi32((vint)load_floats(row + at, left), excess));
    const vfloat reals =
        _mm256_fmadd_ps(sums * splat(input.scale), load_floats(job->scales + at, left),
                        load_floats(job->biases + at, left));
    return _mm256_min_ps(_mm256_max_ps(reals, splat(job->low)), splat(job->high));
}

static TARGET void rescale(const tfe_rescaling *given)
{
    const tfe_rescaling job = *given;
    for (ptrdiff_t line = 0; line < job.rows; line++) {
        float *row = (float *)((uint8_t *)job.data + line * job.stride);
        const tfe_dynamic input = job.inputs[line * job.inputs_step];
        EACH_VECTOR(job.channels,
                    store_floats(row + at, rescaled(&job, row, input, at, left), left));
    }
}

/* 1 + e^-x, as 1 + 2^n * 2^f with n whole and f within a half. It is infinite below -88. */
INLINE TARGET vfloat logistic_divisor(vfloat x)
{
    /* Adding this rounds to a whole number, whose low bits are then a float's exponent. */
    const vfloat rounder = splat(0x1.8p23f + 127);
    const vfloat power = clamped(x * splat(-1.44269504f), -100, 128), shifted = power + rounder;
    const vfloat fraction = power - (shifted - rounder);
    /* The series of 2^f. It is within 2e-7 of it. */
    vfloat series = splat(1.5403530e-4f);
    series = _mm256_fmadd_ps(series, fraction, splat(1.3333558e-3f));
    series = _mm256_fmadd_ps(series, fraction, splat(9.6181291e-3f));
    series = _mm256_fmadd_ps(series, fraction, splat(5.5504109e-2f));
    series = _mm256_fmadd_ps(series, fraction, splat(2.4022651e-1f));
    series = _mm256_fmadd_ps(series, fraction, splat(6.9314718e-1f));
    series = _mm256_fmadd_ps(series, fraction, splat(1));
    return _mm256_fmadd_ps((vfloat)_mm256_slli_epi32((vint)shifted, 23), series, splat(1));
}

#define UNARY(name, expression)                                                                    \
    static TARGET void name(float *target, const float *source, ptrdiff_t count)                   \
    {                                                                                              \
        EACH_VECTOR(count, const vfloat x = load_floats(source + at, left);                        \
                    store_floats(target + at, expression, left));                                  \
    }

UNARY(logistic, splat(1) / logistic_divisor(x))
UNARY(silu, x / logistic_divisor(x))
UNARY(hard_swish, clamped(_mm256_fmadd_ps(x, splat(1.0f / 6), splat(0.5f)), 0, 1) * x)

#define BINARY(name, expression)                                                                   \
    static TARGET void name(void *target, const void *first, const void *second, ptrdiff_t count,  \
                            const tfe_arithmetic *given)                                           \
    {                                                                                              \
        const tfe_arithmetic how = *given;                                                         \
        EACH_VECTOR(count, const vfloat a = load_floats((const float *)first + at, left);          \
                    const vfloat b = load_floats((const float *)second + at, left); store_floats(  \
                        (float *)target + at, clamped(expression, how.low, how.high), left));      \
    }

BINARY(add_floats, splat((float)how.factors[0]) * a + splat((float)how.factors[1]) * b)
BINARY(multiply_floats, (a * b))
