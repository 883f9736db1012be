/* Checks that a rule cannot express, most of them on values that a kernel trusts to fit. */
#include <string.h>

#include "site.h"

/* Give NULL unless it holds integers that can be read by now. */
static const tflk_tensor *integers(const tflg_site *site, int at, bool is_running)
{
    const tflk_tensor *operand = at < site->node->inputs->size ? tflg_operand(site, at) : NULL;
    return operand && operand->data && (operand->type == TFCY_INT32 || operand->type == TFCY_INT64)
                   && (is_running || operand->memory == TFLK_CONSTANT
                       || operand->memory == TFLK_FOLDED)
               ? operand
               : NULL;
}

static const char *broadcast_args(const tflg_site *site, bool is_running)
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

static const char *strided_slice(const tflg_site *site, bool is_running)
{
    const struct { unsigned from_start, to_end, ellipsis, new_axes, dropped; } *masks =
        site->node->options;
    const tflk_tensor *begin = integers(site, 1, is_running);
    const tflk_tensor *strides = integers(site, 3, is_running);
    const tflk_ints *dims = tflg_operand(site, 0)->dims;
    const int count = (int)tflg_size(tflg_operand(site, 1)->dims);
    if (dims->size == 0 && masks->ellipsis)
        return "a scalar cannot be sliced so.";
    if (count > 31)
        return "it has too many indices.";
    if (masks->new_axes >> count)
        return "it has too few indices.";
    int spare = dims->size;
    for (int at = 0; at < count; at++)
        spare -= !((masks->ellipsis | masks->new_axes) >> at & 1);
    if (spare < 0)
        return "it has more indices than there are axes.";
    for (int at = 0, axis = 0; begin && at < count; at++) {
        if (masks->ellipsis >> at & 1) {
            axis += spare;
            spare = 0;
        } else if (!(masks->new_axes >> at & 1)) {
            const int64_t length = dims->at[axis++];
            const int64_t index = masks->from_start >> at & 1 ? 0 : integer_at(begin, at);
            if (masks->dropped >> at & 1 && (index < -length || index >= length))
                return "an index is out of range.";
            if (masks->dropped >> at & 1 && strides && integer_at(strides, at) < 0)
                return "a single index cannot have a negative stride.";
        }
    }
    return NULL;
}

static const char *mirror_pad(const tflg_site *site, bool is_running)
{
    enum { REFLECT = 1 };
    const tflk_tensor *widths = integers(site, 1, is_running);
    const tflk_ints *dims = tflg_operand(site, 0)->dims;
    const int edge = site->node->options && *(const int *)site->node->options == REFLECT;
    for (int at = 0; widths && at < 2 * dims->size && at < tflg_size(widths->dims); at++) {
        const int64_t width = integer_at(widths, at);
        if (width && (width < 0 || width > dims->at[at / 2] - edge))
            return "the padding is negative, or wider than what it mirrors.";
    }
    return NULL;
}

static const char *transpose(const tflg_site *site, bool is_running)
{
    const tflk_tensor *order = integers(site, 1, is_running);
    const int rank = tflg_operand(site, 0)->dims->size;
    uint64_t seen = 0;
    for (int at = 0; order && at < tflg_size(order->dims); at++) {
        const int64_t axis = integer_at(order, at) + (integer_at(order, at) < 0 ? rank : 0);
        if (axis < 0 || axis >= rank || axis > 63 || seen >> axis & 1)
            return "operand 1 must list each axis once.";
        seen |= 1ULL << axis;
    }
    return NULL;
}

/* The kernels copy any other type as if it were float32. */
static const char *matrix_diag(const tflg_site *site, bool is_running)
{
    const int type = tflg_operand(site, 0)->type;
    (void)is_running;
    return type == TFCY_FLOAT32 || type == TFCY_INT32 || type == TFCY_INT64 || type == TFCY_INT16
                   || type == TFCY_INT8 || type == TFCY_UINT8
               ? NULL
               : "its kernel lacks that type.";
}

static const char *matrix_set_diag(const tflg_site *site, bool is_running)
{
    const tflk_ints *dims = tflg_operand(site, 0)->dims, *diagonals = tflg_operand(site, 1)->dims;
    const int last = diagonals->size - 1, *sides = dims->at + last;
    return last >= 0 && dims->size == last + 2
                   && !memcmp(dims->at, diagonals->at, (size_t)last * sizeof(int))
                   && diagonals->at[last] == (sides[0] < sides[1] ? sides[0] : sides[1])
               ? matrix_diag(site, is_running)
               : "operand 1 must hold the diagonal of each matrix.";
}

static bool has_item_below(const tflk_tensor *tensor, int least)
{
    for (int64_t at = 0; tensor && at < tflg_size(tensor->dims); at++)
        if (integer_at(tensor, at) < least)
            return true;
    return false;
}

