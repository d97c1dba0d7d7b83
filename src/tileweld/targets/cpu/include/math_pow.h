/* pow, as exp(y log |x|). The product multiplies the logarithm's error by up to the largest exponent, so the
 * logarithm needs some 10 bits more than the result has. */

/* C99's special cases, given r = |x|^y wherever x is finite and not 0. */
#define TW_DEFINE_POW_CASES(T, Mask)                                                                      \
    TW_INLINE v##T tw_pow_cases_##T(v##T x, v##T y, v##T r) {                                             \
        v##T zero = {0}, one = zero + 1, infinity = tw_splat_##T(__builtin_inff()), size = tw_abs_##T(x); \
        Mask x_zero = tw_eq_##T(size, zero), extreme = x_zero | tw_eq_##T(size, infinity);                \
        Mask whole = tw_eq_##T(tw_trunc_##T(y), y), odd = whole & tw_ne_##T(tw_trunc_##T(y / 2), y / 2);  \
        Mask invalid = (tw_lt_##T(x, zero) & ~extreme & ~whole) | tw_ne_##T(x, x) | tw_ne_##T(y, y);      \
        r = tw_select_##T(extreme, tw_select_##T(x_zero ^ tw_lt_##T(y, zero), zero, infinity), r);        \
        r = tw_select_##T(odd, tw_flip_sign_##T(r, x), r);                                                \
        r = tw_select_##T(invalid, tw_splat_##T(__builtin_nanf("")), r);                                  \
        return tw_select_##T(tw_eq_##T(x, one) | tw_eq_##T(y, zero), one, r);                             \
    }
TW_DEFINE_POW_CASES(f32, vbool)
TW_DEFINE_POW_CASES(hf64, vhbool)

/* Enough for float32: doubles, with short series. */
TW_INLINE vhf64 tw_short_pow(vhf64 x, vhf64 y) {
    vhf64 k, f = tw_split_normal(x, &k), s = f / (2 + f), z = s * s;
    vhf64 logarithm = tw_fma(s * (2 * TW_LOG2_E), tw_fma(z, TW_P_POW_ATANH_F64(z), 1), k);
    vhf64 power = tw_clamp_hf64(y * logarithm, -200, 200);
    vhf64 biased = power + (TW_ROUNDER_F64 + 1023), r = (power - (biased - (TW_ROUNDER_F64 + 1023))) * (1 / TW_LOG2_E);
    return tw_fma(r * r, TW_P_POW_EXPM1_F64(r), 1 + r) * (vhf64)((vhu64)biased << 52);
}

/* An infinite y is made finite, or its product with log 1 would be NaN. */
TW_INLINE vf32 tw_pow_f32(vf32 x, vf32 y) {
    vf64 base = tw_cast_f32_f64(tw_abs_f32(x));
    vf64 power = tw_cast_f32_f64(tw_below_f32(tw_splat_f32(0x1p70f), tw_above_f32(tw_splat_f32(-0x1p70f), y)));
    vf64 r = {tw_short_pow(base.low, power.low), tw_short_pow(base.high, power.high)};
    return tw_pow_cases_f32(x, y, tw_cast_f64_f32(r));
}

/* log x to about 65 bits, as a head of 26 bits and a tail. The large terms of 2 atanh(s) are exact products of
 * heads, and are summed with their rounding errors kept. */
TW_INLINE vhf64 tw_long_log(vhf64 x, vhf64 *tail) {
    vhf64 k, f = tw_split_positive(x, &k), f_head = tw_head(f, 26);
    vhf64 s_head = tw_head(f / (2 + f), 17);
    vhf64 s_tail = tw_fma(s_head, f_head - f, tw_fma(s_head, -f_head, f - 2 * s_head)) / (2 + f);
    vhf64 s = s_head + s_tail, z = s * s, cube = s_head * s_head * s_head, cube_head = tw_head(cube, 26);
    vhf64 cube_tail = tw_fma(s_tail, tw_fma(s, s_head, z) + s_head * s_head, cube - cube_head);
    vhf64 first = k * TW_LN2_HEAD, second = 2 * s_head, third = cube_head * 0x1.5555558p-1;
    vhf64 two = first + second, three = two + third;
    vhf64 small = tw_fma(cube_head, -0x1.5555555555555p-28, k * TW_LN2_TAIL);
    small = tw_fma(cube_tail, 2.0 / 3, small + (first - two + second) + (two - three + third));
    vhf64 rest = tw_fma(2 * s * z * z, TW_P_ATANH_TAIL_F64(z), small + 2 * s_tail);
    vhf64 head = tw_head(three + rest, 26);
    *tail = (three - head) + rest;
    return head;
}

TW_OUTLINE vhf64 tw_pow_hf64(vhf64 x, vhf64 y) {
    vhf64 log_tail, log_head = tw_long_log(tw_abs_hf64(x), &log_tail);
    vhf64 power = tw_clamp_hf64(y, -0x1p70, 0x1p70), head = tw_head(power, 26);
    return tw_pow_cases_hf64(x, y, tw_exp_of_sum(head * log_head, tw_fma(power - head, log_head, power * log_tail)));
}
TW_LIFT2(pow, f64)
