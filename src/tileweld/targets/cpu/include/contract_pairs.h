/* The packed routine for bf16 dot instructions. They take two rows of B at a time, so `weight` and `factor` are both
 * a pair of bf16, and depths here count pairs. If k is odd, a panel ends with one row as `panel_bf16` reads it. */
#ifndef TW_CONTRACT_PAIRS_H
#define TW_CONTRACT_PAIRS_H
#include "contract_strips.h"

/* The block of A that is rounded onto the stack: 100 KB, a small part of any L2 that comes with these instructions.
 * The spare line keeps its rows out of each other's sets in L1. */
enum { BLOCK_ROWS = 16 * TILE_ROWS, BLOCK_DEPTH = 256, BLOCK_ROW = BLOCK_DEPTH + LINE_BYTES / sizeof(factor) };

COMPILED_ONCE void round_block(int64_t m, int64_t pairs, const float *a, int64_t a_row, factor *block) {
    for (int64_t i = 0; i < m; i++, a += a_row) {
        tw_bf16 *row = (tw_bf16 *)(block + i * BLOCK_ROW);
        int64_t p = 0;
        for (; p + TW_LANES <= 2 * pairs; p += TW_LANES) tw_store_bf16(row + p, tw_load_f32(a + p));
        if (p < 2 * pairs) tw_store_bf16(row + p, tw_load_part_f32(a + p, 2 * pairs - p));
    }
}

/* `a` is the last column of A, and `b` the last row of the first panel. */
COMPILED_ONCE void add_odd_row(int64_t m, int64_t n, int64_t k, const float *a, int64_t a_row, const tw_bf16 *b,
                               float *c, int64_t c_row) {
    for (int64_t i = 0; i < m; i++, c += c_row) {
        vf32 x = tw_round_bf16(tw_splat_f32(a[i * a_row]));
        for (int64_t j = 0; j < n; j += TW_LANES) {
            int64_t within = j % TILE_COLUMNS;
            tw_store_f32(c + j, tw_fma(x, panel_bf16(b + (j - within) * k, within / TW_LANES), tw_load_f32(c + j)));
        }
    }
}

void CONTRACT_PACKED(int64_t m, int64_t n, int64_t k, const float *a, int64_t a_row, const tw_bf16 *panels, float *c,
                     int64_t c_row) {
    if (m == 0 || n == 0) return;
    _Alignas(LINE_BYTES) factor block[BLOCK_ROWS * BLOCK_ROW];
    const int64_t pairs = k / 2, b_panel = k * TILE_COLUMNS / 2, depth = block_depth(pairs, BLOCK_DEPTH);
    const int64_t rows = ceil_div(m, ceil_div(m, BLOCK_ROWS) * TILE_ROWS) * TILE_ROWS;
    if (pairs == 0) clear(m, n, c, c_row);
    for (int64_t p = 0; p < pairs; p += depth) {
        strip s = {.b = (const weight *)panels + p * TILE_COLUMNS, .k = least(depth, pairs - p), .a_row = BLOCK_ROW,
                   .b_row = TILE_COLUMNS, .c_row = c_row, .adds = p > 0};
        int64_t next = p + depth < pairs ? (p + depth) * TILE_COLUMNS : ceil_div(n, TILE_COLUMNS) * b_panel;
        for (int64_t i = 0; i < m; i += rows) {
            int64_t height = least(rows, m - i);
            round_block(height, s.k, a + i * a_row + 2 * p, a_row, block);
            multiply_block(s, height, n, b_panel, block, c + i * c_row, (uintptr_t)panels + next * sizeof(weight));
        }
    }
    if (k % 2) add_odd_row(m, n, k, a + k - 1, a_row, panels + (k - 1) * TILE_COLUMNS, c, c_row);
}
#endif
