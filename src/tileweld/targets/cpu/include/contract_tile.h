/* What the generated register tiles share with the loops around them.
 * The unit defines TILE_ROWS, TILE_COLUMNS, and the types of A's and B's elements, FACTOR and WEIGHT, before it
 * includes this. */
#ifndef TW_CONTRACT_TILE_H
#define TW_CONTRACT_TILE_H
#include "contract.h"
#include "vector.h"

/* For functions that hold a loop of their own: inlining them would only make the unit slower to build. */
#define COMPILED_ONCE static __attribute__((noinline))

/* Volatile assembly fixes a tile's inner loop, so gcc's passes find next to nothing in it, and only cost time. */
#if defined(TW_COLD_IS_UNOPTIMISED) && !defined(__clang__) && (defined(TW_AVX2) || defined(TW_AVX512))
#define AS_WRITTEN static __attribute__((optimize("Og")))
#else
#define AS_WRITTEN static
#endif

/* Neighbours along k, the earliest lowest: a word of two bf16 or of small integers, and two bytes. */
typedef uint32_t __attribute__((may_alias)) tw_pair;
typedef tw_pair tw_split_quad;
typedef uint16_t __attribute__((may_alias)) tw_duo;

typedef FACTOR factor;
typedef WEIGHT weight;
enum { TILE_VECTORS = TILE_COLUMNS / TW_LANES, LINE_BYTES = 64 };

/* k rows of B, as wide as the tile that reads them, and what else stays the same from one tile to the next. */
typedef struct strip {
    const weight *b;
    int64_t k;
    int64_t a_row, b_row, c_row;
    int64_t adds;       /* whether C already holds the sums of earlier rows of B */
    int64_t unrolls;    /* whether b_row is TILE_COLUMNS, and prefetches twice as far apart would skip no line */
    int64_t ahead_step; /* bytes between prefetches; a tile makes one for each cache line of B that it reads */
    const float *bias;  /* if not NULL, the tiles that can apply an epilogue add this row to their sums */
    int64_t clamps;     /* whether they then keep them between these two */
    float low, high;
} strip;

/* Does `count` tiles, one below another, and meanwhile prefetches from `ahead` on. Returns where that stopped.
 * The address is an integer because it may lie outside any array. */
typedef uintptr_t stacked_tiles(const strip *s, int64_t count, const factor *a, float *c, uintptr_t ahead);

/* A tile of few rows that spans several panels, `b_panel` elements apart. It leaves prefetching to the hardware,
 * which is quicker when there is next to no arithmetic to hide behind (21.5 against 18.5 GB/s on Zen 3). */
typedef void flat_tile(const strip *s, int64_t b_panel, const factor *a, float *c);

/* Vector j of a panel's row. */
TW_INLINE vf32 panel_f32(const float *row, int j) { return tw_load_f32(row + j * TW_LANES); }
TW_INLINE vf32 panel_f16(const tw_f16 *row, int j) { return tw_load_f16(row + j * TW_LANES); }

/* `pack` interleaves each two vectors of bf16, so that widening either is one shift or one mask. NEON has no register
 * left for the mask, and widens plain ones in one instruction. */
TW_INLINE vf32 panel_bf16(const tw_bf16 *row, int j) {
#ifdef TW_NEON
    return TW_ASM1(vf32, "shll %0.4s, %1.4h, #16", TW_AT(double, row + j * TW_LANES));
#else
    vu32 pair = tw_load_u32((const uint32_t *)(row + j / 2 * 2 * TW_LANES));
    return (vf32)(j % 2 ? pair & 0xffff0000 : pair << 16);
#endif
}

/* Pairs pass through the tiles as the bits of a vf32. */
TW_INLINE vf32 panel_pair(const tw_pair *row, int j) { return (vf32)tw_load_u32(row + j * TW_LANES); }
TW_INLINE vf32 splat_pair(tw_pair pair) { return (vf32)tw_splat_u32(pair); }

/* With nearly every register taken, gcc and clang reorder plain FMAs until they spill or copy the sums, which costs
 * an unrolled loop 7 to 20%. Volatile assembly keeps each sum in its register, and the order as it is printed. */
static inline __attribute__((always_inline)) void add_product(vf32 *sum, vf32 x, vf32 y) {
#if defined(TW_AVX2) || defined(TW_AVX512)
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(*sum) : "v"(x), "v"(y));
#else
    *sum = tw_fma(x, y, *sum);
#endif
}

/* NEON multiplies by one lane of a register, which holds either a vector or a lone float. So one load of A serves four
 * rows of B, and none needs a broadcast, which would take a turn in the pipes that multiply. */
#ifdef TW_NEON
#define add_lane_product(sum, x, lane, y)                                                      \
    ({ __asm__ volatile("fmla %0.4s, %1.4s, %2.s[" #lane "]" : "+w"(sum) : "w"(y), "w"(x)); })
#endif

/* Adds the product of the high halves of each lane, and then that of the low halves. The instruction, unlike its
 * emulation, takes subnormal numbers for zero. A unit that is not to use it defines PAIRS_BY_FMA. */
static inline __attribute__((always_inline)) void add_pair_products(vf32 *sum, vf32 x, vf32 y) {
#if defined(TW_AVX512) && !defined(PAIRS_BY_FMA)
    __asm__ volatile("vdpbf16ps %2, %1, %0" : "+v"(*sum) : "v"(x), "v"(y));
#else
    *sum = tw_fma_f32((vf32)((vu32)x & 0xffff0000), (vf32)((vu32)y & 0xffff0000), *sum);
    *sum = tw_fma_f32((vf32)((vu32)x << 16), (vf32)((vu32)y << 16), *sum);
#endif
}

/* Opaque, or gcc works out the address of every sum before the loop and keeps them all on the stack. */
TW_INLINE float *next_row(float *row, int64_t stride) {
    __asm__ volatile("" : "+r"(row));
    return row + stride;
}

/* Into L2, since what is prefetched is needed only a whole strip later. */
TW_INLINE void prefetch(uintptr_t address) { __builtin_prefetch((const void *)address, 0, 2); }

/* Neither bound is NaN. */
TW_INLINE vf32 clamped(vf32 x, vf32 low, vf32 high) { return tw_below_f32(high, tw_above_f32(low, x)); }

static inline int64_t least(int64_t x, int64_t y) { return x < y ? x : y; }
static inline int64_t ceil_div(int64_t x, int64_t y) { return (x + y - 1) / y; }
#endif
