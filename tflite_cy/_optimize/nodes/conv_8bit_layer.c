/* The checks, the shapes and the padding of 8-bit convolutions. */
#include "conv_8bit.h"

bool tflk_takes_8bit_convolutions(const tflk_host *host)
{
#ifdef TFLK_X86
    /* They run on one thread, so XNNPACK catches up when it has several. */
    return (host->features & TFCY_AVX512_VNNI) && host->threads <= 2 && host->has_known_rounding;
#else
    (void)host;
    return false;
#endif
}

#ifdef TFLK_X86
static bool fits_a_byte(const tflk_tensor *tensor, int flip)
{
    return is_per_tensor(tensor) && tensor->zero_point >= -flip
           && tensor->zero_point < 256 - flip;
}

static uint8_t quantized(const tflk_tensor *output, float real, int flip)
{
    float value = real / output->scale + (float)output->zero_point;
    return (uint8_t)(lrintf(fminf(fmaxf(value, (float)-flip), (float)(255 - flip))) + flip);
}

static bool has_channels(tflk_site *site, const tflk_layer *layer)
{
    const tflk_depthwise_options *options = site->node->options;
    return layer->is_depthwise
               ? DIM(INPUT(1), 0) == 1 && layer->inputs * options->multiplier == layer->outputs
               : DIM(INPUT(1), 3) == layer->inputs;
}

/* Whatever XNNPACK might refuse is left alone, since the builtin kernel rounds differently. */
bool tflk_describe_layer(tflk_site *site, tflk_layer *layer)
{
    if (!site->node->options || !tflk_takes_8bit_convolutions(site->host))
        return false;
    const tflk_conv_options options = conv_options_of(site);
    layer->is_depthwise = IS_OP("DEPTHWISE_CONV_2D");
    const int channel_axis = layer->is_depthwise ? 3 : 0;
    const tflk_tensor *input = INPUT(0), *weights = INPUT(1), *bias = INPUT(2), *output = OUTPUT(0);
    float low, high;
    if (!has_arity(site, 3, 1) || !is_8bit(input) || is_constant(input)
        || !is_plain(output, input->type) || !is_constant(weights) || weights->type != input->type
        || !is_constant(bias) || bias->type != TFCY_INT32 || RANK(input) != 4 || RANK(weights) != 4
        || RANK(output) != 4 || RANK(bias) != 1
        || !activation_range(options.activation, &low, &high))
        return false;
    const int flip = input->type == TFCY_INT8 ? 128 : 0;
    layer->inputs = DIM(input, 3);
    layer->outputs = DIM(weights, channel_axis);
    if (!fits_a_byte(input, flip) || !fits_a_byte(output, flip) || !is_symmetric(bias, 0)
        || !(flip ? is_symmetric(weights, channel_axis) : fits_a_byte(weights, 0))
        || bias->quantization.affine->axis != 0 || scale_count(bias) != scale_count(weights)
        || DIM(bias, 0) != layer->outputs
        || !has_channels(site, layer) || count_of(weights) / layer->outputs > 1 << 15)
        return false;
    for (int channel = 0; channel < scale_count(weights); channel++)
        if (!(output_scale(site, channel) >= 0x1p-32f && output_scale(site, channel) < 256))
            return false;
    layer->flip = (uint8_t)flip;
    layer->input_zero = (uint8_t)(input->zero_point + flip);
    layer->output_zero = (uint8_t)(output->zero_point + flip);
    layer->low = quantized(output, low, flip);
    layer->high = quantized(output, high, flip);
    layer->padding = options.padding;
    layer->y = (tflk_window){DIM(weights, 1), options.stride_y, options.dilation_y, 0, 0, 0};
    layer->x = (tflk_window){DIM(weights, 2), options.stride_x, options.dilation_x, 0, 0, 0};
    return layer->low < layer->high && is_sane(layer->y) && is_sane(layer->x)
           && (layer->padding == TFLK_SAME || layer->padding == TFLK_VALID);
}

