/* Multiplies each row by the transposed matrix of each expert that it has chosen. Only those matrices are read, and
 * codes become floats a few columns at a time, once for all the rows that chose them.
 * sizes: rows, choices of each, experts, columns, depth, bits of a weight (32 for floats), weights that share a scale,
 *   whether there are zero points, which are otherwise the middle code
 * buffers: x [rows, depth], the int64 choices [rows, choices], the weights [experts, columns, depth],
 *   [the scales and [the uint8 zero points], each [experts, columns, blocks],] the products [rows, choices, columns],
 *   and as scratch the int64 [experts + 2] and [rows, choices], and the floats [workers, COLUMNS, depth]
 * A column's codes start at a byte, and fill it from the lowest bit. Each sum is taken in one order. */
#include "../vector.h"
#include "routine.h"

enum { COLUMNS = 4, ROWS = TW_LANES == 8 ? 3 : 4, COLUMNS_AN_ITEM = 32 };
#define UNROLLED _Pragma("GCC unroll 4")

typedef struct {
    int64_t choices, experts, columns, depth, bits, block;
    const float *x, *scales;
    const uint8_t *weights, *zeros;
    const int64_t *starts, *order; /* expert e has the products order[starts[e]] up to order[starts[e + 1]] */
    float *products, *floats;
} job;

typedef float floats8 TW_VECTOR(32);
typedef int32_t ints8 TW_VECTOR(32);
typedef uint32_t words8 TW_VECTOR(32);

TW_INLINE ints8 eight_codes(const uint8_t *p, int bits) {
    if (bits == 8) return (ints8){p[0], p[1], p[2], p[3], p[4], p[5], p[6], p[7]};
    const uint32_t word = bits == 4 ? TW_AT(uint32_t, p) : TW_AT(uint16_t, p) | (bits == 3 ? (uint32_t)p[2] << 16 : 0);
    return (ints8)(((words8){0} + word) >> (words8){0, 1, 2, 3, 4, 5, 6, 7} * (uint32_t)bits) & ((1 << bits) - 1);
}

TW_INLINE void dequantise(const job *j, int64_t column, int bits, float *out) {
    const int64_t depth = j->depth, block = j->block, blocks = (depth + block - 1) / block;
    const uint8_t *const codes = j->weights + column * ((depth * bits + 7) / 8);
    for (int64_t k = 0, n = column * blocks; k < depth; n++) {
        const int64_t end = tw_least(k + block, depth);
        const float scale = j->scales[n];
        const int32_t zero = j->zeros ? j->zeros[n] : 1 << (bits - 1);
        if (k % 8 == 0)
            for (const uint8_t *p = codes + k / 8 * bits; k + 8 <= end; k += 8, p += bits)
                TW_AT(floats8, out + k) = __builtin_convertvector(eight_codes(p, bits) - zero, floats8) * scale;
        for (; k < end; k++) {
            const int32_t pair = codes[k * bits / 8] | codes[(k * bits + bits - 1) / 8] << 8;
            out[k] = (float)((pair >> k * bits % 8 & ((1 << bits) - 1)) - zero) * scale;
        }
    }
}

/* For 4 bits, in whole blocks of whole pairs of vectors. */
static void dequantise_nibbles(const job *j, int64_t column, float *out) {
    const int64_t block = j->block, blocks = j->depth / block;
    const uint8_t *codes = j->weights + column * j->depth / 2, *const zeros = j->zeros;
    const float *const scales = j->scales;
    for (int64_t n = column * blocks; n < (column + 1) * blocks; n++) {
        const vi32 zero = tw_splat_i32(zeros ? zeros[n] : 8);
        const vf32 scale = tw_splat_f32(scales[n]);
        for (const float *const end = out + block; out < end; out += 2 * TW_LANES, codes += TW_LANES) {
            const vi32 both = tw_load_u8(codes), low = (both & 15) - zero, high = (both >> 4) - zero;
            tw_store_columns2_f32(out, (const vf32[]){tw_cast_i32_f32(low) * scale, tw_cast_i32_f32(high) * scale});
        }
    }
}

