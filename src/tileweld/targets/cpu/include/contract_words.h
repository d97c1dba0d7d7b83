/* Makes the unit's integer tiles a `tw_word_product`. The unit defines CONTRACT_PACKED, its name. */
#ifndef TW_CONTRACT_WORDS_H
#define TW_CONTRACT_WORDS_H
#include "contract_strips.h"

void CONTRACT_PACKED(int64_t m, int64_t n, int64_t k, const void *a, int64_t a_row, const void *b, int64_t b_panel,
                     int32_t *c, int64_t c_row, int adds, uintptr_t after) {
    strip s = {.b = b, .k = k, .a_row = a_row, .b_row = TILE_COLUMNS, .c_row = c_row, .adds = adds};
    multiply_block(s, m, n, b_panel / (int64_t)sizeof(weight), a, (float *)c, after);
}
#endif
