/* Loops that treat each value, or each column, by itself. */

static TARGET void look_up(const uint8_t *table, const uint8_t *input, uint8_t *output,
                           ptrdiff_t count)
{
    for (ptrdiff_t at = look_up_vectors(table, input, output, count); at < count; at++)
        output[at] = table[input[at]];
}

INLINE floats combined(tflk_arithmetic operation, floats a, floats b)
{
    switch (operation) {
    case TFLK_ADD: return a + b;
    case TFLK_SUBTRACT: return a - b;
    case TFLK_MULTIPLY: return a * b;
    default: return CHOOSE(a < 0, a * b, a);
    }
}

static TARGET void combine(tflk_arithmetic operation, const float *input, const float *constants,
                           float low, float high, float *output, ptrdiff_t count)
{
    ptrdiff_t at = 0;
    for (; at + LANES <= count; at += LANES)
        store(output + at,
              clamp(combined(operation, load(input + at), load(constants + at)), low, high));
    if (at < count) {
        floats rest = {0};
        memcpy(&rest, input + at, 4 * (size_t)(count - at));
        rest = clamp(combined(operation, rest, load(constants + at)), low, high);
        memcpy(output + at, &rest, 4 * (size_t)(count - at));
    }
}

static TARGET bool magnitudes(const float *restrict pairs, float *restrict output, ptrdiff_t count)
{
    int32_t unusual = 0;
    for (ptrdiff_t at = 0; at < count; at++) {
        double real = pairs[2 * at], imaginary = pairs[2 * at + 1];
        float result = (float)sqrt(real * real + imaginary * imaginary);
        unusual |= result != result;
        output[at] = result;
    }
    return !unusual;
}

/* In double precision, so that nearly every result is the correctly rounded one. */
static TARGET bool powers(const float *restrict input, float exponent, float *restrict output,
                          ptrdiff_t count)
{
    const double ln2 = 0.6931471805599453, rounder = 0x1.8p52;
    const float of_zero = exponent > 0 ? 0 : INFINITY;
    int32_t unusual = 0;
    for (ptrdiff_t at = 0; at < count; at++) {
        uint32_t bits;
        float mantissa;
        memcpy(&bits, input + at, 4);
        int32_t is_usual = bits - 0x00800000u < 0x7F000000u; /* Positive, normal and finite. */
        int32_t is_zero = bits << 1 == 0;
        /* The base is mantissa * 2 ** octave, with the mantissa within sqrt(2) of 1. */
        uint32_t moved = (bits & 0x7FFFFFFF) + (0x3F800000 - 0x3F3504F3);
        int32_t octave = (int32_t)(moved >> 23) - 127;
        bits = (moved & 0x007FFFFF) + 0x3F3504F3;
        memcpy(&mantissa, &bits, 4);

        double s = ((double)mantissa - 1) / ((double)mantissa + 1), series = 1.0 / 15;
        UNROLL for (int term = 13; term > 0; term -= 2)
            series = series * (s * s) + 1.0 / term;
        double log2 = (octave + s * series * (2 / ln2)) * exponent;
        log2 = log2 < -200 ? -200 : log2;
        log2 = log2 > 200 ? 200 : log2;

        double whole = log2 + rounder, rest = (log2 - (whole - rounder)) * ln2, result = 1, scale;
        UNROLL for (int term = 10; term > 0; term--)
            result = result * (rest * (1.0 / term)) + 1;
        uint64_t scale_bits;
        memcpy(&scale_bits, &whole, 8);
        scale_bits = (scale_bits + 1023) << 52;
        memcpy(&scale, &scale_bits, 8);
        float rounded = (float)(result * scale);
        output[at] = is_zero ? of_zero : rounded;
        unusual |= !(is_usual | is_zero);
    }
    return !unusual;
}

static TARGET void widen(const uint8_t *restrict input, uint8_t flip, float *restrict output,
                         ptrdiff_t count)
{
    for (ptrdiff_t at = 0; at < count; at++)
        output[at] = (float)(input[at] ^ flip);
}

static TARGET bool find_best(const float *restrict values, ptrdiff_t rows, ptrdiff_t columns,
                             float sign, float *restrict best, int32_t *restrict found)
{
    int32_t has_nan = 0;
    for (ptrdiff_t at = 0; at < columns; at++)
        best[at] = -INFINITY, found[at] = 0;
    for (int32_t row = 0; row < rows; row++, values += columns)
        for (ptrdiff_t at = 0; at < columns; at++) {
            float value = values[at] * sign, old = best[at];
            int32_t old_row = found[at];
            has_nan |= value != value;
            found[at] = value > old ? row : old_row;
            best[at] = value > old ? value : old;
        }
    return !has_nan;
}

/* A key is a value and then its distance from the end, so the largest is the first extreme. */
static TARGET void find_best_bytes(const uint8_t *restrict values, ptrdiff_t rows, ptrdiff_t length,
                                   uint8_t flip, int32_t *restrict found)
{
    uint32_t fours[TFLK_CHUNK];
    memset(found, 0, 4 * (size_t)rows);
    for (ptrdiff_t start = 0; start < length; start += 4) {
        const int32_t first = (int32_t)smaller(start, length - 4);
        UNROLL for (ptrdiff_t row = 0; row < rows; row++)
            memcpy(fours + row, values + row * length + first, 4);
        for (ptrdiff_t row = 0; row < rows; row++) {
            int32_t best = found[row];
            UNROLL for (int byte = 0; byte < 4; byte++) {
                int32_t key = (int32_t)((fours[row] >> 8 * byte & 255) << 8);
                key ^= flip << 8 | (255 - first - byte);
                best = key > best ? key : best;
            }
            found[row] = best;
        }
    }
    for (ptrdiff_t row = 0; row < rows; row++)
        found[row] = 255 - (found[row] & 255);
}
