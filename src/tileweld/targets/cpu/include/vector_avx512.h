/* AVX-512 F, VL, BW and DQ: 16 lanes, and masks of one bit a lane. */

#define TW_WHOLE "g" /* the operand modifier that names a zmm register */
#define TW_EXTRACT_HALF "vextractf32x8"
#define TW_INSERT_HALF "vinsertf32x8"
#define TW_ROUND(R, suffix, mode, x) TW_ASM1(R, "vrndscale" suffix " " mode ",", x)
#include "vector_x86.h"

typedef uint16_t vbool;
typedef uint8_t vhbool;
typedef long long tw_longs TW_VECTOR(64); /* vhi64, as the builtins spell it */

#ifdef __clang__
#define TW_BLEND(kind, m, a, b) __builtin_ia32_select##kind##_512(m, TW_HIDDEN(a), TW_HIDDEN(b))
#else
#define TW_BLEND(kind, m, a, b) __builtin_ia32_blendm##kind##_512_mask(b, a, m)
#endif

/* The last argument of a float's compare asks for the current rounding mode; integers have none. */
#define TW_DEFINE_MASKING(T, Mask, Operand, kind, compare, ...)                                          \
    TW_INLINE Mask tw_eq_##T(v##T a, v##T b) { return compare((Operand)a, (Operand)b, 0, __VA_ARGS__); } \
    TW_INLINE Mask tw_lt_##T(v##T a, v##T b) { return compare((Operand)a, (Operand)b, 1, __VA_ARGS__); } \
    TW_INLINE Mask tw_le_##T(v##T a, v##T b) { return compare((Operand)a, (Operand)b, 2, __VA_ARGS__); } \
    TW_INLINE Mask tw_ne_##T(v##T a, v##T b) { return compare((Operand)a, (Operand)b, 4, __VA_ARGS__); } \
    TW_INLINE v##T tw_select_##T(Mask m, v##T a, v##T b) { return (v##T)TW_BLEND(kind, m, (Operand)a, (Operand)b); }
TW_DEFINE_MASKING(f32, vbool, vf32, ps, __builtin_ia32_cmpps512_mask, 0xffff, 4)
TW_DEFINE_MASKING(i32, vbool, vi32, d, __builtin_ia32_cmpd512_mask, 0xffff)
TW_DEFINE_MASKING(u32, vbool, vi32, d, __builtin_ia32_ucmpd512_mask, 0xffff)
TW_DEFINE_MASKING(hf64, vhbool, vhf64, pd, __builtin_ia32_cmppd512_mask, 0xff, 4)
TW_DEFINE_MASKING(hi64, vhbool, tw_longs, q, __builtin_ia32_cmpq512_mask, 0xff)
TW_DEFINE_MASKING(hu64, vhbool, tw_longs, q, __builtin_ia32_ucmpq512_mask, 0xff)

TW_INLINE vbool tw_splat_bool(int x) { return x ? 0xffff : 0; }
TW_INLINE vbool tw_first_lanes(int n) { return (vbool)((1u << n) - 1); }
TW_INLINE vi32 tw_cast_bool_i32(vbool m) { return tw_select_i32(m, tw_splat_i32(1), tw_splat_i32(0)); }
TW_INLINE unsigned tw_mask_bits(vbool m) { return m; }
TW_INLINE int tw_any_half(vhbool m) { return m != 0; }
TW_INLINE vhbool tw_low_mask(vbool m) { return (vhbool)m; }
TW_INLINE vhbool tw_high_mask(vbool m) { return (vhbool)(m >> 8); }
TW_INLINE vbool tw_join_masks(vhbool low, vhbool high) { return __builtin_ia32_kunpckhi(high, low); }

/* x, with a NaN in every lane where `source` has one. gcc folds no masked builtin, so a constant takes the
 * plain form, which does fold. */
TW_INLINE vf32 tw_keep_nan_f32(vf32 x, vf32 source) {
    if (__builtin_constant_p(source)) return (vf32)((vi32)x | (source != source));
    return tw_select_f32(tw_ne_f32(source, source), source, x);
}

TW_INLINE vhf64 tw_keep_nan_hf64(vhf64 x, vhf64 source) {
    return tw_select_hf64(tw_ne_hf64(source, source), source, x);
}

TW_INLINE vhf64 tw_cast_hi64_hf64(vhi64 x) { return TW_ASM1(vhf64, "vcvtqq2pd", x); }
TW_INLINE vhf64 tw_cast_hu64_hf64(vhu64 x) { return TW_ASM1(vhf64, "vcvtuqq2pd", x); }
TW_INLINE vhi64 tw_cast_hf64_hi64(vhf64 x) { return TW_ASM1(vhi64, "vcvttpd2qq", x); }

TW_INLINE vhu64 tw_cast_hf64_hu64(vhf64 x) {
    return (vhu64)tw_cast_hf64_hi64(tw_select_hf64(tw_le_hf64(tw_splat_hf64(0x1p63), x), x - 0x1p64, x));
}

/* True for a NaN too. */
TW_INLINE vbool tw_not_below(vf32 a, vf32 b) { return __builtin_ia32_cmpps512_mask(a, b, 5, 0xffff, 4); }

/* x * 2^n where m is set and 0 elsewhere, with no arithmetic done on the lanes that are off. */
#define TW_HAS_SCALE 1
TW_INLINE vf32 tw_scale_if(vbool m, vf32 x, vf32 n) {
    vf32 r;
    __asm__("vscalefps %2, %1, %0%{%3%}%{z%}" : "=v"(r) : "v"(x), "v"(n), "Yk"(m));
    return r;
}

