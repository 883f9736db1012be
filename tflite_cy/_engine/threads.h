/* A pool of threads that share the tiles of one job at a time. */
#ifndef TFE_THREADS_H
#define TFE_THREADS_H

#include <stddef.h>

typedef struct tfe_pool tfe_pool;
/* The calling thread has the number 0. */
typedef void tfe_task(void *argument, ptrdiff_t tile, int thread);

/* `threads` counts the caller. It gives NULL if there is no memory. A thread that cannot start is
 * left out, and the others do its share. */
tfe_pool *tfe_start_pool(int threads);
void tfe_stop_pool(tfe_pool *);
/* Run each tile once, and return when all are done. */
void tfe_share_tiles(tfe_pool *, tfe_task *, void *argument, ptrdiff_t tiles);

#endif
