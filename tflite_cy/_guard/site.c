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

static bool is_same(const tflk_ints *a, const tflk_ints *b)
{
    return a->size == b->size && !memcmp(a->at, b->at, (size_t)a->size * sizeof(int));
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
            if (dims->size > value && (check->kind == MAX_RANK || !is_same(dims, other)))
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
            need = is_same(dims, other) ? NULL : "the shape of operand %d";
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
    strcpy(reason, fault ? fault : "");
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

static const char *size_fault(const tflk_tensor *result, const tflk_ints *dims)
{
    for (int axis = 0; axis < dims->size; axis++)
        if (dims->at[axis] < 0)
            return "a length of the result would be negative, or too large.";
    /* Each string takes four bytes for its offset, and that must fit an int too. */
    const int64_t limit = result->type == TFCY_STRING ? INT32_MAX / 4 : INT32_MAX;
    return tflg_size(dims) > limit ? "the result would be too large." : NULL;
}

static bool is_result(const tflg_site *site, const tflk_tensor *tensor)
{
    const tflk_ints *results = site->node->outputs;
    for (int at = 0; at < results->size; at++)
        if (results->at[at] >= 0 && tflk_tensor_at(site->context, results->at[at]) == tensor)
            return true;
    return false;
}

int tflg_resize(tflg_site *site, tflk_tensor *tensor, tflk_ints *dims)
{
    tflk_context *context = site->context;
    const char *fault = is_result(site, tensor) ? size_fault(tensor, dims) : NULL;
    if (fault) {
        if (dims != tensor->dims)
            tflk_free_dims(context, site->host->allocates_dims, dims);
        return tflg_refuse(site, context, "", fault);
    }
    const int status = (site->resize ? site->resize : context->resize)(context, tensor, dims);
    /* An older runtime does not notice that malloc has failed. */
    const bool is_on_heap = tensor->memory == TFLK_DYNAMIC || tensor->memory == TFLK_FOLDED;
    if (status != TFLK_OK || !is_on_heap || tensor->data || !tensor->bytes)
        return status;
    tensor->bytes = 0;
    return tflg_refuse(site, context, "", TFLG_NO_MEMORY);
}

static int resize_for_kernel(tflk_context *context, tflk_tensor *tensor, tflk_ints *dims)
{
    return tflg_resize(context->replace_nodes, tensor, dims);
}

int tflg_call(tflg_site *site, tflk_step step)
{
    tflk_context *context = site->context;
    /* Only a delegate that is being applied replaces nodes, so that member can hold the site. */
    void *replace_nodes = context->replace_nodes;
    site->resize = context->resize;
    context->resize = resize_for_kernel;
    context->replace_nodes = site;
    site->node->custom_options = site->custom_options;
    int status = step(context, site->node);
    site->node->custom_options = site;
    context->replace_nodes = replace_nodes;
    context->resize = site->resize;
    site->resize = NULL;
    return status;
}

static int prepare_kernel(tflg_site *site)
{
    int status = site->hazard && site->hazard->prepare ? site->hazard->prepare(site) : TFLG_DECLINED;
    return status == TFLG_DECLINED ? tflg_call(site, site->prepare) : status;
}

static int invoke_kernel(tflg_site *site)
{
    int status = site->hazard && site->hazard->invoke ? site->hazard->invoke(site) : TFLG_DECLINED;
    return status == TFLG_DECLINED ? tflg_call(site, site->invoke) : status;
}

/* The shapes that a model fixes are as trusted as the rest of it. */
static bool is_as_fixed(const tflg_site *site)
{
    const int *shape = site->usual_shapes;
    for (int at = 0; site->is_fixed && at < site->node->inputs->size; at++, shape += *shape + 1)
        if (tflg_operand(site, at) && !is_same(tflg_operand(site, at)->dims, (tflk_ints *)shape))
            return false;
    return site->is_fixed;
}

static int prepare_with_trusted_shapes(tflg_site *site)
{
    const char *fault = hazard_fault(site, false);
    if (fault)
        return tflg_refuse(site, site->context, "", fault);
    const int status = prepare_kernel(site);
    site->is_skipped = status == TFLK_OK && site->hazard && tflg_largest_result(site, site->context) == 0;
    return status;
}

static int prepare(tflk_context *context, tflk_node *node)
{
    char reason[TFLG_TEXT_SIZE];
    tflg_site *site = (tflg_site *)node->custom_options;
    site->node = node;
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
    site->node->custom_options = site;
    registration->prepare = prepare;
    registration->invoke = invoke;
}
