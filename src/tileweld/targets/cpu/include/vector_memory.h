/* Loads and stores. They are written once for each element size, as tw_read* and tw_write* of raw bits that are
 * zero-extended to their lanes; a storage type adds only its coding. */

TW_INLINE vu32 tw_read32(const void *p) { return TW_AT(vu32, p); }
TW_INLINE void tw_write32(void *p, vu32 x) { TW_AT(vu32, p) = x; }

#define TW_NEXT_REGISTER(p) TW_OFFSET(p, 4 * TW_LANES)
TW_INLINE vu64 tw_read64(const void *p) { return (vu64){TW_AT(vhu64, p), TW_AT(vhu64, TW_NEXT_REGISTER(p))}; }

TW_INLINE void tw_write64(void *p, vu64 x) {
    TW_AT(vhu64, p) = x.low;
    TW_AT(vhu64, TW_NEXT_REGISTER(p)) = x.high;
}

TW_INLINE void tw_write_past_cache64(void *p, vu64 x) {
    tw_write_past_cache32(p, (vu32)x.low);
    tw_write_past_cache32(TW_NEXT_REGISTER(p), (vu32)x.high);
}

TW_INLINE vu64 tw_read_part64(const void *p, int n) {
    return (vu64){(vhu64)tw_read_part32(p, tw_clamp_count(2 * n)),
                  (vhu64)tw_read_part32(TW_NEXT_REGISTER(p), tw_clamp_count(2 * n - TW_LANES))};
}

TW_INLINE void tw_write_part64(void *p, vu64 x, int n) {
    tw_write_part32(p, (vu32)x.low, tw_clamp_count(2 * n));
    if (n > TW_HALF) tw_write_part32(TW_NEXT_REGISTER(p), (vu32)x.high, 2 * n - TW_LANES);
}

TW_INLINE vu64 tw_read_if64(const void *p, vbool m) {
    return (vu64){tw_read_if_half(p, tw_low_mask(m)), tw_read_if_half(TW_NEXT_REGISTER(p), tw_high_mask(m))};
}

TW_INLINE vu64 tw_read_at64(const void *p, vi64 offsets, vbool m) {
    return (vu64){tw_read_at_half(p, offsets.low, tw_low_mask(m)), tw_read_at_half(p, offsets.high, tw_high_mask(m))};
}

#define TW_BACKWARDS(l, count) (count - 1 - l)
TW_INLINE vu32 tw_reverse_u32(vu32 x) { return TW_SHUFFLE(x, x, TW_BACKWARDS, TW_LANES); }

TW_INLINE vu64 tw_reverse_u64(vu64 x) {
    return (vu64){TW_SHUFFLE_HALF(x.high, x.high, TW_BACKWARDS, TW_HALF),
                  TW_SHUFFLE_HALF(x.low, x.low, TW_BACKWARDS, TW_HALF)};
}

