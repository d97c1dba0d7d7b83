/* A run of activations as bytes, for the products with 4-bit weights. A row is a whole number of these. */
#ifndef TW_CODED_BLOCK_H
#define TW_CODED_BLOCK_H
#include <stdint.h>

enum { TW_CODED = 32, TW_USUAL_ZERO = 8 };

typedef struct __attribute__((may_alias)) tw_coded_block {
    int8_t codes[TW_CODED]; /* within +-127 */
    float scale;
    int32_t offset; /* -TW_USUAL_ZERO times the sum of the codes: what the weights' zero point adds to a product */
} tw_coded_block;
#endif
