/* Attention over caches of TW_TYPE, with a running maximum and sum. It reads only the keys that some row can see, and
 * each head of the caches once for all the queries of its group.
 * sizes: batch, cached heads, queries, group, the keys' width, the values' width, keys; each cache's room in rows; the
 *   keys' block, 1 or KEY_BLOCK; the steps of the spans along batch, head and query; whether NaN weights are 0
 * buffers: scaled queries [batch, cached heads, queries, group, width], keys and values as `append.h` keeps them, spans
 *   as `visible.h` gives them, the bias of their rows, the scores' cap or 0; the result [batch, queries, heads, width],
 *   and scratch for the parts of few queries
 * The keys are divided by their number alone, so no result depends on the threads. */
#include "../vector.h"

#include "routine.h"

/* passes/attention.py has these too. */
enum { KEY_BLOCK = 16, MOST_WIDTH = 256, FEW_QUERIES = 4, MOST_PARTS = 32, PART_EXTRA = 32 };
enum {
    ROWS = 6, /* of a register tile, by VECTORS */
    VECTORS = TW_LANES == 8 ? 2 : 4,
    COLUMNS = VECTORS * TW_LANES,
    TALL = 8 * ROWS, /* rows that go through the keys together */
    KEYS = 128,      /* between two updates of a maximum */
    LEAST_PART = 2 * KEYS,
    LINE = 64,
};

#define UNROLLED _Pragma("GCC unroll 8")
#define load TW_JOIN(tw_load_, TW_TYPE)
#define store TW_JOIN(tw_store_, TW_TYPE)
#define load_columns TW_JOIN(tw_load_columns4_, TW_TYPE)
#define HIDDEN tw_splat_f32(-__builtin_inff())

typedef struct {
    int64_t batch, heads, queries, group, depth, width, keys, key_room, value_room, key_block, span_steps[3], clears;
    int64_t blocks, parts, part_keys;
    const float *q;
    const element *k, *v;
    const int64_t *spans;
    const float *bias;
    float cap, *y, *partial;
} job;

typedef struct {
    int64_t first, end;
    const float *bias;
    float peak;
    vf32 sum;
} row;

/* c[rows, COLUMNS] (+)= a[rows, k] @ b, whose rows are `b_k` apart and their vectors `b_vector`. */
typedef struct {
    int64_t k, a_row, b_k, b_vector, c_row, adds;
    const element *b;
    uintptr_t ahead, ahead_step; /* it prefetches as many lines as it reads */
} product;

TW_INLINE void multiply(const int rows, const product *p, const float *a, float *c) {
    const int64_t a_row = p->a_row, b_k = p->b_k, b_vector = TW_LANES == KEY_BLOCK ? p->b_vector : TW_LANES;
    const element *b = p->b;
    const uintptr_t ahead_step = p->ahead_step;
    uintptr_t ahead = p->ahead;
    vf32 sums[ROWS][VECTORS];
    UNROLLED for (int i = 0; i < rows; i++) UNROLLED for (int v = 0; v < VECTORS; v++) sums[i][v] = (vf32){0};
    for (const float *end = a + p->k; a < end; a++, b += b_k, ahead += ahead_step) {
        vf32 y[VECTORS];
        UNROLLED for (unsigned line = 0; line < COLUMNS * sizeof(element); line += LINE)
            __builtin_prefetch((const void *)(ahead + line));
        UNROLLED for (int v = 0; v < VECTORS; v++) y[v] = load(b + v * b_vector);
        UNROLLED for (int i = 0; i < rows; i++)
            UNROLLED for (int v = 0; v < VECTORS; v++) sums[i][v] = tw_fma(y[v], a[i * a_row], sums[i][v]);
    }
    const int64_t c_row = p->c_row, adds = p->adds;
    UNROLLED for (int i = 0; i < rows; i++, c += c_row) {
        if (adds) UNROLLED for (int v = 0; v < VECTORS; v++) sums[i][v] += tw_load_f32(c + v * TW_LANES);
        UNROLLED for (int v = 0; v < VECTORS; v++) tw_store_f32(c + v * TW_LANES, sums[i][v]);
    }
}

