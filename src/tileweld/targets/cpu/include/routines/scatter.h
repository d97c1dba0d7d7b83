/* A copy of the data, with runs of updates combined into it in their order.
 * The runs are arranged in a grid. A run's place is a sum of multiples of its position there, and of its indices.
 * If the grid's first axis has a step, runs at different positions on it must not meet.
 * sizes: elements of data, how to combine, length of a run, indices for each run, rank of the grid, whether negative
 *        indices count from the end, then an extent and a step for each index, and for each axis of the grid
 * buffers: the data, the indices, the updates, the result (which may be the data)
 * fault: an index is out of range. */
#include "routine.h"

typedef struct {
    int64_t extent, step;
} dimension;

typedef struct {
    int64_t elements, how, run, depth, rank, wraps;
    const dimension *indexed, *grid;
    int64_t rows; /* of the grid, in each item */
    const element *data, *updates;
    const int64_t *indices;
    element *result;
    int *failed;
} job;

enum { COPIED_AT_ONCE = (1 << 16) / sizeof(element) };

/* Stops at the first index that is out of range, and gives its address. */
TW_INLINE const int64_t *scatter(const job *j, int how, int64_t run, int64_t depth, int64_t first, int64_t end) {
    const dimension *const indexed = j->indexed, *const grid = j->grid, last = grid[j->rank - 1];
    const int64_t *indices = j->indices + first * last.extent * depth, lowest = -j->wraps;
    const element *updates = j->updates + first * last.extent * run;
    element *const result = j->result;
    for (int64_t row = first; row < end; row++) {
        int64_t start = 0;
        for (int64_t axis = j->rank - 2, rest = row; axis >= 0; rest /= grid[axis--].extent)
            start += rest % grid[axis].extent * grid[axis].step;
        for (int64_t i = 0; i < last.extent; i++, updates += run) {
            int64_t at = start + i * last.step;
            for (int64_t k = 0; k < depth; k++, indices++) {
                const int64_t index = *indices, extent = indexed[k].extent;
                if (index < lowest * extent || index >= extent) return indices;
                at += (index < 0 ? index + extent : index) * indexed[k].step;
            }
            int64_t done = 0;
            if (how == REPLACE && run > 16) tw_copy(result + at, updates, (done = run) * (int64_t)sizeof(element));
            for (; how == SUM && done + PER_VECTOR <= run; done += PER_VECTOR)
                TW_AT(elements, result + at + done) += TW_AT(elements, updates + done);
            for (; done < run; done++) result[at + done] = (element)combine(how, result[at + done], updates[done]);
        }
    }
    return 0;
}

TW_INLINE const int64_t *scatter_by(const job *j, int how, int64_t first, int64_t end) {
    if (j->run == 1 && j->depth == 1) return scatter(j, how, 1, 1, first, end);
    return scatter(j, how, j->run, j->depth, first, end);
}

TW_OUTLINE const int64_t *scatter_rows(const job *j, int64_t first, int64_t end) {
    if (j->how == REPLACE) return scatter_by(j, REPLACE, first, end);
    if (j->how == SUM) return scatter_by(j, SUM, first, end);
    return scatter(j, (int)j->how, j->run, j->depth, first, end);
}

static void copy_task(const void *data, int64_t first, int64_t last, int64_t worker) {
    (void)worker;
    const job *j = data;
    const int64_t start = first * COPIED_AT_ONCE, end = tw_least(last * COPIED_AT_ONCE, j->elements);
    tw_copy(j->result + start, j->data + start, (end - start) * (int64_t)sizeof(element));
}

static void scatter_task(const void *data, int64_t first, int64_t last, int64_t worker) {
    (void)worker;
    const job *j = data;
    if (scatter_rows(j, first * j->rows, last * j->rows)) __atomic_store_n(j->failed, 1, __ATOMIC_RELAXED);
}

int64_t TW_ROUTINE(tw_call *call, const int64_t *sizes, void *const *buffers) {
    const dimension *const indexed = (const dimension *)(sizes + 6), *const grid = indexed + sizes[3];
    const int64_t rank = sizes[4], items = rank > 1 && grid->step ? grid->extent : 1, width = grid[rank - 1].extent;
    int64_t rows = width != 0;
    for (int64_t axis = 0; axis < rank - 1; axis++) rows *= grid[axis].extent;
    int failed = 0;
    const job j = {sizes[0], sizes[1], sizes[2], sizes[3], rank, sizes[5], indexed, grid, tw_floor_div(rows, items),
                   buffers[0], buffers[2], buffers[1], buffers[3], &failed};
    if (j.result != j.data) share(call, copy_task, &j, (j.elements + COPIED_AT_ONCE - 1) / COPIED_AT_ONCE, j.elements / 4);
    share(call, scatter_task, &j, items, rows * width * j.run);
    if (!failed) return TW_OK;
    const int64_t *const bad = scatter_rows(&j, 0, rows); /* the first one, whichever a thread met */
    return tw_fail(call, TW_FIRST_FAULT, bad ? *bad : 0, bad ? indexed[(bad - j.indices) % j.depth].extent : 0);
}
