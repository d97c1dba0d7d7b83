/* The loops around the register tiles for bf16 dot instructions. They take two rows of B at a time, so `weight` and
 * `factor` are both a pair of bf16. A panel's k is rounded up to an even number with zeros. */
#ifndef TW_CONTRACT_PAIRS_H
#define TW_CONTRACT_PAIRS_H
#include "contract_strips.h"

/* In pairs. A's rows are copied to the stack, in blocks of 50 KB, only if they start or end within a pair. */
enum { PACKED_DEPTH = 512, STACK_DEPTH = 256, BLOCK_ROWS = 8 * TILE_ROWS, BLOCK_ROW = STACK_DEPTH + TW_LANES };

static inline int in_pairs(int64_t k, const tw_bf16 *a, int64_t a_row) { return (k | a_row | (uintptr_t)a / 2) % 2 == 0; }

/* `s` has all but A's stride and its depth, k, which counts elements. */
COMPILED_ONCE void multiply_stretch(strip s, int64_t m, int64_t n, int64_t k, const tw_bf16 *a, int64_t a_row,
                                    int64_t b_panel, float *c, uintptr_t after) {
    s.k = ceil_div(k, 2), s.b_row = TILE_COLUMNS, s.a_row = a_row / 2;
    if (in_pairs(k, a, a_row)) {
        multiply_block(s, m, n, b_panel, (const factor *)a, c, after);
        return;
    }
    _Alignas(LINE_BYTES) factor block[BLOCK_ROWS * BLOCK_ROW];
    s.a_row = BLOCK_ROW;
    for (int64_t first = 0; first < m; first += BLOCK_ROWS) {
        const int64_t rows = least(BLOCK_ROWS, m - first);
        for (int64_t i = 0; i < rows; i++) {
            const tw_bf16 *from = a + (first + i) * a_row;
            tw_bf16 *to = (tw_bf16 *)(block + i * BLOCK_ROW);
            int64_t p = 0;
            for (; p + 2 * TW_LANES <= k; p += 2 * TW_LANES) TW_AT(vu32, to + p) = TW_AT(vu32, from + p);
            for (; p < k + k % 2; p += TW_LANES) tw_write16(to + p, tw_read_part16(from + p, tw_clamp_count(k - p)));
        }
        multiply_block(s, rows, n, b_panel, block, c + first * s.c_row, after);
    }
}

void CONTRACT_PACKED(int64_t m, int64_t n, int64_t k, const tw_bf16 *a, int64_t a_row, const tw_bf16 *panels, float *c,
                     int64_t c_row) {
    if (m == 0 || n == 0 || k == 0) {
        clear(m, n, c, c_row);
        return;
    }
    const int64_t pairs = ceil_div(k, 2), b_panel = pairs * TILE_COLUMNS;
    const int64_t depth = block_depth(pairs, in_pairs(k, a, a_row) ? PACKED_DEPTH : STACK_DEPTH);
    for (int64_t p = 0; p < pairs; p += depth) {
        const strip s = {.b = (const weight *)panels + p * TILE_COLUMNS, .c_row = c_row, .adds = p > 0};
        const int64_t next = p + depth < pairs ? (p + depth) * TILE_COLUMNS : ceil_div(n, TILE_COLUMNS) * b_panel;
        multiply_stretch(s, m, n, least(2 * depth, k - 2 * p), a + 2 * p, a_row, b_panel, c,
                         (uintptr_t)panels + next * sizeof(weight));
    }
}

static inline vu32 read_row(const tw_bf16 *b, int64_t b_n, int64_t lanes) {
    if (b_n != 1) return tw_read_some_steps16(b, 2 * b_n, lanes);
    return lanes == TW_LANES ? tw_read16(b) : tw_read_part16(b, (int)lanes);
}

/* Copies k x lanes elements of B into one vector's width of a panel. Spare lanes are zero. */
COMPILED_ONCE void pack_vector(int64_t k, int64_t lanes, const tw_bf16 *b, int64_t b_k, int64_t b_n, weight *to) {
    int64_t p = 0;
    if (b_k == 1 && lanes == TW_LANES && in_pairs(0, b, b_n)) {
        for (; p + 8 <= k; p += 8) { /* a column's pairs are words already, and only need transposing */
            vu32 rows[4];
            tw_load_columns4_u32((const uint32_t *)(b + p), b_n / 2, rows);
            for (int i = 0; i < 4; i++) tw_write32(to + (p / 2 + i) * TILE_COLUMNS, rows[i]);
        }
    }
    for (; b_k == 1 && p + 2 <= k; p += 2)
        tw_write32(to + p / 2 * TILE_COLUMNS, tw_read_some_steps32(b + p, 2 * b_n, lanes));
    for (; p < k; p += 2) {
        const vu32 second = p + 1 < k ? read_row(b + (p + 1) * b_k, b_n, lanes) : (vu32){0};
        tw_write32(to + p / 2 * TILE_COLUMNS, read_row(b + p * b_k, b_n, lanes) | second << 16);
    }
}

void tw_contract_pairs(int64_t m, int64_t n, int64_t k, const tw_bf16 *a, int64_t a_row, const tw_bf16 *b, int64_t b_k,
                       int64_t b_n, float *c, int64_t c_row) {
    if (m == 0 || n == 0 || k == 0) {
        clear(m, n, c, c_row);
        return;
    }
    _Alignas(LINE_BYTES) weight panel[STACK_DEPTH * TILE_COLUMNS];
    const int64_t depth = 2 * block_depth(ceil_div(k, 2), STACK_DEPTH);
    for (int64_t p = 0; p < k; p += depth)
        for (int64_t j = 0; j < n; j += TILE_COLUMNS) {
            const int64_t rows = least(depth, k - p), width = least(TILE_COLUMNS, n - j);
            for (int64_t v = 0; v < width; v += TW_LANES)
                pack_vector(rows, least(TW_LANES, width - v), b + p * b_k + (j + v) * b_n, b_k, b_n, panel + v);
            const strip s = {.b = panel, .c_row = c_row, .adds = p > 0};
            multiply_stretch(s, m, width, rows, a + p, a_row, 0, c + j, (uintptr_t)panel);
        }
}
#endif
