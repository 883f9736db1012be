/* Runs the engine's threads with no Python, for ThreadSanitizer: `engine_threads_check PART N`.
 *
 * All that the threads share here is plain memory, so a missing fence in the pool is a race. */
#define _POSIX_C_SOURCE 200809L
#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "../../tflite_cy/_engine/engine.h"
#include "../../tflite_cy/_engine/threads.h"

#define COUNT(items) ((int)(sizeof(items) / sizeof *(items)))
#define REQUIRE(condition)                                                                         \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))

enum { MOST_THREADS = 8, MOST_TILES = 40 };
static int threads;

/* This is far longer than an idle thread spins. */
static void let_threads_fall_asleep(void)
{
    nanosleep(&(struct timespec){0, 20 * 1000 * 1000}, NULL);
}

/* Hold a thread until so many have come. Being relaxed, it hides no race. */
static void meet(int *arrivals, int wanted)
{
    const time_t start = time(NULL);
    __atomic_fetch_add(arrivals, 1, __ATOMIC_RELAXED);
    while (__atomic_load_n(arrivals, __ATOMIC_RELAXED) < wanted) {
        REQUIRE(time(NULL) - start < 60);
        sched_yield();
    }
}

typedef struct {
    int stamp, stamps[MOST_TILES], shares[MOST_THREADS], arrivals, wanted;
} tally;

static void count_tile(void *argument, ptrdiff_t tile, int thread)
{
    tally *job = argument;
    REQUIRE(tile >= 0 && tile < MOST_TILES && thread >= 0 && thread < threads);
    meet(&job->arrivals, job->wanted);
    job->stamps[tile] += job->stamp;
    job->shares[thread]++;
}

/* If it `needs_all`, no tile ends until each thread has one. */
static void share(tfe_pool *pool, int tiles, bool needs_all)
{
    tally job = {.stamp = 1 + rand() % 1000, .wanted = needs_all ? threads : 0};
    tfe_share_tiles(pool, count_tile, &job, tiles);
    for (int tile = 0; tile < MOST_TILES; tile++)
        REQUIRE(job.stamps[tile] == (tile < tiles ? job.stamp : 0));
    for (int thread = 0; thread < threads; thread++)
        REQUIRE(job.shares[thread] || !needs_all);
}

static void check_sharing(void)
{
    tfe_pool *pool = tfe_start_pool(threads);
    for (int job = 0; job < 3000; job++)
        if (job % 50)
            share(pool, job % MOST_TILES, false);
        else
            share(pool, threads + job / 50 % 9, true);
    tfe_stop_pool(pool);
}

static void check_waking(void)
{
    tfe_pool *pool = tfe_start_pool(threads);
    for (int job = 0; job < 10; job++) {
        let_threads_fall_asleep();
        /* The caller may end this one before the others are awake. */
        if (job % 2)
            share(pool, 2, false);
        share(pool, threads, true);
    }
    tfe_stop_pool(pool);
}

/* Stop threads that are starting, spinning or asleep. */
static void check_stopping(void)
{
    for (int round = 0; round < 45; round++) {
        tfe_pool *pool = tfe_start_pool(threads);
        if (round % 3)
            share(pool, MOST_TILES, round % 3 == 2);
        if (round % 5 == 0)
            let_threads_fall_asleep();
        tfe_stop_pool(pool);
    }
}

/* The region's kernels are the CPU's. Of these, the first call of an operator waits for one in
 * another thread, so the test fails unless the work is really shared. */
static const tfe_kernels *real_kernels;
static int kernel_arrivals, direct_arrivals, kernels_wanted;

static void meeting_product(const tfe_product *job)
{
    meet(&kernel_arrivals, kernels_wanted);
    real_kernels->product(job);
}

static void meeting_depthwise(const tfe_filter *job)
{
    meet(&kernel_arrivals, kernels_wanted);
    real_kernels->depthwise(job);
}

static void meeting_float_product(const tfe_float_product *job)
{
    meet(&kernel_arrivals, kernels_wanted);
    /* A Winograd layer's repair is a pass of its own, known by its several spans. */
    if (job->span_count > 1)
        meet(&direct_arrivals, kernels_wanted);
    real_kernels->floats->product(job);
}

static bool meeting_float_maximum(const tfe_float_filter *job)
{
    meet(&kernel_arrivals, kernels_wanted);
    return real_kernels->common->float_maximum(job);
}

enum { SIDE = 46, NARROW = 24, WIDE = 72, DEEP = 1024, PIXELS = SIDE * SIDE };
enum {
    IMAGE,
    FIRST,
    EXPANDED,
    FILTERED,
    ADDED,
    POOLED,
    PATCHES,
    FLOATS,
    RANGES,
    BYTES,
    DYNAMIC,
    SPOILT,
    REPAIRED,
    FLOAT_FIRST,
    FLOAT_FILTERED,
    FLOAT_ADDED,
    FLOAT_POOLED,
    FLOAT_PATCHES,
    VALUES
};
static uint8_t weights[DEEP * 9 * NARROW * 4], table[256];
static int32_t biases[DEEP];
static float scales[DEEP], float_weights[DEEP * 9 * NARROW];

