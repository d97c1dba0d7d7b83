/* The packed routine for weights that are held as codes of 4 or 8 bits, with a scale for each block of a column.
 *
 * A panel is rows of TILE_COLUMNS words. The first row is a `header`. Each block then has a row of scales, a row of
 * zero points unless they are all alike, and its codes. A word holds neighbours along k, the earliest lowest. */
#ifndef TW_CONTRACT_BLOCKS_H
#define TW_CONTRACT_BLOCKS_H
#include "contract_strips.h"

typedef struct __attribute__((may_alias)) header {
    uint32_t bits, block, has_zeros;
    float zero;
} header;

/* Up to this many rows widen the codes in registers, two at a time. More share a strip that is widened into L1. */
enum { DIRECT_ROWS = 4, STRIP_DEPTH = 4096 / TILE_COLUMNS, PAIR = 2 };

/* The hardware alone does not keep memory busy behind this much arithmetic. */
enum { AHEAD_BYTES = 2048 };

#define UNROLLED _Pragma("GCC unroll 8")

static inline int64_t block_words(header h) { return (1 + h.has_zeros + h.block * h.bits / 32) * TILE_COLUMNS; }

TW_INLINE vf32 zeros_of(header h, const uint32_t *block) {
    return h.has_zeros ? (vf32)tw_load_u32(block + TILE_COLUMNS) : tw_splat_f32(h.zero);
}

TW_INLINE vf32 masked_code(vu32 words, uint32_t mask) { return tw_cast_i32_f32((vi32)(words & mask)); }

/* One or two rows of A by a PAIR of vectors of a panel, of which only the first may be wanted. */
TW_INLINE void rows_by_codes(const int rows, const int bits, header h, int64_t k, const float *a, int64_t a_row,
                             const uint32_t *block, int vectors, float *c, int64_t c_row) {
    const int codes = 32 / bits;
    const uint32_t mask = (1u << bits) - 1;
    vf32 totals[2][PAIR] = {{{0}}};
    for (int64_t start = 0; start < k; start += h.block, block += block_words(h)) {
        const uint32_t *row = block + (1 + h.has_zeros) * TILE_COLUMNS;
        const vf32 zeros[PAIR] = {zeros_of(h, block), zeros_of(h, block + TW_LANES)};
        const int64_t end = least(start + h.block, k);
        vf32 sums[2][PAIR] = {{{0}}}; /* a single row has one for its even codes and one for the odd */
        int64_t p = start;
        __builtin_prefetch((const void *)((uintptr_t)block + AHEAD_BYTES));
        for (; p + codes <= end; p += codes, row += TILE_COLUMNS) {
            __builtin_prefetch((const void *)((uintptr_t)row + AHEAD_BYTES));
            UNROLLED for (int code = 0; code < codes; code++)
                UNROLLED for (int v = 0; v < PAIR; v++) {
                    vf32 steps = masked_code(tw_load_u32(row + v * TW_LANES) >> code * bits, mask) - zeros[v];
                    UNROLLED for (int i = 0; i < rows; i++)
                        add_product(&sums[rows == 1 ? code % 2 : i][v], tw_splat_f32(a[i * a_row + p + code]), steps);
                }
        }
        UNROLLED for (int i = 0; i < rows; i++)
            UNROLLED for (int v = 0; v < PAIR; v++) {
                vf32 sum = rows == 1 ? sums[0][v] + sums[1][v] : sums[i][v];
                for (int code = 0; __builtin_expect(code < end - p, 0); code++)
                    sum = tw_fma(masked_code(tw_load_u32(row + v * TW_LANES) >> code * bits, mask) - zeros[v],
                                 a[i * a_row + p + code], sum);
                totals[i][v] = tw_fma(sum, (vf32)tw_load_u32(block + v * TW_LANES), totals[i][v]);
            }
    }
    UNROLLED for (int i = 0; i < rows; i++) {
        tw_store_f32(c + i * c_row, totals[i][0]);
        if (vectors > 1) tw_store_f32(c + i * c_row + TW_LANES, totals[i][1]);
    }
}

