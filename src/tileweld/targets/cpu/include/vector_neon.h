/* AArch64's NEON: 4 lanes, and nothing later than Armv8.0. Each function does what its namesake in vector_x86.h and
 * vector_avx2.h does. Instructions are written as assembly, because <arm_neon.h> takes longer to read than most units
 * take to compile. */
#if !defined(__AARCH64EL__)
#error "this code is for NEON; build it with a compiler for little-endian AArch64, such as aarch64-linux-gnu-gcc"
#endif

#define TW_HAS_FMA 1

#define TW_ASM1(R, text, a) ({ R tw_r; __asm__(text : "=w"(tw_r) : "w"(a)); tw_r; })
#define TW_ASM2(R, text, a, b) ({ R tw_r; __asm__(text : "=w"(tw_r) : "w"(a), "w"(b)); tw_r; })
/* Narrows `high` into the upper half of a register whose lower half is done. */
#define TW_ASM_UPPER(R, text, low, high) ({ R tw_both = low; __asm__(text : "+w"(tw_both) : "w"(high)); tw_both; })

#define TW_COMPARE(a, op, b) (a op b)
#define TW_BLEND(m, a, b) ((m & a) | (~m & b))

TW_INLINE vf32 tw_unzip(vf32 a, vf32 b, int odd) {
    return odd ? TW_SHUFFLE(a, b, TW_EVERY_OTHER, 1) : TW_SHUFFLE(a, b, TW_EVERY_OTHER, 0);
}

#include "vector_lane_masks.h"

/* A mask that the compiler knows, as that of a whole vector is, costs nothing. */
TW_INLINE unsigned tw_mask_bits(vbool m) {
    const vbool bits = m & (vbool){1, 2, 4, 8};
    const int sum = bits[0] | bits[1] | bits[2] | bits[3];
    return __builtin_constant_p(sum) ? sum : TW_ASM1(vbool, "addv %s0, %1.4s", bits)[0];
}

TW_INLINE int tw_any_half(vhbool m) { return tw_mask_bits((vbool)m) != 0; }

#define TW_DEFINE_UNARY(op, T, name, shape)                                                            \
    TW_INLINE v##T tw_##op##_##T(v##T x) { return TW_ASM1(v##T, name " %0." shape ", %1." shape, x); }
#define TW_DEFINE_BINARY(op, T, name, shape)                                       \
    TW_INLINE v##T tw_##op##_##T(v##T a, v##T b) {                                 \
        return TW_ASM2(v##T, name " %0." shape ", %1." shape ", %2." shape, a, b); \
    }

/* Here `above` and `below` pass on a NaN in either operand, so nothing has to put one back. */
#define TW_DEFINE_INSTRUCTIONS(T, shape)       \
    TW_DEFINE_BINARY(above, T, "fmax", shape)  \
    TW_DEFINE_BINARY(below, T, "fmin", shape)  \
    TW_DEFINE_UNARY(sqrt, T, "fsqrt", shape)   \
    TW_DEFINE_UNARY(rint, T, "frintn", shape)  \
    TW_DEFINE_UNARY(floor, T, "frintm", shape) \
    TW_DEFINE_UNARY(ceil, T, "frintp", shape)  \
    TW_DEFINE_UNARY(trunc, T, "frintz", shape)
TW_DEFINE_INSTRUCTIONS(f32, "4s")
TW_DEFINE_INSTRUCTIONS(hf64, "2d")
#define tw_keep_nan_f32(x, source) (x)
#define tw_keep_nan_hf64(x, source) (x)

TW_DEFINE_BINARY(max, i32, "smax", "4s")
TW_DEFINE_BINARY(min, i32, "smin", "4s")
TW_DEFINE_BINARY(max, u32, "umax", "4s")
TW_DEFINE_BINARY(min, u32, "umin", "4s")

#define TW_DEFINE_FMA(T, shape)                                                            \
    TW_INLINE v##T tw_fma_##T(v##T a, v##T b, v##T c) {                                    \
        __asm__("fmla %0." shape ", %1." shape ", %2." shape : "+w"(c) : "w"(a), "w"(b));  \
        return c;                                                                          \
    }