#define DEFINE_TILE(rows) \
    static void tile##rows(const product *p, const float *a, float *c) { multiply(rows, p, a, c); }
DEFINE_TILE(1)
DEFINE_TILE(2)
DEFINE_TILE(3)
DEFINE_TILE(4)
DEFINE_TILE(5)
DEFINE_TILE(6)
static __typeof__(tile1) *const tiles[ROWS] = {tile1, tile2, tile3, tile4, tile5, tile6};

/* Up to COLUMNS keys that lie as rows, in the blocks of a cache that has those. */
TW_OUTLINE void block_keys(const element *from, int64_t count, int64_t depth, element *to) {
    for (int64_t key = 0; key < COLUMNS; key += TW_LANES, from += TW_LANES * depth) {
        element *const first = to + (key - key % KEY_BLOCK) * depth + key % KEY_BLOCK;
        int64_t d = 0;
        for (vf32 columns[4]; key + TW_LANES <= count && d + 4 <= depth; d += 4) {
            load_columns(from + d, depth, columns);
            UNROLLED for (int i = 0; i < 4; i++) store(first + (d + i) * KEY_BLOCK, columns[i]);
        }
        for (; d < depth; d++)
            for (int l = 0; l < TW_LANES; l++) first[d * KEY_BLOCK + l] = key + l < count ? from[l * depth + d] : 0;
    }
}

/* Caps, biases and hides a row's scores for the keys [from, to), which are whole vectors. */
TW_OUTLINE void adjust(const row *r, float cap, float *scores, int64_t from, int64_t to) {
    for (int64_t key = from; key < to; key += TW_LANES, scores += TW_LANES) {
        vf32 x = tw_load_f32(scores);
        if (cap) x = tw_tanh_f32(x) * cap;
        if (r->bias && key < r->end) {
            const vf32 bias = tw_load_part_f32(r->bias + key, tw_clamp_count(r->end - key));
            x = tw_select_f32(tw_eq_f32(bias, HIDDEN), HIDDEN, x + bias);
        }
        const vbool is_seen = tw_lanes_below(r->end - key) & ~tw_lanes_below(r->first - key);
        tw_store_f32(scores, tw_select_f32(is_seen, x, HIDDEN));
    }
}

/* Turns scores into weights under the row's new maximum, and scales its sums so far to that. A NaN ends up in `sum`. */
TW_INLINE void weigh(row *r, float *scores, int64_t count, float *totals, int64_t width) {
    vf32 peak = tw_splat_f32(r->peak), sum = r->sum;
    for (int64_t i = 0; i < count; i += TW_LANES) peak = tw_above_f32(tw_load_f32(scores + i), peak);
    if (tw_any(tw_lt_f32(tw_splat_f32(r->peak), peak))) {
        peak = tw_fold_max_f32(peak);
        const vf32 factor = tw_exp_nonpositive_f32(r->peak - peak);
        for (int64_t i = 0; i < width; i += TW_LANES) tw_store_f32(totals + i, tw_load_f32(totals + i) * factor);
        sum *= factor, r->peak = peak[0];
    }
    for (int64_t i = 0; i < count; i += TW_LANES) {
        const vf32 weights = tw_exp_nonpositive_f32(tw_load_f32(scores + i) - peak);
        tw_store_f32(scores + i, weights), sum += weights;
    }
    r->sum = sum;
}

static inline int64_t whole(int64_t count, int64_t step) { return (count + step - 1) / step * step; }

/* A part is a row's maximum and sum, and from KEY_BLOCK on its totals. */
static inline float *part_of(const job *j, int64_t head, int64_t number, int64_t part) {
    const int64_t each = (j->width + PART_EXTRA) / KEY_BLOCK * KEY_BLOCK;
    return j->partial + ((head * j->parts + part) * j->queries * j->group + number) * each;
}

/* `head` counts through the batch, and `number` through the queries of its group. */
static void finish(const job *j, int64_t head, int64_t number, const float *totals, float sum) {
    const int64_t token = head / j->heads * j->queries + number / j->group;
    float *const y = j->y + ((token * j->heads + head % j->heads) * j->group + number % j->group) * j->width;
    const int is_cleared = j->clears && !(sum > 0);
    for (int64_t i = 0; i < j->width; i += TW_LANES) {
        const vf32 mean = is_cleared ? (vf32){0} : tw_load_f32(totals + i) / sum;
        if (i + TW_LANES <= j->width) tw_store_f32(y + i, mean);
        else tw_store_part_f32(y + i, mean, j->width - i);
    }
}

