/* Pooling and bilinear resizing of bytes. */

static TARGET void maximum(const tfe_filter *given)
{
    const tfe_filter job = *given;
    for (ptrdiff_t row = 0; row < job.rows; row++)
        for (ptrdiff_t at = 0; at < job.length; at += VECTOR) {
            const uint8_t *source = job.input + row * job.input_stride + at;
            vint most = load(source + job.offsets[0]);
            for (ptrdiff_t tap = 1; tap < job.taps; tap++)
                most = _mm256_max_epu8(most, load(source + job.offsets[tap]));
            store_part(job.output + row * job.length + at, most, job.length - at);
        }
}

static TARGET void add_up(const tfe_move *given)
{
    const tfe_move move = *given;
    int32_t *restrict sums = move.target;
    for (ptrdiff_t row = 0; row < move.rows; row++) {
        const uint8_t *restrict source = (const uint8_t *)move.source + row * move.source_stride;
        for (ptrdiff_t at = 0; at < move.columns; at++)
            sums[at] += source[at] ^ move.flip;
    }
}

static TARGET void mix_columns(int32_t *target, const uint8_t *line, ptrdiff_t channels,
                               const tfe_sample *samples, ptrdiff_t count)
{
    for (const tfe_sample *sample = samples; sample < samples + count; sample++) {
        const uint8_t *left = line + sample->first * channels;
        const uint8_t *right = line + sample->second * channels;
        const vint weights = _mm256_set1_epi32(sample->weight << 16 | (2048 - sample->weight));
        for (ptrdiff_t at = 0; at < channels; at += LANES) {
            const __m128i pairs = _mm_unpacklo_epi8(load_64(left + at), load_64(right + at));
            store(target + at, _mm256_madd_epi16(_mm256_cvtepu8_epi16(pairs), weights));
        }
        target += channels;
    }
}

static TARGET void mix_lines(uint8_t *target, const int32_t *first, const int32_t *second,
                             int32_t weight, ptrdiff_t count)
{
    const limits within = limits_of((tfe_range){0, 0, 255});
    const vint weights = _mm256_set1_epi32(weight), half = _mm256_set1_epi32(1 << 21);
    ptrdiff_t at = 0;
    for (; at + VECTOR <= count; at += VECTOR) {
        vint sums[4];
        UNROLLED (int v = 0; v < 4; v++) {
            const vint above = load(first + at + LANES * v), below = load(second + at + LANES * v);
            const vint change = _mm256_mullo_epi32(_mm256_sub_epi32(below, above), weights);
            const vint start = _mm256_add_epi32(_mm256_slli_epi32(above, 11), half);
            sums[v] = _mm256_srli_epi32(_mm256_add_epi32(start, change), 22);
        }
        store(target + at, in_order(narrowed(sums[0], sums[1], sums[2], sums[3], within)));
    }
    for (; at < count; at++)
        target[at] =
            (uint8_t)((first[at] * 2048 + (second[at] - first[at]) * weight + (1 << 21)) >> 22);
}
