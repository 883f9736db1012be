/* The loops that an instruction set supplies. Each does as many whole vectors as it can, and gives
 * how many of the `count` that was. The caller does the rest, and so defines the results.
 *
 * Between the loops a pixel has four slots: red, green, blue and one that means nothing. */
#ifndef TFLITE_CY_RESAMPLE_LOOPS_H
#define TFLITE_CY_RESAMPLE_LOOPS_H

#include <stddef.h>
#include <stdint.h>

#if defined(__aarch64__) || defined(_M_ARM64) || defined(_M_ARM64EC)
#define TFLF_HAS_NEON 1
#elif defined(__x86_64__) || defined(_M_X64)
#define TFLF_HAS_AVX2 1
#endif

#ifdef __GNUC__
#define ALWAYS_INLINE inline __attribute__((always_inline))
#else
#define ALWAYS_INLINE inline
#endif

enum {
    TFLF_SLOTS = 4,
    TFLF_WINDOW = 8,       /* Bytes that one load takes, to have two neighbouring pixels. */
    TFLF_LEVEL_SHIFT = 7,  /* Interpolated levels keep this many bits of a fraction. */
    TFLF_WEIGHT_SHIFT = 15 /* Fewer would stray more than one level from OpenCV. */
};

/* For a loop that leaves no rest: its last vector may overlap the one before it. */
static inline ptrdiff_t vector_start(ptrdiff_t next, ptrdiff_t length, ptrdiff_t count)
{
    return next + length <= count ? next : count - length;
}

/* Where each slot of the left and of the right pixels lies, in two windows side by side. */
typedef struct {
    uint8_t left[2 * TFLF_SLOTS], right[2 * TFLF_SLOTS];
} tflf_window;

/* Pixel i has its window at `row + offsets[i]`, and the right one's weight in each slot.
 * `ahead` is a row that is read soon, for the cache. */
ptrdiff_t tflf_mix_columns(const uint8_t *row, const uint8_t *ahead, const ptrdiff_t *offsets,
                           const int16_t *weights, const tflf_window *window, int16_t *mixed,
                           ptrdiff_t count);

/* Mixes two such rows of `count` slots, and rounds to whole levels. */
ptrdiff_t tflf_mix_rows(const int16_t *upper, const int16_t *lower, int16_t weight, uint8_t *levels,
                        ptrdiff_t count);

/* Mixes pixel i from the windows at `upper + offsets[i]` and a row further, with the right pixels'
 * weight in `across` and the lower ones' in `down`. It does all of them, unless they are few. */
ptrdiff_t tflf_mix_squares(const uint8_t *upper, ptrdiff_t row_stride, const ptrdiff_t *offsets,
                           const tflf_window *window, const int16_t *across, const int16_t *down,
                           uint8_t *levels, ptrdiff_t count);

/* sums[i] += weight * bytes[i] */
ptrdiff_t tflf_add_row(const uint8_t *bytes, uint32_t weight, uint32_t *sums, ptrdiff_t count);

/* Stores three slots of each pixel, with the bits of `flip` inverted. */
ptrdiff_t tflf_pack(const uint8_t *levels, uint8_t flip, uint8_t *packed, ptrdiff_t count);

/* How eight pixels become 24 floats, which are stored as three vectors. */
typedef struct {
    int32_t pixels[24], shifts[24]; /* Whose level each float takes, and its bit in that pixel. */
    float means[24], stds[24];
    ptrdiff_t vector_step, pixel_step; /* In bytes. */
} tflf_floats;

/* AVX2 only. Arm's small cores look a float up sooner than they divide. */
ptrdiff_t tflf_normalize(const uint8_t *levels, const tflf_floats *plan, char *row,
                         ptrdiff_t count);

#endif
