/* The input and output transforms of F(2x2, 3x3) and F(4x4, 3x3), in integers.
 * operators/winograd.c has the filter transform, and says why the result is exact. */

/* Unsigned, since the sums wrap around. */
typedef uint16_t words __attribute__((vector_size(32)));
typedef uint32_t wide __attribute__((vector_size(32)));

/* Each transform is applied along the lines of a tile, and then along its columns. */
INLINE TARGET void transform_input(const words *in, words *out, const int side)
{
    if (side == 2) {
        out[0] = in[0] - in[2], out[1] = in[1] + in[2];
        out[2] = in[2] - in[1], out[3] = in[1] - in[3];
        return;
    }
    const words even = in[4] - in[2], odd = in[3] - in[1];
    const words even_by_4 = in[4] - (in[2] << 2), odd_by_4 = in[3] - (in[1] << 2);
    out[0] = ((in[0] - in[2]) << 2) + even;
    out[1] = even_by_4 + odd_by_4, out[2] = even_by_4 - odd_by_4;
    out[3] = even + (odd + odd), out[4] = even - (odd + odd);
    out[5] = in[5] - in[3] - (odd << 2);
}

INLINE TARGET void transform_output(const wide *in, wide *out, const int side)
{
    const wide near_sum = in[1] + in[2], near_difference = in[1] - in[2];
    if (side == 2) {
        out[0] = in[0] + near_sum, out[1] = near_difference - in[3];
        return;
    }
    const wide far_sum = in[3] + in[4], far_twice = (in[3] - in[4]) << 1;
    out[0] = in[0] + near_sum + far_sum;
    out[1] = near_difference + far_twice;
    out[2] = near_sum + (far_sum << 2);
    out[3] = near_difference + ((far_twice + in[5]) << 2);
}

INLINE TARGET void input_tile(const tfe_tiles *job, const uint8_t *source, uint8_t *target,
                              const int side)
{
    const int span = side + 2;
    words half_done[6][6], in[6], out[6];
    UNROLLED (int x = 0; x < span; x++, source += job->pixel_stride) {
        UNROLLED (int y = 0; y < span; y++)
            in[y] = (words)load(source + y * job->line_stride);
        transform_input(in, out, side);
        UNROLLED (int y = 0; y < span; y++)
            half_done[y][x] = out[y];
    }
    UNROLLED (int y = 0; y < span; y++) {
        transform_input(half_done[y], out, side);
        UNROLLED (int x = 0; x < span; x++, target += job->element_stride) {
            store(target, (vint)out[x]);
            /* Or else the compiler works out all 36 addresses beforehand, and spills them. */
            __asm__("" : "+r"(target));
        }
    }
}

INLINE TARGET void input_tiles(const tfe_tiles job, const int side)
{
    for (ptrdiff_t tile = 0; tile < job.tiles; tile++)
        for (ptrdiff_t at = 0; at < 2 * job.channels; at += VECTOR)
            input_tile(&job, job.image + tile * side * job.pixel_stride + at,
                       job.transformed + tile * job.tile_stride + at, side);
}

static TARGET void winograd_input(const tfe_tiles *job)
{
    if (job->side == 4)
        input_tiles(*job, 4);
    else
        input_tiles(*job, 2);
}

/* The sums come out times 4, or times 9 * 64 modulo 2^32. This constant is the inverse of 9. */
INLINE TARGET vint exact_sums(wide sums, const int side)
{
    return side == 2 ? _mm256_srai_epi32((vint)sums, 2)
                     : _mm256_srai_epi32((vint)(sums * 954437177u), 6);
}

/* Store two neighbouring pixels, or one, from the two halves of their channels. */
INLINE TARGET void store_pixels(const tfe_tiles *job, uint8_t *target, const vint *lower,
                                const vint *upper, bool has_two, const int halves)
{
    if (!job->scales) {
        UNROLLED (int at = 0; at < 2; at++)
            UNROLLED (int half = 0; half < halves; half++)
                if (at == 0 || has_two)
                    store(target + at * job->pixel_stride + VECTOR * half,
                          half ? upper[at] : lower[at]);
        return;
    }
    const limits within = limits_of(job->range);
    const vfloat first = _mm256_loadu_ps(job->scales);
    const vfloat second = _mm256_loadu_ps(job->scales + LANES * (halves - 1));
    const vint both = in_order(narrowed(scaled(lower[0], first), scaled(upper[0], second),
                                        scaled(lower[1], first), scaled(upper[1], second), within));
    store_piece(target, both, 8 * halves);
    if (has_two)
        store_piece(target + job->pixel_stride, _mm256_permute2x128_si256(both, both, 1),
                    8 * halves);
}

INLINE TARGET void output_tile(const tfe_tiles *job, const uint8_t *source, uint8_t *target,
                               ptrdiff_t width, const int side, const int halves)
{
    const int span = side + 2;
    wide half_done[2][4][6], in[6], out[4];
    UNROLLED (int half = 0; half < halves; half++)
        UNROLLED (int x = 0; x < span; x++) {
            UNROLLED (int y = 0; y < span; y++)
                in[y] = (wide)load(source + (y * span + x) * 2 * VECTOR + half * VECTOR);
            transform_output(in, out, side);
            UNROLLED (int y = 0; y < side; y++)
                half_done[half][y][x] = out[y];
        }
    for (ptrdiff_t y = 0; y < side && y < job->height; y++, target += job->line_stride) {
        vint sums[2][4];
        UNROLLED (int half = 0; half < halves; half++) {
            transform_output(half_done[half][y], out, side);
            UNROLLED (int x = 0; x < side; x++)
                sums[half][x] =
                    _mm256_add_epi32(exact_sums(out[x], side), load(job->biases + LANES * half));
        }
        UNROLLED (int x = 0; x < side; x += 2)
            if (x < width)
                store_pixels(job, target + x * job->pixel_stride, sums[0] + x, sums[halves - 1] + x,
                             x + 1 < width, halves);
    }
}

INLINE TARGET void output_tiles(const tfe_tiles job, const int side, const int halves)
{
    for (ptrdiff_t tile = 0; tile < job.tiles; tile++)
        output_tile(&job, job.transformed + tile * job.tile_stride,
                    job.image + tile * side * job.pixel_stride, job.width - tile * side, side,
                    halves);
}

static TARGET void winograd_output(const tfe_tiles *job)
{
    UNROLLED (int halves = 1; halves <= 2; halves++)
        UNROLLED (int side = 2; side <= 4; side += 2)
            if (job->side == side && job->channels == LANES * halves)
                output_tiles(*job, side, halves);
}
