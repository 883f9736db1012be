/* RESIZE_BILINEAR on 8-bit images, with XNNPACK's bits. It mixes four pixels for every value, a
 * pixel at a time. Mixing along each input row once, and then whole rows, gives the same sums. */
#include "kernel.h"

typedef struct { bool aligns_corners, centres_pixels; } options;

static bool matches(tflk_site *site)
{
    /* Elsewhere the runtime's compiler may have fused the float steps of `sample_at`. */
    if (!TFLK_IS_X86)
        return false;
    const tflk_tensor *input = INPUT(0), *size = INPUT(1), *output = OUTPUT(0);
    const options *given = site->node->options;
    if (!has_arity(site, 2, 1) || !given || (given->aligns_corners && given->centres_pixels)
        || !is_8bit(input) || !is_plain(output, input->type) || RANK(input) != 4
        || RANK(output) != 4 || is_constant(input) || !is_per_tensor(input)
        || !is_per_tensor(output) || input->scale != output->scale
        || input->zero_point != output->zero_point || !is_constant(size) || size->type != TFCY_INT32
        || !has_shape(size, 1, (ptrdiff_t[]){2}))
        return false;
    const int64_t height = integer_at(size, 0), width = integer_at(size, 1);
    /* It gains by the output rows that share each input row. */
    return site->host->has_known_rounding && site->host->lanes > 1
           && site->host->threads <= 2 && height >= 2 * DIM(input, 1) - 1 && height < 1 << 16
           && width > 0 && width < 1 << 16 && height * width >= 1024;
}

static tflk_sample sample_at(tflk_site *site, ptrdiff_t at, ptrdiff_t input, ptrdiff_t output)
{
    const options *given = site->node->options;
    const ptrdiff_t ends = given->aligns_corners && output != 1;
    const float scale = (float)(input - ends) / (float)(output - ends);
    float place = (float)at * scale;
    if (given->centres_pixels)
        place = fminf(fmaxf(place + (0.5f * scale - 0.5f), 0), (float)(input - 1));
    const int32_t first = (int32_t)smaller((ptrdiff_t)place, input - 1);
    return (tflk_sample){first, (int32_t)smaller(first + 1, input - 1),
                    (int32_t)lrintf((place - (float)first) * 2048)};
}

static int prepare(tflk_site *site)
{
    const tflk_tensor *input = INPUT(0);
    if (RANK(input) != 4 || !product(input, 1, 3)
        || larger(DIM(input, 1), DIM(input, 2)) >= 1 << 24)
        return tflk_fail(site, "the input is not an image of a usable size");
    const ptrdiff_t dims[] = {DIM(input, 0), (ptrdiff_t)integer_at(INPUT(1), 0),
                              (ptrdiff_t)integer_at(INPUT(1), 1), DIM(input, 3)};
    if (!tflk_need_memory(site, (size_t)(dims[1] + dims[2]) * sizeof(tflk_sample))
        || !tflk_need_scratch(
            site, 4 * (size_t)((2 * dims[2] + DIM(input, 2)) * dims[3] + 3 * TFLK_MAX_LANES)))
        return tflk_fail(site, "out of memory");
    tflk_sample *samples = site->memory;
    for (int axis = 1; axis < 3; axis++)
        for (ptrdiff_t at = 0; at < dims[axis]; at++)
            *samples++ = sample_at(site, at, DIM(input, axis), dims[axis]);
    return tflk_resize_output(site, 4, dims);
}

static int invoke(tflk_site *site)
{
    const tflk_tensor *input = INPUT(0), *output = OUTPUT(0);
    if (!has_data(input) || !has_data(output))
        return TFLK_DECLINED;
    const tflk_loops *loops = site->host->loops;
    const tflk_sample *rows = site->memory, *columns = rows + DIM(output, 1);
    const ptrdiff_t length = product(output, 2, 4);
    uint8_t *target = output->data;
    const ptrdiff_t input_length = product(input, 2, 4);
    const uint8_t *source = input->data, flip = input->type == TFCY_INT8 ? 128 : 0;
    /* One mixed row is kept for an even input row, and one for an odd. */
    float *mixed[2] = {site->host->scratch, (float *)site->host->scratch + length + TFLK_MAX_LANES};
    float *widened = mixed[1] + length + TFLK_MAX_LANES;
    ptrdiff_t held[2] = {-1, -1};
    for (ptrdiff_t image = 0; image < DIM(input, 0); image++)
        for (const tflk_sample *row = rows; row < columns; row++, target += length) {
            for (int32_t y = row->first; y <= row->second; y++) {
                ptrdiff_t line = image * DIM(input, 1) + y;
                if (held[y % 2] == line)
                    continue;
                loops->widen(source + line * input_length, flip, widened, input_length);
                loops->blend_columns(widened, DIM(input, 3), columns, DIM(output, 2), mixed[y % 2]);
                held[y % 2] = line;
            }
            loops->blend_rows(mixed[row->first % 2], mixed[row->second % 2], row->weight, flip,
                              target, length);
        }
    return TFLK_OK;
}

const tflk_kernel tflk_resize_8bit = {
    .name = "resize_8bit", .ops = "RESIZE_BILINEAR", .precedes_xnnpack = true,
    .matches = matches, .prepare = prepare, .invoke = invoke,
};
