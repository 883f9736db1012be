/* A 3x3 convolution of floats, with stride 1, by Winograd's algorithm.
 *
 * F(4x4, 3x3) takes 36 products for 16 outputs, in place of 144, and F(2x2, 3x3) takes 16 for 4.
 * But each output then has a rounding error from every input of its tile. One large input can drown
 * its neighbours, and a NaN or an infinity spreads over the tile.
 *
 * So each run estimates its error, from the largest energy of a tile. If that is too much for the
 * size of an image's results, the image is done again by the direct kernel. Both measures are
 * maxima over the image, so the verdict does not depend on how threads share it. */
#include "float_layer.h"

/* The most that a result may be off, as a share of the largest. */
static const float TOLERANCE = 1e-5f;
/* A square under 1e-38 counts as 0. With no gain over the first of these, what is missed in that
 * way cannot matter to results that reach the second. */
static const float MOST_GAIN = 1e12f, LEAST_REACH = 1e-8f;
/* Each weight is shared among a batch of tiles, which is a strip unless a line has too many. */
enum { FEW_TILES = 24, USUAL_TILES = 60, MOST_TILES = 96 };
/* The scratch starts with the transformed inputs, and has the sums at this place. A repair has its
 * band and a panel of weights there instead. */
enum { SUMS };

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

/* The largest error to expect. It grows as the root of the number of terms in a sum. The sums
 * themselves tell their terms' size, unless those cancel, which the inputs' energy then shows. The
 * factors are from trials, and tests/engine/test_float_accuracy.py has the worst cases. */
static float error_of(const tfe_layer *layer, tfe_extremes met)
{
    const float terms = (float)layer->inputs + 16;
    const float by_sums = (layer->winograd_side == 4 ? 4e-8f : 12e-8f) * sqrtf(met.sums_energy);
    return sqrtf(terms) * fmaxf(by_sums, 12e-8f * sqrtf(met.input_energy));
}

static const tfe_float_kernels *floats_for(const tfe_layer *layer, const tfe_kernels *kernels)
{
    return floats_within(kernels, smaller(layer->inputs, layer->outputs));
}

static ptrdiff_t elements_of(const tfe_layer *layer)
{
    return (layer->winograd_side + 2) * (layer->winograd_side + 2);
}

/* The packed block has a gain for each input channel, and then each panel's matrices. */
static float *weights_of(const tfe_operator *op, ptrdiff_t channel)
{
    const tfe_layer *layer = &op->layer;
    return (float *)op->packed + round_up(layer->inputs, 16)
        + channel * elements_of(layer) * layer->inputs;
}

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

bool tfe_pack_float_winograd(tfe_operator *op, const tfe_kernels *kernels)
{
    const tfe_layer *layer = &op->layer;
    const tfe_float_kernels *floats = floats_for(layer, kernels);
    const ptrdiff_t inputs = layer->inputs, span = layer->winograd_side + 2;
    const ptrdiff_t most = (floats->panel + floats->lanes) * inputs;
    const double count = (double)(span * span * inputs) * (double)(layer->outputs + floats->lanes);
    float *gains = tfe_begin_float_packing(op, count + (double)inputs + 16);
    float *taps = gains ? tfcy_allocate(4 * 2 * 9 * (size_t)most) : NULL;
    if (!taps)
        return false;
    float *spare = taps + 9 * most;
    const float(*transform)[3] = FILTER_TRANSFORMS[layer->winograd_side == 4];
    for (ptrdiff_t first = 0, channels; first < layer->outputs; first += channels) {
        channels = next_group(floats, floats->panel, layer->outputs - first);
        const ptrdiff_t width = round_up(channels, floats->lanes), size = width * inputs;
        tfe_pack_panel(op, kernels, floats, first, channels, spare, taps);
        note_gains(taps, inputs, width, spare, gains);
        float *target = weights_of(op, first);
        for (ptrdiff_t y = 0; y < span; y++) {
            combine(spare, taps, 3 * size, transform[y], 3 * size);
            for (ptrdiff_t x = 0; x < span; x++, target += size)
                combine(target, spare, size, transform[x], size);
        }
    }
    tfcy_release(taps);
    op->kind = TFE_FLOAT_WINOGRAD;
    return true;
}

