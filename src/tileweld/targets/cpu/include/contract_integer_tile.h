/* What the register tiles for integers are written in. Their operands and sums pass as the bits of a vf32.
 *
 * A quad is four bytes that are neighbours along k, unsigned in A and signed in B. A duo is two such neighbours,
 * widened to 16 bits each. The unit defines TW_VNNI, as the instruction's prefix, if the CPU has `vpdpbusd`. */
#ifndef TW_CONTRACT_INTEGER_TILE_H
#define TW_CONTRACT_INTEGER_TILE_H
#include "contract_tile.h"

typedef int16_t vwords TW_VECTOR(4 * TW_LANES);
typedef int8_t tw_duo_bytes TW_VECTOR(2 * TW_LANES);

/* Emulated on 16 lanes, the products are too long to compile in every tile, and serve only to test. */
#if TW_LANES == 16 && !defined(TW_AVX512)
#define PRODUCTS TW_OUTLINE
#else
#define PRODUCTS TW_INLINE
#endif

TW_INLINE vf32 panel_duo(const tw_duo *row, int j) {
#if defined(TW_AVX2) || defined(TW_AVX512)
    return TW_ASM_LOAD(vf32, "vpmovsxbw", tw_half, row + j * TW_LANES);
#else
    return (vf32)__builtin_convertvector(TW_AT(tw_duo_bytes, row + j * TW_LANES), vwords);
#endif
}

/* Lane by lane, the sum of the two 16-bit halves. */
TW_INLINE vu32 add_halves(vwords x) { return (vu32)(((vi32)((vu32)x << 16) >> 16) + ((vi32)x >> 16)); }

/* A product of two bytes fits 16 bits, whatever their signs. */
PRODUCTS void add_duo_products(vf32 *sum, vf32 x, vf32 y) {
#if defined(TW_AVX2) || defined(TW_AVX512)
    vf32 products;
    __asm__ volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+v"(*sum), "=&v"(products) : "v"(x), "v"(y));
#else
    *sum = (vf32)((vu32)*sum + add_halves((vwords)x * (vwords)y));
#endif
}

/* On x86 without VNNI each two products are added in 16 bits, with saturation. There `pack` lays a panel out in quads
 * only if no two of its weights can reach that limit. */
PRODUCTS void add_quad_products(vf32 *sum, vf32 x, vf32 y) {
#if defined(TW_VNNI) && (defined(TW_AVX2) || defined(TW_AVX512))
    __asm__ volatile(TW_VNNI "vpdpbusd %2, %1, %0" : "+v"(*sum) : "v"(x), "v"(y));
#elif defined(TW_AVX2) || defined(TW_AVX512)
    static const vu32 ones = {TW_EACH(TW_SAME, 0x10001)}; /* in memory, as no register is left for it */
    vf32 products;
    __asm__ volatile("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
                     : "+v"(*sum), "=&v"(products)
                     : "v"(x), "v"(y), "m"(ones));
#else
    vwords even = (vwords)((vu32)x & 0xff00ff) * ((vwords)((vu32)y << 8) >> 8);
    vwords odd = (vwords)((vu32)x >> 8 & 0xff00ff) * ((vwords)y >> 8);
    *sum = (vf32)((vu32)*sum + add_halves(even) + add_halves(odd));
#endif
}
#endif
