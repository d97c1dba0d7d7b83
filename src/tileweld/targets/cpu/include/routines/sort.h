/* The first k elements of a stable sort along the middle axis of [outer, length, inner]. NaN is the largest.
 * sizes: outer, length, inner, k, descending, the room for candidates (the length, or over k)
 * buffers: the elements, the chosen ones, their indices, scratch for twice the room in entries for each worker
 * Whenever the room is full, the best k stay, and the worst of those is the bar that later elements have to pass. */
#include "sorting.h"

typedef struct {
    int64_t length, inner, k, descending, room;
    const element *values;
    element *chosen;
    int64_t *indices;
    entry *scratch;
} job;

enum { VECTORS = sizeof(element) < 4 ? 1 : 4, STRETCH = VECTORS * PER_VECTOR };

/* True if none of a stretch of elements can pass the bar. With a NaN it is false, and the keys decide. */
TW_INLINE int all_fail(const element *x, element bar, int64_t descending) {
    const elements bars = (elements){0} + bar;
    vhu64 fail = ~(vhu64){0};
#pragma GCC unroll 4
    for (int v = 0; v < VECTORS; v++) {
        const elements some = TW_AT(elements, x + v * PER_VECTOR);
        fail &= descending ? (vhu64)(some <= bars) : (vhu64)(some >= bars);
    }
    uint64_t all = UINT64_MAX;
#pragma GCC unroll 8
    for (int lane = 0; lane < TW_HALF; lane++) all &= fail[lane];
    return all == UINT64_MAX;
}

static void choose(const job *j, const element *x, entry *best) {
    const int64_t length = j->length, step = j->inner, room = j->room, descending = j->descending;
    const uint64_t flip = descending ? KEY_BITS : 0;
    int64_t count = 0, i = 0;
    for (; i < room; i++) best[count++] = (entry){key_of(x[i * step]) ^ flip, i};
    for (sort_entries(best, best + room, count); i < length; sort_entries(best, best + room, count)) {
        const entry bar = best[(count = j->k) - 1];
        while (i < length && count < room) {
            if (step == 1)
                while (i + STRETCH <= length && all_fail(x + i, x[bar.index], descending)) i += STRETCH;
            for (const int64_t end = tw_least(i + STRETCH, length); i < end && count < room; i++) {
                best[count] = (entry){key_of(x[i * step]) ^ flip, i};
                count += best[count].key < bar.key;
            }
        }
    }
}

static void task(const void *data, int64_t first, int64_t last, int64_t worker) {
    const job *j = data;
    entry *const best = j->scratch + worker * 2 * j->room;
    for (int64_t row = first; row < last; row++) {
        const int64_t outer = row / j->inner, column = row % j->inner;
        const element *const x = j->values + outer * j->length * j->inner + column;
        choose(j, x, best);
        for (int64_t i = 0, at = outer * j->k * j->inner + column; i < j->k; i++, at += j->inner)
            j->chosen[at] = x[best[i].index * j->inner], j->indices[at] = best[i].index;
    }
}

int64_t TW_ROUTINE(tw_call *call, const int64_t *sizes, void *const *buffers) {
    const job j = {sizes[1], sizes[2], sizes[3], sizes[4], sizes[5], buffers[0], buffers[1], buffers[2], buffers[3]};
    if (j.k) share(call, task, &j, sizes[0] * j.inner, sizes[0] * j.inner * j.length);
    return TW_OK;
}