/* Where a batch's transformed tiles are. The inputs have a matrix for each element of a tile. */
typedef struct {
    const tfe_float_kernels *floats;
    ptrdiff_t side, elements, across, tiles, input_stride, matrix_stride, sums_width, sums_stride;
} layout;

static layout layout_of(const tfe_step *step)
{
    const tfe_layer *layer = &step->op->layer;
    layout at = {.floats = floats_for(layer, step->kernels), .side = layer->winograd_side};
    const ptrdiff_t lanes = at.floats->lanes, panel = at.floats->panel;
    at.elements = elements_of(layer), at.across = divide_up(step->x.output, at.side);
    at.tiles = smaller(step->strip / at.side * at.across, MOST_TILES);
    at.input_stride = spread(4 * round_up(layer->inputs, lanes));
    at.sums_width = 4 * (panel + (round_up(layer->outputs, lanes) % panel == lanes ? lanes : 0));
    /* An odd number of cache lines apart, they do not compete for places in the cache. */
    at.matrix_stride = round_up(at.tiles * at.input_stride, 128) + 64;
    at.sums_stride = round_up(at.elements * at.sums_width, 128) + 64;
    return at;
}

/* The table has a line of zeros, then what each tile of the step has met, and then the windows for
 * a repair. */
static tfe_extremes *extremes_of(const tfe_step *step, ptrdiff_t image)
{
    return (tfe_extremes *)((float *)step->table + step->x.input * whole_input(step, 0)->channels)
        + image * step->strips * step->parts;
}

static const char *reshape(tfe_step *step)
{
    const tfe_layer *layer = &step->op->layer;
    if (last_of(&step->input) != layer->inputs)
        return TFE_WRONG_CHANNELS;
    TFE_TRY(tfe_fit_windows(step, layer->outputs));
    const ptrdiff_t side = layer->winograd_side, across = divide_up(step->x.output, side);
    const double work = 5.0 * (double)step->output->rows * (double)(layer->inputs * layer->outputs);
    const ptrdiff_t all_tiles = step->input.dims[0] * across * divide_up(step->y.output, side);
    /* A part repeats the input transform, so parts come only where strips would be too short. */
    if (all_tiles < FEW_TILES * step->threads && layer->outputs >= 3 * all_tiles)
        tfe_choose_float_parts(step, floats_for(layer, step->kernels), work);
    tfe_choose_strips(step, step->input.dims[0], step->y.output,
                      larger(USUAL_TILES / across, 1) * side, side, work);
    const layout at = layout_of(step);
    step->band = (tfe_band){.phases = 1, .pixel_bytes = 4 * layer->inputs};
    tfe_need_band(step, span_of(step->x, step->x.output), span_of(step->y, step->strip));
    tfe_need_scratch(step,
                     fmax((double)at.elements * (double)at.matrix_stride - step->own_bytes, 0));
    const ptrdiff_t most_channels = at.floats->panel + 2 * at.floats->lanes;
    step->places[SUMS] = tfe_need_scratch(
        step, (double)larger(at.tiles * at.sums_stride, 4 * 9 * layer->inputs * most_channels));
    tfe_need_blocks(step, step->strip * step->x.output);
    const ptrdiff_t head = 4 * step->x.input * whole_input(step, 0)->channels
        + step->groups * step->strips * step->parts * (ptrdiff_t)sizeof(tfe_extremes);
    return tfe_list_windows(step, head) ? NULL : TFE_NO_MEMORY;
}

static tfe_block open_strip(const tfe_step *step, tfe_tile tile, tfe_scratch scratch)
{
    const tfe_block block = {.row = (tile.group * step->length + tile.first) * step->x.output,
                             .rows = tile.count * step->x.output,
                             .channel = tile.channel,
                             .channels = tile.channels};
    return tfe_open_block(step, block, 1, scratch);
}

/* Some of a strip's tiles, counted along its lines. */
typedef struct {
    ptrdiff_t first, end;
} batch;

