/* The kernels that every x86 row of the table shares. */
#include "x86.h"

#ifdef TFE_X86
#define TARGET AVX2
#include "vectors_256.h"

#include "float_vectors.h"
#include "requantize.h"

#include "dynamic_avx2.h"
#include "float_pixels_avx2.h"
#include "moves_avx2.h"
#include "pixels_avx2.h"
#include "winograd_avx2.h"

const tfe_common_kernels tfe_common_avx2 = {
    .copy = copy,
    .widen = widen,
    .transpose = transpose,
    .maximum = maximum,
    .add_up = add_up,
    .mix_columns = mix_columns,
    .mix_lines = mix_lines,
    .winograd_input = winograd_input,
    .winograd_output = winograd_output,
    .measure = measure,
    .quantize = quantize,
    .rescale = rescale,
    .widen_halves = widen_halves,
    .float_maximum = float_maximum,
    .add_up_floats = add_up_floats,
    .mix_float_columns = mix_float_columns,
    .mix_float_lines = mix_float_lines,
};
#endif
