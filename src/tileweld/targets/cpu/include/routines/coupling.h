/* The probabilities of classes from those of their pairs: the second method of Wu, Lin and Weng, "Probability
 * Estimates for Multi-class Classification by Pairwise Coupling". It minimises p'Qp where p sums to 1.
 * sizes: rows, classes
 * buffers: for each row and each pair a < b, the chance that a beats b; the probabilities;
 *          scratch for classes + 2 vectors for each worker */
#include "routine.h"

/* It stops where LIBSVM does, well short of the minimum, since the result has to be that of the trained model. */
enum { MOST_SWEEPS = 100 };
static const double TOLERANCE = 0.005;

typedef struct {
    int64_t classes;
    const element *chances;
    element *results;
    double *scratch;
} job;

static double dot(const double *a, const double *b, int64_t n) {
    double sum = 0;
    for (int64_t i = 0; i < n; i++) sum += a[i] * b[i];
    return sum;
}

static void minimise(const double *q, double *p, double *slope, int64_t n) {
    for (int sweep = 0; sweep < MOST_SWEEPS; sweep++) {
        for (int64_t a = 0; a < n; a++) slope[a] = dot(q + a * n, p, n);
        const double level = dot(p, slope, n);
        int64_t settled = 0; /* at the minimum, the slope is the same along every class */
        for (int64_t a = 0; a < n; a++) settled += !(__builtin_fabs(slope[a] - level) >= TOLERANCE / n);
        if (settled == n) return;
        for (int64_t a = 0; a < n; a++) {
            const double step = (dot(p, slope, n) - slope[a]) / q[a * n + a], shrink = 1 / (1 + step);
            p[a] += step;
            for (int64_t b = 0; b < n; b++) p[b] *= shrink, slope[b] = (slope[b] + step * q[a * n + b]) * shrink;
        }
    }
}

static void task(const void *data, int64_t first, int64_t last, int64_t worker) {
    const job *j = data;
    const int64_t n = j->classes;
    double *const q = j->scratch + worker * (n + 2) * n, *const p = q + n * n;
    const element *chance = j->chances + first * (n * (n - 1) / 2);
    for (int64_t row = first; row < last; row++) {
        for (int64_t a = 0; a < n; a++) q[a * n + a] = 0, p[a] = 1.0 / n;
        for (int64_t a = 0; a < n; a++)
            for (int64_t b = a + 1; b < n; b++) {
                const double wins = *chance++, loses = 1 - wins;
                q[a * n + a] += loses * loses, q[b * n + b] += wins * wins;
                q[a * n + b] = q[b * n + a] = -wins * loses;
            }
        minimise(q, p, p + n, n);
        for (int64_t a = 0; a < n; a++) j->results[row * n + a] = (element)p[a];
    }
}

int64_t TW_ROUTINE(tw_call *call, const int64_t *sizes, void *const *buffers) {
    const job j = {sizes[1], buffers[0], buffers[1], buffers[2]};
    share(call, task, &j, sizes[0], sizes[0] * j.classes * j.classes * 8);
    return TW_OK;
}
