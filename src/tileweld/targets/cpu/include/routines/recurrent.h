/* The steps of a recurrent layer in float32. The header that includes this defines GATES and STATES, and then `cell`.
 * sizes: steps, batch, hidden, directions, whether the last direction runs backwards, whether there are lengths
 * buffers: the projected inputs [steps, batch, directions, GATES, hidden], the weights
 *   [directions, blocks, GATES, hidden, BLOCK], the first output [directions, batch, hidden], an operand of the cell,
 *   [the int32 lengths,] the outputs [steps, directions, batch, hidden], each last state [directions, batch, hidden]
 * Each sum is taken in one order, however the work is tiled and shared. */
#include "../host.h"
#include "../vector.h"

tw_routine TW_ROUTINE;

enum {
    BLOCK = 16, /* hidden units whose gates are computed together */
    ROWS = 6,
    PER_GATE = BLOCK / TW_LANES,
    VECTORS = GATES * PER_GATE,
    SUMS = TW_LANES == 16 ? 24 : 12, /* that stay in registers */
    /* Multiplications that are worth a thread: in a whole layer, and in a step, after which threads have to meet. */
    LEAST_LAYER = 1 << 17,
    LEAST_STEP = 1 << 15,
};

typedef struct {
    int64_t steps, batch, hidden, directions, backwards, blocks;
    const float *projected, *weights, *first, *operand;
    const int32_t *lengths;
    float *outputs, *last, *memory;
    int64_t parts, turn;
} job;

/* One sequence at one step. */
typedef struct {
    const float *given, *before;
    float *after;
    int64_t state; /* its offset in the states */
} row;

/* Gives `count` outputs from `unit` on. A gate's recurrent products are PER_GATE vectors after the last's. */
TW_INLINE vf32 cell(const job *j, const row *r, int64_t direction, int64_t unit, int64_t count, const vf32 *products);

TW_INLINE vf32 sigmoid(vf32 x) { return 1 / (1 + tw_exp_f32(-x)); }
TW_INLINE vf32 product_of(const vf32 *products, int gate) { return products[gate * PER_GATE]; }

TW_INLINE vf32 given_to(const job *j, const row *r, int gate, int64_t unit, int64_t count) {
    return tw_load_part_f32(r->given + gate * j->hidden + unit, count);
}

/* The most vectors that divide a panel's row and leave every sum in a register. */
#define FITS(rows, width) (VECTORS % (width) == 0 && (rows) * (width) <= SUMS)
#define WIDTH(rows) (FITS(rows, 8) ? 8 : FITS(rows, 6) ? 6 : FITS(rows, 4) ? 4 : FITS(rows, 3) ? 3 : 2)
#define UNROLLED _Pragma("GCC unroll 8")

/* A tall tile has the time to prefetch the next panel, which is `ahead` bytes away. */
#define DEFINE_TILE(rows)                                                                                              \
    static void tile##rows(const row *r, const float *panel, int64_t depth, int64_t ahead, vf32 products[][VECTORS]) { \
        enum { WIDE = WIDTH(rows) };                                                                                   \
        for (int first = 0; first < VECTORS; first += WIDE) {                                                          \
            vf32 sums[rows][WIDE];                                                                                     \
            const float *w[WIDE];                                                                                      \
            UNROLLED for (int v = 0; v < WIDE; v++) {                                                                  \
                w[v] = panel + (first + v) / PER_GATE * depth * BLOCK + (first + v) % PER_GATE * TW_LANES;             \
                UNROLLED for (int i = 0; i < rows; i++) sums[i][v] = tw_splat_f32(0);                                  \
            }                                                                                                          \
            for (int64_t k = 0; k < depth; k++) {                                                                      \
                if (rows > 3) __builtin_prefetch((const void *)((uintptr_t)(w[0] + k * BLOCK) + ahead), 0, 2);         \
                UNROLLED for (int i = 0; i < rows; i++) UNROLLED for (int v = 0; v < WIDE; v++)                        \
                    sums[i][v] = tw_fma(tw_load_f32(w[v] + k * BLOCK), r[i].before[k], sums[i][v]);                    \
            }                                                                                                          \
            UNROLLED for (int i = 0; i < rows; i++) UNROLLED for (int v = 0; v < WIDE; v++)                            \
                products[i][first + v] = sums[i][v];                                                                   \
        }                                                                                                              \
    }
DEFINE_TILE(1)
DEFINE_TILE(2)
DEFINE_TILE(3)
DEFINE_TILE(4)
DEFINE_TILE(5)
DEFINE_TILE(6)
static __typeof__(tile1) *const tiles[ROWS] = {tile1, tile2, tile3, tile4, tile5, tile6};

static void finish(const job *j, const row *rows, int count, int64_t direction, int64_t block, int64_t next) {
    vf32 products[ROWS][VECTORS];
    const float *panel = j->weights + (direction * j->blocks + block) * j->hidden * GATES * BLOCK;
    tiles[count - 1](rows, panel, j->hidden, next * j->hidden * GATES * BLOCK * (int64_t)sizeof(float), products);
    for (int i = 0; i < count; i++)
        for (int v = 0; v < PER_GATE; v++) {
            const int64_t unit = block * BLOCK + v * TW_LANES, left = j->hidden - unit;
            float *after = rows[i].after + unit;
            if (left >= TW_LANES) tw_store_f32(after, cell(j, rows + i, direction, unit, TW_LANES, products[i] + v));
            else if (left > 0)
                tw_store_part_f32(after, cell(j, rows + i, direction, unit, left, products[i] + v), left);
        }
}