static const char *shape_first(const tflg_site *site, bool is_running)
{
    return has_item_below(integers(site, 0, is_running), 0) ? "a length is negative." : NULL;
}

static const char *size_second(const tflg_site *site, bool is_running)
{
    return has_item_below(integers(site, 1, is_running), 1) ? "the size must be positive." : NULL;
}

/* The older kernel never resizes a result whose declared shape has no free axis. */
static const char *slice(const tflg_site *site, bool is_running)
{
    const tflk_tensor *begin = integers(site, 1, is_running), *size = integers(site, 2, is_running);
    const tflk_tensor *result = tflk_tensor_at(site->context, site->node->outputs->at[0]);
    const tflk_ints *dims = tflg_operand(site, 0)->dims;
    if (!begin || !size || tflg_size(begin->dims) != dims->size
        || tflg_size(size->dims) != dims->size)
        return NULL;
    int64_t count = 1;
    for (int at = 0; at < dims->size; at++) {
        const int64_t start = integer_at(begin, at), length = integer_at(size, at);
        if (start < 0 || start > dims->at[at] || length < -1 || length > dims->at[at] - start)
            return "the slice is out of range.";
        count *= length < 0 ? dims->at[at] - start : length;
    }
    return is_running && result->memory != TFLK_DYNAMIC && count != tflg_size(result->dims)
               ? "the slice does not have the size that the model declares."
               : NULL;
}

static const char *axes_second(const tflg_site *site, bool is_running)
{
    const tflk_tensor *axes = integers(site, 1, is_running);
    const int rank = tflg_operand(site, 0)->dims->size;
    for (int64_t at = 0; axes && rank && at < tflg_size(axes->dims); at++)
        if (integer_at(axes, at) < -rank || integer_at(axes, at) >= rank)
            return "an axis is out of range.";
    return NULL;
}

static const char *sparse_to_dense(const tflg_site *site, bool is_running)
{
    const tflk_ints *dims = tflg_operand(site, 0)->dims, *values = tflg_operand(site, 2)->dims;
    const int count = dims->size ? dims->at[0] : 1, rank = dims->size > 1 ? dims->at[1] : 1;
    if (rank < 1 || rank != tflg_size(tflg_operand(site, 1)->dims)
        || (values->size && tflg_size(values) != count))
        return "it needs one value, and an index on each axis, for each place.";
    const tflk_tensor *places = integers(site, 0, is_running);
    const tflk_tensor *shape = integers(site, 1, is_running);
    for (int64_t at = 0; places && shape && at < tflg_size(dims); at++)
        if (integer_at(places, at) < 0 || integer_at(places, at) >= integer_at(shape, at % rank))
            return "an index is out of range.";
    return NULL;
}

static const char *transpose_conv(const tflg_site *site, bool is_running)
{
    const struct { int padding, strides[2]; } *options = site->node->options; /* Width first. */
    const tflk_tensor *shape = integers(site, 0, is_running);
    const tflk_ints *window = tflg_operand(site, 1)->dims, *image = tflg_operand(site, 2)->dims;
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

static const char *indices_second(const tflg_site *site, bool is_running)
{
    return has_item_below(integers(site, 1, is_running), 0) ? "an index is negative." : NULL;
}

tflg_value_checker tflg_value_check(const char *op, bool runtime_checks_operands)
{
    /* With `is_strict`, a runtime that checks its operands makes this check itself. */
    static const struct { const char *op; tflg_value_checker check; bool is_strict; } checks[] = {
        {"BROADCAST_ARGS", broadcast_args, false},
        {"STRIDED_SLICE", strided_slice, false},
        {"MIRROR_PAD", mirror_pad, false},
        {"TRANSPOSE", transpose, false},
        {"MATRIX_DIAG", matrix_diag, false},
        {"MATRIX_SET_DIAG", matrix_set_diag, false},
        {"RANDOM_UNIFORM", shape_first, false},
        {"RANDOM_STANDARD_NORMAL", shape_first, false},
        {"RESIZE_BILINEAR", size_second, false},
        {"RESIZE_NEAREST_NEIGHBOR", size_second, false},
        {"MEAN", axes_second, true},
        {"SLICE", slice, true},
        {"SPARSE_TO_DENSE", sparse_to_dense, true},
        {"TRANSPOSE_CONV", transpose_conv, true},
        {"TOPK_V2", size_second, true},
        {"STABLEHLO_GATHER", indices_second, true},
        {"STABLEHLO_SCATTER", indices_second, true},
    };
    for (size_t at = 0; at < sizeof checks / sizeof *checks; at++)
        if (!strcmp(op, checks[at].op) && !(checks[at].is_strict && runtime_checks_operands))
            return checks[at].check;
    return NULL;
}
