/* Checks on the indices, axes and orders that kernels trust to lie within their operands. */
#include "hazard.h"
#include "operands.h"

typedef struct {
    unsigned from_start, to_end, ellipsis, new_axes, dropped; /* Each has a bit for each index. */
    bool ends_are_offsets;
} slice_options;

/* With offsets for ends, the kernel sizes the result by them, and then copies what there is. */
static bool is_whole_slice(int64_t length, int64_t begin, int64_t offset, int64_t stride)
{
    const int64_t first = begin < 0 ? begin + length : begin, end = first + offset;
    const int64_t step = stride < 0 ? -stride : stride, span = stride < 0 ? -offset : offset;
    if (span <= 0 || !stride) /* It is empty, unless a negative end counts from the back. */
        return end >= 0;
    const int64_t last = first + (span - 1) / step * stride;
    return first >= 0 && first < length && last < length && end >= 0 && end <= INT32_MAX;
}

const char *tflg_check_strided_slice(const tflg_site *site, bool is_running)
{
    const slice_options *masks = site->node->options;
    const tflk_tensor *begin = integers(site, 1, is_running), *ends = integers(site, 2, is_running);
    const tflk_tensor *strides = integers(site, 3, is_running);
    const tflk_ints *dims = tflg_operand(site, 0)->dims;
    const int64_t count = tflg_size(tflg_operand(site, 1)->dims);
    if (count != tflg_size(tflg_operand(site, 2)->dims)
        || count != tflg_size(tflg_operand(site, 3)->dims))
        return "it needs as many ends and strides as beginnings.";
    if (dims->size == 0 && masks->ellipsis)
        return "a scalar cannot be sliced so.";
    if (strides && strides->type != TFCY_INT32)
        return NULL; /* The kernel refuses. */
    if (count > 31)
        return "it has too many indices.";
    if (masks->new_axes >> count)
        return "it has too few indices.";
    int spare = dims->size;
    for (int at = 0; at < count; at++)
        spare -= !((masks->ellipsis | masks->new_axes) >> at & 1);
    if (spare < 0)
        return "it has more indices than there are axes.";
    /* The kernel would read an offset for every axis of the result, however few there are. */
    if (masks->ends_are_offsets && (spare || masks->ellipsis))
        return "with offsets for ends, it needs an index for each axis.";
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
            /* The older kernel adds a stride to an index in 32 bits. */
            if (strides && !site->host->checks_operands
                && llabs(integer_at(strides, at)) > INT32_MAX - length)
                return "a stride is too large.";
            if (masks->ends_are_offsets && is_running && !(masks->dropped >> at & 1) && ends
                && strides
                && !is_whole_slice(length, index, integer_at(ends, at), integer_at(strides, at)))
                return "the slice is out of range.";
        }
    }
    return NULL;
}

