/* Checks on the values from which kernels work out the size of a result, often in 32 bits. */
#include "hazard.h"
#include "operands.h"

static const char TOO_LARGE[] = "the result would be too large.";

const char *tflg_check_broadcast_args(const tflg_site *site, bool is_running)
{
    const tflk_tensor *a = integers(site, 0, is_running), *b = integers(site, 1, is_running);
    if (!a || !b)
        return NULL;
    for (int64_t i = tflg_size(a->dims), j = tflg_size(b->dims); i-- > 0 && j-- > 0;) {
        const int64_t first = integer_at(a, i), second = integer_at(b, j);
        if (first != second && first != 1 && second != 1)
            return "the shapes that they hold do not broadcast.";
    }
    return NULL;
}

static double product_of(const tflk_tensor *lengths)
{
    double product = 1;
    for (ptrdiff_t at = 0; lengths && at < tflg_size(lengths->dims); at++)
        product *= (double)integer_at(lengths, at);
    return product;
}

/* For an op with an operand that is the shape of its result. */
const char *tflg_check_shape(const tflg_site *site, bool is_running)
{
    const tflk_tensor *shape = integers(site, tflg_is_op(site, "BROADCAST_TO"), is_running);
    if (has_item_outside(shape, 0, INT32_MAX))
        return "a length is negative, or too large.";
    return product_of(shape) > INT32_MAX ? TOO_LARGE : NULL;
}

const char *tflg_check_count(const tflg_site *site, bool is_running)
{
    const tflk_tensor *count = integers(site, 1, is_running);
    return has_item_outside(count, 1, INT32_MAX) ? "the size must be positive." : NULL;
}

const char *tflg_check_image_size(const tflg_site *site, bool is_running)
{
    const tflk_ints *dims = tflg_operand(site, 0)->dims;
    const double planes = dims->size == 4 ? (double)dims->at[0] * dims->at[3] : 1;
    return planes * product_of(integers(site, 1, is_running)) > INT32_MAX
        ? TOO_LARGE
        : tflg_check_count(site, is_running);
}

const char *tflg_check_transpose_conv(const tflg_site *site, bool is_running)
{
    const struct {
        int padding, strides[2];
    } *options = site->node->options; /* Width first. */
    const tflk_tensor *shape = integers(site, 0, is_running);
    const tflk_ints *window = tflg_operand(site, 1)->dims, *image = tflg_operand(site, 2)->dims;
    const tflk_tensor *weights = tflg_operand(site, 1);
    /* The kernel computes as many images as are asked for, however many it is given. */
    if (shape && tflg_size(shape->dims) == 4 && image->size == 4
        && integer_at(shape, 0) != image->at[0])
        return "the number of images is not the one that is asked for.";
    if (site->host->checks_operands)
        return NULL;
    if (weights->type == TFCY_INT8 && weights->quantization.kind != TFLK_AFFINE)
        return "its weights need a scale.";
    if (!shape || tflg_size(shape->dims) != 4 || window->size != 4 || image->size != 4)
        return NULL;
    if (integer_at(shape, 3) != window->at[0])
        return "the weights do not give the channels that are asked for.";
    for (int axis = 1; axis < 3; axis++) {
        const int stride = options->strides[2 - axis];
        const int reach = options->padding == TFLK_VALID ? window->at[axis] : 1;
        const int64_t span = integer_at(shape, axis) - reach;
        if (stride > 0 && (span + stride) / stride != image->at[axis])
            return "the image does not fit the shape that is asked for.";
    }
    return NULL;
}

/* Give an operand's integers if it has so many, and else NULL. */
static const tflk_tensor *so_many(const tflg_site *site, int at, int64_t count, bool is_running)
{
    const tflk_tensor *operand = integers(site, at, is_running);
    return operand && tflg_size(operand->dims) == count ? operand : NULL;
}

/* BATCH_TO_SPACE_ND and SPACE_TO_BATCH_ND. Operand 2 has the crops of the one, and the paddings of
 * the other. */
const char *tflg_check_blocks(const tflg_site *site, bool is_running)
{
    const tflk_ints *dims = tflg_operand(site, 0)->dims;
    const tflk_tensor *blocks = so_many(site, 1, dims->size - 2, is_running);
    const tflk_tensor *margins = so_many(site, 2, 2 * (dims->size - 2), is_running);
    if (has_item_outside(blocks, 1, INT32_MAX) || has_item_outside(margins, 0, INT32_MAX))
        return "a block is not positive, or a margin is negative.";
    const bool crops = tflg_is_op(site, "BATCH_TO_SPACE_ND");
    int64_t batch = dims->size ? dims->at[0] : 0;
    for (int axis = 0; blocks && margins && axis < dims->size - 2; axis++) {
        const int64_t length = dims->at[axis + 1], block = integer_at(blocks, axis);
        const int64_t margin = integer_at(margins, 2 * axis) + integer_at(margins, 2 * axis + 1);
        if (crops && margin > length * block)
            return "it would crop more than there is.";
        batch *= crops ? 1 : block;
        if (batch > INT32_MAX || (crops ? length * block : length + margin) > INT32_MAX)
            return TOO_LARGE;
    }
    return NULL;
}

