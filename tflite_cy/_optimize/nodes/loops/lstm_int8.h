/* One step of an int8 LSTM. Its state feeds back, so one wrong bit would spread: every operation
 * here rounds, wraps and saturates exactly where the runtime's 16-bit fixed point does.
 *
 * Qn means n bits before the binary point, and 15 - n after it. */

INLINE int32_t limit(int32_t value, int32_t low, int32_t high)
{
    value = value < low ? low : value;
    return value > high ? high : value;
}

/* Halves go away from zero. */
INLINE int32_t shrink(int32_t value, int bits)
{
    int32_t mask = (int32_t)((1u << bits) - 1);
    return (value >> bits) + ((value & mask) > (mask >> 1) + (value < 0));
}

INLINE int32_t rescale(int32_t value, tflk_multiplier by)
{
    int32_t raised = (int32_t)((uint32_t)value << (by.shift > 0 ? by.shift : 0));
    int32_t high = (int32_t)(((int64_t)raised * by.fraction + (1 << 30)) >> 31);
    return shrink(high, by.shift > 0 ? 0 : -by.shift);
}

INLINE shorts all(int value)
{
    return (shorts)((shorts){0} + (int16_t)value);
}

INLINE shorts times(shorts a, shorts b)
{
    return (shorts)TIMES(a, b);
}

INLINE shorts negated(shorts values)
{
    return (shorts)-(ushorts)values;
}

/* A saturating product with 2 ** bits. */
INLINE shorts grow(shorts values, int bits)
{
    shorts most = all(INT16_MAX >> bits), grown = (shorts)((ushorts)values << bits);
    grown = CHOOSE(values > most, all(INT16_MAX), grown);
    return CHOOSE(values < -most, all(INT16_MIN), grown);
}

/* exp(-|x|) in Q0, for x in Q`bits` that is not 0. */
INLINE shorts decay(shorts x, int bits)
{
    /* exp(-2 ** k) in Q0, from k = -2. */
    static const int16_t steps[] = {25520, 19875, 12055, 4435, 600, 11, 0};
    const int quarter = 1 << (13 - bits), centre = 28918; /* exp(-1/8) */
    x = CHOOSE(x > 0, negated(x), x);
    /* x is a count of quarters and a rest in [-1/4, 0), which takes a quartic about -1/8. */
    shorts rest = (x & all(quarter - 1)) - all(quarter), quarters = rest - x;
    shorts d = grow(rest, bits) + 4096, d2 = times(d, d);
    shorts higher = times(((times(d2, d2) + 2) >> 2) + times(d2, d), all(10923)) + d2;
    shorts change = times(all(centre), d + ((higher + (higher >> 15) + 1) >> 1));
    shorts room = all(INT16_MAX - centre),
           result = all(centre) + CHOOSE(change < room, change, room);
    for (int k = 0; k < 7 && k < bits + 2; k++)
        result = CHOOSE((quarters & all(quarter << k)) != 0, times(result, all(steps[k])), result);
    return bits > 5 ? CHOOSE(x < all(-(32 << (15 - bits))), all(0), result) : result;
}

/* 2 / (1 + x) in Q2, for x in Q0: three Newton steps from the line 48/17 - 32/17 d. */
INLINE shorts twice_reciprocal(shorts x)
{
    shorts half = (x >> 1) + 16384, guess = 23130 + times(half, all(-15420));
    UNROLL for (int step = 0; step < 3; step++)
        guess += grow(times(guess, 8192 - times(half, guess)), 2);
    return guess;
}

static TARGET void sigmoids(int16_t *values, ptrdiff_t count)
{
    for (shorts x; count > 0; values += sizeof x / 2, count -= sizeof x / 2) {
        memcpy(&x, values, sizeof x);
        shorts result = grow(twice_reciprocal(decay(x, 3)), 1);
        result = CHOOSE(x > 0, result, INT16_MAX - result);
        result = CHOOSE(x != 0, result, all(16384));
        memcpy(values, &result, sizeof x);
    }
}

static TARGET void tangents(int16_t *values, ptrdiff_t count, int bits)
{
    for (shorts x; count > 0; values += sizeof x / 2, count -= sizeof x / 2) {
        memcpy(&x, values, sizeof x);
        shorts result = grow(twice_reciprocal(decay(x, bits + 1)) - 8192, 2);
        result = CHOOSE(x > 0, result, negated(result));
        result = CHOOSE(x != 0, result, x);
        memcpy(values, &result, sizeof x);
    }
}

static TARGET void lstm_int8(const tflk_int8_step *job)
{
    const ptrdiff_t count = job->padded_cells & -(ptrdiff_t)TFLK_DOT_STEP;
    for (int gate = 0; gate < 4; gate++) {
        const int64_t *restrict own = job->sums[0] + gate * count;
        const int64_t *restrict fed_back = job->sums[1] + gate * count;
        const int32_t *restrict bias = job->bias + gate * count;
        const tflk_multiplier own_scale = job->scales[0][gate], fed_scale = job->scales[1][gate];
        int16_t *restrict values = job->gates + gate * count;
        for (ptrdiff_t at = 0; at < count; at++) {
            int32_t first = limit(rescale((int32_t)(own[at] + bias[at]), own_scale), -32768, 32767);
            int32_t second = limit(rescale((int32_t)fed_back[at], fed_scale), -65535, 65535);
            values[at] = (int16_t)limit(first + second, -32768, 32767);
        }
    }
    int16_t *input = job->gates, *forget = input + count, *update = forget + count;
    int16_t *restrict cell = job->cell, *shown = update + count;
    sigmoids(input, 2 * count);
    tangents(update, count, 3);
    sigmoids(shown, count);
    for (ptrdiff_t at = 0; job->is_coupled && at < count; at++)
        input[at] = (int16_t)(INT16_MAX - forget[at]);

    const int32_t high = job->clip ? job->clip : 32767, low = job->clip ? -job->clip : -32768;
    const int update_shift = 15 + job->cell_bits, zero_point = job->hidden_zero_point;
    for (ptrdiff_t at = 0; at < count; at++) {
        int16_t kept = (int16_t)shrink(forget[at] * cell[at], 15);
        int16_t added = (int16_t)shrink(input[at] * update[at], update_shift);
        update[at] = cell[at] = (int16_t)limit(kept + added, low, high);
    }
    tangents(update, count, job->cell_bits);
    const tflk_multiplier scale = job->hidden_scale;
    int8_t *restrict output = job->output;
    for (ptrdiff_t at = 0; at < count; at++)
        output[at] = (int8_t)limit(rescale(shown[at] * update[at], scale) + zero_point, -128, 127);
}
