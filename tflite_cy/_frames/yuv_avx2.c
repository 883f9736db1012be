/* The x86-64 loops for YUV. */
#include "yuv_loops.h"

#ifdef TFLF_HAS_AVX2
#include "avx2.h"

#define LOAD_HALF(address) _mm_loadu_si128((const __m128i *)(address))

enum { PIXELS = 16 };

AVX2 static inline __m256i picked(const uint8_t *row, const tflf_pick *pick)
{
    const __m256i first = _mm256_castsi128_si256(LOAD_HALF(row + pick->offsets[0]));
    const __m256i both = _mm256_inserti128_si256(first, LOAD_HALF(row + pick->offsets[1]), 1);
    return _mm256_shuffle_epi8(both, LOAD(pick->bytes));
}

AVX2 ptrdiff_t tflf_pick_samples(const uint8_t *row, const uint8_t *ahead, const tflf_pick *picks,
                                 int loads, uint8_t *samples, ptrdiff_t count)
{
    for (ptrdiff_t pair = 0; pair < count; pair++, picks += loads) {
        _mm_prefetch((const char *)ahead + picks->offsets[0], _MM_HINT_T0);
        _mm_prefetch((const char *)ahead + picks->offsets[1], _MM_HINT_T0);
        __m256i blocks = picked(row, picks);
        for (int load = 1; load < loads; load++)
            blocks = _mm256_or_si256(blocks, picked(row, picks + load));
        STORE(samples + 2 * TFLF_BLOCK * pair, blocks);
    }
    return count;
}

typedef struct {
    __m256i black, luma, red_v, green_u, green_v, blue_u;
} factors;

typedef struct {
    __m256i red, green, blue;
} colours;

AVX2 static inline factors factors_of(const tflf_matrix *matrix)
{
    return (factors){.black = _mm256_set1_epi8((char)matrix->black),
                     .luma = _mm256_set1_epi16(matrix->luma),
                     .red_v = _mm256_set1_epi16(matrix->red_v),
                     .green_u = _mm256_set1_epi16(matrix->green_u),
                     .green_v = _mm256_set1_epi16(matrix->green_v),
                     .blue_u = _mm256_set1_epi16(matrix->blue_u)};
}

/* A sum that saturates is too bright anyway. */
AVX2 static inline __m256i clamped_sum(__m256i luma, __m256i chroma)
{
    const __m256i sum = _mm256_max_epi16(_mm256_adds_epi16(luma, chroma), _mm256_setzero_si256());
    return _mm256_min_epi16(sum, _mm256_set1_epi16(TFLF_BRIGHTEST));
}

/* Y counts from black and U and V from grey, and each is in the upper byte of 16 bits. */
AVX2 static inline colours converted(__m256i y, __m256i u, __m256i v, const factors *by)
{
    const __m256i luma = _mm256_mulhrs_epi16(_mm256_srli_epi16(y, 8 - TFLF_LUMA_SHIFT), by->luma);
    const __m256i green =
        _mm256_add_epi16(_mm256_mulhrs_epi16(u, by->green_u), _mm256_mulhrs_epi16(v, by->green_v));
    return (colours){.red = clamped_sum(luma, _mm256_mulhrs_epi16(v, by->red_v)),
                     .green = clamped_sum(luma, green),
                     .blue = clamped_sum(luma, _mm256_mulhrs_epi16(u, by->blue_u))};
}

AVX2 static inline void store_levels(colours pixels, uint8_t *slots)
{
    const __m256i rounding = _mm256_set1_epi16(1 << (TFLF_WEIGHT_SHIFT - TFLF_COLOUR_SHIFT));
    const __m256i green = _mm256_slli_epi16(_mm256_mulhrs_epi16(pixels.green, rounding), 8);
    const __m256i red_green = _mm256_or_si256(_mm256_mulhrs_epi16(pixels.red, rounding), green);
    const __m256i blue = _mm256_mulhrs_epi16(pixels.blue, rounding);
    const __m256i low = _mm256_unpacklo_epi16(red_green, blue);
    const __m256i high = _mm256_unpackhi_epi16(red_green, blue);
    STORE(slots, _mm256_permute2x128_si256(low, high, 0x20));
    STORE(slots + 8 * TFLF_SLOTS, _mm256_permute2x128_si256(low, high, 0x31));
}

AVX2 static inline __m256i in_upper_bytes(const uint8_t *samples)
{
    return _mm256_slli_epi16(_mm256_cvtepu8_epi16(LOAD_HALF(samples)), 8);
}

AVX2 ptrdiff_t tflf_yuv_to_slots(const tflf_samples *samples, const tflf_matrix *matrix,
                                 uint8_t *slots, ptrdiff_t count)
{
    if (count < PIXELS)
        return 0;
    const tflf_samples row = *samples;
    const factors by = factors_of(matrix);
    const __m256i grey = _mm256_set1_epi16(INT16_MIN);
    for (ptrdiff_t next = 0; next < count; next += PIXELS) {
        const ptrdiff_t i = vector_start(next, PIXELS, count);
        const __m256i y = _mm256_subs_epu8(in_upper_bytes(row.y + i), by.black);
        const __m256i u = _mm256_xor_si256(in_upper_bytes(row.u + i), grey);
        const __m256i v = _mm256_xor_si256(in_upper_bytes(row.v + i), grey);
        store_levels(converted(y, u, v, &by), slots + TFLF_SLOTS * i);
    }
    return count;
}

AVX2 static inline colours mix_colours(colours first, colours second, __m256i weights)
{
    return (colours){.red = mix(first.red, second.red, weights),
                     .green = mix(first.green, second.green, weights),
                     .blue = mix(first.blue, second.blue, weights)};
}

/* Of each 16 bits that are loaded, the left pixel has the lower byte. */
AVX2 static ALWAYS_INLINE colours mix_pairs(tflf_samples row, ptrdiff_t i, const factors *by,
                                            __m256i weights)
{
    const __m256i grey = _mm256_set1_epi8(INT8_MIN), upper = _mm256_set1_epi16(-256);
    const __m256i y = _mm256_subs_epu8(LOAD(row.y + 2 * i), by->black);
    const __m256i u = _mm256_xor_si256(LOAD(row.u + 2 * i), grey);
    const __m256i v = _mm256_xor_si256(LOAD(row.v + 2 * i), grey);
    const colours left =
        converted(_mm256_slli_epi16(y, 8), _mm256_slli_epi16(u, 8), _mm256_slli_epi16(v, 8), by);
    const colours right = converted(_mm256_and_si256(y, upper), _mm256_and_si256(u, upper),
                                    _mm256_and_si256(v, upper), by);
    return mix_colours(left, right, weights);
}

AVX2 ptrdiff_t tflf_mix_yuv_squares(const tflf_samples rows[2], const tflf_matrix *matrix,
                                    const int16_t *across, const int16_t *down, ptrdiff_t down_step,
                                    uint8_t *levels, ptrdiff_t count)
{
    if (count < PIXELS)
        return 0;
    const tflf_samples upper = rows[0], lower = rows[1];
    const factors by = factors_of(matrix);
    for (ptrdiff_t next = 0; next < count; next += PIXELS) {
        const ptrdiff_t i = vector_start(next, PIXELS, count);
        const colours top = mix_pairs(upper, i, &by, LOAD(across + i));
        const colours foot = mix_pairs(lower, i, &by, LOAD(across + i));
        const __m256i weights = down_step ? LOAD(down + i) : _mm256_set1_epi16(*down);
        store_levels(mix_colours(top, foot, weights), levels + TFLF_SLOTS * i);
    }
    return count;
}

#endif
