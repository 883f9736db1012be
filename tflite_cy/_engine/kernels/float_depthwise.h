/* A template for the depthwise filter of floats.
 *
 * A tile is one vector of channels in neighbouring pixels of a line. Each input is loaded once for
 * all the tile's windows that hold it, so the loop is bound by arithmetic, not by loads. */

enum { COLUMNS = 8, MOST_WIDTH = 7 };

/* Where a tile is. `source` would be its first tap in the first line that is in the image. */
typedef struct {
    uintptr_t source;
    ptrdiff_t left, skipped, lines, columns;
    float *output;
} filter_tile;

/* Add the taps of one line of the window, whose width and stride the compiler knows. At an edge,
 * `present` has a bit for each pixel that is in the image, and that some result needs. */
INLINE TARGET void add_line(vfloat sums[COLUMNS], uintptr_t source, const float *packed,
                            ptrdiff_t channels, uint32_t present, const int width, const int stride,
                            const bool is_at_edge)
{
    vfloat weights[MOST_WIDTH];
    OPAQUE(present);
    UNROLLED (int tap = 0; tap < width; tap++)
        weights[tap] = load_vector(packed + LANES * tap);
    UNROLLED (int at = 0; at < (COLUMNS - 1) * stride + width; at++) {
        if (!is_at_edge || __builtin_expect(present >> at & 1, 1)) {
            const vfloat value = load_vector((const void *)source);
            UNROLLED (int tap = 0; tap < width; tap++)
                if (at >= tap && (at - tap) % stride == 0 && (at - tap) / stride < COLUMNS)
                    ADD_PRODUCT(sums[(at - tap) / stride], value, weights[tap]);
        }
        source += 4 * (uintptr_t)channels;
        OPAQUE(source);
    }
}

/* The same for any window, and for fewer channels than lanes. */
INLINE TARGET void add_any_line(vfloat sums[COLUMNS], uintptr_t source, const float *packed,
                                const tfe_float_filter *job, ptrdiff_t left)
{
    const vmask present = first_lanes(job->channels);
    for (ptrdiff_t tap = 0; tap < job->x.size; tap++) {
        const vfloat weights = load_vector(packed + LANES * tap);
        ptrdiff_t at = tap * job->x.dilation;
        UNROLLED (int column = 0; column < COLUMNS; column++, at += job->x.stride)
            if ((size_t)(left + at) < (size_t)job->x.input) {
                const uintptr_t pixel = source + (uintptr_t)(4 * at * job->channels);
                sums[column] =
                    fused(load_lanes((const void *)pixel, present), weights, sums[column]);
            }
    }
}

INLINE uint32_t bits_below(ptrdiff_t end)
{
    return (UINT32_C(1) << smaller(larger(end, 0), 31)) - 1;
}

/* A `width` of 0 stands for any. */
INLINE TARGET void filter_channels(const tfe_float_filter *job, filter_tile tile, const int width,
                                   const int stride, const bool is_at_edge)
{
    const ptrdiff_t channels = job->channels, taps = width ? width : job->x.size;
    const ptrdiff_t line_stride = 4 * job->y.dilation * job->x.input * channels;
    const float *block = job->weights;
    const ptrdiff_t needed = (smaller(tile.columns, COLUMNS) - 1) * stride + width;
    const uint32_t present =
        bits_below(smaller(job->x.input - tile.left, needed)) & ~bits_below(-tile.left);
    for (ptrdiff_t next = 0; next < channels; next += LANES) {
        const ptrdiff_t channel = tfe_vector_start(next, channels, LANES);
        vfloat sums[COLUMNS];
        UNROLLED (int column = 0; column < COLUMNS; column++)
            sums[column] = load_vector(block);
        uintptr_t source = tile.source + 4 * (uintptr_t)channel;
        const float *packed = block + LANES * (1 + tile.skipped * taps);
        for (ptrdiff_t line = 0; line < tile.lines; line++) {
            if (width)
                add_line(sums, source, packed, channels, present, width, stride, is_at_edge);
            else
                add_any_line(sums, source, packed, job, tile.left);
            source += (uintptr_t)line_stride, packed += LANES * taps;
        }
        if (job->low != -INFINITY)
            UNROLLED (int column = 0; column < COLUMNS; column++)
                sums[column] = V(max_ps)(splat(job->low), sums[column]);
        if (job->high != INFINITY)
            UNROLLED (int column = 0; column < COLUMNS; column++)
                sums[column] = V(min_ps)(splat(job->high), sums[column]);
        float *target = tile.output + channel;
        UNROLLED (int column = 0; column < COLUMNS; column++) {
            if (is_at_edge && column >= tile.columns)
                break;
            OPAQUE(target);
            store_floats(target, sums[column], width ? LANES : channels);
            target += channels;
        }
        block += LANES * (1 + job->y.size * taps);
    }
}

INLINE TARGET void filter_lines(const tfe_float_filter *job, const int width, const int stride)
{
    const tfe_axis x = job->x, y = job->y;
    for (ptrdiff_t line = 0; line < job->lines; line++) {
        ptrdiff_t top = (job->first + line) * y.stride - y.before;
        filter_tile tile = {.lines = y.size};
        for (; top < 0 && tile.lines; top += y.dilation)
            tile.skipped++, tile.lines--;
        while (tile.lines && top + (tile.lines - 1) * y.dilation >= y.input)
            tile.lines--;
        for (ptrdiff_t column = 0; column < x.output; column += COLUMNS) {
            tile.left = column * x.stride - x.before, tile.columns = x.output - column;
            tile.source = (uintptr_t)job->image
                + 4 * ((uintptr_t)top * (uintptr_t)x.input + (uintptr_t)tile.left)
                    * (uintptr_t)job->channels;
            tile.output = job->output + (line * x.output + column) * job->channels;
            if (width && tile.left >= 0 && tile.left + (COLUMNS - 1) * stride + width <= x.input
                && tile.columns >= COLUMNS)
                filter_channels(job, tile, width, stride, false);
            else
                filter_channels(job, tile, width, stride, true);
        }
    }
}

#define FILTER(name, width, stride)                                                                \
    static TARGET __attribute__((noinline)) void name(const tfe_float_filter *job)                 \
    {                                                                                              \
        filter_lines(job, width, stride);                                                          \
    }
FILTER(filter_three, 3, 1)
FILTER(filter_five, 5, 1)
FILTER(filter_seven, 7, 1)
FILTER(filter_three_by_two, 3, 2)
FILTER(filter_five_by_two, 5, 2)
FILTER(filter_any, 0, 0)

static TARGET void depthwise(const tfe_float_filter *job)
{
    static void (*const filters[3][MOST_WIDTH + 1])(const tfe_float_filter *) = {
        [1] = {[3] = filter_three, [5] = filter_five, [7] = filter_seven},
        [2] = {[3] = filter_three_by_two, [5] = filter_five_by_two},
    };
    const tfe_axis x = job->x;
    const bool is_listed = x.stride <= 2 && x.size <= MOST_WIDTH && filters[x.stride][x.size];
    if (is_listed && x.dilation == 1 && job->channels >= LANES)
        filters[x.stride][x.size](job);
    else
        filter_any(job);
}
