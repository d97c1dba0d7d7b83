/* Indices that come from data. One out of range raises a fault and reads element 0, so the run ends safely. */
#ifndef TW_INDEX_H
#define TW_INDEX_H
#include "tiling.h"
#include "vector.h"

static inline int64_t tw_check_one(int64_t index, int64_t extent, const tw_job *job, int64_t fault) {
    if (__builtin_expect(index >= -extent && index < extent, 1)) return index < 0 ? index + extent : index;
    tw_raise(job, fault, index, extent);
    return 0;
}

/* For a vector with some index that counts from the end, or is out of range. Inactive lanes are 0. */
static inline vi64 tw_wrap(vi64 index, int64_t extent, vbool active, const tw_job *job, int64_t fault) {
    vi64 zero = tw_splat_i64(0), end = tw_splat_i64(extent);
    vi64 wrapped = tw_select_i64(tw_lt_i64(index, zero), tw_add_i64(index, end), index);
    vbool bad = tw_and_bool(active, tw_or_bool(tw_lt_i64(wrapped, zero), tw_le_i64(end, wrapped)));
    if (__builtin_expect(!tw_any(bad), 1)) return wrapped;
    tw_i64 lanes[TW_LANES];
    tw_store_i64(lanes, index);
    for (int lane = 0; lane < TW_LANES; lane++) tw_check_one(lanes[lane], extent, job, fault);
    return zero;
}

TW_INLINE vi64 tw_check(vi64 index, int64_t extent, vbool active, const tw_job *job, int64_t fault) {
    index = tw_select_i64(active, index, tw_splat_i64(0));
    vi64 room = tw_sub_i64(tw_splat_i64(extent - 1), index);
    vhi64 signs = index.low | index.high | room.low | room.high;
    if (__builtin_expect(!tw_any_half(tw_lt_hi64(signs, (vhi64){0})), 1)) return index;
    return tw_wrap(index, extent, active, job, fault);
}

/* A gather with no mask. A load for each lane beats the gather instructions of most processors. */
#define TW_PICK_LANE(l, T) ((const T *)p)[at[l]].value
#define TW_PICK_HIGH_LANE(l, T) TW_PICK_LANE(l + TW_HALF, T)
#define TW_PICK8 (vu32){TW_EACH(TW_PICK_LANE, tw_cell8)}
#define TW_PICK16 (vu32){TW_EACH(TW_PICK_LANE, tw_cell16)}
#define TW_PICK32 (vu32){TW_EACH(TW_PICK_LANE, tw_cell32)}
#define TW_PICK64 (vu64){{TW_EACH_HALF(TW_PICK_LANE, tw_cell64)}, {TW_EACH_HALF(TW_PICK_HIGH_LANE, tw_cell64)}}
#define TW_DEFINE_PICK(S, T, Raw, bits)                        \
    TW_INLINE v##T tw_pick_##S(const tw_##S *p, vi64 offsets) { \
        tw_i64 at[TW_LANES];                                   \
        tw_store_i64(at, offsets);                             \
        __asm__("" : "+m"(at)); /* loads cost less than moves between registers */ \
        const v##Raw picked = TW_PICK##bits;                   \
        return tw_decode_##S(picked);                          \
    }
TW_EACH_STORAGE(TW_DEFINE_PICK)
TW_DEFINE_PICK(f16, f32, u32, 16)

/* Into L2. The element may lie outside its buffer, so its address is no pointer. */
#define tw_prefetch(p, offset) __builtin_prefetch((const void *)((uintptr_t)(p) + (offset) * sizeof *(p)), 0, 2)

/* Elements from p to the start of a cache line. */
#define tw_to_line(p) ((int64_t)(-(uintptr_t)(p) % 64 / sizeof *(p)))
#endif
