/* Writes new rows into a state's buffer, [sequences, outer, rows / block, inner, block], and touches no earlier one.
 * sizes: sequences, outer, new rows, inner, the rows that the buffer has room for, block, the row up to which zeros
 *   follow, whether there are spans, the old rows, the row that no span may end beyond
 * buffers: the new rows [sequences, outer, new rows, inner], [each sequence's int32 first row and count,] the state
 * With no spans, the new rows follow the old ones. The one fault is a span that does not fit. */
#include "routine.h"

typedef element __attribute__((may_alias)) bits;

typedef struct {
    int64_t outer, added, inner, room, block, zeros_end, start;
    const int32_t *starts, *counts;
    const bits *new;
    bits *state;
} job;

static void append(const void *argument, int64_t first, int64_t last, int64_t worker) {
    const job j = *(const job *)argument;
    (void)worker;
    for (int64_t item = first; item < last; item++) {
        const int64_t start = j.starts ? j.starts[item / j.outer] : j.start;
        const int64_t end = start + (j.starts ? j.counts[item / j.outer] : j.added);
        const bits *from = j.new + item * j.added * j.inner;
        bits *const state = j.state + item * j.room * j.inner;
        if (j.block == 1) {
            tw_copy(state + start * j.inner, from, (end - start) * j.inner * (int64_t)sizeof(bits));
            for (int64_t i = end * j.inner; i < j.zeros_end * j.inner; i++) state[i] = 0;
            continue;
        }
        for (int64_t row = start; row < tw_most(end, j.zeros_end); row++) {
            bits *const to = state + (row - row % j.block) * j.inner + row % j.block;
            if (row < end) for (int64_t i = 0; i < j.inner; i++) to[i * j.block] = *from++;
            else for (int64_t i = 0; i < j.inner; i++) to[i * j.block] = 0;
        }
    }
}

int64_t TW_ROUTINE(tw_call *call, const int64_t *sizes, void *const *buffers) {
    const int64_t items = sizes[0] * sizes[1], has_spans = sizes[7];
    job j = {sizes[1], sizes[2], sizes[3], sizes[4], sizes[5], sizes[6], sizes[8], 0, 0, buffers[0], buffers[1]};
    if (has_spans) j.starts = buffers[1], j.counts = buffers[2], j.state = buffers[3];
    for (int64_t i = 0; has_spans && i < sizes[0]; i++) {
        const int64_t start = j.starts[i], count = j.counts[i];
        if (start < 0 || start > j.start || count < 0 || count > j.added || start + count > sizes[9])
            return tw_fail(call, TW_FIRST_FAULT, i, 0);
    }
    if (j.inner) share(call, append, &j, items, items * j.added * j.inner);
    return TW_OK;
}
