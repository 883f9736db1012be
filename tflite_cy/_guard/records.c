/* The runtime prepares the body of a loop at each call, and on every turn if any tensor in it is
 * dynamic. With a small body that takes longer than running it. What the shadow and XNNPACK find
 * depends only on the shapes and types of a partition's operands, so each success is recorded. */
#include "site.h"

/* A record has the slot that its operands' shapes hash to. This is a prime, so that the shapes of
 * a tensor that grows by equal steps fill all slots before they displace each other. */
enum { SLOTS = 509 };

/* A record is a list of ints. For each operand, and then for each result, it has these and then
 * the lengths of the axes. A tensor that cannot change has only `UNCHANGING`. */
enum { TYPE, RANK, LENGTHS };
enum { UNCHANGING = -1 };

struct tflg_records {
    int *slots[SLOTS];
    /* XNNPACK has these shapes now, if the host's count of failures is still `failures`. */
    const int *current;
    size_t failures;
};

/* Give NULL for a tensor that cannot change. */
static const tflk_tensor *changing(const tflg_site *site, int index)
{
    const tflk_tensor *tensor = index < 0 ? NULL : tflk_tensor_at(site->context, index);
    return tensor && tensor->memory != TFLK_CONSTANT ? tensor : NULL;
}

static int **slot_of(const tflg_site *site)
{
    const tflk_ints *inputs = site->node->inputs;
    uint64_t hash = 0;
    for (int at = 0; at < inputs->size; at++) {
        const tflk_tensor *operand = changing(site, inputs->at[at]);
        for (int axis = 0; operand && axis < operand->dims->size; axis++)
            hash = hash * 31 + (uint64_t)operand->dims->at[axis];
    }
    return &site->records->slots[hash % SLOTS];
}

static size_t length_of(const tflg_site *site, const tflk_ints *tensors)
{
    size_t length = 0;
    for (int at = 0; at < tensors->size; at++) {
        const tflk_tensor *tensor = changing(site, tensors->at[at]);
        length += tensor ? LENGTHS + (size_t)tensor->dims->size : 1;
    }
    return length;
}

/* Give the end of what was written. */
static int *write_down(const tflg_site *site, const tflk_ints *tensors, int *record)
{
    for (int at = 0; at < tensors->size; at++) {
        const tflk_tensor *tensor = changing(site, tensors->at[at]);
        if (!tensor) {
            *record++ = UNCHANGING;
            continue;
        }
        record[TYPE] = tensor->type;
        record[RANK] = tensor->dims->size;
        memcpy(record + LENGTHS, tensor->dims->at, sizeof(int) * (size_t)record[RANK]);
        record += LENGTHS + record[RANK];
    }
    return record;
}

/* Give the rest of the record, or NULL if a tensor differs from it. */
static const int *match(const tflg_site *site, const tflk_ints *tensors, const int *record)
{
    for (int at = 0; at < tensors->size; at++) {
        const tflk_tensor *tensor = changing(site, tensors->at[at]);
        if (record[TYPE] != (tensor ? tensor->type : UNCHANGING)
            || (tensor && !tflg_is_same((const tflk_ints *)(record + RANK), tensor->dims)))
            return NULL;
        record += tensor ? LENGTHS + record[RANK] : 1;
    }
    return record;
}

/* Preparing a variable's nodes, or nodes that we do not know, may do more than find shapes. */
static bool only_finds_shapes(const tflg_site *partition)
{
    for (const tflg_site *inner = partition->next; inner; inner = inner->next)
        if (inner->is_opaque || !inner->prepare)
            return false;
    return true;
}

/* Outside the arena, it may be the resize that gives a result its memory. */
static bool has_results_in_arena(const tflg_site *partition)
{
    const tflk_ints *outputs = partition->node->outputs;
    for (int at = 0; at < outputs->size; at++) {
        const tflk_tensor *result = changing(partition, outputs->at[at]);
        if (!result || result->memory != TFLK_ARENA)
            return false;
    }
    return true;
}

static void make_current(tflg_site *partition, const int *record)
{
    partition->records->current = record;
    partition->records->failures = partition->host->partition_failures;
}

/* If there is no memory for it, the shapes are just checked again. */
static void add_record(tflg_site *partition)
{
    const tflk_ints *inputs = partition->node->inputs, *outputs = partition->node->outputs;
    if (!partition->records && !(partition->records = calloc(1, sizeof *partition->records)))
        return;
    int **slot = slot_of(partition);
    const size_t length = length_of(partition, inputs) + length_of(partition, outputs);
    int *record = length ? realloc(*slot, sizeof(int) * length) : NULL;
    if (!record)
        return;
    write_down(partition, outputs, write_down(partition, inputs, record));
    *slot = record;
    make_current(partition, record);
}

int tflg_prepare_recorded(tflg_site *partition, int (*check_and_prepare)(tflg_site *))
{
    const tflk_ints *inputs = partition->node->inputs, *outputs = partition->node->outputs;
    struct tflg_records *records = partition->records;
    const int *record = records ? *slot_of(partition) : NULL;
    const int *results = record ? match(partition, inputs, record) : NULL;
    if (results && record == records->current
        && records->failures == partition->host->partition_failures
        && has_results_in_arena(partition) && match(partition, outputs, results))
        return TFLK_OK;

    if (records)
        records->current = NULL;
    partition->host->partition_prepares++;
    int status = TFLK_OK;
    if (results) {
        partition->is_skipped = false;
        status = tflg_call(partition, partition->prepare);
        /* XNNPACK gives some results another rank, which only the shadow can put right. */
        if (status == TFLK_OK && match(partition, outputs, results)) {
            make_current(partition, record);
            return TFLK_OK;
        }
    }
    if (status == TFLK_OK) {
        partition->host->partition_checks++;
        status = check_and_prepare(partition);
    }
    if (status != TFLK_OK)
        partition->host->partition_failures++;
    else if (!partition->is_skipped && only_finds_shapes(partition))
        add_record(partition);
    return status;
}

void tflg_free_records(tflg_site *site)
{
    for (int at = 0; site->records && at < SLOTS; at++)
        free(site->records->slots[at]);
    free(site->records);
}
