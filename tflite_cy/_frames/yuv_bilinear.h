/* The bilinear filter for YUV. It converts only the four pixels that each of the tensor's mixes. */
#ifndef TFLITE_CY_YUV_BILINEAR_H
#define TFLITE_CY_YUV_BILINEAR_H

#include "yuv.h"

typedef struct {
    neighbours *columns;
    ptrdiff_t inside_start, inside_count; /* The columns whose neighbours are both in the frame. */
    int16_t *across; /* The weights of those columns. */
    tflf_gatherer gatherer;
} tflf_yuv_bilinear;

void tflf_reserve_yuv_bilinear(tflf_yuv_bilinear *self, const tflf_job *job, scratch *memory);
void tflf_start_yuv_bilinear(tflf_yuv_bilinear *self, const tflf_job *job);
void tflf_yuv_bilinear_row(tflf_yuv_bilinear *self, const tflf_job *job, ptrdiff_t y,
                           uint8_t *levels);

#endif
