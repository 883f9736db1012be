/* Products of int8 matrices. Both are copied as int16, less their zero points. Two neighbours in a
 * line are a pair, which fills one lane and is multiplied and summed in one step.
 *
 * The left copy is plain rows. The right one is a panel of PANEL lines: [pair][line][2]. */

enum { PANEL = 2 * LANES };

#if LANES > 1
typedef int32_t ints __attribute__((vector_size(4 * LANES)));
#else
typedef int32_t ints;
#endif

INLINE words pair_products(words a, words b)
{
#ifdef PAIR_PRODUCTS
    return (words)PAIR_PRODUCTS(a, b);
#else
    return (words)(((ints)(a << 16) >> 16) * ((ints)(b << 16) >> 16)
                   + ((ints)a >> 16) * ((ints)b >> 16));
#endif
}

/* Each value times `fraction / 2 ** 31`, with halves rounded up. */
INLINE ints scaled_by(ints values, int32_t fraction)
{
#ifdef EVEN_PRODUCTS
    typedef uint64_t longs __attribute__((vector_size(4 * LANES)));
    const ints factor = (ints){0} + fraction;
    const longs even = (longs)EVEN_PRODUCTS(values, factor) + (1 << 30);
    const longs odd = (longs)EVEN_PRODUCTS((longs)values >> 32, factor) + (1 << 30);
    return (ints)BLEND_ODD(even >> 31, odd << 1);
#else
    int32_t each[LANES];
    memcpy(each, &values, sizeof values);
    for (int lane = 0; lane < LANES; lane++)
        each[lane] = rescale(each[lane], (tflk_multiplier){fraction, 0});
    memcpy(&values, each, sizeof values);
    return values;
#endif
}

/* Copy lines whose values are neighbours, as rows. */
static TARGET void copy_rows(const int8_t *restrict source, ptrdiff_t lines, ptrdiff_t depth,
                             int16_t zero, int16_t *restrict rows)
{
    for (; lines > 0; lines--, source += depth, rows += round_up(depth, 2)) {
        for (ptrdiff_t k = 0; k < depth; k++)
            rows[k] = (int16_t)(source[k] - zero);
        if (depth % 2)
            rows[depth] = 0;
    }
}

/* Copy up to PANEL lines that lie side by side, as a panel. */
INLINE void copy_pairs(const int8_t *restrict source, ptrdiff_t step, ptrdiff_t lines,
                       ptrdiff_t depth, int16_t zero, int16_t *restrict panel)
{
    for (; depth > 1; depth -= 2, source += 2 * step, panel += 2 * PANEL) {
        NO_UNROLL
        for (ptrdiff_t line = 0; line < lines; line++) {
            panel[2 * line] = (int16_t)(source[line] - zero);
            panel[2 * line + 1] = (int16_t)(source[step + line] - zero);
        }
    }
    for (ptrdiff_t line = 0; depth && line < lines; line++)
        panel[2 * line] = (int16_t)(source[line] - zero), panel[2 * line + 1] = 0;
}

/* Copy up to PANEL lines, as rows or as a panel. `spare` has room for a panel. */
static TARGET void copy_lines(const tflk_matrix *matrix, ptrdiff_t first, ptrdiff_t lines,
                              ptrdiff_t depth, int16_t zero, bool as_rows, int16_t *target,
                              int16_t *spare)
{
    const int8_t *source = (const int8_t *)matrix->data + first * matrix->line_step;
    const ptrdiff_t pairs = divide_up(depth, 2), step = matrix->depth_step;
    const bool has_rows = step == 1 && matrix->line_step == depth;
    int16_t *copy = has_rows == as_rows ? target : spare;
    if (has_rows)
        copy_rows(source, lines, depth, zero, copy);
    else if (lines == PANEL)
        copy_pairs(source, step, PANEL, depth, zero, copy);
    else
        copy_pairs(source, step, lines, depth, zero, copy);
    if (copy == spare && as_rows)
        transpose((const float *)spare, PANEL, pairs, lines, (float *)target, pairs);
    else if (copy == spare)
        transpose((const float *)spare, pairs, lines, pairs, (float *)target, PANEL);
}

