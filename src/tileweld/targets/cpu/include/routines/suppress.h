/* Non-maximum suppression. For each image and class, boxes are taken in the order of their scores, unless their
 * intersection with one that was taken is above a share of their union.
 * sizes: images, classes, boxes, the most to take, whether scores have to exceed a floor
 * buffers: [images, boxes, 4] two opposite corners, [images, classes, boxes] scores, the share, the floor,
 *          the number taken, [images * classes * most, 3] their images, classes and boxes,
 *          scratch for a count for each image and class, and for twice the boxes in entries for each worker
 * fault: the share is not between 0 and 1 */
#include "sorting.h"

typedef struct {
    float left, top, right, bottom;
} box;

typedef struct {
    int64_t classes, boxes, most, has_floor;
    const box *corners;
    const float *scores;
    float share, floor;
    int64_t *taken, *counts;
    entry *scratch;
} job;

_Static_assert(sizeof(box) <= sizeof(entry), "the boxes that are taken lie in the sort's spare entries");

TW_INLINE float least(float a, float b) { return a < b ? a : b; }
TW_INLINE float most(float a, float b) { return a > b ? a : b; }

TW_INLINE int overlap(box a, box b, float share) {
    const float width = least(a.right, b.right) - most(a.left, b.left);
    const float height = least(a.bottom, b.bottom) - most(a.top, b.top);
    if (!(least(width, height) > 0)) return 0;
    /* Each area is rounded, so that a fused multiply-add cannot tip a ratio that is exactly the share. */
    volatile float both = width * height;
    volatile float first = (a.right - a.left) * (a.bottom - a.top), second = (b.right - b.left) * (b.bottom - b.top);
    return both / (first + second - both) > share;
}

static void task(const void *data, int64_t first, int64_t last, int64_t worker) {
    const job *j = data;
    entry *const order = j->scratch + worker * 2 * j->boxes;
    void *const kept = order + j->boxes;
    for (int64_t item = first; item < last; item++) {
        const float *const scores = j->scores + item * j->boxes;
        int64_t candidates = 0, count = 0, *taken = j->taken + item * j->most * 3;
        for (int64_t i = 0; i < j->boxes; i++)
            if (!j->has_floor || scores[i] > j->floor) order[candidates++] = (entry){key_of(scores[i]) ^ KEY_BITS, i};
        sort_entries(order, kept, candidates);
        for (int64_t i = 0; i < candidates && count < j->most; i++) {
            const box given = j->corners[item / j->classes * j->boxes + order[i].index];
            const box next = {least(given.left, given.right), least(given.top, given.bottom),
                              most(given.left, given.right), most(given.top, given.bottom)};
            int64_t other = 0;
            while (other < count && !overlap(next, TW_AT(box, (box *)kept + other), j->share)) other++;
            if (other < count) continue;
            TW_AT(box, (box *)kept + count++) = next;
            *taken++ = item / j->classes, *taken++ = item % j->classes, *taken++ = order[i].index;
        }
        j->counts[item] = count;
    }
}

int64_t TW_ROUTINE(tw_call *call, const int64_t *sizes, void *const *buffers) {
    const job j = {sizes[1], sizes[2], sizes[3], sizes[4], buffers[0], buffers[1],
                   *(const float *)buffers[2], *(const float *)buffers[3], buffers[5], buffers[6], buffers[7]};
    if (!(j.share >= 0 && j.share <= 1)) return TW_FIRST_FAULT;
    const int64_t items = j.most ? sizes[0] * j.classes : 0;
    share(call, task, &j, items, items * j.boxes);
    int64_t numbers = 0;
    for (int64_t item = 0; item < items; item++)
        for (int64_t i = 0; i < j.counts[item] * 3; i++) j.taken[numbers++] = j.taken[item * j.most * 3 + i];
    *(int64_t *)buffers[4] = numbers / 3;
    return TW_OK;
}
