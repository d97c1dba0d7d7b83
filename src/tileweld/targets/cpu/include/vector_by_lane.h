/* Stand-ins for the masked moves and gathers of short elements. */

/* Two pieces that may overlap cover any count up to 8. */
TW_INLINE uint64_t tw_read_bytes(const void *p, int n) {
    if (n >= 4) return TW_AT(uint32_t, p) | (uint64_t)TW_AT(uint32_t, TW_OFFSET(p, n - 4)) << 8 * (n - 4);
    if (n >= 2) return TW_AT(uint16_t, p) | (uint64_t)TW_AT(uint8_t, TW_OFFSET(p, n - 1)) << 8 * (n - 1);
    return n ? TW_AT(uint8_t, p) : 0;
}

TW_INLINE void tw_write_bytes(void *p, uint64_t x, int n) {
    if (n >= 4) {
        TW_AT(uint32_t, p) = (uint32_t)x;
        TW_AT(uint32_t, TW_OFFSET(p, n - 4)) = (uint32_t)(x >> 8 * (n - 4));
    } else if (n) {
        if (n >= 2) TW_AT(uint16_t, p) = (uint16_t)x;
        TW_AT(uint8_t, TW_OFFSET(p, n - 1)) = (uint8_t)(x >> 8 * (n - 1));
    }
}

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
