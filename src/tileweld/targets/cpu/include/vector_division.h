/* Division, remainders and powers of integers, and the exact remainder of floats. Nothing here can trap. */

/* A quotient of 32-bit integers is never so close to a whole number that a double would round it there. */
#define TW_DEFINE_DIVISION32(T)                                                                              \
    TW_INLINE v##T tw_div_##T(v##T a, v##T b) {                                                              \
        v##T zero = {0}, quotient = tw_cast_f64_##T(tw_div_f64(tw_cast_##T##_f64(a), tw_cast_##T##_f64(b))); \
        return tw_select_##T(tw_eq_##T(b, zero), zero, quotient);                                            \
    }
TW_DEFINE_DIVISION32(i32)
TW_DEFINE_DIVISION32(u32)

TW_OUTLINE vhu64 tw_div_hu64(vhu64 a, vhu64 b) {
    for (int l = 0; l < TW_HALF; l++) a[l] = b[l] ? a[l] / b[l] : 0;
    return a;
}

/* Indices are nearly always short enough for a double, and so never reach the scalar loop. */
TW_OUTLINE vhi64 tw_div_hi64(vhi64 a, vhi64 b) {
    vhi64 zero = {0};
    vhu64 a_size = (vhu64)tw_abs_hi64(a), b_size = (vhu64)tw_abs_hi64(b);
    if (tw_any_half(tw_ne_hu64((a_size | b_size) >> 52, (vhu64)zero))) {
        vhi64 size = (vhi64)tw_div_hu64(a_size, b_size);
        return tw_select_hi64(tw_lt_hi64(a ^ b, zero), tw_neg_hi64(size), size);
    }
    return tw_select_hi64(tw_eq_hi64(b, zero), zero, tw_cast_hf64_hi64(tw_cast_hi64_hf64(a) / tw_cast_hi64_hf64(b)));
}

/* By a positive constant, which the compiler turns into a product. */
#define TW_DEFINE_BY_CONSTANT(name, operator, T)                                              \
    TW_INLINE v##T##32 tw_##name##_by_##T##32(v##T##32 a, tw_##T##32 b) { return a operator b; } \
    TW_INLINE v##T##64 tw_##name##_by_##T##64(v##T##64 a, tw_##T##64 b) {                      \
        return (v##T##64){a.low operator b, a.high operator b};                               \
    }
TW_DEFINE_BY_CONSTANT(div, /, i)
TW_DEFINE_BY_CONSTANT(div, /, u)
TW_DEFINE_BY_CONSTANT(rem, %, i)
TW_DEFINE_BY_CONSTANT(rem, %, u)

/* A negative power is 0, unless the base is 1 or -1; then, as for any power, only its last bit counts. */
#define TW_DEFINE_REM_AND_POW(T, any)                                                                   \
    TW_INLINE v##T tw_rem_##T(v##T a, v##T b) {                                                         \
        v##T zero = {0};                                                                                \
        return tw_select_##T(tw_eq_##T(b, zero), zero, tw_sub_##T(a, tw_mul_##T(tw_div_##T(a, b), b))); \
    }                                                                                                   \
    TW_OUTLINE v##T tw_pow_##T(v##T a, v##T b) {                                                        \
        v##T zero = {0}, one = zero + 1;                                                                \
        v##T r = tw_select_##T(tw_lt_##T(b, zero) & tw_ne_##T(tw_abs_##T(a), one), zero, one);          \
        for (b = tw_select_##T(tw_lt_##T(b, zero), b & 1, b); any(tw_ne_##T(b, zero)); b >>= 1) {       \
            r = tw_select_##T(tw_eq_##T(b & 1, one), tw_mul_##T(r, a), r);                              \
            a = tw_mul_##T(a, a);                                                                       \
        }                                                                                               \
        return r;                                                                                       \
    }
TW_DEFINE_REM_AND_POW(i32, tw_any)
TW_DEFINE_REM_AND_POW(u32, tw_any)
TW_DEFINE_REM_AND_POW(hi64, tw_any_half)
TW_DEFINE_REM_AND_POW(hu64, tw_any_half)
TW_LIFT2(div, i64)
TW_LIFT2(div, u64)
TW_LIFT2(rem, i64)
TW_LIFT2(rem, u64)
TW_LIFT2(pow, i64)
TW_LIFT2(pow, u64)

/* The first `bits` bits of x. A product of such heads is exact, so it is the same whether or not it is fused. */
TW_INLINE vhf64 tw_head(vhf64 x, int bits) { return (vhf64)((vhu64)x & UINT64_MAX << (53 - bits)); }

/* Long division in digits of 25 bits, which are short enough for every product and difference to be exact. */
TW_OUTLINE vhf64 tw_rem_hf64(vhf64 a, vhf64 b) {
    vhf64 zero = {0}, infinity = tw_splat_hf64(__builtin_inf()), r = tw_abs_hf64(a), divisor = tw_abs_hf64(b);
    vhbool valid = tw_lt_hf64(r, infinity) & tw_lt_hf64(zero, divisor);
    vhbool divides = valid & tw_le_hf64(divisor, r);
    vhf64 undivided = tw_select_hf64(valid, a, tw_splat_hf64(__builtin_nan("")));
    r = tw_select_hf64(divides, r, zero);
    divisor = tw_select_hf64(divides, divisor, zero + 1);
    vhf64 step = divisor;
    for (vhbool more; tw_any_half(more = tw_le_hf64(step * 0x1p25, r));)
        step = tw_select_hf64(more, step * 0x1p25, step);
    for (;;) {
        vhf64 digit = tw_trunc_hf64(r / step), head = tw_head(step, 26);
        r = (r - digit * head) - digit * (step - head);
        r = tw_select_hf64(tw_lt_hf64(r, zero), r + step, r); /* the quotient was rounded up to a whole number */
        vhbool more = tw_lt_hf64(divisor, step);
        if (!tw_any_half(more)) return tw_select_hf64(divides, tw_flip_sign_hf64(r, a), undivided);
        step = tw_select_hf64(more, step * 0x1p-25, step);
    }
}
TW_LIFT2(rem, f64)

/* For float32 operands, a quotient below 2^28 is one digit, and is never rounded up to a whole number. */
TW_INLINE vhf64 tw_short_rem(vhf64 a, vhf64 b) {
    vhf64 size = tw_abs_hf64(a), divisor = tw_abs_hf64(b), digit = tw_trunc_hf64(size / divisor);
    vhbool easy = tw_lt_hf64(digit, tw_splat_hf64(0x1p28)) & tw_lt_hf64(divisor, tw_splat_hf64(__builtin_inf()));
    return tw_any_half(~easy) ? tw_rem_hf64(a, b) : tw_flip_sign_hf64(size - digit * divisor, a);
}

TW_INLINE vf32 tw_rem_f32(vf32 a, vf32 b) {
    vf64 x = tw_cast_f32_f64(a), y = tw_cast_f32_f64(b);
    return tw_cast_f64_f32((vf64){tw_short_rem(x.low, y.low), tw_short_rem(x.high, y.high)});
}