/* Lanes `step` bytes apart. A whole vector is built in registers; a tail takes a loop that is compiled once. */
#define TW_READ_LANE(l, T) ((const T *)TW_OFFSET(p, l * step))->value
#define TW_READ_HIGH_LANE(l, T) TW_READ_LANE((l + TW_HALF), T)
#define TW_WRITE_LANE(l, T) ((T *)TW_OFFSET(p, l * step))->value = x[l]
#define TW_DEFINE_STEPS(bits)                                                                                     \
    typedef struct __attribute__((packed, may_alias)) { uint##bits##_t value; } tw_cell##bits;                    \
    TW_INLINE vu32 tw_read_steps##bits(const void *p, int64_t step) {                                             \
        return (vu32){TW_EACH(TW_READ_LANE, tw_cell##bits)};                                                      \
    }                                                                                                             \
    TW_INLINE void tw_write_steps##bits(void *p, int64_t step, vu32 x) { TW_EACH(TW_WRITE_LANE, tw_cell##bits); } \
    TW_OUTLINE vu32 tw_read_some_steps##bits(const void *p, int64_t step, int64_t n) {                            \
        vu32 x = {0};                                                                                             \
        for (int l = 0; l < n; l++) x[l] = TW_READ_LANE(l, tw_cell##bits);                                        \
        return x;                                                                                                 \
    }                                                                                                             \
    TW_OUTLINE void tw_write_some_steps##bits(void *p, int64_t step, vu32 x, int64_t n) {                         \
        for (int l = 0; l < n; l++) TW_WRITE_LANE(l, tw_cell##bits);                                              \
    }
TW_DEFINE_STEPS(8)
TW_DEFINE_STEPS(16)
TW_DEFINE_STEPS(32)

typedef struct __attribute__((packed, may_alias)) { uint64_t value; } tw_cell64;

TW_INLINE vu64 tw_read_steps64(const void *p, int64_t step) {
    return (vu64){{TW_EACH_HALF(TW_READ_LANE, tw_cell64)}, {TW_EACH_HALF(TW_READ_HIGH_LANE, tw_cell64)}};
}

TW_INLINE void tw_write_half_steps(void *p, int64_t step, vhu64 x) { TW_EACH_HALF(TW_WRITE_LANE, tw_cell64); }

TW_INLINE void tw_write_steps64(void *p, int64_t step, vu64 x) {
    tw_write_half_steps(p, step, x.low);
    tw_write_half_steps(TW_OFFSET(p, TW_HALF * step), step, x.high);
}

typedef union { vu64 whole; uint64_t lanes[TW_LANES]; } tw_lanes64;

TW_OUTLINE vu64 tw_read_some_steps64(const void *p, int64_t step, int64_t n) {
    tw_lanes64 r = {tw_splat_u64(0)};
    for (int l = 0; l < n; l++) r.lanes[l] = TW_READ_LANE(l, tw_cell64);
    return r.whole;
}

TW_OUTLINE void tw_write_some_steps64(void *p, int64_t step, vu64 whole, int64_t n) {
    tw_lanes64 copy = {whole};
    const uint64_t *x = copy.lanes;
    for (int l = 0; l < n; l++) TW_WRITE_LANE(l, tw_cell64);
}

/* A stride of 2 is common (pooling, interleaved pairs), and two masked loads beat one load for each lane. */
TW_INLINE vu32 tw_read_every_other32(const void *p) {
    vbool even = tw_eq_i32(tw_iota_i32() & 1, (vi32){0});
    return (vu32)tw_unzip((vf32)tw_read_if32(p, even), (vf32)tw_read_if32(TW_NEXT_REGISTER(p), even), 0);
}

#ifdef TW_HAS_MASKED_LOADS
#define TW_READ_STEPS32(p, step) (TW_IS_CONSTANT(step, 8) ? tw_read_every_other32(p) : tw_read_steps32(p, step))
#else
#define TW_READ_STEPS32 tw_read_steps32
#endif

#define TW_DEFINE_STRIDED(Raw, bits, read_steps)                                                     \
    TW_INLINE v##Raw tw_read_strided##bits(const void *p, int64_t stride, int64_t n) {               \
        int64_t step = stride * (bits / 8);                                                          \
        return n == TW_LANES ? read_steps(p, step) : tw_read_some_steps##bits(p, step, n);           \
    }                                                                                                \
    TW_INLINE void tw_write_strided##bits(void *p, int64_t stride, v##Raw x, int64_t n) {            \
        int64_t step = stride * (bits / 8);                                                          \
        n == TW_LANES ? tw_write_steps##bits(p, step, x) : tw_write_some_steps##bits(p, step, x, n); \
    }
TW_DEFINE_STRIDED(u32, 8, tw_read_steps8)
TW_DEFINE_STRIDED(u32, 16, tw_read_steps16)
TW_DEFINE_STRIDED(u32, 32, TW_READ_STEPS32)
TW_DEFINE_STRIDED(u64, 64, tw_read_steps64)

/* In pieces of the widest size that fits, the last of which overlaps the one before. */
typedef uint32_t tw_bytes16 TW_VECTOR(16), tw_bytes32 TW_VECTOR(32);
#define TW_IN_PIECES(T, value)                                                            \
    if (bytes >= (int64_t)sizeof(T) && sizeof(T) <= sizeof(vu32)) {                       \
        const int64_t last = bytes - (int64_t)sizeof(T);                                  \
        _Pragma("GCC unroll 4") for (int64_t at = 0; at < last; at += (int64_t)sizeof(T)) \
            TW_AT(T, TW_OFFSET(to, at)) = value(T, at);                                   \
        TW_AT(T, TW_OFFSET(to, last)) = value(T, last);                                   \
        return;                                                                           \
    }
#define TW_IN_WIDEST_PIECES(value)                                                                             \
    TW_IN_PIECES(vu32, value) TW_IN_PIECES(tw_bytes32, value) TW_IN_PIECES(tw_bytes16, value)                  \
    TW_IN_PIECES(uint64_t, value) TW_IN_PIECES(uint32_t, value) TW_IN_PIECES(uint16_t, value) TW_IN_PIECES(uint8_t, value)
#define TW_MOVED(T, at) TW_AT(T, TW_OFFSET(from, at))
#define TW_FILLED(T, at) TW_AT(T, &words)
TW_INLINE void tw_move(void *to, const void *from, int64_t bytes) { TW_IN_WIDEST_PIECES(TW_MOVED) }

TW_INLINE void tw_fill(void *to, uint32_t word, int64_t bytes) {
    const union { vu32 lanes; tw_bytes32 least; } words = {tw_splat_u32(word)};
    TW_IN_WIDEST_PIECES(TW_FILLED)
}

