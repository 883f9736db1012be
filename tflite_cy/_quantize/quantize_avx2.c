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

AVX2_INLINE __m256 ratio_or_zero(const char *source, __m256 scale)
{
    __m256 ratio = _mm256_div_ps(load_lanes(source), scale);
    return _mm256_and_ps(ratio, _mm256_cmp_ps(ratio, ratio, _CMP_ORD_Q));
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
                               lanes factor, lanes offset)
{
    const __m256i zero_point = _mm256_castps_si256(offset);
    __m256 real;
    if (operation == TFLQ_QUANTIZE) {
        __m256 ratio = ratio_or_zero(source, factor);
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
AVX2_INLINE __m256i sixteen_steps(const char *source, __m256 scale)
{
    const __m256 limit = _mm256_set1_ps(INT16_MAX);
    __m256 first = _mm256_min_ps(ratio_or_zero(source, scale), limit);
    __m256 second = _mm256_min_ps(ratio_or_zero(source + 32, scale), limit);
    return _mm256_packs_epi32(_mm256_cvtps_epi32(first), _mm256_cvtps_epi32(second));
}

/* The commonest case, 32 values at a time: sharing the packs leaves division as the only limit. */
#define HAS_BYTE_SHORTCUT
AVX2_INLINE ptrdiff_t quantize_leading_bytes(int type, const char *source, char *target,
                                             ptrdiff_t count, lanes scale, lanes offset)
{
    const __m256i wide_zero_point = _mm256_castps_si256(offset);
    const __m256i zero_point = _mm256_packs_epi32(wide_zero_point, wide_zero_point);
    /* Packs work within 128-bit halves, which interleaves the groups of four bytes. */
    const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    ptrdiff_t done = 0;
    for (; done + 32 <= count; done += 32) {
        const char *values = source + done * item_size(TFCY_FLOAT32);
        __m256i first = _mm256_adds_epi16(sixteen_steps(values, scale), zero_point);
        __m256i second = _mm256_adds_epi16(sixteen_steps(values + 64, scale), zero_point);
        __m256i bytes = type == TFCY_INT8 ? _mm256_packs_epi16(first, second)
                                          : _mm256_packus_epi16(first, second);
        _mm256_storeu_si256((__m256i *)(target + done), _mm256_permutevar8x32_epi32(bytes, order));
    }
    return done;
}

#include "quantize_loops.h"
#endif