static void attend(const job *j, int64_t head, int64_t block, int64_t part) {
    _Alignas(LINE) float scores[TALL * KEYS], totals[TALL * MOST_WIDTH];
    _Alignas(LINE) element copied[COLUMNS * MOST_WIDTH];
    row rows[TALL];
    struct { int64_t first, end; } seen[TALL / ROWS]; /* by the rows of each register tile */
    const int64_t all = j->queries * j->group, top = block * TALL, count = tw_least(TALL, all - top);
    const int64_t depth = j->depth, width = j->width, padded = whole(width, COLUMNS);
    const int64_t stacked = (count + ROWS - 1) / ROWS, height = (count + stacked - 1) / stacked;
    const int64_t part_start = part * j->part_keys, part_end = tw_least(part_start + j->part_keys, j->keys);
    int64_t first = part_end, end = part_start;
    for (int64_t i = 0, query = top / j->group, member = top % j->group; i < count; i++) {
        const int64_t *steps = j->span_steps, own_head = head % j->heads * j->group + member;
        const int64_t at = head / j->heads * steps[0] + own_head * steps[1] + query * steps[2];
        const int64_t *span = j->spans + 3 * at;
        rows[i] = (row){tw_most(span[0], part_start), tw_least(span[1], part_end), 0, -__FLT_MAX__, {0}};
        if (span[2]) rows[i].bias = j->bias + at * j->keys;
        if (++member == j->group) member = 0, query++;
        for (int64_t d = 0; d < padded; d += TW_LANES) tw_store_f32(totals + i * padded + d, (vf32){0});
    }
    for (int64_t t = 0; t * height < count; t++) {
        seen[t].first = part_end, seen[t].end = part_start;
        for (const row *r = rows + t * height; r < rows + tw_least((t + 1) * height, count); r++)
            if (r->first < r->end)
                seen[t].first = tw_least(seen[t].first, r->first), seen[t].end = tw_most(seen[t].end, r->end);
        first = tw_least(first, seen[t].first), end = tw_most(end, seen[t].end);
    }
    const float *const q = j->q + (head * all + top) * depth;
    const element *const k = j->k + head * j->key_room * depth, *const v = j->v + head * j->value_room * width;
#define EACH_TILE(from, to)                                                                     \
    for (int64_t t = 0, i = 0, low, high; i < count; t++, i += height)                          \
        if ((low = tw_most(seen[t].first, from)) < (high = tw_least(seen[t].end, to)))
    /* The first tile of each product prefetches for the other product. */
#define TILE(a, c) tiles[tw_least(height, count - i) - 1](&p, a, c), p.ahead_step = 0
    for (int64_t start = first - first % KEYS; start < end; start += KEYS) {
        const int64_t stop = tw_least(start + KEYS, end);
        for (int64_t key = tw_most(start, first - first % COLUMNS); key < stop; key += COLUMNS) {
            product p = {depth, depth, KEY_BLOCK, KEY_BLOCK * depth, KEYS, 0, k + key * depth, 0, 0};
            p.ahead = (uintptr_t)(v + key * width), p.ahead_step = COLUMNS * width * sizeof(element) / depth;
            if (j->key_block == 1) block_keys(p.b, stop - key, depth, copied), p.b = copied;
            EACH_TILE(key, key + COLUMNS) TILE(q + i * depth, scores + i * KEYS + key - start);
        }
        EACH_TILE(start, stop) {
            low -= low % TW_LANES, high = whole(high, TW_LANES);
            for (int64_t n = i; n < tw_least(i + height, count); n++) {
                float *const own = scores + n * KEYS + low - start;
                if (j->cap || rows[n].bias || rows[n].first > low || rows[n].end < high)
                    adjust(rows + n, j->cap, own, low, high);
                weigh(rows + n, own, high - low, totals + n * padded, width);
            }
        }
        for (int64_t column = 0; column < width; column += COLUMNS) {
            const element *b = v + start * width + column;
            product p = {0, KEYS, width, TW_LANES, padded, 1, 0, 0, COLUMNS * depth * sizeof(element) / padded};
            p.ahead = (uintptr_t)k + ((start + KEYS) * depth + column * KEYS * depth / padded) * sizeof(element);
            /* Columns past the width read into the next row, for nothing. At the end of the cache there is none. */
            if (column + COLUMNS > ((j->batch * j->heads - head) * j->value_room - stop + 1) * width) {
                __builtin_memset(copied, 0, (size_t)(stop - start) * COLUMNS * sizeof(element));
                for (int64_t key = 0; key < stop - start; key++)
                    tw_copy(copied + key * COLUMNS, b + key * width, (width - column) * (int64_t)sizeof(element));
                b = copied, p.b_k = COLUMNS;
            }
            EACH_TILE(start, stop) {
                p.k = high - low, p.b = b + (low - start) * p.b_k;
                TILE(scores + i * KEYS + low - start, totals + i * padded + column);
            }
        }
    }
    for (int64_t i = 0; i < count; i++) {
        const float sum = tw_fold_add_f32(rows[i].sum)[0], *const own = totals + i * padded;
        if (j->parts == 1) {
            finish(j, head, top + i, own, sum);
            continue;
        }
        float *const kept = part_of(j, head, top + i, part);
        kept[0] = rows[i].peak, kept[1] = sum;
        for (int64_t d = 0; d < width; d += TW_LANES) tw_store_f32(kept + KEY_BLOCK + d, tw_load_f32(own + d));
    }
}