TW_DEFINE_FMA(f32, "4s")
TW_DEFINE_FMA(hf64, "2d")

#define TW_DEFINE_WIDENING(T, U, name)                                                                    \
    TW_INLINE v##U tw_cast_##T##_##U(v##T x) {                                                            \
        return (v##U){TW_ASM1(vh##U, name " %0.2d, %1.2s", x), TW_ASM1(vh##U, name "2 %0.2d, %1.4s", x)}; \
    }
TW_DEFINE_WIDENING(f32, f64, "fcvtl")
TW_DEFINE_WIDENING(i32, i64, "sxtl")
TW_DEFINE_WIDENING(u32, u64, "uxtl")

TW_INLINE vhf64 tw_cast_hi64_hf64(vhi64 x) { return TW_ASM1(vhf64, "scvtf %0.2d, %1.2d", x); }
TW_INLINE vhf64 tw_cast_hu64_hf64(vhu64 x) { return TW_ASM1(vhf64, "ucvtf %0.2d, %1.2d", x); }

TW_INLINE vf64 tw_cast_i32_f64(vi32 x) {
    const vi64 wide = tw_cast_i32_i64(x);
    return (vf64){tw_cast_hi64_hf64(wide.low), tw_cast_hi64_hf64(wide.high)};
}

TW_INLINE vf32 tw_cast_f64_f32(vf64 x) {
    return TW_ASM_UPPER(vf32, "fcvtn2 %0.4s, %1.2d", TW_ASM1(vf32, "fcvtn %0.2s, %1.2d", x.low), x.high);
}

/* The instructions saturate, and take NaN for 0. Every float that does not fit gives INT32_MIN instead, as on x86. */
TW_INLINE vi32 tw_cast_f32_i32(vf32 x) {
    const vi32 saturated = TW_ASM1(vi32, "fcvtzs %0.4s, %1.4s", x);
    return tw_select_i32(tw_lt_f32(x, tw_splat_f32(0x1p31f)), saturated, tw_splat_i32(INT32_MIN));
}

TW_INLINE vi32 tw_cast_f64_i32(vf64 x) {
    const vhf64 end = tw_splat_hf64(0x1p31);
    const vhi64 low = TW_ASM1(vhi64, "fcvtzs %0.2d, %1.2d", x.low);
    const vhi64 high = TW_ASM1(vhi64, "fcvtzs %0.2d, %1.2d", x.high);
    const vi32 saturated = TW_ASM_UPPER(vi32, "sqxtn2 %0.4s, %1.2d", TW_ASM1(vi32, "sqxtn %0.2s, %1.2d", low), high);
    const vbool fits = tw_join_masks(tw_lt_hf64(x.low, end), tw_lt_hf64(x.high, end));
    return tw_select_i32(fits, saturated, tw_splat_i32(INT32_MIN));
}

/* Four 16-bit elements pass as the bits of a double, and four bytes as those of a float. Those types load straight
 * into a vector register, and store straight from one. */
TW_INLINE vu32 tw_widen16(double x) { return TW_ASM1(vu32, "uxtl %0.4s, %1.4h", x); }
TW_INLINE vu32 tw_widen8(float x) { return tw_widen16(TW_ASM1(double, "uxtl %0.8h, %1.8b", x)); }
TW_INLINE double tw_narrow16(vu32 x) { return TW_ASM1(double, "xtn %0.4h, %1.4s", x); }
TW_INLINE float tw_narrow8(vu32 x) { return TW_ASM1(float, "xtn %0.8b, %1.8h", tw_narrow16(x)); }

TW_INLINE vu32 tw_read8(const void *p) { return tw_widen8(TW_AT(float, p)); }
TW_INLINE vu32 tw_read16(const void *p) { return tw_widen16(TW_AT(double, p)); }
TW_INLINE void tw_write8(void *p, vu32 x) { TW_AT(float, p) = tw_narrow8(x); }
TW_INLINE void tw_write16(void *p, vu32 x) { TW_AT(double, p) = tw_narrow16(x); }

