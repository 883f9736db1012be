/* What the kernels for float convolutions, plain or transposed, all ask of a node. */
#ifndef TFLK_FLOAT_CONV_H
#define TFLK_FLOAT_CONV_H

#include "kernel.h"

typedef struct {
    tflk_window y, x;
    int padding;
    float low, high;
    ptrdiff_t inputs, outputs; /* Channels. */
} tflk_float_layer;

static inline tflk_tensor *input_of(tflk_site *site)
{
    return INPUT(IS_OP("TRANSPOSE_CONV") ? 2 : 0);
}

static inline tflk_tensor *bias_of(tflk_site *site)
{
    return INPUT(IS_OP("TRANSPOSE_CONV") ? 3 : 2);
}

/* For `matches`. settings[0] says whether the weights and the bias are constants, or widened from
 * them. The next three are the input's declared height, width and channels, since it may have been
 * resized already. */
static inline bool read_float_layer(tflk_site *site, tflk_float_layer *layer)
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
    *layer = (tflk_float_layer){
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
static inline const char *check_float_layer(tflk_site *site, const tflk_float_layer *layer)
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
static inline int size_empty_output(tflk_site *site, const tflk_float_layer *layer)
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

#endif
