/* Casts between compute types, and the coding of storage types. The instruction set's header has supplied
 * f32 to i32 and f64, i32 to f64 and i64, u32 to u64, f64 to f32 and i32, and the 64-bit halves. */

#define TW_DEFINE_CAST(T, U, value) TW_INLINE v##U tw_cast_##T##_##U(v##T x) { return value; }
#define TW_DEFINE_CAST_VIA(T, Via, U) TW_DEFINE_CAST(T, U, tw_cast_##Via##_##U(tw_cast_##T##_##Via(x)))
#define TW_DEFINE_CAST_OF_HALVES(T, U, convert) TW_DEFINE_CAST(T, U, ((v##U){convert(x.low), convert(x.high)}))

TW_DEFINE_CAST(i32, u32, (vu32)x)
TW_DEFINE_CAST(u32, i32, (vi32)x)
TW_DEFINE_CAST(i32, f32, __builtin_convertvector(x, vf32))
TW_DEFINE_CAST(u32, f32, __builtin_convertvector(x, vf32))
TW_DEFINE_CAST(i64, i32, (vi32)tw_unzip((vf32)x.low, (vf32)x.high, 0))
TW_DEFINE_CAST_OF_HALVES(i64, u64, (vhu64))
TW_DEFINE_CAST_OF_HALVES(u64, i64, (vhi64))
TW_DEFINE_CAST_OF_HALVES(i64, f64, tw_cast_hi64_hf64)
TW_DEFINE_CAST_OF_HALVES(u64, f64, tw_cast_hu64_hf64)
TW_DEFINE_CAST_OF_HALVES(f64, i64, tw_cast_hf64_hi64)
TW_DEFINE_CAST_OF_HALVES(f64, u64, tw_cast_hf64_hu64)
TW_DEFINE_CAST_VIA(i32, i64, u64)
TW_DEFINE_CAST_VIA(u32, u64, i64)
TW_DEFINE_CAST_VIA(i64, i32, u32)
TW_DEFINE_CAST_VIA(u64, i64, i32)
TW_DEFINE_CAST_VIA(u64, i64, u32)
TW_DEFINE_CAST_VIA(f32, f64, i64)
TW_DEFINE_CAST_VIA(f32, f64, u64)
TW_DEFINE_CAST_VIA(f64, i64, u32)
TW_DEFINE_CAST(u32, f64, tw_add_f64(tw_cast_i32_f64((vi32)(x ^ 0x80000000)), tw_splat_f64(0x1p31)))

#ifndef TW_HAS_SHORTCUTS
TW_INLINE vi32 tw_nearest_i32(vf32 x) { return tw_cast_f32_i32(tw_rint_f32(x)); }
TW_INLINE vi32 tw_short_mul_i32(vi32 a, vi32 b) { return tw_mul_i32(a, b); }
TW_INLINE vi32 tw_add_short_mul_i32(vi32 sum, vi32 a, vi32 b) { return tw_add_i32(sum, tw_mul_i32(a, b)); }
#endif

TW_INLINE vu32 tw_cast_f32_u32(vf32 x) {
    vbool large = tw_le_f32(tw_splat_f32(0x1p31f), x);
    return (vu32)tw_cast_f32_i32(tw_select_f32(large, x - 0x1p32f, x));
}

/* An integer too long for a double would be rounded twice on its way to a float. So its last 12 bits, which
 * only decide ties, are gathered into one that survives. */
TW_INLINE vhu64 tw_fit_double(vhu64 x, vhu64 size) {
    return tw_select_hu64(tw_eq_hu64(size >> 53, (vhu64){0}), x, (x | ((x & 0x7ff) + 0x7ff)) & ~UINT64_C(0x7ff));
}

TW_INLINE vf32 tw_cast_u64_f32(vu64 x) {
    return tw_cast_f64_f32(tw_cast_u64_f64((vu64){tw_fit_double(x.low, x.low), tw_fit_double(x.high, x.high)}));
}

TW_INLINE vf32 tw_cast_i64_f32(vi64 x) {
    vu64 size = tw_cast_i64_u64(tw_abs_i64(x));
    vi64 fitted = {(vhi64)tw_fit_double((vhu64)x.low, size.low), (vhi64)tw_fit_double((vhu64)x.high, size.high)};
    return tw_cast_f64_f32(tw_cast_i64_f64(fitted));
}

