/* Arithmetic, logic and folds. Each op is defined on one register, and then lifted to the pairs of 64-bit types. */

TW_INLINE vbool tw_not_bool(vbool a) { return (vbool)~a; }
TW_INLINE vbool tw_and_bool(vbool a, vbool b) { return a & b; }
TW_INLINE vbool tw_or_bool(vbool a, vbool b) { return a | b; }
TW_INLINE vbool tw_xor_bool(vbool a, vbool b) { return a ^ b; }
TW_INLINE vbool tw_ne_bool(vbool a, vbool b) { return a ^ b; }
TW_INLINE vbool tw_eq_bool(vbool a, vbool b) { return (vbool)~(a ^ b); }
TW_INLINE vbool tw_select_bool(vbool m, vbool a, vbool b) { return (m & a) | (~m & b); }
TW_INLINE tw_bool tw_first_bool(vbool m) { return tw_mask_bits(m) & 1; }
TW_INLINE int tw_any(vbool m) { return tw_mask_bits(m) != 0; }
TW_INLINE vbool tw_lanes_below(int64_t n) { return tw_first_lanes(tw_clamp_count(n)); }
TW_INLINE vbool tw_fold_or_bool(vbool m) { return tw_splat_bool(tw_any(m)); }
TW_INLINE vbool tw_fold_and_bool(vbool m) { return tw_splat_bool(tw_mask_bits(m) == (1u << TW_LANES) - 1); }

/* Integers do this arithmetic unsigned, where overflow wraps. */
#define TW_DEFINE_ARITHMETIC(T, In)                                             \
    TW_INLINE v##T tw_neg_##T(v##T a) { return (v##T)(-(In)a); }                \
    TW_INLINE v##T tw_add_##T(v##T a, v##T b) { return (v##T)((In)a + (In)b); } \
    TW_INLINE v##T tw_sub_##T(v##T a, v##T b) { return (v##T)((In)a - (In)b); } \
    TW_INLINE v##T tw_mul_##T(v##T a, v##T b) { return (v##T)((In)a * (In)b); }

/* `above` and `below` pass on a NaN in their second operand only. That one is a, which in a reduction is the
 * accumulator, so that the test of b is off the critical path; or a constant, which needs no test, goes first. */
#define TW_DEFINE_NAN_WINS(T, op, pick)                                                \
    TW_INLINE v##T tw_##op##_##T(v##T a, v##T b) {                                     \
        if (__builtin_constant_p(a)) return tw_keep_nan_##T(tw_##pick##_##T(a, b), a); \
        return tw_keep_nan_##T(tw_##pick##_##T(b, a), b);                              \
    }

