/* CONV_2D and FULLY_CONNECTED of floats, as matrix products.
 *
 * The rows come from a band, or for a pointwise layer from where they lie. If a depthwise layer
 * feeds this one, they are made tile by tile, and never leave the cache. */
#include "float_layer.h"

/* A batch of rows stays in the second cache for its tail, and so does a group of panels, which all
 * of the batch meets before the next. */
enum { BATCH_BYTES = 128 << 10, LEAST_ROWS = 96, GROUP_BYTES = 128 << 10 };
/* Batches are multiples of this, so that the kernels' tiles of 4, 6 or 8 rows leave none over. */
enum { ROW_UNIT = 24 };
enum { INPUT, SPANS };

/* A vector that is half empty is no quicker than a narrower one. */
static const tfe_float_kernels *floats_for(const tfe_operator *op, const tfe_kernels *kernels)
{
    return op->layer.is_thin ? kernels->floats : floats_within(kernels, 2 * op->layer.outputs - 1);
}

static bool pack(tfe_operator *op, const tfe_kernels *kernels)
{
    if (op->layer.winograd_side)
        return tfe_pack_float_winograd(op, kernels);
    const tfe_float_kernels *floats = floats_for(op, kernels);
    const ptrdiff_t outputs = op->layer.outputs, depth = weights_per_channel(op);
    const ptrdiff_t width = op->layer.is_thin ? outputs : round_up(outputs, floats->lanes);
    float *packed = tfe_begin_float_packing(op, (double)width * (double)depth);
    if (packed && op->layer.is_thin) {
        tfe_read_floats(op, kernels, 0, outputs * depth, packed);
        return true;
    }
    float *spare = packed ? tfcy_allocate(4 * (size_t)(floats->lanes * depth)) : NULL;
    for (ptrdiff_t first = 0, channels; spare && first < outputs; first += channels) {
        channels = next_group(floats, floats->panel, outputs - first);
        tfe_pack_panel(op, kernels, floats, first, channels, spare, packed + first * depth);
    }
    tfcy_release(spare);
    return spare != NULL;
}

static ptrdiff_t batch_rows(const tfe_operator *op)
{
    const tfe_layer *layer = &op->layer;
    const ptrdiff_t row_bytes = 4 * (layer->inputs * op->y.stride * op->x.stride + layer->outputs);
    return round_up(larger(BATCH_BYTES / row_bytes, LEAST_ROWS), ROW_UNIT);
}

/* Whether a stage adds whole rows of one value, perhaps with zeros after them. */
static bool is_residual(const tfe_step *step, const tfe_stage *stage)
{
    const tfe_piece *pieces = stage->operand.pieces;
    return stage->kind == TFE_ADD && step->operands[0].rows == step->output->rows
        && stage->arithmetic.factors[0] == 1 && stage->arithmetic.factors[1] == 1
        && pieces[0].first >= 0
        && (stage->operand.count == 1 || (stage->operand.count == 2 && pieces[1].first < 0));
}

/* The kernel can do a residual ADD, and then a PRELU, while the sums are in its registers. */
static int count_own_stages(const tfe_step *step)
{
    const tfe_operator *op = step->op;
    if (!op->stages || op->layer.is_thin)
        return 0;
    const bool is_unlimited = op->layer.low == -INFINITY && op->layer.high == INFINITY;
    const int next = is_unlimited && is_residual(step, op->tail);
    return next
        + (next < op->stages && op->tail[next].kind == TFE_PRELU && step->operands[next].rows == 1
           && !op->tail[next].operand.pieces->of);
}

/* The depthwise kernel writes down the rows. A power of two apart, they would compete for the same
 * places in the cache. */
static ptrdiff_t fed_stride(const tfe_step *step)
{
    const ptrdiff_t bytes = 4 * step->op->layer.inputs;
    return bytes % 256 ? bytes : bytes + 64;
}