const char *tflg_check_dilate(const tflg_site *site, bool is_running)
{
    const tflk_ints *dims = tflg_operand(site, 0)->dims;
    const tflk_tensor *steps = so_many(site, 1, dims->size, is_running);
    if (has_item_outside(steps, 1, INT32_MAX))
        return "a dilation is not positive.";
    for (int axis = 0; steps && axis < dims->size; axis++)
        if ((dims->at[axis] - 1) * integer_at(steps, axis) >= INT32_MAX)
            return TOO_LARGE;
    return NULL;
}

const char *tflg_check_reduce_window(const tflg_site *site, bool is_running)
{
    enum { WINDOW = 2, STRIDES, DILATIONS };
    for (int at = WINDOW; at <= DILATIONS; at++)
        if (has_item_outside(integers(site, at, is_running), at != WINDOW, INT32_MAX))
            return "a window, a stride or a dilation is not positive, or is too large.";
    return NULL;
}

static uint64_t gap(int64_t a, int64_t b)
{
    return a < b ? (uint64_t)b - (uint64_t)a : (uint64_t)a - (uint64_t)b;
}

/* The kernel adds the step to the distance in the operands' own type, and keeps an int of the
 * quotient. Either can wrap around to a small count. */
const char *tflg_check_range(const tflg_site *site, bool is_running)
{
    const tflk_tensor *start = so_many(site, 0, 1, is_running),
                      *limit = so_many(site, 1, 1, is_running),
                      *step = so_many(site, 2, 1, is_running);
    if (!start || !limit || !step || !integer_at(step, 0))
        return NULL;
    const uint64_t distance = gap(integer_at(start, 0), integer_at(limit, 0));
    const uint64_t stride = gap(integer_at(step, 0), 0);
    const uint64_t most = start->type == TFCY_INT32 ? INT32_MAX : INT64_MAX;
    if (distance > most || stride - 1 > most - distance)
        return "the range is too wide for its type.";
    return (distance + stride - 1) / stride > INT32_MAX ? TOO_LARGE : NULL;
}

const char *tflg_check_tile(const tflg_site *site, bool is_running)
{
    const tflk_ints *dims = tflg_operand(site, 0)->dims;
    const tflk_tensor *repeats = so_many(site, 1, dims->size, is_running);
    if (has_item_outside(repeats, 0, INT32_MAX))
        return "a count is negative, or too large.";
    for (int axis = 0; repeats && axis < dims->size; axis++)
        if (dims->at[axis] * integer_at(repeats, axis) > INT32_MAX)
            return TOO_LARGE;
    return NULL;
}

/* The older kernel writes even to an empty result. */
bool tflg_broadcast_to_threatens(const tflg_site *site)
{
    return tflg_is_undecided(site) || tflg_check_shape(site, false)
        || has_item_outside(integers(site, 1, false), 1, INT32_MAX);
}

const char *tflg_check_pad(const tflg_site *site, bool is_running)
{
    const tflk_ints *dims = tflg_operand(site, 0)->dims;
    const tflk_tensor *widths = integers(site, 1, is_running);
    if (has_item_outside(widths, 0, INT32_MAX))
        return "a width is negative, or too large.";
    double size = 1;
    for (int axis = 0; so_many(site, 1, 2 * dims->size, is_running) && axis < dims->size; axis++) {
        const int64_t length =
            dims->at[axis] + integer_at(widths, 2 * axis) + integer_at(widths, 2 * axis + 1);
        size *= length ? (double)length : 1;
    }
    return size > INT32_MAX ? TOO_LARGE : tflg_check_padding_value(site);
}

/* The older NON_MAX_SUPPRESSION kernels write to results that they have failed to resize. Once the
 * results have their size, that cannot fail. */
int tflg_size_selection(tflg_site *site)
{
    const tflk_tensor *limit = so_many(site, 2, 1, true);
    const tflk_ints *results = site->node->outputs;
    /* The last result is a count. */
    for (int at = 0; limit && limit->type == TFCY_INT32 && at < results->size - 1; at++) {
        tflk_tensor *result = tflk_tensor_at(site->context, results->at[at]);
        if (result->memory != TFLK_DYNAMIC)
            continue;
        tflk_ints *dims = tflk_new_dims(site->context, site->host->allocates_dims, 1);
        if (!dims)
            return tflg_refuse(site, site->context, "", TFLG_NO_MEMORY);
        dims->at[0] = (int)integer_at(limit, 0);
        if (tflg_resize(site, result, dims) != TFLK_OK)
            return TFLK_ERROR;
    }
    return TFLG_DECLINED;
}

/* FULLY_CONNECTED cuts its input into rows as long as its weights', and drops what is left over. */
const char *tflg_check_rows(const tflg_site *site, bool is_running)
{
    const tflk_ints *weights = tflg_operand(site, 1)->dims;
    if (is_running || weights->size != 2 || weights->at[1] <= 0)
        return NULL;
    return tflg_size(tflg_operand(site, 0)->dims) % weights->at[1]
        ? "operand 0 does not fill whole rows of the weights' length."
        : NULL;
}

/* TFLite_Detection_PostProcess leaves whatever was there in the rows past its count. */
int tflg_clear_results(tflg_site *site)
{
    const tflk_ints *results = site->node->outputs;
    for (int at = 0; at < results->size; at++) {
        if (results->at[at] < 0)
            continue;
        const tflk_tensor *result = tflk_tensor_at(site->context, results->at[at]);
        if (result->data && result->memory != TFLK_CONSTANT)
            memset(result->data, 0, result->bytes);
    }
    return TFLG_DECLINED;
}
