#include "yuv.h"

#include <string.h>

/* Bilinear columns come two by two, so this many serve a block however far apart those are. */
enum { MOST_LOADS = TFLF_BLOCK / 2 };

static ptrdiff_t block_pairs(ptrdiff_t samples)
{
    return (samples + 2 * TFLF_BLOCK - 1) / (2 * TFLF_BLOCK);
}

void tflf_reserve_gatherer(tflf_gatherer *self, ptrdiff_t most_columns, scratch *memory)
{
    const uint64_t pairs = (uint64_t)block_pairs(most_columns);
    self->count = most_columns;
    self->columns = take(memory, (uint64_t)most_columns, sizeof(ptrdiff_t));
    for (int number = 0; number < 3; number++) {
        tflf_plane_gatherer *plane = &self->planes[number];
        plane->offsets = take(memory, (uint64_t)most_columns, sizeof(ptrdiff_t));
        plane->picks = take(memory, pairs, MOST_LOADS * sizeof(tflf_pick));
        for (int at = 0; at < 2; at++) {
            plane->samples[at] = take(memory, pairs, 2 * TFLF_BLOCK);
            plane->rows[at] = NULL;
        }
    }
}

/* Plans one of the two blocks of `picks`, and gives its number of loads, which may be too many.
 * A load that starts beyond `last_load` would leave the row. */
static int plan_block(tflf_pick *picks, int block, const ptrdiff_t *offsets, ptrdiff_t count,
                      ptrdiff_t last_load)
{
    int loads = 0;
    for (ptrdiff_t start = 0, stop; start < count; start = stop, loads++) {
        if (loads == MOST_LOADS)
            return loads + 1;
        ptrdiff_t low = offsets[start], high = low;
        for (stop = start + 1; stop < count; stop++) {
            if (MOST(high, offsets[stop]) - LEAST(low, offsets[stop]) >= TFLF_BLOCK)
                break;
            low = LEAST(low, offsets[stop]);
            high = MOST(high, offsets[stop]);
        }
        low = LEAST(low, last_load);
        picks[loads].offsets[block] = (int32_t)low;
        for (ptrdiff_t at = start; at < stop; at++)
            picks[loads].bytes[block][at] = (uint8_t)(offsets[at] - low);
    }
    return loads;
}

/* Gives the loads that serve every block, or 0. */
static int plan_picks(tflf_plane_gatherer *self, const tflf_plane *plane, ptrdiff_t count)
{
    if (MOST(plane->stride, -plane->stride) > TFLF_BLOCK / 2)
        return 0;
    const ptrdiff_t reach = (plane->width - 1) * plane->stride, pairs = block_pairs(count);
    const ptrdiff_t last_load = MOST(reach, 0) + 1 - TFLF_BLOCK;
    if (last_load < LEAST(reach, 0))
        return 0;
    tflf_pick unused = {.offsets = {(int32_t)last_load, (int32_t)last_load}};
    memset(unused.bytes, TFLF_NOT_PICKED, sizeof unused.bytes);
    for (ptrdiff_t at = 0; at < pairs * MOST_LOADS; at++)
        self->picks[at] = unused;
    int loads = 0;
    for (ptrdiff_t block = 0, at = 0; at < count; block++, at += TFLF_BLOCK) {
        const int needed = plan_block(self->picks + block / 2 * MOST_LOADS, (int)(block % 2),
                                      self->offsets + at, LEAST(count - at, TFLF_BLOCK), last_load);
        loads = MOST(loads, needed);
    }
    if (loads > MOST_LOADS)
        return 0;
    /* Drop the picks that no block uses. */
    for (ptrdiff_t pair = 1; pair < pairs; pair++)
        memmove(self->picks + pair * loads, self->picks + pair * MOST_LOADS,
                (size_t)loads * sizeof(tflf_pick));
    return loads;
}

void tflf_start_gatherer(tflf_gatherer *self, const tflf_job *job)
{
    for (int number = 0; number < 3; number++) {
        const tflf_plane plane = job->yuv->planes[number];
        tflf_plane_gatherer *gatherer = &self->planes[number];
        for (ptrdiff_t at = 0; at < self->count; at++)
            gatherer->offsets[at] = plane_column(&plane, self->columns[at]);
        gatherer->loads = plan_picks(gatherer, &plane, self->count);
    }
}

static const uint8_t *gather_plane(tflf_gatherer *gatherer, const tflf_job *job, int number,
                                   ptrdiff_t y, ptrdiff_t kept, ptrdiff_t next)
{
    tflf_plane_gatherer *const self = &gatherer->planes[number];
    const tflf_plane *const plane = &job->yuv->planes[number];
    const uint8_t *const row = plane_row(plane, y);
    for (int at = 0; at < 2; at++)
        if (self->rows[at] == row)
            return self->samples[at];
    const int spare = self->rows[0] == plane_row(plane, kept);
    uint8_t *const samples = self->samples[spare];
    const ptrdiff_t *const offsets = self->offsets, count = gatherer->count;
    self->rows[spare] = row;
    if (self->loads
        && DONE_BY_SIMD(job,
                        tflf_pick_samples(row, plane_row(plane, next), self->picks, self->loads,
                                          samples, block_pairs(count))))
        return samples;
    for (ptrdiff_t at = 0; at < count; at++)
        samples[at] = row[offsets[at]];
    return samples;
}

tflf_samples tflf_gather(tflf_gatherer *self, const tflf_job *job, ptrdiff_t y, ptrdiff_t kept,
                         ptrdiff_t next)
{
    return (tflf_samples){.y = gather_plane(self, job, 0, y, kept, next),
                          .u = gather_plane(self, job, 1, y, kept, next),
                          .v = gather_plane(self, job, 2, y, kept, next)};
}

void tflf_reserve_yuv_rows(tflf_yuv_rows *self, ptrdiff_t count, scratch *memory)
{
    tflf_reserve_gatherer(&self->gatherer, count, memory);
    self->slots = take(memory, (uint64_t)count, SLOTS);
    self->converted_row = NO_ROW;
}

void tflf_start_yuv_rows(tflf_yuv_rows *self, const tflf_job *job, ptrdiff_t first_column)
{
    for (ptrdiff_t at = 0; at < self->gatherer.count; at++)
        self->gatherer.columns[at] = first_column + at;
    tflf_start_gatherer(&self->gatherer, job);
}

const uint8_t *tflf_yuv_row(tflf_yuv_rows *self, const tflf_job *job, ptrdiff_t y, ptrdiff_t next)
{
    uint8_t *const slots = self->slots;
    if (self->converted_row == y)
        return slots;
    self->converted_row = y;
    const tflf_samples row = tflf_gather(&self->gatherer, job, y, y, next);
    const tflf_matrix matrix = job->yuv->matrix;
    const ptrdiff_t count = self->gatherer.count;
    ptrdiff_t at = DONE_BY_SIMD(job, tflf_yuv_to_slots(&row, &matrix, slots, count));
    for (; at < count; at++) {
        int rgb[SLOTS] = {0};
        convert_yuv(&matrix, row.y[at], row.u[at], row.v[at], rgb);
        for (int slot = 0; slot < SLOTS; slot++)
            slots[SLOTS * at + slot] = whole_level(rgb[slot], TFLF_COLOUR_SHIFT);
    }
    return slots;
}
