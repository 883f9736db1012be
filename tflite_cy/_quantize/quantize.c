/* Chooses the kernel, and cuts an array into the runs that its loops take. */
#include "quantize_kernel.h"

#if defined(__GNUC__) || defined(__clang__)
#define NEVER_INLINE static __attribute__((noinline))
#else
#define NEVER_INLINE static __declspec(noinline)
#endif

enum {
    BLOCK_LENGTH = 1536, /* Floats held between normalizing and quantizing. They stay in L1. */
    TILE_LENGTH = 768,   /* Room for a short pattern of parameters, repeated. */
    LONG_RUN = 64,       /* From this length, a call for each run costs little. */
};

static const tfcy_features no_features = 0;
static const tfcy_features *features = &no_features;

void tflq_follow(const tfcy_features *usable)
{
    features = usable;
}

static const tflq_kernel *kernel(void)
{
#if defined(TFLQ_HAS_AVX2)
    if (*features & TFCY_AVX2)
        return &tflq_avx2;
#elif defined(TFLQ_HAS_NEON)
    if (*features & TFCY_NEON)
        return &tflq_neon;
#endif
    return &tflq_scalar;
}

const char *tflq_kernel_in_use(void)
{
    return kernel()->name;
}

/* One operation's way through an array. It can stop and resume anywhere. */
typedef struct {
    tflq_loop *loop;
    ptrdiff_t source_item_size, target_item_size;
    const char *factors, *offsets;
    bool varying;               /* Parameters change with each value, not with each run. */
    ptrdiff_t run_length, runs; /* After this many runs the parameters start again. */
    ptrdiff_t run, position;
    tflq_tally tally;
    uint32_t factor_tile[TILE_LENGTH], offset_tile[TILE_LENGTH];
} stage;

TFLQ_INLINE ptrdiff_t smaller(ptrdiff_t a, ptrdiff_t b)
{
    return a < b ? a : b;
}

/* Spells out a parameter for each value, so that a period such as RGB's 3 fills whole vectors. */
static ptrdiff_t fill_tile(uint32_t *tile, const char *values, const tflq_parameters *layout,
                           ptrdiff_t count)
{
    ptrdiff_t length = 0;
    for (ptrdiff_t channel = 0; channel < layout->channels; channel++)
        for (ptrdiff_t i = 0; i < layout->inner; i++)
            memcpy(&tile[length++], values + channel * TFLQ_PARAMETER_SIZE, sizeof *tile);
    for (; 2 * length <= smaller(count, TILE_LENGTH); length *= 2)
        memcpy(tile + length, tile, (size_t)length * sizeof *tile);
    return length;
}

static void start_stage(stage *self, int operation, int type, const tflq_parameters *parameters,
                        ptrdiff_t count)
{
    const ptrdiff_t channels = parameters->channels, inner = parameters->inner;

    self->loop = kernel()->loops[operation][type];
    self->source_item_size = source_item_size(operation, type);
    self->target_item_size = target_item_size(operation, type);
    self->factors = parameters->factors;
    self->offsets = parameters->offsets;
    self->varying = false;
    self->runs = 1;
    self->run = self->position = 0;
    self->tally = (tflq_tally){0, 0};

    if (channels <= 1) {
        self->run_length = count;
    } else if (inner == 1 && channels >= LONG_RUN) {
        self->varying = true;
        self->run_length = channels;
    } else if (inner < LONG_RUN && channels * inner <= TILE_LENGTH) {
        self->varying = true;
        self->run_length = fill_tile(self->factor_tile, self->factors, parameters, count);
        fill_tile(self->offset_tile, self->offsets, parameters, count);
        self->factors = (const char *)self->factor_tile;
        self->offsets = (const char *)self->offset_tile;
    } else {
        self->run_length = inner;
        self->runs = channels;
    }
}

static void advance_stage(stage *self, const char *source, char *target, ptrdiff_t count)
{
    while (count > 0) {
        ptrdiff_t length = smaller(count, self->run_length - self->position);
        ptrdiff_t parameter = (self->varying ? self->position : self->run) * TFLQ_PARAMETER_SIZE;
        tflq_tally tally = self->loop(source, target, length, self->factors + parameter,
                                      self->offsets + parameter, self->varying);
        self->tally.distant += tally.distant;
        self->tally.nans |= tally.nans;
        source += length * self->source_item_size;
        target += length * self->target_item_size;
        count -= length;
        self->position += length;
        if (self->position == self->run_length) {
            self->position = 0;
            self->run = self->run + 1 == self->runs ? 0 : self->run + 1;
        }
    }
}

/* Not inlined, so that the per-tensor path does not pay for the large stack frame. */
NEVER_INLINE tflq_tally convert_per_channel(int operation, int type, const char *source,
                                            char *target, ptrdiff_t count,
                                            const tflq_parameters *parameters)
{
    stage only;
    start_stage(&only, operation, type, parameters, count);
    advance_stage(&only, source, target, count);
    return only.tally;
}

TFLQ_INLINE tflq_tally convert(int operation, int type, const char *source, char *target,
                               ptrdiff_t count, const tflq_parameters *parameters)
{
    if (parameters->channels > 1)
        return convert_per_channel(operation, type, source, target, count, parameters);
    return kernel()->loops[operation][type](source, target, count, parameters->factors,
                                            parameters->offsets, false);
}

