/* The loops around the register tiles when B is known only at run time. */
#ifndef TW_CONTRACT_STRIDED_H
#define TW_CONTRACT_STRIDED_H
#include "contract_strips.h"

/* The figures in this file are shares of the FMA peak on Zen 3. */

/* The block of B that is packed on the stack: 64 KB. Copying a row 64 columns at a time rather than 16 takes
 * 16 x 1024 x 256 from 58 to 70%; a block half as deep and twice as wide loses 2 to 5%. */
enum { STACK_DEPTH = 256, STACK_COLUMNS = TILE_COLUMNS < 64 ? 64 : TILE_COLUMNS };

/* Contiguous rows of B are read in place by a single tile, or by a few if the rows are short. At 64 columns that
 * wins at 16 rows (86 against 75%), is about level at 32, and loses at 128 if B's stride aliases in L1 (73, 92%). */
enum { SHORT_ROW = 128, IN_PLACE_ROWS = 4 * TILE_ROWS };

/* Long rows are walked this many at a time, each a stream for the hardware prefetcher: 8 is too few to repay the
 * loads and stores of C (39 against 52% at 6 rows), and at 64 a matrix in memory is read a quarter more slowly. */
enum { LONG_ROW_DEPTH = 16 };

/* Contiguous columns of B are not worth transposing for this many rows: dot products win at 2 (31 against 25%),
 * are level at 3 and lose at 4. */
enum { DOT_ROWS = 2 };

/* k rows of a panel, a vector wide, from contiguous columns. k is a multiple of 4. */
COMPILED_ONCE void transpose(int64_t k, const float *from, int64_t stride, float *to) {
    for (int64_t p = 0; p < k; p += 4, to += 4 * TILE_COLUMNS) {
        vf32 rows[4];
        tw_load_columns4_f32(from + p, stride, rows);
        tw_store_f32(to, rows[0]), tw_store_f32(to + TILE_COLUMNS, rows[1]);
        tw_store_f32(to + 2 * TILE_COLUMNS, rows[2]), tw_store_f32(to + 3 * TILE_COLUMNS, rows[3]);
    }
}

/* Copies k x lanes elements of B into one vector's width of a panel. Spare lanes are zero. */
COMPILED_ONCE void pack_vector(int64_t k, int64_t lanes, const float *b, int64_t b_k, int64_t b_n, float *to) {
    int64_t p = 0;
    if (b_n == 1) {
        for (; p < k; p++) tw_store_f32(to + p * TILE_COLUMNS, tw_load_part_f32(b + p * b_k, lanes));
    } else if (b_k == 1 && lanes == TW_LANES) {
        p = k - k % 4;
        transpose(p, b, b_n, to);
    } else if (b_k == 1) {
        /* The transposing load needs a column for every lane, so the few that there are go through a square. */
        _Alignas(LINE_BYTES) float square[TW_LANES * TW_LANES];
        for (; p + TW_LANES <= k; p += TW_LANES) {
            for (int64_t l = 0; l < TW_LANES; l++)
                tw_store_f32(square + l * TW_LANES, l < lanes ? tw_load_f32(b + l * b_n + p) : (vf32){0});
            transpose(TW_LANES, square, TW_LANES, to + p * TILE_COLUMNS);
        }
    }
    for (; p < k; p++) {
        tw_store_f32(to + p * TILE_COLUMNS, (vf32){0});
        for (int64_t l = 0; l < lanes; l++) to[p * TILE_COLUMNS + l] = b[p * b_k + l * b_n];
    }
}

/* Copies k x n elements of B into panels. */
COMPILED_ONCE void pack_block(int64_t k, int64_t n, const float *b, int64_t b_k, int64_t b_n, float *panels) {
    int64_t by_rows = b_n == 1 ? n - n % TILE_COLUMNS : 0;
    for (int64_t p = 0; p < k && by_rows > 0; p++)
        for (int64_t j = 0; j < by_rows; j += TILE_COLUMNS) {
#pragma GCC unroll 8
            for (int v = 0; v < TILE_COLUMNS; v += TW_LANES)
                tw_store_f32(panels + j * k + p * TILE_COLUMNS + v, tw_load_f32(b + p * b_k + j + v));
        }
    for (int64_t j = by_rows; j < n; j += TW_LANES) {
        int64_t within = j % TILE_COLUMNS;
        pack_vector(k, least(TW_LANES, n - j), b + j * b_n, b_k, b_n, panels + (j - within) * k + within);
    }
}

COMPILED_ONCE void contract_by_packing(int64_t m, int64_t n, int64_t k, const float *a, int64_t a_row, const float *b,
                                int64_t b_k, int64_t b_n, float *c, int64_t c_row) {
    _Alignas(LINE_BYTES) float panels[STACK_DEPTH * STACK_COLUMNS];
    row_split split = split_rows(m);
    strip s = {.a_row = a_row, .b_row = TILE_COLUMNS, .c_row = c_row, .unrolls = 1};
    int64_t depth = block_depth(k, STACK_DEPTH), columns = b_n == 1 ? STACK_COLUMNS : TILE_COLUMNS;
    for (int64_t p = 0; p < k; p += depth) {
        s.k = least(depth, k - p);
        s.adds = p > 0;
        for (int64_t start = 0; start < n; start += columns) {
            int64_t width = least(columns, n - start);
            pack_block(s.k, width, b + p * b_k + start * b_n, b_k, b_n, panels);
            for (int64_t j = 0; j < width; j += TILE_COLUMNS) {
                s.b = panels + j * s.k;
                multiply_strip(&s, split, least(TILE_COLUMNS, width - j), a + p, c + start + j, (uintptr_t)panels);
            }
        }
    }
}

