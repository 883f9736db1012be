/* Nearly all of a head is background. So each score is first compared with the threshold as it is
 * stored, and only the few places that pass are dequantized. */
#include "boxes.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The scans are plain loops, which compilers vectorize. On x86-64 they are compiled twice. */
#ifdef __GNUC__
#define INLINE static inline __attribute__((always_inline))
#else
#define INLINE static inline
#endif
#if defined(__GNUC__) && defined(__x86_64__)
#define AVX2 __attribute__((target("avx2")))
#else
#define AVX2
#endif

/* The first wins unless the second is beyond it, so a NaN in second place never wins. */
#define MOST(a, b) ((b) > (a) ? (b) : (a))
#define LEAST(a, b) ((b) < (a) ? (b) : (a))

enum { ROWS_AT_ONCE = 8, NO_LEVEL = 256 };

/* Reading a head. A level is a stored byte as a number from 0 to 255 that rises with its value. */

INLINE uint8_t flip_of(const tflb_head *head)
{
    return head->type == TFLB_INT8 ? 0x80 : 0;
}

INLINE float real_of(const tflb_head *head, int level)
{
    return (float)(level - flip_of(head) - head->zero_point) * head->scale;
}

INLINE ptrdiff_t offset_of(const tflb_head *head, ptrdiff_t place, ptrdiff_t channel)
{
    return head->channels_first ? channel * head->places + place : place * head->channels + channel;
}

INLINE float value_at(const tflb_head *head, ptrdiff_t place, ptrdiff_t channel)
{
    const ptrdiff_t at = offset_of(head, place, channel);
    if (head->type == TFLB_FLOAT32)
        return ((const float *)head->values)[at];
    return real_of(head, ((const uint8_t *)head->values)[at] ^ flip_of(head));
}

