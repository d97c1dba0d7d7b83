/* The first k elements of a stable sort along the middle axis of [outer, length, inner]. NaN is the largest.
 * sizes: outer, length, inner, k, descending, the room for candidates (the length, or over k)
 * buffers: the elements, the chosen ones, their indices, scratch for twice the room in entries for each worker
 * The worst of the best k so far is a bar that later elements have to pass. For a small k, one that does is inserted at
 * once. Otherwise they are collected until the room is full, and then sorted and merged in. */
#include "sorting.h"

typedef struct {
    int64_t length, inner, k, descending, room;
    const element *values;
    element *chosen;
    int64_t *indices;
    entry *scratch;
} job;

enum { VECTORS = sizeof(element) < 4 ? 1 : 4, STRETCH = VECTORS * PER_VECTOR, SMALL_K = 32 };

/* True if none of a stretch of elements can pass the bar. With a NaN it is false, and the keys decide. */
TW_INLINE int all_fail(const element *x, element bar, int descending) {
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

/* From i on, the first element that may pass the bar, or the length. */
TW_INLINE int64_t next_candidate(const job *j, const element *x, int64_t i, element bar, int descending) {
    const int64_t length = j->length, step = j->inner;
    if (step == 1)
        while (i + STRETCH <= length && all_fail(x + i, bar, descending)) i += STRETCH;
#ifdef __SSE2__
    typedef element few TW_VECTOR(16);
    typedef char bytes TW_VECTOR(16);
    enum { FEW = 16 / sizeof(element) };
    for (const few bars = (few){0} + bar; step == 1 && i + 4 * FEW <= length; i += 4 * FEW) {
        uint64_t fail = 0; /* a bit for each byte. Counting them spares a branch that cannot be predicted. */
#pragma GCC unroll 4
        for (int v = 0; v < 4; v++) {
            const few some = TW_AT(few, x + i + v * FEW);
            const bytes signs = descending ? (bytes)(some <= bars) : (bytes)(some >= bars);
            fail |= (uint64_t)__builtin_ia32_pmovmskb128(signs) << 16 * v;
        }
        if (~fail) return i + __builtin_ctzll(~fail) / (int)sizeof(element);
    }
#endif
    while (i < length && (descending ? x[i * step] <= bar : x[i * step] >= bar)) i++;
    return i;
}

TW_INLINE void choose(const job *j, const element *x, entry *best, int descending) {
    const int64_t length = j->length, step = j->inner, room = j->room, k = j->k;
    const uint64_t flip = descending ? KEY_BITS : 0;
    entry *const spare = best + room;
    for (int64_t i = 0; i < k; i++) best[i] = (entry){key_of(x[i * step]) ^ flip, i};
    if (k > 1) sort_entries(best, spare, k);
    for (int64_t i = k, count = k; i < length; i++) {
        if ((i = next_candidate(j, x, i, x[best[k - 1].index * step], descending)) < length) {
            const entry next = {key_of(x[i * step]) ^ flip, i};
            if (next.key < best[k - 1].key) {
                int64_t at = k <= SMALL_K ? k - 1 : count++;
                for (; k <= SMALL_K && at && next.key < best[at - 1].key; at--) best[at] = best[at - 1];
                best[at] = next;
            }
        }
        if (count > k && (count == room || i >= length - 1)) {
            sort_entries(best + k, spare, count - k);
            merge(best, spare, k, count);
            tw_copy(best, spare, (count = k) * (int64_t)sizeof(entry));
        }
    }
}

static void task(const void *data, int64_t first, int64_t last, int64_t worker) {
    const job *j = data;
    entry *const best = j->scratch + worker * 2 * j->room;
    for (int64_t row = first; row < last; row++) {
        const int64_t outer = row / j->inner, column = row % j->inner;
        const element *const x = j->values + outer * j->length * j->inner + column;
        if (j->descending) choose(j, x, best, 1);
        else choose(j, x, best, 0);
        for (int64_t i = 0, at = outer * j->k * j->inner + column; i < j->k; i++, at += j->inner)
            j->chosen[at] = x[best[i].index * j->inner], j->indices[at] = best[i].index;
    }
}

int64_t TW_ROUTINE(tw_call *call, const int64_t *sizes, void *const *buffers) {
    const job j = {sizes[1], sizes[2], sizes[3], sizes[4], sizes[5], buffers[0], buffers[1], buffers[2], buffers[3]};
    if (j.k) share(call, task, &j, sizes[0] * j.inner, sizes[0] * j.inner * j.length);
    return TW_OK;
}