int tflk_fit_layer(tflk_site *site, tflk_layer *layer, ptrdiff_t phases)
{
    const tflk_tensor *input = INPUT(0);
    if (RANK(input) != 4 || DIM(input, 3) != layer->inputs)
        return tflk_fail(site, "the input has the wrong rank or number of channels");
    if (!slide(&layer->y, layer->padding, DIM(input, 1))
        || !slide(&layer->x, layer->padding, DIM(input, 2)))
        return tflk_fail(site, "the input is smaller than the filter");
    layer->row = round_up(span_of(layer->x, layer->x.output), phases) * layer->inputs;
    layer->band = larger(BAND_BYTES / layer->row / layer->y.stride, 4 * extent_of(layer->y));
    layer->band = smaller(layer->band, layer->y.output);
    double size = (double)span_of(layer->y, layer->band) * (double)layer->row + SLACK;
    if (size > TFLK_MAX_COUNT || !tflk_need_scratch(site, (size_t)size))
        return tflk_fail(site, "the input is too large");
    ptrdiff_t dims[] = {DIM(input, 0), layer->y.output, layer->x.output, layer->outputs};
    return tflk_resize_output(site, 4, dims);
}

INLINE void copy_flipped(uint8_t *target, const uint8_t *source, ptrdiff_t count, __m512i flip)
{
    ptrdiff_t at = 0;
    /* Masked stores are slow, and these are the usual sizes of a thin pixel. */
    if (count == 8 || count == 16) {
        __m128i bytes = _mm_xor_si128(_mm_maskz_loadu_epi8((__mmask16)first_bytes(count), source),
                                      _mm512_castsi512_si128(flip));
        count == 8 ? _mm_storel_epi64((void *)target, bytes)
                   : _mm_storeu_si128((void *)target, bytes);
        return;
    }
    for (; at + 64 <= count; at += 64)
        _mm512_storeu_si512(target + at, _mm512_xor_si512(_mm512_loadu_si512(source + at), flip));
    if (at < count) {
        __mmask64 rest = first_bytes(count - at);
        _mm512_mask_storeu_epi8(target + at, rest,
                                _mm512_xor_si512(_mm512_maskz_loadu_epi8(rest, source + at), flip));
    }
}

/* Copy the input rows for `count` output rows. */
static VNNI void pad_band(const tflk_layer *layer, const uint8_t *image, ptrdiff_t top,
                          ptrdiff_t count, ptrdiff_t phases, uint8_t *band)
{
    const tflk_window x = layer->x;
    const ptrdiff_t channels = layer->inputs, run = layer->row / channels / phases;
    const __m512i flip = _mm512_set1_epi8((char)layer->flip);
    for (ptrdiff_t phase = 0; phase < phases; phase++) {
        const ptrdiff_t start = smaller(divide_up(x.before - phase, phases), run);
        const ptrdiff_t stop = smaller(divide_up(x.input + x.before - phase, phases), run);
        for (ptrdiff_t line = 0; line < span_of(layer->y, count); line++) {
            const ptrdiff_t y = top * layer->y.stride + line - layer->y.before;
            const ptrdiff_t end = y < 0 || y >= layer->y.input ? start : stop;
            uint8_t *target = band + line * layer->row + phase * run * channels;
            memset(target, layer->input_zero, (size_t)(start * channels));
            memset(target + end * channels, layer->input_zero, (size_t)((run - end) * channels));
            const ptrdiff_t together = phases == 1 ? end - start : 1;
            for (ptrdiff_t at = start; at < end; at += together)
                copy_flipped(target + at * channels,
                             image + (y * x.input + at * phases + phase - x.before) * channels,
                             together * channels, flip);
        }
    }
}

int tflk_filter_bands(tflk_site *site, ptrdiff_t phases, tflk_band_filter *filter)
{
    const tflk_layer *layer = site->state;
    const tflk_tensor *input = INPUT(0);
    if (!has_data(input) || !has_data(OUTPUT(0)))
        return TFLK_DECLINED;
    const uint8_t *images = input->data;
    uint8_t *output = OUTPUT(0)->data, *band = site->host->scratch;
    for (ptrdiff_t image = 0; image < DIM(input, 0); image++)
        for (ptrdiff_t top = 0; top < layer->y.output; top += layer->band) {
            const ptrdiff_t rows = smaller(layer->band, layer->y.output - top);
            pad_band(layer, images + image * product(input, 1, 4), top, rows, phases, band);
            filter(site, band, rows, output);
            output += rows * layer->x.output * layer->outputs;
        }
    return TFLK_OK;
}
#endif
