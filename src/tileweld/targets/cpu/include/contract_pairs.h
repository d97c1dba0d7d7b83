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

/* Each of these copies k x n elements of B into a panel, n <= TILE_COLUMNS, and leaves zeros in spare lanes. */
COMPILED_ONCE void pack_rows(int64_t k, int64_t n, const tw_bf16 *b, int64_t b_k, int64_t b_n, weight *to) {
    for (int64_t p = 0; p < k; p += 2, b += 2 * b_k, to += TILE_COLUMNS) {
        int64_t j = 0;
        if (b_n == 1 && p + 1 < k)
            for (; j + TW_LANES <= n; j += TW_LANES) tw_write32(to + j, tw_read16(b + j) | tw_read16(b + b_k + j) << 16);
        for (; j < n; j += TW_LANES) {
            vu32 pairs = {0};
            for (int row = 0; row < least(2, k - p); row++) {
                const tw_bf16 *from = b + row * b_k + j * b_n;
                const int lanes = tw_clamp_count(n - j);
                pairs |= (b_n == 1 ? tw_read_part16(from, lanes) : tw_read_some_steps16(from, 2 * b_n, lanes)) << 16 * row;
            }
            tw_write32(to + j, pairs);
        }
    }
}

COMPILED_ONCE void transpose(int64_t pairs, const weight *from, int64_t stride, weight *to) {
    for (int64_t p = 0; p < pairs; p += 4, to += 4 * TILE_COLUMNS) {
        vu32 rows[4];
        tw_load_columns4_u32(from + p, stride, rows);
        tw_write32(to, rows[0]), tw_write32(to + TILE_COLUMNS, rows[1]);
        tw_write32(to + 2 * TILE_COLUMNS, rows[2]), tw_write32(to + 3 * TILE_COLUMNS, rows[3]);
    }
}

/* The pairs of a contiguous column are words already, and only need transposing. k is a multiple of 8. */
COMPILED_ONCE void pack_columns(int64_t k, int64_t n, const tw_bf16 *b, int64_t b_n, weight *to) {
    int64_t j = 0;
    for (; j + TW_LANES <= n; j += TW_LANES) transpose(k / 2, (const weight *)(b + j * b_n), b_n / 2, to + j);
    _Alignas(LINE_BYTES) weight square[TW_LANES * TW_LANES]; /* the transposing load needs a column for every lane */
    for (int64_t p = 0; j < n && p < k / 2; p += TW_LANES) {
        const int pairs = tw_clamp_count(k / 2 - p);
        for (int64_t l = 0; l < TW_LANES; l++)
            tw_write32(square + l * TW_LANES, j + l < n ? tw_read_part32(b + (j + l) * b_n + 2 * p, pairs) : (vu32){0});
        transpose(pairs, square, TW_LANES, to + j + p * TILE_COLUMNS);
    }
}

/* For so few rows of A, B is not worth packing. Contiguous rows of it are read this many at a time, each a stream for
 * the hardware prefetcher. */
enum { UNPACKED_ROWS = 3, STREAMS = 16 };

/* Adds k <= STREAMS rows of B, times x, to a row of C. k is even, and n a whole number of vectors. */
COMPILED_ONCE void add_rows(int64_t n, int64_t k, const tw_bf16 *x, const tw_bf16 *b, int64_t b_k, float *c) {
    for (int64_t j = 0; j < n; j += TW_LANES) {
        vf32 sum = tw_load_f32(c + j);
        const tw_bf16 *row = b + j;
        for (int64_t p = 0; p < k; p += 2, row += 2 * b_k)
            add_pair_products(&sum, splat_pair(TW_AT(uint32_t, x + p)), (vf32)(tw_read16(row) | tw_read16(row + b_k) << 16));
        tw_store_f32(c + j, sum);
    }
}

/* The dot products of x with n contiguous columns of B. k is a whole number of vectors of pairs, and n of 4. */
COMPILED_ONCE void dot_columns(int64_t n, int64_t k, const tw_bf16 *x, const tw_bf16 *b, int64_t b_n, float *c) {
    for (int64_t j = 0; j < n; j += 4, b += 4 * b_n) {
        vf32 sum0 = {0}, sum1 = {0}, sum2 = {0}, sum3 = {0};
        for (int64_t p = 0; p < k; p += 2 * TW_LANES) {
            const vf32 v = TW_AT(vf32, x + p);
            add_pair_products(&sum0, v, TW_AT(vf32, b + p));
            add_pair_products(&sum1, v, TW_AT(vf32, b + b_n + p));
            add_pair_products(&sum2, v, TW_AT(vf32, b + 2 * b_n + p));
            add_pair_products(&sum3, v, TW_AT(vf32, b + 3 * b_n + p));
        }
        c[j] = tw_fold_add_f32(sum0)[0], c[j + 1] = tw_fold_add_f32(sum1)[0];
        c[j + 2] = tw_fold_add_f32(sum2)[0], c[j + 3] = tw_fold_add_f32(sum3)[0];
    }
}

/* Does as many whole vectors of the n columns as it can where B lies, and returns how many columns that is. */
static inline int64_t multiply_in_place(int64_t m, int64_t n, int64_t k, const tw_bf16 *a, int64_t a_row,
                                        const tw_bf16 *b, int64_t b_k, int64_t b_n, float *c, int64_t c_row) {
    n -= n % TW_LANES;
    if (b_n == 1 && k % 2 == 0) {
        clear(m, n, c, c_row);
        for (int64_t p = 0; p < k; p += STREAMS)
            for (int64_t i = 0; i < m; i++)
                add_rows(n, least(STREAMS, k - p), a + i * a_row + p, b + p * b_k, b_k, c + i * c_row);
        return n;
    }
    if (b_k != 1 || k % (2 * TW_LANES)) return 0;
    for (int64_t j = 0; j < n; j += TW_LANES)
        for (int64_t i = 0; i < m; i++) dot_columns(TW_LANES, k, a + i * a_row, b + j * b_n, b_n, c + i * c_row + j);
    return n;
}

void tw_contract_pairs(int64_t m, int64_t n, int64_t k, const tw_bf16 *a, int64_t a_row, const tw_bf16 *b, int64_t b_k,
                       int64_t b_n, float *c, int64_t c_row) {
    if (m == 0 || n == 0 || k == 0) {
        clear(m, n, c, c_row);
        return;
    }
    _Alignas(LINE_BYTES) weight panel[STACK_DEPTH * TILE_COLUMNS];
    const int64_t depth = 2 * block_depth(ceil_div(k, 2), STACK_DEPTH);
    const int64_t first = m <= UNPACKED_ROWS ? multiply_in_place(m, n, k, a, a_row, b, b_k, b_n, c, c_row) : 0;
    for (int64_t p = 0; p < k; p += depth)
        for (int64_t j = first; j < n; j += TILE_COLUMNS) {
            const int64_t rows = least(depth, k - p), width = least(TILE_COLUMNS, n - j);
            const tw_bf16 *from = b + p * b_k + j * b_n;
            const int64_t done = b_k == 1 && in_pairs(0, from, b_n) ? rows - rows % 8 : 0;
            if (done) pack_columns(done, width, from, b_n, panel);
            pack_rows(rows - done, width, from + done * b_k, b_k, b_n, panel + done / 2 * TILE_COLUMNS);
            const strip s = {.b = panel, .c_row = c_row, .adds = p > 0};
            multiply_stretch(s, m, width, rows, a + p, a_row, 0, c + j, (uintptr_t)panel);
        }
}
#endif
