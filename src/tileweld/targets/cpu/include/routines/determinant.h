/* Determinants, by Gaussian elimination with partial pivoting in float64.
 * sizes: the number of matrices, their side
 * buffers: the matrices, the determinants, scratch for one matrix for each worker */
#include "routine.h"

typedef struct {
    int64_t side;
    const element *matrices;
    element *results;
    double *scratch;
} job;

static double eliminate(double *m, int64_t n) {
    double result = 1;
    for (int64_t k = 0; k < n; k++) {
        double *const top = m + k * n, *best = top;
        for (double *row = top + n; row < m + n * n; row += n)
            if (__builtin_fabs(row[k]) > __builtin_fabs(best[k]) || row[k] != row[k]) best = row;
        for (int64_t c = k; c < n && best != top; c++) {
            const double kept = top[c];
            top[c] = best[c], best[c] = kept;
        }
        result *= best == top ? top[k] : -top[k];
        for (double *row = top + n; row < m + n * n; row += n) {
            const double factor = top[k] == 0 ? 0 : row[k] / -top[k];
            int64_t c = k + 1;
            for (; c + TW_HALF <= n; c += TW_HALF)
                TW_AT(vhf64, row + c) = multiply_add_each(TW_AT(vhf64, top + c), factor, TW_AT(vhf64, row + c));
            for (; c < n; c++) row[c] = multiply_add(top[c], factor, row[c]);
        }
    }
    return result;
}

static void task(const void *data, int64_t first, int64_t last, int64_t worker) {
    const job *j = data;
    const int64_t cells = j->side * j->side;
    double *const m = j->scratch + worker * cells;
    for (int64_t item = first; item < last; item++) {
        for (int64_t i = 0; i < cells; i++) m[i] = j->matrices[item * cells + i];
        j->results[item] = (element)eliminate(m, j->side);
    }
}

int64_t TW_ROUTINE(tw_call *call, const int64_t *sizes, void *const *buffers) {
    const job j = {sizes[1], buffers[0], buffers[1], buffers[2]};
    share(call, task, &j, sizes[0], sizes[0] * j.side * j.side * (j.side + 3) / 3);
    return TW_OK;
}
