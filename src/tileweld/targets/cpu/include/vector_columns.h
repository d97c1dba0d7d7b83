/* Transposing loads and stores: each lane is a record in memory, and each vector one column of the records. */

/* Position l of the three dense vectors holds three different columns, since 3 does not divide TW_LANES. So a
 * column is two blends, which leave it scrambled, and one permutation. */
#define TW_COLUMN_AT(l, vector) ((vector) * TW_LANES + l) % 3
#define TW_BLEND_SECOND_VECTOR(l, column) (l + TW_LANES * (TW_COLUMN_AT(l, 1) == column))
#define TW_BLEND_THIRD_VECTOR(l, column) (l + TW_LANES * (TW_COLUMN_AT(l, 2) == column))
#define TW_UNSCRAMBLE(l, column) (3 * l + column) % TW_LANES
#define TW_COLUMN_OF_THREE(a, b, c, column)                            \
    ({                                                                 \
        vf32 mixed = TW_SHUFFLE(a, b, TW_BLEND_SECOND_VECTOR, column); \
        mixed = TW_SHUFFLE(mixed, c, TW_BLEND_THIRD_VECTOR, column);   \
        (vu32)TW_SHUFFLE(mixed, mixed, TW_UNSCRAMBLE, column);         \
    })

TW_INLINE void tw_split3(vf32 a, vf32 b, vf32 c, vu32 out[3]) {
    out[0] = TW_COLUMN_OF_THREE(a, b, c, 0);
    out[1] = TW_COLUMN_OF_THREE(a, b, c, 1);
    out[2] = TW_COLUMN_OF_THREE(a, b, c, 2);
}

/* The same steps backwards. 11 is the inverse of 3 modulo 4, 8 and 16. */
#define TW_SCRAMBLE(l, column) (l + TW_LANES - column) * 11 % TW_LANES
#define TW_BLEND_SECOND_COLUMN(l, vector) (l + TW_LANES * (TW_COLUMN_AT(l, vector) == 1))
#define TW_BLEND_THIRD_COLUMN(l, vector) (l + TW_LANES * (TW_COLUMN_AT(l, vector) == 2))
#define TW_VECTOR_OF_THREE(a, b, c, vector) \
    (vu32)TW_SHUFFLE(TW_SHUFFLE(a, b, TW_BLEND_SECOND_COLUMN, vector), c, TW_BLEND_THIRD_COLUMN, vector)

TW_INLINE void tw_merge3(vf32 a, vf32 b, vf32 c, vu32 out[3]) {
    a = TW_SHUFFLE(a, a, TW_SCRAMBLE, 0), b = TW_SHUFFLE(b, b, TW_SCRAMBLE, 1), c = TW_SHUFFLE(c, c, TW_SCRAMBLE, 2);
    out[0] = TW_VECTOR_OF_THREE(a, b, c, 0);
    out[1] = TW_VECTOR_OF_THREE(a, b, c, 1);
    out[2] = TW_VECTOR_OF_THREE(a, b, c, 2);
}

#define TW_VECTOR_AT(p, k, bits) TW_OFFSET(p, k * TW_LANES * bits / 8)
#define TW_DEFINE_TRIPLES(bits)                                                          \
    TW_INLINE void tw_read_columns3_##bits(const void *p, vu32 out[3]) {                 \
        tw_split3((vf32)tw_read##bits(p), (vf32)tw_read##bits(TW_VECTOR_AT(p, 1, bits)), \
                  (vf32)tw_read##bits(TW_VECTOR_AT(p, 2, bits)), out);                   \
    }                                                                                    \
    TW_INLINE void tw_write_columns3_##bits(void *p, vu32 a, vu32 b, vu32 c) {           \
        vu32 dense[3];                                                                   \
        tw_merge3((vf32)a, (vf32)b, (vf32)c, dense);                                     \
        tw_write##bits(p, dense[0]);                                                     \
        tw_write##bits(TW_VECTOR_AT(p, 1, bits), dense[1]);                              \
        tw_write##bits(TW_VECTOR_AT(p, 2, bits), dense[2]);                              \
    }
TW_DEFINE_TRIPLES(8)
TW_DEFINE_TRIPLES(16)
TW_DEFINE_TRIPLES(32)

TW_INLINE void tw_read_columns2_32(const void *p, vu32 out[2]) {
    vf32 a = TW_AT(vf32, p), b = TW_AT(vf32, TW_VECTOR_AT(p, 1, 32));
    out[0] = (vu32)tw_unzip(a, b, 0), out[1] = (vu32)tw_unzip(a, b, 1);
}

