/* Quantization over plain memory. Pointers may be unaligned; buffers must not overlap. */
#ifndef TFLITE_CY_QUANTIZE_H
#define TFLITE_CY_QUANTIZE_H

#include <stdbool.h>
#include <stddef.h>

#include "../_arrays/type_codes.h"
#include "../_system/cpu.h"

/* Element i belongs to channel (i / inner) % channels. A channel has a four-byte factor and a
 * four-byte offset: a scale and an int32 zero point, or a standard deviation and a float mean. */
typedef struct {
    ptrdiff_t channels;
    ptrdiff_t inner;
    const void *factors;
    const void *offsets;
} tflq_parameters;

/* From FLOAT32, FLOAT64 or UINT8 to an integer type, or to FLOAT32, which ignores `affine`.
 * `normalization` may be NULL. Kernels agree as long as the zero points fit the integer type. */
void tflq_quantize(const void *source, int source_type, void *target, int target_type,
                   ptrdiff_t count, const tflq_parameters *affine,
                   const tflq_parameters *normalization);

/* The numbers of the rule by which `predict` refuses values. refusal.py applies and explains it. */
enum {
    TFLQ_WIDTHS_ABOVE = 1,
    TFLQ_WIDTHS_BELOW = 4,
    TFLQ_FEW_VALUES = 16,
    TFLQ_SMALL_SHARE = 8,
};

/* As tflq_quantize, to an integer type. Gives false only if the rule is sure to accept each row of
 * `row_length` values. Kernels may differ in what else they doubt. */
bool tflq_screen(const void *source, int source_type, void *target, int target_type,
                 ptrdiff_t count, ptrdiff_t row_length, const tflq_parameters *affine,
                 const tflq_parameters *normalization);

void tflq_dequantize(const void *source, int source_type, void *target, ptrdiff_t count,
                     const tflq_parameters *affine);

/* From now on, each call takes the fastest kernel that `*usable` allows. Until then it is the
 * scalar one. */
void tflq_follow(const tfcy_features *usable);
const char *tflq_kernel_in_use(void);

#endif
