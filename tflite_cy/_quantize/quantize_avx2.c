/* The x86-64 kernel. Only marked functions use AVX2, so the module loads on any CPU. */
#include "quantize_kernel.h"

#ifdef TFLQ_HAS_AVX2
#include <immintrin.h>

#if defined(__GNUC__) || defined(__clang__)
#define KERNEL_TARGET __attribute__((target("avx2")))
#else
#define KERNEL_TARGET
#endif

#define KERNEL tflq_avx2
#define KERNEL_NAME "avx2"
#define LANES 8
#define AVX2_INLINE KERNEL_TARGET TFLQ_INLINE

typedef __m256 lanes;

typedef struct {
    __m256i distant; /* Eight counts. */
    __m256 nans;     /* Set in each lane that has seen one. */
} lane_tally;

AVX2_INLINE lane_tally empty_tally(void)
{
    lane_tally tally;
    tally.distant = _mm256_setzero_si256();
    tally.nans = _mm256_setzero_ps();
    return tally;
}

AVX2_INLINE tflq_tally sum_of_lanes(lane_tally tally)
{
    tflq_tally total = {0, _mm256_movemask_ps(tally.nans)};
    uint32_t counts[LANES];
    if (_mm256_testz_si256(tally.distant, tally.distant))
        return total;
    _mm256_storeu_si256((__m256i *)counts, tally.distant);
    for (int lane = 0; lane < LANES; lane++)
        total.distant += counts[lane];
    return total;
}

AVX2_INLINE lanes load_lanes(const char *source)
{
    return _mm256_loadu_ps((const float *)source);
}

AVX2_INLINE lanes repeat_in_lanes(const char *source)
{
    return _mm256_castsi256_ps(_mm256_set1_epi32(read_integer(source, TFCY_INT32)));
}

AVX2_INLINE __m256 narrow_to_floats(__m256d low, __m256d high)
{
    __m256 low_half = _mm256_castps128_ps256(_mm256_cvtpd_ps(low));
    return _mm256_insertf128_ps(low_half, _mm256_cvtpd_ps(high), 1);
}

AVX2_INLINE __m256d low_doubles(__m256i values)
{
    return _mm256_cvtepi32_pd(_mm256_castsi256_si128(values));
}

AVX2_INLINE __m256d high_doubles(__m256i values)
{
    return _mm256_cvtepi32_pd(_mm256_extracti128_si256(values, 1));
}

AVX2_INLINE __m256i load_integers(const char *source, int type)
{
    switch (type) {
    case TFCY_INT8: return _mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i *)source));
    case TFCY_UINT8: return _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)source));
    case TFCY_INT16: return _mm256_cvtepi16_epi32(_mm_loadu_si128((const __m128i *)source));
    default: return _mm256_loadu_si256((const __m256i *)source);
    }
}

AVX2_INLINE __m256 load_reals(const char *source, int type)
{
    switch (type) {
    case TFCY_FLOAT32: return load_lanes(source);
    case TFCY_FLOAT64:
        return narrow_to_floats(_mm256_loadu_pd((const double *)source),
                                _mm256_loadu_pd((const double *)(source + 32)));
    default: return _mm256_cvtepi32_ps(load_integers(source, type));
    }
}

AVX2_INLINE __m256 ratio_or_zero(int operation, const char *source, __m256 scale, lane_tally *tally)
{
    __m256 ratio = _mm256_div_ps(load_lanes(source), scale);
    __m256 is_nan = _mm256_cmp_ps(ratio, ratio, _CMP_UNORD_Q);
    if (operation == TFLQ_SCREEN)
        tally->nans = _mm256_or_ps(tally->nans, is_nan);
    return _mm256_andnot_ps(is_nan, ratio);
}

AVX2_INLINE void count_far(lane_tally *tally, int type, __m256 ratio, __m256i zero_point)
{
    const __m256 zero = _mm256_cvtepi32_ps(zero_point);
    const __m256 top = _mm256_sub_ps(_mm256_set1_ps(far_above(type)), zero);
    const __m256 bottom = _mm256_sub_ps(_mm256_set1_ps(far_below(type)), zero);
    __m256 is_far = _mm256_or_ps(_mm256_cmp_ps(ratio, top, _CMP_GT_OQ),
                                 _mm256_cmp_ps(ratio, bottom, _CMP_LT_OQ));
    tally->distant = _mm256_sub_epi32(tally->distant, _mm256_castps_si256(is_far));
}

/* Doubles hold the sum exactly wherever it is in range. */
AVX2_INLINE void store_four_int32(char *target, __m128 steps, __m256d zero_point)
{
    __m256d sum = _mm256_add_pd(_mm256_cvtps_pd(steps), zero_point);
    sum = _mm256_min_pd(_mm256_max_pd(sum, _mm256_set1_pd(INT32_MIN)), _mm256_set1_pd(INT32_MAX));
    _mm_storeu_si128((__m128i *)target, _mm256_cvtpd_epi32(sum));
}

