/* Float convolutions with few output channels, plain or transposed.
 *
 * XNNPACK puts output channels in its lanes, and so leaves most of them empty here. This kernel
 * puts neighbouring positions there. It spreads a band of the input over planes, one for each
 * channel and each phase of the stride, so that every weight multiplies one plane at a fixed shift.
 */
#include "kernel.h"

enum { MAX_CHANNELS = 16, BAND_FLOATS = 32768, MIN_POSITIONS = 128 };

typedef struct {
    tflk_window y, x;
    int padding;
    float low, high;
    ptrdiff_t inputs, outputs; /* Channels. */
} float_layer;

static tflk_tensor *input_of(tflk_site *site)
{
    return INPUT(IS_OP("TRANSPOSE_CONV") ? 2 : 0);
}

static tflk_tensor *bias_of(tflk_site *site)
{
    return INPUT(IS_OP("TRANSPOSE_CONV") ? 3 : 2);
}

/* For `matches`. settings[0] says whether the weights and the bias are constants, or widened from
 * them. The next three are the input's declared height, width and channels, since it may have been
 * resized already. */
static bool read_float_layer(tflk_site *site, float_layer *layer)
{
    const tflk_tensor *input = input_of(site), *weights = INPUT(1), *bias = bias_of(site);
    tflk_conv_options options = {.dilation_x = 1, .dilation_y = 1};
    /* The transposed ops' options are the first few of CONV_2D's. */
    if (site->node->options)
        memcpy(&options, site->node->options, (IS_OP("CONV_2D") ? 6 : 4) * sizeof(int));
    else if (site->node->custom_options_size == 3 * sizeof(int))
        memcpy(&options, site->node->custom_options, 3 * sizeof(int));
    if (!site->settings[0] || site->node->outputs->size != 1 || !is_plain(input, TFCY_FLOAT32)
        || !is_plain(weights, TFCY_FLOAT32) || !is_plain(OUTPUT(0), TFCY_FLOAT32)
        || RANK(weights) != 4 || RANK(OUTPUT(0)) != 4 || is_constant(input))
        return false;
    *layer = (float_layer){
        .y = {.size = DIM(weights, 1), .stride = options.stride_y, .dilation = options.dilation_y},
        .x = {.size = DIM(weights, 2), .stride = options.stride_x, .dilation = options.dilation_x},
        .padding = options.padding,
        .inputs = DIM(weights, 3),
        .outputs = DIM(weights, 0)};
    return (bias ? is_plain(bias, TFCY_FLOAT32) && count_of(bias) == layer->outputs
                 : IS_OP("TRANSPOSE_CONV"))
           && layer->outputs > 0 && layer->inputs > 0 && layer->inputs == site->settings[3]
           && count_of(weights) < 1 << 22
           && (options.padding == TFLK_SAME || options.padding == TFLK_VALID)
           && activation_range(options.activation, &layer->low, &layer->high)
           && is_sane(layer->y) && layer->y.stride <= layer->y.size
           && is_sane(layer->x) && layer->x.stride <= layer->x.size;
}

/* For `prepare`. Gives what is wrong with the operands' shapes, or NULL. */
static const char *check_float_layer(tflk_site *site, const float_layer *layer)
{
    const ptrdiff_t form[] = {layer->outputs, layer->y.size, layer->x.size, layer->inputs};
    if (!has_shape(INPUT(1), 4, form)
        || (bias_of(site) && count_of(bias_of(site)) != layer->outputs))
        return "the weights do not have the shape that the model declares";
    if (RANK(input_of(site)) != 4 || DIM(input_of(site), 3) != layer->inputs)
        return "the input has the wrong rank or number of channels";
    return NULL;
}

/* For `prepare`, where a plain convolution's window does not fit. The runtime rounds each side of
 * the output towards zero, so an input that is only a little too small gives an empty result. */
static int size_empty_output(tflk_site *site, const float_layer *layer)
{
    const tflk_tensor *input = INPUT(0);
    ptrdiff_t dims[] = {DIM(input, 0), 0, 0, layer->outputs};
    for (int axis = 1; axis <= 2; axis++) {
        const tflk_window window = axis == 1 ? layer->y : layer->x;
        const ptrdiff_t extent = layer->padding == TFLK_SAME ? 1 : extent_of(window);
        dims[axis] = (DIM(input, axis) - extent + window.stride) / window.stride;
        if (dims[axis] < 0)
            return tflk_fail(site, "the input is smaller than the filter");
    }
    return tflk_resize_output(site, 4, dims);
}

