/* What AVX2, NEON and the portable header share: masks that are vectors of 0 and -1, and stand-ins for the
 * instructions that AVX2 lacks. The including header supplies TW_COMPARE and TW_BLEND. */

typedef vi32 vbool;
typedef vhi64 vhbool;

#define TW_DEFINE_MASKING(T, Mask)                                                             \
    TW_INLINE Mask tw_eq_##T(v##T a, v##T b) { return TW_HIDDEN((Mask)TW_COMPARE(a, ==, b)); } \
    TW_INLINE Mask tw_ne_##T(v##T a, v##T b) { return TW_HIDDEN((Mask)TW_COMPARE(a, !=, b)); } \
    TW_INLINE Mask tw_lt_##T(v##T a, v##T b) { return TW_HIDDEN((Mask)TW_COMPARE(a, <, b)); }  \
    TW_INLINE Mask tw_le_##T(v##T a, v##T b) { return TW_HIDDEN((Mask)TW_COMPARE(a, <=, b)); } \
    TW_INLINE v##T tw_select_##T(Mask m, v##T a, v##T b) { return (v##T)TW_BLEND((vi32)m, (vi32)a, (vi32)b); }
TW_DEFINE_MASKING(f32, vbool)
TW_DEFINE_MASKING(i32, vbool)
TW_DEFINE_MASKING(u32, vbool)
TW_DEFINE_MASKING(hf64, vhbool)
TW_DEFINE_MASKING(hi64, vhbool)
TW_DEFINE_MASKING(hu64, vhbool)

TW_INLINE vbool tw_splat_bool(int x) { return tw_splat_i32(-(x != 0)); }
TW_INLINE vbool tw_first_lanes(int n) { return tw_lt_i32(tw_iota_i32(), tw_splat_i32(n)); }
TW_INLINE vi32 tw_cast_bool_i32(vbool m) { return m & 1; }

#define TW_TWICE(l, first) (first + l / 2)
TW_INLINE vhbool tw_low_mask(vbool m) { return (vhbool)TW_SHUFFLE(m, m, TW_TWICE, 0); }
TW_INLINE vhbool tw_high_mask(vbool m) { return (vhbool)TW_SHUFFLE(m, m, TW_TWICE, TW_HALF); }
TW_INLINE vbool tw_join_masks(vhbool low, vhbool high) { return (vbool)tw_unzip((vf32)low, (vf32)high, 0); }

#ifndef TW_NEON
/* x, with a NaN in every lane where `source` has one. A true mask is itself a NaN, and a constant folds away. */
TW_INLINE vf32 tw_keep_nan_f32(vf32 x, vf32 source) { return (vf32)((vbool)x | tw_ne_f32(source, source)); }
TW_INLINE vhf64 tw_keep_nan_hf64(vhf64 x, vhf64 source) { return (vhf64)((vhbool)x | tw_ne_hf64(source, source)); }

/* Each 32-bit word is dropped into the mantissa of a power of two. Only the last addition rounds. */
TW_INLINE vhf64 tw_cast_hu64_hf64(vhu64 x) {
    vhf64 high = (vhf64)(x >> 32 | 0x4530000000000000), low = (vhf64)((x & 0xffffffff) | 0x4330000000000000);
    return (high - (0x1p84 + 0x1p52)) + low;
}

TW_INLINE vhf64 tw_cast_hi64_hf64(vhi64 x) {
    vhf64 high = (vhf64)((vhu64)x >> 32 ^ 0x4530000080000000), low = (vhf64)((x & 0xffffffff) | 0x4330000000000000);
    return (high - (0x1p84 + 0x1p63 + 0x1p52)) + low;
}
#endif

TW_INLINE vhf64 tw_trunc_hf64(vhf64 x);

/* Adding a power of two leaves each word, in two's complement, at the end of the mantissa. */
TW_INLINE vhu64 tw_cast_hf64_hu64(vhf64 x) {
    vhf64 whole = tw_trunc_hf64(x), high = whole + 0x1.8p84, low = whole - (high - 0x1.8p84) + 0x1.8p52;
    return ((vhu64)high << 32) + ((vhu64)low - 0x4338000000000000);
}

TW_INLINE vhi64 tw_cast_hf64_hi64(vhf64 x) { return (vhi64)tw_cast_hf64_hu64(x); }
