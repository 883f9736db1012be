/* CONV_2D and FULLY_CONNECTED as matrix products. */
#include "layer.h"

/* With words, more weights than this stay bytes, and each tile widens a panel when it needs it.
 * That halves their memory, and the time to read them. */
enum { MOST_WIDE_WEIGHTS = 16 << 10 };
/* With so few rows, it is quicker for the kernel to widen the weights each time that it reads them.
 */
enum { FEW_ROWS = 12 };
/* The bytes of a tile's input and output: in the first cache if the weights are too, or else in
 * the second. */
enum { SMALL_TILE = 20 << 10, LARGE_TILE = 192 << 10, LEAST_ROWS = 96 };
/* The parts of the scratch. */
enum { BAND, WINDOWS, PANEL };

/* `places` says where each run starts in a window whose runs are padded to whole steps. */
typedef struct {
    const uint8_t *weights;
    const int32_t *places;
    ptrdiff_t runs;
} panel;

/* How a window is cut into runs of neighbouring input values. */
typedef struct {
    ptrdiff_t per_line, count, length, padded, depth;
} runs;

static runs runs_of(const tfe_operator *op, const tfe_kernels *kernels)
{
    /* Few channels would make short runs, so then a whole line of the window is one. */
    const bool joins_pixels = op->x.dilation == 1 && op->layer.inputs < 64;
    const ptrdiff_t per_line = joins_pixels ? 1 : op->x.size, count = op->y.size * per_line;
    const ptrdiff_t length = op->layer.inputs * op->x.size / per_line;
    const ptrdiff_t padded = round_up(length, kernels->has_words ? 2 : 4);
    return (runs){per_line, count, length, padded, count * padded};
}

static bool is_compact(const tfe_operator *op, const tfe_kernels *kernels)
{
    return kernels->has_words && runs_of(op, kernels).depth * op->layer.outputs > MOST_WIDE_WEIGHTS;
}

/* Rows of `steps` steps, one for each channel, become the kernel's order. */
static void interleave(const tfe_kernels *kernels, void *target, const void *rows, ptrdiff_t width,
                       ptrdiff_t steps)
{
    kernels->common->transpose(&(tfe_move){target, rows, 4 * width, 4 * steps, width, steps, 0}, 4);
}

/* `words` has a row for each of `width` channels, and room for as many again. */
static uint8_t *pack_words(const tfe_operator *op, const tfe_kernels *kernels, int16_t *words,
                           ptrdiff_t width, uint8_t *restrict target)
{
    const ptrdiff_t depth = runs_of(op, kernels).depth, count = width * depth;
    if (!is_compact(op, kernels)) {
        interleave(kernels, target, words, width, depth / 2);
        return target + 2 * count;
    }
    const int16_t *restrict ordered = words + count, zero = op->layer.weights_zero;
    interleave(kernels, words + count, words, width, depth / 2);
    for (ptrdiff_t at = 0; at < count; at++)
        target[at] = (uint8_t)(ordered[at] + zero);
    return target + count;
}

/* Take what fits in an int8 out of each word, and say whether anything is left. */
static bool take_bytes(int16_t *restrict words, int8_t *restrict bytes, ptrdiff_t count)
{
    int16_t left = 0;
    for (ptrdiff_t at = 0; at < count; at++) {
        const int16_t word = words[at], floored = word < -128 ? -128 : word;
        bytes[at] = (int8_t)(floored > 127 ? 127 : floored);
        left |= words[at] = (int16_t)(word - bytes[at]);
    }
    return left;
}

/* A uint8 weight less its zero point can need nine bits, but seldom does. So weights are cut to
 * eight, and each step that lost something comes again with the remainder. */
static ptrdiff_t pack_bytes(const tfe_kernels *kernels, int16_t *words, ptrdiff_t width,
                            ptrdiff_t steps, uint8_t *target, int32_t *places)
{
    int8_t *bytes = (int8_t *)(words + 4 * width * steps);
    bool has_more = take_bytes(words, bytes, 4 * width * steps);
    interleave(kernels, target, bytes, width, steps);
    ptrdiff_t count = 0;
    for (; count < steps; count++)
        places[count] = (int32_t)(4 * count);
    while (has_more) {
        has_more = take_bytes(words, bytes, 4 * width * steps);
        /* It goes where the next steps would, and those that are not all zeros move up. */
        const uint8_t *remainders = target + 4 * width * count;
        interleave(kernels, target + 4 * width * count, bytes, width, steps);
        for (ptrdiff_t at = 0; at < steps; at++, remainders += 4 * width) {
            uint8_t any = 0;
            for (ptrdiff_t byte = 0; byte < 4 * width; byte++)
                any |= remainders[byte];
            if (any) {
                memmove(target + 4 * width * count, remainders, 4 * (size_t)width);
                places[count++] = (int32_t)(4 * at);
            }
        }
    }
    return count;
}