AVX2_INLINE void store_int32(char *target, __m256 ratio, __m256i zero_point)
{
    __m256 steps = _mm256_round_ps(ratio, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
    store_four_int32(target, _mm256_castps256_ps128(steps), low_doubles(zero_point));
    store_four_int32(target + 16, _mm256_extractf128_ps(steps, 1), high_doubles(zero_point));
}

AVX2_INLINE void store_narrow(char *target, int type, __m256 ratio, __m256i zero_point)
{
    /* The conversion does not saturate, so stay inside int32 and let the packs do it. */
    const float limit = 1073741824.0f;
    ratio = _mm256_min_ps(_mm256_max_ps(ratio, _mm256_set1_ps(-limit)), _mm256_set1_ps(limit));
    __m256i sum = _mm256_add_epi32(_mm256_cvtps_epi32(ratio), zero_point);
    __m128i words = _mm_packs_epi32(_mm256_castsi256_si128(sum), _mm256_extracti128_si256(sum, 1));
    if (type == TFCY_INT16)
        _mm_storeu_si128((__m128i *)target, words);
    else if (type == TFCY_INT8)
        _mm_storel_epi64((__m128i *)target, _mm_packs_epi16(words, words));
    else
        _mm_storel_epi64((__m128i *)target, _mm_packus_epi16(words, words));
}

AVX2_INLINE __m256 steps_from_zero_point(__m256i stored, int type, __m256i zero_point)
{
    if (type != TFCY_INT32)
        return _mm256_cvtepi32_ps(_mm256_sub_epi32(stored, zero_point));
    return narrow_to_floats(_mm256_sub_pd(low_doubles(stored), low_doubles(zero_point)),
                            _mm256_sub_pd(high_doubles(stored), high_doubles(zero_point)));
}

AVX2_INLINE void convert_lanes(int operation, int type, const char *source, char *target,
                               lanes factor, lanes offset, lane_tally *tally)
{
    const __m256i zero_point = _mm256_castps_si256(offset);
    __m256 real;
    if (quantizes(operation)) {
        __m256 ratio = ratio_or_zero(operation, source, factor, tally);
        if (operation == TFLQ_SCREEN)
            count_far(tally, type, ratio, zero_point);
        if (type == TFCY_INT32)
            store_int32(target, ratio, zero_point);
        else
            store_narrow(target, type, ratio, zero_point);
        return;
    }
    if (operation == TFLQ_DEQUANTIZE) {
        __m256 steps = steps_from_zero_point(load_integers(source, type), type, zero_point);
        real = _mm256_add_ps(_mm256_mul_ps(steps, factor), _mm256_setzero_ps());
    } else if (operation == TFLQ_NORMALIZE) {
        const __m256 quiet_nan = _mm256_castsi256_ps(_mm256_set1_epi32(TFLQ_NAN_BITS));
        real = _mm256_div_ps(_mm256_sub_ps(load_reals(source, type), offset), factor);
        real = _mm256_blendv_ps(real, quiet_nan, _mm256_cmp_ps(real, real, _CMP_UNORD_Q));
    } else {
        real = load_reals(source, type);
    }
    _mm256_storeu_ps((float *)target, real);
}

/* A ratio below int32 converts to INT32_MIN, which is right here, so only the top needs a limit. */
AVX2_INLINE __m256i sixteen_steps(int operation, const char *source, __m256 scale,
                                  lane_tally *tally)
{
    const __m256 limit = _mm256_set1_ps(INT16_MAX);
    __m256 first = _mm256_min_ps(ratio_or_zero(operation, source, scale, tally), limit);
    __m256 second = _mm256_min_ps(ratio_or_zero(operation, source + 32, scale, tally), limit);
    return _mm256_packs_epi32(_mm256_cvtps_epi32(first), _mm256_cvtps_epi32(second));
}

/* Gives 0 for each of sixteen levels that is not far. One below the limits wraps to above them. */
AVX2_INLINE __m256i excess_of(int type, __m256i levels)
{
    const __m256i bottom = _mm256_set1_epi16((short)far_below(type));
    const __m256i span = _mm256_set1_epi16((short)(far_above(type) - far_below(type)));
    return _mm256_subs_epu16(_mm256_sub_epi16(levels, bottom), span);
}

AVX2_INLINE void count_far_levels(lane_tally *tally, int type, __m256i first, __m256i second)
{
    __m256i excess = _mm256_packs_epi16(excess_of(type, first), excess_of(type, second));
    __m256i is_far = _mm256_min_epu8(excess, _mm256_set1_epi8(1));
    __m256i counts = _mm256_sad_epu8(is_far, _mm256_setzero_si256());
    tally->distant = _mm256_add_epi32(tally->distant, counts);
}

/* The commonest case, 32 values at a time: sharing the packs leaves division as the only limit. */
#define HAS_BYTE_SHORTCUT
AVX2_INLINE ptrdiff_t quantize_leading_bytes(int operation, int type, const char *source,
                                             char *target, ptrdiff_t count, lanes scale,
                                             lanes offset, lane_tally *tally)
{
    const __m256i wide_zero_point = _mm256_castps_si256(offset);
    const __m256i zero_point = _mm256_packs_epi32(wide_zero_point, wide_zero_point);
    /* Packs work within 128-bit halves, which interleaves the groups of four bytes. */
    const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    ptrdiff_t done = 0;
    for (; done + 32 <= count; done += 32) {
        const char *values = source + done * item_size(TFCY_FLOAT32);
        __m256i first = sixteen_steps(operation, values, scale, tally);
        __m256i second = sixteen_steps(operation, values + 64, scale, tally);
        first = _mm256_adds_epi16(first, zero_point);
        second = _mm256_adds_epi16(second, zero_point);
        if (operation == TFLQ_SCREEN)
            count_far_levels(tally, type, first, second);
        __m256i bytes = type == TFCY_INT8 ? _mm256_packs_epi16(first, second)
                                          : _mm256_packus_epi16(first, second);
        _mm256_storeu_si256((__m256i *)(target + done), _mm256_permutevar8x32_epi32(bytes, order));
    }
    return done;
}

#include "quantize_loops.h"
#endif
