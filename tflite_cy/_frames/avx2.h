/* What the x86-64 loops share. Only marked functions use AVX2, so the module loads on any CPU. */
#ifndef TFLITE_CY_FRAMES_AVX2_H
#define TFLITE_CY_FRAMES_AVX2_H

#include <immintrin.h>

#if defined(__GNUC__) || defined(__clang__)
#define AVX2 __attribute__((target("avx2")))
#else
#define AVX2
#endif

#define LOAD(address) _mm256_loadu_si256((const __m256i *)(address))
#define STORE(address, value) _mm256_storeu_si256((__m256i *)(address), value)

AVX2 static inline __m256i mix(__m256i first, __m256i second, __m256i weight)
{
    return _mm256_add_epi16(first, _mm256_mulhrs_epi16(_mm256_sub_epi16(second, first), weight));
}

#endif
