/* Real FFTs, with one row in each lane. They use double precision, as the runtime's does: models
 * take logs and roots of the spectrum, which would magnify a float FFT's noise in the quiet bins.
 */

enum { ROWS_AT_ONCE = sizeof(doubles) / sizeof(double) };

typedef struct { doubles re, im; } complexes;

INLINE complexes rotated(complexes z, const double *root)
{
    return (complexes){z.re * root[0] - z.im * root[1], z.re * root[1] + z.im * root[0]};
}

/* Join four neighbouring transforms of `quarter` points. Bit reversal swaps the middle two. */
INLINE void join_quarters(complexes *z, ptrdiff_t quarter, const double *roots, ptrdiff_t step)
{
    for (ptrdiff_t k = 0; k < quarter; k++, z++) {
        complexes a = z[0], b = z[2 * quarter], c = z[quarter], d = z[3 * quarter];
        if (k) {
            b = rotated(b, roots + 2 * k * step);
            c = rotated(c, roots + 4 * k * step);
            d = rotated(d, roots + 6 * k * step);
        }
        complexes ac = {a.re + c.re, a.im + c.im}, a_c = {a.re - c.re, a.im - c.im};
        complexes bd = {b.re + d.re, b.im + d.im}, b_d = {b.re - d.re, b.im - d.im};
        z[0] = (complexes){ac.re + bd.re, ac.im + bd.im};
        z[quarter] = (complexes){a_c.re + b_d.im, a_c.im - b_d.re};
        z[2 * quarter] = (complexes){ac.re - bd.re, ac.im - bd.im};
        z[3 * quarter] = (complexes){a_c.re - b_d.im, a_c.im + b_d.re};
    }
}

/* Depth first, so that the early passes stay in the cache. */
static TARGET void transform(complexes *z, ptrdiff_t count, const double *roots, ptrdiff_t step)
{
    if (count == 2) {
        complexes a = z[0], b = z[1];
        z[0] = (complexes){a.re + b.re, a.im + b.im};
        z[1] = (complexes){a.re - b.re, a.im - b.im};
    } else if (count >= 4) {
        for (int part = 0; count > 4 && part < 4; part++)
            transform(z + part * (count / 4), count / 4, roots, 4 * step);
        join_quarters(z, count / 4, roots, step);
    }
}

/* Even samples become real parts and odd ones imaginary parts, for a transform of half the size. */
INLINE void load_rows(const tflk_fft *job, const float *const *rows, complexes *z)
{
    ptrdiff_t used = smaller(job->width, job->length);
    for (ptrdiff_t at = 0; at < job->length; at += 2) {
        double re[ROWS_AT_ONCE] = {0}, im[ROWS_AT_ONCE] = {0};
        if (at + 1 < used) {
            UNROLL for (int lane = 0; lane < ROWS_AT_ONCE; lane++)
                re[lane] = rows[lane][at], im[lane] = rows[lane][at + 1];
        } else if (at < used) {
            UNROLL for (int lane = 0; lane < ROWS_AT_ONCE; lane++)
                re[lane] = rows[lane][at];
        }
        memcpy(&z[job->reversed[at / 2]].re, re, sizeof re);
        memcpy(&z[job->reversed[at / 2]].im, im, sizeof im);
    }
}

INLINE void store_bin(float *const *rows, ptrdiff_t bin, complexes value)
{
    double re[ROWS_AT_ONCE], im[ROWS_AT_ONCE];
    float pairs[2 * ROWS_AT_ONCE];
    memcpy(re, &value.re, sizeof re);
    memcpy(im, &value.im, sizeof im);
    for (int lane = 0; lane < ROWS_AT_ONCE; lane++)
        pairs[2 * lane] = (float)re[lane], pairs[2 * lane + 1] = (float)im[lane];
    UNROLL for (int lane = 0; lane < ROWS_AT_ONCE; lane++)
        memcpy(rows[lane] + 2 * bin, pairs + 2 * lane, 2 * sizeof(float));
}

static TARGET void rfft(const tflk_fft *job)
{
    const ptrdiff_t half = job->length / 2;
    complexes *z = job->scratch;
    for (ptrdiff_t first = 0; first < job->rows; first += ROWS_AT_ONCE) {
        const float *inputs[ROWS_AT_ONCE];
        float *outputs[ROWS_AT_ONCE];
        for (int lane = 0; lane < ROWS_AT_ONCE; lane++) {
            ptrdiff_t row = smaller(first + lane, job->rows - 1);
            inputs[lane] = job->input + row * job->width;
            outputs[lane] = job->output + row * 2 * (half + 1);
        }
        load_rows(job, inputs, z);
        transform(z, half, job->roots, 2);

        store_bin(outputs, 0, (complexes){z[0].re + z[0].im, (doubles){0}});
        store_bin(outputs, half, (complexes){z[0].re - z[0].im, (doubles){0}});
        for (ptrdiff_t k = 1; k <= half / 2; k++) {
            complexes a = z[k], b = z[half - k];
            complexes even = {(a.re + b.re) * 0.5, (a.im - b.im) * 0.5};
            complexes odd = rotated((complexes){(a.im + b.im) * 0.5, (b.re - a.re) * 0.5},
                                    job->roots + 2 * k);
            store_bin(outputs, k, (complexes){even.re + odd.re, even.im + odd.im});
            store_bin(outputs, half - k, (complexes){even.re - odd.re, odd.im - even.im});
        }
    }
}
