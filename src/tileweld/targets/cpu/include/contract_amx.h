/* The routines of a row that runs on AMX. contract/amx.py prints, and describes, what the unit has to define.
 *
 * Each stands in front of a plain routine that reads the same operands. That one runs if the product is too small to
 * gain, if the tiles cannot be used, or if float32 in pieces gave a result that is not finite.
 *
 * A block of B stays in L2 while strips of 32 rows of A, each in L1, pass over it. */
#ifndef TW_CONTRACT_AMX_H
#define TW_CONTRACT_AMX_H
#include "contract_amx_operands.h"

/* Up to FEW_ROWS wait for memory, which flat tiles of vectors read best. */
enum { FEW_ROWS = 4, STRIP = 2 * AMX_ROWS };

/* The columns of a block of B. One that is read in place needs no room on the stack. */
enum { WIDEST = CUTS ? WIDEST_COPY : 256 };

/* Up to 2 x 2 tiles of sums, which is all that fit beside two of A and two of B. */
typedef struct square {
    tiles a, b;
    int64_t steps;
    float *c;
    int64_t c_row;
    int adds;
    uintptr_t ahead; /* from here on, each step prefetches `lines` lines */
    int64_t lines;
} square;

/* Adds one piece of A times one of B, unless either does not exist. `held` has the pieces that the tiles hold. Tiles
 * are not renamed, so each load comes as late as it can, when the last product that read its tile is longest past. */
TW_INLINE void add_pieces(const int tall, const int wide, tiles a, const int i, tiles b, const int j, int held[2]) {
    if (i >= A_PIECES || j >= B_PIECES) return;
    const char *x = a.first + i * AMX_BYTES, *y = b.first + j * AMX_BYTES;
    if (held[0] != i) amx_load(4, x, a.row);
    if (held[1] != j) amx_stream(6, y, b.row);
    AMX_ADD(0, 4, 6);
    if (wide && held[1] != j) amx_stream(7, y + b.next, b.row);
    if (wide) AMX_ADD(1, 4, 7);
    if (tall && held[0] != i) amx_load(5, x + a.next, a.row);
    if (tall) AMX_ADD(2, 5, 6);
    if (tall && wide) AMX_ADD(3, 5, 7);
    held[0] = i, held[1] = j;
}

#define EACH_SUM(F)                                          \
    F(0, s.c);                                               \
    if (wide) F(1, s.c + TW_LANES);                          \
    if (tall) F(2, s.c + AMX_ROWS * s.c_row);                \
    if (tall && wide) F(3, s.c + AMX_ROWS * s.c_row + TW_LANES)
#define LOAD_SUM(tile, p) amx_load(tile, p, 4 * s.c_row)
#define ZERO_SUM(tile, p) amx_zero(tile)
#define STORE_SUM(tile, p) amx_store(tile, p, 4 * s.c_row)

TW_INLINE void multiply_square(const int tall, const int wide, square s) {
    if (s.adds) {
        EACH_SUM(LOAD_SUM);
    } else {
        EACH_SUM(ZERO_SUM);
    }
    for (int64_t step = 0; step < s.steps; step++, s.a.first += s.a.step, s.b.first += s.b.step) {
        /* In this order each product changes one operand, and the largest comes last. The three that are left out
         * come to 2^-23 of it at most, and to 2^-26 on average. */
        int held[2] = {-1, -1};
        add_pieces(tall, wide, s.a, 2, s.b, 0, held);
        add_pieces(tall, wide, s.a, 1, s.b, 0, held);
        add_pieces(tall, wide, s.a, 1, s.b, 1, held);
        add_pieces(tall, wide, s.a, 0, s.b, 1, held);
        add_pieces(tall, wide, s.a, 0, s.b, 2, held);
        add_pieces(tall, wide, s.a, 0, s.b, 0, held);
        for (int64_t line = 0; line < s.lines; line++, s.ahead += LINE_BYTES) prefetch(s.ahead);
    }
    EACH_SUM(STORE_SUM);
}

/* Meanwhile it prefetches its share of each of the next block's panels, which are `ahead_panel` bytes apart. */
COMPILED_ONCE void multiply_strip(const square *first, int64_t m, int64_t n, int64_t ahead_panel) {
    for (int64_t j = 0; j < n; j += STRIP) {
        square s = *first;
        const int64_t panel = j / TILE_COLUMNS, within = j % TILE_COLUMNS;
        s.b.first += panel * s.b.panel + within / TW_LANES * s.b.next, s.c += j;
        s.ahead += panel * ahead_panel + within / STRIP * s.steps * s.lines * LINE_BYTES;
        if (m > AMX_ROWS) n - j > TW_LANES ? multiply_square(1, 1, s) : multiply_square(1, 0, s);
        else n - j > TW_LANES ? multiply_square(0, 1, s) : multiply_square(0, 0, s);
    }
}

/* Moves sums to their place, and takes SCALE out of them. An infinity or a NaN in an operand leaves a sum that is not
 * finite, as does an overflow; then it gives 0. */
