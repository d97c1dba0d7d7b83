/* What the generated register tiles share with the loops around them.
 * The unit defines TILE_ROWS, TILE_COLUMNS and `weight`, the type of B's elements, before it includes this. */
#ifndef TW_CONTRACT_TILE_H
#define TW_CONTRACT_TILE_H
#include "contract.h"
#include "vector.h"

enum { TILE_VECTORS = TILE_COLUMNS / TW_LANES, LINE_BYTES = 64 };

/* k rows of B, as wide as the tile that reads them, and what else stays the same from one tile to the next. */
typedef struct strip {
    const weight *b;
    int64_t k;
    int64_t a_row, b_row, c_row;
    int64_t adds;       /* whether C already holds the sums of earlier rows of B */
    int64_t ahead_step; /* bytes between prefetches; a tile makes one for each cache line of B that it reads */
} strip;

/* Does `count` tiles, one below another, and meanwhile prefetches from `ahead` on. Returns where that stopped.
 * The address is an integer because it may lie outside any array. */
typedef uintptr_t stacked_tiles(const strip *s, int64_t count, const float *a, float *c, uintptr_t ahead);

/* A tile of few rows that spans several panels, `b_panel` elements apart. It leaves prefetching to the hardware,
 * which is quicker when there is next to no arithmetic to hide behind (21.5 against 18.5 GB/s on Zen 3). */
typedef struct flat_tile {
    void (*run)(const strip *s, int64_t b_panel, const float *a, float *c);
    int64_t columns;
} flat_tile;

/* Into L2, since what is prefetched is needed only a whole strip later. */
static inline void prefetch(uintptr_t address) { __builtin_prefetch((const void *)address, 0, 2); }

static inline int64_t least(int64_t x, int64_t y) { return x < y ? x : y; }
static inline int64_t ceil_div(int64_t x, int64_t y) { return (x + y - 1) / y; }
#endif
