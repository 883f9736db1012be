/* XNNPACK checks few shapes, and hides its inner tensors. So a partition's nodes are first prepared
 * one by one in the *shadow*: a second interpreter, with builtin kernels, that gets no memory. */
#include <stdio.h>
#include <string.h>

#include "hazard.h"

/* XNNPACK copies a shape into this many slots without checking. */
enum { XNNPACK_RANK = 6 };
/* A kernel may add this many tensors while it holds pointers to others. */
enum { HEADROOM = 16 };

/* The runtime makes that room only in its own loop. Its vector grows by half at least. */
static bool make_headroom(tflg_site *partition, tflk_context *shadow)
{
    while (shadow->tensor_count + HEADROOM > *partition->shadow_capacity) {
        void *before = shadow->tensors;
        int first;
        if (shadow->add_tensors(shadow, 1, &first) != TFLK_OK)
            return false;
        if (shadow->tensors != before)
            *partition->shadow_capacity = (size_t)first + (size_t)first / 2;
    }
    return true;
}

/* Exchange the shapes of `site`'s operands in the shadow with its `spare_dims`. A tensor that is
 * listed twice gets its own back only in the opposite order. */
static void swap_dims(tflg_site *site, tflk_context *shadow, bool is_undoing)
{
    const tflk_ints *inputs = site->node->inputs;
    for (int step = 0; step < inputs->size; step++) {
        int at = is_undoing ? inputs->size - 1 - step : step;
        if (inputs->at[at] >= 0) {
            tflk_tensor *tensor = tflk_tensor_at(shadow, inputs->at[at]);
            tflk_ints *own = tensor->dims;
            tensor->dims = site->spare_dims[at];
            site->spare_dims[at] = own;
        }
    }
}

/* If not, the builtin kernel lacks a type or an option, and its refusal says nothing of shapes. */
static bool takes_usual_shapes(tflg_site *partition, tflg_site *inner)
{
    char unused[TFLG_TEXT_SIZE];
    const int *shape = inner->usual_shapes;
    bool takes = false;
    for (int set = 0; set < inner->usual_count && !takes; set++) {
        for (int at = 0; at < inner->node->inputs->size; at++, shape += *shape + 1)
            inner->spare_dims[at] = (tflk_ints *)shape;
        swap_dims(inner, inner->context, false);
        takes = tflg_is_sound(inner, unused) && make_headroom(partition, inner->context)
                && inner->prepare(inner->context, inner->node) == TFLK_OK;
        swap_dims(inner, inner->context, true);
    }
    return takes;
}

/* Prepare the nodes in turn. `*stop` becomes the first whose results stay unknown, or NULL. */
static int follow(tflg_site *partition, tflg_site **stop)
{
    char reason[TFLG_TEXT_SIZE];
    const tflg_host *host = partition->host;
    for (*stop = partition->next; *stop; *stop = (*stop)->next) {
        tflg_site *inner = *stop;
        /* XNNPACK may take scales on which the builtin kernel would abort. */
        const bool has_odd_scales =
            inner->hazard && inner->hazard->is_in_scales && tflg_is_threatened(inner);
        if (has_odd_scales ? !tflg_passes(inner, inner->checks, reason)
                           : !tflg_is_sound(inner, reason))
            return tflg_refuse(inner, partition->context, "", reason);
        if (inner->is_opaque || has_odd_scales || !make_headroom(partition, inner->context))
            break;
        if (!inner->prepare)
            continue;
        *host->shadow_log_length = 0;
        int status = inner->prepare(inner->context, inner->node);
        if (status == TFLK_ERROR) {
            const int length = (int)*host->shadow_log_length;
            snprintf(reason, sizeof reason, "%.*s", length, host->shadow_log);
            if (takes_usual_shapes(partition, inner))
                return tflg_refuse(inner, partition->context, "", reason);
        }
        int64_t largest = status == TFLK_OK ? tflg_largest_result(inner, inner->context) : -1;
        if (largest > INT32_MAX)
            return tflg_refuse(inner, partition->context, "", "the result would be too large.");
        if (largest < 0)
            break;
    }
    return TFLK_OK;
}

static int check_for_xnnpack(tflg_site *partition, const tflg_site *stop)
{
    char reason[TFLG_TEXT_SIZE];
    for (const tflg_site *inner = partition->next; inner; inner = inner->next) {
        if (inner->empties == SKIP_OR_REFUSE && tflg_has_empty_operand(inner))
            strcpy(reason, "it needs axes that are not empty.");
        else if (tflg_passes(inner, inner->xnnpack_checks, reason))
            *reason = 0;
        for (int at = 0; inner != stop && at < inner->node->outputs->size; at++)
            if (tflk_tensor_at(inner->context, inner->node->outputs->at[at])->dims->size
                > XNNPACK_RANK)
                strcpy(reason, "its result needs a rank of at most 6.");
        if (*reason)
            return tflg_refuse(inner, partition->context, "under XNNPACK, ", reason);
        if (inner == stop)
            break;
    }
    if (stop && !tflg_passes(partition, partition->checks, reason))
        return tflg_refuse(partition, partition->context, "", reason);
    return TFLK_OK;
}

/* Give the results the shadow's shapes, which must be of the sizes that XNNPACK has found. */
static int settle_results(tflg_site *partition, tflk_context *shadow)
{
    for (int at = 0; at < partition->node->outputs->size; at++) {
        int index = partition->node->outputs->at[at];
        const tflk_ints *dims = tflk_tensor_at(shadow, index)->dims;
        tflk_tensor *result = tflk_tensor_at(partition->context, index);
        if (!partition->is_skipped && tflg_size(dims) != tflg_size(result->dims))
            return tflg_refuse(partition, partition->context, "",
                               "a result would not have the size that the builtin kernels give.");
        if (!tflg_is_same(dims, result->dims)) {
            tflk_ints *owned =
                tflk_copy_dims(partition->context, partition->host->allocates_dims, dims);
            if (!owned || partition->context->resize(partition->context, result, owned) != TFLK_OK)
                return TFLK_ERROR;
        }
    }
    return TFLK_OK;
}

int tflg_prepare_partition(tflg_site *partition)
{
    tflk_context *shadow = partition->next->context;
    tflg_site *stop;
    for (int at = 0; at < partition->node->inputs->size; at++)
        if (tflg_operand(partition, at))
            partition->spare_dims[at] = tflg_operand(partition, at)->dims;
    swap_dims(partition, shadow, false);
    int status = follow(partition, &stop);
    partition->is_skipped = status == TFLK_OK && !stop && partition->empties != RUN
                            && tflg_largest_result(partition, shadow) == 0;
    if (status == TFLK_OK && !partition->is_skipped)
        status = check_for_xnnpack(partition, stop);
    swap_dims(partition, shadow, true);
    if (status == TFLK_OK && !partition->is_skipped)
        status = tflg_call(partition, partition->prepare);
    return status != TFLK_OK || stop ? status : settle_results(partition, shadow);
}