#define tw_decode_f64(bits) ({ vu64 tw_x = bits; (vf64){(vhf64)tw_x.low, (vhf64)tw_x.high}; })
#define tw_encode_f64(x) ((vu64){(vhu64)(x).low, (vhu64)(x).high})
#define tw_decode_i64 tw_cast_u64_i64
#define tw_encode_i64 tw_cast_i64_u64
#define tw_decode_u64(bits) (bits)
#define tw_encode_u64(x) (x)

/* All but the plain load and store. S is the storage type, T its compute type, and Raw holds its `bits`. */
#define TW_DEFINE_SPARSE_ACCESS(S, T, Raw, bits)                                                              \
    TW_INLINE v##T tw_load_one_##S(const tw_##S *p) {                                                         \
        return tw_decode_##S(tw_splat_##Raw(((const tw_cell##bits *)p)->value));                              \
    }                                                                                                         \
    TW_INLINE v##T tw_load_if_##S(const tw_##S *p, vbool m) { return tw_decode_##S(tw_read_if##bits(p, m)); } \
    TW_INLINE v##T tw_load_part_##S(const tw_##S *p, int64_t n) {                                             \
        return TW_IS_CONSTANT(n, TW_LANES) ? tw_load_##S(p) : tw_decode_##S(tw_read_part##bits(p, (int)n));   \
    }                                                                                                         \
    TW_INLINE v##T tw_load_reversed_##S(const tw_##S *p) {                                                    \
        return tw_decode_##S(tw_reverse_##Raw(tw_read##bits(p - (TW_LANES - 1))));                            \
    }                                                                                                         \
    TW_INLINE v##T tw_load_strided_##S(const tw_##S *p, int64_t stride, int64_t n) {                          \
        return tw_decode_##S(tw_read_strided##bits(p, stride, n));                                            \
    }                                                                                                         \
    TW_INLINE v##T tw_gather_##S(const tw_##S *p, vi64 offsets, vbool m) {                                    \
        return tw_decode_##S(tw_read_at##bits(p, offsets, m));                                                \
    }                                                                                                         \
    TW_INLINE void tw_store_part_##S(tw_##S *p, v##T x, int64_t n) {                                          \
        TW_IS_CONSTANT(n, TW_LANES) ? tw_store_##S(p, x) : tw_write_part##bits(p, tw_encode_##S(x), (int)n);  \
    }                                                                                                         \
    TW_INLINE void tw_store_strided_##S(tw_##S *p, int64_t stride, v##T x, int64_t n) {                       \
        tw_write_strided##bits(p, stride, tw_encode_##S(x), n);                                               \
    }                                                                                                         \
    TW_INLINE void tw_stream_##S(tw_##S *p, v##T x) { tw_write_past_cache##bits(p, tw_encode_##S(x)); }

/* Only bf16 can be stored in a better way than by its coding. The instruction takes subnormal numbers for zero. */
#ifdef TW_HAS_AVX512_BF16
TW_INLINE int tw_stores_at_once(void *p, vf32 x) {
    vbool subnormal;
    __asm__("vfpclassps $0x20, %1, %0" : "=k"(subnormal) : "v"(x));
    if (__builtin_expect(subnormal, 0)) return 0;
    TW_AT(tw_half, p) = TW_ASM1(tw_half, "vcvtneps2bf16", x);
    return 1;
}
#define TW_STORES_AT_ONCE(bits, p, x) (bits == 16 && _Generic(x, vf32: tw_stores_at_once(p, TW_AT(vf32, &x)), default: 0))
#else
#define TW_STORES_AT_ONCE(bits, p, x) 0
#endif

#define TW_DEFINE_ACCESS(S, T, Raw, bits)                                                   \
    TW_INLINE v##T tw_load_##S(const tw_##S *p) { return tw_decode_##S(tw_read##bits(p)); } \
    TW_INLINE void tw_store_##S(tw_##S *p, v##T x) {                                        \
        if (!TW_STORES_AT_ONCE(bits, p, x)) tw_write##bits(p, tw_encode_##S(x));            \
    }                                                                                       \
    TW_DEFINE_SPARSE_ACCESS(S, T, Raw, bits)

/* Every storage type but f16, whose plain load and store are in the instruction set's header. */
#define TW_EACH_STORAGE(F)                                          \
    F(f32, f32, u32, 32) F(i32, i32, u32, 32) F(u32, u32, u32, 32)  \
    F(f64, f64, u64, 64) F(i64, i64, u64, 64) F(u64, u64, u64, 64)  \
    F(bf16, f32, u32, 16) F(i16, i32, u32, 16) F(u16, i32, u32, 16) \
    F(i8, i32, u32, 8) F(u8, i32, u32, 8) F(bool, bool, u32, 8)
TW_EACH_STORAGE(TW_DEFINE_ACCESS)
TW_DEFINE_SPARSE_ACCESS(f16, f32, u32, 16)
