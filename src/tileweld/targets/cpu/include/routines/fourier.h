/* The discrete Fourier transform of each row of [rows, length, 2], in float64 and in n log n steps at any length.
 * sizes: rows, length, inverse
 * buffers: the signals, the results, 7 x length complex numbers for tables, and 6 x length for each worker
 * A length with only small factors takes Stockham's passes. Any other becomes a convolution (Bluestein's) of such a
 * length, which is below 3 x length. An inverse transform is a forward one with the two parts swapped. */
#include "routine.h"

typedef double complex_t __attribute__((vector_size(16), aligned(8), may_alias));

enum { LARGEST_RADIX = 13, FINE_ROOTS = 64 };

typedef struct {
    int64_t length, padded, inverse;
    const element *signals;
    element *results;
    complex_t *roots, *filter, *chirp, *scratch;
} job;

TW_INLINE complex_t swapped(complex_t a) { return (complex_t){a[1], a[0]}; }
TW_INLINE complex_t times_minus_i(complex_t a) { return swapped(a) * (complex_t){1, -1}; }
TW_INLINE complex_t times(complex_t a, complex_t b) {
    return multiply_add_each(a, b[0], swapped(a) * (b[1] * (complex_t){-1, 1}));
}

/* exp(-2 pi i k / n), by Taylor's series around the nearest quarter turn. */
static complex_t root(int64_t k, int64_t n) {
    const int64_t quarters = (4 * k + n / 2) / n;
    const double angle = 1.5707963267948966 * (double)(4 * k - quarters * n) / (double)n;
    complex_t sum = {1, 1};
    for (int term = 18; term > 0; term -= 2)
        sum = 1 - sum * (angle * angle / (complex_t){term * (term - 1), term * (term + 1)});
    complex_t result = {sum[0], -angle * sum[1]};
    for (int64_t turn = 0; turn < quarters % 4; turn++) result = times_minus_i(result);
    return result;
}

static void fill_roots(complex_t *roots, int64_t n) {
    for (int64_t k = 0; k < n; k++) {
        const int64_t fine = k % FINE_ROOTS;
        roots[k] = fine == k || !fine ? root(k, n) : times(roots[k - fine], roots[fine]);
    }
}

static int has_only_factors_up_to(int64_t n, int64_t largest) {
    for (int64_t factor = 2; factor <= largest; factor++)
        while (n % factor == 0) n /= factor;
    return n == 1;
}

/* Splits `stride` interleaved transforms of `radix * count` elements into `radix` times as many of `count`. */
TW_INLINE void pass(int64_t radix, int64_t count, int64_t stride, const complex_t *roots, const complex_t *x,
                    complex_t *y) {
    const int64_t apart = count * stride;
    for (int64_t p = 0; p < count; p++)
        for (int64_t q = 0; q < stride; q++) {
            const complex_t *const in = x + p * stride + q;
            complex_t *const out = y + radix * p * stride + q;
            if (radix == 4) {
                const complex_t even = in[0] + in[2 * apart], odd = in[apart] + in[3 * apart];
                const complex_t near = in[0] - in[2 * apart], far = times_minus_i(in[apart] - in[3 * apart]);
                out[0] = even + odd;
                out[stride] = times(near + far, roots[p * stride]);
                out[2 * stride] = times(even - odd, roots[2 * p * stride]);
                out[3 * stride] = times(near - far, roots[3 * p * stride]);
            } else if (radix == 2) {
                out[0] = in[0] + in[apart];
                out[stride] = times(in[0] - in[apart], roots[p * stride]);
            } else { /* odd: results k and radix - k share their products */
                complex_t total = in[0];
                for (int64_t t = 1; t < radix; t++) total += in[t * apart];
                out[0] = total;
                for (int64_t k = 1; 2 * k < radix; k++) {
                    complex_t shared = in[0], opposed = {0, 0};
                    for (int64_t t = 1; 2 * t < radix; t++) {
                        const complex_t w = roots[t * k % radix * apart], mirror = in[(radix - t) * apart];
                        shared = multiply_add_each(in[t * apart] + mirror, w[0], shared);
                        opposed = multiply_add_each(times_minus_i(in[t * apart] - mirror), w[1], opposed);
                    }
                    out[k * stride] = times(shared - opposed, roots[k * p * stride]);
                    out[(radix - k) * stride] = times(shared + opposed, roots[(radix - k) * p * stride]);
                }
            }
        }
}

