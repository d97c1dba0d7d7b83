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

static inline vi64 tw_check(vi64 index, int64_t extent, vbool active, const tw_job *job, int64_t fault) {
    vi64 zero = tw_splat_i64(0), end = tw_splat_i64(extent);
    index = tw_select_i64(active, index, zero);
    vi64 wrapped = tw_select_i64(tw_lt_i64(index, zero), tw_add_i64(index, end), index);
    vbool bad = tw_and_bool(active, tw_or_bool(tw_lt_i64(wrapped, zero), tw_le_i64(end, wrapped)));
    if (__builtin_expect(!tw_any(bad), 1)) return wrapped;
    tw_i64 lanes[TW_LANES];
    tw_store_i64(lanes, index);
    for (int lane = 0; lane < TW_LANES; lane++) tw_check_one(lanes[lane], extent, job, fault);
    return zero;
}

/* Into L2. The element may lie outside its buffer, so its address is no pointer. */
#define tw_prefetch(p, offset) __builtin_prefetch((const void *)((uintptr_t)(p) + (offset) * sizeof *(p)), 0, 2)

/* Elements from p to the start of a cache line. */
#define tw_to_line(p) ((int64_t)(-(uintptr_t)(p) % 64 / sizeof *(p)))
#endif