COMPILED_ONCE void rows_by_panel(header h, int64_t m, int64_t n, int64_t k, const float *a, int64_t a_row,
                                 const uint32_t *panel, float *c, int64_t c_row) {
    for (int64_t j = 0; j < n; j += PAIR * TW_LANES) {
        int vectors = ceil_div(n - j, TW_LANES);
        if (m == 1 && h.bits == 4) rows_by_codes(1, 4, h, k, a, a_row, panel + j, vectors, c + j, c_row);
        else if (m == 1) rows_by_codes(1, 8, h, k, a, a_row, panel + j, vectors, c + j, c_row);
        else if (h.bits == 4) rows_by_codes(2, 4, h, k, a, a_row, panel + j, vectors, c + j, c_row);
        else rows_by_codes(2, 8, h, k, a, a_row, panel + j, vectors, c + j, c_row);
    }
}

/* Rows [first, end) of a panel as floats, and the rest of their last word. `first` is a multiple of 8. */
TW_INLINE void widen_codes(const int bits, header h, int64_t first, int64_t end, const uint32_t *panel, float *to) {
    const int codes = 32 / bits;
    const uint32_t *block = panel + first / h.block * block_words(h);
    for (int64_t start = first - first % h.block; start < end; start += h.block, block += block_words(h)) {
        const int64_t from = start < first ? first : start, stop = least(start + h.block, end);
        for (int j = 0; j < TILE_COLUMNS; j += TW_LANES) {
            const vf32 scales = (vf32)tw_load_u32(block + j), zeros = zeros_of(h, block + j);
            const uint32_t *row = block + (1 + h.has_zeros + (from - start) / codes) * TILE_COLUMNS + j;
            for (int64_t p = from; p < stop; p += codes, row += TILE_COLUMNS) {
                const vu32 words = tw_load_u32(row);
                UNROLLED for (int code = 0; code < codes; code++)
                    tw_store_f32(to + (p - first + code) * TILE_COLUMNS + j,
                                 (masked_code(words >> code * bits, (1u << bits) - 1) - zeros) * scales);
                __builtin_prefetch((const void *)((uintptr_t)row + AHEAD_BYTES));
            }
        }
    }
}

void tw_contract_packed_u8(int64_t m, int64_t n, int64_t k, const float *a, int64_t a_row, const uint8_t *panels,
                           float *c, int64_t c_row) {
    if (m == 0 || n == 0) return;
    _Alignas(LINE_BYTES) float widened[STRIP_DEPTH * TILE_COLUMNS];
    const header h = *(const header *)panels;
    const int64_t each = TILE_COLUMNS + ceil_div(k, h.block) * block_words(h), depth = block_depth(k, STRIP_DEPTH);
    const uint32_t *panel = (const uint32_t *)panels + TILE_COLUMNS;
    const row_split split = split_rows(m);
    strip s = {.b = widened, .a_row = a_row, .b_row = TILE_COLUMNS, .c_row = c_row, .unrolls = 1};
    for (int64_t j = 0; j < n; j += TILE_COLUMNS, panel += each) {
        const int64_t width = least(TILE_COLUMNS, n - j);
        for (int64_t i = 0; m <= DIRECT_ROWS && i < m; i += 2)
            rows_by_panel(h, least(2, m - i), width, k, a + i * a_row, a_row, panel, c + i * c_row + j, c_row);
        for (int64_t p = 0; m > DIRECT_ROWS && p < k; p += depth) {
            s.k = least(depth, k - p), s.adds = p > 0;
            if (h.bits == 4) widen_codes(4, h, p, p + s.k, panel, widened);
            else widen_codes(8, h, p, p + s.k, panel, widened);
            multiply_strip(&s, split, width, a + p, c + j, (uintptr_t)widened);
        }
    }
}
#endif
