/* The x86-64 loops. */
#include "resample_loops.h"

#ifdef TFLF_HAS_AVX2
#include "avx2.h"

/* A broadcast is only a load, where an insert would wait for the shuffle unit. */
AVX2 static inline __m256i repeated_window(const uint8_t *address)
{
    return _mm256_broadcastq_epi64(_mm_loadl_epi64((const __m128i *)address));
}

/* The shuffle that widens these slots of each of four windows to 16 bits. */
AVX2 static __m256i widening(const uint8_t *slots)
{
    const __m128i picks = _mm_loadl_epi64((const __m128i *)slots);
    return _mm256_broadcastsi128_si256(_mm_unpacklo_epi8(picks, _mm_set1_epi8(-128)));
}

AVX2 static inline __m256i four_windows(const uint8_t *row, const ptrdiff_t *offsets)
{
    __m256i low = _mm256_blend_epi32(repeated_window(row + offsets[0]),
                                     repeated_window(row + offsets[1]), 0x0C);
    __m256i high = _mm256_blend_epi32(repeated_window(row + offsets[2]),
                                      repeated_window(row + offsets[3]), 0xC0);
    return _mm256_blend_epi32(low, high, 0xF0);
}

/* Mixes the two pixels of each of four windows. */
AVX2 static inline __m256i mix_windows(__m256i four, __m256i to_left, __m256i to_right,
                                       __m256i weights)
{
    __m256i left = _mm256_slli_epi16(_mm256_shuffle_epi8(four, to_left), TFLF_LEVEL_SHIFT);
    __m256i right = _mm256_slli_epi16(_mm256_shuffle_epi8(four, to_right), TFLF_LEVEL_SHIFT);
    return mix(left, right, weights);
}

/* Rounds the slots of eight pixels. */
AVX2 static inline __m256i whole_levels(__m256i first, __m256i second)
{
    const __m256i rounding = _mm256_set1_epi16(1 << (TFLF_WEIGHT_SHIFT - TFLF_LEVEL_SHIFT));
    __m256i bytes = _mm256_packus_epi16(_mm256_mulhrs_epi16(first, rounding),
                                        _mm256_mulhrs_epi16(second, rounding));
    return _mm256_permute4x64_epi64(bytes, 0xD8);
}

AVX2 ptrdiff_t tflf_mix_columns(const uint8_t *row, const uint8_t *ahead,
                                const ptrdiff_t *offsets, const int16_t *weights,
                                const tflf_window *window, int16_t *mixed, ptrdiff_t count)
{
    const __m256i to_left = widening(window->left), to_right = widening(window->right);
    ptrdiff_t i = 0;
    for (; i + 4 <= count; i += 4) {
        _mm_prefetch((const char *)ahead + offsets[i], _MM_HINT_T0);
        _mm_prefetch((const char *)ahead + offsets[i + 2], _MM_HINT_T0);
        __m256i four = four_windows(row, offsets + i);
        STORE(mixed + TFLF_SLOTS * i,
              mix_windows(four, to_left, to_right, LOAD(weights + TFLF_SLOTS * i)));
    }
    return i;
}

AVX2 ptrdiff_t tflf_mix_rows(const int16_t *upper, const int16_t *lower, int16_t weight,
                             uint8_t *levels, ptrdiff_t count)
{
    const __m256i weights = _mm256_set1_epi16(weight);
    ptrdiff_t i = 0;
    for (; i + 32 <= count; i += 32) {
        __m256i first = mix(LOAD(upper + i), LOAD(lower + i), weights);
        __m256i second = mix(LOAD(upper + i + 16), LOAD(lower + i + 16), weights);
        STORE(levels + i, whole_levels(first, second));
    }
    return i;
}

/* Repeats each of four weights in its pixel's slots. */
AVX2 static inline __m256i in_slots(const int16_t *weights)
{
    const __m256i spread = _mm256_setr_epi64x(0x0100010001000100, 0x0302030203020302,
                                              0x0504050405040504, 0x0706070607060706);
    return _mm256_shuffle_epi8(repeated_window((const uint8_t *)weights), spread);
}

