/* Plain vector extensions, for any little-endian 64-bit CPU. Each function does what its namesake in
 * vector_x86.h and vector_avx2.h does. */

/* gcc compares a vector that is wider than a register one lane at a time, so wide ones go by quads. */
#if TW_LANES == 4
#define TW_COMPARE(a, op, b) (a op b)
#else
#define TW_COMPARE(a, op, b)                                                                \
    ({                                                                                      \
        typedef __typeof__(a[0]) tw_piece TW_VECTOR(16);                                    \
        union { __typeof__(a) whole; tw_piece pieces[TW_LANES / 4]; } x = {a}, y = {b};     \
        TW_FOR_LANES(k, TW_LANES / 4) x.pieces[k] = (tw_piece)(x.pieces[k] op y.pieces[k]); \
        x.whole;                                                                            \
    })
#endif
#define TW_BLEND(m, a, b) ((m & a) | (~m & b))

TW_INLINE vf32 tw_unzip(vf32 a, vf32 b, int odd) {
    return odd ? TW_SHUFFLE(a, b, TW_EVERY_OTHER, 1) : TW_SHUFFLE(a, b, TW_EVERY_OTHER, 0);
}

#include "vector_lane_masks.h"

TW_INLINE unsigned tw_mask_bits(vbool m) {
    unsigned bits = 0;
    TW_FOR_LANES(l, TW_LANES) bits |= (unsigned)m[l] & 1u << l;
    return bits;
}

TW_INLINE int tw_any_half(vhbool m) { return tw_mask_bits((vbool)m) != 0; }

#define TW_DEFINE_EXTREMES(T, above, below)                                                          \
    TW_INLINE v##T tw_##above##_##T(v##T a, v##T b) { return tw_select_##T(tw_lt_##T(b, a), a, b); } \
    TW_INLINE v##T tw_##below##_##T(v##T a, v##T b) { return tw_select_##T(tw_lt_##T(a, b), a, b); }
TW_DEFINE_EXTREMES(f32, above, below)
TW_DEFINE_EXTREMES(hf64, above, below)
TW_DEFINE_EXTREMES(i32, max, min)
TW_DEFINE_EXTREMES(u32, max, min)

/* Two roundings, since the CPU may have no instruction for one. */
TW_INLINE vf32 tw_fma_f32(vf32 a, vf32 b, vf32 c) { return a * b + c; }
TW_INLINE vhf64 tw_fma_hf64(vhf64 a, vhf64 b, vhf64 c) { return a * b + c; }

/* Every float from `whole` up is an integer, so adding `whole` rounds. A result has the sign of its argument. */
#define TW_DEFINE_ROUNDING(T, Bits, whole, sqrt)                                                                    \
    TW_INLINE v##T tw_sqrt_##T(v##T x) {                                                                            \
        TW_FOR_LANES(l, (int)(sizeof x / sizeof x[0])) x[l] = sqrt(x[l]);                                           \
        return x;                                                                                                   \
    }                                                                                                               \
    TW_INLINE v##T tw_signed_like_##T(v##T r, v##T x) {                                                             \
        Bits sign = (Bits)tw_splat_##T(-0.0);                                                                       \
        return (v##T)(((Bits)r & ~sign) | ((Bits)x & sign));                                                        \
    }                                                                                                               \
    TW_INLINE v##T tw_rint_##T(v##T x) {                                                                            \
        v##T size = tw_signed_like_##T(x, tw_splat_##T(0));                                                         \
        return tw_select_##T(tw_lt_##T(size, tw_splat_##T(whole)), tw_signed_like_##T(size + whole - whole, x), x); \
    }                                                                                                               \
    TW_INLINE v##T tw_floor_##T(v##T x) {                                                                           \
        v##T r = tw_rint_##T(x);                                                                                    \
        return tw_select_##T(tw_lt_##T(x, r), r - 1, r);                                                            \
    }                                                                                                               \
    TW_INLINE v##T tw_ceil_##T(v##T x) { return -tw_floor_##T(-x); }                                                \
    TW_INLINE v##T tw_trunc_##T(v##T x) {                                                                           \
        return tw_signed_like_##T(tw_floor_##T(tw_signed_like_##T(x, tw_splat_##T(0))), x);                         \
    }
TW_DEFINE_ROUNDING(f32, vi32, 0x1p23f, __builtin_sqrtf)
TW_DEFINE_ROUNDING(hf64, vhi64, 0x1p52, __builtin_sqrt)

#define TW_HIGH_LANE_OF(l, x) x[l + TW_HALF]
#define TW_DEFINE_WIDENING(T, U)                                                          \
    TW_INLINE v##U tw_cast_##T##_##U(v##T x) {                                            \
        return (v##U){{TW_EACH_HALF(TW_LANE_OF, x)}, {TW_EACH_HALF(TW_HIGH_LANE_OF, x)}}; \
    }
