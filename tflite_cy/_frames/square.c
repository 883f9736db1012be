#include "square.h"

#include <string.h>

#include "yuv.h"

static int fraction_bits(const tflf_job *job)
{
    return job->yuv ? (int)TFLF_COLOUR_SHIFT : (int)TFLF_LEVEL_SHIFT;
}

static inline void read_pixel(const tflf_job *job, ptrdiff_t x, ptrdiff_t y, int rgb[3])
{
    if (x == OUTSIDE || y == OUTSIDE) {
        rgb[0] = rgb[1] = rgb[2] = job->fill << fraction_bits(job);
    } else if (job->yuv) {
        int samples[3];
        for (int number = 0; number < 3; number++) {
            const tflf_plane *plane = &job->yuv->planes[number];
            samples[number] = plane_row(plane, y)[plane_column(plane, x)];
        }
        convert_yuv(&job->yuv->matrix, samples[0], samples[1], samples[2], rgb);
    } else {
        const uint8_t *pixel = job->pixels + (y * job->y.stride + x * job->x.stride);
        for (int colour = 0; colour < 3; colour++)
            rgb[colour] = pixel[job->colours[colour]] << TFLF_LEVEL_SHIFT;
    }
}

static bool are_outside(neighbours two)
{
    return two.first == OUTSIDE && two.second == OUTSIDE;
}

void tflf_mix_square(const tflf_job *job, neighbours columns, neighbours rows, uint8_t *slots)
{
    if (are_outside(columns) || are_outside(rows)) {
        memset(slots, job->fill, SLOTS);
        return;
    }
    int corners[4][3];
    read_pixel(job, columns.first, rows.first, corners[0]);
    read_pixel(job, columns.second, rows.first, corners[1]);
    read_pixel(job, columns.first, rows.second, corners[2]);
    read_pixel(job, columns.second, rows.second, corners[3]);
    const int bits = fraction_bits(job);
    for (int colour = 0; colour < 3; colour++) {
        const int upper = mix(corners[0][colour], corners[1][colour], columns.weight);
        const int lower = mix(corners[2][colour], corners[3][colour], columns.weight);
        slots[colour] = whole_level(mix(upper, lower, rows.weight), bits);
    }
}
