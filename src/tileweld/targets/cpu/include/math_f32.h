/* The math functions of float32. docs/numerics.md has their errors. */

/* Adding this to a small float rounds it to an integer, and leaves that integer in the last bits of the sum. */
#define TW_ROUNDER_F32 0x1.8p23f
#define TW_LOG2_E 1.4426950408889634

/* x - n ln 2. The first constant is short, so its product is exact. */
TW_INLINE vf32 tw_less_ln2_f32(vf32 x, vf32 n) { return tw_fma(n, -0x1.7f7d1cp-20f, tw_fma(n, -0x1.62e4p-1f, x)); }

/* An underflow costs some CPUs a hundred cycles, and masked attention scores are full of hugely negative
 * arguments. So those get their 0 from a mask or from a factor of exactly 0, never from an underflow. */
#ifdef TW_HAS_SCALE
TW_INLINE vf32 tw_exp_nonpositive_f32(vf32 x) {
    vf32 n = tw_fma(x, (float)TW_LOG2_E, TW_ROUNDER_F32) - TW_ROUNDER_F32, r = tw_less_ln2_f32(x, n);
    return tw_scale_if(tw_not_below(x, tw_splat_f32(-104)), tw_fma(r, TW_P_EXP_F32(r), 1), n);
}

TW_INLINE vf32 tw_exp_f32(vf32 x) { return tw_exp_nonpositive_f32(tw_below_f32(tw_splat_f32(89), x)); }
TW_INLINE vf32 tw_add_exp_nonpositive_f32(vf32 sum, vf32 x) { return sum + tw_exp_nonpositive_f32(x); }
TW_INLINE vf32 tw_add_exp_f32(vf32 sum, vf32 x) { return sum + tw_exp_f32(x); }
#else
typedef struct { vf32 fraction, power; } tw_factors;

/* 2^n may be subnormal, so the polynomial is scaled by 2^-32, and the power is 2^(n + 32). At the clamp, n is
 * -159 and the bits of that power are all 0. */
TW_INLINE tw_factors tw_factors_of_exp_nonpositive(vf32 x) {
    x = tw_above_f32(tw_splat_f32(-110.25f), x);
    vf32 biased = tw_fma(x, (float)TW_LOG2_E, TW_ROUNDER_F32 + 159);
    vf32 r = tw_less_ln2_f32(x, biased - (TW_ROUNDER_F32 + 159));
    return (tw_factors){tw_fma(r, TW_P_SCALED_EXP_F32(r), 0x1p-32f), (vf32)((vu32)biased << 23)};
}

/* n spans more than a float's exponent does, so 2^n is two factors. At the lower clamp both are 0. */
TW_INLINE tw_factors tw_factors_of_exp(vf32 x) {
    x = tw_below_f32(tw_splat_f32(89), tw_above_f32(tw_splat_f32(-176), x));
    vf32 biased = tw_fma(x, (float)TW_LOG2_E, TW_ROUNDER_F32 + 254);
    vf32 r = tw_less_ln2_f32(x, biased - (TW_ROUNDER_F32 + 254));
    vu32 half = (vu32)biased >> 1;
    return (tw_factors){tw_fma(r, TW_P_EXP_F32(r), 1) * (vf32)(half << 23), (vf32)(((vu32)biased - half) << 23)};
}

/* The product with a power of 2 is exact unless it is subnormal, so a sum that is not negative may fuse it. */
#define TW_DEFINE_EXP(exp)                                \
    TW_INLINE vf32 tw_##exp##_f32(vf32 x) {               \
        const tw_factors f = tw_factors_of_##exp(x);      \
        return f.fraction * f.power;                      \
    }                                                     \
    TW_INLINE vf32 tw_add_##exp##_f32(vf32 sum, vf32 x) { \
        const tw_factors f = tw_factors_of_##exp(x);      \
        return tw_fma(f.fraction, f.power, sum);          \
    }
TW_DEFINE_EXP(exp_nonpositive)
TW_DEFINE_EXP(exp)
#endif

