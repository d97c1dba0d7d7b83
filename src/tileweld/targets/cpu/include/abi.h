/* The contract between a compiled program and whatever runs it. It needs neither Python nor libc. */
#ifndef TW_ABI_H
#define TW_ABI_H
#include <stddef.h>
#include <stdint.h>

enum { TW_OK = 0, TW_NO_MEMORY = 1, TW_FIRST_FAULT = 2 };

typedef struct tw_machine {
    int64_t threads;    /* the most that a run may use */
    int64_t l1, l2, l3; /* bytes of data cache: one core's, one core's, and the shared one */
} tw_machine;

/* Does items [first, last) of a job. No two calls that overlap in time have the same worker, which is
 * below the job's thread count. */
typedef void (*tw_task)(const void *job, int64_t first, int64_t last, int64_t worker);

typedef struct tw_call tw_call;
struct tw_call {
    const void *const *inputs; /* C-contiguous, native byte order, aligned to their element */
    const int64_t *dims;       /* the shapes of all inputs, one after another; fixed sizes are checked by the caller */
    const char *weights;       /* aligned to 64 bytes */
    tw_machine machine;
    /* tw_program.plan_bytes, aligned to 8 and zeroed before first use. It holds the tilings and offsets for the
     * sizes of the last call, so keep it between calls, and give each concurrent call its own. */
    void *plan;
    /* Memory for the length of this call, aligned to 64. Asked for once. NULL if there is not enough. */
    void *(*arena)(tw_call *call, int64_t bytes);
    /* Memory for an output, aligned to 64. Asked for once for each, even if empty. NULL if there is not enough. */
    void *(*output)(tw_call *call, int64_t index, const int64_t *shape, int64_t bytes);
    /* Does items [0, count) on at most `threads` threads, the caller's among them, and returns when all are done. */
    void (*parallel)(tw_task task, const void *job, int64_t count, int64_t threads);
    int64_t detail[2]; /* set on failure: the two values of a fault, or the bytes that could not be had */
};

typedef struct tw_program {
    int64_t plan_bytes;
    int64_t (*run)(tw_call *call); /* a status */
} tw_program;

/* A compiled library exports `const tw_program tw_main`. */
#endif
