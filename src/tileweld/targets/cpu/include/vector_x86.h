/* What AVX2 and AVX-512 share: the instructions that are spelled alike at both widths. They are written as
 * assembly because the builtins differ between gcc and clang, and from one clang to the next. */

#define TW_HAS_FMA 1
#define TW_HAS_MASKED_LOADS 1

/* Offered the choice, clang always takes memory, and spills a register to get there. */
#ifdef __clang__
#define TW_SOURCE "v"
#else
#define TW_SOURCE "vm"
#endif
#define TW_ASM1(R, text, a) ({ R tw_r; __asm__(text " %1, %0" : "=v"(tw_r) : "v"(a)); tw_r; })
#define TW_ASM2(R, text, a, b) ({ R tw_r; __asm__(text " %2, %1, %0" : "=v"(tw_r) : "v"(a), TW_SOURCE(b)); tw_r; })
#define TW_ASM_LOAD(R, text, T, p) ({ R tw_r; __asm__(text " %1, %0" : "=v"(tw_r) : "m"(TW_AT(T, p))); tw_r; })

/* Half of a register and a quarter of one: the size of a vector of 16-bit and of 8-bit elements. */
typedef float tw_half TW_VECTOR(2 * TW_LANES);
typedef char tw_quarter TW_VECTOR(TW_LANES);

TW_INLINE tw_half tw_low_half(vf32 x) { return (tw_half){TW_EACH_HALF(TW_LANE_OF, x)}; }
TW_INLINE tw_half tw_high_half(vf32 x) { return TW_ASM1(tw_half, TW_EXTRACT_HALF " $1,", x); }

/* `low` keeps to the first 16 registers, since clang 22 gives the others wrong names when it widens them. */
TW_INLINE vf32 tw_join_halves(tw_half low, tw_half high) {
    vf32 r;
    __asm__(TW_INSERT_HALF " $1, %2, %" TW_WHOLE "1, %0" : "=v"(r) : "x"(low), TW_SOURCE(high));
    return r;
}

/* a > b ? a : b and a < b ? a : b, so b if either is NaN. */
TW_INLINE vf32 tw_above_f32(vf32 a, vf32 b) { return TW_ASM2(vf32, "vmaxps", a, b); }
TW_INLINE vf32 tw_below_f32(vf32 a, vf32 b) { return TW_ASM2(vf32, "vminps", a, b); }
TW_INLINE vhf64 tw_above_hf64(vhf64 a, vhf64 b) { return TW_ASM2(vhf64, "vmaxpd", a, b); }
TW_INLINE vhf64 tw_below_hf64(vhf64 a, vhf64 b) { return TW_ASM2(vhf64, "vminpd", a, b); }
TW_INLINE vi32 tw_max_i32(vi32 a, vi32 b) { return TW_ASM2(vi32, "vpmaxsd", a, b); }
TW_INLINE vi32 tw_min_i32(vi32 a, vi32 b) { return TW_ASM2(vi32, "vpminsd", a, b); }
TW_INLINE vu32 tw_max_u32(vu32 a, vu32 b) { return TW_ASM2(vu32, "vpmaxud", a, b); }
TW_INLINE vu32 tw_min_u32(vu32 a, vu32 b) { return TW_ASM2(vu32, "vpminud", a, b); }

TW_INLINE vf32 tw_sqrt_f32(vf32 x) { return TW_ASM1(vf32, "vsqrtps", x); }
TW_INLINE vhf64 tw_sqrt_hf64(vhf64 x) { return TW_ASM1(vhf64, "vsqrtpd", x); }

#define TW_DEFINE_ROUNDING(op, mode)                                               \
    TW_INLINE vf32 tw_##op##_f32(vf32 x) { return TW_ROUND(vf32, "ps", mode, x); } \
    TW_INLINE vhf64 tw_##op##_hf64(vhf64 x) { return TW_ROUND(vhf64, "pd", mode, x); }
TW_DEFINE_ROUNDING(rint, "$8")
TW_DEFINE_ROUNDING(floor, "$9")
TW_DEFINE_ROUNDING(ceil, "$10")
TW_DEFINE_ROUNDING(trunc, "$11")

/* Builtins after all, so that the compiler picks the operand to overwrite, and folds negations in. */
#if __has_builtin(__builtin_elementwise_fma)
#define TW_FMA(suffix, a, b, c) __builtin_elementwise_fma(a, b, c)
#elif defined(TW_AVX512)
#define TW_FMA(suffix, a, b, c) __builtin_ia32_vfmadd##suffix##512_mask(a, b, c, -1, 4)
#else
#define TW_FMA(suffix, a, b, c) __builtin_ia32_vfmadd##suffix##256(a, b, c)
#endif
TW_INLINE vf32 tw_fma_f32(vf32 a, vf32 b, vf32 c) { return TW_FMA(ps, a, b, c); }
TW_INLINE vhf64 tw_fma_hf64(vhf64 a, vhf64 b, vhf64 c) { return TW_FMA(pd, a, b, c); }