static TARGET void sum_tile(const int16_t *rows, const int16_t *panel, ptrdiff_t pairs,
                            const int32_t *bias, int32_t *tile)
{
    words sums[TFLK_TILE_ROWS][2];
    UNROLL
    for (int row = 0; row < TFLK_TILE_ROWS; row++) {
        UNROLL
        for (int half = 0; half < 2; half++)
            memcpy(&sums[row][half], bias + half * LANES, sizeof(words));
    }
    for (const int16_t *end = rows + 2 * pairs; rows < end; rows += 2, panel += 2 * PANEL) {
        words first, second;
        memcpy(&first, panel, sizeof first);
        memcpy(&second, panel + PANEL, sizeof second);
        UNROLL
        for (int row = 0; row < TFLK_TILE_ROWS; row++) {
            uint32_t pair;
            memcpy(&pair, rows + 2 * row * pairs, sizeof pair);
            sums[row][0] += pair_products((words){0} + pair, first);
            sums[row][1] += pair_products((words){0} + pair, second);
        }
    }
    UNROLL
    for (int row = 0; row < TFLK_TILE_ROWS; row++) {
        UNROLL
        for (int half = 0; half < 2; half++)
            memcpy(tile + row * PANEL + half * LANES, &sums[row][half], sizeof(words));
    }
}

/* The runtime rounds twice: after the fraction, and after the shift. */
static TARGET void scale_tile(const tflk_byte_product *job, int32_t *restrict tile,
                              int8_t *restrict bytes)
{
    const int32_t fraction = job->scale.fraction, bits = -job->scale.shift;
    const int32_t zero = job->output_zero, low = job->low, high = job->high;
    const int32_t away = job->rounds_halves_up ? 0 : -1;
    for (int at = 0; at < TFLK_TILE_ROWS * PANEL; at += LANES) {
        ints values;
        memcpy(&values, tile + at, sizeof values);
        values = scaled_by(values, fraction) + (values >> 31 & away);
        values = (((values >> (bits - 1)) + 1) >> 1) + zero;
        memcpy(tile + at, &values, sizeof values);
    }
    for (int at = 0; at < TFLK_TILE_ROWS * PANEL; at++)
        bytes[at] = (int8_t)limit(tile[at], low, high);
}

static TARGET void multiply_bytes(const tflk_byte_product *job)
{
    const ptrdiff_t depth = job->depth, pairs = divide_up(depth, 2), width = job->right.lines;
    int16_t *panel = job->scratch, *spare = panel + 2 * PANEL * pairs;
    int16_t *rows = spare + 2 * PANEL * pairs;
    for (ptrdiff_t top = 0; top < job->left.lines; top += job->block) {
        const ptrdiff_t height = smaller(job->block, job->left.lines - top);
        for (ptrdiff_t row = 0; row < height; row += PANEL)
            copy_lines(&job->left, top + row, smaller(PANEL, height - row), depth,
                       (int16_t)job->left_zero, true, rows + 2 * row * pairs, spare);
        for (ptrdiff_t first = 0; first < width; first += PANEL) {
            const ptrdiff_t columns = smaller(PANEL, width - first);
            int32_t bias[PANEL] = {0}, tile[TFLK_TILE_ROWS * PANEL];
            int8_t bytes[TFLK_TILE_ROWS * PANEL], *output = job->output + top * width + first;
            if (job->bias)
                memcpy(bias, job->bias + first, 4 * (size_t)columns);
            copy_lines(&job->right, first, columns, depth, (int16_t)job->right_zero, false, panel,
                       spare);
            /* Past the last row or column a tile sums leftovers, which are not kept. */
            for (ptrdiff_t row = 0; row < height; row += TFLK_TILE_ROWS) {
                sum_tile(rows + 2 * row * pairs, panel, pairs, bias, tile);
                scale_tile(job, tile, bytes);
                for (ptrdiff_t at = 0; at < smaller(TFLK_TILE_ROWS, height - row); at++)
                    if (columns == PANEL)
                        memcpy(output + (row + at) * width, bytes + at * PANEL, PANEL);
                    else
                        memcpy(output + (row + at) * width, bytes + at * PANEL, (size_t)columns);
            }
        }
    }
}
