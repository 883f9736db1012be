/* Memory for kernels. */
#ifndef TFCY_MEMORY_H
#define TFCY_MEMORY_H

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#ifdef __linux__
#include <sys/mman.h>
#endif

/* Zeros, aligned to 64 bytes, or NULL. A page that is never touched costs nothing. */
static inline void *tfcy_allocate(size_t size)
{
    unsigned char *start = size < PTRDIFF_MAX / 2 ? calloc(size + 64, 1) : NULL;
    if (!start)
        return NULL;
    unsigned char *block = start + 64 - (uintptr_t)start % 64;
    block[-1] = (unsigned char)(block - start);
    return block;
}

static inline void tfcy_release(void *block)
{
    if (block)
        free((unsigned char *)block - ((unsigned char *)block)[-1]);
}

/* A hint that all of this is about to be written. One call is cheaper than a fault for each page.
 */
static inline void tfcy_prefault(void *block, size_t size)
{
#ifdef MADV_POPULATE_WRITE
    size_t skipped = -(uintptr_t)block % 4096;
    if (size > skipped + 4 * 4096)
        madvise((char *)block + skipped, (size - skipped) / 4096 * 4096, MADV_POPULATE_WRITE);
#endif
    (void)block, (void)size;
}

#endif
