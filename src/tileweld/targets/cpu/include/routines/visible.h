/* Finds the keys that each row of an attention's bias leaves visible, once for all the layers that add it.
 * sizes: rows, keys
 * buffers: the bias [rows, keys]; for each row three int64: its first key, its end, and 0 if the bias between is 0 */
#include "routine.h"

/* So far below its row's highest, a bias leaves no weight to any score that has a meaning. */
static const float HIDING = 1e30f;

typedef struct {
    int64_t keys;
    const float *bias;
    int64_t *spans;
} job;

static void find(const void *argument, int64_t row, int64_t last, int64_t worker) {
    const job *j = argument;
    (void)worker;
    for (; row < last; row++) {
        const float *bias = j->bias + row * j->keys;
        float peak = -__builtin_inff();
        int64_t first = 0, end = j->keys, adds = 0;
        for (int64_t key = 0; key < end; key++) peak = bias[key] > peak ? bias[key] : peak;
        while (first < end && peak - bias[first] >= HIDING) first++;
        while (first < end && peak - bias[end - 1] >= HIDING) end--;
        for (int64_t key = first; key < end; key++) adds |= bias[key] != 0;
        j->spans[3 * row] = first, j->spans[3 * row + 1] = end, j->spans[3 * row + 2] = adds;
    }
}

int64_t TW_ROUTINE(tw_call *call, const int64_t *sizes, void *const *buffers) {
    share(call, find, &(job){sizes[1], buffers[0], buffers[1]}, sizes[0], sizes[0] * sizes[1]);
    return TW_OK;
}
