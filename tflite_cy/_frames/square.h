/* Mixes one pixel from a square of four. It suits any frame, and the edges of one, and it defines
 * what the vector loops for YUV and for turned regions give. */
#ifndef TFLITE_CY_SQUARE_H
#define TFLITE_CY_SQUARE_H

#include "resample_parts.h"

void tflf_mix_square(const tflf_job *job, neighbours columns, neighbours rows, uint8_t *slots);

#endif
