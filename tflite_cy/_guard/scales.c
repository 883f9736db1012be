/* The hazards of quantized kernels. Most turn ratios of scales into fixed-point multipliers, and
 * abort if one is outside the range that they expect. They take a missing scale for 0. */
#include <float.h>
#include <math.h>

#include "hazard.h"
#include "operands.h"

static bool has_one_scale(const tflk_tensor *tensor)
{
    const tflk_affine *affine = tensor->quantization.affine;
    return tensor->quantization.kind == TFLK_AFFINE && affine && affine->scales
        && affine->scales->size == 1;
}

static bool is_unquantized(const tflk_tensor *tensor)
{
    return tensor->quantization.kind == 0;
}

/* Whether all its real values are 0. The converter gives a constant of zeros the scale 0. A
 * subnormal scale counts as 0, as it does for the CPU while the runtime runs a graph. */
static bool is_all_zero(const tflk_tensor *tensor)
{
    if (has_one_scale(tensor))
        return tensor->scale >= 0 && tensor->scale < FLT_MIN;
    return is_unquantized(tensor) && tensor->memory == TFLK_CONSTANT && !tensor->sparsity
        && !has_item_outside(tensor, 0, 0);
}

static bool has_usable_scale(const tflk_tensor *tensor)
{
    return tensor->scale >= FLT_MIN && tensor->scale <= FLT_MAX / 2;
}

static const char *check_operand_scales(const tflg_site *site)
{
    static const char *const faults[] = {"operand 0 needs one scale that is positive and finite.",
                                         "operand 1 needs one scale that is positive and finite."};
    for (int at = 0; at < 2; at++)
        if (!has_usable_scale(tflg_operand(site, at)) && !is_all_zero(tflg_operand(site, at)))
            return faults[at];
    return NULL;
}

/* The kernel refuses operands of different types by itself. */
static bool has_narrow_operands(const tflg_site *site)
{
    const tflk_tensor *first = tflg_operand(site, 0);
    return is_narrow(first) && first->type == tflg_operand(site, 1)->type;
}

/* ADD, SUB and SQUARED_DIFFERENCE */

static bool rescales_operands(const tflg_site *site)
{
    const tflk_tensor *first = tflg_operand(site, 0);
    if (!has_narrow_operands(site))
        return false;
    if (tflg_is_op(site, "SQUARED_DIFFERENCE"))
        return first->type == TFCY_INT8;
    const bool adds_plain_integers = tflg_is_op(site, "ADD") && first->type == TFCY_INT16
        && is_unquantized(first) && is_unquantized(tflg_result(site));
    return !adds_plain_integers;
}

/* The scale that the kernel is shown. For an operand of zeros it is so small that the multiplier
 * rounds to 0. Its factor is no power of two, since those select another kernel. */
static float shown_scale(const tflg_site *site, int at)
{
    const tflk_tensor *own = tflg_operand(site, at), *other = tflg_operand(site, 1 - at);
    if (!is_all_zero(own))
        return own->scale;
    return fmaxf((is_all_zero(other) ? tflg_result(site) : other)->scale * 0x1.8p-40f, FLT_MIN);
}

const char *tflg_check_sum_scales(const tflg_site *site, bool is_running)
{
    if (is_running || !rescales_operands(site))
        return NULL;
    const char *fault = check_operand_scales(site);
    const tflk_tensor *result = tflg_result(site);
    if (fault || !has_usable_scale(result))
        return fault ? fault : "its result needs one scale that is positive and finite.";

    /* This is the multiplier of the result, with the kernels' own roundings. */
    const double unit = 2 * fmaxf(shown_scale(site, 0), shown_scale(site, 1));
    const bool squares = tflg_is_op(site, "SQUARED_DIFFERENCE");
    const float headroom = squares                  ? 0x1p14f
        : tflg_operand(site, 0)->type == TFCY_INT16 ? 0x1p15f
                                                    : 0x1p20f;
    const double multiplier = (squares ? unit * unit : unit) / (float)(headroom * result->scale);
    const bool may_exceed_one = tflg_is_op(site, "SUB");
    if (multiplier > 0 && (multiplier < 1 - 0x1p-32 || (may_exceed_one && multiplier > 1)))
        return NULL;
    return "the scale of its result is too far from those of its operands.";
}

static bool has_operand_of_zeros(const tflg_site *site)
{
    return rescales_operands(site)
        && (is_all_zero(tflg_operand(site, 0)) || is_all_zero(tflg_operand(site, 1)));
}

bool tflg_sum_threatens(const tflg_site *site)
{
    return has_operand_of_zeros(site) || tflg_check_sum_scales(site, false);
}

