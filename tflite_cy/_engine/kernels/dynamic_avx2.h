/* The floats around a dynamic-range layer. */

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
    limits[0] = -greatest_lane(-_mm256_min_ps(least[0], least[1]));
    limits[1] = greatest_lane(_mm256_max_ps(most[0], most[1]));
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
