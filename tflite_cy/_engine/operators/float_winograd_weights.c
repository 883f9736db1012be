/* Transforms and packs the float weights of a Winograd layer. */
#include "float_winograd.h"

/* In a tile's energy, a square under 1e-38 counts as 0. With no greater gain than this, what is
 * missed cannot matter to results that reach 1e-8. A greater gain counts as infinite. */
static const float MOST_GAIN = 1e12f;

#define NEAR ((double)TFE_NEAR_POINT)
#define FAR ((double)TFE_FAR_POINT)
/* The powers of a point, over the product of its distances from the other finite points. */
#define POWERS(point, other)                                                                       \
    {                                                                                              \
        (float)(1 / (2 * point * point * (point * point - other * other))),                        \
            (float)(1 / (2 * point * (point * point - other * other))),                            \
            (float)(1 / (2 * (point * point - other * other))),                                    \
    }
static const float FILTER_TRANSFORMS[2][6][3] = {
    {{1, 0, 0}, {0.5f, 0.5f, 0.5f}, {0.5f, -0.5f, 0.5f}, {0, 0, 1}},
    {{(float)(1 / (NEAR * NEAR * FAR * FAR)), 0, 0},
     POWERS(NEAR, FAR),
     POWERS(-NEAR, FAR),
     POWERS(FAR, NEAR),
     POWERS(-FAR, NEAR),
     {0, 0, 1}},
};

static void combine(float *restrict target, const float *restrict source, ptrdiff_t step,
                    const float factors[3], ptrdiff_t count)
{
    const float a = factors[0], b = factors[1], c = factors[2];
    for (ptrdiff_t at = 0; at < count; at++)
        target[at] = a * source[at] + b * source[step + at] + c * source[2 * step + at];
}

/* An input channel's gain is the largest mean square of the taps that it has for any output. */
static void note_gains(const float *restrict taps, ptrdiff_t inputs, ptrdiff_t width,
                       float *restrict squares, float *gains)
{
    const ptrdiff_t size = inputs * width;
    memset(squares, 0, 4 * (size_t)size);
    for (int tap = 0; tap < 9; tap++, taps += size)
        for (ptrdiff_t at = 0; at < size; at++)
            squares[at] += taps[at] * taps[at];
    for (ptrdiff_t input = 0; input < inputs; input++)
        for (ptrdiff_t at = 0; at < width; at++) {
            const float gain = squares[input * width + at] * (1.0f / 9);
            if (!(gain <= gains[input]))
                gains[input] = gain <= MOST_GAIN ? gain : INFINITY;
        }
}

/* `taps` has room for 9 matrices of the widest panel, and as many again. */
static void pack_group(const tfe_operator *op, const tfe_kernels *kernels, ptrdiff_t group,
                       ptrdiff_t count, float *taps)
{
    const tfe_float_kernels *floats = floats_for(&op->layer, kernels);
    const float(*transform)[3] = FILTER_TRANSFORMS[op->layer.winograd_side == 4];
    const ptrdiff_t inputs = op->layer.inputs, span = op->layer.winograd_side + 2;
    for (ptrdiff_t first = 0, channels; first < count; first += channels) {
        channels = next_group(floats, floats->panel, count - first);
        const ptrdiff_t width = round_up(channels, floats->lanes), size = width * inputs;
        float *spare = taps + 9 * size, *target = weights_of(op, group) + first * inputs;
        tfe_pack_panel(op, kernels, floats, group + first, channels, spare, taps);
        note_gains(taps, inputs, width, spare, op->packed);
        for (ptrdiff_t y = 0; y < span; y++) {
            combine(spare, taps, 3 * size, transform[y], 3 * size);
            for (ptrdiff_t x = 0; x < span; x++)
                combine(target + (y * span + x) * round_up(count, floats->lanes) * inputs, spare,
                        size, transform[x], size);
        }
    }
}

bool tfe_pack_float_winograd(tfe_operator *op, const tfe_kernels *kernels)
{
    const tfe_layer *layer = &op->layer;
    const tfe_float_kernels *floats = floats_for(layer, kernels);
    const ptrdiff_t most = (floats->panel + floats->lanes) * layer->inputs;
    const double each_input =
        (double)elements_of(layer) * (double)round_up(layer->outputs, floats->lanes) + 1;
    const bool has_block = tfe_begin_float_packing(op, each_input * (double)layer->inputs + 16);
    float *taps = has_block ? tfcy_allocate(4 * 2 * 9 * (size_t)most) : NULL;
    if (!taps)
        return false;
    for (ptrdiff_t group = 0, count; group < layer->outputs; group += count) {
        count = next_group(floats, GROUP, layer->outputs - group);
        pack_group(op, kernels, group, count, taps);
    }
    tfcy_release(taps);
    op->kind = TFE_FLOAT_WINOGRAD;
    return true;
}
