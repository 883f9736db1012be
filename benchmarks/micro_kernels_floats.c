/* Times the micro-kernels of floats, for micro_kernels.c. */
#include "micro_kernels.h"

#ifdef TFE_X86
enum { ROOM = 32 << 10, CHANNELS = 32 };

/* The odd sizes keep them from competing for the same places in the cache. */
static _Alignas(64) float input[ROOM + 80], weights[ROOM + 80], output[ROOM];

PEAK_LOOP(fused_256, "avx2,fma", __m256, "vfmadd231ps %2, %2, %0")
PEAK_LOOP(fused_512, "avx512f", __m512, "vfmadd231ps %2, %2, %0")

/* A set of kernels, and its peak of multiply-adds a second. */
typedef struct {
    const char *row;
    const tfe_float_kernels *floats;
    double peak;
} subject;

#define ARITHMETIC(kernel, size, work, ...)                                                        \
    REPORT(timed.row, "floats." #kernel, size, MULTIPLY_ADDS, timed.peak, work,                    \
           timed.floats->kernel(__VA_ARGS__))

static void fill_operands(void)
{
    for (int at = 0; at < ROOM; at++)
        input[at] = (float)(at % 97 - 48) / 8, weights[at] = (float)(at % 89 - 44) / 64;
}

static void time_product(subject timed, ptrdiff_t rows, ptrdiff_t depth, ptrdiff_t channels)
{
    int32_t offsets[96];
    for (ptrdiff_t at = 0; at < rows; at++)
        offsets[at] = (int32_t)(4 * at * (depth + 16));
    const tfe_float_product job = {
        .spans = &(tfe_span){(const uint8_t *)input, offsets, depth},
        .span_count = 1,
        .rows = rows,
        .channels = channels,
        .weights = weights,
        .biases = weights,
        .high = 6,
        .output = (uint8_t *)output,
        .stride = 4 * channels,
    };
    char size[64];
    snprintf(size, sizeof size, "%td x %td x %td", rows, depth, channels);
    if (channels < timed.floats->lanes)
        ARITHMETIC(thin_product, size, rows * depth * channels, &job);
    else
        ARITHMETIC(product, size, rows * depth * channels, &job);
}

/* A square window that gives 4 lines of 32 pixels, with padding at their ends. */
static tfe_float_filter filter_job(ptrdiff_t side, ptrdiff_t stride)
{
    return (tfe_float_filter){
        .image = input,
        .y = {side, stride, 1, 0, 3 * stride + side, 4},
        .x = {side, stride, 1, (side - 1) / 2, 32 * stride, 32},
        .channels = CHANNELS,
        .lines = 4,
        .output = output,
        .weights = weights,
        .stride = 4 * CHANNELS,
        .high = 6,
    };
}

/* No window passes the top or the bottom, so it needs no zeros. */
static void time_depthwise(subject timed, ptrdiff_t side, ptrdiff_t stride)
{
    const tfe_float_filter job = filter_job(side, stride);
    char size[64];
    snprintf(size, sizeof size, "%td x %td window, stride %td", side, side, stride);
    ARITHMETIC(depthwise, size, job.lines * job.x.output * CHANNELS * side * side, &job);
}

static void time_winograd(subject timed, ptrdiff_t side)
{
    enum { TILES = 4, PIXEL = 4 * CHANNELS };
    /* The additions in one line of each transform, were it a product with a sparse matrix. */
    const ptrdiff_t span = side + 2, inward = side == 4 ? 16 : 4, outward = side == 4 ? 14 : 4;
    const char *size = side == 4 ? "F(4x4), 4 tiles" : "F(2x2), 4 tiles";
    tfe_float_tiles job = {
        .side = side,
        .tiles = TILES,
        .channels = CHANNELS,
        .end = PIXEL * (TILES * side + 2),
        .transformed = (uint8_t *)output,
        .pixel_stride = PIXEL,
        .line_stride = PIXEL * (TILES * side + 2),
        .tile_stride = PIXEL,
        .element_stride = PIXEL * TILES + 64,
        .gains = weights,
        .height = side,
        .width = TILES * side,
        .biases = weights,
        .high = 6,
    };
    for (ptrdiff_t line = 0; line < span; line++)
        job.lines[line] = (const uint8_t *)input + line * job.end;
    tfe_extremes met = {0, 0, INFINITY, -INFINITY};
    ARITHMETIC(winograd_input, size, TILES * CHANNELS * 2 * span * inward, &job, &met);
    job.image = (uint8_t *)output, job.transformed = (uint8_t *)input;
    ARITHMETIC(winograd_output, size, TILES * CHANNELS * (span + side) * outward, &job, &met);
}

