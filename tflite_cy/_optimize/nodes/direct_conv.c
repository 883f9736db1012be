/* Float convolutions with a window and few input channels, such as an image model's first layer.
 *
 * XNNPACK looks up a pointer for each pixel of each window, and the default runtime's AVX2 code
 * does that slowly. In a padded copy of a band of the input, a window's row is one run of floats.
 */
#include "float_conv.h"

enum { BAND_FLOATS = 4096 };

typedef struct {
    tflk_float_layer layer;
    ptrdiff_t band, row; /* The output's rows in a band, and the floats in a padded row. */
} state;

/* The limits are from timings of both kernels. Past them, the lookups matter less than our copies
 * of the input and the weights. */
static bool matches(tflk_site *site)
{
    tflk_float_layer *layer = &((state *)site->state)->layer;
    tflk_window *y = &layer->y, *x = &layer->x;
    if (!is_avx2_on_one_thread(site) || !read_float_layer(site, layer) || y->dilation != 1
        || x->dilation != 1 || layer->outputs <= site->host->loops->lanes)
        return false;
    const bool fits_y = slide(y, layer->padding, (ptrdiff_t)site->settings[1]);
    const bool fits_x = slide(x, layer->padding, (ptrdiff_t)site->settings[2]);
    const bool is_large =
        fits_y && fits_x && x->output >= 8 && (int64_t)y->output * x->output >= 256;
    return (is_large || (is_free(INPUT(0), 2) && (fits_y || is_free(INPUT(0), 1))))
           && x->size >= 3 && y->size * x->size >= 9 && layer->inputs <= 16
           && y->stride * x->stride * layer->inputs <= 256;
}

static ptrdiff_t depth_of(const tflk_float_layer *layer)
{
    return layer->y.size * layer->x.size * layer->inputs;
}

static ptrdiff_t packed_floats(const tflk_float_layer *layer)
{
    return (1 + depth_of(layer)) * round_up(layer->outputs, TFLK_MAX_LANES);
}

static int prepare(tflk_site *site)
{
    state *self = site->state;
    tflk_float_layer *layer = &self->layer;
    tflk_window *y = &layer->y, *x = &layer->x;
    const tflk_tensor *input = INPUT(0);
    const char *fault = check_float_layer(site, layer);
    if (fault)
        return tflk_fail(site, fault);
    if (!slide(y, layer->padding, DIM(input, 1)) || !slide(x, layer->padding, DIM(input, 2)))
        return size_empty_output(site, layer);
    self->row = span_of(*x, x->output) * layer->inputs;
    self->band = smaller(larger(BAND_FLOATS / self->row / y->stride, y->size), y->output);
    double floats = (double)span_of(*y, self->band) * (double)self->row;
    floats += (double)packed_floats(layer);
    if (floats > TFLK_MAX_COUNT || !tflk_need_scratch(site, 4 * (size_t)floats)
        || !tflk_need_memory(site, (size_t)(self->band * x->output) * sizeof(int32_t)))
        return tflk_fail(site, "the input is too large");
    int32_t *corner = site->memory;
    for (ptrdiff_t row = 0; row < self->band; row++)
        for (ptrdiff_t column = 0; column < x->output; column++)
            *corner++ = (int32_t)(row * y->stride * self->row + column * x->stride * layer->inputs);
    ptrdiff_t dims[] = {DIM(input, 0), y->output, x->output, layer->outputs};
    return tflk_resize_output(site, 4, dims);
}

/* It is done for each call, since weights in half precision have no floats before the first. */
static void pack_weights(tflk_site *site, float *packed)
{
    const tflk_float_layer *layer = &((const state *)site->state)->layer;
    const ptrdiff_t lanes = site->host->loops->lanes, depth = depth_of(layer);
    for (ptrdiff_t done = 0; done < layer->outputs; done += lanes, packed += (1 + depth) * lanes) {
        const ptrdiff_t first = smaller(done, layer->outputs - lanes);
        memcpy(packed, (const float *)INPUT(2)->data + first, 4 * (size_t)lanes);
        site->host->loops->transpose((const float *)INPUT(1)->data + first * depth, depth, lanes,
                                     depth, packed + lanes, lanes);
    }
}

static void copy_band(const state *self, const float *image, ptrdiff_t top, ptrdiff_t rows,
                      float *band)
{
    const tflk_window *y = &self->layer.y, *x = &self->layer.x;
    const ptrdiff_t left = x->before * self->layer.inputs, width = x->input * self->layer.inputs;
    for (ptrdiff_t row = top * y->stride - y->before; rows--; row++, band += self->row) {
        const ptrdiff_t copied = row < 0 || row >= y->input ? 0 : smaller(width, self->row - left);
        memset(band, 0, 4 * (size_t)left);
        if (copied)
            memcpy(band + left, image + row * width, 4 * (size_t)copied);
        memset(band + left + copied, 0, 4 * (size_t)(self->row - left - copied));
    }
}

static int invoke(tflk_site *site)
{
    const state *self = site->state;
    const tflk_float_layer *layer = &self->layer;
    const tflk_tensor *input = INPUT(0);
    if (!has_data(input) || !has_data(OUTPUT(0)) || !has_data(INPUT(1)) || !has_data(INPUT(2)))
        return TFLK_DECLINED;
    float *weights = site->host->scratch, *band = weights + packed_floats(layer);
    tflk_windows job = {.input = band,
                        .weights = weights,
                        .corners = site->memory,
                        .rows = layer->y.size,
                        .row_step = self->row,
                        .run = layer->x.size * layer->inputs,
                        .channels = layer->outputs,
                        .low = layer->low,
                        .high = layer->high,
                        .output = OUTPUT(0)->data};
    pack_weights(site, weights);
    for (ptrdiff_t image = 0; image < DIM(input, 0); image++)
        for (ptrdiff_t top = 0; top < layer->y.output; top += self->band) {
            const ptrdiff_t rows = smaller(self->band, layer->y.output - top);
            copy_band(self, (const float *)input->data + image * product(input, 1, 4), top,
                      span_of(layer->y, rows), band);
            job.positions = rows * layer->x.output;
            site->host->loops->convolve_windows(&job);
            job.output += job.positions * layer->outputs;
        }
    return TFLK_OK;
}

const tflk_kernel tflk_direct_conv = {
    .name = "direct_convolution", .ops = "CONV_2D", .precedes_xnnpack = true,
    .state_size = sizeof(state), .matches = matches, .prepare = prepare, .invoke = invoke,
};
