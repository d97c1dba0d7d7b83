/* For each value, the number of elements of its sorted row that are no larger; or, from the left, that are smaller.
 * sizes: rows, elements in each, values for each, whether from the left, whether NaN counts as the largest number
 * buffers: the rows, the values, the numbers */
#include "routine.h"

typedef struct {
    int64_t length, each, left, nan_last;
    const element *rows, *values;
    int64_t *numbers;
} job;

static void task(const void *data, int64_t first, int64_t last, int64_t worker) {
    (void)worker;
    const job *j = data;
    for (int64_t i = first; i < last; i++) {
        const element *const row = j->rows + i / j->each * j->length;
        int64_t low = 0, high = j->length;
        while (low < high) {
            const int64_t middle = (low + high) / 2;
            const element value = j->values[i], other = row[middle];
            const int is_nan = j->nan_last && other != other;
            if (j->left ? value <= other || is_nan : value < other || (is_nan && value == value)) high = middle;
            else low = middle + 1;
        }
        j->numbers[i] = low;
    }
}

int64_t TW_ROUTINE(tw_call *call, const int64_t *sizes, void *const *buffers) {
    const job j = {sizes[1], sizes[2], sizes[3], sizes[4], buffers[0], buffers[1], buffers[2]};
    share(call, task, &j, sizes[0] * j.each, sizes[0] * j.each);
    return TW_OK;
}
