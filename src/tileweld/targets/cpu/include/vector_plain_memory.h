/* What NEON and the portable header share: accesses made of plain loads and stores alone. */

#include "vector_by_lane.h"
TW_DEFINE_READ_EACH(32)

TW_OUTLINE vhu64 tw_read_at_half(const void *p, vhi64 offsets, vhbool m) {
    vhu64 r = {0};
    TW_FOR_LANES(l, TW_HALF) if (m[l]) r[l] = TW_AT(uint64_t, TW_OFFSET(p, 8 * offsets[l]));
    return r;
}

TW_INLINE vhu64 tw_read_if_half(const void *p, vhbool m) { return tw_read_at_half(p, tw_iota_i64().low, m); }

/* The loop follows a mask, not a count, or the compiler would turn it into a call of memcpy. */
#define TW_DEFINE_READ_LANES(bits)                                                                                \
    TW_OUTLINE vu32 tw_read_lanes##bits(const void *p, unsigned lanes) {                                          \
        vu32 r = {0};                                                                                             \
        TW_FOR_LANES(l, TW_LANES) if (lanes >> l & 1) r[l] = TW_AT(uint##bits##_t, TW_OFFSET(p, l * (bits / 8))); \
        return r;                                                                                                 \
    }
TW_DEFINE_READ_LANES(8)
TW_DEFINE_READ_LANES(16)
TW_DEFINE_READ_LANES(32)

/* Arm's cores notice a run of whole lines being written, and stop allocating them without being told. */
#define tw_write_past_cache8 tw_write8
#define tw_write_past_cache16 tw_write16
#define tw_write_past_cache32 tw_write32
TW_INLINE void tw_fence(void) {}

typedef union { vf32 whole; tw_quad quads[TW_LANES / 4]; } tw_quads;

TW_INLINE vf32 tw_read_quads(const void *p, int64_t step) {
    tw_quads r;
    TW_FOR_LANES(k, TW_LANES / 4) r.quads[k] = TW_AT(tw_quad, TW_OFFSET(p, k * step));
    return r.whole;
}

TW_INLINE void tw_write_quads(void *p, int64_t step, vf32 x) {
    tw_quads pieces = {x};
    TW_FOR_LANES(k, TW_LANES / 4) TW_AT(tw_quad, TW_OFFSET(p, k * step)) = pieces.quads[k];
}