/* The input is one piece of a value, and is read where it lies. */
static void transform_inputs(const tfe_step *step, const layout *at, tfe_tile strip, batch tiles,
                             uint8_t *scratch, tfe_extremes *met)
{
    const tfe_axis y = step->y, x = step->x;
    const tfe_tensor *input = whole_input(step, 0);
    tfe_float_tiles job = {.side = at->side,
                           .channels = step->op->layer.inputs,
                           .pixel_stride = 4 * input->channels,
                           .tile_stride = at->input_stride,
                           .element_stride = at->matrix_stride,
                           .end = 4 * input->channels * x.input,
                           .gains = step->op->packed};
    const uint8_t *image =
        input->data + strip.group * y.input * job.end + 4 * step->op->inputs->pieces->first;
    for (ptrdiff_t next = tiles.first; next < tiles.end; next += job.tiles) {
        const ptrdiff_t top = strip.first + next / at->across * at->side - y.before,
                        column = next % at->across;
        for (ptrdiff_t line = top; line < top + at->side + 2; line++)
            job.lines[line - top] =
                line < 0 || line >= y.input ? step->table : image + line * job.end;
        job.tiles = smaller(at->across - column, tiles.end - next);
        job.start = (column * at->side - x.before) * job.pixel_stride;
        job.transformed = scratch + (next - tiles.first) * job.tile_stride;
        at->floats->winograd_input(&job, met);
    }
}

/* One matrix product for each element of a tile. */
static void multiply(const tfe_step *step, const layout *at, ptrdiff_t tiles, ptrdiff_t channel,
                     ptrdiff_t channels, uint8_t *scratch)
{
    static const float zeros[128];
    int32_t offsets[MOST_TILES];
    for (ptrdiff_t tile = 0; tile < tiles; tile++)
        offsets[tile] = (int32_t)(tile * at->input_stride);
    const tfe_layer *layer = &step->op->layer;
    const ptrdiff_t size = round_up(channels, at->floats->lanes) * layer->inputs;
    tfe_span span = {scratch, offsets, layer->inputs};
    tfe_float_product job = {.spans = &span,
                             .span_count = 1,
                             .rows = tiles,
                             .channels = channels,
                             .weights = weights_of(step->op, channel),
                             .ahead = 4 * size,
                             .biases = zeros,
                             .low = -INFINITY,
                             .high = INFINITY,
                             .output = scratch + step->places[SUMS],
                             .stride = at->sums_stride};
    for (ptrdiff_t element = at->elements; element--;) {
        at->floats->product(&job);
        span.start += at->matrix_stride, job.weights += size, job.output += at->sums_width;
    }
}

/* `panel` has the channels whose sums are ready. */
static void transform_outputs(const tfe_step *step, const layout *at, batch tiles, tfe_block panel,
                              uint8_t *scratch, tfe_extremes *met)
{
    const tfe_layer *layer = &step->op->layer;
    const ptrdiff_t pixels = step->x.output;
    tfe_float_tiles job = {.side = at->side,
                           .channels = panel.channels,
                           .pixel_stride = panel.stride,
                           .line_stride = pixels * panel.stride,
                           .tile_stride = at->sums_stride,
                           .element_stride = at->sums_width,
                           .biases = (const float *)layer->biases + panel.channel,
                           .low = layer->low,
                           .high = layer->high};
    for (ptrdiff_t next = tiles.first; next < tiles.end; next += job.tiles) {
        const ptrdiff_t line = next / at->across, column = next % at->across;
        job.tiles = smaller(at->across - column, tiles.end - next);
        job.image = panel.data + at->side * (line * job.line_stride + column * job.pixel_stride);
        job.transformed = scratch + step->places[SUMS] + (next - tiles.first) * job.tile_stride;
        job.height = panel.rows / pixels - line * at->side, job.width = pixels - column * at->side;
        at->floats->winograd_output(&job, met);
    }
}

