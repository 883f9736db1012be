/* Makes each row of the tensor as whole levels, with one of two filters or turned, and stores it
 * through the table. Only the frame's own bytes are read, or those between the pixels of a row. */
#include "resample.h"

#include <string.h>

#include "resample_parts.h"
#include "turned.h"
#include "yuv.h"
#include "yuv_bilinear.h"

/* Bilinear: pixel centres line up as in OpenCV, and the edges of `from` repeat. */

typedef struct {
    neighbours *columns;
    ptrdiff_t *offsets;
    int16_t *weights;
    tflf_window window;
    ptrdiff_t simd_start, simd_stop; /* The columns whose windows lie within a row. */
    int16_t *mixed[2];               /* The last two rows, which serve again when enlarging. */
    ptrdiff_t mixed_row[2];
} bilinear;

static void reserve_bilinear(bilinear *self, const tflf_job *job, scratch *memory)
{
    const uint64_t width = (uint64_t)job->x.to.length;
    self->columns = take(memory, width, sizeof(neighbours));
    self->offsets = take(memory, width, sizeof(ptrdiff_t));
    self->weights = take(memory, width, SLOTS * sizeof(int16_t));
    for (int at = 0; at < 2; at++) {
        self->mixed[at] = take(memory, width, SLOTS * sizeof(int16_t));
        self->mixed_row[at] = NO_ROW;
    }
}

static void start_bilinear(bilinear *self, const tflf_job *job)
{
    const bool has_windows = is_dense(job);
    const extent row = extent_of(job, job->x.frame_length), pair = extent_of(job, 1 + has_windows);
    if (has_windows)
        self->window = window_of(job);
    self->simd_start = self->simd_stop = 0;
    for (ptrdiff_t x = 0; x < job->x.to.length; x++) {
        const neighbours column = self->columns[x] = neighbours_of(&job->x, x);
        for (int slot = 0; slot < SLOTS; slot++)
            self->weights[SLOTS * x + slot] = column.weight;
        if (!has_windows || column.first == OUTSIDE || column.second != column.first + 1)
            continue;
        self->offsets[x] = column.first * job->x.stride + pair.low;
        if (self->offsets[x] + TFLF_WINDOW <= row.high) {
            self->simd_start = self->simd_stop == x ? self->simd_start : x;
            self->simd_stop = x + 1;
        }
    }
}

/* `row` is NULL if it lies outside the frame. */
static void mix_columns(const bilinear *self, const tflf_job *job, const uint8_t *row,
                        int16_t *mixed, ptrdiff_t start, ptrdiff_t stop)
{
    for (ptrdiff_t x = start; x < stop; x++) {
        const neighbours column = self->columns[x];
        for (int colour = 0; colour < 3; colour++) {
            int left = job->fill, right = job->fill;
            if (row && column.first != OUTSIDE)
                left = row[column.first * job->x.stride + job->colours[colour]];
            if (row && column.second != OUTSIDE)
                right = row[column.second * job->x.stride + job->colours[colour]];
            mixed[SLOTS * x + colour] =
                mix(left << TFLF_LEVEL_SHIFT, right << TFLF_LEVEL_SHIFT, column.weight);
        }
        mixed[SLOTS * x + 3] = 0;
    }
}

/* Gives a row of the frame at the tensor's width, without losing the row `kept`. */
static const int16_t *mixed_row(bilinear *self, const tflf_job *job, ptrdiff_t y, ptrdiff_t kept,
                                ptrdiff_t next)
{
    for (int at = 0; at < 2; at++)
        if (self->mixed_row[at] == y)
            return self->mixed[at];
    const int spare = self->mixed_row[0] == kept;
    const uint8_t *row = y == OUTSIDE ? NULL : job->pixels + y * job->y.stride;
    const uint8_t *ahead = next == OUTSIDE ? row : job->pixels + next * job->y.stride;
    int16_t *mixed = self->mixed[spare];
    ptrdiff_t start = self->simd_start, done = 0;
    if (row && self->simd_stop > start)
        done = DONE_BY_SIMD(job, tflf_mix_columns(row, ahead, self->offsets + start,
                                                  self->weights + SLOTS * start, &self->window,
                                                  mixed + SLOTS * start, self->simd_stop - start));
    mix_columns(self, job, row, mixed, 0, start);
    mix_columns(self, job, row, mixed, start + done, job->x.to.length);
    self->mixed_row[spare] = y;
    return mixed;
}

