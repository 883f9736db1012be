/* Only marked functions use AVX2, so the module loads on any CPU. */
#include "loops.h"

#ifdef TFLK_X86
#include <immintrin.h>

#define NAME avx2
#define LOOPS tflk_avx2
#define TARGET __attribute__((target("avx2,fma")))
#define LANES 8
#define REGISTERS 16
#define FMA _mm256_fmadd_ps
#define PAIR_PRODUCTS(a, b) _mm256_madd_epi16((__m256i)(a), (__m256i)(b))
#define EVEN_PRODUCTS(a, b) _mm256_mul_epi32((__m256i)(a), (__m256i)(b))
#define BLEND_ODD(a, b) _mm256_blend_epi32((__m256i)(a), (__m256i)(b), 0xAA)
#define TIMES(a, b) _mm256_mulhrs_epi16((__m256i)(a), (__m256i)(b))

/* A shuffle reads 16 entries, and gives 0 for an index whose top bit is set. */
static TARGET ptrdiff_t look_up_vectors(const uint8_t *table, const uint8_t *input, uint8_t *output,
                                        ptrdiff_t count)
{
    ptrdiff_t at = 0;
    for (; at + 32 <= count; at += 32) {
        __m256i index = _mm256_loadu_si256((const void *)(input + at));
        __m256i result = _mm256_setzero_si256();
        for (int part = 0; part < 16; part++) {
            __m256i entries = _mm256_broadcastsi128_si256(
                _mm_loadu_si128((const void *)(table + 16 * part)));
            __m256i within = _mm256_adds_epu8(index, _mm256_set1_epi8(0x70));
            result = _mm256_or_si256(result, _mm256_shuffle_epi8(entries, within));
            index = _mm256_sub_epi8(index, _mm256_set1_epi8(16));
        }
        _mm256_storeu_si256((void *)(output + at), result);
    }
    return at;
}

#include "loops/all.h"
#endif
