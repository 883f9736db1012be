/* Each thread starts on its own run of tiles, which keeps a part of an image in one core's cache
 * from layer to layer, and then helps with the others. So the caller never waits for a thread that
 * is asleep or has no core, only for tiles that have been started. */
#define _POSIX_C_SOURCE 200809L
#include "threads.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

#include "../_system/float_mode.h"

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <windows.h>

typedef HANDLE thread;
typedef SRWLOCK mutex;
typedef CONDITION_VARIABLE condition;
#define THREAD_RESULT DWORD WINAPI
#define START(handle, function, argument) (*(handle) = CreateThread(0, 0, function, argument, 0, 0))
#define JOIN(handle) (WaitForSingleObject(handle, INFINITE), CloseHandle(handle))
#define CREATE(lock, wake) (InitializeSRWLock(lock), InitializeConditionVariable(wake))
#define DESTROY(lock, wake) (void)0
#define LOCK AcquireSRWLockExclusive
#define UNLOCK ReleaseSRWLockExclusive
#define WAIT(wake, lock) SleepConditionVariableSRW(wake, lock, INFINITE, 0)
#define WAKE_ALL WakeAllConditionVariable
#define YIELD SwitchToThread

static double seconds(void)
{
    LARGE_INTEGER ticks, frequency;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&frequency);
    return (double)ticks.QuadPart / (double)frequency.QuadPart;
}
#else
#include <pthread.h>
#include <sched.h>
#include <time.h>

typedef pthread_t thread;
typedef pthread_mutex_t mutex;
typedef pthread_cond_t condition;
#define THREAD_RESULT void *
#define START(handle, function, argument) !pthread_create(handle, NULL, function, argument)
#define JOIN(handle) pthread_join(handle, NULL)
#define CREATE(lock, wake) (pthread_mutex_init(lock, NULL), pthread_cond_init(wake, NULL))
#define DESTROY(lock, wake) (pthread_mutex_destroy(lock), pthread_cond_destroy(wake))
#define LOCK pthread_mutex_lock
#define UNLOCK pthread_mutex_unlock
#define WAIT pthread_cond_wait
#define WAKE_ALL pthread_cond_broadcast
#define YIELD sched_yield

static double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}
#endif

#ifdef _MSC_VER
typedef volatile int64_t counter;
#define ADD InterlockedExchangeAdd64
#define LOAD(at) InterlockedOr64(at, 0)
#else
typedef intptr_t counter;
#define ADD(at, value) __atomic_fetch_add(at, value, __ATOMIC_SEQ_CST)
#define LOAD(at) __atomic_load_n(at, __ATOMIC_SEQ_CST)
#endif

#if defined(__SSE__) || defined(_M_X64)
#define PAUSE _mm_pause
#else
#define PAUSE() (void)0
#endif

/* An idle thread spins for this long, which bridges the gap between two layers. Any longer, and it
 * would take a core from XNNPACK's threads when their nodes come next. */
static const double SPIN_SECONDS = 200e-6;

typedef struct {
    counter next;
    ptrdiff_t end;
    tfe_pool *pool;
    thread handle;
    bool has_started;
    char own_cache_line[128];
} worker;

struct tfe_pool {
    /* `turn` is odd while a job is open. A thread reads the job only while it counts as `busy`. */
    counter turn, busy, sleepers, is_stopping;
    tfe_task *task;
    void *argument;
    tfcy_float_mode mode;
    mutex lock;
    condition wake;
    int count;
    char own_cache_line[64];
    worker workers[];
};

static void take_tiles(tfe_pool *pool, int number)
{
    for (int step = 0; step < pool->count; step++) {
        worker *owner = &pool->workers[(number + step) % pool->count];
        for (ptrdiff_t tile; (tile = (ptrdiff_t)ADD(&owner->next, 1)) < owner->end;)
            pool->task(pool->argument, tile, number);
    }
}

static void wait_for_change(tfe_pool *pool, int64_t seen)
{
    const double start = seconds();
    do {
        for (int spin = 0; spin < 200; spin++, PAUSE())
            if (LOAD(&pool->turn) != seen)
                return;
        YIELD();
    } while (seconds() - start < SPIN_SECONDS);
    LOCK(&pool->lock);
    ADD(&pool->sleepers, 1);
    while (LOAD(&pool->turn) == seen)
        WAIT(&pool->wake, &pool->lock);
    ADD(&pool->sleepers, -1);
    UNLOCK(&pool->lock);
}

static THREAD_RESULT work(void *argument)
{
    worker *self = argument;
    tfe_pool *pool = self->pool;
    for (;;) {
        const int64_t turn = LOAD(&pool->turn);
        if (LOAD(&pool->is_stopping))
            return 0;
        if (turn % 2) {
            ADD(&pool->busy, 1);
            if (LOAD(&pool->turn) == turn) {
                tfcy_set_float_mode(pool->mode);
                take_tiles(pool, (int)(self - pool->workers));
            }
            ADD(&pool->busy, -1);
        }
        wait_for_change(pool, turn);
    }
}

static void announce(tfe_pool *pool, int turns)
{
    ADD(&pool->turn, turns);
    if (LOAD(&pool->sleepers)) {
        LOCK(&pool->lock);
        WAKE_ALL(&pool->wake);
        UNLOCK(&pool->lock);
    }
}

void tfe_share_tiles(tfe_pool *pool, tfe_task *task, void *argument, ptrdiff_t tiles)
{
    pool->task = task, pool->argument = argument, pool->mode = tfcy_get_float_mode();
    for (int at = 0; at < pool->count; at++) {
        pool->workers[at].next = (ptrdiff_t)((int64_t)tiles * at / pool->count);
        pool->workers[at].end = (ptrdiff_t)((int64_t)tiles * (at + 1) / pool->count);
    }
    announce(pool, 1);
    take_tiles(pool, 0);
    ADD(&pool->turn, 1);
    for (unsigned spin = 1; LOAD(&pool->busy); spin++, PAUSE())
        if (spin % 200 == 0)
            YIELD();
}

tfe_pool *tfe_start_pool(int threads)
{
    tfe_pool *pool = calloc(1, sizeof *pool + (size_t)threads * sizeof(worker));
    if (!pool)
        return NULL;
    pool->count = threads;
    CREATE(&pool->lock, &pool->wake);
    for (worker *each = pool->workers + 1; each < pool->workers + threads; each++) {
        each->pool = pool;
        each->has_started = START(&each->handle, work, each) ? true : false;
    }
    return pool;
}

void tfe_stop_pool(tfe_pool *pool)
{
    ADD(&pool->is_stopping, 1);
    announce(pool, 2);
    for (int at = 1; at < pool->count; at++)
        if (pool->workers[at].has_started)
            JOIN(pool->workers[at].handle);
    DESTROY(&pool->lock, &pool->wake);
    free(pool);
}
