/* The operators that only move items. Their inputs are whole values, and they have no tail. */
#include "operator.h"

/* A box of items, and its strides in bytes on both sides. */
typedef struct {
    tfe_shape shape;
    ptrdiff_t from[TFE_MAX_RANK], to[TFE_MAX_RANK];
    const uint8_t *source;
    uint8_t *target, flip;
    ptrdiff_t item_size;
} box;

static void find_strides(const tfe_tensor *tensor, ptrdiff_t *strides)
{
    ptrdiff_t stride = tensor->item_size;
    for (int axis = tensor->shape.rank; axis--; stride *= tensor->shape.dims[axis])
        strides[axis] = stride;
}

/* A box of this shape at the start of an input and of the output. */
static box box_of(const tfe_step *step, int position, tfe_shape shape)
{
    const tfe_tensor *input = whole_input(step, position), *output = step->output;
    box moved = {shape,           {0}, {0}, input->data, output->data, input->flip ^ output->flip,
                 input->item_size};
    find_strides(input, moved.from);
    find_strides(output, moved.to);
    return moved;
}

/* Drop the axes of length 1, and merge those that follow each other on both sides. */
static box simplified(box given)
{
    box moved = given;
    int rank = 0;
    for (int axis = 0; axis < given.shape.rank; axis++) {
        const ptrdiff_t length = given.shape.dims[axis];
        if (length == 1)
            continue;
        if (rank && moved.from[rank - 1] == given.from[axis] * length
            && moved.to[rank - 1] == given.to[axis] * length)
            moved.shape.dims[rank - 1] *= length;
        else
            moved.shape.dims[rank++] = length;
        moved.from[rank - 1] = given.from[axis], moved.to[rank - 1] = given.to[axis];
    }
    moved.shape.rank = rank;
    return moved;
}

/* Take an axis out of the box, for a kernel to run along. If it is -1, it has the length 1. */
static ptrdiff_t take_axis(box *moved, int axis, ptrdiff_t *from, ptrdiff_t *to)
{
    *from = *to = 0;
    if (axis < 0)
        return 1;
    const ptrdiff_t length = moved->shape.dims[axis];
    *from = moved->from[axis], *to = moved->to[axis];
    moved->shape.dims[axis] = 1;
    return length;
}

/* Move the tile's share of a box. A kernel does two axes, and the loop here the rest. */
static void move_box(const tfe_step *step, box moved, tfe_tile tile)
{
    moved = simplified(moved);
    const ptrdiff_t item = moved.item_size;
    int read_run = -1, written_run = -1, outer = -1, longest = 0;
    for (int axis = 0; axis < moved.shape.rank; axis++) {
        read_run = moved.from[axis] == item ? axis : read_run;
        written_run = moved.to[axis] == item ? axis : written_run;
        longest = moved.shape.dims[axis] > moved.shape.dims[longest] ? axis : longest;
    }
    const bool transposes = read_run >= 0 && written_run >= 0 && read_run != written_run;
    const int run = read_run == written_run || transposes ? read_run : -1;
    for (int axis = 0; axis < moved.shape.rank; axis++)
        outer = axis != run ? axis : outer;
    if (!moved.shape.rank)
        moved.shape = (tfe_shape){1, {1}};
    const int64_t length = moved.shape.dims[longest];
    const ptrdiff_t first = (ptrdiff_t)(length * tile.first / step->length);
    moved.shape.dims[longest] =
        (ptrdiff_t)(length * (tile.first + tile.count) / step->length) - first;
    moved.source += first * moved.from[longest], moved.target += first * moved.to[longest];
    if (!moved.shape.dims[longest])
        return;

    tfe_move move = {.flip = moved.flip};
    ptrdiff_t unused, across;
    move.columns = take_axis(&moved, run, &unused, &across);
    move.rows = take_axis(&moved, transposes ? written_run : outer, &move.source_stride,
                          &move.target_stride);
    if (transposes)
        move.target_stride = across;
    else
        move.columns *= item;
    for (ptrdiff_t number = product_of(&moved.shape, 0, moved.shape.rank), at = 0; at < number;
         at++) {
        const uint8_t *source = moved.source;
        uint8_t *target = moved.target;
        ptrdiff_t rest = at;
        for (int axis = moved.shape.rank; axis-- && rest; rest /= moved.shape.dims[axis]) {
            source += rest % moved.shape.dims[axis] * moved.from[axis];
            target += rest % moved.shape.dims[axis] * moved.to[axis];
        }
        move.source = source, move.target = target;
        if (transposes)
            step->common->transpose(&move, item);
        else
            step->common->copy(&move);
    }
}

/* A tile is a share of each box, out of `step->length`. */
static const char *finish(tfe_step *step, tfe_shape shape, ptrdiff_t most_tiles)
{
    TFE_TRY(tfe_set_shape(step->output, shape));
    const ptrdiff_t bytes = step->output->rows * step->output->channels * step->output->item_size;
    const double work = 4.0 * (double)bytes;
    const ptrdiff_t wanted = tfe_is_worth_sharing(step, work) ? step->threads : 1;
    tfe_choose_strips(step, 1, smaller(wanted, most_tiles), 1, 1, work);
    return NULL;
}