TW_INLINE void tw_write_columns2_32(void *p, vu32 a, vu32 b) {
    TW_AT(vf32, p) = TW_SHUFFLE((vf32)a, (vf32)b, TW_ZIP, 0);
    TW_AT(vf32, TW_VECTOR_AT(p, 1, 32)) = TW_SHUFFLE((vf32)a, (vf32)b, TW_ZIP, TW_HALF);
}

/* Transposes the 4 x 4 block in each quad of four vectors. No shuffle leaves its quad. */
#define TW_ZIP_IN_QUADS(l, first) (l / 4 * 4 + first + l / 2 % 2 + l % 2 * TW_LANES)
#define TW_PAIRS_IN_QUADS(l, first) (l / 4 * 4 + first + l % 2 + l / 2 % 2 * TW_LANES)
TW_INLINE void tw_transpose_quads(vf32 a, vf32 b, vf32 c, vf32 d, vu32 out[4]) {
    vf32 ab_front = TW_SHUFFLE(a, b, TW_ZIP_IN_QUADS, 0), ab_back = TW_SHUFFLE(a, b, TW_ZIP_IN_QUADS, 2);
    vf32 cd_front = TW_SHUFFLE(c, d, TW_ZIP_IN_QUADS, 0), cd_back = TW_SHUFFLE(c, d, TW_ZIP_IN_QUADS, 2);
    out[0] = (vu32)TW_SHUFFLE(ab_front, cd_front, TW_PAIRS_IN_QUADS, 0);
    out[1] = (vu32)TW_SHUFFLE(ab_front, cd_front, TW_PAIRS_IN_QUADS, 2);
    out[2] = (vu32)TW_SHUFFLE(ab_back, cd_back, TW_PAIRS_IN_QUADS, 0);
    out[3] = (vu32)TW_SHUFFLE(ab_back, cd_back, TW_PAIRS_IN_QUADS, 2);
}

/* Records of four columns are `step` bytes apart. */
TW_INLINE void tw_read_columns4_32(const void *p, int64_t step, vu32 out[4]) {
    tw_transpose_quads(tw_read_quads(p, 4 * step), tw_read_quads(TW_OFFSET(p, step), 4 * step),
                       tw_read_quads(TW_OFFSET(p, 2 * step), 4 * step),
                       tw_read_quads(TW_OFFSET(p, 3 * step), 4 * step), out);
}

TW_INLINE void tw_write_columns4_32(void *p, int64_t step, vu32 a, vu32 b, vu32 c, vu32 d) {
    vu32 rows[4];
    tw_transpose_quads((vf32)a, (vf32)b, (vf32)c, (vf32)d, rows);
    tw_write_quads(p, 4 * step, (vf32)rows[0]);
    tw_write_quads(TW_OFFSET(p, step), 4 * step, (vf32)rows[1]);
    tw_write_quads(TW_OFFSET(p, 2 * step), 4 * step, (vf32)rows[2]);
    tw_write_quads(TW_OFFSET(p, 3 * step), 4 * step, (vf32)rows[3]);
}

/* Short elements move as wider ones, several to a lane, and shifts take them apart. */
TW_INLINE void tw_split_lanes(vu32 x, int bits, vu32 out[2]) { out[0] = x & ((1u << bits) - 1), out[1] = x >> bits; }
TW_INLINE vu32 tw_merge_lanes(vu32 a, vu32 b, int bits) { return (a & ((1u << bits) - 1)) | b << bits; }

TW_INLINE void tw_read_columns2_8(const void *p, vu32 out[2]) { tw_split_lanes(tw_read16(p), 8, out); }
TW_INLINE void tw_read_columns2_16(const void *p, vu32 out[2]) { tw_split_lanes(tw_read32(p), 16, out); }
TW_INLINE void tw_write_columns2_8(void *p, vu32 a, vu32 b) { tw_write16(p, tw_merge_lanes(a, b, 8)); }
TW_INLINE void tw_write_columns2_16(void *p, vu32 a, vu32 b) { tw_write32(p, tw_merge_lanes(a, b, 16)); }

TW_INLINE void tw_read_columns4_8(const void *p, int64_t step, vu32 out[4]) {
    vu32 x = TW_IS_CONSTANT(step, 4) ? tw_read32(p) : tw_read_steps32(p, step);
    out[0] = x & 0xff, out[1] = x >> 8 & 0xff, out[2] = x >> 16 & 0xff, out[3] = x >> 24;
}

TW_INLINE void tw_write_columns4_8(void *p, int64_t step, vu32 a, vu32 b, vu32 c, vu32 d) {
    vu32 x = tw_merge_lanes(tw_merge_lanes(a, b, 8), tw_merge_lanes(c, d, 8), 16);
    TW_IS_CONSTANT(step, 4) ? tw_write32(p, x) : tw_write_steps32(p, step, x);
}