/* Returns whichever of x and y holds the result. */
static complex_t *transform(int64_t n, const complex_t *roots, complex_t *x, complex_t *y) {
    for (int64_t stride = 1; n > 1;) {
        int64_t radix = n % 4 ? 2 : 4;
        while (n % radix) radix++;
        n /= radix;
        if (radix == 4) pass(4, n, stride, roots, x, y);
        else if (radix == 2) pass(2, n, stride, roots, x, y);
        else if (radix == 3) pass(3, n, stride, roots, x, y);
        else if (radix == 5) pass(5, n, stride, roots, x, y);
        else pass(radix, n, stride, roots, x, y);
        complex_t *const written = y;
        y = x, x = written, stride *= radix;
    }
    return x;
}

static void prepare_convolution(const job *j) {
    const int64_t n = j->length, m = j->padded;
    for (int64_t k = 0; k < m; k++) j->scratch[k] = (complex_t){0, 0};
    for (int64_t k = 0, square = 0; k < n; square = (square + 2 * k + 1) % (2 * n), k++) {
        j->chirp[k] = root(square, 2 * n);
        j->scratch[k] = j->scratch[k ? m - k : 0] = j->chirp[k] * (complex_t){1, -1} / (double)m;
    }
    const complex_t *const spectrum = transform(m, j->roots, j->scratch, j->scratch + m);
    for (int64_t k = 0; k < m; k++) j->filter[k] = spectrum[k];
}

static complex_t *convolve(const job *j, complex_t *x, complex_t *y) {
    const int64_t n = j->length, m = j->padded;
    for (int64_t k = 0; k < m; k++) x[k] = k < n ? times(x[k], j->chirp[k]) : (complex_t){0, 0};
    const complex_t *const spectrum = transform(m, j->roots, x, y);
    for (int64_t k = 0; k < m; k++) x[k] = swapped(times(spectrum[k], j->filter[k]));
    const complex_t *const back = transform(m, j->roots, x, y);
    for (int64_t k = 0; k < n; k++) x[k] = times(swapped(back[k]), j->chirp[k]);
    return x;
}

static void task(const void *data, int64_t first, int64_t last, int64_t worker) {
    const job *j = data;
    const int64_t n = j->length, real = j->inverse, imaginary = !j->inverse;
    const double scale = j->inverse ? 1 / (double)n : 1;
    complex_t *const x = j->scratch + worker * 6 * n, *const y = x + j->padded;
    for (int64_t row = first; row < last; row++) {
        const element *const in = j->signals + 2 * row * n;
        element *const out = j->results + 2 * row * n;
        for (int64_t k = 0; k < n; k++) x[k] = (complex_t){in[2 * k + real], in[2 * k + imaginary]};
        const complex_t *const made = j->padded == n ? transform(n, j->roots, x, y) : convolve(j, x, y);
        for (int64_t k = 0; k < n; k++) {
            out[2 * k + real] = (element)(made[k][0] * scale);
            out[2 * k + imaginary] = (element)(made[k][1] * scale);
        }
    }
}

int64_t TW_ROUTINE(tw_call *call, const int64_t *sizes, void *const *buffers) {
    const int64_t rows = sizes[0], n = sizes[1];
    if (!rows || !n) return TW_OK;
    int64_t padded = n;
    if (!has_only_factors_up_to(n, LARGEST_RADIX))
        for (padded = 2 * n - 1; !has_only_factors_up_to(padded, 5);) padded++;
    complex_t *const tables = buffers[2];
    const job j = {n, padded, sizes[2], buffers[0], buffers[1], tables, tables + 3 * n, tables + 6 * n, buffers[3]};
    fill_roots(j.roots, padded);
    if (padded != n) prepare_convolution(&j);
    share(call, task, &j, rows, 8 * rows * padded);
    return TW_OK;
}
