/* Defines LOOPS. The includer gives NAME, TARGET, LANES, REGISTERS, FMA and `look_up_vectors`.
 *
 * Loops whose values must stay in registers use the vector types here, with C's own operators. The
 * rest are plain loops without branches, which the compiler vectorizes for TARGET. */
#include <math.h>
#include <string.h>

#if LANES > 1
#define INLINE static inline __attribute__((always_inline)) TARGET
#define UNROLL _Pragma("GCC unroll 16")
typedef float floats __attribute__((vector_size(4 * LANES)));
typedef double doubles __attribute__((vector_size(4 * LANES)));
#else
#define INLINE static inline
#define UNROLL
typedef float floats;
typedef double doubles;
#endif

INLINE floats load(const float *source)
{
    floats values;
    memcpy(&values, source, sizeof values);
    return values;
}

INLINE void store(float *target, floats values)
{
    memcpy(target, &values, sizeof values);
}

INLINE floats spread(float value)
{
    return value - (floats){0};
}

/* NaN passes through. */
INLINE float clamp(float value, float low, float high)
{
    value = value < low ? low : value;
    return value > high ? high : value;
}

#include "convolve.h"
#include "elementwise.h"
#include "fft.h"
#include "lstm_float.h"
#include "lstm_int8.h"

#define QUOTE(word) #word
#define TEXT_OF(macro) QUOTE(macro)

const tflk_loops LOOPS = {
    TEXT_OF(NAME), LANES, look_up, rfft, magnitudes, powers, transpose, convolve, lstm_float,
    lstm_int8, dot_rows, blend_columns, blend_rows, widen, find_best,
};
