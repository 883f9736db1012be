/* CONV_2D on uint8, and on int8 where it is pointwise or the input has few channels.
 *
 * VNNI multiplies four unsigned bytes by four signed ones. A uint8 weight less its zero point can
 * need nine bits, but seldom does. So weights are cut to eight, and each group of four that lost
 * something comes again with the remainder. The sums stay exact. */
#include "conv_8bit.h"

#ifdef TFLK_X86

enum { BLOCK = 64, CHUNK = 192 }; /* Output channels, and positions, that are done together. */

/* Up to BLOCK output channels. Each group is four neighbouring bytes of the input. */
typedef struct {
    int32_t biases[BLOCK];
    float scales[BLOCK];
    int32_t vectors, groups;
    size_t weights,
        places; /* Offsets in the packed block: [groups][vectors][16][4], and [groups]. */
    char padding[40];
} block;

/* A window is read as runs of bytes, each of which takes a whole number of groups. */
static ptrdiff_t run_length(const tflk_layer *layer)
{
    return layer->inputs * (layer->x.dilation == 1 ? layer->x.size : 1);
}

static ptrdiff_t group_count(const tflk_layer *layer)
{
    ptrdiff_t runs = layer->y.size * layer->x.size * layer->inputs / run_length(layer);
    return runs * divide_up(run_length(layer), 4);
}

static bool matches(tflk_site *site)
{
    tflk_layer *layer = site->state;
    /* A depthwise convolution of one channel is a plain one, with its weights transposed. */
    if (!tflk_describe_layer(site, layer) || (layer->is_depthwise && layer->inputs != 1))
        return false;
    /* XNNPACK runs int8 layers on AMX, with which VNNI cannot compete. */
    bool has_amx = site->host->features & TFCY_AMX_INT8;
    /* XNNPACK has VNNI kernels for int8. They pad each pixel's channels to a whole step, and end
     * each sum with a reduction, so they lose only where those count. */
    bool is_shallow = layer->x.size > 1 ? layer->inputs < 4
                                        : layer->y.size == 1 && layer->inputs % 8 == 0 && !has_amx;
    ptrdiff_t work = count_of(OUTPUT(0)) * layer->y.size * layer->x.size;
    return !layer->flip || (is_shallow && site->host->threads == 1 && work >= 1 << 12);
}

/* The weights of one channel as words, less their zero point, with each run padded by zeros. */
static VNNI int32_t read_channel(tflk_site *site, ptrdiff_t channel, int16_t *restrict words)
{
    const tflk_layer *layer = site->state;
    const tflk_tensor *weights = INPUT(1);
    const ptrdiff_t run = run_length(layer), depth = count_of(weights) / layer->outputs;
    const ptrdiff_t step = layer->is_depthwise ? layer->outputs : 1;
    const uint8_t *restrict source = weights->data, flip = layer->flip;
    source += layer->is_depthwise ? channel : channel * depth;
    const int16_t zero = (int16_t)(flip ? flip : weights->zero_point);
    int32_t sum = 0;
    for (ptrdiff_t start = 0; start < depth; start += run, words += round_up(run, 4))
        for (ptrdiff_t at = 0; at < run; at++)
            sum += words[at] = (int16_t)((source[(start + at) * step] ^ flip) - zero);
    return sum;
}

/* Take what fits in a byte out of 16 groups of one channel. Gives a bit for each word left over. */
INLINE uint64_t take_bytes(int16_t *words, __m512i *bytes)
{
    uint64_t left = 0;
    __m256i halves[2];
    UNROLL for (int half = 0; half < 2; half++) {
        __m512i values = _mm512_load_si512(words + 32 * half);
        halves[half] = _mm512_cvtsepi16_epi8(values);
        values = _mm512_sub_epi16(values, _mm512_cvtepi8_epi16(halves[half]));
        _mm512_store_si512(words + 32 * half, values);
        left |= (uint64_t)_mm512_test_epi16_mask(values, values) << 32 * half;
    }
    *bytes = _mm512_inserti64x4(_mm512_castsi256_si512(halves[0]), halves[1], 1);
    return left;
}

