/* What the register tiles for integers are written in. Their operands and sums pass as the bits of a vf32.
 *
 * A quad is four bytes that are neighbours along k, unsigned in A and signed in B. A duo is two such neighbours,
 * widened to 16 bits each. The unit defines TW_VNNI, as the instruction's prefix, if the CPU has `vpdpbusd`.
 *
 * NEON multiplies only bytes that are alike in sign. There B's are unsigned too, and 128 more than their values. */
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

#ifdef TW_NEON
/* `udot` by lane, as a number: no one directive or flag makes gcc, clang and zig all accept its name. */
#define add_lane_quad_products(sum, x, lane, y)                                                           \
    ({                                                                                                    \
        __asm__ volatile(TW_NUMBER_REGISTERS ".inst 0x6f80e000 | .L%0 | (.L%1 << 5) | (.L%2 << 16) | %c3" \
                         : "+w"(sum)                                                                      \
                         : "w"(y), "w"(x), "i"(lane % 2 << 21 | lane / 2 << 11));                         \
    })
#define TW_NUMBER_REGISTERS                                                                                        \
    ".ifndef .Lv0; .irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n" \
    ".set .Lv\\n, \\n\n.endr\n.endif\n"

/* Without `udot`, quads are split: the lower half of a register has the first two bytes of each, and the upper half
 * the others. */
TW_INLINE vf32 split_quads(vf32 x) {
    const vu32 order = {0x05040100, 0x0d0c0908, 0x07060302, 0x0f0e0b0a};
    return TW_ASM2(vf32, "tbl %0.16b, {%1.16b}, %2.16b", x, order);
}

TW_INLINE vf32 panel_split_quad(const tw_pair *row, int j) { return split_quads(panel_pair(row, j)); }
TW_INLINE vf32 splat_split_quad(tw_pair quad) { return split_quads(splat_pair(quad)); }
#endif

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
#elif defined(TW_NEON)
    vf32 products;
    __asm__ volatile("umull %1.8h, %2.8b, %3.8b\n\tuadalp %0.4s, %1.8h\n\t"
                     "umull2 %1.8h, %2.16b, %3.16b\n\tuadalp %0.4s, %1.8h"
                     : "+w"(*sum), "=&w"(products)
                     : "w"(x), "w"(y));
#else
    vwords even = (vwords)((vu32)x & 0xff00ff) * ((vwords)((vu32)y << 8) >> 8);
    vwords odd = (vwords)((vu32)x >> 8 & 0xff00ff) * ((vwords)y >> 8);
    *sum = (vf32)((vu32)*sum + add_halves(even) + add_halves(odd));
#endif
}
#endif
