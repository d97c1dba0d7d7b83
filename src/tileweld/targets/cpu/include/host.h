/* What generated host code needs besides the solver: copies, and the memory of results that grow. */
#ifndef TW_HOST_H
#define TW_HOST_H
#include "tiling.h"

/* A primitive that is written by hand. The buffers are its operands, then its results. It returns a status, in which
 * its own faults count from TW_FIRST_FAULT. */
typedef int64_t tw_routine(tw_call *call, const int64_t *sizes, void *const *buffers);

static inline void tw_copy(void *to, const void *from, int64_t bytes) {
    if (bytes) __builtin_memcpy(to, from, (size_t)bytes);
}

static inline int64_t tw_tensor_bytes(const int64_t *shape, int64_t rank, int64_t element_bytes) {
    double bytes = (double)element_bytes;
    for (int64_t axis = 0; axis < rank; axis++) bytes *= (double)shape[axis];
    return tw_bytes(bytes);
}

/* Puts a slice after the `count` that a block holds, and gives the block. NULL if there is not enough memory. */
static inline void *tw_append(tw_call *call, int64_t block, int64_t count, const void *slice, int64_t bytes) {
    char *stack = call->block(call, block, (count + 1) * bytes, count * bytes);
    if (stack) tw_copy(stack + count * bytes, slice, bytes);
    return stack;
}

/* Whether a solution has to be made for these sizes. From now on its key says that it has been. */
static inline int tw_is_stale(int64_t *key, const tw_call *call, const int64_t *sizes, int64_t count) {
    if (tw_is_planned(key, call, sizes, count)) return 0;
    tw_mark_planned(key, call, sizes, count);
    return 1;
}

/* Tells an observer which solution the solver is about to make. */
static inline void tw_solving(int64_t solution) {
    if (tw_observer.chosen) tw_observer.solution = solution;
}
#endif