/* B's rows are contiguous, and n is a whole number of vectors. */
COMPILED_ONCE void contract_in_place(int64_t m, int64_t n, int64_t k, const float *a, int64_t a_row, const float *b,
                              int64_t b_k, float *c, int64_t c_row) {
    row_split split = split_rows(m);
    strip s = {.a_row = a_row, .b_row = b_k, .c_row = c_row};
    int64_t depth = n <= SHORT_ROW ? STACK_DEPTH : LONG_ROW_DEPTH;
    for (int64_t p = 0; p < k; p += depth) {
        s.b = b + p * b_k;
        s.k = least(depth, k - p);
        s.adds = p > 0;
        int64_t j = m <= FLAT_ROWS ? multiply_flat(s, m, n, TILE_COLUMNS, a + p, c) : 0;
        for (; j < n; j += TILE_COLUMNS) {
            s.b = b + p * b_k + j;
            multiply_strip(&s, split, least(TILE_COLUMNS, n - j), a + p, c + j, (uintptr_t)a);
        }
    }
}

/* Lane l is the dot product of x and row l of y, for l < count. */
COMPILED_ONCE vf32 dot_rows(int64_t count, int64_t k, const float *x, const float *y, int64_t y_row) {
    _Alignas(LINE_BYTES) float partial[TW_LANES * TW_LANES];
    for (int64_t l = 0; l < TW_LANES; l += 4) {
        /* Spare lanes repeat the last row, which is known to exist. */
        const float *y0 = y + least(l, count - 1) * y_row, *y1 = y + least(l + 1, count - 1) * y_row,
                    *y2 = y + least(l + 2, count - 1) * y_row, *y3 = y + least(l + 3, count - 1) * y_row;
        vf32 sum0 = {0}, sum1 = {0}, sum2 = {0}, sum3 = {0};
        int64_t p = 0;
        for (; p + TW_LANES <= k; p += TW_LANES) {
            vf32 v = tw_load_f32(x + p);
            sum0 = tw_fma(v, tw_load_f32(y0 + p), sum0), sum1 = tw_fma(v, tw_load_f32(y1 + p), sum1);
            sum2 = tw_fma(v, tw_load_f32(y2 + p), sum2), sum3 = tw_fma(v, tw_load_f32(y3 + p), sum3);
        }
        if (p < k) {
            vf32 v = tw_load_part_f32(x + p, k - p);
            sum0 = tw_fma(v, tw_load_part_f32(y0 + p, k - p), sum0);
            sum1 = tw_fma(v, tw_load_part_f32(y1 + p, k - p), sum1);
            sum2 = tw_fma(v, tw_load_part_f32(y2 + p, k - p), sum2);
            sum3 = tw_fma(v, tw_load_part_f32(y3 + p, k - p), sum3);
        }
        tw_store_f32(partial + l * TW_LANES, sum0), tw_store_f32(partial + (l + 1) * TW_LANES, sum1);
        tw_store_f32(partial + (l + 2) * TW_LANES, sum2), tw_store_f32(partial + (l + 3) * TW_LANES, sum3);
    }
    /* Adding the transpose's rows folds all the sums at once. */
    vf32 dots = {0};
    for (int l = 0; l < TW_LANES; l += 4) {
        vf32 columns[4];
        tw_load_columns4_f32(partial + l, TW_LANES, columns);
        dots += (columns[0] + columns[1]) + (columns[2] + columns[3]);
    }
    return dots;
}

void tw_contract(int64_t m, int64_t n, int64_t k, const float *a, int64_t a_row, const float *b, int64_t b_k,
                 int64_t b_n, float *c, int64_t c_row) {
    if (m == 0 || n == 0 || k == 0) {
        clear(m, n, c, c_row);
    } else if (b_k == 1 && n == 1 && k >= TW_LANES) {
        /* A register tile would use one lane. */
        for (int64_t i = 0; i < m; i += TW_LANES) {
            int64_t count = least(TW_LANES, m - i);
            vf32 dots = dot_rows(count, k, b, a + i * a_row, a_row);
            for (int64_t l = 0; l < count; l++) tw_store_f32(c + (i + l) * c_row, (vf32){dots[l]});
        }
    } else if (b_k == 1 && m <= DOT_ROWS && k >= TW_LANES) {
        for (int64_t j = 0; j < n; j += TW_LANES)
            for (int64_t i = 0; i < m; i++)
                tw_store_f32(c + i * c_row + j, dot_rows(least(TW_LANES, n - j), k, a + i * a_row, b + j * b_n, b_n));
    } else {
        int in_place = b_n == 1 && m <= (n <= SHORT_ROW ? IN_PLACE_ROWS : TILE_ROWS);
        /* A last vector that is not whole is always copied, because a tile would read past its end. */
        int64_t j = in_place ? n - n % TW_LANES : 0;
        if (j > 0) contract_in_place(m, j, k, a, a_row, b, b_k, c, c_row);
        if (j < n) contract_by_packing(m, n - j, k, a, a_row, b + j * b_n, b_k, b_n, c + j, c_row);
    }
}
#endif
