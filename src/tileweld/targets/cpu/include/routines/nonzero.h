/* The indices of a mask's true elements, in row-major order.
 * sizes: their count, the rank (at least 1), the shape
 * buffers: the mask, the indices as [rank, count] */
#include "routine.h"

int64_t TW_ROUTINE(tw_call *call, const int64_t *sizes, void *const *buffers) {
    (void)call;
    const int64_t count = sizes[0], rank = sizes[1], *const shape = sizes + 2, width = shape[rank - 1];
    const element *mask = buffers[0];
    int64_t *const indices = buffers[1], *const columns = indices + (rank - 1) * count, rows = 1;
    for (int64_t axis = 0; axis < rank - 1; axis++) rows *= shape[axis];
    for (int64_t row = 0, found = 0; row < rows && found < count; row++, mask += width) {
        const int64_t start = found;
        for (int64_t i = 0; i < width;) {
            while (i + 8 <= width && !TW_AT(uint64_t, mask + i)) i += 8;
            for (const int64_t end = tw_least(i + 8, width); i < end; i++)
                if (found < count) columns[found] = i, found += mask[i] != 0;
        }
        for (int64_t axis = rank - 2, rest = row; axis >= 0 && found > start; rest /= shape[axis--]) {
            const int64_t index = rest % shape[axis];
            for (int64_t i = start; i < found; i++) indices[axis * count + i] = index;
        }
    }
    return TW_OK;
}