#define TW_DEFINE_FLOAT(T, Bits)                                                              \
    TW_DEFINE_ARITHMETIC(T, v##T)                                                             \
    TW_DEFINE_NAN_WINS(T, max, above)                                                         \
    TW_DEFINE_NAN_WINS(T, min, below)                                                         \
    TW_INLINE v##T tw_div_##T(v##T a, v##T b) { return a / b; }                               \
    TW_INLINE v##T tw_abs_##T(v##T a) { return (v##T)((Bits)a & ~(Bits)tw_splat_##T(-0.0)); } \
    /* a, negated where b has its sign bit set. */                                            \
    TW_INLINE v##T tw_flip_sign_##T(v##T a, v##T b) { return (v##T)((Bits)a ^ ((Bits)b & (Bits)tw_splat_##T(-0.0))); }
TW_DEFINE_FLOAT(f32, vu32)
TW_DEFINE_FLOAT(hf64, vhu64)

/* For one register of either float. b and c may be scalars: taking 0 away spreads one, and changes no value. */
#define tw_fma(a, b, c) \
    _Generic(a, vf32: tw_fma_f32, vhf64: tw_fma_hf64)(a, (b) - (__typeof__(a)){0}, (c) - (__typeof__(a)){0})

/* U is the unsigned type of T's size, in which a negative shift count is a long one. */
#define TW_DEFINE_INTEGER(T, U, bits)                                                             \
    TW_DEFINE_ARITHMETIC(T, v##U)                                                                 \
    TW_INLINE v##T tw_not_##T(v##T a) { return ~a; }                                              \
    TW_INLINE v##T tw_and_##T(v##T a, v##T b) { return a & b; }                                   \
    TW_INLINE v##T tw_or_##T(v##T a, v##T b) { return a | b; }                                    \
    TW_INLINE v##T tw_xor_##T(v##T a, v##T b) { return a ^ b; }                                   \
    TW_INLINE v##T tw_shl_##T(v##T a, v##T b) {                                                   \
        v##U count = (v##U)b, zero = {0};                                                         \
        return (v##T)tw_select_##U(tw_eq_##U(count / bits, zero), (v##U)a << count % bits, zero); \
    }

#define TW_DEFINE_INTEGERS(I, U, bits)                                                  \
    TW_DEFINE_INTEGER(I, U, bits)                                                       \
    TW_DEFINE_INTEGER(U, U, bits)                                                       \
    TW_INLINE v##U tw_abs_##U(v##U a) { return a; }                                     \
    TW_INLINE v##I tw_abs_##I(v##I a) { return tw_max_##I(a, tw_neg_##I(a)); }          \
    TW_INLINE v##U tw_shr_##U(v##U a, v##U b) {                                         \
        return tw_select_##U(tw_eq_##U(b / bits, (v##U){0}), a >> b % bits, (v##U){0}); \
    }                                                                                   \
    TW_INLINE v##I tw_shr_##I(v##I a, v##I b) { return a >> (v##I)tw_min_##U((v##U)b, tw_splat_##U(bits - 1)); }

TW_INLINE vhi64 tw_max_hi64(vhi64 a, vhi64 b) { return tw_select_hi64(tw_lt_hi64(a, b), b, a); }
TW_INLINE vhi64 tw_min_hi64(vhi64 a, vhi64 b) { return tw_select_hi64(tw_lt_hi64(b, a), b, a); }
TW_INLINE vhu64 tw_max_hu64(vhu64 a, vhu64 b) { return tw_select_hu64(tw_lt_hu64(a, b), b, a); }
TW_INLINE vhu64 tw_min_hu64(vhu64 a, vhu64 b) { return tw_select_hu64(tw_lt_hu64(b, a), b, a); }
TW_DEFINE_INTEGERS(i32, u32, 32)
TW_DEFINE_INTEGERS(hi64, hu64, 64)

TW_INLINE tw_f32 tw_first_f32(vf32 a) { return a[0]; }
TW_INLINE tw_i32 tw_first_i32(vi32 a) { return a[0]; }
TW_INLINE tw_u32 tw_first_u32(vu32 a) { return a[0]; }

#define TW_LIFT1(op, T) \
    TW_INLINE v##T tw_##op##_##T(v##T a) { return (v##T){tw_##op##_h##T(a.low), tw_##op##_h##T(a.high)}; }
#define TW_LIFT2(op, T)                                                              \
    TW_INLINE v##T tw_##op##_##T(v##T a, v##T b) {                                   \
        return (v##T){tw_##op##_h##T(a.low, b.low), tw_##op##_h##T(a.high, b.high)}; \
    }
#define TW_LIFT_PREDICATE(op, T)                                                            \
    TW_INLINE vbool tw_##op##_##T(v##T a, v##T b) {                                         \
        return tw_join_masks(tw_##op##_h##T(a.low, b.low), tw_##op##_h##T(a.high, b.high)); \
    }

#define TW_LIFT_NUMBER(T)                                                                                             \
    TW_LIFT1(neg, T) TW_LIFT1(abs, T)                                                                                 \
    TW_LIFT2(add, T) TW_LIFT2(sub, T) TW_LIFT2(mul, T) TW_LIFT2(max, T) TW_LIFT2(min, T)                              \
    TW_LIFT_PREDICATE(eq, T) TW_LIFT_PREDICATE(ne, T) TW_LIFT_PREDICATE(lt, T) TW_LIFT_PREDICATE(le, T)               \
    TW_INLINE v##T tw_splat_##T(tw_##T x) { return (v##T){tw_splat_h##T(x), tw_splat_h##T(x)}; }                      \
    TW_INLINE tw_##T tw_first_##T(v##T a) { return a.low[0]; }                                                        \
    TW_INLINE v##T tw_select_##T(vbool m, v##T a, v##T b) {                                                           \
        return (v##T){tw_select_h##T(tw_low_mask(m), a.low, b.low), tw_select_h##T(tw_high_mask(m), a.high, b.high)}; \
    }
#define TW_LIFT_INTEGER(T) \
    TW_LIFT_NUMBER(T)      \
    TW_LIFT1(not, T) TW_LIFT2(and, T) TW_LIFT2(or, T) TW_LIFT2(xor, T) TW_LIFT2(shl, T) TW_LIFT2(shr, T)
TW_LIFT_INTEGER(i64)
TW_LIFT_INTEGER(u64)
TW_LIFT_NUMBER(f64)
TW_LIFT2(div, f64)
TW_LIFT1(sqrt, f64)
TW_LIFT1(floor, f64)
TW_LIFT1(ceil, f64)
TW_LIFT1(rint, f64)
TW_LIFT1(trunc, f64)
TW_INLINE vf64 tw_fma_f64(vf64 a, vf64 b, vf64 c) {
    return (vf64){tw_fma_hf64(a.low, b.low, c.low), tw_fma_hf64(a.high, b.high, c.high)};
}

/* Folds are butterflies: each step combines every lane with the one `distance` 32-bit words away. */
#define TW_ACROSS(l, distance) (l ^ distance) % TW_LANES
#define TW_DEFINE_SWAP(distance) \
    TW_INLINE vf32 tw_swap##distance(vf32 x) { return TW_SHUFFLE(x, x, TW_ACROSS, distance); }
TW_DEFINE_SWAP(1)
TW_DEFINE_SWAP(2)
TW_DEFINE_SWAP(4)
TW_DEFINE_SWAP(8)

#define TW_FOLD_STEP(op, T, x, distance) x = tw_##op##_##T(x, (v##T)tw_swap##distance((vf32)x))
#if TW_LANES == 4
#define TW_FOLD_TO_PAIRS(op, T, x) TW_FOLD_STEP(op, T, x, 2)
#elif TW_LANES == 8
#define TW_FOLD_TO_PAIRS(op, T, x) TW_FOLD_STEP(op, T, x, 4), TW_FOLD_STEP(op, T, x, 2)
#else
#define TW_FOLD_TO_PAIRS(op, T, x) TW_FOLD_STEP(op, T, x, 8), TW_FOLD_STEP(op, T, x, 4), TW_FOLD_STEP(op, T, x, 2)
#endif

/* Lanes see their operands in different orders. That matters only to the sign of a zero that wins a float's
 * max or min, so those folds `share` lane 0. */
#define TW_DEFINE_FOLD(op, T, W, share)                        \
    TW_INLINE v##T tw_fold_##op##_##T(v##T x) {                \
        TW_FOLD_TO_PAIRS(op, T, x), TW_FOLD_STEP(op, T, x, 1); \
        return share ? tw_splat_##T(x[0]) : x;                 \
    }                                                          \
    TW_INLINE v##W tw_fold_##op##_##W(v##W both) {             \
        vh##W x = tw_##op##_h##W(both.low, both.high);         \
        TW_FOLD_TO_PAIRS(op, h##W, x);                         \
        return tw_splat_##W(x[0]);                             \
    }
#define TW_DEFINE_FOLDS(T, W, is_float)                       \
    TW_DEFINE_FOLD(add, T, W, 0) TW_DEFINE_FOLD(mul, T, W, 0) \
    TW_DEFINE_FOLD(max, T, W, is_float) TW_DEFINE_FOLD(min, T, W, is_float)
TW_DEFINE_FOLDS(f32, f64, 1)
TW_DEFINE_FOLDS(i32, i64, 0)
TW_DEFINE_FOLDS(u32, u64, 0)