/* Give the table the offsets of so many rows in each piece of the input. */
static const char *list_rows(tfe_step *step, ptrdiff_t rows)
{
    const tfe_source source = step->op->inputs[0];
    tfe_need_blocks(step, rows);
    if ((double)rows * source.count > TFE_MAX_BYTES / 4
        || !tfe_need_table(step, 4 * rows * source.count))
        return TFE_NO_MEMORY;
    int32_t *offsets = step->table;
    for (const tfe_piece *piece = source.pieces; piece < source.pieces + source.count; piece++) {
        const ptrdiff_t stride =
            step->feeder ? fed_stride(step) : 4 * step->tensors[piece->value].channels;
        for (ptrdiff_t row = 0; row < rows; row++)
            *offsets++ = (int32_t)(row * stride);
    }
    return NULL;
}

static const char *cut_fed_rows(tfe_step *step, double work)
{
    const tfe_step *feeder = step->feeder;
    tfe_choose_filter_strips(step, feeder, batch_rows(step->op), work);
    const ptrdiff_t rows = tfe_filter_block(feeder, (tfe_tile){.count = step->strip}).rows;
    const double bytes = (double)rows * (double)fed_stride(step);
    step->places[INPUT] = tfe_need_scratch(step, bytes);
    TFE_TRY(list_rows(step, rows));
    /* The feeder's tail needs room for its operands too. */
    step->block_bytes = fmax(step->block_bytes, 64 * ceil(bytes / 64));
    return NULL;
}

static const char *cut_lines(tfe_step *step, double work)
{
    /* A window that is one pixel wide reads only the first phase, so the rest is not copied. */
    step->band = (tfe_band){.phases = step->x.size == 1 ? step->x.stride : 1,
                            .pixel_bytes = 4 * step->op->layer.inputs};
    const ptrdiff_t lines =
        larger(batch_rows(step->op) / step->x.output, 2 * span_of(step->y, 1) / step->y.stride);
    tfe_choose_strips(step, step->input.dims[0], step->y.output, lines, 1, work);
    step->places[INPUT] =
        tfe_need_band(step, span_of(step->x, step->x.output), span_of(step->y, step->strip));
    tfe_need_blocks(step, step->strip * step->x.output);
    return tfe_list_windows(step, 0) ? NULL : TFE_NO_MEMORY;
}

static const char *reshape(tfe_step *step)
{
    const tfe_operator *op = step->op;
    const tfe_layer *layer = &op->layer;
    TFE_TRY(tfe_fit_convolution(step));
    TFE_TRY(tfe_fit_tail(step));
    step->first_stage = count_own_stages(step);
    const ptrdiff_t rows = step->output->rows;
    const ptrdiff_t spans = larger(op->y.size * op->x.size, op->inputs->count);
    step->places[SPANS] = tfe_need_scratch(step, (double)spans * sizeof(tfe_span));
    const double work = 1.5 * (double)larger(rows, 4) * (double)round_up(layer->outputs, 4)
        * (double)(weights_per_channel(op) + 8);
    if (step->feeder)
        return cut_fed_rows(step, work);
    if (!is_pointwise(op))
        tfe_stand_line_up(step);
    const tfe_float_kernels *floats = floats_for(op, step->kernels);
    /* The weights may be more to read than the input, or the lines too few to share. */
    const bool has_few_lines = !is_pointwise(op) && rows / step->x.output < step->threads;
    if ((layer->outputs >= 3 * rows || has_few_lines) && !layer->is_thin)
        tfe_choose_float_parts(step, floats, floats->panel, work);
    if (!is_pointwise(op))
        return cut_lines(step, work);
    tfe_choose_strips(step, 1, rows, batch_rows(op), rows > LEAST_ROWS ? ROW_UNIT : 6, work);
    return list_rows(step, step->strip);
}

/* Where a piece's first channel is in a row. */
static const uint8_t *start_of(const tfe_step *step, const tfe_piece *piece, ptrdiff_t row)
{
    const tfe_tensor *tensor = &step->tensors[piece->value];
    return tensor->data + 4 * (row * tensor->channels + piece->first);
}

static ptrdiff_t length_of(const tfe_step *step, const tfe_piece *piece)
{
    return piece->of ? piece->count : step->tensors[piece->value].channels;
}

