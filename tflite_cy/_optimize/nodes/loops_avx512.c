/* Only marked functions use AVX-512, so the module loads on any CPU. */
#include "loops.h"

#ifdef TFLK_X86
#include <immintrin.h>

#define NAME avx512
#define LOOPS tflk_avx512
#define TARGET __attribute__((target("avx2,fma,avx512f,avx512bw,avx512dq,avx512vl")))
#define LANES 16
#define REGISTERS 32
#define FMA _mm512_fmadd_ps
#define PAIR_PRODUCTS(a, b) _mm512_madd_epi16((__m512i)(a), (__m512i)(b))
#define EVEN_PRODUCTS(a, b) _mm512_mul_epi32((__m512i)(a), (__m512i)(b))
#define BLEND_ODD(a, b) _mm512_mask_blend_epi32(0xAAAA, (__m512i)(a), (__m512i)(b))
#define TIMES(a, b) _mm512_mulhrs_epi16((__m512i)(a), (__m512i)(b))

/* Look up the low byte of each word. The table is read as 128 words, each a pair of entries. */
static inline TARGET __m512i look_up_words(const __m512i table[4], __m512i index)
{
    __m512i pair = _mm512_srli_epi16(index, 1);
    __m512i both = _mm512_mask_blend_epi16(_mm512_test_epi16_mask(index, _mm512_set1_epi16(128)),
                                            _mm512_permutex2var_epi16(table[0], pair, table[1]),
                                            _mm512_permutex2var_epi16(table[2], pair, table[3]));
    return _mm512_mask_srli_epi16(both, _mm512_test_epi16_mask(index, _mm512_set1_epi16(1)), both,
                                  8);
}

static TARGET ptrdiff_t look_up_vectors(const uint8_t *table, const uint8_t *input, uint8_t *output,
                                        ptrdiff_t count)
{
    __m512i parts[4];
    for (int part = 0; part < 4; part++)
        parts[part] = _mm512_loadu_si512(table + 64 * part);
    ptrdiff_t at = 0;
    for (; at + 64 <= count; at += 64) {
        __m512i index = _mm512_loadu_si512(input + at);
        __m512i even = look_up_words(parts, index);
        __m512i odd = _mm512_slli_epi16(look_up_words(parts, _mm512_srli_epi16(index, 8)), 8);
        _mm512_storeu_si512(output + at, _mm512_mask_blend_epi8(0xAAAAAAAAAAAAAAAA, even, odd));
    }
    return at;
}

#include "loops/all.h"
#endif
