/* Integer DIV and FLOOR_MOD use the CPU's division, which on x86 raises SIGFPE for a divisor of 0,
 * and for the least integer divided by -1. FLOOR_DIV works in floating point, and refuses a 0. */
#include "hazard.h"
#include "operands.h"

static bool has_item(const tflk_tensor *tensor, int64_t value)
{
    const int64_t count = tflg_size(tensor->dims);
    for (ptrdiff_t at = 0; at < count; at++)
        if (stored_at(tensor, at) == value)
            return true;
    return false;
}

static bool may_have_item(const tflk_tensor *tensor, int64_t value)
{
    return tensor->memory != TFLK_CONSTANT || tensor->sparsity || has_item(tensor, value);
}

static bool is_wide(const tflk_tensor *tensor)
{
    return tensor->type == TFCY_INT32 || tensor->type == TFCY_INT64;
}

/* Whether the least integer meets a divisor of -1 anywhere in the result. */
static bool overflows(const tflg_site *site)
{
    const tflk_tensor *dividend = integers(site, 0, true), *divisor = integers(site, 1, true);
    const tflk_tensor *result = tflg_result(site);
    if (!dividend || !divisor || !has_item(divisor, -1))
        return false;
    const int64_t least = dividend->type == TFCY_INT32 ? INT32_MIN : INT64_MIN;
    const int64_t count = has_item(dividend, least) ? tflg_size(result->dims) : 0;
    for (ptrdiff_t at = 0; at < count; at++)
        if (integer_at(dividend, broadcast_source(dividend, result, at)) == least
            && integer_at(divisor, broadcast_source(divisor, result, at)) == -1)
            return true;
    return false;
}

/* An older kernel notices a divisor of 0, and then divides by it all the same. */
static bool must_look_for_zero(const tflg_site *site)
{
    const tflk_tensor *divisor = tflg_operand(site, 1);
    return is_wide(divisor) || (is_narrow(divisor) && !site->host->checks_operands);
}

static int64_t zero_of(const tflk_tensor *tensor)
{
    return is_narrow(tensor) ? tensor->zero_point : 0;
}

bool tflg_division_threatens(const tflg_site *site)
{
    const tflk_tensor *divisor = tflg_operand(site, 1);
    return tflg_modulo_threatens(site)
        || (must_look_for_zero(site) && may_have_item(divisor, zero_of(divisor)));
}

const char *tflg_check_division(const tflg_site *site, bool is_running)
{
    const tflk_tensor *divisor = tflg_operand(site, 1);
    if (!is_running || !divisor->data || divisor->sparsity || !must_look_for_zero(site))
        return NULL;
    if (has_item(divisor, zero_of(divisor)))
        return "a divisor is zero.";
    return overflows(site) ? "the least integer divided by -1 is too large for its type." : NULL;
}

bool tflg_modulo_threatens(const tflg_site *site)
{
    return is_wide(tflg_operand(site, 1)) && may_have_item(tflg_operand(site, 1), -1);
}

/* The remainder of the least integer by -1 is 0, though the quotient is too large. */
int tflg_floor_modulo(tflg_site *site)
{
    const tflk_tensor *dividends = tflg_operand(site, 0), *divisors = tflg_operand(site, 1);
    const tflk_tensor *result = tflg_result(site);
    if (!overflows(site))
        return TFLG_DECLINED;
    if (has_item(divisors, 0))
        return tflg_refuse(site, site->context, "", "a divisor is zero.");
    const int64_t count = tflg_size(result->dims);
    for (ptrdiff_t at = 0; at < count; at++) {
        const int64_t dividend = integer_at(dividends, broadcast_source(dividends, result, at));
        const int64_t divisor = integer_at(divisors, broadcast_source(divisors, result, at));
        int64_t rest = divisor == -1 ? 0 : dividend % divisor;
        if (rest && (rest < 0) != (divisor < 0))
            rest += divisor;
        if (result->type == TFCY_INT32)
            ((int32_t *)result->data)[at] = (int32_t)rest;
        else
            ((int64_t *)result->data)[at] = rest;
    }
    return TFLK_OK;
}
