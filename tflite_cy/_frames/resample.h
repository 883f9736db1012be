/* Crops, resizes, reorders and scales 8-bit pixels into a tensor, a row at a time.
 * Every instruction set gives the same bits. */
#ifndef TFLITE_CY_RESAMPLE_H
#define TFLITE_CY_RESAMPLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A run of pixels along one axis. No length is 0, and no number is beyond 2^24. */
typedef struct {
    ptrdiff_t start, length;
} tflf_range;

typedef struct {
    ptrdiff_t frame_length, stride; /* The stride is in bytes, and may be 0 or negative. */
    tflf_range from;                /* What is read. It may reach outside the frame. */
    tflf_range to;                  /* Where that goes. It lies within the tensor. */
    ptrdiff_t tensor_length;
} tflf_axis;

/* Along one axis of a plane, pixel i has the sample (i + phase) >> shift. */
typedef struct {
    int shift;
    ptrdiff_t phase;
} tflf_sampling;

/* The samples of Y, U or V. Rows come in pairs, since I420 puts two in each row of an array. */
typedef struct {
    const uint8_t *samples;
    ptrdiff_t stride, second_row, pair_stride; /* In bytes. */
    tflf_sampling x, y;
    ptrdiff_t width; /* The samples in a row. */
} tflf_plane;

/* From YUV to RGB. Y counts from `black`, and U and V from 128. */
typedef struct {
    uint8_t black;
    int16_t luma;                            /* Times 2^14. */
    int16_t red_v, green_u, green_v, blue_u; /* Times 2^13. */
} tflf_matrix;

typedef struct {
    tflf_plane planes[3];
    tflf_matrix matrix;
} tflf_yuv;

/* Turns what is read about a point of the frame, which is in whole or half pixels. */
typedef struct {
    double cos, sin, x, y;
} tflf_turn;

typedef struct {
    const tflf_yuv *yuv; /* If not NULL, it replaces `pixels`, `colours` and the axes' strides. */
    const uint8_t *pixels;
    ptrdiff_t colours[3]; /* The offsets of red, green and blue from a pixel's address. */
    tflf_axis x, y;
    uint8_t fill;
    bool averages_areas; /* Or else it is bilinear. */
    const tflf_turn *turn; /* NULL, or else it is bilinear. */
    bool mirrors;        /* Whether each row of the tensor is reversed, padding included. */
    bool uses_simd;      /* On x86-64, only if the CPU runs AVX2. */

    int channels; /* 1 or 3 */
    bool channels_first;
    int item_size;     /* 1, 2, 4 or 8 */
    const char *table; /* By channel, the item that stands for each of the 256 levels. */
    /* NULL, or three means and three deviations: each item is the float (level - mean) / std. */
    const float *normalization;
} tflf_job;

/* It grows with the lengths of a row of the tensor and, for areas, of the frame. */
uint64_t tflf_scratch_size(const tflf_job *job);

/* `scratch` is aligned as malloc's memory is. Nothing may overlap. */
void tflf_resample(const tflf_job *job, void *scratch, char *tensor);

#endif