COMPILED_ONCE int finish(int64_t m, int64_t n, const float *sums, int64_t sums_row, float *c, int64_t c_row) {
    vu32 doubt = {0};
    for (int64_t i = 0; i < m; i++)
        for (int64_t j = 0; j < n; j += TW_LANES) {
            const vf32 x = tw_load_f32(sums + i * sums_row + j);
            tw_store_f32(c + i * c_row + j, CUTS ? x * (1 / SCALE / SCALE) : x);
            if (CUTS) doubt |= (vu32)(x - x);
        }
    return !tw_any(tw_ne_f32((vf32)doubt, (vf32)doubt));
}

/* Cuts a size into nearly equal blocks of whole units. `most` is a multiple of one. */
static inline int64_t even_block(int64_t size, int64_t most, int64_t unit) {
    return ceil_div(size, ceil_div(size, most) * unit) * unit;
}

/* Gives 0 if the plain routine has to do it over. */
COMPILED_ONCE int multiply(int64_t m, int64_t n, int64_t k, const factor *a, int64_t a_row, source b, float *c,
                           int64_t c_row) {
    vu32 a_buffer[STEPS * A_PIECES * STRIP], b_buffer[WIDEST_COPY / TW_LANES * STEPS * B_PIECES * AMX_ROWS];
    _Alignas(LINE_BYTES) float edge[STRIP * WIDEST]; /* the sums of a last strip that C has too few rows for */
    const int64_t width = even_block(n, is_copied(b, k) ? WIDEST_COPY : WIDEST, TILE_COLUMNS);
    const int64_t depth = even_block(k, STEPS * STEP, STEP), strips = ceil_div(m, STRIP);
    const int64_t lines = b.packed ? ceil_div(STEP * STRIP * sizeof(weight) / LINE_BYTES, strips) : 0;
    for (int64_t j = 0; j < n; j += width)
        for (int64_t p = 0; p < k; p += depth) {
            const int64_t columns = least(width, n - j), rest = least(depth, k - p), is_last = p + depth >= k;
            /* After the very last block comes the panel that the next call is likely to start with. */
            const int64_t end = j + ceil_div(columns, TILE_COLUMNS) * TILE_COLUMNS;
            const int64_t next = is_last ? end * b.n : j * b.n + (p + depth) * b.k;
            source block = b;
            block.first += j * b.n + p * b.k;
            square s = {.steps = ceil_div(rest, STEP), .adds = p > 0, .lines = lines};
            s.b = (b.packed ? tiles_of_panels : tiles_of_strided)(rest, columns, block, b_buffer);
            s.ahead = (uintptr_t)b.first + next * sizeof(weight);
            for (int64_t i = 0; i < m; i += STRIP, s.ahead += TILE_COLUMNS / STRIP * s.steps * lines * LINE_BYTES) {
                const int64_t rows = least(STRIP, m - i), is_edge = rows % AMX_ROWS;
                float *const corner = c + i * c_row + j;
                s.a = tiles_of_a(rows, rest, a + i * a_row + p, a_row, a_buffer);
                s.c = is_edge ? edge : corner, s.c_row = is_edge ? width : c_row;
                multiply_strip(&s, rows, columns, TILE_COLUMNS * b.n * sizeof(weight));
                if (is_last && (CUTS || is_edge) && !finish(rows, columns, s.c, s.c_row, corner, c_row)) return 0;
            }
        }
    return 1;
}

/* The estimate of `MatrixOp.cycles`, for the sizes of this call. Packing B costs either side about the same. */
static inline int gains(int64_t m, int64_t n, int64_t k) {
    const double rows = ceil_div(m, AMX_ROWS), columns = ceil_div(n, TW_LANES), steps = ceil_div(k, STEP);
    const double each_step = rows * columns * STEP_CYCLES + rows * A_CYCLES + columns * B_CYCLES;
    const double cycles = steps * each_step + rows * columns * SUM_CYCLES + CALL_CYCLES;
    return m > FEW_ROWS && cycles * PLAIN_RATE < columns * TW_LANES * m * k;
}

void CONTRACT_PACKED(int64_t m, int64_t n, int64_t k, const factor *a, int64_t a_row, const weight *panels, SUM *c,
                     int64_t c_row) {
    const source b = {panels + HEADER * TILE_COLUMNS, TILE_COLUMNS, HEADER + ceil_div(k, IN_WORD) * IN_WORD, 1};
    if (!gains(m, n, k) || !tw_amx_begin() || !multiply(m, n, k, a, a_row, b, (float *)c, c_row))
        PLAIN_PACKED(m, n, k, a, a_row, panels, c, c_row);
}

#ifdef CONTRACT_STRIDED
void CONTRACT_STRIDED(int64_t m, int64_t n, int64_t k, const factor *a, int64_t a_row, const weight *b, int64_t b_k,
                      int64_t b_n, SUM *c, int64_t c_row) {
    if (!gains(m, n, k) || !tw_amx_begin() || !multiply(m, n, k, a, a_row, (source){b, b_k, b_n, 0}, (float *)c, c_row))
        PLAIN_STRIDED(m, n, k, a, a_row, b, b_k, b_n, c, c_row);
}
#endif
#endif
