/* A weights cache for one XNNPACK delegate, which shares what it can with an earlier one.
 *
 * XNNPACK packs each layer into memory that we give it. If the donor has a block of the same bytes,
 * that one is used and the new one dropped. So no node can get another's weights, and with no donor
 * it costs nothing. XNNPACK's own in-memory cache must be sealed before anything runs, and is then
 * silently wrong for a layer that it has not seen. */
#ifndef TFCY_PACKED_WEIGHTS_H
#define TFCY_PACKED_WEIGHTS_H

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#ifdef __linux__
#include <sys/mman.h>
#endif

#include "../_system/sync.h"

/* The kernels read a little past the end. */
enum { TFCY_BLOCK_ALIGNMENT = 128, TFCY_BLOCK_PADDING = 128 };

typedef struct {
    tfcy_atomic users;
    size_t size;
    char *data;
} tfcy_block;

typedef struct {
    /* The layout of `xnn_weights_cache_provider`, from TFLite 2.17 to 2.23. */
    void *context;
    size_t (*look_up)(void *, const void *key);
    void *(*reserve)(void *, size_t size);
    size_t (*insert)(void *, const void *key, void *data, size_t size);
    bool (*is_finalized)(void *);
    void *(*address)(void *, size_t offset);
    void *optional[4];

    tfcy_block **blocks;
    size_t count, capacity;
    tfcy_block *draft;
    tfcy_block *const *offered; /* The donor's. */
    size_t offered_count;
} tfcy_weights;

static size_t tfcy_never_found(void *context, const void *key) {
    (void)context, (void)key;
    return SIZE_MAX;
}

static bool tfcy_always_final(void *context) {
    (void)context;
    return true;
}

/* An offset is the address itself. */
static void *tfcy_address(void *context, size_t offset) {
    (void)context;
    return (void *)offset;
}

static inline void tfcy_drop_draft(tfcy_weights *weights) {
#ifdef __linux__
    /* Or malloc would keep the pages of the largest layer. 64 KiB is a multiple of any page. */
    if (weights->draft) {
        size_t start = ((size_t)weights->draft->data + 0xffff) & ~(size_t)0xffff;
        size_t end = ((size_t)weights->draft->data + weights->draft->size) & ~(size_t)0xffff;
        if (start < end) madvise((void *)start, end - start, MADV_DONTNEED);
    }
#endif
    free(weights->draft);
    weights->draft = NULL;
}

/* All that can fail is here, since XNNPACK does not check what `insert` gives. */
static void *tfcy_reserve(void *context, size_t size) {
    const size_t extra = sizeof(tfcy_block) + TFCY_BLOCK_ALIGNMENT + TFCY_BLOCK_PADDING;
    tfcy_weights *weights = context;
    tfcy_drop_draft(weights);
    if (weights->count == weights->capacity) {
        size_t capacity = 2 * weights->capacity + 16;
        tfcy_block **blocks = realloc(weights->blocks, capacity * sizeof *blocks);
        if (!blocks) return NULL;
        weights->blocks = blocks, weights->capacity = capacity;
    }
    /* Zeroed, or the gaps that packing leaves would make equal layers differ. */
    tfcy_block *block = weights->draft = size > SIZE_MAX - extra ? NULL : calloc(1, size + extra);
    if (!block) return NULL;
    block->size = size;
    block->data = (char *)(block + 1);
    block->data += (0 - (size_t)block->data) % TFCY_BLOCK_ALIGNMENT;
    return block->data;
}

static size_t tfcy_insert(void *context, const void *key, void *data, size_t size) {
    tfcy_weights *weights = context;
    tfcy_block *draft = weights->draft, *block = draft;
    (void)key, (void)size;
    if (!draft || data != draft->data) return SIZE_MAX;
    /* A like interpreter packs its layers in the same order. */
    for (size_t step = 0; step < weights->offered_count && block == draft; step++) {
        tfcy_block *other = weights->offered[(weights->count + step) % weights->offered_count];
        if (other->size == draft->size && !memcmp(other->data, data, draft->size)) block = other;
    }
    if (block == draft) weights->draft = NULL;
    tfcy_add(&block->users, 1);
    weights->blocks[weights->count++] = block;
    return (size_t)block->data;
}

/* `weights` must be zeroed. */
static inline void tfcy_weights_init(tfcy_weights *weights) {
    weights->context = weights;
    weights->look_up = tfcy_never_found;
    weights->reserve = tfcy_reserve;
    weights->insert = tfcy_insert;
    weights->is_finalized = tfcy_always_final;
    weights->address = tfcy_address;
}

static inline void tfcy_weights_destroy(tfcy_weights *weights) {
    for (size_t at = 0; at < weights->count; at++)
        if (tfcy_add(&weights->blocks[at]->users, -1) == 1) free(weights->blocks[at]);
    free(weights->blocks);
    tfcy_drop_draft(weights);
}

#endif
