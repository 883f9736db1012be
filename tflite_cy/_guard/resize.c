/* Resizing images at the sizes where the builtin kernels lose their place.
 *
 * For int8 and int16, RESIZE_BILINEAR rounds the step between samples to ten binary places. The
 * error adds up along an axis, and nothing stops the last samples from lying past the end: 1,280
 * pixels to 6,400 is enough, and so is 1 to 65. For other types the step is a float, which is good
 * for millions of pixels. */
#include <math.h>

#include "hazard.h"
#include "operands.h"

typedef struct {
    bool aligns_corners, centres_pixels;
} options;

/* Output pixel n lies at `n * step + offset` among the input's. */
typedef struct {
    int64_t input, output;
    int64_t input_span, output_span; /* Their ratio is the step. */
    double step, offset;
    bool centres_pixels;
} axis;

/* Two neighbours in the input, and the weight of the second. */
typedef struct {
    ptrdiff_t first, second;
    double weight;
} sample;

static axis axis_of(const options *given, int64_t input, int64_t output)
{
    const int ends = given->aligns_corners && output > 1;
    const double step = (double)(input - ends) / (double)(output - ends);
    return (axis){
        .input = input,
        .output = output,
        .input_span = input - ends,
        .output_span = output - ends,
        .step = step,
        .offset = given->centres_pixels ? step / 2 - 0.5 : 0,
        .centres_pixels = given->centres_pixels,
    };
}

/* Whether the builtin kernel's last sample lies outside the input, or a whole pixel from its place.
 */
static bool strays(axis along, bool has_fixed_point)
{
    const int64_t last = along.output - 1;
    double place;
    if (has_fixed_point) {
        const int64_t rounded = 1024 * along.input_span + along.output_span / 2;
        const int64_t step = rounded / along.output_span;
        const int64_t scaled = last * step + (along.centres_pixels ? step / 2 - 512 : 0);
        if (rounded > INT32_MAX || scaled > INT32_MAX - 1024)
            return true;
        place = (double)scaled / 1024;
    } else {
        const float step = (float)along.input_span / (float)along.output_span;
        place = along.centres_pixels ? ((float)last + 0.5f) * step - 0.5f : (float)last * step;
    }
    return place >= (double)along.input
        || fabs(place - ((double)last * along.step + along.offset)) >= 1;
}

static sample sample_at(axis along, int64_t at)
{
    const double exact = (double)at * along.step + along.offset, end = (double)(along.input - 1);
    const double place = exact < 0 ? 0 : exact > end ? end : exact;
    const ptrdiff_t first = (ptrdiff_t)place;
    return (sample){first, first + (first + 1 < along.input), place - (double)first};
}

/* Say whether the builtin kernel would stray. It judges any node that is not well formed. */
static bool find_stray_axes(const tflg_site *site, axis *rows, axis *columns)
{
    const tflk_tensor *image = tflg_operand(site, 0), *size = integers(site, 1, true);
    if (!site->node->options || !size || tflg_size(size->dims) != 2
        || has_item_outside(size, 1, INT32_MAX) || image->dims->size != 4 || !tflg_size(image->dims)
        || image->sparsity || !(is_narrow(image) || image->type == TFCY_FLOAT32))
        return false;
    const bool has_fixed_point = image->type == TFCY_INT8 || image->type == TFCY_INT16;
    *rows = axis_of(site->node->options, image->dims->at[1], integer_at(size, 0));
    *columns = axis_of(site->node->options, image->dims->at[2], integer_at(size, 1));
    return strays(*rows, has_fixed_point) || strays(*columns, has_fixed_point);
}

bool tflg_resize_threatens(const tflg_site *site)
{
    axis rows, columns;
    return tflg_is_undecided(site) || tflg_check_image_size(site, false)
        || find_stray_axes(site, &rows, &columns);
}

static double value_at(const tflk_tensor *image, ptrdiff_t at)
{
    return image->type == TFCY_FLOAT32 ? ((const float *)image->data)[at]
                                       : (double)stored_at(image, at);
}

