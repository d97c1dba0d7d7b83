/* sin and cos. The size of the argument is reduced to quadrant * pi / 2 + r, and the quadrant picks a series in r. */

#define TW_2_OVER_PI 0.6366197723675814
/* Below this, a few terms of pi / 2 are enough for the reduction. */
#define TW_SINE_REACH 0x1p20f

typedef struct { double r; uint64_t quadrant; } tw_angle;

/* Payne and Hanek's reduction, for x of at least TW_SINE_REACH. With x = m 2^e, the bits of 2 / pi before the
 * window below add whole turns to x * 2 / pi, and those after it add too little to matter. */
TW_OUTLINE tw_angle tw_reduce_huge(double x) {
    static const uint64_t two_over_pi[] = {TW_TWO_OVER_PI};
    if (x == __builtin_inf()) return (tw_angle){x - x, 0};
    union { double value; uint64_t bits; } number = {x};
    __uint128_t m = (number.bits & 0xfffffffffffff) | 1ull << 52;
    uint64_t window[3];
    int first = (int)(number.bits >> 52) - 1075 + 62, word = first / 64, shift = first % 64;
    for (int k = 0; k < 3; k++)
        window[k] = two_over_pi[word + k] << shift | two_over_pi[word + k + 1] >> 1 >> (63 - shift);
    /* In quarter turns, with 2 bits before the point. */
    __uint128_t turns = (m * window[0] << 64) + m * window[1] + (m * window[2] >> 64), fraction = turns << 2;
    uint64_t past_half = (uint64_t)(fraction >> 127);
    if (past_half) fraction = -fraction;
    double r = ((double)(uint64_t)(fraction >> 64) + (double)(uint64_t)fraction * 0x1p-64) * 0x1.921fb54442d18p-64;
    return (tw_angle){past_half ? -r : r, (uint64_t)(turns >> 126) + past_half};
}

/* The quadrant is in the last bits of its lane. */
#define TW_DEFINE_HUGE_LANES(T, U)                                                  \
    typedef struct { v##T r; v##U quadrant; } tw_angles_##T;                        \
    TW_OUTLINE tw_angles_##T tw_reduce_huge_##T(v##T size, v##T r, v##U quadrant) { \
        for (unsigned l = 0; l < sizeof r / sizeof r[0]; l++)                       \
            if (size[l] >= TW_SINE_REACH) {                                         \
                tw_angle angle = tw_reduce_huge(size[l]);                           \
                r[l] = angle.r, quadrant[l] = angle.quadrant;                       \
            }                                                                       \
        return (tw_angles_##T){r, quadrant};                                        \
    }
TW_DEFINE_HUGE_LANES(f32, u32)
TW_DEFINE_HUGE_LANES(hf64, hu64)

/* Each term of pi / 2 but the last has 33 bits, so its product with n is exact. */
TW_INLINE vhf64 tw_less_quadrants(vhf64 x, vhf64 n) {
    x = tw_fma(n, -0x1.0b4611a6p-34, tw_fma(n, -0x1.921fb544p0, x));
    return tw_fma(n, -0x1.b839a252049c1p-104, tw_fma(n, -0x1.3198a2ep-69, x));
}

/* sin(size + ahead * pi / 2), for a size that is not negative. */
TW_INLINE vf32 tw_sine_f32(vf32 size, unsigned ahead) {
    vf32 biased = tw_fma(size, (float)TW_2_OVER_PI, TW_ROUNDER_F32), n = biased - TW_ROUNDER_F32;
#ifdef TW_HAS_FMA
    vf32 r = tw_fma(n, 0x1.ee59dap-50f, tw_fma(n, 0x1.777a5cp-25f, tw_fma(n, -0x1.921fb6p0f, size)));
#else
    vf64 wide = tw_cast_f32_f64(size), turns = tw_cast_f32_f64(n);
    vf32 r = tw_cast_f64_f32((vf64){tw_less_quadrants(wide.low, turns.low), tw_less_quadrants(wide.high, turns.high)});
#endif
    vu32 quadrant = (vu32)biased;
    if (__builtin_expect(tw_any(tw_le_f32(tw_splat_f32(TW_SINE_REACH), size)), 0)) {
        tw_angles_f32 angles = tw_reduce_huge_f32(size, r, quadrant);
        r = angles.r, quadrant = angles.quadrant;
    }
    quadrant += ahead;
    vf32 z = r * r, sine = tw_fma(r * z, TW_P_SIN_F32(z), r), cosine = tw_fma(z, TW_P_COS_F32(z), 1);
    return tw_flip_sign_f32(tw_select_f32(tw_eq_u32(quadrant & 1, (vu32){0}), sine, cosine), (vf32)(quadrant << 30));
}

TW_OUTLINE vhf64 tw_sine_hf64(vhf64 size, uint64_t ahead) {
    vhf64 biased = tw_fma(size, TW_2_OVER_PI, TW_ROUNDER_F64);
    tw_angles_hf64 angles = {tw_less_quadrants(size, biased - TW_ROUNDER_F64), (vhu64)biased};
    if (tw_any_half(tw_le_hf64(tw_splat_hf64(TW_SINE_REACH), size)))
        angles = tw_reduce_huge_hf64(size, angles.r, angles.quadrant);
    vhu64 quadrant = angles.quadrant + ahead;
    vhf64 r = angles.r, z = r * r, sine = tw_fma(r * z, TW_P_SIN_F64(z), r), cosine = tw_fma(z, TW_P_COS_F64(z), 1);
    vhf64 chosen = tw_select_hf64(tw_eq_hu64(quadrant & 1, (vhu64){0}), sine, cosine);
    return tw_flip_sign_hf64(chosen, (vhf64)(quadrant << 62));
}

TW_INLINE vf32 tw_sin_f32(vf32 x) { return tw_flip_sign_f32(tw_sine_f32(tw_abs_f32(x), 0), x); }
TW_INLINE vf32 tw_cos_f32(vf32 x) { return tw_sine_f32(tw_abs_f32(x), 1); }
TW_INLINE vhf64 tw_sin_hf64(vhf64 x) { return tw_flip_sign_hf64(tw_sine_hf64(tw_abs_hf64(x), 0), x); }
TW_INLINE vhf64 tw_cos_hf64(vhf64 x) { return tw_sine_hf64(tw_abs_hf64(x), 1); }
TW_LIFT1(sin, f64)
TW_LIFT1(cos, f64)
