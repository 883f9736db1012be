/* MediaPipe's max pooling that notes where each maximum was, and the op that puts values back.
 *
 * An index counts a window's cells row by row, and is stored as a float with 0.1 added.
 */
#include "kernel.h"

/* As `Window` in mediapipe/settings.py. */
enum { PADDING, STRIDE_X, STRIDE_Y, SIZE_X, SIZE_Y, ACTIVATION };

typedef struct { tflk_window y, x; } state;

static tflk_window window_of(const tflk_site *site, int size, int stride)
{
    return (tflk_window){.size = (ptrdiff_t)site->settings[size],
                         .stride = (ptrdiff_t)site->settings[stride], .dilation = 1};
}

static const char *measure_pooled(tflk_site *site, tflk_form *result)
{
    state *self = site->state;
    const tflk_tensor *input = INPUT(0);
    const int padding = (int)site->settings[PADDING];
    if (RANK(input) != 4)
        return "the input needs the shape (batch, height, width, channels)";
    if (DIM(input, 1) > TFLK_MAX_COUNT || DIM(input, 2) > TFLK_MAX_COUNT)
        return "the input is too large";
    *self = (state){window_of(site, SIZE_Y, STRIDE_Y), window_of(site, SIZE_X, STRIDE_X)};
    if (!slide(&self->y, padding, DIM(input, 1)) || !slide(&self->x, padding, DIM(input, 2)))
        return "the input is smaller than the window";
    *result = (tflk_form){4, {DIM(input, 0), self->y.output, self->x.output, DIM(input, 3)}};
    return NULL;
}

/* The first of equal values wins, and a NaN never does. */
static void pool_window(const state *self, const float *image, ptrdiff_t top, ptrdiff_t left,
                        ptrdiff_t channels, float *best, float *index)
{
    for (ptrdiff_t c = 0; c < channels; c++)
        best[c] = -INFINITY, index[c] = 0.1f;
    for (ptrdiff_t y = larger(top, 0); y < smaller(top + self->y.size, self->y.input); y++)
        for (ptrdiff_t x = larger(left, 0); x < smaller(left + self->x.size, self->x.input); x++) {
            const float *pixel = image + (y * self->x.input + x) * channels;
            const float cell = (float)((y - top) * self->x.size + x - left) + 0.1f;
            for (ptrdiff_t c = 0; c < channels; c++) {
                index[c] = pixel[c] > best[c] ? cell : index[c];
                best[c] = pixel[c] > best[c] ? pixel[c] : best[c];
            }
        }
}

static int pool(tflk_site *site)
{
    const state *self = site->state;
    const tflk_tensor *input = INPUT(0);
    const ptrdiff_t channels = DIM(input, 3);
    float *best = OUTPUT(0)->data, *index = OUTPUT(1)->data, low, high;
    activation_range((int)site->settings[ACTIVATION], &low, &high);
    for (ptrdiff_t item = 0; item < DIM(input, 0); item++)
        for (ptrdiff_t y = 0; y < self->y.output; y++)
            for (ptrdiff_t x = 0; x < self->x.output; x++, best += channels, index += channels) {
                pool_window(self, (const float *)input->data + item * product(input, 1, 4),
                            y * self->y.stride - self->y.before,
                            x * self->x.stride - self->x.before, channels, best, index);
                for (ptrdiff_t c = 0; c < channels; c++)
                    best[c] = best[c] < low ? low : best[c] > high ? high : best[c];
            }
    return TFLK_OK;
}

static const char *measure_unpooled(tflk_site *site, tflk_form *result)
{
    const tflk_tensor *input = INPUT(0);
    if (RANK(input) != 4 || !same_shape(input, INPUT(1)))
        return "the values and the indices need one shape, (batch, height, width, channels)";
    const double height = (double)DIM(input, 1) * site->settings[SIZE_Y];
    const double width = (double)DIM(input, 2) * site->settings[SIZE_X];
    if (height > INT32_MAX || width > INT32_MAX)
        return "the output would be too large";
    *result = (tflk_form){4, {DIM(input, 0), (ptrdiff_t)height, (ptrdiff_t)width, DIM(input, 3)}};
    return NULL;
}

/* Its windows lie side by side. */
static int unpool(tflk_site *site)
{
    const tflk_tensor *input = INPUT(0), *result = OUTPUT(0);
    const int tall = (int)site->settings[SIZE_Y], wide = (int)site->settings[SIZE_X];
    const ptrdiff_t channels = DIM(input, 3), line = product(result, 2, 4);
    const float *value = input->data, *index = INPUT(1)->data;
    memset(result->data, 0, result->bytes);
    for (ptrdiff_t row = 0; row < product(input, 0, 2); row++)
        for (ptrdiff_t x = 0; x < DIM(input, 2); x++) {
            float *window = (float *)result->data + row * tall * line + x * wide * channels;
            for (ptrdiff_t c = 0; c < channels; c++, value++, index++) {
                if (!(*index >= 0 && *index < (float)(tall * wide)))
                    return tflk_fail(site, "an index is outside its window");
                const int cell = (int)*index;
                window[cell / wide * line + cell % wide * channels + c] = *value;
            }
        }
    return TFLK_OK;
}

const tflk_kernel tflk_pool_with_argmax = {
    .ops = "MaxPoolingWithArgmax2D", .state_size = sizeof(state),
    .measure = measure_pooled, .invoke = pool,
};
const tflk_kernel tflk_unpool = {
    .ops = "MaxUnpooling2D", .measure = measure_unpooled, .invoke = unpool,
};