TW_DEFINE_WIDENING(f32, f64)
TW_DEFINE_WIDENING(i32, f64)
TW_DEFINE_WIDENING(i32, i64)
TW_DEFINE_WIDENING(u32, u64)

TW_INLINE vf32 tw_cast_f64_f32(vf64 x) {
    return (vf32){TW_EACH_HALF(TW_LANE_OF, x.low), TW_EACH_HALF(TW_LANE_OF, x.high)};
}

/* C leaves the conversion of a float that does not fit undefined, so none gets that far. */
TW_INLINE vi32 tw_cast_f32_i32(vf32 x) {
    vf32 lowest = tw_splat_f32(-0x1p31f);
    return __builtin_convertvector(tw_select_f32(tw_lt_f32(lowest, x) & tw_lt_f32(x, -lowest), x, lowest), vi32);
}

TW_INLINE vi32 tw_cast_f64_i32(vf64 x) {
    return (vi32)tw_unzip((vf32)(tw_trunc_hf64(x.low) + 0x1.8p52), (vf32)(tw_trunc_hf64(x.high) + 0x1.8p52), 0);
}

#include "vector_plain_memory.h"

#define TW_DEFINE_PARTS(bits)                                                                                     \
    TW_OUTLINE void tw_write_lanes##bits(void *p, vu32 x, unsigned lanes) {                                       \
        TW_FOR_LANES(l, TW_LANES) if (lanes >> l & 1) TW_AT(uint##bits##_t, TW_OFFSET(p, l * (bits / 8))) = x[l]; \
    }                                                                                                             \
    TW_INLINE vu32 tw_read_if##bits(const void *p, vbool m) { return tw_read_lanes##bits(p, tw_mask_bits(m)); }   \
    TW_INLINE vu32 tw_read_part##bits(const void *p, int n) { return tw_read_lanes##bits(p, (1u << n) - 1); }     \
    TW_INLINE void tw_write_part##bits(void *p, vu32 x, int n) { tw_write_lanes##bits(p, x, (1u << n) - 1); }
TW_DEFINE_PARTS(8)
TW_DEFINE_PARTS(16)
TW_DEFINE_PARTS(32)
#define tw_read_at32 tw_read_each32

typedef uint8_t tw_packed8 TW_VECTOR(TW_LANES);
typedef uint16_t tw_packed16 TW_VECTOR(2 * TW_LANES);
TW_INLINE vu32 tw_read8(const void *p) { return __builtin_convertvector(TW_AT(tw_packed8, p), vu32); }
TW_INLINE vu32 tw_read16(const void *p) { return __builtin_convertvector(TW_AT(tw_packed16, p), vu32); }
TW_INLINE void tw_write8(void *p, vu32 x) { TW_AT(tw_packed8, p) = __builtin_convertvector(x, tw_packed8); }
TW_INLINE void tw_write16(void *p, vu32 x) { TW_AT(tw_packed16, p) = __builtin_convertvector(x, tw_packed16); }

/* A subnormal is built as a normal number and then has its leading 1 subtracted, so no operand is subnormal. */
TW_INLINE vf32 tw_decode_f16(vu32 bits) {
    vi32 size = (vi32)(bits & 0x7fff), normal = (size << 13) + (112 << 23);
    vi32 small = (vi32)((vf32)(normal + (1 << 23)) - 0x1p-14f);
    vi32 r = tw_select_i32(tw_lt_i32(size, tw_splat_i32(0x400)), small, normal);
    r |= tw_le_i32(tw_splat_i32(0x7c00), size) & 0x7f800000;
    return (vf32)((vu32)r | (bits & 0x8000) << 16);
}

/* Floats in [0.5, 1) are as far apart as subnormal halves are, so adding 0.5 rounds those. */
TW_INLINE vu32 tw_encode_f16(vf32 x) {
    vu32 size = (vu32)x & 0x7fffffff;
    vu32 normal = (size - (112 << 23) + 0xfff + (size >> 13 & 1)) >> 13;
    vu32 small = (vu32)((vf32)size + 0.5f) - 0x3f000000;
    vu32 r = tw_select_u32(tw_lt_f32((vf32)size, tw_splat_f32(0x1p-14f)), small, normal);
    r = tw_min_u32(r, tw_splat_u32(0x7c00)) | ((vu32)tw_ne_f32(x, x) & 0x200);
    return r | ((vu32)x >> 16 & 0x8000);
}

TW_INLINE vf32 tw_load_f16(const tw_f16 *p) { return tw_decode_f16(tw_read16(p)); }
TW_INLINE void tw_store_f16(tw_f16 *p, vf32 x) { tw_write16(p, tw_encode_f16(x)); }
TW_INLINE vf32 tw_round_f16(vf32 x) { return tw_decode_f16(tw_encode_f16(x)); }