static void time_stages(subject timed, double moved)
{
    /* Each has the vector operations that its arithmetic takes. */
    static const struct {
        const char *name;
        int operands, operations;
    } stages[TFE_STAGE_KINDS] = {
        [TFE_ADD] = {"floats.add", 2, 4},
        [TFE_MULTIPLY] = {"floats.multiply", 2, 3},
        [TFE_PRELU] = {"floats.prelu", 2, 2},
        [TFE_CLAMP] = {"floats.clamp", 1, 2},
        [TFE_LOGISTIC] = {"floats.logistic", 1, 13},
        [TFE_SILU] = {"floats.silu", 1, 13},
        [TFE_HARD_SWISH] = {"floats.hard_swish", 1, 4},
    };
    const tfe_arithmetic how = {.factors = {1, 1}, .low = 0, .high = 6};
    for (int kind = TFE_ADD; kind < TFE_STAGE_KINDS; kind++) {
        tfe_binary *const stage = timed.floats->stages[kind];
        /* Give the share of whichever peak bounds it. */
        const int bytes = (stages[kind].operands + 1) * BYTES;
        const int operations = stages[kind].operations * FLOATS;
        const bool moves_more = bytes / moved > operations / timed.peak;
        REPORT(timed.row, stages[kind].name, "1024 floats", moves_more ? "bytes" : MULTIPLY_ADDS,
               moves_more ? moved : timed.peak, moves_more ? bytes : operations,
               stage(output, input, weights, FLOATS, &how));
    }
}

void time_floats(const char *row, const tfe_float_kernels *floats, double moved)
{
    fill_operands();
    subject timed = {row, floats, 0};
    MEASURE(timed.peak, floats->lanes * SUMS * TURNS,
            (floats->lanes == 16 ? fused_512 : fused_256)());
    time_product(timed, 96, 16, floats->panel);
    time_product(timed, 96, 64, floats->panel);
    time_product(timed, 24, 256, floats->panel);
    time_product(timed, 1, 256, floats->panel);
    time_product(timed, 96, 64, floats->lanes);
    time_product(timed, 96, 64, floats->panel + floats->lanes);
    time_product(timed, 48, 128, 1);
    time_product(timed, 48, 128, 2);
    time_depthwise(timed, 3, 1);
    time_depthwise(timed, 3, 2);
    time_depthwise(timed, 5, 1);
    time_depthwise(timed, 5, 2);
    time_depthwise(timed, 7, 1);
    /* This size has no loop of its own. */
    time_depthwise(timed, 4, 1);
    time_winograd(timed, 2);
    time_winograd(timed, 4);
    time_stages(timed, moved);
}

void time_common_floats(const tfe_common_kernels *common, double moved)
{
#define COMMON(kernel, size, bytes, ...)                                                           \
    REPORT("all", #kernel, size, "bytes", moved, bytes, common->kernel(__VA_ARGS__))
    fill_operands();
    COMMON(widen_halves, "1024 items", 6 * FLOATS, output, (const uint8_t *)input, FLOATS);
    for (ptrdiff_t side = 2; side <= 3; side++) {
        const tfe_float_filter pool = filter_job(side, 2);
        COMMON(float_maximum, side == 2 ? "2 x 2 window" : "3 x 3 window",
               4 * (side * side + 1) * pool.lines * pool.x.output * CHANNELS, &pool);
    }
    COMMON(add_up_floats, "32 pixels of 32", BYTES + 8 * CHANNELS, output, input, 32, CHANNELS,
           CHANNELS);
    tfe_sample samples[32];
    for (int32_t at = 0; at < 32; at++)
        samples[at] = (tfe_sample){at / 2, at / 2 + 1, 0, at % 2 ? 0.5f : 0};
    COMMON(mix_float_columns, "32 pixels of 32", 3 * BYTES, output, input, CHANNELS, samples, 32);
    COMMON(mix_float_lines, "1024 floats", 3 * BYTES, output, input, weights, 0.25f, FLOATS);
}
#endif