/* The lowest level whose value reaches the threshold, or NO_LEVEL. */
static int lowest_level(const tflb_head *head, float threshold)
{
    int low = 0, high = NO_LEVEL;
    while (low < high) {
        const int middle = (low + high) / 2;
        if (real_of(head, middle) < threshold)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Which anchors to look at. Each scan sets `passes` to whether some channel from `first` to `last`
 * reaches the threshold. Where the channels come first, it also leaves each anchor's `best`. */

INLINE void scan_level_rows(const tflb_head *head, ptrdiff_t first, ptrdiff_t last, int lowest,
                            uint8_t *restrict best, uint8_t *restrict passes)
{
    const ptrdiff_t places = head->places;
    const uint8_t *const values = head->values, flip = flip_of(head);
    memset(best, 0, (size_t)places);
    for (ptrdiff_t row = first; row <= last; row += ROWS_AT_ONCE) {
        const uint8_t *rows[ROWS_AT_ONCE];
        for (int at = 0; at < ROWS_AT_ONCE; at++)
            rows[at] = values + LEAST(row + at, last) * places;
        for (ptrdiff_t i = 0; i < places; i++) {
            uint8_t most = best[i];
            for (int at = 0; at < ROWS_AT_ONCE; at++) {
                const uint8_t level = rows[at][i] ^ flip;
                most = MOST(most, level);
            }
            best[i] = most;
        }
    }
    for (ptrdiff_t i = 0; i < places; i++)
        passes[i] = best[i] >= (uint8_t)lowest;
}

INLINE void scan_float_rows(const tflb_head *head, ptrdiff_t first, ptrdiff_t last, float threshold,
                            float *restrict best, uint8_t *restrict passes)
{
    const ptrdiff_t places = head->places;
    for (ptrdiff_t i = 0; i < places; i++)
        best[i] = -FLT_MAX;
    for (ptrdiff_t row = first; row <= last; row += ROWS_AT_ONCE) {
        const float *rows[ROWS_AT_ONCE];
        for (int at = 0; at < ROWS_AT_ONCE; at++)
            rows[at] = (const float *)head->values + LEAST(row + at, last) * places;
        for (ptrdiff_t i = 0; i < places; i++) {
            float most = best[i];
            for (int at = 0; at < ROWS_AT_ONCE; at++)
                most = MOST(most, rows[at][i]);
            best[i] = most;
        }
    }
    for (ptrdiff_t i = 0; i < places; i++)
        passes[i] = best[i] >= threshold;
}

/* For a head whose channels come last. */
INLINE void scan_anchors(const tflb_head *head, ptrdiff_t first, ptrdiff_t last, int lowest,
                         float threshold, uint8_t *restrict passes)
{
    const uint8_t flip = flip_of(head);
    for (ptrdiff_t place = 0; place < head->places; place++) {
        const ptrdiff_t start = place * head->channels;
        int any = 0;
        if (head->type == TFLB_FLOAT32) {
            for (ptrdiff_t at = start + first; at <= start + last; at++)
                any |= ((const float *)head->values)[at] >= threshold;
        } else {
            for (ptrdiff_t at = start + first; at <= start + last; at++)
                any |= (((const uint8_t *)head->values)[at] ^ flip) >= lowest;
        }
        passes[place] = (uint8_t)any;
    }
}

INLINE void scan(const tflb_head *head, ptrdiff_t first, ptrdiff_t last, float threshold,
                 void *best, uint8_t *passes)
{
    const int lowest = head->type == TFLB_FLOAT32 ? 0 : lowest_level(head, threshold);
    if (lowest == NO_LEVEL)
        memset(passes, false, (size_t)head->places);
    else if (!head->channels_first)
        scan_anchors(head, first, last, lowest, threshold, passes);
    else if (head->type == TFLB_FLOAT32)
        scan_float_rows(head, first, last, threshold, best, passes);
    else
        scan_level_rows(head, first, last, lowest, best, passes);
}

AVX2 static void scan_with_simd(const tflb_head *head, ptrdiff_t first, ptrdiff_t last,
                                float threshold, void *best, uint8_t *passes)
{
    scan(head, first, last, threshold, best, passes);
}

/* Gives an anchor's best class, whose score the scan has left in `best`. Each class lies in another
 * cache line, so this stops at the first that has that score. */
static ptrdiff_t scanned_class(const tflb_head *head, ptrdiff_t place, ptrdiff_t classes,
                               const void *best)
{
    const ptrdiff_t start = offset_of(head, place, 4), step = head->places;
    ptrdiff_t at = 0;
    if (head->type == TFLB_FLOAT32) {
        const float *const scores = (const float *)head->values + start;
        while (at < classes - 1 && scores[at * step] != ((const float *)best)[place])
            at++;
    } else {
        const uint8_t *const scores = (const uint8_t *)head->values + start;
        const uint8_t stored = ((const uint8_t *)best)[place] ^ flip_of(head);
        while (at < classes - 1 && scores[at * step] != stored)
            at++;
    }
    return at;
}

/* The same for a head of any form. Of equal scores, the first wins. */
static ptrdiff_t best_class(const tflb_head *head, ptrdiff_t place, ptrdiff_t first,
                            ptrdiff_t classes)
{
    ptrdiff_t best = 0;
    float most = -FLT_MAX;
    for (ptrdiff_t at = 0; at < classes; at++) {
        const float score = value_at(head, place, first + at);
        best = score > most ? at : best;
        most = MOST(most, score);
    }
    return best;
}

/* Sets a box's edges from its anchor, and gives whether they are finite. */
static bool read_edges(const tflb_head *head, tflb_box *box)
{
    const float x = value_at(head, box->place, 0), y = value_at(head, box->place, 1);
    const float across = fabsf(value_at(head, box->place, 2)) / 2;
    const float down = fabsf(value_at(head, box->place, 3)) / 2;
    box->left = x - across;
    box->right = x + across;
    box->top = y - down;
    box->bottom = y + down;
    return isfinite(box->right - box->left) && isfinite(box->bottom - box->top);
}

/* Suppression */

static int best_first(const void *first, const void *second)
{
    const tflb_box *a = first, *b = second;
    if (a->score != b->score)
        return a->score > b->score ? -1 : 1;
    if (a->place != b->place)
        return a->place < b->place ? -1 : 1;
    return (a->class_index > b->class_index) - (a->class_index < b->class_index);
}

static double area_of(const tflb_box *box)
{
    return ((double)box->right - box->left) * ((double)box->bottom - box->top);
}

/* Scaling an axis changes no ratio of areas, so fractions of the input serve as well as pixels. */
static bool overlap_beyond(const tflb_box *a, const tflb_box *b, float iou)
{
    const double width = (double)LEAST(a->right, b->right) - MOST(a->left, b->left);
    const double height = (double)LEAST(a->bottom, b->bottom) - MOST(a->top, b->top);
    if (width <= 0 || height <= 0)
        return false;
    return width * height > iou * (area_of(a) + area_of(b) - width * height);
}

/* Moves each box that no better one of its class suppresses to the front. */
static ptrdiff_t suppress(tflb_box *boxes, ptrdiff_t count, const tflb_filter *filter)
{
    ptrdiff_t kept = 0;
    for (ptrdiff_t at = 0; at < count && kept < filter->most; at++) {
        bool is_suppressed = false;
        for (ptrdiff_t better = 0; better < kept && !is_suppressed; better++)
            is_suppressed = boxes[better].class_index == boxes[at].class_index
                && overlap_beyond(&boxes[better], &boxes[at], filter->iou);
        if (!is_suppressed)
            boxes[kept++] = boxes[at];
    }
    return kept;
}

ptrdiff_t tflb_decode_anchors(const tflb_head *head, ptrdiff_t classes, bool has_objectness,
                              const tflb_filter *filter, void *scratch, tflb_box *boxes)
{
    /* A class's score is at most 1, so the objectness alone can rule an anchor out. */
    const ptrdiff_t last = has_objectness ? 4 : 3 + classes;
    uint8_t *const passes = (uint8_t *)scratch + sizeof(float) * (size_t)head->places;
    if (filter->uses_simd)
        scan_with_simd(head, 4, last, filter->threshold, scratch, passes);
    else
        scan(head, 4, last, filter->threshold, scratch, passes);

    ptrdiff_t count = 0;
    const uint8_t *next = passes, *const end = passes + head->places;
    for (; (next = memchr(next, true, (size_t)(end - next))); next++) {
        const ptrdiff_t place = next - passes, first = 4 + has_objectness;
        const ptrdiff_t chosen = head->channels_first && !has_objectness
            ? scanned_class(head, place, classes, scratch)
            : best_class(head, place, first, classes);
        tflb_box box = {.score = value_at(head, place, first + chosen),
                        .class_index = (int32_t)chosen,
                        .place = (int32_t)place};
        if (has_objectness)
            box.score *= value_at(head, box.place, 4);
        const bool is_wanted = !filter->wanted || filter->wanted[box.class_index];
        if (is_wanted && box.score >= filter->threshold && read_edges(head, &box))
            boxes[count++] = box;
    }
    qsort(boxes, (size_t)count, sizeof(tflb_box), best_first);
    return suppress(boxes, count, filter);
}

bool tflb_has_centre_beyond(const tflb_head *head, float limit)
{
    if (head->type != TFLB_FLOAT32 && real_of(head, NO_LEVEL - 1) <= limit)
        return false;
    int is_beyond = 0;
    if (head->type == TFLB_FLOAT32 && head->channels_first) {
        const float *const centres = head->values;
        for (ptrdiff_t at = 0; at < 2 * head->places; at++)
            is_beyond |= (centres[at] > limit) & (centres[at] <= FLT_MAX);
        return is_beyond;
    }
    for (ptrdiff_t at = 0; at < 2 * head->places && !is_beyond; at++) {
        const float centre = value_at(head, at / 2, at % 2);
        is_beyond = centre > limit && centre <= FLT_MAX;
    }
    return is_beyond;
}

/* Grids */

/* Grows a box from its cell over all that touch. `is_open` marks the cells that can still join. */
static void grow(const tflb_head *head, ptrdiff_t width, int32_t *is_open, int32_t *pending,
                 tflb_box *box)
{
    const ptrdiff_t height = head->places / width;
    ptrdiff_t count = 0;
    pending[count++] = box->place;
    is_open[box->place] = false;
    while (count) {
        const ptrdiff_t cell = pending[--count], x = cell % width, y = cell / width;
        box->score = MOST(box->score, value_at(head, cell, box->class_index));
        box->left = LEAST(box->left, (float)x);
        box->top = LEAST(box->top, (float)y);
        box->right = MOST(box->right, (float)(x + 1));
        box->bottom = MOST(box->bottom, (float)(y + 1));
        for (ptrdiff_t row = MOST(y - 1, 0); row <= LEAST(y + 1, height - 1); row++) {
            for (ptrdiff_t column = MOST(x - 1, 0); column <= LEAST(x + 1, width - 1); column++) {
                if (is_open[row * width + column])
                    pending[count++] = (int32_t)(row * width + column);
                is_open[row * width + column] = false;
            }
        }
    }
}

ptrdiff_t tflb_decode_cells(const tflb_head *head, ptrdiff_t width, const tflb_filter *filter,
                            void *scratch, tflb_box *boxes)
{
    int32_t *const is_open = scratch, *const pending = is_open + head->places;
    ptrdiff_t count = 0;
    for (ptrdiff_t class_index = 1; class_index < head->channels; class_index++) {
        if (filter->wanted && !filter->wanted[class_index])
            continue;
        for (ptrdiff_t cell = 0; cell < head->places; cell++)
            is_open[cell] = value_at(head, cell, class_index) >= filter->threshold;
        for (ptrdiff_t cell = 0; cell < head->places; cell++) {
            if (!is_open[cell])
                continue;
            boxes[count] = (tflb_box){.left = FLT_MAX,
                                      .top = FLT_MAX,
                                      .score = -FLT_MAX,
                                      .class_index = (int32_t)class_index,
                                      .place = (int32_t)cell};
            grow(head, width, is_open, pending, &boxes[count++]);
        }
    }
    qsort(boxes, (size_t)count, sizeof(tflb_box), best_first);
    return LEAST(count, filter->most);
}