/* Append a block's groups at `size`, and give the new size. */
static VNNI size_t pack_block(tflk_site *site, ptrdiff_t first, int16_t *words, block *head,
                              char *packed, size_t size)
{
    const tflk_layer *layer = site->state;
    const ptrdiff_t groups = group_count(layer), length = round_up(groups, 16) * 4;
    const ptrdiff_t channels = smaller(BLOCK, layer->outputs - first),
                    width = round_up(channels, 16);
    memset(words, 0, 2 * (size_t)(width * length));
    for (ptrdiff_t at = 0; at < channels; at++) {
        uint32_t sum = (uint32_t)read_channel(site, first + at, words + at * length);
        head->biases[at] =
            (int32_t)((uint32_t)integer_at(INPUT(2), first + at) - sum * layer->input_zero);
        head->scales[at] = output_scale(site, first + at);
    }
    /* A group is moved as the float that has its bits. */
    float *weights = (float *)(packed + size);
    int32_t *places = (int32_t *)(words + BLOCK * length);
    int32_t count = 0;
    for (ptrdiff_t start = 0; start < groups; start += 16)
        for (uint64_t wanted = first_bytes(4 * (groups - start)), left; wanted; wanted = left) {
            union { __m512i vector; float groups[16]; } taken[BLOCK];
            left = 0;
            for (ptrdiff_t at = 0; at < width; at++)
                left |= take_bytes(words + at * length + 4 * start, &taken[at].vector);
            for (int group = 0, end; group < 16; group = end + 1) {
                for (end = group; end < 16 && wanted >> 4 * end & 15; end++)
                    places[count++] = (int32_t)start + end;
                tflk_avx512.transpose(taken[0].groups + group, 16, width, end - group, weights,
                                      width);
                weights += (end - group) * width;
            }
        }
    head->vectors = (int32_t)width / 16;
    head->groups = count;
    head->weights = size;
    head->places = size + 4 * (size_t)(count * width);
    memcpy(weights, places, 4 * (size_t)count);
    return head->places + (size_t)round_up(4 * count, 64);
}

static void *pack(tflk_site *site)
{
    const tflk_layer *layer = site->state;
    const size_t blocks = (size_t)divide_up(layer->outputs, BLOCK);
    const size_t groups = (size_t)round_up(group_count(layer), 16);
    /* A weight of 255 takes three bytes. Pages that no group needs are never touched. */
    char *packed = tflk_allocate(blocks * (sizeof(block) + 3 * groups * (4 * BLOCK + 4)));
    int16_t *words = tflk_allocate(groups * (BLOCK * 8 + 3 * 4));
    size_t size = blocks * sizeof(block);
    if (packed)
        tflk_prefault(packed, size + INPUT(1)->bytes);
    for (size_t at = 0; packed && words && at < blocks; at++)
        size = pack_block(site, (ptrdiff_t)at * BLOCK, words, (block *)packed + at, packed, size);
    tflk_release(words ? (void *)words : packed);
    return words ? packed : NULL;
}

/* Each pixel is then a whole window, and the input needs no copy. */
static bool is_pointwise(const tflk_layer *layer)
{
    return layer->y.size * layer->x.size * layer->y.stride * layer->x.stride == 1
           && layer->inputs % 4 == 0 && !layer->flip;
}

/* The memory holds each block's offsets from the start of a window. */
static int prepare(tflk_site *site)
{
    tflk_layer *layer = site->state;
    const block *blocks = site->packed;
    const ptrdiff_t block_count = divide_up(layer->outputs, BLOCK);
    size_t total = 0;
    for (ptrdiff_t at = 0; at < block_count; at++)
        total += (size_t)blocks[at].groups;
    if (!tflk_need_memory(site, 4 * total))
        return tflk_fail(site, "out of memory");
    int status = tflk_fit_layer(site, layer, 1);
    const int32_t per_run = (int32_t)divide_up(run_length(layer), 4);
    const int32_t per_row = (int32_t)(group_count(layer) / layer->y.size);
    int32_t *offset = site->memory;
    for (const block *head = blocks; status == TFLK_OK && head < blocks + block_count; head++) {
        const int32_t *places = (const int32_t *)((const char *)blocks + head->places);
        for (const int32_t *place = places; place < places + head->groups; place++)
            *offset++ = (int32_t)(*place / per_row * layer->y.dilation * layer->row
                                  + *place % per_row / per_run * layer->x.dilation * layer->inputs
                                  + *place % per_run * 4);
    }
    return status;
}

typedef struct {
    const tflk_layer *layer;
    const block *head;
    const __m512i *weights;
    const int32_t *offsets;
    const uint8_t *const *windows;
    uint8_t *output;
    ptrdiff_t channels;
} tile;

