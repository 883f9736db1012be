/* TFLite_Detection_PostProcess decodes and sorts every box, though only the best few can be kept.
 *
 * Suppression goes down the scores, so a box never changes the fate of a better one. This kernel
 * gives the builtin one only the best boxes, in their order, and more if those did not settle the
 * result. The arithmetic, the ties and the order are therefore the runtime's own. */
#include "kernel.h"

enum { BOXES, SCORES, ANCHORS };
enum { FOUND_SCORES = 2, FOUND_COUNT = 3 };
enum { CLASSES, MAX_DETECTIONS, THRESHOLD, IS_PER_CLASS }; /* The settings. */

static float value_at(const tflk_tensor *tensor, ptrdiff_t index)
{
    if (tensor->type == TFCY_FLOAT32)
        return ((const float *)tensor->data)[index];
    return (float)(((const uint8_t *)tensor->data)[index] - (int64_t)tensor->zero_point)
           * tensor->scale;
}

static bool matches(tflk_site *site)
{
    const tflk_tensor *scores = INPUT(SCORES), *anchors = INPUT(ANCHORS);
    const int type = INPUT(BOXES)->type;
    /* With a zero point, the runtime's scores depend on their place in the tensor, by rounding. */
    if (!has_arity(site, 3, 4) || (type != TFCY_FLOAT32 && type != TFCY_UINT8)
        || !is_constant(anchors) || anchors->type != type || RANK(anchors) != 2
        || DIM(anchors, 1) != 4
        || !(is_plain(scores, TFCY_FLOAT32)
             || (is_plain(scores, TFCY_UINT8) && is_symmetric(scores, -1))))
        return false;
    /* The runtime refuses a box of negative size, even one that it would not keep. */
    for (ptrdiff_t at = 0; at < count_of(anchors); at += 4)
        if (!(value_at(anchors, at + 2) >= 0 && value_at(anchors, at + 3) >= 0))
            return false;
    return site->settings[CLASSES] >= 1 && site->settings[MAX_DETECTIONS] >= 1;
}

static ptrdiff_t row_size(const tflk_tensor *tensor)
{
    return LAST_DIM(tensor) * item_size(tensor);
}

static int prepare(tflk_site *site)
{
    const ptrdiff_t count = DIM(INPUT(ANCHORS), 0);
    ptrdiff_t size = 2 * 8 * count;
    for (int operand = BOXES; operand <= SCORES; operand++)
        if (RANK(INPUT(operand)) != 3 || DIM(INPUT(operand), 0) != 1
            || DIM(INPUT(operand), 1) != count)
            return TFLK_DECLINED;
    for (int operand = BOXES; operand <= ANCHORS; operand++)
        size += round_up(count / 2 * row_size(INPUT(operand)), 64);
    double spare_classes = (double)LAST_DIM(INPUT(SCORES)) - site->settings[CLASSES];
    return (spare_classes == 0 || spare_classes == 1) && tflk_need_scratch(site, (size_t)size)
               ? TFLK_OK : TFLK_DECLINED;
}

/* A key is a box's best score and then its index, coded so that a better box has a larger key. */
static uint64_t key_of(float score, ptrdiff_t box)
{
    uint32_t bits;
    score += 0.0f;
    memcpy(&bits, &score, 4);
    return (uint64_t)(bits >> 31 ? ~bits : bits | 0x80000000u) << 32 | ~(uint32_t)box;
}

/* List the boxes that reach the threshold. Gives their count, or -1 for a NaN. */
static ptrdiff_t list_candidates(tflk_site *site, uint64_t *keys)
{
    const tflk_tensor *scores = INPUT(SCORES);
    const ptrdiff_t width = LAST_DIM(scores), first = width - (ptrdiff_t)site->settings[CLASSES];
    const float threshold = (float)site->settings[THRESHOLD];
    ptrdiff_t count = 0;
    for (ptrdiff_t box = 0; box < DIM(scores, 1); box++) {
        float best = -INFINITY;
        if (scores->type == TFCY_UINT8) {
            const uint8_t *row = (const uint8_t *)scores->data + box * width;
            uint8_t most = 0;
            for (ptrdiff_t at = first; at < width; at++)
                most = row[at] > most ? row[at] : most;
            best = most * scores->scale;
        } else {
            const float *row = (const float *)scores->data + box * width;
            for (ptrdiff_t at = first; at < width; at++) {
                if (isnan(row[at]))
                    return -1;
                best = row[at] > best ? row[at] : best;
            }
        }
        keys[count] = key_of(best, box);
        count += best >= threshold;
    }
    return count;
}