static void read_panel(const tfe_operator *op, runs cut, ptrdiff_t first, ptrdiff_t width,
                       int16_t *words)
{
    memset(words, 0, 2 * (size_t)(width * cut.depth));
    for (ptrdiff_t channel = first; channel < smaller(first + width, op->layer.outputs);
         channel++) {
        int32_t sum = 0;
        for (ptrdiff_t run = 0; run < cut.count; run++, words += cut.padded)
            sum += tfe_read_weights(&op->layer, (channel * cut.count + run) * cut.length, 1,
                                    cut.length, words);
        tfe_note_weight_sum(op, channel, sum);
    }
}

/* The block has the panels' descriptions, their places, and then their weights. */
static bool pack(tfe_operator *op, const tfe_kernels *kernels)
{
    if (!tfe_try_winograd(op, kernels))
        return false;
    if (op->kind == TFE_WINOGRAD)
        return true;
    const runs cut = runs_of(op, kernels);
    const ptrdiff_t outputs = op->layer.outputs, panels = divide_up(outputs, kernels->panel);
    /* A weight of 255 takes three bytes. Pages that no step needs are never touched. */
    const ptrdiff_t rounds = kernels->has_words || op->layer.weights_zero == 128 ? 1 : 3;
    const ptrdiff_t most_runs = kernels->has_words ? cut.count : rounds * cut.depth / 4;
    const ptrdiff_t head = round_up(panels * ((ptrdiff_t)sizeof(panel) + 4 * most_runs), 64);
    const double size = (double)round_up(outputs, kernels->lanes) * (double)cut.depth
        * (kernels->has_words && !is_compact(op, kernels) ? 2 : 1);
    const tfe_packed *packed =
        tfe_begin_packing(op, (double)head + size * (double)rounds, (double)head + size,
                          kernels->has_words * TFE_CENTRE);
    int16_t *words = packed ? tfcy_allocate(4 * (size_t)(kernels->panel * cut.depth)) : NULL;
    if (!words)
        return false;
    panel *each = (panel *)packed->weights;
    int32_t *places = (int32_t *)(each + panels);
    uint8_t *target = packed->weights + head;
    for (ptrdiff_t first = 0; first < outputs; first += kernels->panel, places += each++->runs) {
        const ptrdiff_t width = round_up(smaller(kernels->panel, outputs - first), kernels->lanes);
        read_panel(op, cut, first, width, words);
        *each = (panel){target, places, cut.count};
        if (kernels->has_words) {
            target = pack_words(op, kernels, words, width, target);
            for (ptrdiff_t run = 0; run < cut.count; run++)
                places[run] = (int32_t)(run * cut.padded);
        } else {
            each->runs = pack_bytes(kernels, words, width, cut.depth / 4, target, places);
            target += 4 * width * each->runs;
        }
    }
    tfcy_release(words);
    return true;
}

/* The table has each panel's offsets in the band, one panel after another. */
static const char *find_offsets(tfe_step *step)
{
    const tfe_operator *op = step->op;
    const runs cut = runs_of(op, step->kernels);
    const panel *panels = (const panel *)((const tfe_packed *)op->packed)->weights;
    const panel *last = panels + (op->layer.outputs - 1) / step->kernels->panel;
    const ptrdiff_t count = last->places + last->runs - panels->places;
    const ptrdiff_t down = op->y.dilation * step->band.line_bytes;
    const ptrdiff_t across = op->x.dilation * step->band.pixel_bytes;
    if (!tfe_need_table(step, 4 * count))
        return TFE_NO_MEMORY;
    const uint32_t padded = (uint32_t)cut.padded, per_line = (uint32_t)cut.per_line;
    for (ptrdiff_t at = 0; at < count; at++) {
        const uint32_t place = (uint32_t)panels->places[at], run = place / padded;
        ((int32_t *)step->table)[at] =
            (int32_t)(run / per_line * down + run % per_line * across + place % padded);
    }
    return NULL;
}

