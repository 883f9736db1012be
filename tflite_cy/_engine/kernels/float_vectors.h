/* What the templates for floats need beyond vectors_256.h or vectors_512.h. */

INLINE TARGET vfloat splat(float value)
{
    return V(set1_ps)(value);
}

INLINE TARGET vfloat load_vector(const void *source)
{
    return V(loadu_ps)((const float *)source);
}

INLINE TARGET void store_vector(void *target, vfloat values)
{
    V(storeu_ps)((float *)target, values);
}

/* These two take the first `count` floats, or a whole vector if there are more. */
INLINE TARGET vfloat load_floats(const void *source, ptrdiff_t count)
{
    return count >= LANES ? load_vector(source) : load_lanes(source, first_lanes(count));
}

INLINE TARGET void store_floats(void *target, vfloat values, ptrdiff_t count)
{
    if (count >= LANES)
        store_vector(target, values);
    else
        store_part(target, (vint)values, 4 * count);
}

/* a * b + c, rounded once. */
INLINE TARGET vfloat fused(vfloat a, vfloat b, vfloat c)
{
    return V(fmadd_ps)(a, b, c);
}

/* The same in place. Left to itself, GCC moves sums between registers, and runs out of them. */
#ifdef TFE_EMULATION
#define ADD_PRODUCT(sum, a, b) sum = fused(a, b, sum)
#else
#define ADD_PRODUCT(sum, a, b) __asm__("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b))
#endif

/* With a NaN among their operands, these instructions give the second. So NaN passes. */
INLINE TARGET vfloat clamped(vfloat values, float low, float high)
{
    return V(min_ps)(splat(high), V(max_ps)(splat(low), values));
}

/* Run a statement for each vector of `count` floats, with `left` as their number. A last, partial
 * vector goes through the same instructions as the others. */
#define EACH_VECTOR(count, ...)                                                                    \
    do {                                                                                           \
        ptrdiff_t at = 0;                                                                          \
        for (const ptrdiff_t left = LANES; at + LANES <= (count); at += LANES) {                   \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
        const ptrdiff_t left = (count)-at;                                                         \
        if (left) {                                                                                \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
    } while (0)

INLINE TARGET float sum_of_lanes(vfloat values)
{
    const __m256 eight = FOLDED(add_ps, values);
    __m128 four = _mm256_castps256_ps128(eight) + _mm256_extractf128_ps(eight, 1);
    four += _mm_movehl_ps(four, four);
    return four[0] + four[1];
}

INLINE TARGET float greatest_lane(vfloat values)
{
    const __m256 eight = FOLDED(max_ps, values);
    __m128 four = _mm_max_ps(_mm256_castps256_ps128(eight), _mm256_extractf128_ps(eight, 1));
    four = _mm_max_ps(four, _mm_movehl_ps(four, four));
    return four[0] > four[1] ? four[0] : four[1];
}

/* The sum of each vector's lanes, all in the same order. */
INLINE TARGET __m256 sums_of_eight(const vfloat vectors[8])
{
    __m256 pairs[4];
    UNROLLED (int at = 0; at < 4; at++)
        pairs[at] =
            _mm256_hadd_ps(FOLDED(add_ps, vectors[2 * at]), FOLDED(add_ps, vectors[2 * at + 1]));
    const __m256 low = _mm256_hadd_ps(pairs[0], pairs[1]),
                 high = _mm256_hadd_ps(pairs[2], pairs[3]);
    return _mm256_permute2f128_ps(low, high, 0x20) + _mm256_permute2f128_ps(low, high, 0x31);
}
