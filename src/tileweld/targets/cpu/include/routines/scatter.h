/* A copy of the data, with runs of updates combined into it in their order.
 * The runs are arranged in a grid. A run's place is a sum of multiples of its position there, and of its indices.
 * sizes: elements of data, how to combine, length of a run, indices for each run, rank of the grid, whether negative
 *        indices count from the end, then an extent and a step for each index, and for each axis of the grid
 * buffers: the data, the indices, the updates, the result
 * fault: an index is out of range. */
#include "routine.h"

typedef struct {
    int64_t extent, step;
} dimension;

TW_INLINE int64_t scatter(tw_call *call, int how, int64_t run, int64_t depth, const int64_t *sizes,
                          void *const *buffers) {
    const dimension *indexed = (const dimension *)(sizes + 6), *grid = indexed + depth, last = grid[sizes[4] - 1];
    const int64_t *indices = buffers[1];
    const element *updates = buffers[2];
    element *const result = buffers[3];
    const int64_t lowest = -sizes[5];
    int64_t rows = last.extent != 0;
    for (int64_t axis = 0; axis < sizes[4] - 1; axis++) rows *= grid[axis].extent;
    for (int64_t row = 0; row < rows; row++) {
        int64_t start = 0;
        for (int64_t axis = sizes[4] - 2, rest = row; axis >= 0; rest /= grid[axis--].extent)
            start += rest % grid[axis].extent * grid[axis].step;
        for (int64_t i = 0; i < last.extent; i++, updates += run) {
            int64_t at = start + i * last.step;
            for (int64_t k = 0; k < depth; k++) {
                const int64_t index = *indices++, extent = indexed[k].extent;
                if (index < lowest * extent || index >= extent) return tw_fail(call, TW_FIRST_FAULT, index, extent);
                at += (index < 0 ? index + extent : index) * indexed[k].step;
            }
            int64_t done = 0;
            if (how == REPLACE && run > 16) tw_copy(result + at, updates, (done = run) * (int64_t)sizeof(element));
            for (; how == SUM && done + PER_VECTOR <= run; done += PER_VECTOR)
                TW_AT(elements, result + at + done) += TW_AT(elements, updates + done);
            for (; done < run; done++) result[at + done] = (element)combine(how, result[at + done], updates[done]);
        }
    }
    return TW_OK;
}

TW_INLINE int64_t scatter_by(tw_call *call, int how, const int64_t *sizes, void *const *buffers) {
    if (sizes[2] == 1 && sizes[3] == 1) return scatter(call, how, 1, 1, sizes, buffers);
    return scatter(call, how, sizes[2], sizes[3], sizes, buffers);
}

int64_t TW_ROUTINE(tw_call *call, const int64_t *sizes, void *const *buffers) {
    tw_copy(buffers[3], buffers[0], sizes[0] * (int64_t)sizeof(element));
    if (sizes[1] == REPLACE) return scatter_by(call, REPLACE, sizes, buffers);
    if (sizes[1] == SUM) return scatter_by(call, SUM, sizes, buffers);
    return scatter(call, (int)sizes[1], sizes[2], sizes[3], sizes, buffers);
}
