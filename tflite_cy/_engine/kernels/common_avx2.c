/* The kernels that every x86 row of the table shares. */
#include "x86.h"

#ifdef TFE_X86
#define TARGET AVX2
#include "vectors_256.h"

#include "requantize.h"

#include "floats_avx2.h"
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
    .logistic = logistic,
    .silu = silu,
    .hard_swish = hard_swish,
    .add_floats = add_floats,
    .multiply_floats = multiply_floats,
};
#endif