static void attend_items(const void *argument, int64_t item, int64_t last, int64_t worker) {
    const job *j = argument;
    (void)worker;
    for (; item < last; item++) attend(j, item / j->parts / j->blocks, item / j->parts % j->blocks, item % j->parts);
}

static void join_parts(const void *argument, int64_t item, int64_t last, int64_t worker) {
    const job *j = argument;
    (void)worker;
    for (const int64_t all = j->queries * j->group; item < last; item++) {
        _Alignas(LINE) float totals[MOST_WIDTH];
        float peak = -__FLT_MAX__, sum = 0;
        const float *const first = part_of(j, item / all, item % all, 0);
        const int64_t step = part_of(j, item / all, item % all, 1) - first;
        for (int64_t part = 0; part < j->parts; part++) peak = first[part * step] > peak ? first[part * step] : peak;
        for (int64_t d = 0; d < j->width; d += TW_LANES) tw_store_f32(totals + d, (vf32){0});
        for (const float *part = first; part < first + j->parts * step; part += step) {
            const vf32 factor = tw_exp_nonpositive_f32(tw_splat_f32(part[0] - peak));
            sum += part[1] * factor[0];
            for (int64_t d = 0; d < j->width; d += TW_LANES)
                tw_store_f32(totals + d, tw_fma(tw_load_f32(part + KEY_BLOCK + d), factor, tw_load_f32(totals + d)));
        }
        finish(j, item / all, item % all, totals, sum);
    }
}

int64_t TW_ROUTINE(tw_call *call, const int64_t *sizes, void *const *buffers) {
    job j;
    __builtin_memcpy(&j, sizes, offsetof(job, blocks));
    j.q = buffers[0], j.k = buffers[1], j.v = buffers[2], j.spans = buffers[3], j.bias = buffers[4];
    j.cap = *(const float *)buffers[5], j.y = buffers[6], j.partial = buffers[7];
    const int64_t heads = j.batch * j.heads, all = j.queries * j.group, keys = tw_most(j.keys, 1);
    j.clears |= !j.keys; /* a sum of nothing */
    j.part_keys = j.queries > FEW_QUERIES ? keys : tw_most(LEAST_PART, whole(keys, MOST_PARTS * KEYS) / MOST_PARTS);
    j.parts = (keys + j.part_keys - 1) / j.part_keys, j.blocks = (all + TALL - 1) / TALL;
    share(call, attend_items, &j, heads * j.blocks * j.parts, heads * j.queries * keys * (j.depth + j.width));
    if (j.parts > 1) share(call, join_parts, &j, heads * all, heads * all * j.parts * j.width);
    return TW_OK;
}