TW_INLINE vf32 tw_unzip(vf32 a, vf32 b, int odd) {
    return odd ? TW_SHUFFLE(a, b, TW_EVERY_OTHER, 1) : TW_SHUFFLE(a, b, TW_EVERY_OTHER, 0);
}

TW_INLINE tw_quad tw_narrow8(vu32 x) { return TW_ASM1(tw_quad, "vpmovdb", x); }
TW_INLINE tw_half tw_narrow16(vu32 x) { return TW_ASM1(tw_half, "vpmovdw", x); }
TW_INLINE void tw_write8(void *p, vu32 x) { TW_AT(tw_quad, p) = tw_narrow8(x); }
TW_INLINE void tw_write_past_cache8(void *p, vu32 x) { TW_STREAM(tw_quad, p, tw_narrow8(x)); }

/* Not builtins: gcc may turn a load with a constant mask into a blend that reads every lane. */
#define TW_LOAD_IF(T, text, p, m) \
    ({ T tw_r; __asm__(text " %1, %0%{%2%}%{z%}" : "=v"(tw_r) : "m"(TW_AT(T, p)), "Yk"(m)); tw_r; })
#define TW_STORE_IF(T, text, p, x, m) __asm__(text " %1, %0%{%2%}" : "+m"(TW_AT(T, p)) : "v"(x), "Yk"(m))

/* The operand names a whole vector, which may overhang a small array; the lanes that are on do not. */
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Warray-bounds"
TW_INLINE vu32 tw_read_if8(const void *p, vbool m) { return tw_widen8(TW_LOAD_IF(tw_quad, "vmovdqu8", p, m)); }
TW_INLINE vu32 tw_read_if16(const void *p, vbool m) { return tw_widen16(TW_LOAD_IF(tw_half, "vmovdqu16", p, m)); }
TW_INLINE vu32 tw_read_if32(const void *p, vbool m) { return TW_LOAD_IF(vu32, "vmovups", p, m); }
TW_INLINE vhu64 tw_read_if_half(const void *p, vhbool m) { return TW_LOAD_IF(vhu64, "vmovupd", p, m); }

#define TW_DEFINE_PARTS(bits, T, text, narrow)                                                                 \
    TW_INLINE vu32 tw_read_part##bits(const void *p, int n) { return tw_read_if##bits(p, tw_first_lanes(n)); } \
    TW_INLINE void tw_write_part##bits(void *p, vu32 x, int n) {                                               \
        TW_STORE_IF(T, text, p, narrow(x), tw_first_lanes(n));                                                 \
    }
TW_DEFINE_PARTS(8, tw_quad, "vmovdqu8", tw_narrow8)
TW_DEFINE_PARTS(16, tw_half, "vmovdqu16", tw_narrow16)
TW_DEFINE_PARTS(32, vu32, "vmovups", (vu32))
#pragma GCC diagnostic pop

#include "vector_by_lane.h"

/* A gather clears its mask as it goes, and faults if its result shares a register with its offsets. It reads
 * memory that no operand can name, hence the clobber; and unless it is volatile too, gcc drops stores that only
 * it reads. */
#define TW_GATHER(R, text, scale, p, offsets, mask)                                                                  \
    ({                                                                                                               \
        R tw_r = {0};                                                                                                \
        vhbool tw_m = mask;                                                                                          \
        __asm__ volatile(text " (%2, %3, " scale "), %0%{%1%}"                                                       \
                         : "+&v"(tw_r), "+Yk"(tw_m) : "r"(p), "v"(offsets) : "memory");                              \
        tw_r;                                                                                                        \
    })

TW_INLINE vu32 tw_read_at32(const void *p, vi64 offsets, vbool m) {
    return (vu32)tw_join_halves(TW_GATHER(tw_half, "vgatherqps", "4", p, offsets.low, tw_low_mask(m)),
                                TW_GATHER(tw_half, "vgatherqps", "4", p, offsets.high, tw_high_mask(m)));
}

TW_INLINE vhu64 tw_read_at_half(const void *p, vhi64 offsets, vhbool m) {
    return TW_GATHER(vhu64, "vgatherqpd", "8", p, offsets, m);
}

/* Quad k of the vector is the 16 bytes at p + k * step. */
TW_INLINE vf32 tw_read_quads(const void *p, int64_t step) {
    vf32 r;
    __asm__("vinsertf32x4 $1, %2, %g1, %0"
            : "=v"(r)
            : "v"(TW_AT(tw_quad, p)), TW_SOURCE(TW_AT(tw_quad, TW_OFFSET(p, step))));
    r = TW_ASM2(vf32, "vinsertf32x4 $2,", r, TW_AT(tw_quad, TW_OFFSET(p, 2 * step)));
    return TW_ASM2(vf32, "vinsertf32x4 $3,", r, TW_AT(tw_quad, TW_OFFSET(p, 3 * step)));
}

TW_INLINE void tw_write_quads(void *p, int64_t step, vf32 x) {
    TW_AT(tw_quad, p) = (tw_quad){x[0], x[1], x[2], x[3]};
    TW_AT(tw_quad, TW_OFFSET(p, step)) = TW_ASM1(tw_quad, "vextractf32x4 $1,", x);
    TW_AT(tw_quad, TW_OFFSET(p, 2 * step)) = TW_ASM1(tw_quad, "vextractf32x4 $2,", x);
    TW_AT(tw_quad, TW_OFFSET(p, 3 * step)) = TW_ASM1(tw_quad, "vextractf32x4 $3,", x);
}
