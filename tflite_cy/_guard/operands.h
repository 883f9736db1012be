/* Reading the values of a guarded node's operands. */
#ifndef TFLG_OPERANDS_H
#define TFLG_OPERANDS_H

#include "site.h"

/* Give NULL unless it holds int32 or int64 values that can be read by now. */
static inline const tflk_tensor *integers(const tflg_site *site, int at, bool is_running)
{
    const tflk_tensor *operand = at < site->node->inputs->size ? tflg_operand(site, at) : NULL;
    if (!operand || !operand->data || operand->sparsity
        || (operand->type != TFCY_INT32 && operand->type != TFCY_INT64))
        return NULL;
    const bool is_known = operand->memory == TFLK_CONSTANT || operand->memory == TFLK_FOLDED;
    return is_running || is_known ? operand : NULL;
}

/* Whether it has one of the types that can be quantized. */
static inline bool is_narrow(const tflk_tensor *tensor)
{
    return tensor->type == TFCY_INT8 || tensor->type == TFCY_UINT8 || tensor->type == TFCY_INT16;
}

/* A value of a narrow, int32 or int64 tensor, as it is stored. */
static inline int64_t stored_at(const tflk_tensor *tensor, ptrdiff_t index)
{
    switch (tensor->type) {
    case TFCY_INT8:
        return ((const int8_t *)tensor->data)[index];
    case TFCY_UINT8:
        return ((const uint8_t *)tensor->data)[index];
    case TFCY_INT16:
        return ((const int16_t *)tensor->data)[index];
    default:
        return integer_at(tensor, index);
    }
}

/* A `tensor` of NULL has none. */
static inline bool has_item_outside(const tflk_tensor *tensor, int64_t least, int64_t most)
{
    const int64_t count = tensor ? tflg_size(tensor->dims) : 0;
    for (ptrdiff_t at = 0; at < count; at++)
        if (stored_at(tensor, at) < least || stored_at(tensor, at) > most)
            return true;
    return false;
}

/* Find the item of an operand that is broadcast to item `index` of the result. */
static inline ptrdiff_t broadcast_source(const tflk_tensor *operand, const tflk_tensor *result,
                                         ptrdiff_t index)
{
    const tflk_ints *from = operand->dims, *to = result->dims;
    ptrdiff_t source = 0, stride = 1;
    for (int back = 1; back <= from->size && back <= to->size; back++) {
        const int length = from->at[from->size - back];
        source += length > 1 ? index % length * stride : 0;
        stride *= length;
        index /= to->at[to->size - back];
    }
    return source;
}

#endif
