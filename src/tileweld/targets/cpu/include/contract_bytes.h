/* The loops around the register tiles for uint8 by int8. The unit defines EXACT_QUADS, 1 if quads cannot saturate.
 *
 * A panel starts with a row of words, whose first is 1 if its weights lie in duos, and 0 if in quads. Its k is rounded
 * up to a multiple of 4 with zeros. */
#ifndef TW_CONTRACT_BYTES_H
#define TW_CONTRACT_BYTES_H
#include "contract_words.h"

/* The block of A that is copied to the stack, if it has to be widened or its rows end within a word: 100 KB. */
enum { BLOCK_ROWS = 8 * TILE_ROWS, BLOCK_DEPTH = 1024, BLOCK_ROW = 2 * BLOCK_DEPTH + LINE_BYTES };
enum { HEADER_BYTES = 4 * TILE_COLUMNS };

static inline int in_duos(const int8_t *panel) { return !EXACT_QUADS && panel[0]; }
static inline int64_t whole_words(int64_t k) { return ceil_div(k, 4) * 4; }

/* Rows are filled up with zeros to a whole vector. */
COMPILED_ONCE void copy_block(int64_t m, int64_t k, const uint8_t *a, int64_t a_row, int widens, uint8_t *block) {
    for (int64_t i = 0; i < m; i++, a += a_row, block += BLOCK_ROW) {
        int64_t p = 0;
        if (widens)
            for (; p + 2 * TW_LANES <= k; p += 2 * TW_LANES)
                TW_AT(vwords, block + 2 * p) = __builtin_convertvector(TW_AT(tw_duo_bytes, a + p), vwords) & 0xff;
        else
            for (; p + 4 * TW_LANES <= k; p += 4 * TW_LANES) TW_AT(vu32, block + p) = TW_AT(vu32, a + p);
        for (; p < k; p += TW_LANES) {
            vi32 x = tw_load_part_u8(a + p, least(TW_LANES, k - p));
            if (widens) tw_store_u16((uint16_t *)block + p, x);
            else tw_store_u8(block + p, x);
        }
    }
}

/* OFFSET is added to each byte of B on its way into a panel. ADDS says whether C holds anything before row p of B. */
#ifdef TW_NEON
enum { OFFSET = 128 };
#define ADDS(p) 1

/* Starts each row of C at minus what OFFSET is going to add to it. */
COMPILED_ONCE void cancel_offset(int64_t m, int64_t n, int64_t k, const uint8_t *a, int64_t a_row, int32_t *c,
                                 int64_t c_row) {
    for (int64_t i = 0; i < m; i++, a += a_row, c += c_row) {
        vu32 sums = {0};
        int64_t p = 0;
        for (; p + 4 * TW_LANES <= k; p += 4 * TW_LANES) {
            const vu32 pairs = TW_ASM1(vu32, "uaddlp %0.8h, %1.16b", TW_AT(vu32, a + p));
            __asm__("uadalp %0.4s, %1.8h" : "+w"(sums) : "w"(pairs));
        }
        for (; p < k; p += TW_LANES) sums += (vu32)tw_load_part_u8(a + p, least(TW_LANES, k - p));
        const vi32 start = (vi32)(tw_fold_add_u32(sums) * (uint32_t)-OFFSET);
        for (int64_t j = 0; j < n; j += TW_LANES) tw_store_i32(c + j, start);
    }
}
#else
enum { OFFSET = 0 };
#define ADDS(p) (p > 0)
#define cancel_offset(...)
#endif

/* A stretch of at most BLOCK_DEPTH along k. */
typedef struct stretch {
    int64_t m, k;
    const uint8_t *a;
    int64_t a_row, c_row;
    int adds;
    uint8_t *block;
    int copied; /* what the block holds: 0 for nothing, 1 for quads and 2 for duos */
} stretch;

COMPILED_ONCE void multiply_panels(stretch *s, int duos, int64_t n, const int8_t *b, int64_t b_panel, int32_t *c,
                                   uintptr_t after) {
    /* The bytes that fill up a row's last word meet zeros in B. */
    int in_place = !duos && (s->k % 4 == 0 || (!OFFSET && s->a_row > s->k)) && (s->a_row | (uintptr_t)s->a) % 4 == 0;
    if (!in_place && s->copied != 1 + duos)
        copy_block(s->m, s->k, s->a, s->a_row, duos, s->block), s->copied = 1 + duos;
    tw_word_product *multiply = tw_multiply_quads;
#if !EXACT_QUADS
    if (duos) multiply = tw_multiply_duos;
#endif
    multiply(s->m, n, ceil_div(s->k, duos ? 2 : 4), in_place ? s->a : s->block, (in_place ? s->a_row : BLOCK_ROW) / 4,
             b, b_panel, c, s->c_row, s->adds, after);
}

