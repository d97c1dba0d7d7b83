/* The math functions of float64, by the methods of math_f32.h unless a comment says otherwise. They are long and
 * seldom hot, so they are not inlined. */

#define TW_ROUNDER_F64 0x1.8p52
#define TW_LN2_HEAD 0x1.62e42fefa4p-1
#define TW_LN2_TAIL (-0x1.8432a1b0e2634p-43)

TW_INLINE vhf64 tw_clamp_hf64(vhf64 x, double low, double high) {
    return tw_below_hf64(tw_splat_hf64(high), tw_above_hf64(tw_splat_hf64(low), x));
}

/* exp(x + tail), where the tail is far smaller than x. The 1 is added with its rounding error kept, so that a
 * result that a double holds exactly, as many powers are, comes out exact. */
TW_OUTLINE vhf64 tw_exp_of_sum(vhf64 x, vhf64 tail) {
    tail = tw_select_hf64(tw_lt_hf64(tw_abs_hf64(x), tw_splat_hf64(800)), tail, (vhf64){0});
    x = tw_clamp_hf64(x, -1418.2, 800);
    vhf64 biased = tw_fma(x + tail, TW_LOG2_E, TW_ROUNDER_F64 + 2046), n = biased - (TW_ROUNDER_F64 + 2046);
    vhf64 head = tw_fma(n, -TW_LN2_HEAD, x), rest = tw_fma(n, -TW_LN2_TAIL, tail), r = head + rest, sum = 1 + head;
    vhf64 p = sum + ((1 - sum + head) + tw_fma(r * r, TW_P_EXPM1_F64(r), rest));
    vhu64 half = (vhu64)biased >> 1;
    return p * (vhf64)(half << 52) * (vhf64)(((vhu64)biased - half) << 52);
}

TW_INLINE vhf64 tw_exp_hf64(vhf64 x) { return tw_exp_of_sum(x, (vhf64){0}); }

TW_OUTLINE vhf64 tw_expm1_hf64(vhf64 x) {
    vhf64 clamped = tw_clamp_hf64(x, -40, 710);
    vhf64 biased = tw_fma(clamped, TW_LOG2_E, TW_ROUNDER_F64 + 1022), n = biased - (TW_ROUNDER_F64 + 1022);
    vhf64 r = tw_fma(n, -TW_LN2_TAIL, tw_fma(n, -TW_LN2_HEAD, clamped));
    vhf64 q = tw_fma(r * r, TW_P_EXPM1_F64(r), r), power = (vhf64)((vhu64)biased << 52);
    return tw_select_hf64(tw_lt_hf64(tw_abs_hf64(x), tw_splat_hf64(0x1p-54)), x, tw_fma(power, q, power - 0.5) * 2);
}

/* The f and k of a normal x = 2^k (1 + f), with 1 + f between the roots of 1/2 and of 2. */
TW_INLINE vhf64 tw_split_normal(vhf64 x, vhf64 *k) {
    vhu64 bits = (vhu64)x + (0x3ff0000000000000 - 0x3fe6a09e667f3bcd);
    *k = (vhf64)(bits >> 52 | 0x4330000000000000) - (0x1p52 + 1023);
    return (vhf64)((bits & 0xfffffffffffff) + 0x3fe6a09e667f3bcd) - 1;
}

TW_INLINE vhf64 tw_split_positive(vhf64 x, vhf64 *k) {
    vhbool subnormal = tw_lt_hf64(x, tw_splat_hf64(0x1p-1022));
    vhf64 f = tw_split_normal(tw_select_hf64(subnormal, x * 0x1p52, x), k);
    *k = tw_select_hf64(subnormal, *k - 52, *k);
    return f;
}

TW_OUTLINE vhf64 tw_log_plus_hf64(vhf64 x, vhf64 extra) {
    vhf64 zero = {0}, infinity = tw_splat_hf64(__builtin_inf());
    vhf64 k, f = tw_split_positive(x, &k), s = f / (2 + f), z = s * s;
    vhf64 small = tw_fma(s, tw_fma(z + z, TW_P_ATANH_F64(z), -f), tw_fma(k, TW_LN2_TAIL, extra));
    vhf64 r = tw_fma(k, TW_LN2_HEAD, f + small);
    vhf64 special = tw_select_hf64(tw_lt_hf64(x, zero), tw_splat_hf64(__builtin_nan("")), x);
    special = tw_select_hf64(tw_eq_hf64(x, zero), -infinity, special);
    return tw_select_hf64(tw_lt_hf64(zero, x) & tw_lt_hf64(x, infinity), r, special);
}

TW_INLINE vhf64 tw_log_hf64(vhf64 x) { return tw_log_plus_hf64(x, (vhf64){0}); }

TW_INLINE vhf64 tw_log1p_hf64(vhf64 x) {
    vhf64 sum = 1 + x;
    return tw_select_hf64(tw_eq_hf64(sum, tw_splat_hf64(1)), x, tw_log_plus_hf64(sum, (x - (sum - 1)) / sum));
}

TW_INLINE vhf64 tw_tanh_hf64(vhf64 x) {
    vhf64 e = tw_expm1_hf64(2 * tw_below_hf64(tw_splat_hf64(20), tw_abs_hf64(x)));
    return tw_flip_sign_hf64(e / (e + 2), x);
}

/* A series below 1, and 1 - erfc from there to 6, where erfc falls under the last bit. */
TW_OUTLINE vhf64 tw_erf_hf64(vhf64 x) {
    vhf64 size = tw_below_hf64(tw_splat_hf64(6), tw_abs_hf64(x)), z = size * size, t = 2 / (size + 2) - 0.5;
    vhf64 small = tw_fma(size, TW_P_ERF_F64(z), size), large = tw_fma(-tw_exp_hf64(-z), TW_P_ERFC_F64(t), 1);
    return tw_flip_sign_hf64(tw_select_hf64(tw_lt_hf64(size, tw_splat_hf64(1)), small, large), x);
}

TW_OUTLINE vhf64 tw_atan_hf64(vhf64 x) {
    vhf64 size = tw_abs_hf64(x);
    vhbool large = tw_lt_hf64(tw_splat_hf64(1), size);
    vhf64 t = tw_select_hf64(large, 1 / size, size), z = t * t, r = tw_fma(t * z, TW_P_ATAN_F64(z), t);
    return tw_flip_sign_hf64(tw_select_hf64(large, 0x1.921fb54442d18p0 - (r - 0x1.1a62633145c07p-54), r), x);
}

TW_LIFT1(exp, f64)
TW_LIFT1(expm1, f64)
TW_LIFT1(log, f64)
TW_LIFT1(log1p, f64)
TW_LIFT1(tanh, f64)
TW_LIFT1(erf, f64)
TW_LIFT1(atan, f64)