static double mix(double first, double second, double weight)
{
    return weight ? first * (1 - weight) + second * weight : first;
}

/* Halves round away from zero, as in the builtin kernel. */
static void store(const tflk_tensor *result, ptrdiff_t at, double value)
{
    const int rounded = result->type == TFCY_FLOAT32 ? 0 : (int)(value + copysign(0.5, value));
    if (result->type == TFCY_FLOAT32)
        ((float *)result->data)[at] = (float)value;
    else if (result->type == TFCY_INT16)
        ((int16_t *)result->data)[at] = (int16_t)rounded;
    else
        ((uint8_t *)result->data)[at] = (uint8_t)rounded;
}

static int size_result(tflg_site *site, axis rows, axis columns)
{
    tflk_ints *dims =
        tflk_copy_dims(site->context, site->host->allocates_dims, tflg_operand(site, 0)->dims);
    if (!dims)
        return tflg_refuse(site, site->context, "", TFLG_NO_MEMORY);
    dims->at[1] = (int)rows.output;
    dims->at[2] = (int)columns.output;
    return tflg_resize(site, tflg_result(site), dims);
}

int tflg_resize_bilinear(tflg_site *site)
{
    axis rows, columns;
    if (!find_stray_axes(site, &rows, &columns))
        return TFLG_DECLINED;
    const tflk_tensor *image = tflg_operand(site, 0), *result = tflg_result(site);
    if (result->memory == TFLK_DYNAMIC && size_result(site, rows, columns) != TFLK_OK)
        return TFLK_ERROR;
    const ptrdiff_t channels = image->dims->at[3], line = (ptrdiff_t)columns.input * channels;
    ptrdiff_t target = 0;
    for (ptrdiff_t batch = 0; batch < image->dims->at[0]; batch++)
        for (int64_t y = 0; y < rows.output; y++) {
            const sample row = sample_at(rows, y);
            const ptrdiff_t upper = (batch * (ptrdiff_t)rows.input + row.first) * line;
            const ptrdiff_t lower = upper + (row.second - row.first) * line;
            for (int64_t x = 0; x < columns.output; x++) {
                const sample column = sample_at(columns, x);
                for (ptrdiff_t channel = 0; channel < channels; channel++) {
                    const ptrdiff_t left = column.first * channels + channel;
                    const ptrdiff_t right = column.second * channels + channel;
                    const double above = mix(value_at(image, upper + left),
                                             value_at(image, upper + right), column.weight);
                    const double below = mix(value_at(image, lower + left),
                                             value_at(image, lower + right), column.weight);
                    store(result, target++, mix(above, below, row.weight));
                }
            }
        }
    return TFLK_OK;
}

/* The older RESIZE_NEAREST_NEIGHBOR of uint8 values keeps its place in an int, with 16 binary
 * places. That of int8 values has no such limit, and copies the same bytes. */
static bool overflows_nearest(const tflg_site *site)
{
    const tflk_tensor *image = tflg_operand(site, 0), *size = integers(site, 1, true);
    if (site->host->checks_operands || image->type != TFCY_UINT8 || image->dims->size != 4 || !size
        || tflg_size(size->dims) != 2)
        return false;
    return 65536LL * image->dims->at[1] + integer_at(size, 0) > INT32_MAX
        || 65536LL * image->dims->at[2] + integer_at(size, 1) > INT32_MAX;
}

bool tflg_nearest_threatens(const tflg_site *site)
{
    return tflg_is_undecided(site) || tflg_check_image_size(site, false) || overflows_nearest(site);
}

int tflg_resize_nearest(tflg_site *site)
{
    if (!overflows_nearest(site))
        return TFLG_DECLINED;
    tflg_operand(site, 0)->type = tflg_result(site)->type = TFCY_INT8;
    const int status = tflg_call(site, site->invoke);
    tflg_operand(site, 0)->type = tflg_result(site)->type = TFCY_UINT8;
    return status;
}