AVX2 ptrdiff_t tflf_mix_squares(const uint8_t *upper, ptrdiff_t row_stride,
                                const ptrdiff_t *offsets, const tflf_window *window,
                                const int16_t *across, const int16_t *down, uint8_t *levels,
                                ptrdiff_t count)
{
    if (count < 4)
        return 0;
    const __m256i to_left = widening(window->left), to_right = widening(window->right);
    for (ptrdiff_t next = 0; next < count; next += 4) {
        const ptrdiff_t i = vector_start(next, 4, count);
        const __m256i weights = in_slots(across + i);
        __m256i top = four_windows(upper, offsets + i);
        __m256i foot = four_windows(upper + row_stride, offsets + i);
        __m256i mixed = mix(mix_windows(top, to_left, to_right, weights),
                            mix_windows(foot, to_left, to_right, weights), in_slots(down + i));
        _mm_storeu_si128((__m128i *)(levels + TFLF_SLOTS * i),
                         _mm256_castsi256_si128(whole_levels(mixed, mixed)));
    }
    return count;
}

AVX2 ptrdiff_t tflf_add_row(const uint8_t *bytes, uint32_t weight, uint32_t *sums, ptrdiff_t count)
{
    const __m256i weights = _mm256_set1_epi32((int)weight);
    ptrdiff_t i = 0;
    for (; i + 8 <= count; i += 8) {
        __m256i wide = _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)(bytes + i)));
        STORE(sums + i, _mm256_add_epi32(LOAD(sums + i), _mm256_mullo_epi32(wide, weights)));
    }
    return i;
}

AVX2 ptrdiff_t tflf_pack(const uint8_t *levels, uint8_t flip, uint8_t *packed, ptrdiff_t count)
{
    const __m256i in_halves = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 0, 0, 0, 0));
    const __m256i together = _mm256_setr_epi32(0, 1, 2, 4, 5, 6, 0, 0);
    const __m256i flips = _mm256_set1_epi8((char)flip);
    ptrdiff_t i = 0;
    for (; i + 8 <= count; i += 8) {
        __m256i eight = _mm256_xor_si256(LOAD(levels + TFLF_SLOTS * i), flips);
        eight = _mm256_permutevar8x32_epi32(_mm256_shuffle_epi8(eight, in_halves), together);
        _mm_storeu_si128((__m128i *)(packed + 3 * i), _mm256_castsi256_si128(eight));
        _mm_storel_epi64((__m128i *)(packed + 3 * i + 16), _mm256_extracti128_si256(eight, 1));
    }
    return i;
}

AVX2 static inline void store_floats(__m256i eight, const tflf_floats *plan, int at, char *target)
{
    __m256i pixels = _mm256_permutevar8x32_epi32(eight, LOAD(plan->pixels + at));
    __m256i levels = _mm256_and_si256(_mm256_srlv_epi32(pixels, LOAD(plan->shifts + at)),
                                      _mm256_set1_epi32(0xFF));
    __m256 centred = _mm256_sub_ps(_mm256_cvtepi32_ps(levels), _mm256_loadu_ps(plan->means + at));
    _mm256_storeu_ps((float *)target, _mm256_div_ps(centred, _mm256_loadu_ps(plan->stds + at)));
}

AVX2 ptrdiff_t tflf_normalize(const uint8_t *levels, const tflf_floats *plan, char *row,
                              ptrdiff_t count)
{
    const ptrdiff_t vector_step = plan->vector_step, step = 8 * plan->pixel_step;
    ptrdiff_t i = 0;
    for (; i + 8 <= count; i += 8, row += step) {
        const __m256i eight = LOAD(levels + TFLF_SLOTS * i);
        store_floats(eight, plan, 0, row);
        store_floats(eight, plan, 8, row + vector_step);
        store_floats(eight, plan, 16, row + 2 * vector_step);
    }
    return i;
}

#endif