/* 2^n (1 + q) - 1, computed at half its size because 2^128 is not a float. */
TW_INLINE vf32 tw_expm1_f32(vf32 x) {
    vf32 clamped = tw_below_f32(tw_splat_f32(89), tw_above_f32(tw_splat_f32(-20), x));
    vf32 biased = tw_fma(clamped, (float)TW_LOG2_E, TW_ROUNDER_F32 + 126);
    vf32 r = tw_less_ln2_f32(clamped, biased - (TW_ROUNDER_F32 + 126));
    vf32 q = tw_fma(r * r, TW_P_EXPM1_F32(r), r), power = (vf32)((vu32)biased << 23);
    return tw_select_f32(tw_lt_f32(tw_abs_f32(x), tw_splat_f32(0x1p-25f)), x, tw_fma(power, q, power - 0.5f) * 2);
}

/* log(x) + extra. With x = 2^k (1 + f) and s = f / (2 + f), log(1 + f) = 2 atanh(s), and 2 s = f - s f. */
TW_INLINE vf32 tw_log_plus_f32(vf32 x, vf32 extra) {
    vf32 zero = {0}, infinity = tw_splat_f32(__builtin_inff());
    vbool subnormal = tw_lt_f32(x, tw_splat_f32(0x1p-126f));
    vu32 bits = (vu32)tw_select_f32(subnormal, x * 0x1p23f, x) - 0x3f3504f3; /* the root of 1/2 */
    vf32 k = tw_cast_i32_f32((vi32)bits >> 23) - tw_select_f32(subnormal, tw_splat_f32(23), zero);
    vf32 f = (vf32)((bits & 0x7fffff) + 0x3f3504f3) - 1, s = f / (2 + f), z = s * s;
    vf32 small = tw_fma(s, tw_fma(z + z, TW_P_ATANH_F32(z), -f), tw_fma(k, 0x1.7f7d1cp-20f, extra));
    vf32 r = tw_fma(k, 0x1.62e4p-1f, f + small);
    vf32 special = tw_select_f32(tw_lt_f32(x, zero), tw_splat_f32(__builtin_nanf("")), x);
    special = tw_select_f32(tw_eq_f32(x, zero), -infinity, special);
    return tw_select_f32(tw_lt_f32(zero, x) & tw_lt_f32(x, infinity), r, special);
}

TW_INLINE vf32 tw_log_f32(vf32 x) { return tw_log_plus_f32(x, tw_splat_f32(-0.0f)); }

/* What 1 + x rounds away is put back through the logarithm's slope. */
TW_INLINE vf32 tw_log1p_f32(vf32 x) {
    vf32 sum = 1 + x;
    return tw_select_f32(tw_eq_f32(sum, tw_splat_f32(1)), x, tw_log_plus_f32(sum, (x - (sum - 1)) / sum));
}

/* tanh and erf clamp x^2 and the result, but not x. Past the fit the quotient grows with x, so it comes to exactly
 * 1; and no rounding can leave it above 1, where sqrt(1 - tanh^2) would be NaN. */
TW_INLINE vf32 tw_within_one(vf32 x) { return tw_below_f32(tw_splat_f32(1), tw_above_f32(tw_splat_f32(-1), x)); }

/* Squares are ordered as their bits are, and an integer minimum leaves the multipliers' ports free. */
TW_INLINE vf32 tw_square_up_to(vf32 x, float top) { return (vf32)tw_min_i32((vi32)(x * x), (vi32)tw_splat_f32(top)); }

TW_INLINE vf32 tw_tanh_f32(vf32 x) {
    vf32 z = tw_square_up_to(x, 8.5f * 8.5f);
    return tw_within_one(x * TW_P_TANH_F32(z) / TW_Q_TANH_F32(z));
}

TW_INLINE vf32 tw_erf_f32(vf32 x) {
    vf32 z = tw_square_up_to(x, 3.8f * 3.8f);
    return tw_within_one(x * TW_P_ERF_F32(z) / TW_Q_ERF_F32(z));
}

TW_INLINE vf32 tw_atan_f32(vf32 x) {
    vf32 size = tw_abs_f32(x);
    vbool large = tw_lt_f32(tw_splat_f32(1), size);
    vf32 t = tw_select_f32(large, 1 / size, size), z = t * t, r = tw_fma(t * z, TW_P_ATAN_F32(z), t);
    return tw_flip_sign_f32(tw_select_f32(large, 0x1.921fb6p0f - (r + 0x1.777a5cp-25f), r), x);
}
