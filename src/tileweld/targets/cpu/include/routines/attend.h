/* Attention over caches of TW_TYPE, with a running maximum and sum. It reads only the keys that some row can see, and
 * each head of the caches once for all the queries of its group.
 * sizes: batch, cached heads, queries, group, the keys' width, the values' width, keys; each cache's room in rows; the
 *   keys' block, 1 or KEY_BLOCK; the steps of the spans along batch, head and query; whether NaN weights are 0;
 *   whether queries and weights may be rounded to bf16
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

/* Many rows take bf16 dot instructions, whose operands are pairs of neighbours that pass as the bits of a float. */
#ifdef TW_HAS_AVX512_BF16
enum { IS_f32, IS_f16 = 0, IS_bf16, HAS_PAIRS = TW_JOIN(IS_, TW_TYPE) };
#define add_pairs(sum, x, y) ({ __asm__ volatile("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(x), "v"(y)); })
#define store_pairs(to, x) (TW_AT(tw_half, to) = TW_ASM1(tw_half, "vcvtneps2bf16", x))
#else
enum { HAS_PAIRS };
#define add_pairs(sum, x, y) (void)(x)
#define store_pairs(to, x) (void)(to)
#endif
#define HIDDEN tw_splat_f32(-__builtin_inff())

typedef struct {
    int64_t batch, heads, queries, group, depth, width, keys, key_room, value_room, key_block, span_steps[3], clears;
    int64_t may_round, blocks, parts, part_keys;
    const float *q;
    const element *k, *v;
    const int64_t *spans;
    const float *bias;
    float cap, *y, *partial;
} job;

typedef struct {
    int64_t first, end;
} span;

typedef struct {
    span seen;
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

TW_INLINE void multiply(const int rows, const int pairs, const product *p, const float *a, float *c) {
    const int64_t a_row = p->a_row, b_k = p->b_k, b_vector = TW_LANES == KEY_BLOCK ? p->b_vector : TW_LANES;
    const element *b = p->b;
    const uintptr_t ahead_step = p->ahead_step;
    uintptr_t ahead = p->ahead;
    vf32 sums[ROWS][VECTORS];
    UNROLLED for (int i = 0; i < rows; i++) UNROLLED for (int v = 0; v < VECTORS; v++) sums[i][v] = (vf32){0};
    for (const float *end = a + p->k; a < end; a++, b += b_k, ahead += ahead_step) {
        vf32 y[VECTORS];
        UNROLLED for (unsigned line = 0; line < COLUMNS * sizeof(element) * (1u + pairs); line += LINE)
            __builtin_prefetch((const void *)(ahead + line));
        UNROLLED for (int v = 0; v < VECTORS; v++)
            y[v] = pairs ? (vf32)tw_read32(b + v * b_vector) : load(b + v * b_vector);
        UNROLLED for (int i = 0; i < rows; i++) {
            const vf32 x = tw_load_one_f32(a + i * a_row);
            UNROLLED for (int v = 0; v < VECTORS; v++) {
                if (pairs) add_pairs(sums[i][v], x, y[v]);
                else sums[i][v] = tw_fma(x, y[v], sums[i][v]);
            }
        }
    }
    const int64_t c_row = p->c_row, adds = p->adds;
    UNROLLED for (int i = 0; i < rows; i++, c += c_row) {
        if (adds) UNROLLED for (int v = 0; v < VECTORS; v++) sums[i][v] += tw_load_f32(c + v * TW_LANES);
        UNROLLED for (int v = 0; v < VECTORS; v++) tw_store_f32(c + v * TW_LANES, sums[i][v]);
    }
}

#define DEFINE_TILES(rows)                                                                              \
    static void tile##rows(const product *p, const float *a, float *c) { multiply(rows, 0, p, a, c); } \
    static void pairs##rows(const product *p, const float *a, float *c) {                               \
        if (HAS_PAIRS) multiply(rows, 1, p, a, c);                                                      \
    }
DEFINE_TILES(1)
DEFINE_TILES(2)
DEFINE_TILES(3)
DEFINE_TILES(4)
DEFINE_TILES(5)
DEFINE_TILES(6)
static __typeof__(tile1) *const tiles[2][ROWS] = {{tile1, tile2, tile3, tile4, tile5, tile6},
                                                  {pairs1, pairs2, pairs3, pairs4, pairs5, pairs6}};

