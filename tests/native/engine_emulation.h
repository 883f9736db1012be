/* Lets a CPU with AVX2 run the engine's VNNI kernels. kernels/x86.h includes it as TFE_EMULATION.
 * SIMDe has most of the instructions, and the rest are here. Compile with -mavx2 -mfma. */
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#define NEEDS(features)
#define TFE_HAS_AVX_VNNI

/* GCC is slow with vectors that are wider than the CPU's, so these work on halves. */
typedef union {
    __m512i whole;
    __m512 floats;
    __m256i half[2];
    __m256 float_half[2];
    uint8_t bytes[64];
} emulated;

/* The even bytes and the odd ones, as words. No sum of two products can then saturate. */
static inline __m256i emulated_256_dpbusd(__m256i sums, __m256i a, __m256i b)
{
    const __m256i even = _mm256_madd_epi16(_mm256_and_si256(a, _mm256_set1_epi16(255)),
                                           _mm256_srai_epi16(_mm256_slli_epi16(b, 8), 8));
    const __m256i odd = _mm256_madd_epi16(_mm256_srli_epi16(a, 8), _mm256_srai_epi16(b, 8));
    return _mm256_add_epi32(sums, _mm256_add_epi32(even, odd));
}

static inline __m256i emulated_256_dpwssd(__m256i sums, __m256i a, __m256i b)
{
    return _mm256_add_epi32(sums, _mm256_madd_epi16(a, b));
}

#define HALF(vector, at) ((emulated){vector}).half[at]
#define BY_HALVES_2(name, narrow)                                                                  \
    static inline __m512i name(__m512i a, __m512i b)                                               \
    {                                                                                              \
        const emulated both = {                                                                    \
            .half = {narrow(HALF(a, 0), HALF(b, 0)), narrow(HALF(a, 1), HALF(b, 1))}};             \
        return both.whole;                                                                         \
    }
#define BY_HALVES_3(name, narrow)                                                                  \
    static inline __m512i name(__m512i a, __m512i b, __m512i c)                                    \
    {                                                                                              \
        const emulated both = {.half = {narrow(HALF(a, 0), HALF(b, 0), HALF(c, 0)),                \
                                        narrow(HALF(a, 1), HALF(b, 1), HALF(c, 1))}};              \
        return both.whole;                                                                         \
    }

BY_HALVES_2(emulated_512_madd, _mm256_madd_epi16)
BY_HALVES_2(emulated_512_srav, _mm256_srav_epi32)
BY_HALVES_3(emulated_512_dpbusd, emulated_256_dpbusd)
BY_HALVES_3(emulated_512_dpwssd, emulated_256_dpwssd)

static inline __m512 emulated_512_to_floats(__m512i a)
{
    const emulated both = {
        .float_half = {_mm256_cvtepi32_ps(HALF(a, 0)), _mm256_cvtepi32_ps(HALF(a, 1))}};
    return both.floats;
}

static inline __m512i emulated_512_to_integers(__m512 a)
{
    const emulated given = {.floats = a};
    const emulated both = {
        .half = {_mm256_cvtps_epi32(given.float_half[0]), _mm256_cvtps_epi32(given.float_half[1])}};
    return both.whole;
}

/* As on the CPU, a byte whose bit is clear is never touched. */
static __attribute__((noinline, unused)) void move_masked(void *target, const void *source,
                                                          uint64_t mask)
{
    if (mask == UINT64_MAX)
        memcpy(target, source, 64);
    else if (!(mask & (mask + 1)))
        memcpy(target, source, (size_t)__builtin_popcountll(mask));
    else
        for (int at = 0; at < 64; at++)
            if (mask >> at & 1)
                ((uint8_t *)target)[at] = ((const uint8_t *)source)[at];
}

static inline __m512i emulated_512_load(uint64_t mask, const void *source)
{
    emulated values = {.bytes = {0}};
    move_masked(values.bytes, source, mask);
    return values.whole;
}

static inline void emulated_512_store(void *target, uint64_t mask, __m512i values)
{
    move_masked(target, &values, mask);
}

#undef _mm256_dpbusd_epi32
#undef _mm256_dpwssd_epi32
#undef _mm512_dpbusd_epi32
#undef _mm512_dpwssd_epi32
#undef _mm512_madd_epi16
#undef _mm512_srav_epi32
#undef _mm512_cvtepi32_ps
#undef _mm512_cvtps_epi32
#undef _mm512_maskz_loadu_epi8
#undef _mm512_mask_storeu_epi8
#define _mm256_dpbusd_epi32 emulated_256_dpbusd
#define _mm256_dpwssd_epi32 emulated_256_dpwssd
#define _mm512_dpbusd_epi32 emulated_512_dpbusd
#define _mm512_dpwssd_epi32 emulated_512_dpwssd
#define _mm512_madd_epi16 emulated_512_madd
#define _mm512_srav_epi32 emulated_512_srav
#define _mm512_cvtepi32_ps emulated_512_to_floats
#define _mm512_cvtps_epi32 emulated_512_to_integers
#define _mm512_maskz_loadu_epi8 emulated_512_load
#define _mm512_mask_storeu_epi8 emulated_512_store
