/* DEPTHWISE_CONV_2D on uint8 and int8.
 *
 * With the padded input dealt into phases of the stride, an output row is one run of bytes, and
 * each tap reads another. The weights repeat along it, so few channels still fill every lane. */
#include "conv_8bit.h"

#ifdef TFLK_X86
enum { MAX_TAPS = 50 };

/* For 64 bytes of a row. Vector v holds bytes 4v to 4v + 3 of each 16, as unpacking leaves them.
 * Taps go in pairs, whose weights are neighbouring words. */
typedef struct {
    int32_t biases[4][16];
    float scales[4][16];
    int16_t weights[][4][16][2];
} block;

static ptrdiff_t pair_count(const tflk_layer *layer)
{
    return divide_up(layer->y.size * layer->x.size, 2);
}

static ptrdiff_t block_size(const tflk_layer *layer)
{
    return (ptrdiff_t)sizeof(block) + 256 * pair_count(layer);
}

/* After this many bytes the channels and the vectors line up again. */
static ptrdiff_t period_of(const tflk_layer *layer)
{
    return layer->outputs * 64 / smaller(layer->outputs & -layer->outputs, 64);
}

static bool matches(tflk_site *site)
{
    tflk_layer *layer = site->state;
    if (!tflk_describe_layer(site, layer) || layer->inputs != layer->outputs
        || layer->outputs % 8 || layer->y.size * layer->x.size > MAX_TAPS
        || layer->y.size * layer->x.size < 2 * layer->y.stride * layer->x.stride)
        return false;
    /* Among int8 nodes that XNNPACK keeps, it has to pay for splitting their partition. */
    return !layer->flip || (site->host->threads == 1 && count_of(OUTPUT(0)) >= 1 << 12);
}

static void *pack(tflk_site *site)
{
    const tflk_layer *layer = site->state;
    const tflk_tensor *weights = INPUT(1), *bias = INPUT(2);
    const ptrdiff_t taps = layer->y.size * layer->x.size, period = period_of(layer);
    char *packed = tflk_allocate((size_t)(period / 64 * block_size(layer)));
    for (ptrdiff_t at = 0; packed && at < period; at++) {
        block *own = (block *)(packed + at / 64 * block_size(layer));
        const ptrdiff_t channel = at % layer->outputs, v = at % 16 / 4,
                        lane = at % 64 / 16 * 4 + at % 4;
        uint32_t sum = 0;
        for (ptrdiff_t tap = 0; tap < taps; tap++) {
            int weight = weight_at(weights, tap * layer->outputs + channel);
            own->weights[tap / 2][v][lane][tap % 2] = (int16_t)weight;
            sum += (uint32_t)weight;
        }
        own->biases[v][lane] =
            (int32_t)((uint32_t)integer_at(bias, channel) - sum * layer->input_zero);
        own->scales[v][lane] = output_scale(site, channel);
    }
    return packed;
}

static int prepare(tflk_site *site)
{
    tflk_layer *layer = site->state;
    return tflk_fit_layer(site, layer, layer->x.stride);
}

INLINE void filter_band(const tflk_layer *layer, const char *packed, const ptrdiff_t *offsets,
                        const uint8_t *band, ptrdiff_t rows, uint8_t *output, const ptrdiff_t pairs)
{
    const output_range range = range_of(layer);
    const ptrdiff_t length = layer->x.output * layer->outputs, period = period_of(layer);
    const ptrdiff_t down = layer->y.stride * layer->row;
    const __m512i zero = _mm512_setzero_si512();
    for (ptrdiff_t first = 0; first < smaller(period, length);
         first += 64, packed += block_size(layer)) {
        const block *own = (const block *)packed;
        for (ptrdiff_t row = 0; row < rows; row++)
            for (ptrdiff_t at = first; at < length; at += period) {
                const uint8_t *source = band + row * down + at;
                __m512i sums[4];
                UNROLL for (int v = 0; v < 4; v++)
                    sums[v] = _mm512_load_si512(own->biases[v]);
                _Pragma("GCC unroll 5") for (ptrdiff_t pair = 0; pair < pairs; pair++) {
                    __m512i a = _mm512_loadu_si512(source + offsets[2 * pair]);
                    __m512i b = _mm512_loadu_si512(source + offsets[2 * pair + 1]);
                    __m512i low = _mm512_unpacklo_epi8(a, b), high = _mm512_unpackhi_epi8(a, b);
                    __m512i words[4] = {
                        _mm512_unpacklo_epi8(low, zero), _mm512_unpackhi_epi8(low, zero),
                        _mm512_unpacklo_epi8(high, zero), _mm512_unpackhi_epi8(high, zero)};
                    const __m512i *weights = (const __m512i *)own->weights[pair];
                    UNROLL for (int v = 0; v < 4; v++)
                        ACCUMULATE("vpdpwssd", sums[v], words[v], weights[v]);
                }
                _mm512_mask_storeu_epi8(output + row * length + at, first_bytes(length - at),
                                        requantize(sums, 4, (const __m512 *)own->scales, range));
            }
    }
}

static VNNI void filter(tflk_site *site, const uint8_t *band, ptrdiff_t rows, uint8_t *output)
{
    const tflk_layer layer = *(const tflk_layer *)site->state;
    const ptrdiff_t phases = layer.x.stride, pairs = pair_count(&layer);
    ptrdiff_t offsets[MAX_TAPS] = {0};
    for (ptrdiff_t tap = 0; tap < layer.y.size * layer.x.size; tap++) {
        ptrdiff_t across = tap % layer.x.size * layer.x.dilation;
        offsets[tap] = tap / layer.x.size * layer.y.dilation * layer.row
                       + across % phases * (layer.row / phases) + across / phases * layer.inputs;
    }
    if (pairs == 5)
        filter_band(&layer, site->packed, offsets, band, rows, output, 5);
    else
        filter_band(&layer, site->packed, offsets, band, rows, output, pairs);
}

static int invoke(tflk_site *site)
{
    return tflk_filter_bands(site, ((const tflk_layer *)site->state)->x.stride, filter);
}

const tflk_kernel tflk_depthwise_8bit = {
    .name = "convolution_8bit", .ops = "DEPTHWISE_CONV_2D", .precedes_xnnpack = true,
    .state_size = sizeof(tflk_layer),
    .matches = matches, .pack = pack, .prepare = prepare, .invoke = invoke,
};
#else
const tflk_kernel tflk_depthwise_8bit = {.name = "convolution_8bit", .ops = ""};
#endif
