/* What the 8-bit convolutions share. They give XNNPACK's bits with AVX-512 VNNI, which XNNPACK
 * itself uses for neither uint8 nor depthwise convolutions.
 *
 * Its x86 kernels sum exactly in 32 bits, scale in single precision and round halves to even. */
#ifndef TFLK_CONV_8BIT_H
#define TFLK_CONV_8BIT_H

#include "kernel.h"

#ifdef TFLK_X86
#include <immintrin.h>

#define VNNI __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")))
#define INLINE static inline __attribute__((always_inline)) VNNI
#define UNROLL _Pragma("GCC unroll 16")

enum { BAND_BYTES = 1 << 17, SLACK = 64 };

/* Inside, activations are unsigned: `flip` turns int8 into that, and back. */
typedef struct {
    tflk_window y, x;
    int padding;
    bool is_depthwise;
    ptrdiff_t inputs, outputs; /* Channels. */
    uint8_t flip, input_zero, output_zero, low, high;
    ptrdiff_t band, row; /* Output rows done at once, and the bytes of a padded input row. */
} tflk_layer;

/* Check the CPU, the types and the quantization, and fill in all that no input shape changes. */
bool tflk_describe_layer(tflk_site *, tflk_layer *);
/* Fit the windows to the input, size the output, and choose a band. */
int tflk_fit_layer(tflk_site *, tflk_layer *, ptrdiff_t phases);
/* Pad the input a band at a time, and have `filter` make that band's `rows` of the output. With
 * more than one phase, each row's pixels are dealt into that many runs. */
typedef void tflk_band_filter(tflk_site *, const uint8_t *band, ptrdiff_t rows, uint8_t *output);
int tflk_filter_bands(tflk_site *, ptrdiff_t phases, tflk_band_filter *filter);

static inline float output_scale(tflk_site *site, ptrdiff_t channel)
{
    return INPUT(0)->scale * scale_at(INPUT(1), channel) / OUTPUT(0)->scale;
}

static inline int weight_at(const tflk_tensor *weights, ptrdiff_t index)
{
    return weights->type == TFCY_INT8
               ? ((const int8_t *)weights->data)[index]
               : ((const uint8_t *)weights->data)[index] - weights->zero_point;
}

/* `_mm512_dpbusd_epi32` and its like make GCC copy the sum to another register and back. */
#define ACCUMULATE(instruction, sum, a, b) \
    __asm__(instruction " %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b))

typedef struct { __m512 high; __m512i zero, low, flip; } output_range;

INLINE output_range range_of(const tflk_layer *layer)
{
    return (output_range){_mm512_set1_ps((float)(layer->high - layer->output_zero)),
                          _mm512_set1_epi16(layer->output_zero), _mm512_set1_epi8((char)layer->low),
                          _mm512_set1_epi8((char)layer->flip)};
}

/* In each 128-bit lane, the result has four values from each of the sums in turn. */
INLINE __m512i requantize(const __m512i *sums, int count, const __m512 *scales, output_range range)
{
    __m512i whole[4] = {0};
    UNROLL for (int at = 0; at < count; at++)
        whole[at] = _mm512_cvtps_epi32(
            _mm512_min_ps(_mm512_mul_ps(_mm512_cvtepi32_ps(sums[at]), scales[at]), range.high));
    __m512i first = _mm512_adds_epi16(_mm512_packs_epi32(whole[0], whole[1]), range.zero);
    __m512i second =
        count > 2 ? _mm512_adds_epi16(_mm512_packs_epi32(whole[2], whole[3]), range.zero) : first;
    return _mm512_xor_si512(_mm512_max_epu8(_mm512_packus_epi16(first, second), range.low),
                            range.flip);
}

INLINE __mmask64 first_bytes(ptrdiff_t count)
{
    return count >= 64 ? ~UINT64_C(0) : (UINT64_C(1) << count) - 1;
}

#endif
#endif
