/* The loops around the register tiles when B is packed. The unit defines `stacks` and `flats`, its tables of tiles,
 * and CONTRACT_PACKED, the name of the entry point. */
#ifndef TW_CONTRACT_PACKED_H
#define TW_CONTRACT_PACKED_H
#include "contract_tile.h"

/* Rows of B in a strip. Nothing needs to fit L1: A and B both stream from L2 at full speed, and each strip after
 * the first costs a load and a store of C. On Zen 3, 128 is 3% slower and 256 is 1% slower; 1024 is no faster, and
 * leaves room in L2 for half as many rows of A. */
enum { PACKED_DEPTH = 512 };

/* Up to this many rows go through flat tiles. */
enum { FLAT_ROWS = 4 };

/* m rows as `tall` tiles of `rows` rows and then `low` tiles of one fewer. So 16 is 6 + 5 + 5, and no tile is left
 * with too few sums to hide an FMA's latency. */
typedef struct row_split {
    int64_t rows, tall, low;
} row_split;

static inline row_split split_rows(int64_t m) {
    int64_t count = ceil_div(m, TILE_ROWS), rows = ceil_div(m, count), low = count * rows - m;
    return (row_split){rows, count - low, low};
}

/* Cuts k into nearly equal blocks of whole cache lines of A. `most` is a multiple of a line. */
static inline int64_t block_depth(int64_t k, int64_t most) {
    const int64_t line = LINE_BYTES / sizeof(float);
    return k <= most ? k : ceil_div(k, ceil_div(k, most) * line) * line;
}

static inline void multiply_strip(const strip *s, row_split split, int64_t width, const float *a, float *c,
                                  uintptr_t ahead) {
    int64_t vectors = ceil_div(width, TW_LANES), done = split.tall * split.rows;
    ahead = stacks[split.rows - 1][vectors - 1](s, split.tall, a, c, ahead);
    if (split.low) stacks[split.rows - 2][vectors - 1](s, split.low, a + done * s->a_row, c + done * s->c_row, ahead);
}

/* Does as many of the n columns as whole flat tiles cover, and returns how many that is. m <= FLAT_ROWS. */
COMPILED_ONCE int64_t multiply_flat(strip s, int64_t m, int64_t n, int64_t b_panel, const float *a, float *c) {
    int64_t rows = m <= TILE_ROWS / 2 ? m : m / 2, j = 0;
    flat_tile tile = flats[rows - 1];
    const weight *b = s.b;
    for (; j + tile.columns <= n; j += tile.columns) {
        s.b = b + j / TILE_COLUMNS * b_panel;
        for (int64_t i = 0; i < m; i += rows) tile.run(&s, b_panel, a + i * s.a_row, c + i * s.c_row + j);
    }
    return j;
}

COMPILED_ONCE void clear(int64_t m, int64_t n, float *c, int64_t c_row) {
    for (int64_t j = 0; j < n; j += TW_LANES)
        for (int64_t i = 0; i < m; i++) tw_store_f32(c + i * c_row + j, (vf32){0});
}

void CONTRACT_PACKED(int64_t m, int64_t n, int64_t k, const float *a, int64_t a_row, const weight *panels, float *c,
                     int64_t c_row) {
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
        for (int64_t j = first; j < n; j += TILE_COLUMNS) {
            /* After the very last strip comes the panel that the next call is likely to start with. */
            int64_t next = j + TILE_COLUMNS < n ? (j + TILE_COLUMNS) * k + p * TILE_COLUMNS
                           : p + depth < k      ? first * k + (p + depth) * TILE_COLUMNS
                                                : (j + TILE_COLUMNS) * k;
            s.b = panels + j * k + p * TILE_COLUMNS;
            multiply_strip(&s, split, least(TILE_COLUMNS, n - j), a + p, c + j,
                           (uintptr_t)panels + next * sizeof(weight));
        }
    }
}
#endif