static const float one = 1.0f, zero = 0.0f;
static const tflq_parameters identity = {1, 1, &one, &zero};

/* Going through a block lets the two stages have different channels, in one pass over memory. */
NEVER_INLINE tflq_tally quantize_in_blocks(int operation, const char *source, int source_type,
                                           char *target, int target_type, ptrdiff_t count,
                                           const tflq_parameters *affine,
                                           const tflq_parameters *normalization)
{
    float block[BLOCK_LENGTH];
    stage to_real, to_integer;

    start_stage(&to_real, normalization ? TFLQ_NORMALIZE : TFLQ_CAST, source_type,
                normalization ? normalization : &identity, count);
    start_stage(&to_integer, operation, target_type, affine, count);
    for (ptrdiff_t done = 0; done < count; done += BLOCK_LENGTH) {
        ptrdiff_t length = smaller(count - done, BLOCK_LENGTH);
        advance_stage(&to_real, source + done * to_real.source_item_size, (char *)block, length);
        advance_stage(&to_integer, (const char *)block,
                      target + done * to_integer.target_item_size, length);
    }
    return to_integer.tally;
}

TFLQ_INLINE void to_floats(const char *source, int source_type, char *target, ptrdiff_t count,
                           const tflq_parameters *normalization)
{
    convert(normalization ? TFLQ_NORMALIZE : TFLQ_CAST, source_type, source, target, count,
            normalization ? normalization : &identity);
}

/* A short input needs no stages to resume, and setting them up would be most of its cost. */
NEVER_INLINE tflq_tally quantize_one_block(int operation, const char *source, int source_type,
                                           char *target, int target_type, ptrdiff_t count,
                                           const tflq_parameters *affine,
                                           const tflq_parameters *normalization)
{
    float block[BLOCK_LENGTH];
    to_floats(source, source_type, (char *)block, count, normalization);
    return convert(operation, target_type, (const char *)block, target, count, affine);
}

/* `operation` is QUANTIZE or SCREEN. */
TFLQ_INLINE tflq_tally to_integers(int operation, const char *source, int source_type,
                                   char *target, int target_type, ptrdiff_t count,
                                   const tflq_parameters *affine,
                                   const tflq_parameters *normalization)
{
    if (!normalization && source_type == TFCY_FLOAT32)
        return convert(operation, target_type, source, target, count, affine);
    if (count <= BLOCK_LENGTH)
        return quantize_one_block(operation, source, source_type, target, target_type, count,
                                  affine, normalization);
    return quantize_in_blocks(operation, source, source_type, target, target_type, count, affine,
                              normalization);
}

void tflq_quantize(const void *source, int source_type, void *target, int target_type,
                   ptrdiff_t count, const tflq_parameters *affine,
                   const tflq_parameters *normalization)
{
    if (count <= 0)
        return;
    if (target_type == TFCY_FLOAT32)
        to_floats(source, source_type, target, count, normalization);
    else
        to_integers(TFLQ_QUANTIZE, source, source_type, target, target_type, count, affine,
                    normalization);
}

/* Whether a row with this tally could be refused. That may rest on its zeros, which are unknown. */
TFLQ_INLINE bool is_doubtful(tflq_tally tally, ptrdiff_t row_length)
{
    return tally.nans || tally.distant > row_length / 2 ||
           (tally.distant >= TFLQ_FEW_VALUES && tally.distant > row_length / TFLQ_SMALL_SHARE);
}

TFLQ_INLINE bool repeats_in_each_row(const tflq_parameters *parameters, ptrdiff_t row_length)
{
    return !parameters || parameters->channels <= 1 ||
           row_length % (parameters->channels * parameters->inner) == 0;
}

/* A few outliers in each of many rows add up, so look again at each row alone. */
NEVER_INLINE bool has_doubtful_row(const char *source, int source_type, char *target,
                                   int target_type, ptrdiff_t count, ptrdiff_t row_length,
                                   const tflq_parameters *affine,
                                   const tflq_parameters *normalization)
{
    if (row_length == count || !repeats_in_each_row(affine, row_length) ||
        !repeats_in_each_row(normalization, row_length))
        return true;
    for (ptrdiff_t done = 0; done < count; done += row_length) {
        tflq_tally tally = to_integers(TFLQ_SCREEN, source + done * item_size(source_type),
                                       source_type, target + done * item_size(target_type),
                                       target_type, row_length, affine, normalization);
        if (is_doubtful(tally, row_length))
            return true;
    }
    return false;
}

bool tflq_screen(const void *source, int source_type, void *target, int target_type,
                 ptrdiff_t count, ptrdiff_t row_length, const tflq_parameters *affine,
                 const tflq_parameters *normalization)
{
    if (count <= 0)
        return false;
    const tflq_tally tally = to_integers(TFLQ_SCREEN, source, source_type, target, target_type,
                                         count, affine, normalization);
    return (tally.distant | tally.nans) && is_doubtful(tally, row_length) &&
           has_doubtful_row(source, source_type, target, target_type, count, row_length, affine,
                            normalization);
}

void tflq_dequantize(const void *source, int source_type, void *target, ptrdiff_t count,
                     const tflq_parameters *affine)
{
    if (count > 0)
        convert(TFLQ_DEQUANTIZE, source_type, source, target, count, affine);
}