typedef struct {
    uint8_t image[PIXELS * NARROW];
    float floats[PIXELS * NARROW], spoilt[PIXELS * NARROW];
} inputs;

typedef struct {
    uint8_t added[PIXELS * NARROW], patches[4 * 4 * DEEP];
    float dynamic[PIXELS * NARROW], repaired[PIXELS * NARROW];
    float float_added[PIXELS * NARROW], float_patches[3 * 3 * DEEP];
} outputs;

static tfe_layer layer(ptrdiff_t from, ptrdiff_t to, int winograd_side, bool is_dynamic)
{
    return (tfe_layer){
        .inputs = from,
        .outputs = to,
        .weights = weights,
        .weights_zero = 128,
        .input_zero = 128,
        .biases = is_dynamic ? (const void *)scales : biases,
        .scales = scales,
        .range = {128, 0, 255},
        .low = -1e9f,
        .high = 1e9f,
        .is_dynamic = is_dynamic,
        .winograd_side = winograd_side,
    };
}

static tfe_layer float_layer(ptrdiff_t to, int winograd_side)
{
    return (tfe_layer){
        .inputs = NARROW,
        .outputs = to,
        .weights = (const uint8_t *)float_weights,
        .biases = scales,
        .low = -INFINITY,
        .high = INFINITY,
        .winograd_side = winograd_side,
    };
}

static void run_region(const tfe_program *program, int count, inputs *given, outputs *results)
{
    tfe_machine *machine = tfe_create_machine(count);
    tfe_region *region = tfe_create_region(program, machine);
    *tfe_shape_of(region, IMAGE) = *tfe_shape_of(region, FLOATS) = *tfe_shape_of(region, SPOILT) =
        (tfe_shape){4, {1, SIDE, SIDE, NARROW}};
    int failed;
    REQUIRE(!tfe_reshape(region, &failed));
    tfe_bind(region, IMAGE, given->image);
    tfe_bind(region, FLOATS, given->floats);
    tfe_bind(region, ADDED, results->added);
    tfe_bind(region, PATCHES, results->patches);
    tfe_bind(region, DYNAMIC, results->dynamic);
    tfe_bind(region, SPOILT, given->spoilt);
    tfe_bind(region, REPAIRED, results->repaired);
    tfe_bind(region, FLOAT_ADDED, results->float_added);
    tfe_bind(region, FLOAT_PATCHES, results->float_patches);
    kernels_wanted = count > 1 ? 2 : 0;
    let_threads_fall_asleep();
    for (int at = 0; at < program->operator_count; at++) {
        const ptrdiff_t repairs = tfe_count_repairs(region);
        kernel_arrivals = direct_arrivals = 0;
        tfe_run(region, at, at + 1);
        REQUIRE(tfe_count_repairs(region) - repairs == (program->operators[at].output == REPAIRED));
    }
    tfe_delete_region(region);
    tfe_delete_machine(machine);
}

