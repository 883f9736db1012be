/* Runs every kernel of this CPU over seeded cases, and fails if one differs from the scalar kernel.
 * Prints "kernel cases digest" for each, so that results can be compared between architectures. */
#define _DEFAULT_SOURCE
#define _DARWIN_C_SOURCE
#include <inttypes.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "quantize.h"

#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))
#define PICK(array) ((array)[random_bits() % LENGTH(array)])

enum { ARENA_SIZE = 1 << 16, MARGIN = 32, FILLER = 0xA5, MOST_KERNELS = 2 };
enum { SOURCE, TARGET, SCALES, ZERO_POINTS, STDS, MEANS, ARENA_COUNT };
enum placement { AT_START, AT_END, UNALIGNED };

typedef struct {
    ptrdiff_t channels, inner;
} layout;

static const layout layouts[] = {{1, 1}, {3, 1}, {5, 7}, {67, 1}, {3, 70}, {300, 3}};
static char *arenas[ARENA_COUNT];
static uint64_t digests[MOST_KERNELS];
static int kernel_count, cases;
static tfcy_features kernel_features[MOST_KERNELS]; /* None, and all that this CPU has. */

/* Never call this twice in one expression: compilers may order the calls differently. */
static uint32_t random_bits(void)
{
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(state >> 32);
}