#define TW_DEFINE_CAST_TO_BOOL(T) TW_DEFINE_CAST(T, bool, tw_ne_##T(x, tw_splat_##T(0)))
TW_DEFINE_CAST_TO_BOOL(f32)
TW_DEFINE_CAST_TO_BOOL(f64)
TW_DEFINE_CAST_TO_BOOL(i32)
TW_DEFINE_CAST_TO_BOOL(u32)
TW_DEFINE_CAST_TO_BOOL(i64)
TW_DEFINE_CAST_TO_BOOL(u64)
TW_DEFINE_CAST(bool, f32, tw_select_f32(x, tw_splat_f32(1), tw_splat_f32(0)))
TW_DEFINE_CAST_VIA(bool, i32, u32)
TW_DEFINE_CAST_VIA(bool, i32, f64)
TW_DEFINE_CAST_VIA(bool, i32, i64)
TW_DEFINE_CAST_VIA(bool, i32, u64)

/* Decoding takes an element's bits, zero-extended to its lane. Encoding may leave anything above them. */
#define TW_DEFINE_CODING(S, T, decoded, encoded)                \
    TW_INLINE v##T tw_decode_##S(vu32 bits) { return decoded; } \
    TW_INLINE vu32 tw_encode_##S(v##T x) { return encoded; }
TW_DEFINE_CODING(f32, f32, (vf32)bits, (vu32)x)
TW_DEFINE_CODING(i32, i32, (vi32)bits, (vu32)x)
TW_DEFINE_CODING(u32, u32, bits, x)
TW_DEFINE_CODING(i16, i32, (vi32)(bits << 16) >> 16, (vu32)x)
TW_DEFINE_CODING(u16, i32, (vi32)bits, (vu32)x)
TW_DEFINE_CODING(i8, i32, (vi32)(bits << 24) >> 24, (vu32)x)
TW_DEFINE_CODING(u8, i32, (vi32)bits, (vu32)x)
TW_DEFINE_CODING(bool, bool, tw_lt_i32((vi32){0}, (vi32)bits), (vu32)tw_cast_bool_i32(x))

/* In the top 16 bits. Rounding would carry some NaNs into infinity or zero, so they are replaced. */
TW_INLINE vu32 tw_nearest_bf16(vf32 x) {
    vu32 bits = (vu32)x;
    return tw_select_u32(tw_ne_f32(x, x), tw_splat_u32(0x7fc00000), bits + 0x7fff + (bits >> 16 & 1));
}
TW_DEFINE_CODING(bf16, f32, (vf32)(bits << 16), tw_nearest_bf16(x) >> 16)

TW_INLINE vf32 tw_round_bf16(vf32 x) { return (vf32)(tw_nearest_bf16(x) & 0xffff0000); }
TW_INLINE vi32 tw_round_i16(vi32 x) { return tw_decode_i16((vu32)x); }
TW_INLINE vi32 tw_round_u16(vi32 x) { return x & 0xffff; }
TW_INLINE vi32 tw_round_i8(vi32 x) { return tw_decode_i8((vu32)x); }
TW_INLINE vi32 tw_round_u8(vi32 x) { return x & 0xff; }

/* Of the two floats around an inexact x, the one whose last bit is set. It is never a tie in a shorter type, so
 * rounding it again gives what rounding x would. */
TW_INLINE vf32 tw_round_to_odd(vf64 x) {
    vf32 nearest = tw_cast_f64_f32(x);
    vf64 size = tw_abs_f64(x), rounded = tw_cast_f32_f64(tw_abs_f32(nearest));
    vu32 towards_zero = (vu32)nearest - tw_cast_bool_u32(tw_lt_f64(size, rounded));
    return (vf32)(towards_zero | tw_cast_bool_u32(tw_ne_f64(size, rounded)));
}

TW_INLINE vf32 tw_round_f64_f16(vf64 x) { return tw_round_f16(tw_round_to_odd(x)); }
TW_INLINE vf32 tw_round_f64_bf16(vf64 x) { return tw_round_bf16(tw_round_to_odd(x)); }
