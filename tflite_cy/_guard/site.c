/* The runtime gives each node its own copy of a kernel's function pointers, so a site can stand in
 * front of one. It then sees every shape, also those that a dynamic graph finds while it runs. */
#include <stdio.h>
#include <string.h>

#include "hazard.h"

int64_t tflg_size(const tflk_ints *dims)
{
    int64_t size = 1;
    for (int axis = 0; axis < dims->size; axis++)
        size = size * dims->at[axis] > INT32_MAX ? INT32_MAX + 1LL : size * dims->at[axis];
    return size;
}

static int length_of(const tflk_ints *dims, int axis)
{
    return dims->at[axis < 0 ? axis + dims->size : axis];
}

bool tflg_has_empty_operand(const tflg_site *site)
{
    for (int at = 0; at < site->node->inputs->size; at++)
        if (tflg_operand(site, at) && tflg_size(tflg_operand(site, at)->dims) == 0)
            return true;
    return false;
}

int64_t tflg_largest_result(const tflg_site *site, tflk_context *context)
{
    int64_t largest = -1;
    for (int at = 0; at < site->node->outputs->size; at++) {
        if (site->node->outputs->at[at] < 0)
            continue;
        const tflk_tensor *result = tflk_tensor_at(context, site->node->outputs->at[at]);
        if (result->memory == TFLK_DYNAMIC || result->memory == TFLK_VARIANT)
            return -1;
        if (tflg_size(result->dims) > largest)
            largest = tflg_size(result->dims);
    }
    return largest;
}

bool tflg_passes(const tflg_site *site, tflg_checks checks, char reason[TFLG_TEXT_SIZE])
{
    for (const tflg_check *check = checks.at; check < checks.at + checks.count; check++) {
        const tflk_ints *dims = tflg_operand(site, check->operand)->dims;
        const tflk_tensor *tied = tflg_operand(site, check->other);
        const tflk_ints *other = tied ? tied->dims : dims;
        int value = check->kind == SAME_LENGTH ? length_of(other, check->value) : check->value;
        const char *need = NULL;
        switch (check->kind) {
        case MIN_RANK:
            need = dims->size < value ? "a rank of at least %d" : NULL;
            break;
        case MAX_RANK:
        case BROADCAST_RANK:
            if (dims->size > value && (check->kind == MAX_RANK || !tflg_is_same(dims, other)))
                need = "a rank of at most %d";
            break;
        case RANK_LENGTH:
            value = other->size;
            /* fall through */
        case LENGTH:
        case SAME_LENGTH:
            need = length_of(dims, check->axis) != value ? "a length of %d on axis %d" : NULL;
            break;
        case MIN_LENGTH:
            if (length_of(dims, check->axis) < value)
                need = "a length of at least %d on axis %d";
            break;
        case SAME_SHAPE:
            need = tflg_is_same(dims, other) ? NULL : "the shape of operand %d";
            value = check->other;
            break;
        case SIZE:
            need = tflg_size(dims) != value ? "a size of %d" : NULL;
            break;
        case NOT_EMPTY:
            need = tflg_size(dims) ? NULL : "axes that are not empty";
        }
        if (need) {
            int used = snprintf(reason, TFLG_TEXT_SIZE, "operand %d needs ", check->operand);
            used += snprintf(reason + used, 100, need, value, check->axis);
            strcpy(reason + used, ".");
            return false;
        }
    }
    return true;
}

static const char *hazard_fault(const tflg_site *site, bool is_running)
{
    return site->hazard && site->hazard->check ? site->hazard->check(site, is_running) : NULL;
}

bool tflg_is_sound(const tflg_site *site, char reason[TFLG_TEXT_SIZE])
{
    if (!tflg_passes(site, site->checks, reason))
        return false;
    const char *fault = hazard_fault(site, false);
    if (fault)
        strcpy(reason, fault);
    return !fault;
}

static void append(char text[TFLG_TEXT_SIZE], const char *format, int number)
{
    size_t used = strlen(text);
    snprintf(text + used, TFLG_TEXT_SIZE - used, format, number);
}