/* Get a tile's rows ready, list their spans in the job, and give the tile's block. */
static tfe_block find_rows(const tfe_step *step, tfe_tile tile, tfe_scratch scratch,
                           tfe_float_product *job)
{
    tfe_span *spans = (tfe_span *)(scratch.own + step->places[SPANS]);
    uint8_t *input = scratch.own + step->places[INPUT];
    const int32_t *offsets = step->table;
    job->spans = spans;
    if (step->feeder) {
        tfe_block fed = tfe_filter_block(step->feeder, tile);
        fed.data = input, fed.stride = fed_stride(step);
        tfe_run_depthwise(step->feeder, tile, fed);
        tfe_apply_tail(step->feeder, fed, input, scratch);
        spans[job->span_count++] = (tfe_span){input, offsets, fed.channels};
        return fed;
    }
    if (is_pointwise(step->op)) {
        const tfe_source source = step->op->inputs[0];
        for (const tfe_piece *piece = source.pieces; piece < source.pieces + source.count;
             piece++, offsets += step->strip)
            spans[job->span_count++] =
                (tfe_span){start_of(step, piece, tile.first), offsets, length_of(step, piece)};
        return (tfe_block){.row = tile.first, .rows = tile.count};
    }
    tfe_fill_band(step, tile.group, tile.first * step->y.stride, span_of(step->y, tile.count), 0,
                  input);
    job->span_count = tfe_list_spans(step, input, offsets, spans);
    return lines_of(step, tile);
}

/* Give the job the stages that `count_own_stages` found, for a block that starts here. */
static void add_own_stages(const tfe_step *step, ptrdiff_t row, ptrdiff_t channel,
                           tfe_float_product *job)
{
    for (const tfe_stage *stage = step->op->tail; stage < step->op->tail + step->first_stage;
         stage++) {
        if (stage->kind == TFE_PRELU) {
            job->slopes = (const float *)start_of(step, stage->operand.pieces, 0) + channel;
            continue;
        }
        const tfe_piece *piece = stage->operand.pieces;
        job->residual_channels = smaller(length_of(step, piece) - channel, job->channels);
        job->residual =
            job->residual_channels > 0 ? start_of(step, piece, row) + 4 * channel : NULL;
        job->residual_stride = 4 * step->tensors[piece->value].channels;
        job->low = stage->arithmetic.low, job->high = stage->arithmetic.high;
    }
}

static void multiply(const tfe_step *step, tfe_float_product *job, tfe_block block)
{
    const tfe_operator *op = step->op;
    const tfe_float_kernels *floats = floats_for(op, step->kernels);
    const ptrdiff_t group = round_up(GROUP_BYTES / 4 / weights_per_channel(op) + 1, floats->panel);
    job->rows = block.rows, job->stride = block.stride;
    for (ptrdiff_t at = 0; at < block.channels; at += job->channels) {
        const ptrdiff_t channel = block.channel + at;
        job->channels =
            op->layer.is_thin ? block.channels : next_group(floats, group, block.channels - at);
        job->weights = (const float *)op->packed + channel * weights_per_channel(op);
        job->biases = (const float *)op->layer.biases + channel;
        job->output = block.data + 4 * at;
        add_own_stages(step, block.row, channel, job);
        (op->layer.is_thin ? floats->thin_product : floats->product)(job);
    }
}

static void run(const tfe_step *step, tfe_tile tile, tfe_scratch scratch)
{
    const tfe_layer *layer = &step->op->layer;
    tfe_float_product job = {.ahead = 1024, .low = layer->low, .high = layer->high};
    tfe_span *spans = (tfe_span *)(scratch.own + step->places[SPANS]);
    const tfe_block all = find_rows(step, tile, scratch, &job);
    const ptrdiff_t batches = larger(all.rows / batch_rows(step->op), 1);
    const ptrdiff_t rows = round_up(divide_up(all.rows, batches), ROW_UNIT);
    for (ptrdiff_t first = 0; first < all.rows; first += rows) {
        tfe_block block = {
            all.row + first, smaller(rows, all.rows - first), tile.channel, tile.channels, NULL, 0};
        block = tfe_open_block(step, block, 1, scratch);
        multiply(step, &job, block);
        tfe_close_block(step, block, block.data, scratch);
        for (ptrdiff_t at = 0; at < job.span_count; at++)
            spans[at].offsets += block.rows;
    }
}

const tfe_methods tfe_float_convolution = {.pack = pack, .reshape = reshape, .run = run};
