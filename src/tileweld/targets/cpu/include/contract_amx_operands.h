/* Brings blocks of A and B into the form that AMX loads. A *step* along k is as much as fills a tile.
 *
 * A float32 is cut into pieces of bf16 that add up to it. Pieces have no subnormal numbers, so it is first multiplied
 * by SCALE, which lifts its lowest bit above them. What the instruction then flushes is under 2^-174 in the result. */
#ifndef TW_CONTRACT_AMX_OPERANDS_H
#define TW_CONTRACT_AMX_OPERANDS_H
#include "amx.h"
#include "contract_tile.h"

enum { CUTS = A_PIECES > 1, IN_WORD = 4 / sizeof(factor), STEP = CUTS ? 2 * AMX_ROWS : IN_WORD * AMX_ROWS };
static const float SCALE = 0x1p24f;

/* Where a block's tiles lie, in bytes. A tile's pieces follow one another. */
typedef struct tiles {
    const char *first;
    int64_t row, step;
    int64_t next, panel; /* to the following 16 rows of A or columns of B, and to B's following panel */
} tiles;

static inline tiles in_buffer(const vu32 *buffer, int64_t steps, int pieces) {
    const int64_t step = pieces * AMX_BYTES;
    return (tiles){(const char *)buffer, AMX_LINE, step, steps * step, TILE_VECTORS * steps * step};
}

/* Writes one row of each piece. Its pairs are elements that lie 16 apart along k, in A as in B, and so need no shuffle.
 * Pieces are rounded, not truncated, so that the products that are left out are smaller, and of either sign. */
TW_INLINE void cut(const int pieces, vf32 x, vf32 y, vu32 *to) {
    x *= SCALE, y *= SCALE;
#pragma GCC unroll 3
    for (int piece = 0; piece < pieces; piece++) {
        const uint32_t half = piece < pieces - 1 ? 0x8000 : 0;
        const vu32 low = ((vu32)x + half) & 0xffff0000, high = ((vu32)y + half) & 0xffff0000;
        to[piece * AMX_ROWS] = low >> 16 | high;
        x -= (vf32)low, y -= (vf32)high;
    }
}

/* As many of `count` elements as fill a vector, and zeros after them. */
TW_INLINE vu32 read_line(const factor *from, int64_t count) {
    if (__builtin_expect(count >= IN_WORD * TW_LANES, 1)) return tw_read32(from);
    if (count <= 0) return (vu32){0};
    const int words = count / IN_WORD;
    uint32_t last = 0;
    for (int i = words * IN_WORD; i < count; i++) last |= (uint32_t)from[i] << 32 / IN_WORD * (i % IN_WORD);
    const vbool is_last = tw_eq_i32(tw_iota_i32(), tw_splat_i32(words));
    return tw_select_u32(is_last, tw_splat_u32(last), tw_read_part32(from, words));
}

/* Up to 32 rows of A. Lines that are split, or that crowd into a few sets of L1, are worth copying. */
COMPILED_ONCE tiles tiles_of_a(int64_t m, int64_t k, const factor *a, int64_t a_row, vu32 *buffer) {
    const int64_t steps = ceil_div(k, STEP), row = a_row * (int64_t)sizeof(factor);
    if (!CUTS && m % AMX_ROWS == 0 && k % STEP == 0 && ((uintptr_t)a | row) % AMX_LINE == 0 && row % 2048)
        return (tiles){(const char *)a, row, AMX_LINE, AMX_ROWS * row, 0};
    for (int64_t i = 0; i < ceil_div(m, AMX_ROWS) * AMX_ROWS; i++) {
        const factor *from = a + least(i, m - 1) * a_row; /* spare rows repeat the last */
        vu32 *to = buffer + i / AMX_ROWS * steps * A_PIECES * AMX_ROWS + i % AMX_ROWS;
        for (int64_t p = 0; p < k; p += STEP, to += A_PIECES * AMX_ROWS) {
            const vu32 line = read_line(from + p, k - p);
            if (CUTS) cut(A_PIECES, (vf32)line, (vf32)read_line(from + p + TW_LANES, k - p - TW_LANES), to);
            else *to = line;
        }
    }
    return in_buffer(buffer, steps, A_PIECES);
}

/* B's element (p, j) is first[p * k + j * n]. If it is packed, those strides hold for whole steps and panels. */
typedef struct source {
    const weight *first;
    int64_t k, n;
    int packed;
} source;

static inline int is_copied(source b, int64_t k) { return CUTS || !b.packed || k % STEP; }

