/* The loops for YUV that an instruction set supplies. Plain C defines their results, and serves
 * where they give 0, as they do for a `count` of less than a vector. Otherwise they give `count`.
 */
#ifndef TFLITE_CY_YUV_LOOPS_H
#define TFLITE_CY_YUV_LOOPS_H

#include "resample.h"
#include "resample_loops.h"

enum {
    /* With the matrix's own scales, these leave a colour with so many bits of a fraction. */
    TFLF_LUMA_SHIFT = 7,
    TFLF_CHROMA_SHIFT = 8,
    TFLF_COLOUR_SHIFT = 6,
    TFLF_BRIGHTEST = 255 << TFLF_COLOUR_SHIFT,

    TFLF_BLOCK = 16, /* The samples that are gathered together, and the bytes of one load. */
    TFLF_NOT_PICKED = 0x80
};

/* A load from a row for each of two blocks, and which of its bytes each of their samples is. */
typedef struct {
    uint8_t bytes[2][TFLF_BLOCK];
    int32_t offsets[2];
    char padding[24]; /* To a cache line. */
} tflf_pick;

/* Gathers `count` pairs of blocks, each with `loads` picks. `ahead` is a row that is read soon. */
ptrdiff_t tflf_pick_samples(const uint8_t *row, const uint8_t *ahead, const tflf_pick *picks,
                            int loads, uint8_t *samples, ptrdiff_t count);

/* The samples of some pixels, side by side. */
typedef struct {
    const uint8_t *y, *u, *v;
} tflf_samples;

/* Converts to pixels of four slots. */
ptrdiff_t tflf_yuv_to_slots(const tflf_samples *samples, const tflf_matrix *matrix, uint8_t *slots,
                            ptrdiff_t count);

/* Converts and mixes pixels 2i and 2i + 1 of an upper and a lower row into pixel i of `levels`,
 * with the right pixels' weight in `across` and the lower ones' in `down`. The latter lie
 * `down_step` apart: 1, or 0 if all share the first. */
ptrdiff_t tflf_mix_yuv_squares(const tflf_samples rows[2], const tflf_matrix *matrix,
                               const int16_t *across, const int16_t *down, ptrdiff_t down_step,
                               uint8_t *levels, ptrdiff_t count);

#endif