INLINE ptrdiff_t multiply_rows(const tile *job, ptrdiff_t at, ptrdiff_t count, const int rows,
                               const int vectors)
{
    const output_range range = range_of(job->layer);
    const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    const __mmask64 used = first_bytes(job->channels);
    const ptrdiff_t step = job->layer->outputs;
    const block *head = job->head;
    const int32_t *end = job->offsets + head->groups;
    for (; at + rows <= count; at += rows) {
        __m512i sums[8][4];
        const uint8_t *windows[8];
        UNROLL for (int row = 0; row < rows; row++) {
            windows[row] = job->windows[at + row];
            UNROLL for (int v = 0; v < vectors; v++)
                sums[row][v] = _mm512_load_si512(head->biases + 16 * v);
        }
        const __m512i *packed = job->weights;
        for (const int32_t *offset = job->offsets; offset < end; offset++, packed += vectors) {
            __m512i weights[4];
            UNROLL for (int v = 0; v < vectors; v++)
                weights[v] = packed[v];
            UNROLL for (int row = 0; row < rows; row++) {
                int32_t group;
                memcpy(&group, windows[row] + *offset, 4);
                __m512i bytes = _mm512_set1_epi32(group);
                UNROLL for (int v = 0; v < vectors; v++)
                    ACCUMULATE("vpdpbusd", sums[row][v], bytes, weights[v]);
            }
        }
        uint8_t *output = job->output + at * step;
        UNROLL for (int row = 0; row < rows; row++) {
            __m512i bytes = requantize(sums[row], vectors, (const __m512 *)head->scales, range);
            _mm512_mask_storeu_epi8(output + row * step, used,
                                    _mm512_permutexvar_epi32(order, bytes));
        }
    }
    return at;
}

INLINE void multiply_tile(const tile *job, ptrdiff_t count, const int vectors)
{
    ptrdiff_t done = multiply_rows(job, 0, count, vectors == 4 ? 6 : 8, vectors);
    done = multiply_rows(job, done, count, 3, vectors);
    multiply_rows(job, done, count, 1, vectors);
}

/* `windows` point to the input of `count` neighbouring outputs. */
static VNNI void multiply(tflk_site *site, const uint8_t *const *windows, ptrdiff_t count,
                          uint8_t *output)
{
    const tflk_layer *layer = site->state;
    tile job = {layer, site->packed, NULL, site->memory, windows, NULL, 0};
    for (ptrdiff_t first = 0; first < layer->outputs; first += BLOCK, job.head++) {
        job.weights = (const __m512i *)((const char *)site->packed + job.head->weights);
        job.output = output + first;
        job.channels = layer->outputs - first;
        switch (job.head->vectors) {
        case 1: multiply_tile(&job, count, 1); break;
        case 2: multiply_tile(&job, count, 2); break;
        case 3: multiply_tile(&job, count, 3); break;
        default: multiply_tile(&job, count, 4);
        }
        job.offsets += job.head->groups;
    }
}

/* Convolve a grid of windows. */
static void convolve(tflk_site *site, const uint8_t *source, ptrdiff_t rows, ptrdiff_t columns,
                     uint8_t *output)
{
    const tflk_layer *layer = site->state;
    const ptrdiff_t down = layer->y.stride * layer->row, across = layer->x.stride * layer->inputs;
    const uint8_t *windows[CHUNK];
    ptrdiff_t count = 0;
    for (ptrdiff_t row = 0; row < rows; row++)
        for (ptrdiff_t column = 0; column < columns;) {
            const ptrdiff_t taken = smaller(CHUNK - count, columns - column);
            for (ptrdiff_t at = 0; at < taken; at++)
                windows[count + at] = source + row * down + (column + at) * across;
            count += taken, column += taken;
            if (count == CHUNK || (row == rows - 1 && column == columns)) {
                multiply(site, windows, count, output);
                output += count * layer->outputs;
                count = 0;
            }
        }
}

static void convolve_band(tflk_site *site, const uint8_t *band, ptrdiff_t rows, uint8_t *output)
{
    convolve(site, band, rows, ((const tflk_layer *)site->state)->x.output, output);
}

static int invoke(tflk_site *site)
{
    if (!is_pointwise(site->state))
        return tflk_filter_bands(site, 1, convolve_band);
    if (!has_data(INPUT(0)) || !has_data(OUTPUT(0)))
        return TFLK_DECLINED;
    convolve(site, INPUT(0)->data, 1, product(INPUT(0), 0, 3), OUTPUT(0)->data);
    return TFLK_OK;
}

const tflk_kernel tflk_conv_8bit = {
    .name = "convolution_8bit", .ops = "CONV_2D DEPTHWISE_CONV_2D", .precedes_xnnpack = true,
    .state_size = sizeof(tflk_layer),
    .matches = matches, .pack = pack, .prepare = prepare, .invoke = invoke,
};
#else
const tflk_kernel tflk_conv_8bit = {.name = "convolution_8bit", .ops = ""};
#endif
