/* Checking shapes, and cutting work into tiles. */
#include "operator.h"

/* About 4 microseconds. Less is done sooner than another core's cache has the data. */
static const double LEAST_SHARED_WORK = 250e3, LEAST_TILE_WORK = 1e6;
enum { TILES_PER_THREAD = 4 };

const char *tfe_set_shape(tfe_tensor *tensor, tfe_shape shape)
{
    double bytes = (double)tensor->item_size;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (shape.dims[axis] < 1)
            return "it needs axes that are not empty";
        bytes *= (double)shape.dims[axis];
    }
    if (bytes > TFE_MAX_BYTES)
        return TFE_TOO_LARGE;
    tensor->shape = shape;
    tensor->rows = product_of(&shape, 0, shape.rank - 1);
    tensor->channels = last_of(&shape);
    return NULL;
}

const char *tfe_source_shape(const tfe_tensor *tensors, tfe_source source, tfe_shape *shape)
{
    *shape = tensors[source.pieces->value].shape;
    if (!source.pieces->of)
        return NULL;
    ptrdiff_t channels = 0;
    for (const tfe_piece *piece = source.pieces; piece < source.pieces + source.count; piece++) {
        const tfe_shape *own = &tensors[piece->value].shape;
        if (own->rank != shape->rank || !own->rank)
            return TFE_WRONG_RANK;
        if (last_of(own) != piece->of)
            return TFE_WRONG_CHANNELS;
        if (memcmp(own->dims, shape->dims, (size_t)(own->rank - 1) * sizeof *own->dims))
            return "the shapes that are joined differ";
        channels += piece->count;
    }
    shape->dims[shape->rank - 1] = channels;
    tfe_tensor joined = {.item_size = tensors[source.pieces->value].item_size};
    return tfe_set_shape(&joined, *shape);
}

/* The axes on which the operand is not broadcast must be neighbours, but for the channels. */
static const char *fit_operand(tfe_step *step, int stage)
{
    const char *const fault = "the operands' shapes do not fit each other";
    const tfe_shape *result = &step->output->shape;
    tfe_shape shape;
    TFE_TRY(tfe_source_shape(step->tensors, step->op->tail[stage].operand, &shape));
    if (shape.rank > result->rank || last_of(&shape) != last_of(result))
        return fault;
    ptrdiff_t rows = 1, repeats = 1;
    bool has_ended = false;
    for (int back = 2; back <= result->rank; back++) {
        const ptrdiff_t wanted = result->dims[result->rank - back];
        const ptrdiff_t length = back <= shape.rank ? shape.dims[shape.rank - back] : 1;
        if (length != 1 && (length != wanted || has_ended))
            return fault;
        if (length != wanted && rows == 1)
            repeats *= wanted;
        has_ended |= length != wanted && rows > 1;
        rows *= length;
    }
    step->operands[stage].rows = rows, step->operands[stage].repeats = repeats;
    return NULL;
}

const char *tfe_fit_tail(tfe_step *step)
{
    for (int stage = 0; stage < step->op->stages; stage++)
        if (step->op->tail[stage].operand.count)
            TFE_TRY(fit_operand(step, stage));
    return NULL;
}

static bool slide(tfe_window window, ptrdiff_t input, tfe_axis *axis)
{
    *axis = (tfe_axis){window.size, window.stride, window.dilation, window.before, input, 0};
    const ptrdiff_t padded = input + window.before + window.after;
    const ptrdiff_t starts = window.is_same ? padded : padded - span_of(*axis, 1) + 1;
    axis->output = divide_up(starts, window.stride);
    axis->before += larger(span_of(*axis, axis->output) - padded, 0) / 2;
    return starts > 0;
}