/* The kernels read the scales only while they are prepared, and add no tensors then. */
int tflg_prepare_sum(tflg_site *site)
{
    if (!has_operand_of_zeros(site))
        return TFLG_DECLINED;
    tflk_tensor *operands[] = {tflg_operand(site, 0), tflg_operand(site, 1)};
    const tflk_tensor saved[] = {*operands[0], *operands[1]};
    const float shown[] = {shown_scale(site, 0), shown_scale(site, 1)};
    for (int at = 0; at < 2; at++) {
        operands[at]->scale = shown[at];
        operands[at]->quantization.kind = TFLK_AFFINE;
    }
    const int status = tflg_call(site, site->prepare);
    for (int at = 0; at < 2; at++) {
        operands[at]->scale = saved[at].scale;
        operands[at]->quantization.kind = saved[at].quantization.kind;
    }
    return status;
}

/* Comparisons. Each scale becomes a multiplier while the node runs, and may be neither 0 nor 1. So
 * plain 8-bit integers abort too. */

static bool are_plain(const tflg_site *site)
{
    return is_unquantized(tflg_operand(site, 0)) && is_unquantized(tflg_operand(site, 1));
}

bool tflg_comparison_threatens(const tflg_site *site)
{
    const tflk_tensor *first = tflg_operand(site, 0), *second = tflg_operand(site, 1);
    if (!has_narrow_operands(site))
        return false;
    /* For plain int16 values the kernels are right, but for NOT_EQUAL, which writes nothing. */
    if (first->type == TFCY_INT16 && are_plain(site))
        return tflg_is_op(site, "NOT_EQUAL");
    return !has_usable_scale(first) || !has_usable_scale(second) || first->scale == 1
        || second->scale == 1;
}

const char *tflg_check_compared_scales(const tflg_site *site, bool is_running)
{
    return is_running || !has_narrow_operands(site) || are_plain(site) ? NULL
                                                                       : check_operand_scales(site);
}

int tflg_compare(tflg_site *site)
{
    const tflk_tensor *first = tflg_operand(site, 0), *second = tflg_operand(site, 1);
    const tflk_tensor *result = tflg_result(site);
    if (!tflg_comparison_threatens(site) || first->sparsity || second->sparsity)
        return TFLG_DECLINED;
    const char *op = site->hazard->op;
    const bool differs = tflg_is_op(site, "NOT_EQUAL");
    const bool if_less = differs || strstr(op, "LESS"),
               if_greater = differs || strstr(op, "GREATER");
    const bool if_equal = !differs && strstr(op, "EQUAL");
    const double first_scale = are_plain(site) ? 1 : is_all_zero(first) ? 0 : first->scale;
    const double second_scale = are_plain(site) ? 1 : is_all_zero(second) ? 0 : second->scale;
    const int64_t count = tflg_size(result->dims);
    for (ptrdiff_t at = 0; at < count; at++) {
        const int64_t a = stored_at(first, broadcast_source(first, result, at));
        const int64_t b = stored_at(second, broadcast_source(second, result, at));
        const double left = first_scale * (double)(a - first->zero_point);
        const double right = second_scale * (double)(b - second->zero_point);
        ((bool *)result->data)[at] = left < right ? if_less : left > right ? if_greater : if_equal;
    }
    return TFLK_OK;
}

/* Others */

/* LOG, SQRT and RSQRT of int16 values follow a null pointer if there is no scale. */
const char *tflg_check_has_scale(const tflg_site *site, bool is_running)
{
    const tflk_tensor *operand = tflg_operand(site, 0);
    (void)is_running;
    return operand->type == TFCY_INT16 && is_unquantized(operand) ? "operand 0 needs a scale."
                                                                  : NULL;
}

/* PAD and PADV2 refuse these too, but an older one then reports success, with nothing written. */
const char *tflg_check_padding_value(const tflg_site *site)
{
    const tflk_tensor *result = tflg_result(site);
    const tflk_tensor *value = site->node->inputs->size > 2 ? tflg_operand(site, 2) : NULL;
    if (!is_narrow(result))
        return NULL;
    if (value)
        return value->scale == result->scale && value->zero_point == result->zero_point
            ? NULL
            : "operand 2 needs the scale and the zero point of the result.";
    const int count = result->type == TFCY_INT16 ? 65536 : 256;
    const int least = result->type == TFCY_UINT8 ? 0 : -count / 2;
    return result->zero_point >= least && result->zero_point < least + count
        ? NULL
        : "the zero point of its result is out of range.";
}
