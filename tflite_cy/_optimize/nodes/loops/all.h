/* Defines LOOPS. The includer gives NAME, TARGET, LANES, REGISTERS, FMA, TIMES (a rounded
 * product of 16-bit fractions) and `look_up_vectors`. For matmul.h it may give PAIR_PRODUCTS (of
 * int16 values, with each two neighbours added), EVEN_PRODUCTS (of the even int32 lanes, in 64
 * bits) and BLEND_ODD (the odd int32 lanes from its second operand).
 *
 * Simple loops are plain C, which the compiler vectorizes for TARGET. The others use the vector
 * types here, with C's own operators. */
#include <math.h>
#include <string.h>

#if LANES > 1
#define INLINE static inline __attribute__((always_inline)) TARGET
#define UNROLL _Pragma("GCC unroll 16")
/* A short loop that is unrolled first is not vectorized. */
#define NO_UNROLL _Pragma("GCC unroll 1")
typedef float floats __attribute__((vector_size(4 * LANES)));
typedef double doubles __attribute__((vector_size(4 * LANES)));
typedef uint32_t words __attribute__((vector_size(4 * LANES)));
typedef int16_t shorts __attribute__((vector_size(4 * LANES)));
typedef uint16_t ushorts __attribute__((vector_size(4 * LANES)));
/* `test ? a : b` in each lane. */
#define CHOOSE(test, a, b) \
    ((__typeof__(a))(((words)(a) & (words)(test)) | ((words)(b) & ~(words)(test))))
#else
#define INLINE static inline
#define UNROLL
#define NO_UNROLL
typedef float floats;
typedef double doubles;
typedef uint32_t words;
typedef int16_t shorts;
typedef uint16_t ushorts;
#define CHOOSE(test, a, b) ((test) ? (a) : (b))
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
INLINE floats clamp(floats values, float low, float high)
{
    values = CHOOSE(values < low, spread(low), values);
    return CHOOSE(values > high, spread(high), values);
}

#include "convolve.h"
#include "elementwise.h"
#include "fft.h"
#include "lstm_float.h"
#include "lstm_int8.h"
#include "matmul.h"
#include "softmax.h"

#define QUOTE(word) #word
#define TEXT_OF(macro) QUOTE(macro)

const tflk_loops LOOPS = {
    TEXT_OF(NAME), LANES,      look_up,  combine,          rfft,       magnitudes,
    powers,        transpose,  convolve, lstm_float, lstm_int8,
    dot_rows,      widen,       find_best,  find_best_bytes,
    multiply_bytes, softmax,
};
