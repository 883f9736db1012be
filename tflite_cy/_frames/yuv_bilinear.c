#include "yuv_bilinear.h"

#include "square.h"

void tflf_reserve_yuv_bilinear(tflf_yuv_bilinear *self, const tflf_job *job, scratch *memory)
{
    const uint64_t width = (uint64_t)job->x.to.length;
    self->columns = take(memory, width, sizeof(neighbours));
    self->across = take(memory, width, sizeof(int16_t));
    tflf_reserve_gatherer(&self->gatherer, 2 * job->x.to.length, memory);
}

void tflf_start_yuv_bilinear(tflf_yuv_bilinear *self, const tflf_job *job)
{
    ptrdiff_t count = 0;
    self->inside_start = 0;
    for (ptrdiff_t x = 0; x < job->x.to.length; x++) {
        const neighbours column = self->columns[x] = neighbours_of(&job->x, x);
        if (!are_inside(column))
            continue;
        self->inside_start = x - count;
        self->gatherer.columns[2 * count] = column.first;
        self->gatherer.columns[2 * count + 1] = column.second;
        self->across[count++] = column.weight;
    }
    self->inside_count = count;
    self->gatherer.count = 2 * count;
    tflf_start_gatherer(&self->gatherer, job);
}

/* Gives how many of the inside columns vectors have done. */
static ptrdiff_t mix_inside(tflf_yuv_bilinear *self, const tflf_job *job, neighbours rows,
                            neighbours next, uint8_t *levels)
{
    const ptrdiff_t count = self->inside_count, lower = rows.weight ? rows.second : rows.first;
    tflf_samples samples[2];
    samples[0] = tflf_gather(&self->gatherer, job, rows.first, lower, next.first);
    samples[1] = tflf_gather(&self->gatherer, job, lower, rows.first, next.second);
    return DONE_BY_SIMD(job,
                        tflf_mix_yuv_squares(samples, &job->yuv->matrix, self->across, &rows.weight,
                                             0, levels + SLOTS * self->inside_start, count));
}

void tflf_yuv_bilinear_row(tflf_yuv_bilinear *self, const tflf_job *job, ptrdiff_t y,
                           uint8_t *levels)
{
    const neighbours rows = neighbours_of(&job->y, y), next = neighbours_of(&job->y, y + 1);
    ptrdiff_t done = 0;
    if (job->uses_simd && are_inside(rows))
        done = mix_inside(self, job, rows, are_inside(next) ? next : rows, levels);
    for (ptrdiff_t x = 0; x < self->inside_start; x++)
        tflf_mix_square(job, self->columns[x], rows, levels + SLOTS * x);
    for (ptrdiff_t x = self->inside_start + done; x < job->x.to.length; x++)
        tflf_mix_square(job, self->columns[x], rows, levels + SLOTS * x);
}
