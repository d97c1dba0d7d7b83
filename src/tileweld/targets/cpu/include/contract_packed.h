/* The loops around the register tiles when B is packed. The unit defines the names of the entry points. */
#ifndef TW_CONTRACT_PACKED_H
#define TW_CONTRACT_PACKED_H
#include "contract_strips.h"

/* Rows of B in a strip. Nothing needs to fit L1: A and B both stream from L2 at full speed, and each strip after
 * the first costs a load and a store of C. On Zen 3, 128 is 3% slower and 256 is 1% slower; 1024 is no faster, and
 * leaves room in L2 for half as many rows of A. */
enum { PACKED_DEPTH = 512 };

/* `epilogue` has the fields of one, or is NULL. */
COMPILED_ONCE void multiply_packed(int64_t m, int64_t n, int64_t k, const float *a, int64_t a_row, const weight *panels,
                                   float *c, int64_t c_row, const strip *epilogue) {
    if (m == 0 || n == 0 || k == 0) {
        clear(m, n, c, c_row);
        return;
    }
    strip s = {.b = panels, .k = k, .a_row = a_row, .b_row = TILE_COLUMNS, .c_row = c_row};
    int64_t first = m <= FLAT_ROWS ? multiply_flat(s, m, n, k * TILE_COLUMNS, a, c) : 0;

    /* The tiles of one strip share out the prefetching of the next, so that memory is busy all the time and never
     * swamped. On Zen 3 that takes 16 rows from 62 to 90% of the peak, and 128 rows from 89 to 96%. */
    row_split split = split_rows(m);
    s.ahead_step = ceil_div(least(LINE_BYTES, TILE_COLUMNS * sizeof(weight)), split.tall + split.low);
    s.unrolls = m > TILE_ROWS;
    int64_t depth = block_depth(k, PACKED_DEPTH);
    for (int64_t p = 0; p < k; p += depth) {
        s.k = least(depth, k - p);
        s.adds = p > 0;
        const int finishes = epilogue && p + depth >= k;
        if (finishes) s.clamps = epilogue->clamps, s.low = epilogue->low, s.high = epilogue->high;
        for (int64_t j = first; j < n; j += TILE_COLUMNS) {
            /* After the very last strip comes the panel that the next call is likely to start with. */
            int64_t next = j + TILE_COLUMNS < n ? (j + TILE_COLUMNS) * k + p * TILE_COLUMNS
                           : p + depth < k      ? first * k + (p + depth) * TILE_COLUMNS
                                                : (j + TILE_COLUMNS) * k;
            s.b = panels + j * k + p * TILE_COLUMNS;
            s.bias = finishes && epilogue->bias ? epilogue->bias + j : 0;
            multiply_strip(&s, split, least(TILE_COLUMNS, n - j), a + p, c + j,
                           (uintptr_t)panels + next * sizeof(weight));
        }
    }
}

void CONTRACT_PACKED(int64_t m, int64_t n, int64_t k, const float *a, int64_t a_row, const weight *panels, float *c,
                     int64_t c_row) {
    multiply_packed(m, n, k, a, a_row, panels, c, c_row, 0);
}

/* Only the two tallest kinds of tile can finish their sums, which spares the compiler. The others take few rows. */
void CONTRACT_FINISHED(int64_t m, int64_t n, int64_t k, const float *a, int64_t a_row, const void *panels, float *c,
                       int64_t c_row, const float *bias, float low, float high) {
    const int64_t clamps = low > -__builtin_inff() || high < __builtin_inff();
    const strip epilogue = {.bias = bias, .clamps = clamps, .low = low, .high = high};
    const int in_registers = k > 0 && ceil_div(m, TILE_ROWS) * (TILE_ROWS - 1) <= m;
    multiply_packed(m, n, k, a, a_row, panels, c, c_row, in_registers ? &epilogue : 0);
    for (int64_t i = 0; i < m && !in_registers && (bias || clamps); i++, c += c_row)
        for (int64_t j = 0; j < n; j += TW_LANES) {
            const vf32 sum = bias ? tw_load_f32(c + j) + tw_load_f32(bias + j) : tw_load_f32(c + j);
            tw_store_f32(c + j, clamped(sum, tw_splat_f32(low), tw_splat_f32(high)));
        }
}
#endif
