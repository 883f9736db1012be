/* Nodes that XNNPACK must not be shown. The builtin kernels take them, or refuse them. */
#include <math.h>

#include "hazard.h"
#include "operands.h"

static const tflk_affine *affine_of(const tflk_tensor *tensor)
{
    const tflk_affine *affine = tensor->quantization.affine;
    const bool has_one = tensor->quantization.kind == TFLK_AFFINE && affine;
    return has_one && affine->scales && affine->zero_points ? affine : NULL;
}

static bool has_invalid_quantization(const tflk_tensor *tensor)
{
    const tflk_affine *affine = affine_of(tensor);
    if (!affine || (tensor->type != TFCY_INT8 && tensor->type != TFCY_UINT8))
        return false;
    for (int at = 0; at < affine->scales->size; at++)
        if (!isnormal(affine->scales->at[at]) || affine->scales->at[at] < 0)
            return true;
    const bool is_per_channel = affine->scales->size > 1, is_signed = tensor->type == TFCY_INT8;
    const int least = is_per_channel || !is_signed ? 0 : -128,
              most = is_per_channel ? 0 : least + 255;
    for (int at = 0; at < affine->zero_points->size; at++)
        if (affine->zero_points->at[at] < least || affine->zero_points->at[at] > most)
            return true;
    return is_per_channel && !is_signed;
}

/* For these ops, XNNPACK reports a quantization that it rejects through a null pointer. */
bool tflg_has_invalid_quantization(const tflg_site *site)
{
    for (int at = 0; at < site->hazard->operands; at++)
        if (has_invalid_quantization(tflg_operand(site, at)))
            return true;
    return has_invalid_quantization(tflg_result(site));
}

/* It crashes too if the scale of the products is 256 times that of the result, or more. */
bool tflg_has_invalid_product(const tflg_site *site)
{
    const tflk_affine *right = affine_of(tflg_operand(site, 1));
    const float left = tflg_operand(site, 0)->scale, result = tflg_result(site)->scale;
    for (int at = 0; right && result > 0 && at < right->scales->size; at++)
        if (!(left * right->scales->at[at] / result < 255.99f))
            return true;
    return tflg_has_invalid_quantization(site);
}

/* An older XNNPACK takes some widths that are negative, and those whose sum overflows. */
bool tflg_has_invalid_padding(const tflg_site *site)
{
    return tflg_check_pad(site, false);
}