static const float *column_of(const job *j, int64_t column, float *room) {
    if (j->bits == 32) return (const float *)j->weights + column * j->depth;
    if (j->bits == 4 && j->block % (2 * TW_LANES) == 0 && j->depth % j->block == 0) dequantise_nibbles(j, column, room);
    else if (j->bits == 2) dequantise(j, column, 2, room);
    else if (j->bits == 3) dequantise(j, column, 3, room);
    else if (j->bits == 4) dequantise(j, column, 4, room);
    else dequantise(j, column, 8, room);
    return room;
}

#define STEP(load, ...)                                                                                                \
    UNROLLED for (int c = 0; c < COLUMNS; c++) {                                                                       \
        const vf32 weights = load(w[c] + k, ##__VA_ARGS__);                                                            \
        UNROLLED for (int r = 0; r < rows; r++)                                                                        \
            sums[r][c] = tw_fma_f32(load(x[r] + k, ##__VA_ARGS__), weights, sums[r][c]);                               \
    }

TW_INLINE void tile(const job *j, const int64_t *order, int rows, const float *const *w, int64_t first) {
    const float *x[ROWS];
    vf32 sums[ROWS][COLUMNS];
    UNROLLED for (int r = 0; r < rows; r++) {
        x[r] = j->x + order[r] / j->choices * j->depth;
        UNROLLED for (int c = 0; c < COLUMNS; c++) sums[r][c] = tw_splat_f32(0);
    }
    int64_t k = 0;
    for (; k + TW_LANES <= j->depth; k += TW_LANES) STEP(tw_load_f32)
    if (k < j->depth) STEP(tw_load_part_f32, j->depth - k)
    UNROLLED for (int r = 0; r < rows; r++) UNROLLED for (int c = 0; c < COLUMNS; c++)
        if (first + c < j->columns)
            j->products[order[r] * j->columns + first + c] = tw_first_f32(tw_fold_add_f32(sums[r][c]));
}

/* Neighbouring items are of different experts, so that a thread's share does not depend on which were chosen. */
static void task(const void *data, int64_t first, int64_t last, int64_t worker) {
    const job *j = data;
    for (int64_t item = first; item < last; item++) {
        const int64_t expert = item % j->experts, begin = item / j->experts * COLUMNS_AN_ITEM;
        const int64_t end = tw_least(begin + COLUMNS_AN_ITEM, j->columns), stop = j->starts[expert + 1];
        for (int64_t column = begin; column < end && j->starts[expert] < stop; column += COLUMNS) {
            const float *w[COLUMNS];
            for (int c = 0; c < COLUMNS; c++) {
                float *const room = j->floats + (worker * COLUMNS + c) * j->depth;
                w[c] = column + c < end ? column_of(j, expert * j->columns + column + c, room) : w[0];
            }
            int64_t at = j->starts[expert];
            for (; at + ROWS <= stop; at += ROWS) tile(j, j->order + at, ROWS, w, column);
            for (; at < stop; at++) tile(j, j->order + at, 1, w, column);
        }
    }
}

int64_t TW_ROUTINE(tw_call *call, const int64_t *sizes, void *const *buffers) {
    const int64_t count = sizes[0] * sizes[1], experts = sizes[2], columns = sizes[3], depth = sizes[4];
    const int64_t *const chosen = buffers[1];
    void *const *const results = buffers + (sizes[5] == 32 ? 3 : 4 + sizes[7]);
    const uint8_t *const zeros = sizes[7] ? buffers[4] : NULL;
    int64_t *const starts = results[1], *const order = results[2];
    for (int64_t e = 0; e < experts + 2; e++) starts[e] = 0;
    for (int64_t i = 0; i < count; i++) starts[chosen[i] + 2]++;
    for (int64_t e = 2; e < experts + 2; e++) starts[e] += starts[e - 1];
    for (int64_t i = 0; i < count; i++) order[starts[chosen[i] + 1]++] = i;
    const job j = {sizes[1],   experts,    columns, depth,  sizes[5], sizes[6],   buffers[0],
                   buffers[3], buffers[2], zeros,   starts, order,    results[0], results[3]};
    const int64_t items = experts * ((columns + COLUMNS_AN_ITEM - 1) / COLUMNS_AN_ITEM);
    share(call, task, &j, items, count * columns * depth / TW_LANES);
    return TW_OK;
}