static void check_region(void)
{
    static inputs given;
    static outputs wanted, got;
    for (int at = 0; at < COUNT(weights); at++)
        weights[at] = (uint8_t)rand();
    for (int at = 0; at < DEEP; at++)
        biases[at] = rand() % 1000, scales[at] = 0.001f, table[at % 256] = (uint8_t)rand();
    for (int at = 0; at < COUNT(given.image); at++)
        given.image[at] = (uint8_t)rand(), given.floats[at] = (float)(rand() % 2001 - 900) / 100;
    for (int at = 0; at < COUNT(float_weights); at++)
        float_weights[at] = (float)(rand() % 2001 - 1000) / 10000;
    memcpy(given.spoilt, given.floats, sizeof given.spoilt);
    given.spoilt[(20 * SIDE + 20) * NARROW] = NAN;

    tfe_value values[VALUES];
    tfe_piece pieces[VALUES];
    tfe_source of[VALUES];
    for (int at = 0; at < VALUES; at++) {
        values[at] = (tfe_value){.item_size = at >= FLOATS && at != BYTES ? 4 : 1};
        pieces[at] = (tfe_piece){.value = at}, of[at] = (tfe_source){&pieces[at], 1};
    }
    values[IMAGE].is_edge = values[FLOATS].is_edge = true;
    values[ADDED].is_edge = values[PATCHES].is_edge = values[DYNAMIC].is_edge = true;
    values[SPOILT].is_edge = values[REPAIRED].is_edge = true;
    values[FLOAT_ADDED].is_edge = values[FLOAT_PATCHES].is_edge = true;

    const tfe_window one = {1, 1, 1, 0, 0, false}, three = {3, 1, 1, 0, 0, true};
    const tfe_window halving = {2, 2, 1, 0, 0, false}, sparse = {6, 5, 1, 0, 0, false};
    const tfe_stage look_up = {.kind = TFE_TABLE, .table = table};
    const tfe_stage add = {TFE_ADD,
                           NULL,
                           of[FIRST],
                           {.factors = {1 << 20, 1 << 20}, .shift = 21, .range = {0, 0, 255}}};
    const tfe_stage residual = {
        TFE_ADD, NULL, of[FLOAT_FIRST], {.factors = {1, 1}, .low = -20, .high = 20}};
    const tfe_window overlapping = {3, 2, 1, 0, 0, true}, far_apart = {3, 10, 1, 0, 0, false};
#define OPERATOR(what, from, to, window, ...)                                                      \
    {.kind = what,                                                                                 \
     .inputs = &of[from],                                                                          \
     .input_count = 1,                                                                             \
     .output = to,                                                                                 \
     .y = window,                                                                                  \
     .x = window,                                                                                  \
     __VA_ARGS__}
    tfe_operator operators[] = {
        OPERATOR(TFE_CONVOLUTION, IMAGE, FIRST, three, .layer = layer(NARROW, NARROW, 4, false)),
        OPERATOR(TFE_CONVOLUTION, FIRST, EXPANDED, one, .layer = layer(NARROW, WIDE, 0, false),
                 .tail = {look_up}, .stages = 1),
        OPERATOR(TFE_DEPTHWISE, EXPANDED, FILTERED, three, .layer = layer(WIDE, WIDE, 0, false)),
        OPERATOR(TFE_CONVOLUTION, FILTERED, ADDED, one, .layer = layer(WIDE, NARROW, 0, false),
                 .tail = {add}, .stages = 1),
        OPERATOR(TFE_MAX_POOL, ADDED, POOLED, halving, .settings.channels = NARROW),
        /* With few pixels, the threads share the channels. */
        OPERATOR(TFE_CONVOLUTION, POOLED, PATCHES, sparse, .layer = layer(NARROW, DEEP, 0, false)),
        OPERATOR(TFE_MEASURE, FLOATS, RANGES, one, .stages = 0),
        {.kind = TFE_QUANTIZE, .inputs = &of[FLOATS], .input_count = 2, .output = BYTES},
        OPERATOR(TFE_CONVOLUTION, BYTES, DYNAMIC, three, .layer = layer(NARROW, NARROW, 2, true)),

        OPERATOR(TFE_FLOAT_CONVOLUTION, SPOILT, REPAIRED, three, .layer = float_layer(NARROW, 4)),
        OPERATOR(TFE_FLOAT_CONVOLUTION, FLOATS, FLOAT_FIRST, three,
                 .layer = float_layer(NARROW, 4)),
        OPERATOR(TFE_FLOAT_DEPTHWISE, FLOAT_FIRST, FLOAT_FILTERED, three,
                 .layer = float_layer(NARROW, 0), .settings.feeds_next = true),
        OPERATOR(TFE_FLOAT_CONVOLUTION, FLOAT_FILTERED, FLOAT_ADDED, one,
                 .layer = float_layer(NARROW, 0), .tail = {residual}, .stages = 1),
        OPERATOR(TFE_FLOAT_MAX_POOL, FLOAT_ADDED, FLOAT_POOLED, overlapping,
                 .settings.channels = NARROW),
        /* Here too the threads share the channels. */
        OPERATOR(TFE_FLOAT_CONVOLUTION, FLOAT_POOLED, FLOAT_PATCHES, far_apart,
                 .layer = float_layer(DEEP, 0)),
    };
    real_kernels = tfe_kernels_for(tfcy_detect_features());
    tfe_kernels kernels = *real_kernels;
    kernels.product = meeting_product, kernels.depthwise = meeting_depthwise;
    tfe_float_kernels floats = *kernels.floats;
    tfe_common_kernels common = *kernels.common;
    floats.product = meeting_float_product, common.float_maximum = meeting_float_maximum;
    kernels.floats = &floats, kernels.common = &common;
    tfe_program program = {&kernels, values, operators, VALUES, COUNT(operators)};
    REQUIRE(tfe_pack(&program));
    run_region(&program, 1, &given, &wanted);
    REQUIRE(memcmp(wanted.patches, wanted.patches + DEEP, DEEP));
    REQUIRE(wanted.float_patches[0] != wanted.float_patches[DEEP]);
    /* After the repair, the NaN is only in the windows that hold it. */
    int nans = 0;
    for (int at = 0; at < COUNT(wanted.repaired); at++)
        nans += isnan(wanted.repaired[at]) != 0;
    REQUIRE(nans == 9 * NARROW);
    for (int round = 0; round < 2; round++) {
        memset(&got, round, sizeof got);
        run_region(&program, threads, &given, &got);
        REQUIRE(!memcmp(&got, &wanted, sizeof got));
    }
    tfe_release_packed(&program);
}

int main(int count, char **arguments)
{
    const struct {
        const char *name;
        void (*check)(void);
    } parts[] = {
        {"sharing", check_sharing},
        {"waking", check_waking},
        {"stopping", check_stopping},
        {"region", check_region},
    };
    /* With no arguments, it only shows that it can start. */
    if (count < 3)
        return 0;
    threads = atoi(arguments[2]);
    REQUIRE(threads <= MOST_THREADS);
    for (int at = 0; at < COUNT(parts); at++)
        if (!strcmp(parts[at].name, arguments[1])) {
            parts[at].check();
            return 0;
        }
    return 1;
}
