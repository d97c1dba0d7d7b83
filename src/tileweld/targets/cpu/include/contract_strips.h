/* The loops that cover a strip of B with register tiles. The unit defines `stacks` and `flats`, its tables of tiles. */
#ifndef TW_CONTRACT_STRIPS_H
#define TW_CONTRACT_STRIPS_H
#include "contract_tile.h"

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
    const int64_t line = LINE_BYTES / sizeof(factor);
    return k <= most ? k : ceil_div(k, ceil_div(k, most) * line) * line;
}

static inline void multiply_strip(const strip *s, row_split split, int64_t width, const factor *a, float *c,
                                  uintptr_t ahead) {
    int64_t vectors = ceil_div(width, TW_LANES), done = split.tall * split.rows;
    ahead = stacks[split.rows - 1][vectors - 1](s, split.tall, a, c, ahead);
    if (split.low) stacks[split.rows - 2][vectors - 1](s, split.low, a + done * s->a_row, c + done * s->c_row, ahead);
}

/* Does as many of the n columns as whole flat tiles cover, and returns how many that is. m <= FLAT_ROWS. */
COMPILED_ONCE int64_t multiply_flat(strip s, int64_t m, int64_t n, int64_t b_panel, const factor *a, float *c) {
    int64_t rows = m <= TILE_ROWS / 2 ? m : m / 2, j = 0;
    flat_tile *const *const tiles = flats[rows - 1]; /* of 2 panels, 3 and so on, and then a null */
    for (int64_t left = n / TILE_COLUMNS; left >= 2;) {
        int64_t panels = 2;
        while (panels < left && tiles[panels - 1]) panels++;
        panels -= left - panels == 1 && panels > 2; /* so 5 is 3 + 2, and no panel is read alone */
        for (int64_t i = 0; i < m; i += rows) tiles[panels - 2](&s, b_panel, a + i * s.a_row, c + i * s.c_row + j);
        left -= panels, j += panels * TILE_COLUMNS, s.b += panels * b_panel;
    }
    return j;
}

/* Panels are `b_panel` weights apart, and `after` is the strip that is likely to follow the last. */
static inline void multiply_block(strip s, int64_t m, int64_t n, int64_t b_panel, const factor *a, float *c,
                                  uintptr_t after) {
    const weight *b = s.b;
    int64_t j = m <= FLAT_ROWS ? multiply_flat(s, m, n, b_panel, a, c) : 0;
    row_split split = split_rows(m);
    s.ahead_step = ceil_div(least(LINE_BYTES, TILE_COLUMNS * sizeof(weight)), split.tall + split.low);
    s.unrolls = m > TILE_ROWS;
    for (; j < n; j += TILE_COLUMNS) {
        s.b = b + j / TILE_COLUMNS * b_panel;
        uintptr_t ahead = j + TILE_COLUMNS < n ? (uintptr_t)(s.b + b_panel) : after;
        multiply_strip(&s, split, least(TILE_COLUMNS, n - j), a, c + j, ahead);
    }
}

TW_OUTLINE void clear(int64_t m, int64_t n, float *c, int64_t c_row) {
    for (int64_t j = 0; j < n; j += TW_LANES)
        for (int64_t i = 0; i < m; i++) tw_store_f32(c + i * c_row + j, (vf32){0});
}
#endif