TW_INLINE void tw_read_columns4_16(const void *p, int64_t step, vu32 out[4]) {
    vu64 x = TW_IS_CONSTANT(step, 8) ? tw_read64(p) : tw_read_steps64(p, step);
    tw_split_lanes((vu32)tw_unzip((vf32)x.low, (vf32)x.high, 0), 16, out);
    tw_split_lanes((vu32)tw_unzip((vf32)x.low, (vf32)x.high, 1), 16, out + 2);
}

TW_INLINE void tw_write_columns4_16(void *p, int64_t step, vu32 a, vu32 b, vu32 c, vu32 d) {
    vf32 front = (vf32)tw_merge_lanes(a, b, 16), back = (vf32)tw_merge_lanes(c, d, 16);
    vu64 x = {(vhu64)TW_SHUFFLE(front, back, TW_ZIP, 0), (vhu64)TW_SHUFFLE(front, back, TW_ZIP, TW_HALF)};
    TW_IS_CONSTANT(step, 8) ? tw_write64(p, x) : tw_write_steps64(p, step, x);
}

/* 64-bit columns are plain strided accesses. */
TW_INLINE void tw_read_two64(const void *p, int64_t step, vu64 out[2]) {
    out[0] = tw_read_steps64(p, step), out[1] = tw_read_steps64(TW_OFFSET(p, 8), step);
}

TW_INLINE void tw_write_two64(void *p, int64_t step, vu64 a, vu64 b) {
    tw_write_steps64(p, step, a), tw_write_steps64(TW_OFFSET(p, 8), step, b);
}

#define tw_read_columns2_64(p, out) tw_read_two64(p, 16, out)
#define tw_read_columns3_64(p, out) tw_read_two64(p, 24, out), out[2] = tw_read_steps64(p + 2, 24)
#define tw_read_columns4_64(p, step, out) tw_read_two64(p, step, out), tw_read_two64(p + 2, step, out + 2)
#define tw_write_columns2_64(p, a, b) tw_write_two64(p, 16, a, b)
#define tw_write_columns3_64(p, a, b, c) tw_write_two64(p, 24, a, b), tw_write_steps64(p + 2, 24, c)
#define tw_write_columns4_64(p, step, a, b, c, d) tw_write_two64(p, step, a, b), tw_write_two64(p + 2, step, c, d)

#define TW_DECODE_COLUMN(S, c) out[c] = tw_decode_##S(raw[c])
#define TW_DEFINE_COLUMNS(S, T, Raw, bits)                                                              \
    TW_INLINE void tw_load_columns2_##S(const tw_##S *p, v##T out[2]) {                                 \
        v##Raw raw[2];                                                                                  \
        tw_read_columns2_##bits(p, raw);                                                                \
        TW_DECODE_COLUMN(S, 0), TW_DECODE_COLUMN(S, 1);                                                 \
    }                                                                                                   \
    TW_INLINE void tw_load_columns3_##S(const tw_##S *p, v##T out[3]) {                                 \
        v##Raw raw[3];                                                                                  \
        tw_read_columns3_##bits(p, raw);                                                                \
        TW_DECODE_COLUMN(S, 0), TW_DECODE_COLUMN(S, 1), TW_DECODE_COLUMN(S, 2);                         \
    }                                                                                                   \
    TW_INLINE void tw_load_columns4_##S(const tw_##S *p, int64_t stride, v##T out[4]) {                 \
        v##Raw raw[4];                                                                                  \
        tw_read_columns4_##bits(p, stride * (bits / 8), raw);                                           \
        TW_DECODE_COLUMN(S, 0), TW_DECODE_COLUMN(S, 1), TW_DECODE_COLUMN(S, 2), TW_DECODE_COLUMN(S, 3); \
    }                                                                                                   \
    TW_INLINE void tw_store_columns2_##S(tw_##S *p, const v##T in[2]) {                                 \
        tw_write_columns2_##bits(p, tw_encode_##S(in[0]), tw_encode_##S(in[1]));                        \
    }                                                                                                   \
    TW_INLINE void tw_store_columns3_##S(tw_##S *p, const v##T in[3]) {                                 \
        tw_write_columns3_##bits(p, tw_encode_##S(in[0]), tw_encode_##S(in[1]), tw_encode_##S(in[2]));  \
    }                                                                                                   \
    TW_INLINE void tw_store_columns4_##S(tw_##S *p, int64_t stride, const v##T in[4]) {                 \
        tw_write_columns4_##bits(p, stride * (bits / 8), tw_encode_##S(in[0]), tw_encode_##S(in[1]),    \
                                 tw_encode_##S(in[2]), tw_encode_##S(in[3]));                           \
    }
TW_EACH_STORAGE(TW_DEFINE_COLUMNS)
TW_DEFINE_COLUMNS(f16, f32, u32, 16)