static void bilinear_row(bilinear *self, const tflf_job *job, ptrdiff_t y, uint8_t *levels)
{
    const neighbours rows = neighbours_of(&job->y, y), next = neighbours_of(&job->y, y + 1);
    const int16_t *upper = mixed_row(self, job, rows.first, rows.second, next.first);
    const int16_t *lower =
        rows.weight ? mixed_row(self, job, rows.second, rows.first, next.second) : upper;
    const ptrdiff_t count = SLOTS * job->x.to.length;
    ptrdiff_t at = DONE_BY_SIMD(job, tflf_mix_rows(upper, lower, rows.weight, levels, count));
    for (; at < count; at++)
        levels[at] = whole_level(mix(upper[at], lower[at], rows.weight), TFLF_LEVEL_SHIFT);
}

/* Areas: a pixel of the frame is `to.length` units long, and one of the tensor `from.length`, so
 * every overlap is a whole number and the sums are exact. */

typedef struct {
    ptrdiff_t first, count;            /* The pixels of the frame that it touches, if any. */
    uint32_t first_units, last_units;  /* Those between them count in full. */
    uint32_t units;                    /* The rest of it is outside the frame. */
} cover;

typedef struct {
    cover *columns;
    uint32_t *sums;         /* Down the rows: one for each byte if dense, else three a pixel. */
    ptrdiff_t first, count; /* The frame's columns that are read. */
    ptrdiff_t sum_count;
    tflf_yuv_rows yuv;
} areas;

static cover cover_of(const tflf_axis *axis, ptrdiff_t index)
{
    const int64_t pixel = axis->to.length;
    const int64_t start = axis->from.start * pixel + (int64_t)index * axis->from.length;
    const int64_t low = MOST(start, 0);
    const int64_t high = LEAST(start + axis->from.length, axis->frame_length * pixel);
    if (high <= low)
        return (cover){0, 0, 0, 0, 0};
    const int64_t first = low / pixel, last = (high - 1) / pixel;
    return (cover){(ptrdiff_t)first, (ptrdiff_t)(last - first + 1),
                   (uint32_t)(LEAST((first + 1) * pixel, high) - low),
                   (uint32_t)(last > first ? high - last * pixel : 0), (uint32_t)(high - low)};
}

static void reserve_areas(areas *self, const tflf_job *job, scratch *memory)
{
    const tflf_axis *x = &job->x;
    self->first = LEAST(MOST(x->from.start, 0), x->frame_length - 1);
    self->count = MOST(LEAST(x->from.start + x->from.length, x->frame_length) - self->first, 1);
    const extent bytes = extent_of(job, self->count);
    self->sum_count = is_dense(job) ? bytes.high - bytes.low : 3 * self->count;
    self->columns = take(memory, (uint64_t)x->to.length, sizeof(cover));
    self->sums = take(memory, (uint64_t)self->sum_count, sizeof(uint32_t));
    if (job->yuv)
        tflf_reserve_yuv_rows(&self->yuv, self->count, memory);
}

static void start_areas(areas *self, const tflf_job *job)
{
    for (ptrdiff_t x = 0; x < job->x.to.length; x++)
        self->columns[x] = cover_of(&job->x, x);
    if (job->yuv)
        tflf_start_yuv_rows(&self->yuv, job, self->first);
}

static void add_row(areas *self, const tflf_job *job, ptrdiff_t y, uint32_t units)
{
    const uint8_t *row = job->yuv
        ? tflf_yuv_row(&self->yuv, job, y, LEAST(y + 1, job->y.frame_length - 1))
        : job->pixels + y * job->y.stride + self->first * job->x.stride;
    uint32_t *sums = self->sums;
    if (is_dense(job)) {
        row += extent_of(job, self->count).low;
        ptrdiff_t at = DONE_BY_SIMD(job, tflf_add_row(row, units, sums, self->sum_count));
        for (; at < self->sum_count; at++)
            sums[at] += units * row[at];
        return;
    }
    for (ptrdiff_t x = 0; x < self->count; x++)
        for (int colour = 0; colour < 3; colour++)
            sums[3 * x + colour] += units * row[x * job->x.stride + job->colours[colour]];
}