/* A transposed convolution is a plain one for each phase of its output. */
typedef struct {
    tflk_window window;
    bool is_transposed;
    ptrdiff_t crop, trim;              /* Of a transposed output: at the start, and in all. */
    ptrdiff_t input_step, output_step; /* One is the stride, and the other is 1. */
    ptrdiff_t cells, reach;            /* Positions in a phase, and how far taps read past them. */
} axis;

typedef struct {
    float_layer layer;
    axis y, x;
    ptrdiff_t band, row, plane;
} state;

/* Where in the padded input a weight reads for the first output of a phase, or -1 if nowhere. */
static ptrdiff_t offset_of(const axis *a, ptrdiff_t phase, ptrdiff_t k)
{
    if (!a->is_transposed)
        return k * a->window.dilation;
    ptrdiff_t distance = phase + a->crop - k + a->window.before * a->output_step;
    return distance % a->output_step ? -1 : distance / a->output_step;
}

static bool fit(axis *a, int padding, ptrdiff_t input)
{
    tflk_window *w = &a->window;
    if (a->is_transposed) {
        w->input = input;
        w->output = (input - 1) * w->stride + w->size - a->trim;
        w->before = divide_up(w->size - 1 - a->crop, w->stride);
        a->reach = w->before + (w->stride - 1 + a->crop) / w->stride;
    } else if (slide(w, padding, input)) {
        a->reach = (extent_of(*w) - 1) / w->stride;
    } else {
        return false;
    }
    a->cells = divide_up(w->output, a->output_step);
    return input > 0 && w->output > 0;
}

static bool set_up(axis *a, tflk_site *site, int number, tflk_window window)
{
    const state *self = site->state;
    const ptrdiff_t stride = window.stride;
    a->window = window;
    a->is_transposed = !IS_OP("CONV_2D");
    a->input_step = a->is_transposed ? 1 : stride;
    a->output_step = a->is_transposed ? stride : 1;
    /* As under XNNPACK, the declared shapes fix a transposed convolution's padding for good. */
    if (a->is_transposed && self->layer.padding == TFLK_SAME) {
        a->trim = a->window.size - stride;
        a->crop = a->trim / 2;
    }
    return fit(a, self->layer.padding, (ptrdiff_t)site->settings[number])
               ? !a->is_transposed || a->window.output == DIM(OUTPUT(0), number)
               : !a->is_transposed && is_free(input_of(site), number);
}

/* Estimates of the cycles for one cell, from timings of both kernels. */
static bool pays(tflk_site *site)
{
    const state *self = site->state;
    const double lanes = site->host->lanes, outputs = (double)self->layer.outputs;
    const double taps = (double)(self->y.window.size * self->x.window.size * self->layer.inputs);
    const double moved = (double)(self->y.input_step * self->x.input_step * self->layer.inputs)
                         + (double)(self->y.output_step * self->x.output_step) * outputs;
    double waste = 1, setup = 0;
    if (!is_free(input_of(site), 2)) {
        if (self->x.cells * self->y.cells < MIN_POSITIONS && !is_free(input_of(site), 1))
            return false;
        waste += (double)(self->x.reach + 2) / (double)self->x.cells;
        setup = (double)(self->y.input_step * self->x.input_step * (30 + 8 * self->layer.inputs))
                / (double)self->x.cells;
    }
    /* Rows above and below a band are copied again for the next. */
    if (self->y.reach > 64)
        return false;
    double ours = setup + moved + waste * taps * (outputs + 2) / 2 / lanes;
    double theirs = taps * ceil(outputs / (2 * lanes)) * (self->x.is_transposed ? 2 : 1);
    return lanes > 1 && theirs > 1.25 * ours * site->host->threads;
}

static bool matches(tflk_site *site)
{
    state *self = site->state;
    if (!read_float_layer(site, &self->layer) || self->layer.outputs > MAX_CHANNELS)
        return false;
    if (IS_OP("TRANSPOSE_CONV")
        && !(is_constant(INPUT(0)) && INPUT(0)->type == TFCY_INT32 && count_of(INPUT(0)) == 4
             && !memcmp(INPUT(0)->data, OUTPUT(0)->dims->at, 4 * sizeof(int))))
        return false;
    return set_up(&self->y, site, 1, self->layer.y) && set_up(&self->x, site, 2, self->layer.x)
           && pays(site);
}