const char *tfe_fit_windows(tfe_step *step, ptrdiff_t channels)
{
    const ptrdiff_t *dims = step->input.dims;
    if (step->input.rank != 4)
        return TFE_WRONG_RANK;
    if (!slide(step->op->y, dims[1], &step->y) || !slide(step->op->x, dims[2], &step->x))
        return "the input is smaller than the filter";
    return tfe_set_shape(step->output,
                         (tfe_shape){4, {dims[0], step->y.output, step->x.output, channels}});
}

const char *tfe_fit_convolution(tfe_step *step)
{
    if (last_of(&step->input) != step->op->layer.inputs)
        return TFE_WRONG_CHANNELS;
    if (!is_pointwise(step->op))
        return tfe_fit_windows(step, step->op->layer.outputs);
    tfe_shape shape = step->input;
    if (step->op->layer.flattens)
        shape = (tfe_shape){2, {product_of(&shape, 0, shape.rank - 1)}};
    if (!shape.rank || (step->op->settings.rank && shape.rank != step->op->settings.rank))
        return TFE_WRONG_RANK;
    shape.dims[shape.rank - 1] = step->op->layer.outputs;
    return tfe_set_shape(step->output, shape);
}

const char *tfe_fit_mean(tfe_step *step)
{
    const ptrdiff_t *dims = step->input.dims;
    if (step->input.rank != 4)
        return TFE_WRONG_RANK;
    if (dims[1] * dims[2] > INT32_MAX / 256)
        return "the image is too large";
    TFE_TRY(tfe_set_shape(step->output,
                          step->op->settings.keeps_dims ? (tfe_shape){4, {dims[0], 1, 1, dims[3]}}
                                                        : (tfe_shape){2, {dims[0], dims[3]}}));
    tfe_choose_strips(step, dims[0], 1, 1, 1, 4.0 * (double)product_of(&step->input, 0, 4));
    tfe_need_scratch(step, 4.0 * (double)dims[3]);
    tfe_need_blocks(step, 1);
    return NULL;
}

bool tfe_is_worth_sharing(const tfe_step *step, double work)
{
    return step->threads > 1 && work >= LEAST_SHARED_WORK;
}

void tfe_choose_strips(tfe_step *step, ptrdiff_t groups, ptrdiff_t length, ptrdiff_t wanted,
                       ptrdiff_t unit, double work)
{
    const ptrdiff_t units = divide_up(length, unit);
    ptrdiff_t strips = divide_up(units, larger(wanted / unit, 1));
    step->is_parallel = tfe_is_worth_sharing(step, work);
    if (step->is_parallel) {
        /* Cores are seldom equally quick, so each gets a few tiles, if those are not too small. */
        const ptrdiff_t others = groups * step->parts;
        const double most = fmin(work / LEAST_TILE_WORK, TILES_PER_THREAD * step->threads);
        if (step->parts == 1)
            strips = larger(strips, smaller((ptrdiff_t)most / groups, 3 * strips));
        while (others * strips < TILES_PER_THREAD * step->threads
               && others * strips % step->threads)
            strips++;
    }
    step->groups = groups, step->length = length;
    step->strip = divide_up(units, strips) * unit;
    step->strips = divide_up(length, step->strip);
}

ptrdiff_t tfe_need_scratch(tfe_step *step, double bytes)
{
    const double offset = step->own_bytes;
    step->own_bytes += 64 * ceil((bytes + TFE_SLACK) / 64);
    /* Too much is refused once `reshape` has returned. */
    return offset > TFE_MAX_BYTES ? 0 : (ptrdiff_t)offset;
}

void tfe_need_blocks(tfe_step *step, ptrdiff_t rows)
{
    const tfe_tensor *output = step->output;
    const double row_bytes = (double)round_up(output->channels, TFE_CHANNEL_UNIT);
    step->block_bytes = 64 * ceil((double)rows * row_bytes * (double)output->item_size / 64);
}

bool tfe_need_table(tfe_step *step, ptrdiff_t bytes)
{
    tfcy_release(step->table);
    step->table = tfcy_allocate((size_t)bytes);
    return step->table != NULL;
}
