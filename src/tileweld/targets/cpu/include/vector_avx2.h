/* AVX2 with FMA and F16C: 8 lanes. */

#define TW_WHOLE "t" /* the operand modifier that names a ymm register */
#define TW_EXTRACT_HALF "vextractf128"
#define TW_INSERT_HALF "vinsertf128"
#define TW_ROUND(R, suffix, mode, x) \
    ({ R tw_r; __asm__("vround" suffix " " mode ", %1, %0" : "=x"(tw_r) : "x"(x)); tw_r; })
#include "vector_x86.h"

/* Shuffles that cross the middle of a register are slow, so each of these has one for every result. */
#define TW_EVERY_OTHER_IN_QUADS(l, first) (l / 4 * 4 + l % 2 * 2 + first + l / 2 % 2 * TW_LANES)
TW_INLINE vf32 tw_swap_middle_pairs(vf32 x) { return TW_ASM1(vf32, "vpermpd $0xd8,", x); }

TW_INLINE vf32 tw_unzip(vf32 a, vf32 b, int odd) {
    return tw_swap_middle_pairs(odd ? TW_SHUFFLE(a, b, TW_EVERY_OTHER_IN_QUADS, 1)
                                    : TW_SHUFFLE(a, b, TW_EVERY_OTHER_IN_QUADS, 0));
}

#define TW_COMPARE(a, op, b) (a op b)
#define TW_BLEND(m, a, b) __builtin_ia32_blendvps256((vf32)b, (vf32)a, (vf32)m)
#include "vector_lane_masks.h"

TW_INLINE unsigned tw_mask_bits(vbool m) { return __builtin_ia32_movmskps256((vf32)m); }
TW_INLINE int tw_any_half(vhbool m) { return __builtin_ia32_movmskps256((vf32)m) != 0; }

TW_INLINE tw_half tw_narrow16(vu32 x) {
    vf32 words = (vf32)(x & 0xffff);
    return TW_ASM2(tw_half, "vpackusdw", tw_low_half(words), tw_high_half(words));
}

typedef uint64_t tw_words TW_VECTOR(16);

TW_INLINE uint64_t tw_narrow8(vu32 x) {
    vf32 bytes = TW_ASM2(vf32, "vpshufb", x, tw_splat_u32(0x0c080400));
    return TW_ASM2(tw_words, "vpunpckldq", tw_low_half(bytes), tw_high_half(bytes))[0];
}

TW_INLINE void tw_write8(void *p, vu32 x) { TW_AT(uint64_t, p) = tw_narrow8(x); }

TW_INLINE void tw_write_past_cache8(void *p, vu32 x) {
    __asm__("movnti %1, %0" : "=m"(TW_AT(uint64_t, p)) : "r"(tw_narrow8(x)));
}

TW_INLINE vu32 tw_read_if32(const void *p, vbool m) { return (vu32)__builtin_ia32_maskloadps256(p, m); }
TW_INLINE vhu64 tw_read_if_half(const void *p, vhbool m) { return (vhu64)tw_read_if32(p, (vbool)m); }
TW_INLINE vu32 tw_read_part32(const void *p, int n) { return tw_read_if32(p, tw_first_lanes(n)); }

/* In pieces of 4, 2 and 1 lanes; every row has the same tail, so the branches are predicted. On a Zen 3, a softmax
 * row of 50 takes 105 cycles this way, 136 with masked stores, and 116 if the loads are in pieces too. */
TW_INLINE void tw_write_part32(void *p, vu32 x, int n) {
    if (n == TW_LANES) {
        TW_AT(vu32, p) = x;
        return;
    }
    tw_words rest = (tw_words)tw_low_half((vf32)x);
    if (n & 4) {
        TW_AT(tw_words, p) = rest;
        rest = (tw_words)tw_high_half((vf32)x);
    }
    if (n & 2) {
        TW_AT(uint64_t, TW_OFFSET(p, 4 * (n & 4))) = rest[0];
        rest = (tw_words){rest[1], rest[1]};
    }
    if (n & 1) TW_AT(float, TW_OFFSET(p, 4 * (n & 6))) = ((tw_quad)rest)[0];
}

#include "vector_by_lane.h"

TW_INLINE vu32 tw_read_part8(const void *p, int n) { return tw_widen8((tw_quad)(tw_words){tw_read_bytes(p, n), 0}); }
TW_INLINE void tw_write_part8(void *p, vu32 x, int n) { tw_write_bytes(p, tw_narrow8(x), n); }

TW_INLINE vu32 tw_read_part16(const void *p, int n) {
    uint64_t last = tw_read_bytes(TW_OFFSET(p, n > 4 ? 8 : 0), n > 4 ? 2 * n - 8 : 2 * n);
    return tw_widen16((tw_half)(n > 4 ? (tw_words){TW_AT(uint64_t, p), last} : (tw_words){last, 0}));
}

TW_INLINE void tw_write_part16(void *p, vu32 x, int n) {
    tw_words words = (tw_words)tw_narrow16(x);
    if (n > 4) TW_AT(uint64_t, p) = words[0];
    tw_write_bytes(TW_OFFSET(p, n > 4 ? 8 : 0), n > 4 ? words[1] : words[0], n > 4 ? 2 * n - 8 : 2 * n);
}

TW_INLINE vu32 tw_read_if8(const void *p, vbool m) {
    return tw_mask_bits(m) == 0xff ? tw_read8(p) : tw_read_each8(p, tw_iota_i64(), m);
}

TW_INLINE vu32 tw_read_if16(const void *p, vbool m) {
    return tw_mask_bits(m) == 0xff ? tw_read16(p) : tw_read_each16(p, tw_iota_i64(), m);
}

/* A gather clears its mask as it goes, and faults if any two of its registers are the same. It reads memory
 * that no operand can name, hence the clobber; and unless it is volatile too, gcc drops stores that only it reads. */
#define TW_GATHER(R, text, scale, p, offsets, mask)                                                                \
    ({                                                                                                             \
        R tw_r = {0}, tw_m = (R)(mask);                                                                            \
        __asm__ volatile(text " %1, (%2, %3, " scale "), %0"                                                       \
                         : "+&x"(tw_r), "+&x"(tw_m) : "r"(p), "x"(offsets) : "memory");                            \
        tw_r;                                                                                                      \
    })

TW_INLINE vu32 tw_read_at32(const void *p, vi64 offsets, vbool m) {
    return (vu32)tw_join_halves(TW_GATHER(tw_half, "vgatherqps", "4", p, offsets.low, tw_low_half((vf32)m)),
                                TW_GATHER(tw_half, "vgatherqps", "4", p, offsets.high, tw_high_half((vf32)m)));
}

TW_INLINE vhu64 tw_read_at_half(const void *p, vhi64 offsets, vhbool m) {
    return TW_GATHER(vhu64, "vgatherqpd", "8", p, offsets, m);
}

/* Quad k of the vector is the 16 bytes at p + k * step. */
TW_INLINE vf32 tw_read_quads(const void *p, int64_t step) {
    return tw_join_halves(TW_AT(tw_quad, p), TW_AT(tw_quad, TW_OFFSET(p, step)));
}

TW_INLINE void tw_write_quads(void *p, int64_t step, vf32 x) {
    TW_AT(tw_quad, p) = tw_low_half(x);
    TW_AT(tw_quad, TW_OFFSET(p, step)) = tw_high_half(x);
}
