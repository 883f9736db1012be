/* Audio front ends: the FFT of each frame, and what is then done to every bin. */
#include "kernel.h"

enum { MAX_LENGTH = 1 << 16 };

static ptrdiff_t fft_length(tflk_site *site)
{
    return (ptrdiff_t)integer_at(INPUT(1), 1);
}

static bool matches_rfft(tflk_site *site)
{
    if (!has_arity(site, 2, 1) || !is_plain(INPUT(0), TFCY_FLOAT32) || !is_constant(INPUT(1))
        || INPUT(1)->type != TFCY_INT32 || count_of(INPUT(1)) != 2)
        return false;
    ptrdiff_t length = fft_length(site);
    return integer_at(INPUT(1), 0) == 1 && length >= 4 && length <= MAX_LENGTH
           && (length & (length - 1)) == 0;
}

/* The roots of unity, and then the order of bit reversal. */
static void *pack_rfft(tflk_site *site)
{
    const ptrdiff_t length = fft_length(site), half = length / 2;
    double *roots = tfcy_allocate((size_t)length * (2 * sizeof(double) + sizeof(int32_t)));
    if (!roots)
        return NULL;
    for (ptrdiff_t k = 0; k < length; k++) {
        double angle = 6.283185307179586 * (double)k / (double)length;
        /* Later roots are earlier ones turned by a right angle, which is exact. */
        roots[2 * k] = k < length / 4 ? cos(angle) : roots[2 * k - half + 1];
        roots[2 * k + 1] = k < length / 4 ? -sin(angle) : -roots[2 * k - half];
    }
    int32_t *reversed = (int32_t *)(roots + 2 * length);
    for (ptrdiff_t k = 1; k < half; k++)
        reversed[k] = reversed[k / 2] / 2 + (int32_t)(k % 2 * half / 2);
    return roots;
}

static int prepare_rfft(tflk_site *site)
{
    size_t size = (size_t)fft_length(site) * TFLK_MAX_LANES * 4;
    return tflk_need_scratch(site, size) ? TFLK_OK : TFLK_DECLINED;
}

static int invoke_rfft(tflk_site *site)
{
    const tflk_tensor *input = INPUT(0), *output = OUTPUT(0);
    if (!has_data(input) || !has_data(output) || RANK(input) < 2
        || DIM(input, RANK(input) - 2) != 1)
        return TFLK_DECLINED;
    const ptrdiff_t length = fft_length(site), rows = product(input, 0, RANK(input) - 1);
    if (output->type != TFCY_COMPLEX64 || count_of(output) != rows * (length / 2 + 1))
        return TFLK_DECLINED;
    const double *roots = site->packed;
    site->host->loops->rfft(&(tflk_fft){input->data, output->data, rows, LAST_DIM(input), length,
                                        roots, (const int32_t *)(roots + 2 * length),
                                        site->host->scratch});
    return TFLK_OK;
}

const tflk_kernel tflk_rfft = {
    .name = "fft", .ops = "RFFT2D",
    .matches = matches_rfft, .pack = pack_rfft, .prepare = prepare_rfft, .invoke = invoke_rfft,
};

/* The runtime lets some ops write over their input. */
static bool has_separate_output(tflk_site *site)
{
    return has_data(INPUT(0)) && has_data(OUTPUT(0)) && same_shape(INPUT(0), OUTPUT(0))
           && INPUT(0)->data != OUTPUT(0)->data;
}

static bool matches_magnitude(tflk_site *site)
{
    return has_arity(site, 1, 1) && is_plain(INPUT(0), TFCY_COMPLEX64) && !is_constant(INPUT(0))
           && is_plain(OUTPUT(0), TFCY_FLOAT32);
}

static int invoke_magnitude(tflk_site *site)
{
    if (!has_separate_output(site))
        return TFLK_DECLINED;
    bool is_done =
        site->host->loops->magnitudes(INPUT(0)->data, OUTPUT(0)->data, count_of(OUTPUT(0)));
    return is_done ? TFLK_OK : TFLK_DECLINED;
}

const tflk_kernel tflk_magnitude = {
    .name = "magnitude", .ops = "COMPLEX_ABS",
    .matches = matches_magnitude, .invoke = invoke_magnitude,
};

/* The runtime multiplies out a whole exponent, which is quick and rounds its own way. */
static bool matches_power(tflk_site *site)
{
    if (!has_arity(site, 2, 1) || !is_plain(INPUT(0), TFCY_FLOAT32) || !is_constant(INPUT(1))
        || INPUT(1)->type != TFCY_FLOAT32 || count_of(INPUT(1)) != 1)
        return false;
    float exponent = *(const float *)INPUT(1)->data;
    return fabsf(exponent) < 64 && fabsf(exponent - roundf(exponent)) > 1e-4f
           && site->host->lanes >= 8;
}

static int invoke_power(tflk_site *site)
{
    if (!has_separate_output(site))
        return TFLK_DECLINED;
    const float *input = INPUT(0)->data, exponent = *(const float *)INPUT(1)->data;
    float *output = OUTPUT(0)->data;
    const ptrdiff_t count = count_of(OUTPUT(0));
    return site->host->loops->powers(input, exponent, output, count) ? TFLK_OK : TFLK_DECLINED;
}

const tflk_kernel tflk_power = {
    .name = "power", .ops = "POW", .matches = matches_power, .invoke = invoke_power,
};