static ptrdiff_t plane_count(const state *self)
{
    return self->y.input_step * self->x.input_step * self->layer.inputs;
}

/* The taps of each output phase, each list followed by an end mark. */
static void list_taps(const state *self, tflk_tap *tap)
{
    const axis *y = &self->y, *x = &self->x;
    const ptrdiff_t inputs = self->layer.inputs;
    for (ptrdiff_t phase = 0; phase < y->output_step * x->output_step; phase++) {
        for (ptrdiff_t k = 0; k < y->window.size * x->window.size; k++) {
            ptrdiff_t down = offset_of(y, phase / x->output_step, k / x->window.size);
            ptrdiff_t across = offset_of(x, phase % x->output_step, k % x->window.size);
            ptrdiff_t first = (down % y->input_step * x->input_step + across % x->input_step);
            ptrdiff_t shift = down / y->input_step * self->row + across / x->input_step;
            for (ptrdiff_t c = 0; down >= 0 && across >= 0 && c < inputs; c++)
                *tap++ = (tflk_tap){(int32_t)((first * inputs + c) * self->plane + shift),
                                    (int32_t)(k * inputs + c)};
        }
        *tap++ = (tflk_tap){-1, -1};
    }
}

static int prepare(tflk_site *site)
{
    state *self = site->state;
    const tflk_tensor *input = input_of(site);
    const ptrdiff_t outputs = self->layer.outputs;
    const char *fault = check_float_layer(site, &self->layer);
    if (fault)
        return tflk_fail(site, fault);
    if (!fit(&self->y, self->layer.padding, DIM(input, 1))
        || !fit(&self->x, self->layer.padding, DIM(input, 2)))
        return IS_OP("CONV_2D") ? size_empty_output(site, &self->layer)
                                : tflk_fail(site, "the input is smaller than the filter");
    ptrdiff_t dims[] = {DIM(input, 0), self->y.window.output, self->x.window.output, outputs};
    for (int at = 0; IS_OP("TRANSPOSE_CONV") && at < 4; at++)
        if (dims[at] != integer_at(INPUT(0), at))
            return tflk_fail(site, "the input does not fit the shape that is asked for");
    self->row = self->x.cells + self->x.reach;
    self->band = larger(BAND_FLOATS / plane_count(self) / self->row, 8 * self->y.reach + 1);
    self->band = smaller(larger(self->band, TFLK_CHUNK / self->row), self->y.cells);
    /* Tiles read past the end. An odd count of cache lines spreads the planes over the cache. */
    self->plane =
        round_up((self->band + self->y.reach + 1) * self->row + 8 * TFLK_MAX_LANES, 32) + 16;
    ptrdiff_t taps = count_of(INPUT(1)) / outputs + self->y.output_step * self->x.output_step;
    double floats = (double)plane_count(self) * (double)self->plane + MAX_CHANNELS * TFLK_CHUNK;
    if (floats > TFLK_MAX_COUNT || !tflk_need_scratch(site, 4 * (size_t)floats)
        || !tflk_need_memory(site, (size_t)taps * sizeof(tflk_tap)))
        return tflk_fail(site, "the input is too large");
    list_taps(self, site->memory);
    return tflk_resize_output(site, 4, dims);
}

static void zero_columns(const state *self, float *planes, ptrdiff_t start, ptrdiff_t end)
{
    for (ptrdiff_t c = 0; start < end && c < self->layer.inputs; c++)
        memset(planes + c * self->plane + start, 0, 4 * (size_t)(end - start));
}