static const char *reshape(tfe_step *step)
{
    const tfe_operator *op = step->op;
    const tfe_layer *layer = &op->layer;
    const tfe_kernels *kernels = step->kernels;
    const runs cut = runs_of(op, kernels);
    TFE_TRY(tfe_fit_convolution(step));

    const ptrdiff_t rows = step->output->rows, item = kernels->has_words ? 2 : 1;
    const double work = (double)rows * (double)layer->outputs * (double)(cut.depth + 8);
    const bool is_joined = cut.length > layer->inputs;
    step->band =
        (tfe_band){1, 0, is_joined ? layer->inputs * item : cut.padded * item, 0, item == 2};
    if (!is_joined && kernels->has_words)
        step->band.pixel_bytes = spread(step->band.pixel_bytes);
    const bool is_small = cut.depth * layer->outputs * item <= SMALL_TILE / 2;
    const ptrdiff_t row_bytes = step->band.pixel_bytes * op->y.stride * op->x.stride
        + layer->outputs * step->output->item_size;
    ptrdiff_t wanted = larger((is_small ? SMALL_TILE : LARGE_TILE) / row_bytes, LEAST_ROWS);
    /* The weights may be more to read than the input, or the lines too few to share. */
    const bool has_few_lines = !is_pointwise(op) && rows / step->x.output < step->threads;
    if (layer->outputs >= 3 * rows || has_few_lines)
        tfe_choose_parts(step, work);
    if (is_pointwise(op)) {
        const ptrdiff_t group = layer->is_dynamic ? whole_input(step, 0)->group_rows : 1;
        const ptrdiff_t length = group > 1 ? group : rows;
        tfe_choose_strips(step, rows / length, length, wanted, kernels->tile_rows, work);
        wanted = step->strip;
        step->places[BAND] = tfe_need_band(step, wanted, 1);
    } else {
        /* A window that is one pixel wide reads only the first phase, so the rest is not copied. */
        step->band.phases = op->x.size == 1 ? op->x.stride : 1;
        const ptrdiff_t lines =
            larger(wanted / step->x.output, 2 * span_of(step->y, 1) / op->y.stride);
        tfe_choose_strips(step, step->input.dims[0], step->y.output, lines, 1, work);
        wanted = step->strip * step->x.output;
        step->places[BAND] =
            tfe_need_band(step, span_of(step->x, step->x.output), span_of(step->y, step->strip));
    }
    step->places[WINDOWS] = tfe_need_scratch(step, (double)wanted * sizeof(void *));
    if (is_compact(op, kernels))
        step->places[PANEL] = tfe_need_scratch(step, (double)(2 * kernels->panel * cut.depth));
    tfe_need_blocks(step, wanted);
    return find_offsets(step);
}

/* Bring a tile's input into the kernel's form, point to each window, and give its block. */
static tfe_block find_windows(const tfe_step *step, tfe_tile tile, uint8_t *band,
                              const uint8_t **windows)
{
    const tfe_source source = step->op->inputs[0];
    const ptrdiff_t size = step->band.pixel_bytes;
    if (is_pointwise(step->op)) {
        const ptrdiff_t first = tile.group * step->length + tile.first;
        const tfe_block rows = {first, tile.count, 0, step->op->layer.inputs, band, size};
        const uint8_t *start = band;
        if (step->band.has_words)
            tfe_gather(step, source, rows, 1, true);
        else
            start = tfe_read(step, source, rows);
        for (ptrdiff_t row = 0; row < tile.count; row++, start += size)
            windows[row] = start;
        return (tfe_block){first, tile.count, tile.channel, tile.channels, NULL, 0};
    }
    const tfe_axis x = step->x, y = step->y;
    tfe_fill_band(step, tile.group, tile.first * y.stride, span_of(y, tile.count),
                  tfe_input_zero(step, tile.group), band);
    const ptrdiff_t across = x.stride / step->band.phases * size;
    for (ptrdiff_t line = 0; line < tile.count; line++) {
        const uint8_t *start = band + line * y.stride * step->band.line_bytes;
        for (ptrdiff_t column = 0; column < x.output; column++, start += across)
            *windows++ = start;
    }
    return lines_of(step, tile);
}

static void run(const tfe_step *step, tfe_tile tile, tfe_scratch scratch)
{
    const tfe_operator *op = step->op;
    const tfe_kernels *kernels = step->kernels;
    const tfe_packed *packed = op->packed;
    const runs cut = runs_of(op, kernels);
    const uint8_t **windows = (const uint8_t **)(scratch.own + step->places[WINDOWS]);
    tfe_block block = find_windows(step, tile, scratch.own + step->places[BAND], windows);
    block = tfe_open_block(step, block, TFE_CHANNEL_UNIT, scratch);

    const panel *panels = (const panel *)packed->weights;
    const panel *each = panels + tile.channel / kernels->panel;
    tfe_product job = {
        .windows = windows,
        .rows = block.rows,
        .run_bytes = kernels->has_words ? 2 * cut.padded : 4,
        .has_byte_weights = is_compact(op, kernels) && block.rows <= FEW_ROWS,
        .weights_zero = op->layer.weights_zero,
        .ahead = 1024,
        .range = op->layer.range,
        .stride = block.stride,
    };
    const bool widens = is_compact(op, kernels) && !job.has_byte_weights;
    for (ptrdiff_t at = 0; at < tile.channels; at += kernels->panel, each++) {
        job.offsets = (const int32_t *)step->table + (each->places - panels->places);
        job.runs = each->runs;
        job.channels = panel_channels(kernels->panel, at, tile.channels);
        job.weights = each->weights;
        job.biases = packed->biases + tile.channel + at;
        job.scales = op->layer.is_dynamic ? NULL : packed->scales + tile.channel + at;
        job.output = block.data + at * step->output->item_size;
        if (widens) {
            uint8_t *words = scratch.own + step->places[PANEL];
            const tfe_move move = {words, each->weights, 0, 0, 1, job.channels * cut.depth, 0};
            step->common->widen(&move, op->layer.weights_zero);
            job.weights = words;
            job.ahead = (ptrdiff_t)((uintptr_t)(each->weights + move.columns) - (uintptr_t)words);
        }
        kernels->product(&job);
    }
    tfe_close_layer(step, block, scratch);
}

const tfe_methods tfe_convolution = {.pack = pack, .reshape = reshape, .run = run};