static void area_row(areas *self, const tflf_job *job, ptrdiff_t y, uint8_t *levels)
{
    const cover rows = cover_of(&job->y, y);
    memset(self->sums, 0, (size_t)self->sum_count * sizeof(uint32_t));
    for (ptrdiff_t at = 0; at < rows.count; at++) {
        const uint32_t later = at == rows.count - 1 ? rows.last_units : (uint32_t)job->y.to.length;
        add_row(self, job, rows.first + at, at ? later : rows.first_units);
    }

    const bool dense = is_dense(job);
    const ptrdiff_t step = dense ? job->x.stride : 3, low = extent_of(job, self->count).low;
    const int64_t whole = (int64_t)job->x.from.length * job->y.from.length;
    const double share = 1.0 / (double)whole;
    const uint32_t *sums[3];
    for (int colour = 0; colour < 3; colour++)
        sums[colour] = self->sums + (dense ? job->colours[colour] - low : colour);
    /* Copies, which a compiler can keep in registers although `levels` is written. */
    const cover *const columns = self->columns;
    const ptrdiff_t width = job->x.to.length, first_column = self->first;
    const int64_t fill = job->fill;
    for (ptrdiff_t x = 0; x < width; x++) {
        const cover column = columns[x];
        const int64_t outside = fill * (whole - (int64_t)column.units * rows.units);
        const ptrdiff_t first = column.count ? (column.first - first_column) * step : 0;
        const ptrdiff_t last = first + MOST(column.count - 1, 0) * step;
        int64_t between[3] = {0, 0, 0};
        for (ptrdiff_t i = 1, at = first + step; i < column.count - 1; i++, at += step) {
            between[0] += sums[0][at];
            between[1] += sums[1][at];
            between[2] += sums[2][at];
        }
        for (int colour = 0; colour < 3; colour++) {
            const int64_t total = outside + between[colour] * width
                + (int64_t)sums[colour][first] * column.first_units
                + (int64_t)sums[colour][last] * column.last_units;
            levels[SLOTS * x + colour] = (uint8_t)((double)total * share + 0.5);
        }
    }
}

/* Storing */

/* With the weights of BT.601, which sum to 1, so that a grey pixel stays as it is. */
static int luma(const uint8_t *rgb)
{
    return (9798 * rgb[0] + 19235 * rgb[1] + 3735 * rgb[2] + (1 << 14)) >> 15;
}

/* `size` is a constant at each call, so that each copy is one move. */
static inline void look_up(const tflf_job *job, const uint8_t *levels, char *row, ptrdiff_t start,
                           const ptrdiff_t size)
{
    const char *const table = job->table;
    const ptrdiff_t width = job->x.tensor_length;
    if (job->channels == 1) {
        for (ptrdiff_t x = start; x < width; x++)
            memcpy(row + x * size, table + luma(levels + SLOTS * x) * size, (size_t)size);
        return;
    }
    const ptrdiff_t pixel = job->channels_first ? size : 3 * size;
    const ptrdiff_t plane = job->channels_first ? job->y.tensor_length * width * size : size;
    for (ptrdiff_t x = start; x < width; x++) {
        const ptrdiff_t red = levels[SLOTS * x], green = levels[SLOTS * x + 1];
        const ptrdiff_t blue = levels[SLOTS * x + 2];
        memcpy(row + x * pixel, table + red * size, (size_t)size);
        memcpy(row + x * pixel + plane, table + (256 + green) * size, (size_t)size);
        memcpy(row + x * pixel + 2 * plane, table + (512 + blue) * size, (size_t)size);
    }
}

/* Whether the table only inverts some bits, as for a uint8 or int8 input that takes the pixels. */
static bool can_pack(const tflf_job *job)
{
    if (job->item_size != 1 || job->channels != 3 || job->channels_first)
        return false;
    uint8_t differs = 0;
    for (int at = 0; at < 256; at++)
        differs |= (uint8_t)(job->table[at] ^ job->table[0] ^ at);
    return !differs && !memcmp(job->table, job->table + 256, 2 * 256);
}

/* Two common tables have a vector loop that gives the same items. */
typedef struct {
    bool packs, normalizes;
    tflf_floats floats;
} shortcut;

static void find_shortcut(shortcut *self, const tflf_job *job)
{
    const bool first = job->channels_first;
    self->packs = can_pack(job);
    self->normalizes = job->normalization && job->channels == 3;
    for (int at = 0; at < 24 && self->normalizes; at++) {
        const int colour = first ? at / 8 : at % 3;
        self->floats.pixels[at] = first ? at % 8 : at / 3;
        self->floats.shifts[at] = 8 * colour;
        self->floats.means[at] = job->normalization[colour];
        self->floats.stds[at] = job->normalization[3 + colour];
    }
    const ptrdiff_t plane = job->y.tensor_length * job->x.tensor_length;
    self->floats.vector_step = (first ? plane : 8) * job->item_size;
    self->floats.pixel_step = (first ? 1 : 3) * job->item_size;
}

