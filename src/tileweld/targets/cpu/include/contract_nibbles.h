/* The packed routine for coded blocks of activations by 4-bit weights, in integer dot products.
 *
 * A panel starts with TILE_COLUMNS bytes that hold a `header`. Each block of weights then has a row of scales, a row
 * of excesses unless they are all 0, and its codes as rows of words. An excess is a zero point over TW_USUAL_ZERO, less
 * 1. A word holds eight neighbours along k: the first four in the low halves of its bytes, and then the others.
 * The unit defines TW_VNNI as `contract_integer_tile.h` says, or TW_SDOT if the CPU has Arm's dot product. */
#ifndef TW_CONTRACT_NIBBLES_H
#define TW_CONTRACT_NIBBLES_H
#define FACTOR tw_i8
#define WEIGHT tw_u8
#include "coded_block.h"
#include "contract_integer_tile.h"

enum { IN_F32, IN_F16, IN_BF16 }; /* the type of the scales and excesses */
typedef struct __attribute__((may_alias)) header {
    uint32_t parts; /* coded blocks in a block of weights */
    uint8_t type, has_excess;
} header;

enum { WORD_ROWS = TW_CODED / 8, ROW_BYTES = 4 * TILE_COLUMNS, CODE_BYTES = WORD_ROWS * ROW_BYTES };
enum { HEIGHT = 4 };         /* of a tile. On Zen 5 six rows are 7% slower, with VNNI or without. */
enum { AHEAD_BYTES = 4096 }; /* for a single tile. With L1 as the goal, that reads 15% faster than 2048 into L2. */

#define UNROLLED _Pragma("GCC unroll 8")
#define EACH_VECTOR(v) UNROLLED for (int v = 0; v < TILE_VECTORS; v++)
#define EACH_ROW(i) UNROLLED for (int i = 0; i < rows; i++)

/* A word takes so many steps. Without a dot instruction a block is summed in 16 bits, which hold 16 * 15 * 127. */
#if defined(TW_AVX2) || defined(TW_AVX512) || defined(TW_SDOT)
enum { STEPS = 2 };
TW_INLINE vu32 codes_of(vu32 words, int step) { return words >> 4 * step & 0x0f0f0f0f; }
TW_INLINE vu32 factors_of(const int8_t *eight, int step) { return tw_splat_u32(TW_AT(uint32_t, eight + 4 * step)); }
#else
enum { STEPS = 4 };
TW_INLINE vu32 codes_of(vu32 words, int step) { return words >> 4 * step & 0x000f000f; }
TW_INLINE vu32 factors_of(const int8_t *eight, int step) {
    const vu32 quad = tw_splat_u32(TW_AT(uint32_t, eight + step % 2 * 4));
    return (vu32)((vwords)(step < 2 ? quad << 8 : quad) >> 8);
}
#endif

#if (defined(TW_VNNI) && (defined(TW_AVX2) || defined(TW_AVX512))) || defined(TW_SDOT)
#define EACH_WORD UNROLLED /* in a loop, gcc spills sums that start out equal */
TW_INLINE vu32 first_sum(int32_t offset) { return tw_splat_u32((uint32_t)offset); }
TW_INLINE vi32 last_sum(vu32 sum, int32_t offset) { return (void)offset, (vi32)sum; }
#else
#define EACH_WORD _Pragma("GCC unroll 1")
TW_INLINE vu32 first_sum(int32_t offset) { return (void)offset, (vu32){0}; }
TW_INLINE vi32 last_sum(vu32 sum, int32_t offset) { return (vi32)(add_halves((vwords)sum) + (uint32_t)offset); }
#endif

TW_INLINE void add_codes(vu32 *sum, vu32 codes, vu32 factors) {
#if defined(TW_VNNI) && (defined(TW_AVX2) || defined(TW_AVX512))
    __asm__ volatile(TW_VNNI "vpdpbusd %2, %1, %0" : "+v"(*sum) : "v"(codes), "v"(factors));
#elif defined(TW_AVX2) || defined(TW_AVX512)
    vu32 products;
    __asm__ volatile("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0"
                     : "+v"(*sum), "=&v"(products)
                     : "v"(codes), "v"(factors));
#elif defined(TW_SDOT)
    __asm__ volatile(TW_NUMBER_REGISTERS ".inst 0x4e809400 | .L%0 | (.L%1 << 5) | (.L%2 << 16)"
                     : "+w"(*sum)
                     : "w"(codes), "w"(factors));
#else
    typedef uint16_t wrapping TW_VECTOR(4 * TW_LANES);
    *sum = (vu32)((wrapping)*sum + (wrapping)codes * (wrapping)factors);
#endif
}

static inline int64_t parameter_bytes(header h) { return (h.type == IN_F32 ? 4 : 2) * TILE_COLUMNS; }

TW_INLINE void load_parameters(header h, const uint8_t *row, vf32 *to) {
    if (h.type == IN_F16) EACH_VECTOR(v) to[v] = tw_load_f16((const tw_f16 *)row + v * TW_LANES);
    else if (h.type == IN_BF16) EACH_VECTOR(v) to[v] = tw_load_bf16((const tw_bf16 *)row + v * TW_LANES);
    else EACH_VECTOR(v) to[v] = tw_load_f32((const float *)row + v * TW_LANES);
}

typedef struct {
    header h;
    const uint8_t *panel; /* past its header */
    int64_t blocks, a_row, ahead_step;
    vf32 totals[HEIGHT][TILE_VECTORS]; /* the registers hold the integer sums of one block */
} sweep;

