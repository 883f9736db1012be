/* Products of int16 activations that sum in 64 bits, which the runtime does in scalar code:
 * convolutions and FULLY_CONNECTED with int8 weights, and BATCH_MATMUL by int8 or int16. */
#include "product.h"

/* A tile of each operand is widened and padded, so that both are plain rows of int16. */
enum { ROWS = 64, COLUMNS = 32, MAX_DEPTH = 1 << 16 };

typedef struct {
    bool is_conv, is_depthwise, is_batched, rounds_reals;
    int padding;
    int32_t low, high;
    tflk_window y, x;
    tflk_product form;
} state;

static double scale_of(tflk_site *site, ptrdiff_t column)
{
    const state *self = site->state;
    const float input = INPUT(0)->scale, weight = scale_at(INPUT(1), column);
    /* With one scale, the runtime's matrix products round the first two to a float. */
    bool is_single = !self->is_conv && !self->rounds_reals && scale_count(INPUT(1)) == 1;
    return (is_single ? (double)(input * weight) : (double)input * weight) / OUTPUT(0)->scale;
}

static bool matches(tflk_site *site)
{
    state *self = site->state;
    const tflk_tensor *weights = INPUT(1), *bias = INPUT(2), *output = OUTPUT(0);
    const tflk_dense_options *dense = site->node->options;
    self->is_depthwise = IS_OP("DEPTHWISE_CONV_2D");
    self->is_conv = IS_OP("CONV_2D") || self->is_depthwise;
    const int axis = self->is_depthwise ? 3 : 0;
    if (!site->node->options)
        return false;
    const tflk_conv_options conv = self->is_conv ? conv_options_of(site) : (tflk_conv_options){0};
    self->is_batched = IS_OP("BATCH_MATMUL");
    self->rounds_reals = IS_OP("FULLY_CONNECTED") && site->host->scales_int16_dense_as_reals;
    if (!site->host->has_known_rounding || !is_plain(INPUT(0), TFCY_INT16)
        || !is_plain(output, TFCY_INT16) || !is_symmetric(INPUT(0), -1) || !is_symmetric(output, -1)
        || !(is_plain(weights, TFCY_INT8) || (self->is_batched && is_plain(weights, TFCY_INT16)))
        || RANK(weights) < larger(2, axis + 1)
        || !is_symmetric(weights, self->is_batched ? -1 : axis))
        return false;
    int activation = TFLK_LINEAR;
    if (!self->is_batched) {
        /* With 32-bit sums the runtime has a vectorized kernel, which rounds another way. */
        int bias_type = bias ? bias->type : self->is_conv ? conv.bias_type : dense->bias_type;
        if (bias_type != TFCY_INT64 || RANK(weights) != (self->is_conv ? 4 : 2)
            || !is_constant(weights) || (bias && count_of(bias) != DIM(weights, axis))
            || (!self->is_conv && (dense->weights_format || (!bias && !self->rounds_reals))))
            return false;
        activation = self->is_conv ? conv.activation : dense->activation;
    }
    if (self->is_conv) {
        self->padding = conv.padding;
        self->y = (tflk_window){DIM(weights, 1), conv.stride_y, conv.dilation_y, 0, 0, 0};
        self->x = (tflk_window){DIM(weights, 2), conv.stride_x, conv.dilation_x, 0, 0, 0};
        if (!is_sane(self->y) || !is_sane(self->x))
            return false;
    }
    for (int column = 0; column < scale_count(weights); column++)
        if (!(scale_of(site, column) > 0x1p-31 && scale_of(site, column) < 64))
            return false;
    float low, high;
    bool is_clamp = activation_range(activation, &low, &high);
    self->low = (int32_t)fmaxf(roundf(low / output->scale), -32768);
    self->high = (int32_t)fminf(roundf(high / output->scale), 32767);
    return is_clamp;
}

typedef struct {
    double real;
    int64_t fraction; /* 15 bits of it, since the sum has up to 48. */
    int shift;
} rescaling;

static void *pack(tflk_site *site)
{
    const int count = scale_count(INPUT(1));
    rescaling *scales = tfcy_allocate((size_t)count * sizeof *scales);
    for (int column = 0; scales && column < count; column++) {
        tflk_multiplier by = multiplier_of(scale_of(site, column));
        int64_t fraction = by.fraction < 0x7FFF0000 ? (by.fraction + 0x8000) >> 16 : 0x7FFF;
        scales[column] = (rescaling){scale_of(site, column), fraction, 15 - by.shift};
    }
    return scales;
}

