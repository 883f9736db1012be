/* What an instruction set supplies, and the one-value arithmetic that each must reproduce. */
#ifndef TFLITE_CY_QUANTIZE_KERNEL_H
#define TFLITE_CY_QUANTIZE_KERNEL_H

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "quantize.h"

#if defined(__aarch64__) || defined(_M_ARM64) || defined(_M_ARM64EC)
#define TFLQ_HAS_NEON 1
#elif defined(__x86_64__) || defined(_M_X64)
#define TFLQ_HAS_AVX2 1
#endif

/* Operations and types are constants at every call, so inlining leaves no branch in a loop. */
#if defined(__GNUC__) || defined(__clang__)
#define TFLQ_INLINE static inline __attribute__((always_inline))
#else
#define TFLQ_INLINE static __forceinline
#endif

#define TFLQ_PARAMETER_SIZE 4

/* x86 and Arm give a new NaN different signs, so normalizing stores this one for all of them. */
#define TFLQ_NAN_BITS 0x7FC00000

/* SCREEN stores what QUANTIZE does, and also keeps a tally. */
enum {
    TFLQ_CAST,
    TFLQ_NORMALIZE,
    TFLQ_QUANTIZE,
    TFLQ_SCREEN,
    TFLQ_DEQUANTIZE,
    TFLQ_OPERATION_LIMIT
};

/* The values far outside the type's range, and the NaNs. Either may be too high, never too low. */
typedef struct {
    ptrdiff_t distant, nans;
} tflq_tally;

/* Converts `count` > 0 values. With `varying`, each has a factor and an offset of its own. */
typedef tflq_tally tflq_loop(const char *source, char *target, ptrdiff_t count,
                             const char *factors, const char *offsets, bool varying);

/* One side of an operation is always float32. `type` names the other side throughout. */
typedef struct {
    const char *name;
    tflq_loop *loops[TFLQ_OPERATION_LIMIT][TFCY_TYPE_LIMIT];
} tflq_kernel;

extern const tflq_kernel tflq_scalar;
#ifdef TFLQ_HAS_AVX2
extern const tflq_kernel tflq_avx2;
#endif
#ifdef TFLQ_HAS_NEON
extern const tflq_kernel tflq_neon;
#endif

TFLQ_INLINE ptrdiff_t item_size(int type)
{
    switch (type) {
    case TFCY_INT8:
    case TFCY_UINT8: return 1;
    case TFCY_INT16: return 2;
    case TFCY_FLOAT64: return 8;
    default: return 4;
    }
}

TFLQ_INLINE bool quantizes(int operation)
{
    return operation == TFLQ_QUANTIZE || operation == TFLQ_SCREEN;
}

TFLQ_INLINE ptrdiff_t source_item_size(int operation, int type)
{
    return item_size(quantizes(operation) ? TFCY_FLOAT32 : type);
}

TFLQ_INLINE ptrdiff_t target_item_size(int operation, int type)
{
    return item_size(quantizes(operation) ? type : TFCY_FLOAT32);
}

TFLQ_INLINE int32_t read_integer(const char *source, int type)
{
    int16_t narrow;
    int32_t wide;
    switch (type) {
    case TFCY_INT8: return *(const signed char *)source;
    case TFCY_UINT8: return *(const unsigned char *)source;
    case TFCY_INT16: memcpy(&narrow, source, sizeof narrow); return narrow;
    default: memcpy(&wide, source, sizeof wide); return wide;
    }
}

TFLQ_INLINE float read_real(const char *source, int type)
{
    float narrow;
    double wide;
    switch (type) {
    case TFCY_FLOAT32: memcpy(&narrow, source, sizeof narrow); return narrow;
    case TFCY_FLOAT64: memcpy(&wide, source, sizeof wide); return (float)wide;
    default: return (float)read_integer(source, type);
    }
}

TFLQ_INLINE int64_t clamp(int64_t value, int64_t low, int64_t high)
{
    value = value < low ? low : value;
    return value > high ? high : value;
}

