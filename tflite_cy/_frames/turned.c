#include "turned.h"

#include "square.h"
#include "yuv.h"

enum { FRACTION_BITS = 32 };

/* In fixed point. Whole numbers are the centres of the frame's pixels. */
typedef struct {
    int64_t x, y;
} point;

/* The places in the frame of one row of the tensor. */
typedef struct {
    point first, step;
} line;

static int64_t fixed(double value)
{
    return (int64_t)(value * (double)((int64_t)1 << FRACTION_BITS));
}

static double step_of(const tflf_axis *axis)
{
    return (double)axis->from.length / (double)axis->to.length;
}

static line line_of(const tflf_job *job, ptrdiff_t y)
{
    const tflf_turn *turn = job->turn;
    const double step = step_of(&job->x);
    /* Measured from the centre, so that a copy of part of the frame gives the same bits. */
    const double right = ((double)job->x.from.start - turn->x) + 0.5 * step;
    const double down =
        ((double)job->y.from.start - turn->y) + ((double)y + 0.5) * step_of(&job->y);
    const int64_t half_weight = (int64_t)1 << (FRACTION_BITS - TFLF_WEIGHT_SHIFT - 1);
    return (line){
        .first = {fixed(turn->x - 0.5) + fixed(right * turn->cos - down * turn->sin) + half_weight,
                  fixed(turn->y - 0.5) + fixed(right * turn->sin + down * turn->cos) + half_weight},
        .step = {fixed(step * turn->cos), fixed(step * turn->sin)}};
}

static point point_of(line row, ptrdiff_t index)
{
    return (point){row.first.x + index * row.step.x, row.first.y + index * row.step.y};
}

/* The first of the two pixels around a place. */
static ptrdiff_t pixel_of(int64_t place)
{
    return (ptrdiff_t)(place >> FRACTION_BITS);
}

/* The second one's weight. */
static int16_t weight_of(int64_t place)
{
    return (int16_t)((uint32_t)place >> (FRACTION_BITS - TFLF_WEIGHT_SHIFT));
}

static neighbours around(const tflf_axis *axis, int64_t place)
{
    const ptrdiff_t first = pixel_of(place);
    return (neighbours){pixel_or_outside(axis, first), pixel_or_outside(axis, first + 1),
                        weight_of(place)};
}

void tflf_reserve_turned(tflf_turned *self, const tflf_job *job, scratch *memory)
{
    const uint64_t width = (uint64_t)job->x.to.length;
    self->across = take(memory, width, sizeof(int16_t));
    self->down = take(memory, width, sizeof(int16_t));
    if (!job->yuv)
        self->offsets = take(memory, width, sizeof(ptrdiff_t));
    for (int at = 0; at < 6 && job->yuv; at++)
        self->samples[at / 3][at % 3] = take(memory, width, 2);
}

void tflf_start_turned(tflf_turned *self, const tflf_job *job)
{
    if (job->yuv || !is_dense(job))
        return;
    self->window = window_of(job);
    self->window_offset = extent_of(job, 2).low;
    self->last_window = extent_of(job, job->x.frame_length).high - TFLF_WINDOW;
}

/* Whether a point's square lies within the frame, and so do its windows if it is read by those. */
static bool suits_vectors(const tflf_turned *self, const tflf_job *job, point at)
{
    if (!are_inside(around(&job->x, at.x)) || !are_inside(around(&job->y, at.y)))
        return false;
    return job->yuv || pixel_of(at.x) * job->x.stride + self->window_offset <= self->last_window;
}

static ptrdiff_t mix_windows(const tflf_turned *self, const tflf_job *job, line run,
                             uint8_t *levels, ptrdiff_t count)
{
    const ptrdiff_t x_stride = job->x.stride, y_stride = job->y.stride;
    ptrdiff_t *const offsets = self->offsets;
    int16_t *const across = self->across, *const down = self->down;
    for (ptrdiff_t index = 0; index < count; index++) {
        const point at = point_of(run, index);
        offsets[index] = pixel_of(at.y) * y_stride + pixel_of(at.x) * x_stride;
        across[index] = weight_of(at.x);
        down[index] = weight_of(at.y);
    }
    return DONE_BY_SIMD(job,
                        tflf_mix_squares(job->pixels + self->window_offset, y_stride, offsets,
                                         &self->window, across, down, levels, count));
}

static ptrdiff_t mix_yuv(const tflf_turned *self, const tflf_job *job, line run, uint8_t *levels,
                         ptrdiff_t count)
{
    for (int number = 0; number < 3; number++) {
        const tflf_plane plane = job->yuv->planes[number];
        uint8_t *const upper = self->samples[0][number], *const lower = self->samples[1][number];
        for (ptrdiff_t index = 0; index < count; index++) {
            const point at = point_of(run, index);
            const ptrdiff_t x = pixel_of(at.x), y = pixel_of(at.y);
            const uint8_t *top = plane_row(&plane, y), *foot = plane_row(&plane, y + 1);
            const ptrdiff_t left = plane_column(&plane, x), right = plane_column(&plane, x + 1);
            upper[2 * index] = top[left];
            upper[2 * index + 1] = top[right];
            lower[2 * index] = foot[left];
            lower[2 * index + 1] = foot[right];
        }
    }
    for (ptrdiff_t index = 0; index < count; index++) {
        const point at = point_of(run, index);
        self->across[index] = weight_of(at.x);
        self->down[index] = weight_of(at.y);
    }
    tflf_samples rows[2];
    for (int at = 0; at < 2; at++)
        rows[at] = (tflf_samples){self->samples[at][0], self->samples[at][1], self->samples[at][2]};
    return DONE_BY_SIMD(
        job,
        tflf_mix_yuv_squares(rows, &job->yuv->matrix, self->across, self->down, 1, levels, count));
}

static void mix_one_by_one(const tflf_job *job, line row, uint8_t *levels, ptrdiff_t start,
                           ptrdiff_t stop)
{
    for (ptrdiff_t index = start; index < stop; index++) {
        const point at = point_of(row, index);
        tflf_mix_square(job, around(&job->x, at.x), around(&job->y, at.y), levels + SLOTS * index);
    }
}

void tflf_turned_row(const tflf_turned *self, const tflf_job *job, ptrdiff_t y, uint8_t *levels)
{
    const line row = line_of(job, y);
    const ptrdiff_t width = job->x.to.length;
    /* A line crosses a rectangle only once, so the points that suit vectors are one run. */
    ptrdiff_t start = 0, stop = job->uses_simd && (job->yuv || is_dense(job)) ? width : 0, done = 0;
    while (start < stop && !suits_vectors(self, job, point_of(row, start)))
        start++;
    while (stop > start && !suits_vectors(self, job, point_of(row, stop - 1)))
        stop--;
    if (stop > start) {
        const line run = {point_of(row, start), row.step};
        done = job->yuv ? mix_yuv(self, job, run, levels + SLOTS * start, stop - start)
                        : mix_windows(self, job, run, levels + SLOTS * start, stop - start);
    }
    mix_one_by_one(job, row, levels, 0, start);
    mix_one_by_one(job, row, levels, start + done, width);
}
