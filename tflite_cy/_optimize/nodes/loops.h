/* The inner loops. `loops_*.c` each compile the same source, `loops/`, for one instruction set. */
#ifndef TFLK_LOOPS_H
#define TFLK_LOOPS_H

#include "install.h"

#include "../../_system/integers.h"

#if defined(__GNUC__) && defined(__x86_64__)
#define TFLK_X86
#elif defined(__GNUC__) && defined(__aarch64__)
#define TFLK_NEON
#endif

#ifdef TFLK_X86
enum { TFLK_IS_X86 = 1 };
#else
enum { TFLK_IS_X86 = 0 };
#endif

typedef struct { int32_t fraction, shift; } tflk_multiplier;

enum {
    TFLK_MAX_LANES = 16, /* Floats in the widest vector. */
    TFLK_CHUNK = 384,    /* A multiple of every tile of `convolve`. */
    TFLK_CELLS = 16,     /* An LSTM's cells are packed in blocks of this many. */
    TFLK_DOT_STEP = 32,  /* `dot_rows` takes lengths that are multiples of this. */
    TFLK_TILE_ROWS = 6,  /* `multiply_bytes` sums this many rows at once, */
    TFLK_MAX_PANEL = 32, /* by up to this many columns. */
    TFLK_SUMS = 4,       /* `softmax` sums this many rows at once. */
};

/* Many rows of real values, and their spectra. */
typedef struct {
    const float *input;
    float *output;
    ptrdiff_t rows, width, length; /* Rows are cut or padded from `width` to `length`. */
    const double *roots;           /* cos and -sin of 2 pi k / length, for each k < length. */
    const int32_t *reversed;       /* Each index below length / 2, with its bits reversed. */
    void *scratch;                 /* length * TFLK_MAX_LANES * 4 bytes. */
} tflk_fft;

/* One weight of a convolution, and the shift of the input that it multiplies. */
typedef struct { int32_t input, weight; } tflk_tap;

/* Up to TFLK_CHUNK neighbouring positions of a few output channels. */
typedef struct {
    const float *input, *weights, *bias;
    const tflk_tap *taps;
    ptrdiff_t tap_count, weights_per_channel, channels, positions;
    float low, high;
    float *output; /* [channels][TFLK_CHUNK] */
} tflk_strip;

/* One step of one sequence. The weights are [block][1 + inputs + cells][gate][TFLK_CELLS], and
 * start with the bias. `cell`, `output` and each of four `gates` have room for whole blocks. */
typedef struct {
    const float *weights, *input_and_hidden;
    ptrdiff_t inputs, cells;
    bool is_coupled;
    float clip;
    float *gates, *cell, *output;
} tflk_float_step;

/* The same for integers, once the products are summed. Gates are input, forget, cell, output. */
typedef struct {
    const int64_t *sums[2]; /* From the input and from the hidden state: [gate][padded cells]. */
    const int32_t *bias;
    tflk_multiplier scales[2][4], hidden_scale;
    ptrdiff_t padded_cells;
    bool is_coupled;
    int cell_bits, clip, hidden_zero_point; /* The cell has `cell_bits` before its binary point. */
    int16_t *gates, *cell;
    int8_t *output;
} tflk_int8_step;

/* Element [line][k] is at data[line * line_step + k * depth_step]. One of the steps is 1. */
typedef struct {
    const void *data;
    ptrdiff_t lines, line_step, depth_step;
} tflk_matrix;

/* Each line of one int8 matrix times each line of another. */
typedef struct {
    tflk_matrix left, right;
    ptrdiff_t depth, block; /* `block` left lines, in whole tiles, are copied at a time. */
    const int32_t *bias;    /* Optional. */
    int32_t left_zero, right_zero, output_zero, low, high;
    tflk_multiplier scale;  /* Its shift is negative. */
    bool rounds_halves_up;  /* Or else away from zero. */
    int8_t *output;         /* [left.lines][right.lines] */
    void *scratch;          /* block + 2 * TFLK_MAX_PANEL lines of int16, each of an even length. */
} tflk_byte_product;

/* Up to TFLK_CHUNK rows of bytes, which `flip` makes unsigned. The output may be the input. */
typedef struct {
    const uint8_t *input;
    uint8_t *output, flip;
    ptrdiff_t rows, length;
    const float *weights; /* Of each value, in a row whose largest is 255. */
    float scale, half;    /* The output's step, and what is added before truncating. */
    void *scratch;        /* 9 bytes a value, for a multiple of TFLK_SUMS rows and a vector. */
} tflk_softmax;

typedef enum { TFLK_ADD, TFLK_SUBTRACT, TFLK_MULTIPLY, TFLK_PRELU } tflk_arithmetic;

struct tflk_loops {
    const char *name;
    int lanes;
    void (*look_up)(const uint8_t *table, const uint8_t *input, uint8_t *output, ptrdiff_t count);
    /* The output may be the input. `constants` has room for whole vectors. */
    void (*combine)(tflk_arithmetic, const float *input, const float *constants, float low,
                    float high, float *output, ptrdiff_t count);
    void (*rfft)(const tflk_fft *);
    /* These two give false if a value needs the C library's care, such as a NaN. */
    bool (*magnitudes)(const float *pairs, float *output, ptrdiff_t count);
    bool (*powers)(const float *input, float exponent, float *output, ptrdiff_t count);
    /* target[column * target_step + row] = source[row * source_step + column], for any 4 bytes. */
    void (*transpose)(const float *source, ptrdiff_t source_step, ptrdiff_t rows, ptrdiff_t columns,
                      float *target, ptrdiff_t target_step);
    void (*convolve)(const tflk_strip *);
    void (*lstm_float)(const tflk_float_step *);
    void (*lstm_int8)(const tflk_int8_step *);
    /* `count` is a multiple of 4, and the rows' values are within 255 of zero. */
    void (*dot_rows)(const int16_t *vector, const int16_t *rows, ptrdiff_t count, ptrdiff_t length,
                     int64_t *sums);
    void (*widen)(const uint8_t *input, uint8_t flip, float *output, ptrdiff_t count);
    /* The row of each column's first extreme. False if there is a NaN. */
    bool (*find_best)(const float *values, ptrdiff_t rows, ptrdiff_t columns, float sign,
                      float *best, int32_t *found);
    /* The same along up to TFLK_CHUNK rows of 4 to 256 bytes, each taken with `flip` applied. */
    void (*find_best_bytes)(const uint8_t *values, ptrdiff_t rows, ptrdiff_t length, uint8_t flip,
                            int32_t *found);
    void (*multiply_bytes)(const tflk_byte_product *);
    void (*softmax)(const tflk_softmax *);
};

extern const tflk_loops tflk_portable, tflk_avx2, tflk_avx512, tflk_neon;

#endif