static const char *reshape_reshaping(tfe_step *step)
{
    const tfe_settings *given = &step->op->settings;
    const ptrdiff_t count = product_of(&step->input, 0, step->input.rank);
    tfe_shape shape = {.rank = given->rank};
    double known = 1;
    for (int axis = 0; axis < shape.rank; axis++)
        known *= (double)larger(given->counts[axis], 1);
    if (known > (double)count)
        return "the input has too few items";
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = given->counts[axis] < 0 ? count / (ptrdiff_t)known : given->counts[axis];
    if (product_of(&shape, 0, shape.rank) != count)
        return "the input has the wrong number of items";
    step->output->owner = whole_input(step, 0)->owner;
    return tfe_set_shape(step->output, shape);
}

/* It has no tiles, since its result is its input's memory. */
const tfe_methods tfe_reshaping = {.reshape = reshape_reshaping};

static const char *reshape_transpose(tfe_step *step)
{
    const tfe_settings *given = &step->op->settings;
    tfe_shape shape = step->input;
    if (shape.rank != given->rank)
        return TFE_WRONG_RANK;
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = step->input.dims[given->starts[axis]];
    return finish(step, shape, PTRDIFF_MAX);
}

static void run_transpose(const tfe_step *step, tfe_tile tile, tfe_scratch scratch)
{
    (void)scratch;
    const box plain = box_of(step, 0, step->output->shape);
    box moved = plain;
    for (int axis = 0; axis < moved.shape.rank; axis++)
        moved.from[axis] = plain.from[step->op->settings.starts[axis]];
    move_box(step, moved, tile);
}

const tfe_methods tfe_transpose = {.reshape = reshape_transpose, .run = run_transpose};

static const char *reshape_slice(tfe_step *step)
{
    const tfe_settings *given = &step->op->settings;
    tfe_shape shape = step->input;
    if (shape.rank != given->rank)
        return TFE_WRONG_RANK;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (given->lengths[axis] && given->lengths[axis] != shape.dims[axis])
            return "an axis that is cut has another length";
        if (given->lengths[axis])
            shape.dims[axis] = given->counts[axis];
    }
    return finish(step, shape, PTRDIFF_MAX);
}

static void run_slice(const tfe_step *step, tfe_tile tile, tfe_scratch scratch)
{
    (void)scratch;
    box moved = box_of(step, 0, step->output->shape);
    for (int axis = 0; axis < moved.shape.rank; axis++)
        moved.source += step->op->settings.starts[axis] * moved.from[axis];
    move_box(step, moved, tile);
}

const tfe_methods tfe_slice = {.reshape = reshape_slice, .run = run_slice};

static const char *reshape_join(tfe_step *step)
{
    const tfe_settings *given = &step->op->settings;
    tfe_shape shape = step->input;
    double total = 0;
    for (int position = 0; position < step->op->input_count; position++) {
        const tfe_shape *own = &whole_input(step, position)->shape;
        if (own->rank != given->rank)
            return TFE_WRONG_RANK;
        for (int axis = 0; axis < own->rank; axis++)
            if (axis != given->axis && own->dims[axis] != shape.dims[axis])
                return "the shapes that are joined differ";
        total += (double)own->dims[given->axis];
    }
    if (total > TFE_MAX_BYTES)
        return TFE_TOO_LARGE;
    shape.dims[given->axis] = (ptrdiff_t)total;
    return finish(step, shape, PTRDIFF_MAX);
}

static void run_join(const tfe_step *step, tfe_tile tile, tfe_scratch scratch)
{
    (void)scratch;
    const ptrdiff_t axis = step->op->settings.axis;
    ptrdiff_t start = 0;
    for (int position = 0; position < step->op->input_count; position++) {
        box moved = box_of(step, position, whole_input(step, position)->shape);
        moved.target += start * moved.to[axis];
        start += moved.shape.dims[axis];
        move_box(step, moved, tile);
    }
}

const tfe_methods tfe_join = {.reshape = reshape_join, .run = run_join};

/* One tile does it all, as it first fills the whole result. */
static const char *reshape_pad(tfe_step *step)
{
    const tfe_settings *given = &step->op->settings;
    tfe_shape shape = step->input;
    if (shape.rank != given->rank)
        return TFE_WRONG_RANK;
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] += given->starts[axis] + given->counts[axis];
    return finish(step, shape, 1);
}

static void run_pad(const tfe_step *step, tfe_tile tile, tfe_scratch scratch)
{
    (void)scratch;
    const tfe_tensor *output = step->output;
    memset(output->data, step->op->settings.input_zero ^ output->flip,
           (size_t)(output->rows * output->channels * output->item_size));
    box moved = box_of(step, 0, step->input);
    for (int axis = 0; axis < moved.shape.rank; axis++)
        moved.target += step->op->settings.starts[axis] * moved.to[axis];
    move_box(step, moved, tile);
}

const tfe_methods tfe_pad = {.reshape = reshape_pad, .run = run_pad};