static bool describe_layer(tflk_site *site)
{
    state *self = site->state;
    const tflk_tensor *input = INPUT(0), *weights = INPUT(1);
    self->form.depth = product(weights, 1, RANK(weights));
    self->form.right =
        (tflk_matrix){NULL, DIM(weights, self->is_depthwise ? 3 : 0), self->form.depth, 1};
    self->form.left = (tflk_matrix){NULL, count_of(input) / self->form.depth, self->form.depth, 1};
    if (self->is_conv) {
        if (RANK(input) != 4 || DIM(input, 3) != DIM(weights, 3)
            || !slide(&self->y, self->padding, DIM(input, 1))
            || !slide(&self->x, self->padding, DIM(input, 2)))
            return false;
        self->form.left.lines = DIM(input, 0) * self->y.output * self->x.output;
    }
    return count_of(OUTPUT(0)) == self->form.left.lines * self->form.right.lines;
}

static int prepare(tflk_site *site)
{
    state *self = site->state;
    if (!(self->is_batched ? describe_batches(site, &self->form) : describe_layer(site))
        || self->form.depth > MAX_DEPTH)
        return TFLK_DECLINED;
    /* Short sums do not earn back the copies. A depthwise layer's must fit in 32 bits. */
    const ptrdiff_t depth = self->form.depth, width = self->form.right.lines;
    if (self->is_depthwise ? width < 8 || self->y.size * self->x.size > 256 || DIM(INPUT(1), 0) != 1
                           : depth < 8 || depth * width < 64)
        return TFLK_DECLINED;
    size_t size = 2 * (ROWS + 2 * COLUMNS) * (size_t)round_up(depth, TFLK_DOT_STEP);
    return tflk_need_scratch(site, size) ? TFLK_OK : TFLK_DECLINED;
}

/* What the window covers at one output position, with zeros for the padding. */
static void copy_patch(const state *self, ptrdiff_t position, int16_t *target)
{
    const tflk_window *y = &self->y, *x = &self->x;
    const ptrdiff_t channels = self->form.depth / (y->size * x->size), line = position / x->output;
    const ptrdiff_t left = position % x->output * x->stride - x->before;
    const ptrdiff_t run = x->dilation == 1 && left >= 0 && left + x->size <= x->input ? x->size : 1;
    for (ptrdiff_t down = 0; down < y->size; down++)
        for (ptrdiff_t across = 0; across < x->size; across += run, target += run * channels) {
            ptrdiff_t row = line % y->output * y->stride - y->before + down * y->dilation;
            ptrdiff_t column = left + across * x->dilation;
            ptrdiff_t pixel = (line / y->output * y->input + row) * x->input + column;
            size_t size = 2 * (size_t)(run * channels);
            if (row < 0 || row >= y->input || column < 0 || column >= x->input)
                memset(target, 0, size);
            else
                memcpy(target, (const int16_t *)self->form.left.data + pixel * channels, size);
        }
}

static void copy_left(const state *self, ptrdiff_t line, int16_t *target)
{
    if (self->is_conv) {
        copy_patch(self, line, target);
        return;
    }
    const tflk_matrix *left = &self->form.left;
    const int16_t *source = (const int16_t *)left->data + line * left->line_step;
    for (ptrdiff_t k = 0, step = left->depth_step; k < self->form.depth; k++)
        target[k] = source[k * step];
}

/* An int16 operand is split into its low and high bytes, whose products are summed apart. */
static void copy_right(const state *self, bool is_wide, ptrdiff_t line, ptrdiff_t length,
                       int16_t *restrict low, int16_t *restrict high)
{
    const ptrdiff_t step = self->form.right.depth_step, start = line * self->form.right.line_step;
    const ptrdiff_t depth = line < self->form.right.lines ? self->form.depth : 0;
    const int8_t *bytes = self->form.right.data;
    const int16_t *words = self->form.right.data;
    if (is_wide) {
        for (ptrdiff_t k = 0; k < depth; k++)
            low[k] = words[start + k * step] & 255, high[k] = words[start + k * step] >> 8;
        memset(high + depth, 0, 2 * (size_t)(length - depth));
    } else {
        for (ptrdiff_t k = 0; k < depth; k++)
            low[k] = bytes[start + k * step];
    }
    memset(low + depth, 0, 2 * (size_t)(length - depth));
}