static inline int64_t block_rows(int64_t m) { return ceil_div(m, ceil_div(m, BLOCK_ROWS) * TILE_ROWS) * TILE_ROWS; }

void tw_contract_packed_i8(int64_t m, int64_t n, int64_t k, const uint8_t *a, int64_t a_row, const int8_t *panels,
                           int32_t *c, int64_t c_row) {
    if (m == 0 || n == 0 || k == 0) {
        clear(m, n, (float *)c, c_row);
        return;
    }
    _Alignas(LINE_BYTES) uint8_t block[BLOCK_ROWS * BLOCK_ROW];
    const int64_t each = HEADER_BYTES + whole_words(k) * TILE_COLUMNS, count = ceil_div(n, TILE_COLUMNS);
    const int64_t rows = block_rows(m), depth = block_depth(k, BLOCK_DEPTH);
    cancel_offset(m, n, k, a, a_row, c, c_row);
    for (int64_t p = 0; p < k; p += depth) {
        const int8_t *b = panels + HEADER_BYTES + p * TILE_COLUMNS;
        uintptr_t after = p + depth < k ? (uintptr_t)b + depth * TILE_COLUMNS : (uintptr_t)panels + count * each;
        for (int64_t i = 0; i < m; i += rows) {
            stretch s = {least(rows, m - i), least(depth, k - p), a + i * a_row + p, a_row, c_row, ADDS(p), block, 0};
            for (int64_t first = 0, end; first < count; first = end) {
                int duos = in_duos(panels + first * each);
                for (end = first + 1; end < count && in_duos(panels + end * each) == duos;) end++;
                int64_t j = first * TILE_COLUMNS;
                multiply_panels(&s, duos, least(end * TILE_COLUMNS, n) - j, b + first * each, each, c + i * c_row + j,
                                end < count ? (uintptr_t)b + end * each : after);
            }
        }
    }
}

/* Copies k x n elements of B into a panel, n <= TILE_COLUMNS. Nothing is known of them, so quads have to be exact. */
COMPILED_ONCE void pack_panel(int64_t k, int64_t n, const uint8_t *b, int64_t b_k, int64_t b_n, uint8_t *panel) {
    enum { GROUP = EXACT_QUADS ? 4 : 2 };
    for (int64_t j = 0; j < n; j += TW_LANES) {
        int64_t lanes = least(TW_LANES, n - j);
        for (int64_t p = 0; p < k; p += GROUP) {
            vu32 group = {0};
            const uint8_t *from = b + p * b_k + j * b_n;
            if (b_k == 1 && lanes == TW_LANES && p + GROUP <= k) {
                group = EXACT_QUADS ? tw_read_steps32(from, b_n) : tw_read_steps16(from, b_n);
            } else {
                for (int row = 0; row < least(GROUP, k - p); row++, from += b_k)
                    group |= (vu32)(b_n == 1 ? tw_load_part_u8(from, lanes) : tw_load_strided_u8(from, b_n, lanes))
                             << 8 * row;
            }
            if (EXACT_QUADS) tw_write32(panel + p * TILE_COLUMNS + j * GROUP, group ^ OFFSET * 0x01010101u);
            else tw_write16(panel + p * TILE_COLUMNS + j * GROUP, group);
        }
    }
}

void tw_contract_i8(int64_t m, int64_t n, int64_t k, const uint8_t *a, int64_t a_row, const int8_t *b, int64_t b_k,
                    int64_t b_n, int32_t *c, int64_t c_row) {
    if (m == 0 || n == 0 || k == 0) {
        clear(m, n, (float *)c, c_row);
        return;
    }
    _Alignas(LINE_BYTES) uint8_t block[BLOCK_ROWS * BLOCK_ROW], panel[BLOCK_DEPTH * TILE_COLUMNS];
    const int64_t rows = block_rows(m), depth = block_depth(k, BLOCK_DEPTH);
    cancel_offset(m, n, k, a, a_row, c, c_row);
    for (int64_t p = 0; p < k; p += depth)
        for (int64_t i = 0; i < m; i += rows) {
            stretch s = {least(rows, m - i), least(depth, k - p), a + i * a_row + p, a_row, c_row, ADDS(p), block, 0};
            for (int64_t j = 0; j < n; j += TILE_COLUMNS) {
                int64_t width = least(TILE_COLUMNS, n - j);
                pack_panel(s.k, width, (const uint8_t *)b + p * b_k + j * b_n, b_k, b_n, panel);
                multiply_panels(&s, !EXACT_QUADS, width, (int8_t *)panel, 0, c + i * c_row + j, (uintptr_t)panel);
            }
        }
}
#endif
