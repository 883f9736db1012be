/* Atomics, clocks and the interpreter's lock. */
#ifndef TFCY_SYNC_H
#define TFCY_SYNC_H

#include <Python.h>
#include <pythread.h>
#include <stdint.h>

#ifdef _MSC_VER
#include <intrin.h>
typedef int64_t tfcy_atomic;
static inline int64_t tfcy_load(tfcy_atomic *at) { return *(volatile int64_t *)at; }
static inline int64_t tfcy_swap(tfcy_atomic *at, int64_t value) {
    return _InterlockedExchange64(at, value);
}
static inline int64_t tfcy_add(tfcy_atomic *at, int64_t value) {
    return _InterlockedExchangeAdd64(at, value);
}
static inline int tfcy_claim(tfcy_atomic *at, int64_t value) {
    return _InterlockedCompareExchange64(at, value, 0) == 0;
}
#else
typedef intptr_t tfcy_atomic;
static inline intptr_t tfcy_load(tfcy_atomic *at) { return __atomic_load_n(at, __ATOMIC_SEQ_CST); }
static inline intptr_t tfcy_swap(tfcy_atomic *at, intptr_t value) {
    return __atomic_exchange_n(at, value, __ATOMIC_SEQ_CST);
}
static inline intptr_t tfcy_add(tfcy_atomic *at, intptr_t value) {
    return __atomic_fetch_add(at, value, __ATOMIC_SEQ_CST);
}
static inline int tfcy_claim(tfcy_atomic *at, intptr_t value) {
    intptr_t unclaimed = 0;
    return __atomic_compare_exchange_n(at, &unclaimed, value, 0, __ATOMIC_SEQ_CST,
                                       __ATOMIC_SEQ_CST);
}
#endif

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <windows.h>
static inline int64_t tfcy_nanoseconds(void) {
    LARGE_INTEGER ticks, frequency;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&frequency);
    return (int64_t)((double)ticks.QuadPart * 1e9 / (double)frequency.QuadPart);
}
static inline int64_t tfcy_coarse_nanoseconds(void) { return (int64_t)GetTickCount64() * 1000000; }
#else
#include <time.h>
static inline int64_t tfcy_read_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}
static inline int64_t tfcy_nanoseconds(void) { return tfcy_read_clock(CLOCK_MONOTONIC); }
/* Good to a few milliseconds, and cheap enough to read once a batch row. */
static inline int64_t tfcy_coarse_nanoseconds(void) {
#ifdef CLOCK_MONOTONIC_COARSE
    return tfcy_read_clock(CLOCK_MONOTONIC_COARSE);
#else
    return tfcy_nanoseconds();
#endif
}
#endif

/* Uncontended, this lock costs two atomic operations. Contended, it is fair: a newcomer queues
   behind the waiters, or a thread that invokes in a tight loop would starve all others. */
typedef struct {
    tfcy_atomic owner;        /* a thread identifier, or 0 */
    tfcy_atomic waiters;
    tfcy_atomic gate_is_open;
    PyThread_type_lock queue; /* held by the waiter that is next */
    PyThread_type_lock gate;  /* on which that waiter sleeps */
} tfcy_lock;

/* The same number as threading.get_ident(), for one call less. */
#ifdef _WIN32
static inline tfcy_atomic tfcy_thread(void) { return (tfcy_atomic)GetCurrentThreadId(); }
#else
#include <pthread.h>
static inline tfcy_atomic tfcy_thread(void) { return (tfcy_atomic)pthread_self(); }
#endif

static inline int tfcy_lock_init(tfcy_lock *lock) {
    lock->owner = lock->waiters = 0;
    lock->gate_is_open = 1;
    lock->queue = PyThread_allocate_lock();
    lock->gate = PyThread_allocate_lock();
    return lock->queue && lock->gate;
}

static inline void tfcy_lock_destroy(tfcy_lock *lock) {
    if (lock->queue) PyThread_free_lock(lock->queue);
    if (lock->gate) PyThread_free_lock(lock->gate);
}

static inline int tfcy_lock_try(tfcy_lock *lock) {
    return !tfcy_load(&lock->waiters) && tfcy_claim(&lock->owner, tfcy_thread());
}

/* A signal must end the wait. Some builds of Python, told to wait on, print an error if the time
   has run out meanwhile. */
static inline int tfcy_acquire_briefly(PyThread_type_lock lock) {
    return PyThread_acquire_lock_timed(lock, 50000, 1) == PY_LOCK_ACQUIRED;
}

/* Gives up after about 50 ms, so that the caller can handle signals. The caller counts itself in
   `waiters` and does not hold the GIL. */
static inline int tfcy_lock_wait(tfcy_lock *lock) {
    int acquired;
    if (!tfcy_acquire_briefly(lock->queue)) return 0;
    while (!(acquired = tfcy_claim(&lock->owner, tfcy_thread()))
           && tfcy_acquire_briefly(lock->gate))
        tfcy_swap(&lock->gate_is_open, 0);
    PyThread_release_lock(lock->queue);
    return acquired;
}

static inline void tfcy_lock_release(tfcy_lock *lock) {
    tfcy_swap(&lock->owner, 0);
    if (tfcy_load(&lock->waiters) && !tfcy_swap(&lock->gate_is_open, 1))
        PyThread_release_lock(lock->gate);
}

#endif