/* A float that does not fit gives INT32_MIN. */
TW_INLINE vi32 tw_cast_f32_i32(vf32 x) { return TW_ASM1(vi32, "vcvttps2dq", x); }

#define TW_HAS_SHORTCUTS 1
TW_INLINE vi32 tw_nearest_i32(vf32 x) { return TW_ASM1(vi32, "vcvtps2dq", x); }
TW_INLINE vi32 tw_short_mul_i32(vi32 a, vi32 b) { return TW_ASM2(vi32, "vpmaddwd", a, b); }

/* An assembler takes the instruction for AVX-512's unless it is told otherwise. */
TW_INLINE vi32 tw_add_short_mul_i32(vi32 sum, vi32 a, vi32 b) {
#if defined(TW_HAS_AVX512_VNNI)
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), TW_SOURCE(b));
#elif defined(TW_HAS_AVX_VNNI)
    __asm__("%{vex%} vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), TW_SOURCE(b));
#else
    sum = (vi32)((vu32)sum + (vu32)tw_short_mul_i32(a, b));
#endif
    return sum;
}

#define TW_DEFINE_WIDENING(T, U, text)                                                                          \
    TW_INLINE v##U tw_cast_##T##_##U(v##T x) {                                                                  \
        return (v##U){TW_ASM1(vh##U, text, tw_low_half((vf32)x)), TW_ASM1(vh##U, text, tw_high_half((vf32)x))}; \
    }
TW_DEFINE_WIDENING(f32, f64, "vcvtps2pd")
TW_DEFINE_WIDENING(i32, f64, "vcvtdq2pd")
TW_DEFINE_WIDENING(i32, i64, "vpmovsxdq")
TW_DEFINE_WIDENING(u32, u64, "vpmovzxdq")

TW_INLINE vf32 tw_cast_f64_f32(vf64 x) {
    return tw_join_halves(TW_ASM1(tw_half, "vcvtpd2ps", x.low), TW_ASM1(tw_half, "vcvtpd2ps", x.high));
}

TW_INLINE vi32 tw_cast_f64_i32(vf64 x) {
    return (vi32)tw_join_halves(TW_ASM1(tw_half, "vcvttpd2dq", x.low), TW_ASM1(tw_half, "vcvttpd2dq", x.high));
}

/* AddressSanitizer does not see what assembly reads, so under it the compiler does the loading. */
#if defined(__SANITIZE_ADDRESS__)
#undef TW_ASM_LOAD
#define TW_ASM_LOAD(R, text, T, p)                           \
    ({                                                       \
        R tw_r;                                              \
        volatile T tw_copy = TW_AT(T, p);                    \
        __asm__(text " %1, %0" : "=v"(tw_r) : "m"(tw_copy)); \
        tw_r;                                                \
    })
#endif

TW_INLINE vu32 tw_read8(const void *p) { return TW_ASM_LOAD(vu32, "vpmovzxbd", tw_quarter, p); }
TW_INLINE vu32 tw_read16(const void *p) { return TW_ASM_LOAD(vu32, "vpmovzxwd", tw_half, p); }
TW_INLINE vu32 tw_widen8(tw_quad x) { return TW_ASM1(vu32, "vpmovzxbd", x); }
TW_INLINE vu32 tw_widen16(tw_half x) { return TW_ASM1(vu32, "vpmovzxwd", x); }
TW_INLINE tw_half tw_narrow16(vu32 x);
TW_INLINE void tw_write16(void *p, vu32 x) { TW_AT(tw_half, p) = tw_narrow16(x); }

TW_INLINE vf32 tw_load_f16(const tw_f16 *p) { return TW_ASM_LOAD(vf32, "vcvtph2ps", tw_half, p); }
TW_INLINE tw_half tw_pack_f16(vf32 x) { return TW_ASM1(tw_half, "vcvtps2ph $0,", x); }
TW_INLINE void tw_store_f16(tw_f16 *p, vf32 x) { TW_AT(tw_half, p) = tw_pack_f16(x); }
TW_INLINE vf32 tw_round_f16(vf32 x) { return TW_ASM1(vf32, "vcvtph2ps", tw_pack_f16(x)); }
TW_INLINE vf32 tw_decode_f16(vu32 bits) { return TW_ASM1(vf32, "vcvtph2ps", tw_narrow16(bits)); }
TW_INLINE vu32 tw_encode_f16(vf32 x) { return tw_widen16(tw_pack_f16(x)); }

#define TW_STREAM(T, p, x) __asm__("vmovntps %1, %0" : "=m"(TW_AT(T, p)) : "v"(x))
TW_INLINE void tw_write_past_cache16(void *p, vu32 x) { TW_STREAM(tw_half, p, tw_narrow16(x)); }
TW_INLINE void tw_write_past_cache32(void *p, vu32 x) { TW_STREAM(vu32, p, x); }
TW_INLINE void tw_fence(void) { __asm__ volatile("sfence" ::: "memory"); }