/* The older kernel never resizes a result whose declared shape has no free axis. */
const char *tflg_check_slice(const tflg_site *site, bool is_running)
{
    const tflk_tensor *begin = integers(site, 1, is_running), *size = integers(site, 2, is_running);
    const tflk_tensor *result = tflg_result(site);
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

const char *tflg_check_transpose(const tflg_site *site, bool is_running)
{
    const tflk_tensor *order = integers(site, 1, is_running);
    const int rank = tflg_operand(site, 0)->dims->size;
    uint64_t seen = 0;
    /* The kernel reads any other type as if it were int32. */
    if (tflg_operand(site, 1)->type != TFCY_INT32)
        return "operand 1 must be int32.";
    for (int at = 0; order && at < tflg_size(order->dims); at++) {
        const int64_t axis = integer_at(order, at) + (integer_at(order, at) < 0 ? rank : 0);
        if (axis < 0 || axis >= rank || axis > 63 || seen >> axis & 1)
            return "operand 1 must list each axis once.";
        seen |= 1ULL << axis;
    }
    return NULL;
}

const char *tflg_check_mirror_pad(const tflg_site *site, bool is_running)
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

/* The kernel checks only the first length. It cuts an int64 one to 32 bits. */
const char *tflg_check_reverse_sequence(const tflg_site *site, bool is_running)
{
    const struct {
        int sequence_axis, batch_axis;
    } *options = site->node->options;
    const tflk_ints *dims = tflg_operand(site, 0)->dims;
    /* A free axis has no real length until the node runs. */
    if (!is_running || !options || options->sequence_axis < 0
        || options->sequence_axis >= dims->size)
        return NULL;
    return has_item_outside(integers(site, 1, true), 0, dims->at[options->sequence_axis])
        ? "a length in operand 1 is negative, or more than the sequence has."
        : NULL;
}

const char *tflg_check_axes(const tflg_site *site, bool is_running)
{
    const tflk_tensor *axes = integers(site, 1, is_running);
    const int rank = tflg_operand(site, 0)->dims->size;
    for (int64_t at = 0; axes && rank && at < tflg_size(axes->dims); at++)
        if (integer_at(axes, at) < -rank || integer_at(axes, at) >= rank)
            return "an axis is out of range.";
    return NULL;
}

/* Each place is `depth` indices, on the first axes of `shape`. Either tensor may be NULL. */
static bool has_place_outside(const tflk_tensor *places, const tflk_tensor *shape, int depth)
{
    const int64_t count = places && shape ? tflg_size(places->dims) : 0;
    for (ptrdiff_t at = 0; at < count; at++)
        if (integer_at(places, at) < 0 || integer_at(places, at) >= integer_at(shape, at % depth))
            return true;
    return false;
}

const char *tflg_check_sparse_to_dense(const tflg_site *site, bool is_running)
{
    const tflk_ints *dims = tflg_operand(site, 0)->dims, *values = tflg_operand(site, 2)->dims;
    const int count = dims->size ? dims->at[0] : 1, rank = dims->size > 1 ? dims->at[1] : 1;
    if (rank < 1 || rank != tflg_size(tflg_operand(site, 1)->dims)
        || (values->size && tflg_size(values) != count))
        return "it needs one value, and an index on each axis, for each place.";
    const tflk_tensor *places = integers(site, 0, is_running);
    const tflk_tensor *shape = integers(site, 1, is_running);
    return has_place_outside(places, shape, rank) ? "an index is out of range." : NULL;
}

/* The older kernel works out each place in 32 bits, and divides by the lengths of the result. */
const char *tflg_check_scatter(const tflg_site *site, bool is_running)
{
    const tflk_tensor *places = integers(site, 0, is_running),
                      *shape = integers(site, 2, is_running);
    const tflk_ints *dims = tflg_operand(site, 0)->dims;
    const int depth = dims->size ? dims->at[dims->size - 1] : 0;
    if (!is_running || !shape || depth < 1 || depth > tflg_size(shape->dims))
        return NULL;
    for (int axis = 0; axis < depth; axis++)
        if (integer_at(shape, axis) < 1)
            return "an axis that it indexes is empty.";
    return has_place_outside(places, shape, depth) ? "an index is out of range." : NULL;
}

const char *tflg_check_start_indices(const tflg_site *site, bool is_running)
{
    return has_item_outside(integers(site, 1, is_running), 0, INT64_MAX) ? "an index is negative."
                                                                         : NULL;
}

/* The kernels copy any other type as if it were float32. */
const char *tflg_check_matrix_diag(const tflg_site *site, bool is_running)
{
    const int type = tflg_operand(site, 0)->type;
    (void)is_running;
    return type == TFCY_FLOAT32 || type == TFCY_INT32 || type == TFCY_INT64 || type == TFCY_INT16
            || type == TFCY_INT8 || type == TFCY_UINT8
        ? NULL
        : "its kernel lacks that type.";
}

const char *tflg_check_matrix_set_diag(const tflg_site *site, bool is_running)
{
    const tflk_ints *dims = tflg_operand(site, 0)->dims, *diagonals = tflg_operand(site, 1)->dims;
    const int last = diagonals->size - 1, *sides = dims->at + last;
    return last >= 0 && dims->size == last + 2
            && !memcmp(dims->at, diagonals->at, (size_t)last * sizeof(int))
            && diagonals->at[last] == (sides[0] < sides[1] ? sides[0] : sides[1])
        ? tflg_check_matrix_diag(site, is_running)
        : "operand 1 must hold the diagonal of each matrix.";
}