TW_INLINE vf32 tw_unpack_f16(double x) { return TW_ASM1(vf32, "fcvtl %0.4s, %1.4h", x); }
TW_INLINE double tw_pack_f16(vf32 x) { return TW_ASM1(double, "fcvtn %0.4h, %1.4s", x); }
TW_INLINE vf32 tw_load_f16(const tw_f16 *p) { return tw_unpack_f16(TW_AT(double, p)); }
TW_INLINE void tw_store_f16(tw_f16 *p, vf32 x) { TW_AT(double, p) = tw_pack_f16(x); }
TW_INLINE vf32 tw_round_f16(vf32 x) { return tw_unpack_f16(tw_pack_f16(x)); }
TW_INLINE vf32 tw_decode_f16(vu32 bits) { return tw_unpack_f16(tw_narrow16(bits)); }
TW_INLINE vu32 tw_encode_f16(vf32 x) { return tw_widen16(tw_pack_f16(x)); }

#include "vector_plain_memory.h"

/* In pieces of 2 lanes and 1; every row has the same tail, so the branches are predicted. */
TW_INLINE vu32 tw_read_part32(const void *p, int n) {
    if (n == TW_LANES) return TW_AT(vu32, p);
    vf32 last = {0};
    if (n & 1) last[0] = TW_AT(float, TW_OFFSET(p, 4 * (n & 2)));
    return n & 2 ? (vu32)(vhf64){TW_AT(double, p), ((vhf64)last)[0]} : (vu32)last;
}

TW_INLINE void tw_write_part32(void *p, vu32 x, int n) {
    if (n == TW_LANES) TW_AT(vu32, p) = x;
    if (n & 2) TW_AT(uint64_t, p) = ((vhu64)x)[0];
    if (n == 1) TW_AT(uint32_t, p) = x[0];
    if (n == 3) TW_AT(uint32_t, TW_OFFSET(p, 8)) = x[2];
}

#define TW_BITS_AS(To, From, x) (((union { From from; To to; }){x}).to)

TW_INLINE vu32 tw_read_part8(const void *p, int n) {
    return tw_widen8(TW_BITS_AS(float, uint32_t, tw_read_bytes(p, n)));
}

TW_INLINE vu32 tw_read_part16(const void *p, int n) {
    return tw_widen16(TW_BITS_AS(double, uint64_t, tw_read_bytes(p, 2 * n)));
}

TW_INLINE void tw_write_part8(void *p, vu32 x, int n) {
    tw_write_bytes(p, TW_BITS_AS(uint32_t, float, tw_narrow8(x)), n);
}

TW_INLINE void tw_write_part16(void *p, vu32 x, int n) {
    tw_write_bytes(p, TW_BITS_AS(uint64_t, double, tw_narrow16(x)), 2 * n);
}

/* Most masks are whole, and only the others go lane by lane. */
#define TW_DEFINE_READ_IF(bits, whole)                                                    \
    TW_INLINE vu32 tw_read_if##bits(const void *p, vbool m) {                             \
        const unsigned lanes = tw_mask_bits(m);                                           \
        return __builtin_expect(lanes == 0xf, 1) ? whole : tw_read_lanes##bits(p, lanes); \
    }
TW_DEFINE_READ_IF(8, tw_read8(p))
TW_DEFINE_READ_IF(16, tw_read16(p))
TW_DEFINE_READ_IF(32, TW_AT(vu32, p))

#define TW_WORD_AT(l, offsets) TW_AT(uint32_t, TW_OFFSET(p, 4 * offsets[l]))
TW_INLINE vu32 tw_read_at32(const void *p, vi64 offsets, vbool m) {
    if (__builtin_expect(tw_mask_bits(m) != 0xf, 0)) return tw_read_each32(p, offsets, m);
    return (vu32){TW_EACH_HALF(TW_WORD_AT, offsets.low), TW_EACH_HALF(TW_WORD_AT, offsets.high)};
}