static void store_row(const tflf_job *job, const shortcut *way, const uint8_t *levels, char *row)
{
    const ptrdiff_t count = job->x.tensor_length;
    ptrdiff_t done = 0;
    if (way->packs)
        done = DONE_BY_SIMD(job, tflf_pack(levels, (uint8_t)job->table[0], (uint8_t *)row, count));
#ifdef TFLF_HAS_AVX2
    if (way->normalizes)
        done = DONE_BY_SIMD(job, tflf_normalize(levels, &way->floats, row, count));
#endif
    switch (job->item_size) {
    case 1: look_up(job, levels, row, done, 1); break;
    case 2: look_up(job, levels, row, done, 2); break;
    case 4: look_up(job, levels, row, done, 4); break;
    default: look_up(job, levels, row, done, 8); break;
    }
}

typedef struct {
    uint8_t *levels, *mirrored; /* One row of the tensor, padding included. */
    bilinear bilinear;
    areas areas;
    tflf_turned turned;
    tflf_yuv_bilinear yuv_bilinear;
} state;

static void reserve(state *self, const tflf_job *job, scratch *memory)
{
    self->levels = take(memory, (uint64_t)job->x.tensor_length, SLOTS);
    if (job->mirrors)
        self->mirrored = take(memory, (uint64_t)job->x.tensor_length, SLOTS);
    if (job->turn)
        tflf_reserve_turned(&self->turned, job, memory);
    else if (job->averages_areas)
        reserve_areas(&self->areas, job, memory);
    else if (job->yuv)
        tflf_reserve_yuv_bilinear(&self->yuv_bilinear, job, memory);
    else
        reserve_bilinear(&self->bilinear, job, memory);
}

/* The area filter sees YUV only once it is converted, as pixels of four slots. */
static tflf_job as_filters_see(const tflf_job *job)
{
    tflf_job seen = *job;
    if (job->yuv) {
        seen.x.stride = SLOTS;
        for (int colour = 0; colour < 3; colour++)
            seen.colours[colour] = colour;
    }
    return seen;
}

static const uint8_t *mirrored_row(const state *self, ptrdiff_t width)
{
    const uint8_t *const levels = self->levels;
    uint8_t *const mirrored = self->mirrored;
    for (ptrdiff_t x = 0; x < width; x++)
        memcpy(mirrored + SLOTS * x, levels + SLOTS * (width - 1 - x), SLOTS);
    return mirrored;
}

uint64_t tflf_scratch_size(const tflf_job *given)
{
    const tflf_job job = as_filters_see(given);
    state unused;
    scratch counter = {NULL, 0};
    reserve(&unused, &job, &counter);
    return counter.used + CACHE_LINE;
}

void tflf_resample(const tflf_job *given, void *memory, char *tensor)
{
    const tflf_job seen = as_filters_see(given), *const job = &seen;
    state self = {0};
    /* Start at a cache line, so that no vector of the scratch memory lies across two. */
    reserve(&self, job, &(scratch){memory, CACHE_LINE - (uintptr_t)memory % CACHE_LINE});
    if (job->turn)
        tflf_start_turned(&self.turned, job);
    else if (job->averages_areas)
        start_areas(&self.areas, job);
    else if (job->yuv)
        tflf_start_yuv_bilinear(&self.yuv_bilinear, job);
    else
        start_bilinear(&self.bilinear, job);

    shortcut way;
    find_shortcut(&way, job);
    const ptrdiff_t width = job->x.tensor_length, top = job->y.to.start;
    const ptrdiff_t row_size = width * job->item_size * (job->channels_first ? 1 : job->channels);
    uint8_t *picture = self.levels + SLOTS * job->x.to.start;
    for (ptrdiff_t y = 0; y < job->y.tensor_length; y++) {
        if (y == 0 || y == top + job->y.to.length)
            memset(self.levels, job->fill, (size_t)(SLOTS * width));
        if (y >= top && y < top + job->y.to.length) {
            if (job->turn)
                tflf_turned_row(&self.turned, job, y - top, picture);
            else if (job->averages_areas)
                area_row(&self.areas, job, y - top, picture);
            else if (job->yuv)
                tflf_yuv_bilinear_row(&self.yuv_bilinear, job, y - top, picture);
            else
                bilinear_row(&self.bilinear, job, y - top, picture);
        }
        const uint8_t *levels = job->mirrors ? mirrored_row(&self, width) : self.levels;
        store_row(job, &way, levels, tensor + y * row_size);
    }
}