static inline int16_t requantize(const state *self, int64_t sum, int64_t more, const rescaling *by)
{
    int64_t value;
    sum = (int64_t)((uint64_t)sum + (uint64_t)more);
    if (self->rounds_reals) {
        double real = (double)sum * by->real;
        value = fabs(real) < INT32_MAX ? (int64_t)round(real) : INT32_MIN;
    } else {
        uint64_t scaled = (uint64_t)sum * (uint64_t)by->fraction + (UINT64_C(1) << (by->shift - 1));
        value = (int32_t)((int64_t)scaled >> by->shift);
    }
    return (int16_t)(value < self->low ? self->low : value > self->high ? self->high : value);
}

static void multiply(tflk_site *site, int16_t *output)
{
    const state *self = site->state;
    const tflk_tensor *bias = INPUT(2);
    const rescaling *scales = site->packed;
    const bool is_wide = INPUT(1)->type == TFCY_INT16, has_one_scale = scale_count(INPUT(1)) == 1;
    const ptrdiff_t length = round_up(self->form.depth, TFLK_DOT_STEP);
    const ptrdiff_t width = self->form.right.lines;
    int16_t *left = site->host->scratch, *low = left + ROWS * length,
            *high = low + COLUMNS * length;
    for (ptrdiff_t top = 0; top < self->form.left.lines; top += ROWS) {
        const ptrdiff_t rows = smaller(ROWS, self->form.left.lines - top);
        for (ptrdiff_t row = 0; row < rows; row++)
            copy_left(self, top + row, left + row * length);
        for (ptrdiff_t first = 0; first < width; first += COLUMNS) {
            const ptrdiff_t columns = smaller(COLUMNS, width - first),
                            padded = round_up(columns, 4);
            for (ptrdiff_t at = 0; (top == 0 || width > COLUMNS) && at < padded; at++)
                copy_right(self, is_wide, first + at, length, low + at * length,
                           high + at * length);
            for (ptrdiff_t row = 0; row < rows; row++) {
                int64_t sums[COLUMNS], high_sums[COLUMNS];
                site->host->loops->dot_rows(left + row * length, low, padded, length, sums);
                if (is_wide)
                    site->host->loops->dot_rows(left + row * length, high, padded, length,
                                                high_sums);
                for (ptrdiff_t at = 0, column = first; at < columns; at++, column++) {
                    int64_t more = is_wide ? 256 * high_sums[at]
                                   : bias  ? integer_at(bias, column)
                                           : 0;
                    output[(top + row) * width + column] =
                        requantize(self, sums[at], more, scales + (has_one_scale ? 0 : column));
                }
            }
        }
    }
}

static void filter_channels(tflk_site *site, int16_t *output)
{
    const state *self = site->state;
    const tflk_tensor *bias = INPUT(2);
    const rescaling *scales = site->packed;
    const ptrdiff_t channels = self->form.right.lines, step = scale_count(INPUT(1)) > 1;
    const int8_t *restrict weights = self->form.right.data;
    int32_t *restrict sums = site->host->scratch;
    int16_t *patch = (int16_t *)(sums + channels);
    for (ptrdiff_t position = 0; position < self->form.left.lines; position++, output += channels) {
        copy_patch(self, position, patch);
        memset(sums, 0, 4 * (size_t)channels);
        for (ptrdiff_t tap = 0; tap < self->form.depth; tap += channels)
            for (ptrdiff_t at = 0; at < channels; at++)
                sums[at] += patch[tap + at] * weights[tap + at];
        for (ptrdiff_t at = 0; at < channels; at++)
            output[at] = requantize(self, sums[at], integer_at(bias, at), scales + at * step);
    }
}

static int invoke(tflk_site *site)
{
    state *self = site->state;
    const tflk_tensor *left = INPUT(0), *right = INPUT(1), *output = OUTPUT(0);
    if (!has_data(left) || !has_data(right) || !has_data(output)
        || (INPUT(2) && !has_data(INPUT(2))))
        return TFLK_DECLINED;
    const ptrdiff_t size = self->form.left.lines * self->form.right.lines;
    for (ptrdiff_t index = 0; index < count_of(output) / size; index++) {
        self->form.left.data = self->is_batched ? matrix_at(left, output, index) : left->data;
        self->form.right.data = self->is_batched ? matrix_at(right, output, index) : right->data;
        (self->is_depthwise ? filter_channels : multiply)(site,
                                                          (int16_t *)output->data + index * size);
    }
    return TFLK_OK;
}

const tflk_kernel tflk_int16 = {
    .name = "int16",
    .ops = "BATCH_MATMUL CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED",
    .state_size = sizeof(state),
    .matches = matches,
    .pack = pack,
    .prepare = prepare,
    .invoke = invoke,
};