static void run(const tfe_step *step, tfe_tile tile, tfe_scratch scratch)
{
    const layout at = layout_of(step);
    const tfe_block block = open_strip(step, tile, scratch);
    const ptrdiff_t count = divide_up(tile.count, at.side) * at.across;
    const ptrdiff_t size = round_up(divide_up(count, divide_up(count, MOST_TILES)), 6);
    tfe_extremes met = {0, 0, INFINITY, -INFINITY};
    for (ptrdiff_t first = 0; first < count; first += size) {
        const batch tiles = {first, smaller(first + size, count)};
        transform_inputs(step, &at, tile, tiles, scratch.own, &met);
        for (tfe_block panel = block; panel.channel < block.channel + block.channels;
             panel.channel += panel.channels, panel.data += 4 * panel.channels) {
            panel.channels = next_group(at.floats, at.floats->panel,
                                        block.channel + block.channels - panel.channel);
            multiply(step, &at, tiles.end - first, panel.channel, panel.channels, scratch.own);
            transform_outputs(step, &at, tiles, panel, scratch.own, &met);
        }
    }
    const ptrdiff_t number = tile.first / step->strip * step->parts + tile.channel / step->part;
    extremes_of(step, tile.group)[number] = met;
    tfe_close_block(step, block, block.data, scratch);
}

/* The size of the largest result. An activation in the tail may cut off the negative ones. */
static float reach_of(const tfe_operator *op, float least, float greatest)
{
    const tfe_stage_kind next = op->stages ? op->tail->kind : TFE_ADD;
    const bool is_cut = next == TFE_SILU || next == TFE_HARD_SWISH;
    return fmaxf(fminf(greatest, op->layer.high), is_cut ? 0 : -fmaxf(least, op->layer.low));
}

static bool is_accurate(const tfe_step *step, ptrdiff_t image)
{
    const tfe_extremes *each = extremes_of(step, image);
    tfe_extremes all = *each;
    for (ptrdiff_t at = 1; at < step->strips * step->parts; at++)
        all = (tfe_extremes){fmaxf(all.input_energy, each[at].input_energy),
                             fmaxf(all.sums_energy, each[at].sums_energy),
                             fminf(all.least, each[at].least),
                             fmaxf(all.greatest, each[at].greatest)};
    const float reach = reach_of(step->op, all.least, all.greatest);
    return reach >= LEAST_REACH && reach < INFINITY
        && error_of(&step->op->layer, all) <= TOLERANCE * reach;
}

static bool needs_repair(const tfe_step *step)
{
    for (ptrdiff_t image = 0; image < step->groups; image++)
        if (!is_accurate(step, image))
            return true;
    return false;
}

/* The direct kernel's weights are packed on the way, so they take no memory of their own. */
static void repair(const tfe_step *step, tfe_tile tile, tfe_scratch scratch)
{
    if (is_accurate(step, tile.group))
        return;
    const tfe_layer *layer = &step->op->layer;
    const tfe_float_kernels *floats = floats_for(layer, step->kernels);
    const tfe_block block = open_strip(step, tile, scratch);
    tfe_fill_band(step, tile.group, tile.first, tile.count + 2, 0, scratch.own);
    float *spare = (float *)(scratch.own + step->places[SUMS]);
    float *weights = spare + 9 * layer->inputs * floats->lanes;
    const int32_t *offsets = (const int32_t *)extremes_of(step, step->groups);
    tfe_span spans[9];
    tfe_float_product job = {.spans = spans,
                             .span_count = tfe_list_spans(step, scratch.own, offsets, spans),
                             .rows = block.rows,
                             .weights = weights,
                             .low = layer->low,
                             .high = layer->high,
                             .stride = block.stride};
    for (ptrdiff_t at = 0; at < block.channels; at += job.channels) {
        job.channels = next_group(floats, floats->panel, block.channels - at);
        job.biases = (const float *)layer->biases + block.channel + at;
        job.output = block.data + 4 * at;
        tfe_pack_panel(step->op, step->kernels, floats, block.channel + at, job.channels, spare,
                       weights);
        floats->product(&job);
    }
    tfe_close_block(step, block, block.data, scratch);
}

const tfe_methods tfe_float_winograd = {
    .reshape = reshape, .run = run, .needs_repair = needs_repair, .repair = repair};
