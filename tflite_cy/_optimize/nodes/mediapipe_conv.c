/* MediaPipe's transposed convolution with a bias, for a node that XNNPACK and thin_conv.c leave. */
#include "kernel.h"

/* A trim is what padding takes off an axis of the full result. NaN if the model does not say. */
enum { STRIDE_Y, STRIDE_X, TRIM_Y, TRIM_X };
enum { SUMS = 8 };

typedef struct { tflk_window y, x; } state;

static bool fit(tflk_window *window, tflk_site *site, int axis)
{
    const ptrdiff_t size = DIM(INPUT(1), axis), input = DIM(INPUT(0), axis);
    const ptrdiff_t stride = (ptrdiff_t)site->settings[axis == 1 ? STRIDE_Y : STRIDE_X];
    double trim = site->settings[axis == 1 ? TRIM_Y : TRIM_X];
    if (isnan(trim))
        trim = (double)larger(size - 1 - (input - 1) % stride, 0);
    const double output = (double)(input - 1) * (double)stride + (double)size - trim;
    if (input < 1 || output < 1 || output + fabs(trim) > TFLK_MAX_COUNT)
        return false;
    *window = (tflk_window){.size = size, .stride = stride, .input = input,
                            .output = (ptrdiff_t)output, .before = larger((ptrdiff_t)trim, 0) / 2};
    return true;
}

static const char *measure(tflk_site *site, tflk_form *result)
{
    state *self = site->state;
    const tflk_tensor *input = INPUT(0), *weights = INPUT(1), *bias = INPUT(2);
    if (RANK(weights) != 4 || !count_of(weights) || RANK(bias) != 1
        || DIM(bias, 0) != DIM(weights, 0))
        return "it needs weights of rank 4, and a bias for each of their filters";
    if (RANK(input) != 4 || DIM(input, 3) != DIM(weights, 3))
        return "the input has the wrong rank or number of channels";
    if (!fit(&self->y, site, 1) || !fit(&self->x, site, 2))
        return "the output would be empty or too large";
    *result = (tflk_form){4, {DIM(input, 0), self->y.output, self->x.output, DIM(weights, 0)}};
    return NULL;
}

/* Separate sums let the compiler use vectors. */
static float dot(const float *a, const float *b, ptrdiff_t length)
{
    float sums[SUMS] = {0}, total = 0;
    ptrdiff_t at = 0;
    for (; at + SUMS <= length; at += SUMS)
        for (int lane = 0; lane < SUMS; lane++)
            sums[lane] += a[at + lane] * b[at + lane];
    for (; at < length; at++)
        total += a[at] * b[at];
    for (int lane = 0; lane < SUMS; lane++)
        total += sums[lane];
    return total;
}

/* Add one input pixel's share to the window of the output that starts at `top` and `left`. */
static void spread(const state *self, const tflk_tensor *weights, const float *pixel, ptrdiff_t top,
                   ptrdiff_t left, float *image)
{
    const ptrdiff_t filters = DIM(weights, 0), channels = DIM(weights, 3);
    const ptrdiff_t filter_size = product(weights, 1, 4);
    for (ptrdiff_t y = larger(top, 0); y < smaller(top + self->y.size, self->y.output); y++)
        for (ptrdiff_t x = larger(left, 0); x < smaller(left + self->x.size, self->x.output); x++) {
            const float *tap =
                (const float *)weights->data + ((y - top) * self->x.size + x - left) * channels;
            float *output = image + (y * self->x.output + x) * filters;
            for (ptrdiff_t filter = 0; filter < filters; filter++)
                output[filter] += dot(pixel, tap + filter * filter_size, channels);
        }
}

static int invoke(tflk_site *site)
{
    const state *self = site->state;
    const tflk_tensor *input = INPUT(0), *weights = INPUT(1), *bias = INPUT(2), *result = OUTPUT(0);
    const float *pixel = input->data;
    for (size_t at = 0; at < result->bytes; at += bias->bytes)
        memcpy((char *)result->data + at, bias->data, bias->bytes);
    for (ptrdiff_t item = 0; item < DIM(input, 0); item++) {
        float *image = (float *)result->data + item * product(result, 1, 4);
        for (ptrdiff_t y = 0; y < self->y.input; y++)
            for (ptrdiff_t x = 0; x < self->x.input; x++, pixel += DIM(input, 3))
                spread(self, weights, pixel, y * self->y.stride - self->y.before,
                       x * self->x.stride - self->x.before, image);
    }
    return TFLK_OK;
}

const tflk_kernel tflk_transpose_conv_bias = {
    .ops = "Convolution2DTransposeBias", .state_size = sizeof(state),
    .measure = measure, .invoke = invoke,
};
