/* A template for the elementwise stages of floats. */

/* 1 + e^-x, as 1 + 2^n * 2^f with n whole and f within a half. It is infinite below -88. */
INLINE TARGET vfloat logistic_divisor(vfloat x)
{
    /* Adding this rounds to a whole number, whose low bits are then a float's exponent. */
    const vfloat rounder = splat(0x1.8p23f + 127);
    const vfloat power = clamped(x * splat(-1.44269504f), -100, 128), shifted = power + rounder;
    const vfloat fraction = power - (shifted - rounder);
    /* The series of 2^f. It is within 2e-7 of it. */
    vfloat series = splat(1.5403530e-4f);
    series = fused(series, fraction, splat(1.3333558e-3f));
    series = fused(series, fraction, splat(9.6181291e-3f));
    series = fused(series, fraction, splat(5.5504109e-2f));
    series = fused(series, fraction, splat(2.4022651e-1f));
    series = fused(series, fraction, splat(6.9314718e-1f));
    series = fused(series, fraction, splat(1));
    return fused((vfloat)V(slli_epi32)((vint)shifted, 23), series, splat(1));
}

/* The expression has `x` from the first operand, and may ask for `OTHER`. */
#define OTHER load_floats((const float *)second + at, left)
#define STAGE(name, expression)                                                                    \
    static TARGET void name(void *target, const void *first, const void *second, ptrdiff_t count,  \
                            const tfe_arithmetic *given)                                           \
    {                                                                                              \
        const tfe_arithmetic how = *given;                                                         \
        (void)second, (void)how;                                                                   \
        EACH_VECTOR(count, const vfloat x = load_floats((const float *)first + at, left);          \
                    store_floats((float *)target + at, expression, left));                         \
    }

STAGE(add,
      clamped(fused(splat((float)how.factors[0]), x, splat((float)how.factors[1]) * OTHER), how.low,
              how.high))
STAGE(multiply, clamped((x * OTHER), how.low, how.high))
STAGE(prelu, scale_negatives(x, OTHER))
STAGE(clamp, clamped(x, how.low, how.high))
STAGE(logistic, splat(1) / logistic_divisor(x))
STAGE(silu, x / logistic_divisor(x))
STAGE(hard_swish, clamped(fused(x, splat(1.0f / 6), splat(0.5f)), 0, 1) * x)

#define STAGES                                                                                     \
    {                                                                                              \
        [TFE_ADD] = add, [TFE_MULTIPLY] = multiply, [TFE_PRELU] = prelu, [TFE_CLAMP] = clamp,      \
        [TFE_LOGISTIC] = logistic, [TFE_SILU] = silu, [TFE_HARD_SWISH] = hard_swish,               \
    }