COMPILED_ONCE tiles tiles_of_panels(int64_t k, int64_t n, source b, vu32 *buffer) {
    const int64_t steps = ceil_div(k, STEP), each = steps * B_PIECES * AMX_ROWS, row = 4 * TILE_COLUMNS;
    if (!is_copied(b, k))
        return (tiles){(const char *)b.first, row, AMX_ROWS * row, AMX_LINE, TILE_COLUMNS * b.n * sizeof(weight)};
    for (int64_t j = 0; j < n; j += TILE_COLUMNS)
        for (int64_t r = 0; r < steps * AMX_ROWS; r++) {
            const int64_t step = r / AMX_ROWS, p = step * STEP + r % AMX_ROWS * IN_WORD;
            const weight *from = b.first + j * b.n + p * TILE_COLUMNS;
            vu32 *to = buffer + j / TW_LANES * each + step * B_PIECES * AMX_ROWS + r % AMX_ROWS;
#pragma GCC unroll 4
            for (int v = 0; v < TILE_VECTORS; v++) {
                if (j + v * TW_LANES >= n) break;
#if A_PIECES > 1
                cut(B_PIECES, p < k ? PANEL(from, v) : (vf32){0},
                    p + AMX_ROWS < k ? PANEL(from + AMX_ROWS * TILE_COLUMNS, v) : (vf32){0}, to + v * each);
#else
                to[v * each] = p < k ? tw_read32(from + v * IN_WORD * TW_LANES) : (vu32){0};
#endif
            }
        }
    return in_buffer(buffer, steps, B_PIECES);
}

#ifdef CONTRACT_STRIDED
/* Each element is extended to its lane with zeros. */
TW_INLINE vu32 read_row(const factor *b, int64_t b_n, int64_t lanes) {
#define READ_ROW(bits)                                                        \
    (b_n != 1            ? tw_read_some_steps##bits(b, b_n * bits / 8, lanes) \
     : lanes == TW_LANES ? tw_read##bits(b)                                   \
                         : tw_read_part##bits(b, (int)lanes))
    return IN_WORD == 1 ? READ_ROW(32) : IN_WORD == 2 ? READ_ROW(16) : READ_ROW(8);
}

/* 16 rows of words, from as many of B's k rows as fill them. Spare rows and lanes are zero. */
COMPILED_ONCE void read_words(int64_t k, int64_t lanes, const factor *b, int64_t b_k, int64_t b_n, vu32 *to) {
    if (b_k == 1) { /* a column's words only need transposing */
        vu32 square[TW_LANES];
        const int is_whole = lanes == TW_LANES && k >= IN_WORD * AMX_ROWS;
        for (int l = 0; !is_whole && l < TW_LANES; l++) square[l] = read_line(b + l * b_n, l < lanes ? k : 0);
        const char *from = is_whole ? (const char *)b : (const char *)square;
        for (int r = 0; r < AMX_ROWS; r += 4)
            tw_read_columns4_32(from + 4 * r, is_whole ? b_n * (int64_t)sizeof(factor) : AMX_LINE, to + r);
        return;
    }
    for (int64_t r = 0, p = 0; r < AMX_ROWS; r++) {
        vu32 word = {0};
#pragma GCC unroll 4
        for (int i = 0; i < IN_WORD; i++, p++)
            if (p < k) word |= read_row(b + p * b_k, b_n, lanes) << 32 / IN_WORD * i;
        to[r] = word;
    }
}

COMPILED_ONCE tiles tiles_of_strided(int64_t k, int64_t n, source b, vu32 *buffer) {
    vu32 floats[2 * AMX_ROWS], *to = buffer;
    for (int64_t j = 0; j < n; j += TW_LANES)
        for (int64_t p = 0; p < k; p += STEP, to += B_PIECES * AMX_ROWS) {
            const factor *from = (const factor *)b.first + p * b.k + j * b.n;
            const int64_t lanes = least(TW_LANES, n - j);
            read_words(k - p, lanes, from, b.k, b.n, CUTS ? floats : to);
            if (!CUTS) continue;
            read_words(k - p - AMX_ROWS, lanes, from + AMX_ROWS * b.k, b.k, b.n, floats + AMX_ROWS);
            for (int r = 0; r < AMX_ROWS; r++) cut(B_PIECES, (vf32)floats[r], (vf32)floats[AMX_ROWS + r], to + r);
        }
    return in_buffer(buffer, ceil_div(k, STEP), B_PIECES);
}
#else
#define tiles_of_strided tiles_of_panels
#endif
#endif