TW_INLINE int64_t length_of(const job *j, int64_t sequence) { return j->lengths ? j->lengths[sequence] : j->steps; }
TW_INLINE int is_backwards(const job *j, int64_t direction) { return j->backwards && direction == j->directions - 1; }

/* One step of sequences [first, last), for the blocks [low, high). Odd turns take the blocks in reverse, and so begin
 * with the weights that the cache still holds. */
static void step(const job *j, int64_t turn, int64_t direction, int64_t first, int64_t last, int64_t low,
                 int64_t high) {
    const int64_t hidden = j->hidden, stride = j->directions * j->batch * hidden;
    const int backwards = is_backwards(j, direction);
    const int64_t time = backwards ? j->steps - 1 - turn : turn;
    for (int64_t n = low; n < high; n++) {
        const int64_t block = turn % 2 ? low + high - 1 - n : n, next = turn % 2 ? -1 : 1;
        row rows[ROWS];
        int count = 0;
        for (int64_t sequence = first; sequence < last; sequence++) {
            const int64_t length = length_of(j, sequence), state = (direction * j->batch + sequence) * hidden;
            float *after = j->outputs + time * stride + state;
            if (time >= length) {
                __builtin_memset(after + block * BLOCK, 0, tw_least(BLOCK, hidden - block * BLOCK) * sizeof(float));
                continue;
            }
            const int64_t given = ((time * j->batch + sequence) * j->directions + direction) * GATES * hidden;
            const int starts = time == (backwards ? length - 1 : 0);
            const float *before = starts ? j->first + state : after + (backwards ? stride : -stride);
            rows[count++] = (row){j->projected + given, before, after, state};
            if (count == ROWS) finish(j, rows, count, direction, block, next), count = 0;
        }
        if (count) finish(j, rows, count, direction, block, next);
    }
}

/* An item is all steps of one direction of a part of the batch. */
static void whole_sequences(const void *data, int64_t first, int64_t last, int64_t worker) {
    (void)worker;
    const job *j = data;
    for (int64_t item = first; item < last; item++) {
        const int64_t part = item % j->parts, from = j->batch * part / j->parts, to = j->batch * (part + 1) / j->parts;
        for (int64_t turn = 0; turn < j->steps; turn++) step(j, turn, item / j->parts, from, to, 0, j->blocks);
    }
}

/* An item is one step of a part of the hidden units of one direction. */
static void one_step(const void *data, int64_t first, int64_t last, int64_t worker) {
    (void)worker;
    const job *j = data;
    for (int64_t item = first; item < last; item++) {
        const int64_t part = item % j->parts;
        step(j, j->turn, item / j->parts, 0, j->batch, j->blocks * part / j->parts, j->blocks * (part + 1) / j->parts);
    }
}

static void run_steps(tw_call *call, job *j) {
    const int64_t products = j->batch * j->hidden * j->hidden * GATES;
    const int64_t threads = tw_most(call->machine.threads / j->directions, 1);
    const int64_t by_batch = tw_least(threads, (j->batch + ROWS - 1) / ROWS);
    const int64_t by_units = tw_least(tw_least(threads, j->blocks), products / LEAST_STEP);
    if (by_units > by_batch) {
        j->parts = by_units;
        for (j->turn = 0; j->turn < j->steps; j->turn++)
            tw_spread(call, one_step, j, j->directions * j->parts, call->machine.threads);
    } else {
        j->parts = by_batch;
        const int is_small = (double)products * (double)j->steps < LEAST_LAYER;
        tw_spread(call, whole_sequences, j, j->directions * j->parts, is_small ? 1 : call->machine.threads);
    }
}

int64_t TW_ROUTINE(tw_call *call, const int64_t *sizes, void *const *buffers) {
    const int64_t steps = sizes[0], batch = sizes[1], hidden = sizes[2], directions = sizes[3], has_lengths = sizes[5];
    const int64_t stride = directions * batch * hidden, bytes = hidden * (int64_t)sizeof(float);
    void *const *results = buffers + 4 + has_lengths;
    job j = {steps, batch, hidden, directions, sizes[4], (hidden + BLOCK - 1) / BLOCK,
             buffers[0], buffers[1], buffers[2], buffers[3], has_lengths ? buffers[4] : 0,
             results[0], results[1], STATES > 1 ? results[2] : 0, 0, 0};
    for (int64_t sequence = 0; sequence < batch && has_lengths; sequence++)
        if (j.lengths[sequence] < 0 || j.lengths[sequence] > steps)
            return tw_fail(call, TW_FIRST_FAULT, j.lengths[sequence], steps);
    if (!stride) return TW_OK;
    if (STATES > 1) tw_copy(j.memory, j.operand, directions * batch * bytes);
    run_steps(call, &j);
    for (int64_t at = 0; at < directions * batch; at++) {
        const int64_t length = length_of(&j, at % batch), time = is_backwards(&j, at / batch) ? 0 : length - 1;
        if (length) tw_copy(j.last + at * hidden, j.outputs + time * stride + at * hidden, bytes);
        else __builtin_memset(j.last + at * hidden, 0, (size_t)bytes);
        if (!length && STATES > 1) __builtin_memset(j.memory + at * hidden, 0, (size_t)bytes);
    }
    return TW_OK;
}