/* Gives a product a copy of so many rows of its B, in which each two are interleaved. */
TW_INLINE void pair_rows(product *p, int64_t count, element *to) {
    const element *from = p->b;
    const int64_t b_k = p->b_k, b_vector = p->b_vector;
    p->b = to, p->b_k = 2 * COLUMNS, p->b_vector = 2 * TW_LANES;
    for (; HAS_PAIRS && count > 0; count -= 2, from += 2 * b_k)
        UNROLLED for (int v = 0; v < VECTORS; v++, to += 2 * TW_LANES) {
            const vu32 second = count > 1 ? tw_read16(from + b_k + v * b_vector) << 16 : (vu32){0};
            tw_write32(to, tw_read16(from + v * b_vector) | second);
        }
}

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
        if (r->bias && key < r->seen.end) {
            const vf32 bias = tw_load_part_f32(r->bias + key, tw_clamp_count(r->seen.end - key));
            x = tw_select_f32(tw_eq_f32(bias, HIDDEN), HIDDEN, x + bias);
        }
        const vbool is_seen = tw_lanes_below(r->seen.end - key) & ~tw_lanes_below(r->seen.first - key);
        tw_store_f32(scores, tw_select_f32(is_seen, x, HIDDEN));
    }
}

/* Turns scores into weights under the row's new maximum, and scales its sums so far to that. A NaN ends up in `sum`. */
TW_INLINE void weigh(row *r, float *scores, int64_t count, float *totals, int64_t width, int64_t in_pairs) {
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
        if (HAS_PAIRS && in_pairs) store_pairs((tw_bf16 *)scores + i, weights);
        else tw_store_f32(scores + i, weights);
        sum += weights;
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

/* Rows of one head that go through its keys together, as register tiles of `height`. */
typedef struct {
    _Alignas(LINE) float scores[TALL * KEYS], totals[TALL * MOST_WIDTH];
    _Alignas(LINE) element copied[COLUMNS * MOST_WIDTH], rounded[HAS_PAIRS ? TALL * MOST_WIDTH : 1];
    row rows[TALL];
    span seen[TALL / ROWS], all; /* by the rows of each tile, and by any */
    int64_t head, count, height, padded, in_pairs;
    const float *q;
    const element *k, *v;
} stack;

/* For each tile that sees any of those keys: its first row i, and the keys [low, high) that it sees. */
#define EACH_TILE(s, from, to)                                                           \
    for (int64_t t = 0, i = 0, low, high; i < s->count; t++, i += s->height)             \
        if ((low = tw_most(s->seen[t].first, from)) < (high = tw_least(s->seen[t].end, to)))

/* Only the first tile of a product prefetches, and it does so for the other product. */
static inline void run_tile(const stack *s, int64_t i, product *p, const float *a, float *c) {
    tiles[s->in_pairs][tw_least(s->height, s->count - i) - 1](p, a, c);
    p->ahead_step = 0;
}

static inline void widen(span *s, span other) {
    if (other.first < other.end) s->first = tw_least(s->first, other.first), s->end = tw_most(s->end, other.end);
}

static void set_up(stack *s, const job *j, int64_t top, span part) {
    const int64_t head = s->head, *steps = j->span_steps, stacked = (s->count + ROWS - 1) / ROWS;
    s->height = (s->count + stacked - 1) / stacked, s->padded = whole(j->width, COLUMNS);
    s->q = j->q + (head * j->queries * j->group + top) * j->depth;
    s->k = j->k + head * j->key_room * j->depth, s->v = j->v + head * j->value_room * j->width;
    s->all = (span){part.end, part.first};
    for (int64_t t = 0; t < TALL / ROWS; t++) s->seen[t] = s->all;
    for (int64_t i = 0, query = top / j->group, member = top % j->group; i < s->count; i++) {
        const int64_t own_head = head % j->heads * j->group + member;
        const int64_t at = head / j->heads * steps[0] + own_head * steps[1] + query * steps[2];
        const span seen = {tw_most(j->spans[3 * at], part.first), tw_least(j->spans[3 * at + 1], part.end)};
        s->rows[i] = (row){seen, j->spans[3 * at + 2] ? j->bias + at * j->keys : 0, -__FLT_MAX__, {0}};
        widen(s->seen + i / s->height, seen), widen(&s->all, seen);
        for (int64_t d = 0; d < s->padded; d += TW_LANES) tw_store_f32(s->totals + i * s->padded + d, (vf32){0});
        if (++member == j->group) member = 0, query++;
    }
    s->in_pairs = HAS_PAIRS && j->may_round && s->count > 2 * ROWS && j->key_block > 1 && j->depth % TW_LANES == 0;
    for (int64_t i = 0; s->in_pairs && i < s->count * j->depth; i += TW_LANES)
        store_pairs(s->rounded + i, tw_load_f32(s->q + i));
}

static void score(stack *s, const job *j, int64_t start, int64_t stop) {
    const int64_t depth = j->depth, k = depth >> s->in_pairs;
    const float *const q = s->in_pairs ? (const float *)s->rounded : s->q;
    for (int64_t key = tw_most(start, s->all.first - s->all.first % COLUMNS); key < stop; key += COLUMNS) {
        product p = {k, k, KEY_BLOCK, KEY_BLOCK * depth, KEYS, 0, s->k + key * depth, 0, 0};
        p.ahead = (uintptr_t)(s->v + key * j->width), p.ahead_step = COLUMNS * j->width * sizeof(element) / k;
        if (j->key_block == 1) block_keys(p.b, stop - key, depth, s->copied), p.b = s->copied;
        if (s->in_pairs) pair_rows(&p, depth, s->copied);
        EACH_TILE(s, key, key + COLUMNS) run_tile(s, i, &p, q + i * k, s->scores + i * KEYS + key - start);
    }
    EACH_TILE(s, start, stop) {
        low -= low % TW_LANES, high = whole(high, TW_LANES);
        for (int64_t n = i; n < tw_least(i + s->height, s->count); n++) {
            row *const r = s->rows + n;
            float *const own = s->scores + n * KEYS + low - start;
            if (j->cap || r->bias || r->seen.first > low || r->seen.end < high) adjust(r, j->cap, own, low, high);
            weigh(r, own, high - low, s->totals + n * s->padded, j->width, s->in_pairs);
        }
    }
}

static void add_values(stack *s, const job *j, int64_t start, int64_t stop) {
    const int64_t width = j->width, next_keys = KEYS * j->depth * (int64_t)sizeof(element);
    for (int64_t column = 0; column < width; column += COLUMNS) {
        product p = {0, KEYS, width, TW_LANES, s->padded, 1, s->v + start * width + column, 0, 0};
        p.ahead = (uintptr_t)(s->k + start * j->depth) + next_keys + next_keys * column / s->padded;
        p.ahead_step = next_keys * COLUMNS / s->padded / (KEYS >> s->in_pairs);
        /* Columns past the width read into the next row, for nothing. At the end of the cache there is none. */
        if (column + COLUMNS > ((j->batch * j->heads - s->head) * j->value_room - stop + 1) * width) {
            element *const to = s->copied + KEYS * COLUMNS;
            __builtin_memset(to, 0, (size_t)(stop - start) * COLUMNS * sizeof(element));
            for (int64_t key = 0; key < stop - start; key++)
                tw_copy(to + key * COLUMNS, p.b + key * width, tw_least(width - column, COLUMNS) * sizeof(element));
            p.b = to, p.b_k = COLUMNS;
        }
        if (s->in_pairs) pair_rows(&p, stop - start, s->copied);
        const element *const b = p.b;
        EACH_TILE(s, start, stop) {
            low -= low % TW_LANES * s->in_pairs; /* where its rounded weights begin */
            p.k = (high - low + s->in_pairs) >> s->in_pairs, p.b = b + ((low - start) >> s->in_pairs) * p.b_k;
            run_tile(s, i, &p, s->scores + i * KEYS + low - start, s->totals + i * s->padded + column);
        }
    }
}

static void attend(const job *j, int64_t head, int64_t top, int64_t part) {
    stack own, *const s = &own;
    s->head = head, s->count = tw_least(TALL, j->queries * j->group - top);
    set_up(s, j, top, (span){part * j->part_keys, tw_least((part + 1) * j->part_keys, j->keys)});
    for (int64_t start = s->all.first - s->all.first % KEYS; start < s->all.end; start += KEYS) {
        score(s, j, start, tw_least(start + KEYS, s->all.end));
        add_values(s, j, start, tw_least(start + KEYS, s->all.end));
    }
    for (int64_t i = 0; i < s->count; i++) {
        const float sum = tw_fold_add_f32(s->rows[i].sum)[0], *const totals = s->totals + i * s->padded;
        if (j->parts == 1) {
            finish(j, head, top + i, totals, sum);
            continue;
        }
        float *const kept = part_of(j, head, top + i, part);
        kept[0] = s->rows[i].peak, kept[1] = sum;
        for (int64_t d = 0; d < j->width; d += TW_LANES) tw_store_f32(kept + KEY_BLOCK + d, tw_load_f32(totals + d));
    }
}

static void attend_items(const void *argument, int64_t item, int64_t last, int64_t worker) {
    const job *j = argument;
    (void)worker;
    for (; item < last; item++)
        attend(j, item / j->parts / j->blocks, item / j->parts % j->blocks * TALL, item % j->parts);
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