int tflg_refuse(const tflg_site *site, tflk_context *context, const char *prefix,
                const char *reason)
{
    char shapes[TFLG_TEXT_SIZE] = "";
    for (int at = 0; at < site->node->inputs->size; at++) {
        const tflk_tensor *operand = tflg_operand(site, at);
        /* A partition lists all its weights as operands. */
        if (!operand || (site->invoke && site->next && operand->memory == TFLK_CONSTANT))
            continue;
        append(shapes, *shapes ? ", (" : "(", 0);
        for (int axis = 0; axis < operand->dims->size; axis++)
            append(shapes, axis ? ", %d" : "%d", operand->dims->at[axis]);
        append(shapes, operand->dims->size == 1 ? ",)" : ")", 0);
    }
    context->report(context, "%s cannot take %s: %s%s", site->label, shapes, prefix, reason);
    *site->host->has_refused = true;
    return TFLK_ERROR;
}

static int run_step(tflg_site *site, tflg_stand_in *stand_in, tflk_step step)
{
    const int status = stand_in ? stand_in(site) : TFLG_DECLINED;
    return status == TFLG_DECLINED ? tflg_call(site, step) : status;
}

static int prepare_kernel(tflg_site *site)
{
    return run_step(site, site->hazard ? site->hazard->prepare : NULL, site->prepare);
}

static int invoke_kernel(tflg_site *site)
{
    return run_step(site, site->hazard ? site->hazard->invoke : NULL, site->invoke);
}

/* The shapes that a model fixes are as trusted as the rest of it. */
static bool is_as_fixed(const tflg_site *site)
{
    const int *shape = site->usual_shapes;
    for (int at = 0; site->is_fixed && at < site->node->inputs->size; at++, shape += *shape + 1)
        if (tflg_operand(site, at)
            && !tflg_is_same(tflg_operand(site, at)->dims, (tflk_ints *)shape))
            return false;
    return site->is_fixed;
}

static int prepare_with_trusted_shapes(tflg_site *site)
{
    const char *fault = hazard_fault(site, false);
    if (fault)
        return tflg_refuse(site, site->context, "", fault);
    const int status = prepare_kernel(site);
    site->is_skipped =
        status == TFLK_OK && site->hazard && tflg_largest_result(site, site->context) == 0;
    return status;
}

static int check_and_prepare(tflg_site *site)
{
    char reason[TFLG_TEXT_SIZE];
    tflk_context *context = site->context;
    site->is_skipped = false;
    if (!site->usual_count || is_as_fixed(site))
        return prepare_with_trusted_shapes(site);
    if (site->next)
        return tflg_prepare_partition(site);
    if (!tflg_is_sound(site, reason))
        return tflg_refuse(site, context, "", reason);
    int status = prepare_kernel(site);
    /* Kernels seldom say what they were given. The failure of one that calls is another's. */
    if (status == TFLK_ERROR)
        return site->empties == RUN ? status : tflg_refuse(site, context, "", "its kernel refuses.");
    /* Any other status says that the result's shape will be found later. */
    int64_t largest = status == TFLK_OK ? tflg_largest_result(site, context) : -1;
    site->is_skipped = largest == 0 && site->empties != RUN;
    if (site->empties == SKIP_OR_REFUSE && !site->is_skipped && tflg_has_empty_operand(site))
        return tflg_refuse(site, context, "", "it needs axes that are not empty.");
    return status;
}

static int prepare(tflk_context *context, tflk_node *node)
{
    tflg_site *site = (tflg_site *)node->custom_options;
    site->node = node;
    (void)context;
    return site->next ? tflg_prepare_recorded(site, check_and_prepare) : check_and_prepare(site);
}

static int invoke(tflk_context *context, tflk_node *node)
{
    tflg_site *site = (tflg_site *)node->custom_options;
    site->node = node;
    const char *fault = hazard_fault(site, true);
    if (fault)
        return tflg_refuse(site, context, "", fault);
    return site->is_skipped ? TFLK_OK : invoke_kernel(site);
}

void tflg_install(tflg_site *site, tflk_registration *registration)
{
    const tflg_site *earlier = registration->invoke == invoke ? site->node->custom_options : NULL;
    site->prepare = earlier ? earlier->prepare : registration->prepare;
    site->invoke = earlier ? earlier->invoke : registration->invoke;
    site->custom_options = earlier ? earlier->custom_options : site->node->custom_options;
    site->is_skipped = earlier && earlier->is_skipped;
    site->node->custom_options = site;
    registration->prepare = prepare;
    registration->invoke = invoke;
}
