/* AVERAGE_POOL_2D of floats, and their MEAN over an image. */
#include "operator.h"

/* So many pixels are summed by themselves, which keeps the rounding error small. */
enum { RUN = 64 };

/* Average a box of an image, whose first pixel has this number. */
static void average(const tfe_step *step, ptrdiff_t first, ptrdiff_t height, ptrdiff_t width,
                    float *restrict target)
{
    const ptrdiff_t channels = step->output->channels, line = step->input.dims[2];
    const float *corner = (const float *)whole_input(step, 0)->data + first * channels;
    const float share = 1.0f / (float)(height * width);
    if (width == line)
        width *= height, height = 1;
    memset(target, 0, 4 * (size_t)channels);
    for (ptrdiff_t down = 0; down < height; down++)
        for (ptrdiff_t at = 0; at < width; at += RUN)
            step->common->add_up_floats(target, corner + (down * line + at) * channels,
                                        smaller(RUN, width - at), channels);
    /* XNNPACK's lower limit takes the place of a NaN. */
    const float for_nan = step->op->settings.keeps_nan ? NAN : -INFINITY;
    for (ptrdiff_t at = 0; at < channels; at++)
        target[at] = target[at] == target[at] ? target[at] * share : for_nan;
}

static const char *reshape_pool(tfe_step *step)
{
    if (last_of(&step->input) != step->op->settings.channels)
        return TFE_WRONG_CHANNELS;
    TFE_TRY(tfe_fit_windows(step, last_of(&step->input)));
    const double values = (double)(step->output->rows * step->output->channels);
    tfe_choose_strips(step, step->input.dims[0], step->y.output, 1, 1,
                      values * (double)(16 + 4 * step->y.size * step->x.size));
    tfe_need_blocks(step, step->x.output);
    return NULL;
}

/* The padding does not count. */
static void run_pool(const tfe_step *step, tfe_tile tile, tfe_scratch scratch)
{
    tfe_block block = {.row = (tile.group * step->y.output + tile.first) * step->x.output,
                       .rows = step->x.output,
                       .channels = tile.channels};
    block = tfe_open_block(step, block, 1, scratch);
    ptrdiff_t top, left;
    const ptrdiff_t height = tfe_inside(step->y, tile.first, &top);
    for (ptrdiff_t column = 0; column < step->x.output; column++) {
        const ptrdiff_t width = tfe_inside(step->x, column, &left);
        average(step, (tile.group * step->y.input + top) * step->x.input + left, height, width,
                (float *)(block.data + column * block.stride));
    }
    tfe_close_block(step, block, block.data, scratch);
}

const tfe_methods tfe_float_average_pool = {.reshape = reshape_pool, .run = run_pool};

static void run_mean(const tfe_step *step, tfe_tile tile, tfe_scratch scratch)
{
    const ptrdiff_t height = step->input.dims[1], width = step->input.dims[2];
    tfe_block block = {.row = tile.group, .rows = 1, .channels = tile.channels};
    block = tfe_open_block(step, block, 1, scratch);
    average(step, tile.group * height * width, height, width, (float *)block.data);
    tfe_close_block(step, block, block.data, scratch);
}

const tfe_methods tfe_float_mean = {.reshape = tfe_fit_mean, .run = run_mean};
