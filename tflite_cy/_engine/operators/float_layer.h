/* What the operators of floats share. */
#ifndef TFE_FLOAT_LAYER_H
#define TFE_FLOAT_LAYER_H

#include "layer.h"

static inline ptrdiff_t weights_per_channel(const tfe_operator *op)
{
    return op->y.size * op->x.size * op->layer.inputs;
}

/* The widest kernels whose vectors have no more lanes than this, or else the narrowest. */
static inline const tfe_float_kernels *floats_within(const tfe_kernels *kernels, ptrdiff_t lanes)
{
    const tfe_float_kernels *floats = kernels->floats;
    while (floats->lanes > lanes && floats->narrower)
        floats = floats->narrower;
    return floats;
}

/* How many channels to take next, if so many are `wanted`, in whole panels, and so many are left. A
 * single vector would be slow by itself, so it joins the panel before it. */
static inline ptrdiff_t next_group(const tfe_float_kernels *floats, ptrdiff_t wanted,
                                   ptrdiff_t left)
{
    return left <= wanted + floats->lanes ? left : wanted;
}

/* float_layer.c */

/* Give the operator a block of so many floats, all zeros. NULL if there is no memory. */
float *tfe_begin_float_packing(tfe_operator *, double count);
/* Copy some of a layer's weights, as single floats. */
void tfe_read_floats(const tfe_operator *, const tfe_kernels *, ptrdiff_t first, ptrdiff_t count,
                     float *target);
/* Put the weights of a convolution's channels in the order of `tfe_float_product`. `spare` has room
 * for the weights of one vector of channels. */
void tfe_pack_panel(const tfe_operator *, const tfe_kernels *, const tfe_float_kernels *,
                    ptrdiff_t first, ptrdiff_t channels, float *spare, float *target);
/* Have the threads share the channels, in whole units, if there is enough work. */
void tfe_choose_float_parts(tfe_step *, const tfe_float_kernels *, ptrdiff_t unit, double work);
/* Give the table the offset of each window in a strip's band. It gives false if there is no memory.
 * The table starts with `head` bytes of the operator's own. */
bool tfe_list_windows(tfe_step *, ptrdiff_t head);
/* List the spans of a window in a band, and give their number, which is at most that of its taps.
 */
ptrdiff_t tfe_list_spans(const tfe_step *, const uint8_t *band, const int32_t *offsets, tfe_span *);

/* float_filter.c */

/* Cut an operator that slides a `tfe_float_filter` into strips of about so many pixels. `step` is
 * the one that runs the tiles: the filter itself, or the one that it feeds. */
void tfe_choose_filter_strips(tfe_step *step, const tfe_step *filter, ptrdiff_t pixels,
                              double work);
/* The rows of the result in a tile of such a step. */
tfe_block tfe_filter_block(const tfe_step *filter, tfe_tile);
/* Run a depthwise layer on a tile, up to its tail. */
void tfe_run_depthwise(const tfe_step *, tfe_tile, tfe_block);

/* float_winograd_weights.c */

/* Pack a convolution for Winograd, and change its kind. It gives false if there is no memory. */
bool tfe_pack_float_winograd(tfe_operator *, const tfe_kernels *);

#endif