static void fill_planes(tflk_site *site, const float *image, ptrdiff_t top, ptrdiff_t rows,
                        float *planes)
{
    const state *self = site->state;
    const tflk_window *y = &self->y.window, *x = &self->x.window;
    const ptrdiff_t y_step = self->y.input_step, x_step = self->x.input_step;
    const ptrdiff_t inputs = self->layer.inputs;
    for (ptrdiff_t line = 0; line < rows * y_step; line++)
        for (ptrdiff_t phase = 0; phase < x_step; phase++) {
            float *target = planes + (line % y_step * x_step + phase) * inputs * self->plane
                            + line / y_step * self->row;
            ptrdiff_t source_y = top * y_step + line - y->before;
            ptrdiff_t start = smaller(divide_up(x->before - phase, x_step), self->row);
            ptrdiff_t end = smaller(divide_up(x->input + x->before - phase, x_step), self->row);
            if (source_y < 0 || source_y >= y->input)
                end = start;
            zero_columns(self, target, 0, start);
            zero_columns(self, target, end, self->row);
            ptrdiff_t pixel = source_y * x->input + start * x_step + phase - x->before;
            if (start < end)
                site->host->loops->transpose(image + pixel * inputs, x_step * inputs, end - start,
                                             inputs, target + start, self->plane);
        }
}

/* Put the strip that starts at `first` in its place. Positions past a row's end are waste. */
static void write_strip(tflk_site *site, const tflk_strip *strip, ptrdiff_t first, ptrdiff_t phase,
                        float *image)
{
    const state *self = site->state;
    const axis *y = &self->y, *x = &self->x;
    const ptrdiff_t left = phase % x->output_step, last = first + strip->positions;
    const ptrdiff_t width = divide_up(x->window.output - left, x->output_step);
    const ptrdiff_t outputs = self->layer.outputs;
    for (ptrdiff_t row = first / self->row; row * self->row < last; row++) {
        ptrdiff_t start = larger(first - row * self->row, 0),
                  end = smaller(last - row * self->row, width);
        ptrdiff_t line = row * y->output_step + phase / x->output_step;
        ptrdiff_t pixel = line * x->window.output + start * x->output_step + left;
        if (start < end && line < y->window.output)
            site->host->loops->transpose(
                strip->output + (row * self->row + start - first), TFLK_CHUNK, outputs,
                end - start, image + pixel * outputs, x->output_step * outputs);
    }
}

static void convolve_image(tflk_site *site, const float *input, float *output)
{
    const state *self = site->state;
    float *planes = (float *)site->host->scratch + MAX_CHANNELS * TFLK_CHUNK;
    tflk_strip strip = {.weights = INPUT(1)->data,
                        .bias = bias_of(site) ? bias_of(site)->data : NULL,
                        .weights_per_channel = count_of(INPUT(1)) / self->layer.outputs,
                        .channels = self->layer.outputs,
                        .low = self->layer.low,
                        .high = self->layer.high,
                        .output = site->host->scratch};
    for (ptrdiff_t top = 0; top < self->y.cells; top += self->band) {
        const ptrdiff_t rows = smaller(self->band, self->y.cells - top);
        const ptrdiff_t positions = rows * self->row - self->x.reach;
        fill_planes(site, input, top, rows + self->y.reach, planes);
        strip.taps = site->memory;
        for (ptrdiff_t phase = 0; phase < self->y.output_step * self->x.output_step; phase++) {
            for (strip.tap_count = 0; strip.taps[strip.tap_count].input >= 0;)
                strip.tap_count++;
            for (ptrdiff_t at = 0; at < positions; at += TFLK_CHUNK) {
                strip.input = planes + at;
                strip.positions = smaller(TFLK_CHUNK, positions - at);
                site->host->loops->convolve(&strip);
                write_strip(site, &strip, top * self->row + at, phase, output);
            }
            strip.taps += strip.tap_count + 1;
        }
    }
}

static int invoke(tflk_site *site)
{
    const tflk_tensor *input = input_of(site), *output = OUTPUT(0);
    if (!has_data(input) || !has_data(output) || !has_data(INPUT(1))
        || (bias_of(site) && !has_data(bias_of(site))))
        return TFLK_DECLINED;
    for (ptrdiff_t image = 0; image < DIM(input, 0); image++)
        convolve_image(site, (const float *)input->data + image * product(input, 1, 4),
                       (float *)output->data + image * product(output, 1, 4));
    return TFLK_OK;
}

const tflk_kernel tflk_thin_conv = {
    .name = "thin_convolution", .ops = "CONV_2D TRANSPOSE_CONV Convolution2DTransposeBias",
    .precedes_xnnpack = true, .state_size = sizeof(state),
    .matches = matches, .prepare = prepare, .invoke = invoke,
};
