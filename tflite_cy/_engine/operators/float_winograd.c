/* A 3x3 convolution of floats, with stride 1, by Winograd's algorithm.
 *
 * F(4x4, 3x3) takes 36 products for 16 outputs, in place of 144, and F(2x2, 3x3) takes 16 for 4.
 * But each output then has a rounding error from every input of its tile. One large input can drown
 * its neighbours, and a NaN or an infinity spreads over the tile.
 *
 * So each run estimates its error, from the largest energy of a tile. If that is too much for the
 * size of an image's results, the image is done again by the direct kernel. Both measures are
 * maxima over the image, so the verdict does not depend on how threads share it. */
#include "float_winograd.h"

/* The most that a result may be off, as a share of the largest. */
static const float TOLERANCE = 1e-5f;
/* Smaller results are always repaired. float_winograd_weights.c says why. */
static const float LEAST_REACH = 1e-8f;
/* Each weight is shared among a batch of tiles, which is a strip unless a line has too many. */
enum { FEW_TILES = 24, USUAL_TILES = 48, MOST_TILES = 96 };
/* The scratch starts with the transformed inputs, and has the sums at this place. A repair has its
 * band and a panel of weights there instead. */
enum { SUMS };

/* The largest error to expect. It grows as the root of the number of terms in a sum. The sums
 * themselves tell their terms' size, unless those cancel, which the inputs' energy then shows. The
 * factors are from trials, and tests/engine/test_float_accuracy.py has the worst cases. */
static float error_of(const tfe_layer *layer, tfe_extremes met)
{
    const float terms = (float)layer->inputs + 16;
    const float by_sums = (layer->winograd_side == 4 ? 4e-8f : 12e-8f) * sqrtf(met.sums_energy);
    return sqrtf(terms) * fmaxf(by_sums, 12e-8f * sqrtf(met.input_energy));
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
    const ptrdiff_t lanes = at.floats->lanes;
    at.elements = elements_of(layer), at.across = divide_up(step->x.output, at.side);
    at.tiles = smaller(step->strip / at.side * at.across, MOST_TILES);
    at.input_stride = spread(4 * round_up(layer->inputs, lanes));
    at.sums_width = 4 * smaller(round_up(layer->outputs, lanes), GROUP + 16);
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
    TFE_TRY(tfe_fit_convolution(step));
    const ptrdiff_t side = layer->winograd_side, across = divide_up(step->x.output, side);
    const double work = 5.0 * (double)step->output->rows * (double)(layer->inputs * layer->outputs);
    const ptrdiff_t all_tiles = step->input.dims[0] * across * divide_up(step->y.output, side);
    /* A part repeats the input transform, so parts come only where strips would be too short. */
    if (all_tiles < FEW_TILES * step->threads && layer->outputs >= 3 * all_tiles)
        tfe_choose_float_parts(step, floats_for(layer, step->kernels), GROUP, work);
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

/* `group` has the channels whose sums are ready. */
static void transform_outputs(const tfe_step *step, const layout *at, batch tiles, tfe_block group,
                              uint8_t *scratch, tfe_extremes *met)
{
    const tfe_layer *layer = &step->op->layer;
    const ptrdiff_t pixels = step->x.output;
    tfe_float_tiles job = {.side = at->side,
                           .channels = group.channels,
                           .pixel_stride = group.stride,
                           .line_stride = pixels * group.stride,
                           .tile_stride = at->sums_stride,
                           .element_stride = at->sums_width,
                           .biases = (const float *)layer->biases + group.channel,
                           .low = layer->low,
                           .high = layer->high};
    for (ptrdiff_t next = tiles.first; next < tiles.end; next += job.tiles) {
        const ptrdiff_t line = next / at->across, column = next % at->across;
        job.tiles = smaller(at->across - column, tiles.end - next);
        job.image = group.data + at->side * (line * job.line_stride + column * job.pixel_stride);
        job.transformed = scratch + step->places[SUMS] + (next - tiles.first) * job.tile_stride;
        job.height = group.rows / pixels - line * at->side, job.width = pixels - column * at->side;
        at->floats->winograd_output(&job, met);
    }
}

static void run(const tfe_step *step, tfe_tile tile, tfe_scratch scratch)
{
    const layout at = layout_of(step);
    const tfe_block block = tfe_open_block(step, lines_of(step, tile), 1, scratch);
    const ptrdiff_t count = divide_up(tile.count, at.side) * at.across;
    const ptrdiff_t size = round_up(divide_up(count, divide_up(count, MOST_TILES)), 6);
    tfe_extremes met = {0, 0, INFINITY, -INFINITY};
    for (ptrdiff_t first = 0; first < count; first += size) {
        const batch tiles = {first, smaller(first + size, count)};
        transform_inputs(step, &at, tile, tiles, scratch.own, &met);
        for (tfe_block group = block; group.channel < block.channel + block.channels;
             group.channel += group.channels, group.data += 4 * group.channels) {
            group.channels =
                next_group(at.floats, GROUP, block.channel + block.channels - group.channel);
            multiply(step, &at, tiles.end - first, group.channel, group.channels, scratch.own);
            transform_outputs(step, &at, tiles, group, scratch.own, &met);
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
    const tfe_block block = tfe_open_block(step, lines_of(step, tile), 1, scratch);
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
