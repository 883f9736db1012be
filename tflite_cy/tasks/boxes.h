/* Turns a detector's raw head into boxes. Nothing here needs Python or the runtime. */
#ifndef TFLITE_CY_BOXES_H
#define TFLITE_CY_BOXES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum { TFLB_FLOAT32, TFLB_INT8, TFLB_UINT8 } tflb_type;

/* A model's output, as it is stored. No length is 0, and `places` is below 2^31. */
typedef struct {
    const void *values;
    tflb_type type;
    float scale; /* For the 8-bit types. It is positive. */
    int32_t zero_point;
    ptrdiff_t places, channels; /* A place is an anchor, or a cell of a grid. */
    bool channels_first;
} tflb_head;

/* Which boxes to give. */
typedef struct {
    float threshold; /* The lowest score that counts. */
    float iou; /* Of two boxes of a class that overlap by more, the weaker one goes. */
    const uint8_t *wanted; /* NULL, or whether each class counts. */
    ptrdiff_t most;
    bool uses_simd; /* On x86-64, only if the CPU runs AVX2. */
} tflb_filter;

typedef struct {
    float left, top, right, bottom;
    float score;
    int32_t class_index, place;
} tflb_box;

/* Each function puts the boxes in `boxes`, best first, and gives their number. Equal scores keep
 * the order of their places. A score that is NaN, or a box that is not finite, is left out. */

/* YOLO: an anchor's channels are its box's centre, width and height, its objectness if it has one,
 * a score for each of `classes`, and perhaps more. It counts for its best class alone.
 * `boxes` has room for each anchor, and `scratch` for a float and a byte for each. */
ptrdiff_t tflb_decode_anchors(const tflb_head *head, ptrdiff_t classes, bool has_objectness,
                              const tflb_filter *filter, void *scratch, tflb_box *boxes);

/* Whether the first or the second channel of any anchor is finite and above `limit`. */
bool tflb_has_centre_beyond(const tflb_head *head, float limit);

/* FOMO: a cell's channels score the background and then each class. Cells of a class that touch,
 * at a side or a corner, make one box, which is measured in cells and has their best score.
 * `boxes` has room for each value of the head, and `scratch` for two int32_t for each cell. */
ptrdiff_t tflb_decode_cells(const tflb_head *head, ptrdiff_t width, const tflb_filter *filter,
                            void *scratch, tflb_box *boxes);

#endif