/* Memory between two forbidden regions, so that any access past an end is a crash. */
static char *guarded_arena(void)
{
    char *start = mmap(NULL, 3 * ARENA_SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (start == MAP_FAILED || mprotect(start + ARENA_SIZE, ARENA_SIZE, PROT_READ | PROT_WRITE)) {
        perror("guarded_arena");
        exit(2);
    }
    return start + ARENA_SIZE;
}

static char *place(int arena, size_t size, enum placement placement)
{
    if (placement == UNALIGNED)
        return arenas[arena] + MARGIN + 1 + random_bits() % 31;
    return arenas[arena] + (placement == AT_START ? 0 : ARENA_SIZE - size);
}

static size_t size_of(int type)
{
    if (type == TFCY_INT8 || type == TFCY_UINT8)
        return 1;
    return type == TFCY_INT16 ? 2 : type == TFCY_FLOAT64 ? 8 : 4;
}

static float random_real(void)
{
    static const float edges[] = {
        NAN, -NAN, INFINITY, -INFINITY, 0.0f, -0.0f, 1e-42f, 3e38f, -3e38f, 0x1p31f, -0x1p31f,
        0x1p32f, -0x1p32f, 0x1.fffffep30f, 32767.5f, -32768.5f, 65535.0f, 0.49999997f,
    };
    uint32_t bits = random_bits();
    float any;
    switch (random_bits() % 5) {
    case 0: return PICK(edges);
    case 1: memcpy(&any, &bits, sizeof any); return any;
    case 2: return (float)(int32_t)bits;
    case 3: return (float)(int32_t)bits * 0x1p-25f;
    default: return (float)((int)(bits % 1024) - 512) * 0.25f; /* Ties, for several scales. */
    }
}

static int32_t random_integer(int type)
{
    const int64_t span = (int64_t)1 << 8 * size_of(type), low = type == TFCY_UINT8 ? 0 : -span / 2;
    const int64_t choices[] = {low, low + span - 1, 0, low + random_bits() % span};
    return (int32_t)PICK(choices);
}

static void fill_source(char *source, int type, ptrdiff_t count)
{
    for (ptrdiff_t i = 0; i < count; i++, source += size_of(type)) {
        if (type == TFCY_FLOAT32) {
            float value = random_real();
            memcpy(source, &value, sizeof value);
        } else if (type == TFCY_FLOAT64) {
            static const double nudges[] = {1.0, 1.0 + 0x1p-24, 1.0 - 0x1p-30, 1e300};
            double value = random_real();
            value = isnan(value) ? (double)NAN : value * PICK(nudges);
            memcpy(source, &value, sizeof value);
        } else {
            int32_t value = i % 3 ? (int32_t)random_bits() : random_integer(type);
            memcpy(source, &value, size_of(type));
        }
    }
}

/* Offsets are zero points of `type`, or means if it is FLOAT32. */
static tflq_parameters random_parameters(layout shape, int type, int factor_arena,
                                         int offset_arena, enum placement placement)
{
    static const float scales[] = {1, 0.5f, 0.5f, 2, 0.1f, 0.0078431377f, 57.375f, 0, 1e-40f};
    char *factors = place(factor_arena, 4 * (size_t)shape.channels, placement);
    char *offsets = place(offset_arena, 4 * (size_t)shape.channels, placement);
    for (ptrdiff_t i = 0; i < shape.channels; i++) {
        float scale = PICK(scales), mean = random_real();
        int32_t zero_point = random_integer(type);
        memcpy(factors + 4 * i, &scale, 4);
        memcpy(offsets + 4 * i, type == TFCY_FLOAT32 ? (void *)&mean : (void *)&zero_point, 4);
    }
    return (tflq_parameters){shape.channels, shape.inner, factors, offsets};
}

static bool margins_are_intact(const char *target, size_t size)
{
    for (size_t i = 0; i < MARGIN; i++)
        if ((unsigned char)*(target - 1 - i) != FILLER || (unsigned char)target[size + i] != FILLER)
            return false;
    return true;
}

static void check(bool dequantizing, int from, int to, ptrdiff_t count, layout shape,
                  bool normalizing)
{
    static char expected[ARENA_SIZE];
    const enum placement placement = (enum placement)(random_bits() % 3);
    const size_t size = (size_t)count * size_of(to), margin = placement == UNALIGNED ? MARGIN : 0;
    char *source = place(SOURCE, (size_t)count * size_of(from), placement);
    char *target = place(TARGET, size, placement);
    const layout other_shape = to == TFCY_FLOAT32 ? shape : PICK(layouts);
    const tflq_parameters affine =
        random_parameters(shape, dequantizing ? from : to, SCALES, ZERO_POINTS, placement);
    const tflq_parameters moments =
        random_parameters(normalizing ? other_shape : layouts[0], TFCY_FLOAT32, STDS, MEANS,
                          placement);

    fill_source(source, from, count);
    cases++;
    for (int kernel = 0; kernel < kernel_count; kernel++) {
        tflq_follow(&kernel_features[kernel]);
        memset(target - margin, FILLER, size + 2 * margin);
        if (dequantizing)
            tflq_dequantize(source, from, target, count, &affine);
        else
            tflq_quantize(source, from, target, to, count, &affine, normalizing ? &moments : NULL);

        if (kernel == 0)
            memcpy(expected, target, size);
        if (memcmp(expected, target, size) || (margin && !margins_are_intact(target, size))) {
            fprintf(stderr, "%s is wrong in case %d: type %d to %d, %td values, %td x %td\n",
                    tflq_kernel_in_use(), cases, from, to, count, shape.channels, shape.inner);
            exit(1);
        }
        for (size_t i = 0; i < size; i++)
            digests[kernel] = (digests[kernel] + (unsigned char)target[i] + 1) * 1000003u;
    }
}

/* Screening stores what quantizing does. It doubts a NaN anywhere, and a row that is just far
 * enough or mostly far, but neither values that are nearly far nor one outlier. */
static void check_screening(int from, int to, ptrdiff_t count, layout shape)
{
    enum { NEARLY_FAR, ONE_OUTLIER, ONE_NAN, MOSTLY_ABOVE, MOSTLY_BELOW, KINDS };
    static char expected[ARENA_SIZE];
    const double width = ldexp(1, 8 * (int)size_of(to)) - 1;
    const double low = to == TFCY_UINT8 ? 0 : -(width + 1) / 2;
    /* For int32, a kernel may doubt whatever is outside its range. */
    const double slack = to == TFCY_INT32 ? -width / 4 : 0, step = to == TFCY_INT32 ? 4096 : 1;
    const double top = low + (1 + TFLQ_WIDTHS_ABOVE) * width;
    const double bottom = low - TFLQ_WIDTHS_BELOW * width;
    const enum placement placement = (enum placement)(random_bits() % 3);
    char *source = place(SOURCE, (size_t)count * size_of(from), placement);
    char *target = place(TARGET, (size_t)count * size_of(to), placement);
    float *scales = (float *)arenas[SCALES];
    int32_t *zero_points = (int32_t *)arenas[ZERO_POINTS];
    const tflq_parameters affine = {shape.channels, shape.inner, scales, zero_points};

    for (ptrdiff_t i = 0; i < shape.channels; i++) {
        scales[i] = i % 2 ? 2.0f : 0.5f;
        zero_points[i] = random_integer(to);
    }
    for (int kind = 0; kind < KINDS; kind++) {
        const ptrdiff_t chosen = (ptrdiff_t)(random_bits() % (uint32_t)count);
        for (ptrdiff_t i = 0; i < count; i++) {
            const ptrdiff_t channel = i / shape.inner % shape.channels;
            const bool is_among_most = (i + chosen) % count <= count / 2;
            double level = slack ? (i % 2 ? -slack : slack) : i % 2 ? top : bottom;
            if (kind == ONE_OUTLIER && i == chosen)
                level = 1e30;
            if (kind == ONE_NAN && i == chosen)
                level = NAN;
            if (kind >= MOSTLY_ABOVE && is_among_most)
                level = kind == MOSTLY_ABOVE ? top + step : bottom - step;
            const double wide = (level - zero_points[channel]) * scales[channel];
            const float narrow = (float)wide;
            memcpy(source + (size_t)i * size_of(from),
                   from == TFCY_FLOAT32 ? (const void *)&narrow : (const void *)&wide,
                   size_of(from));
        }
        for (int kernel = 0; kernel < kernel_count; kernel++) {
            tflq_follow(&kernel_features[kernel]);
            tflq_quantize(source, from, expected, to, count, &affine, NULL);
            const bool doubts = tflq_screen(source, from, target, to, count, count, &affine, NULL);
            const bool may_differ = kind == ONE_OUTLIER && count < 4;
            if ((doubts != (kind >= ONE_NAN) && !may_differ) ||
                memcmp(expected, target, (size_t)count * size_of(to))) {
                fprintf(stderr, "%s misjudges kind %d: type %d to %d, %td values, %td x %td\n",
                        tflq_kernel_in_use(), kind, from, to, count, shape.channels, shape.inner);
                exit(1);
            }
        }
        cases++;
    }
}

static void check_every_conversion(ptrdiff_t count, layout shape)
{
    static const int reals[] = {TFCY_FLOAT32, TFCY_FLOAT64, TFCY_UINT8};
    static const int stored[] = {TFCY_INT8, TFCY_UINT8, TFCY_INT16, TFCY_INT32, TFCY_FLOAT32};
    for (size_t s = 0; s < LENGTH(stored); s++) {
        if (stored[s] != TFCY_FLOAT32)
            check(true, stored[s], TFCY_FLOAT32, count, shape, false);
        for (size_t r = 0; r < LENGTH(reals); r++) {
            check(false, reals[r], stored[s], count, shape, false);
            check(false, reals[r], stored[s], count, shape, true);
            if (count && stored[s] != TFCY_FLOAT32 && reals[r] != TFCY_UINT8)
                check_screening(reals[r], stored[s], count, shape);
        }
    }
}

int main(void)
{
    kernel_features[1] = tfcy_detect_features();
    tflq_follow(&kernel_features[1]);
    kernel_count = strcmp(tflq_kernel_in_use(), "scalar") ? 2 : 1;
    for (int i = 0; i < ARENA_COUNT; i++)
        arenas[i] = guarded_arena();
    for (size_t i = 0; i < LENGTH(layouts); i++) {
        for (ptrdiff_t count = 0; count <= 72; count++)
            check_every_conversion(count, layouts[i]);
        check_every_conversion(1537, layouts[i]);
        check_every_conversion(4000, layouts[i]);
    }
    for (int kernel = 0; kernel < kernel_count; kernel++) {
        tflq_follow(&kernel_features[kernel]);
        printf("%s %d %016" PRIx64 "\n", tflq_kernel_in_use(), cases, digests[kernel]);
    }
    return 0;
}