/* Put a key at the top of a heap whose least key is first, and let it sink. */
static void replace_least(uint64_t *heap, ptrdiff_t size, uint64_t key)
{
    ptrdiff_t at = 0;
    for (ptrdiff_t child = 1; child < size; at = child, child = 2 * at + 1) {
        child += child + 1 < size && heap[child + 1] < heap[child];
        if (heap[child] >= key)
            break;
        heap[at] = heap[child];
    }
    heap[at] = key;
}

static uint64_t least_of_best(const uint64_t *keys, ptrdiff_t count, ptrdiff_t wanted,
                              uint64_t *heap)
{
    memset(heap, 0, 8 * (size_t)wanted);
    for (ptrdiff_t at = 0; at < count; at++)
        if (keys[at] > heap[0])
            replace_least(heap, wanted, keys[at]);
    return heap[0];
}

static int run_builtin_on(tflk_site *site, const uint64_t *keys, ptrdiff_t count, uint64_t least,
                          ptrdiff_t kept, char *room)
{
    tflk_tensor saved[3];
    tflk_shape shapes[3];
    for (int operand = BOXES; operand <= ANCHORS; operand++) {
        tflk_tensor *tensor = INPUT(operand);
        const ptrdiff_t size = row_size(tensor);
        char *target = room;
        for (ptrdiff_t at = 0; at < count; at++)
            if (keys[at] >= least) {
                memcpy(target, (const char *)tensor->data + (ptrdiff_t)~(uint32_t)keys[at] * size,
                       (size_t)size);
                target += size;
            }
        shapes[operand] = operand == ANCHORS
                              ? (tflk_shape){{2, (int)kept, 4}}
                              : (tflk_shape){{3, 1, (int)kept, (int)LAST_DIM(tensor)}};
        saved[operand] = tflk_redirect(tensor, room, shapes + operand);
        room += round_up(kept * size, 64);
    }
    int status = tflk_run_builtin(site);
    for (int operand = BOXES; operand <= ANCHORS; operand++)
        *INPUT(operand) = saved[operand];
    return status;
}

/* Whether no box that was left out could have been kept. */
static bool is_settled(tflk_site *site, uint64_t least)
{
    const ptrdiff_t found = (ptrdiff_t)value_at(OUTPUT(FOUND_COUNT), 0);
    if (found != (ptrdiff_t)site->settings[MAX_DETECTIONS])
        return false;
    /* Among equal scores the classes then come in order, before the boxes do. */
    return !site->settings[IS_PER_CLASS]
           || key_of(value_at(OUTPUT(FOUND_SCORES), found - 1), 0) >> 32 > least >> 32;
}

static int invoke(tflk_site *site)
{
    for (int at = 0; at < 4; at++)
        if (!has_data(OUTPUT(at))
            || (at < 3 && (!has_data(INPUT(at)) || INPUT(at) == INPUT((at + 1) % 3))))
            return TFLK_DECLINED;
    const ptrdiff_t boxes = DIM(INPUT(ANCHORS), 0);
    uint64_t *keys = site->host->scratch, *heap = keys + boxes;
    ptrdiff_t count = list_candidates(site, keys);
    if (count == 0)
        keys[count++] = key_of(0, 0);
    for (ptrdiff_t wanted = 4 * (ptrdiff_t)site->settings[MAX_DETECTIONS]; count > 0; wanted *= 4) {
        const ptrdiff_t kept = smaller(wanted, count);
        /* A guess that fails is wasted, so it has to be small. */
        if (kept > boxes / (kept == count ? 2 : 4))
            break;
        const uint64_t least = kept == count ? 0 : least_of_best(keys, count, kept, heap);
        int status = run_builtin_on(site, keys, count, least, kept, (char *)(heap + boxes));
        if (status != TFLK_OK || kept == count || is_settled(site, least))
            return status;
    }
    return TFLK_DECLINED;
}

const tflk_kernel tflk_detection = {
    .name = "detection", .ops = "TFLite_Detection_PostProcess",
    .matches = matches, .prepare = prepare, .invoke = invoke,
};
