/* Copying, widening and transposing. */

/* Rows with no gap between them, on either side, are one long row. */
INLINE tfe_move merged(const tfe_move *given, ptrdiff_t target_item)
{
    tfe_move move = *given;
    if (move.source_stride == move.columns && move.target_stride == move.columns * target_item) {
        move.columns *= move.rows;
        move.rows = 1;
    }
    return move;
}

INLINE TARGET vint load_piece(const uint8_t *source, const int size)
{
    if (size == VECTOR)
        return load(source);
    long long bits = 0;
    if (size < 16)
        memcpy(&bits, source, (size_t)size);
    return _mm256_castsi128_si256(size == 16 ? load_128(source) : _mm_cvtsi64_si128(bits));
}

INLINE TARGET void store_piece(uint8_t *target, vint values, const int size)
{
    const long long bits = _mm_cvtsi128_si64(_mm256_castsi256_si128(values));
    if (size == VECTOR)
        store(target, values);
    else if (size == 16)
        store_128(target, _mm256_castsi256_si128(values));
    else
        memcpy(target, &bits, (size_t)size);
}

INLINE TARGET vint converted(vint bytes, vint zeros, const int item)
{
    if (item == 1)
        return bytes;
    return _mm256_sub_epi16(_mm256_cvtepu8_epi16(_mm256_castsi256_si128(bytes)), zeros);
}

/* Move each row in pieces of `size` bytes, of which the last may overlap the one before. `item`
 * is 2 to widen them. */
INLINE TARGET void move_rows(tfe_move move, int zero, const int size, const int item)
{
    const vint flip = _mm256_set1_epi8((char)move.flip), zeros = _mm256_set1_epi16((short)zero);
    const ptrdiff_t last = move.columns - size;
    for (ptrdiff_t row = 0; row < move.rows; row++) {
        const uint8_t *source = (const uint8_t *)move.source + row * move.source_stride;
        uint8_t *target = (uint8_t *)move.target + row * move.target_stride;
        const vint end = load_piece(source + last, size);
        _Pragma("GCC unroll 2") for (ptrdiff_t at = 0; at < last; at += size)
            store_piece(target + at * item,
                        converted(load_piece(source + at, size) ^ flip, zeros, item), size * item);
        store_piece(target + last * item, converted(end ^ flip, zeros, item), size * item);
    }
}

INLINE TARGET void move_any(const tfe_move *given, int zero, const int item)
{
    const tfe_move move = merged(given, item);
    if (item == 1 && move.columns >= 32)
        move_rows(move, zero, 32, 1);
    else if (move.columns >= 16)
        move_rows(move, zero, 16, item);
    else if (move.columns >= 8)
        move_rows(move, zero, 8, item);
    else if (move.columns >= 4)
        move_rows(move, zero, 4, item);
    else if (move.columns >= 2)
        move_rows(move, zero, 2, item);
    else if (move.columns)
        move_rows(move, zero, 1, item);
}

static TARGET void copy(const tfe_move *move)
{
    move_any(move, 0, 1);
}

static TARGET void widen(const tfe_move *move, int zero)
{
    move_any(move, zero, 2);
}

/* Transpose a square whose rows have 16 bytes. Each round interleaves its two halves. */
INLINE TARGET void transpose_square(const tfe_move *move, ptrdiff_t row, ptrdiff_t column,
                                    const int item)
{
    const int side = 16 / item;
    const uint8_t *source = (const uint8_t *)move->source + row * move->source_stride;
    uint8_t *target = (uint8_t *)move->target + column * move->target_stride;
    __m128i lines[16], next[16];
    UNROLLED (int at = 0; at < side; at++)
        lines[at] = load_128(source + at * move->source_stride + column * item);
    UNROLLED (int round = 1; round < side; round *= 2) {
        UNROLLED (int at = 0; at < side / 2; at++) {
            const __m128i a = lines[at], b = lines[at + side / 2];
            next[2 * at] = item == 1 ? _mm_unpacklo_epi8(a, b) : _mm_unpacklo_epi32(a, b);
            next[2 * at + 1] = item == 1 ? _mm_unpackhi_epi8(a, b) : _mm_unpackhi_epi32(a, b);
        }
        UNROLLED (int at = 0; at < side; at++)
            lines[at] = next[at];
    }
    UNROLLED (int at = 0; at < side; at++)
        store_128(target + at * move->target_stride + row * item,
                  lines[at] ^ _mm_set1_epi8((char)(item == 1 ? move->flip : 0)));
}

/* Three planes into pixels, which is how a picture comes to a model from PyTorch. */
static TARGET void interleave_three(uint8_t *restrict target, const uint8_t *restrict source,
                                    ptrdiff_t plane, ptrdiff_t count, uint8_t flip)
{
    for (ptrdiff_t at = 0; at < count; at++) {
        target[3 * at] = source[at] ^ flip;
        target[3 * at + 1] = source[plane + at] ^ flip;
        target[3 * at + 2] = source[2 * plane + at] ^ flip;
    }
}

INLINE TARGET void transpose_items(const tfe_move move, const int item)
{
    const ptrdiff_t side = 16 / item, last_row = move.rows - side, last = move.columns - side;
    if (last_row >= 0 && last >= 0) {
        /* So many rows stay in the cache while each of their columns is read. */
        for (ptrdiff_t top = 0; top < move.rows; top += 128)
            for (ptrdiff_t column = 0; column < move.columns; column += side)
                for (ptrdiff_t row = top; row < smaller(top + 128, move.rows); row += side)
                    transpose_square(&move, row < last_row ? row : last_row,
                                     column < last ? column : last, item);
        return;
    }
    for (ptrdiff_t row = 0; row < move.rows; row++)
        for (ptrdiff_t column = 0; column < move.columns; column++) {
            uint8_t *target = (uint8_t *)move.target + column * move.target_stride + row * item;
            const uint8_t *source = (const uint8_t *)move.source + row * move.source_stride;
            if (item == 1)
                *target = source[column] ^ move.flip;
            else
                memcpy(target, source + 4 * column, 4);
        }
}

static TARGET void transpose(const tfe_move *move, ptrdiff_t item_size)
{
    if (item_size == 4)
        transpose_items(*move, 4);
    else if (move->rows == 3 && move->target_stride == 3)
        interleave_three(move->target, move->source, move->source_stride, move->columns,
                         move->flip);
    else
        transpose_items(*move, 1);
}
