/* A stable sort of keys that carry an index. */
#include "routine.h"

typedef struct {
    uint64_t key;
    int64_t index;
} entry;

enum { RUN = 8, WORTH_COUNTING = 64 * sizeof(element) };

static const uint64_t KEY_BITS = UINT64_MAX >> (64 - 8 * sizeof(element));

/* Keys are in the order of their elements. The zeros are equal, and so are all NaNs, which come last. */
TW_INLINE uint64_t key_of(element x) {
    const uint64_t sign = KEY_BITS / 2 + 1;
    if ((element)0.5 == 0) return ((uint64_t)x & KEY_BITS) ^ ((element)-1 < 1 ? sign : 0);
    if (is_nan(x)) return KEY_BITS;
    if (x == 0) return sign;
    const uint64_t bits = sizeof x == 4 ? (union { float x; uint32_t bits; }){x}.bits
                                        : (union { double x; uint64_t bits; }){x}.bits;
    return bits ^ (bits & sign ? KEY_BITS : sign);
}

static void merge(const entry *from, entry *to, int64_t middle, int64_t end) {
    int64_t left = 0, right = middle;
    while (left < middle && right < end) {
        const int64_t from_right = from[right].key < from[left].key;
        *to++ = from[from_right ? right : left];
        right += from_right, left += 1 - from_right;
    }
    while (left < middle) *to++ = from[left++];
    while (right < end) *to++ = from[right++];
}

/* Says whether the entries differ in that byte. If not, nothing is written. */
static int sort_by_byte(const entry *from, entry *to, int64_t count, int shift) {
    int64_t places[256];
    for (int digit = 0; digit < 256; digit++) places[digit] = 0;
    for (int64_t i = 0; i < count; i++) places[from[i].key >> shift & 255]++;
    if (places[from->key >> shift & 255] == count) return 0;
    for (int64_t digit = 0, end = 0; digit < 256; digit++) end += places[digit], places[digit] = end - places[digit];
    for (int64_t i = 0; i < count; i++) to[places[from[i].key >> shift & 255]++] = from[i];
    return 1;
}

/* `spare` has room for as many entries. */
static void sort_entries(entry *entries, entry *spare, int64_t count) {
    entry *from = entries, *to = spare, *other;
    if (count >= WORTH_COUNTING) {
        for (int shift = 0; shift < 8 * (int)sizeof(element); shift += 8)
            if (sort_by_byte(from, to, count, shift)) other = from, from = to, to = other;
    } else {
        for (int64_t i = 1; i < count; i++) {
            const entry moving = from[i];
            int64_t at = i;
            for (; at % RUN && moving.key < from[at - 1].key; at--) from[at] = from[at - 1];
            from[at] = moving;
        }
        for (int64_t run = RUN; run < count; run *= 2, other = from, from = to, to = other)
            for (int64_t at = 0; at < count; at += 2 * run)
                merge(from + at, to + at, tw_least(run, count - at), tw_least(2 * run, count - at));
    }
    if (from != entries) tw_copy(entries, from, count * (int64_t)sizeof(entry));
}
