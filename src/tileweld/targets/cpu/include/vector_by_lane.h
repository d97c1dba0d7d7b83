/* Gathers done one lane at a time, for the element sizes that have no such instruction. */

#define TW_DEFINE_READ_EACH(bits)                                                      \
    TW_OUTLINE vu32 tw_read_each##bits(const void *p, vi64 offsets, vbool m) {         \
        vu32 r = {0};                                                                  \
        for (unsigned left = tw_mask_bits(m); left; left &= left - 1) {                \
            int l = __builtin_ctz(left);                                               \
            int64_t offset = l < TW_HALF ? offsets.low[l] : offsets.high[l - TW_HALF]; \
            r[l] = TW_AT(uint##bits##_t, TW_OFFSET(p, offset * (bits / 8)));           \
        }                                                                              \
        return r;                                                                      \
    }
TW_DEFINE_READ_EACH(8)
TW_DEFINE_READ_EACH(16)
#define tw_read_at8 tw_read_each8
#define tw_read_at16 tw_read_each16
