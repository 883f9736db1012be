/* How the float weights of a Winograd layer are packed. */
#ifndef TFE_FLOAT_WINOGRAD_H
#define TFE_FLOAT_WINOGRAD_H

#include "float_layer.h"

/* The output channels whose sums are made together, as `next_group` cuts them. */
enum { GROUP = 64 };

static inline const tfe_float_kernels *floats_for(const tfe_layer *layer,
                                                  const tfe_kernels *kernels)
{
    return floats_within(kernels, smaller(layer->inputs, layer->outputs));
}

static inline ptrdiff_t elements_of(const tfe_layer *layer)
{
    return (layer->winograd_side + 2) * (layer->winograd_side + 2);
}

/* The packed block has a gain for each input channel, and then each group's matrix for each
 * element of a tile. */
static inline float *weights_of(const tfe_operator *op, ptrdiff_t channel)
{
    const tfe_layer *layer = &op->layer;
    return (float *)op->packed + round_up(layer->inputs, 16)
        + channel * elements_of(layer) * layer->inputs;
}

#endif