/* Adds what zero points other than the usual one make of a block. */
COMPILED_ONCE void add_excess(sweep *s, int rows, const uint8_t *parameters, const int8_t *a) {
    vf32 scales[TILE_VECTORS], excess[TILE_VECTORS];
    load_parameters(s->h, parameters, scales), load_parameters(s->h, parameters + parameter_bytes(s->h), excess);
    for (int i = 0; i < rows; i++, a += s->a_row) {
        const tw_coded_block *block = (const tw_coded_block *)a;
        const float sum = (float)block->offset * block->scale;
        EACH_VECTOR(v) s->totals[i][v] = tw_fma(scales[v] * excess[v], sum, s->totals[i][v]);
    }
}

/* It prefetches once for each cache line of codes that it reads, from `ahead` on, and returns where that stopped. */
TW_INLINE uintptr_t tile(const int rows, sweep *s, const int8_t *a, uintptr_t ahead) {
    const header h = s->h;
    const int64_t a_row = s->a_row, skipped = parameter_bytes(h) << h.has_excess;
    const uint64_t ahead_step = (uint64_t)s->ahead_step;
    const uint8_t *b = s->panel, *parameters = b;
#define PREFETCH(at) (rows < HEIGHT ? __builtin_prefetch((const void *)at) : prefetch(at))
#define BLOCK(i) ((const tw_coded_block *)(a + i * a_row))
    EACH_ROW(i) EACH_VECTOR(v) s->totals[i][v] = (vf32){0};
    for (int64_t left = s->blocks, parts = 0; left; left--, parts--, a += sizeof(tw_coded_block)) {
        if (!parts) {
            parameters = b, b += skipped, parts = h.parts;
            for (int64_t line = 0; line < skipped; line += LINE_BYTES)
                PREFETCH(ahead), ahead += least(skipped, LINE_BYTES) * ahead_step / LINE_BYTES;
        }
        vu32 sums[HEIGHT][TILE_VECTORS];
        EACH_ROW(i) EACH_VECTOR(v) sums[i][v] = first_sum(BLOCK(i)->offset);
        EACH_WORD for (int word = 0; word < WORD_ROWS; word++, b += ROW_BYTES) {
            UNROLLED for (int line = 0; line < ROW_BYTES; line += LINE_BYTES)
                PREFETCH(ahead), ahead += least(ROW_BYTES, LINE_BYTES) * ahead_step / LINE_BYTES;
            UNROLLED for (int step = 0; step < STEPS; step++) {
                vu32 codes[TILE_VECTORS];
                EACH_VECTOR(v) codes[v] = codes_of(tw_load_u32((const uint32_t *)b + v * TW_LANES), step);
                EACH_ROW(i) {
                    const vu32 factors = factors_of(BLOCK(i)->codes + 8 * word, step);
                    EACH_VECTOR(v) add_codes(&sums[i][v], codes[v], factors);
                }
            }
        }
        vf32 scales[TILE_VECTORS];
        load_parameters(h, parameters, scales);
        EACH_ROW(i) {
            const float scale = BLOCK(i)->scale;
            EACH_VECTOR(v) {
                const vf32 sum = tw_cast_i32_f32(last_sum(sums[i][v], BLOCK(i)->offset));
                s->totals[i][v] = tw_fma(sum, scales[v] * scale, s->totals[i][v]);
            }
        }
        if (h.has_excess) add_excess(s, rows, parameters, a);
    }
    return ahead;
}

#define DEFINE_TILE(rows) \
    static uintptr_t tile##rows(sweep *s, const int8_t *a, uintptr_t ahead) { return tile(rows, s, a, ahead); }
DEFINE_TILE(1)
DEFINE_TILE(2)
DEFINE_TILE(3)
DEFINE_TILE(4)
static __typeof__(tile1) *const tiles[HEIGHT] = {tile1, tile2, tile3, tile4};

void tw_contract_packed_nibbles(int64_t m, int64_t n, int64_t k, const int8_t *a, int64_t a_row, const uint8_t *panels,
                                float *c, int64_t c_row) {
    if (m == 0 || n == 0) return;
    sweep s;
    s.h = *(const header *)panels, s.blocks = ceil_div(k, TW_CODED), s.a_row = a_row;
    const int64_t block_bytes = (parameter_bytes(s.h) << s.h.has_excess) + (int64_t)s.h.parts * CODE_BYTES;
    const int64_t each = TILE_COLUMNS + ceil_div(s.blocks, s.h.parts) * block_bytes, count = ceil_div(m, HEIGHT);
    s.ahead_step = ceil_div(LINE_BYTES, count); /* several tiles share out the prefetching of the next panel */
    for (int64_t j = 0; j < n; j += TILE_COLUMNS, panels += each) {
        uintptr_t ahead = (uintptr_t)panels + (count > 1 ? each : AHEAD_BYTES);
        s.panel = panels + TILE_COLUMNS;
        for (int64_t first = 0, left = count, rows; left; left--, first += rows) {
            rows = ceil_div(m - first, left);
            ahead = tiles[rows - 1](&s, a + first * a_row, ahead);
            for (int64_t i = 0; i < rows; i++)
                EACH_VECTOR(v)
                    if (j + v * TW_LANES < n) tw_store_f32(c + (first + i) * c_row + j + v * TW_LANES, s.totals[i][v]);
        }
    }
}
#endif
