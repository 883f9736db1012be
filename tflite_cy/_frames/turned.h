/* The bilinear filter for a region that is turned. Each pixel of the tensor mixes a square of four
 * in the frame, as in OpenCV's warpAffine, and those outside the frame have the fill's level. */
#ifndef TFLITE_CY_TURNED_H
#define TFLITE_CY_TURNED_H

#include "resample_parts.h"

typedef struct {
    /* For each pixel of a row: the weights of its square's right and lower pixels. */
    int16_t *across, *down;
    /* For a dense frame: where each square's upper window lies; how far a window starts from its
     * left pixel; and the last place in a row at which one can start. */
    ptrdiff_t *offsets, window_offset, last_window;
    tflf_window window;
    uint8_t *samples[2][3]; /* For YUV: those of the upper and of the lower pixels. */
} tflf_turned;

void tflf_reserve_turned(tflf_turned *self, const tflf_job *job, scratch *memory);
void tflf_start_turned(tflf_turned *self, const tflf_job *job);
void tflf_turned_row(const tflf_turned *self, const tflf_job *job, ptrdiff_t y, uint8_t *levels);

#endif