TFLQ_INLINE void write_saturated(char *target, int type, int64_t value)
{
    if (type == TFCY_INT8) {
        *(signed char *)target = (signed char)clamp(value, INT8_MIN, INT8_MAX);
    } else if (type == TFCY_UINT8) {
        *(unsigned char *)target = (unsigned char)clamp(value, 0, UINT8_MAX);
    } else if (type == TFCY_INT16) {
        int16_t stored = (int16_t)clamp(value, INT16_MIN, INT16_MAX);
        memcpy(target, &stored, sizeof stored);
    } else {
        int32_t stored = (int32_t)clamp(value, INT32_MIN, INT32_MAX);
        memcpy(target, &stored, sizeof stored);
    }
}

TFLQ_INLINE int64_t round_to_steps(float ratio)
{
    const float limit = 8589934592.0f; /* 2^33 saturates int32 whatever the zero point is. */
    ratio = ratio == ratio ? ratio : 0.0f;
    ratio = ratio > -limit ? ratio : -limit;
    ratio = ratio < limit ? ratio : limit;
    return (int64_t)rintf(ratio);
}

/* A value is far if it would be stored beyond these, had the type room. Floats are too coarse for
 * int32's limits, so its own range stands in for them. */
TFLQ_INLINE float far_above(int type)
{
    switch (type) {
    case TFCY_INT8: return INT8_MAX + TFLQ_WIDTHS_ABOVE * UINT8_MAX;
    case TFCY_UINT8: return UINT8_MAX + TFLQ_WIDTHS_ABOVE * UINT8_MAX;
    case TFCY_INT16: return INT16_MAX + TFLQ_WIDTHS_ABOVE * UINT16_MAX;
    default: return -(float)INT32_MIN;
    }
}

TFLQ_INLINE float far_below(int type)
{
    switch (type) {
    case TFCY_INT8: return INT8_MIN - TFLQ_WIDTHS_BELOW * UINT8_MAX;
    case TFCY_UINT8: return -TFLQ_WIDTHS_BELOW * UINT8_MAX;
    case TFCY_INT16: return INT16_MIN - TFLQ_WIDTHS_BELOW * UINT16_MAX;
    default: return (float)INT32_MIN;
    }
}

TFLQ_INLINE void convert_value(int operation, int type, const char *source, char *target,
                               const char *factor, const char *offset, tflq_tally *tally)
{
    float real;
    if (quantizes(operation)) {
        /* Every loop divides, since a reciprocal would change some results. */
        float ratio = read_real(source, TFCY_FLOAT32) / read_real(factor, TFCY_FLOAT32);
        int64_t level = round_to_steps(ratio) + read_integer(offset, TFCY_INT32);
        write_saturated(target, type, level);
        if (operation == TFLQ_SCREEN) {
            tally->distant += level > (int64_t)far_above(type) || level < (int64_t)far_below(type);
            tally->nans += ratio != ratio;
        }
        return;
    }
    if (operation == TFLQ_DEQUANTIZE) {
        int64_t steps = (int64_t)read_integer(source, type) - read_integer(offset, TFCY_INT32);
        /* Adding zero changes only the -0.0 that a scale of 0 would give. */
        real = (float)steps * read_real(factor, TFCY_FLOAT32) + 0.0f;
    } else if (operation == TFLQ_NORMALIZE) {
        const uint32_t nan_bits = TFLQ_NAN_BITS;
        float centred = read_real(source, type) - read_real(offset, TFCY_FLOAT32);
        real = centred / read_real(factor, TFCY_FLOAT32);
        if (real != real)
            memcpy(&real, &nan_bits, sizeof real);
    } else {
        real = read_real(source, type);
    }
    memcpy(target, &real, sizeof real);
}

TFLQ_INLINE tflq_tally convert_one_by_one(int operation, int type, const char *source,
                                          char *target, ptrdiff_t count, const char *factors,
                                          const char *offsets, bool varying)
{
    tflq_tally tally = {0, 0};
    for (ptrdiff_t i = 0; i < count; i++) {
        ptrdiff_t parameter = varying ? i * TFLQ_PARAMETER_SIZE : 0;
        convert_value(operation, type, source + i * source_item_size(operation, type),
                      target + i * target_item_size(operation, type), factors + parameter,
                      offsets + parameter, &tally);
    }
    return tally;
}

#endif
