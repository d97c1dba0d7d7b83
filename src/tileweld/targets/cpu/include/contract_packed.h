/* The loops around the register tiles when B is packed. The unit defines CONTRACT_PACKED, the entry point's name. */
#ifndef TW_CONTRACT_PACKED_H
#define TW_CONTRACT_PACKED_H
#include "contract_strips.h"

/* Rows of B in a strip. Nothing needs to fit L1: A and B both stream from L2 at full speed, and each strip after
 * the first costs a load and a store of C. On Zen 3, 128 is 3% slower and 256 is 1% slower; 1024 is no faster, and
 * leaves room in L2 for half as many rows of A. */
enum { PACKED_DEPTH = 512 };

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
