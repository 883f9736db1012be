/* Reads only those pixels of a YUV frame that a filter needs. Each is converted and clamped before
 * it is mixed with others, as if the whole frame had been converted first. */
#ifndef TFLITE_CY_YUV_H
#define TFLITE_CY_YUV_H

#include "resample_parts.h"
#include "yuv_loops.h"

/* Where in a row of a plane the frame's column `x` has its sample. */
static inline ptrdiff_t plane_column(const tflf_plane *plane, ptrdiff_t x)
{
    return ((x + plane->x.phase) >> plane->x.shift) * plane->stride;
}

/* The row of a plane that has the samples of the frame's row `y`. */
static inline const uint8_t *plane_row(const tflf_plane *plane, ptrdiff_t y)
{
    const ptrdiff_t row = (y + plane->y.phase) >> plane->y.shift;
    return plane->samples + ((row >> 1) * plane->pair_stride + (row & 1) * plane->second_row);
}

/* As the vector units multiply: the product's upper bits, rounded. */
static inline int scaled(int value, int factor)
{
    return (value * factor + (1 << 14)) >> 15;
}

static inline int clamped(int colour)
{
    return LEAST(MOST(colour, 0), TFLF_BRIGHTEST);
}

/* Gives red, green and blue, with TFLF_COLOUR_SHIFT bits of a fraction. */
static inline void convert_yuv(const tflf_matrix *by, int y, int u, int v, int rgb[3])
{
    const int luma = scaled(MOST(y - by->black, 0) << TFLF_LUMA_SHIFT, by->luma);
    u = (u - 128) * (1 << TFLF_CHROMA_SHIFT);
    v = (v - 128) * (1 << TFLF_CHROMA_SHIFT);
    rgb[0] = clamped(luma + scaled(v, by->red_v));
    rgb[1] = clamped(luma + scaled(u, by->green_u) + scaled(v, by->green_v));
    rgb[2] = clamped(luma + scaled(u, by->blue_u));
}

/* Gathers the samples of some columns from the rows of one plane. */
typedef struct {
    ptrdiff_t *offsets;
    tflf_pick *picks;
    int loads; /* For each block, or 0 if vectors cannot read the rows. */
    /* The last two rows are kept, since rows of pixels share their chroma. */
    uint8_t *samples[2];
    const uint8_t *rows[2];
} tflf_plane_gatherer;

typedef struct {
    /* The caller lists the columns before the start, and may lower the count. */
    ptrdiff_t *columns, count;
    tflf_plane_gatherer planes[3];
} tflf_gatherer;

void tflf_reserve_gatherer(tflf_gatherer *self, ptrdiff_t most_columns, scratch *memory);
void tflf_start_gatherer(tflf_gatherer *self, const tflf_job *job);

/* Gives the samples of row `y`, without losing those of the row `kept`. `next` is read soon. */
tflf_samples tflf_gather(tflf_gatherer *self, const tflf_job *job, ptrdiff_t y, ptrdiff_t kept,
                         ptrdiff_t next);

/* Converts a run of each row to pixels of four slots, for the area filter. */
typedef struct {
    tflf_gatherer gatherer;
    uint8_t *slots;
    ptrdiff_t converted_row;
} tflf_yuv_rows;

void tflf_reserve_yuv_rows(tflf_yuv_rows *self, ptrdiff_t count, scratch *memory);
void tflf_start_yuv_rows(tflf_yuv_rows *self, const tflf_job *job, ptrdiff_t first_column);
const uint8_t *tflf_yuv_row(tflf_yuv_rows *self, const tflf_job *job, ptrdiff_t y, ptrdiff_t next);

#endif
