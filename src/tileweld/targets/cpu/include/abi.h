/* The contract between a compiled program and whatever runs it. It needs neither Python nor libc. */
#ifndef TW_ABI_H
#define TW_ABI_H
#include <stddef.h>
#include <stdint.h>

/* For code that runs only at a load, or when sizes change. A build in Python does not wait for it to be optimised. */
#if !defined(TW_COLD_IS_UNOPTIMISED)
#define TW_COLD
#elif defined(__clang__)
#define TW_COLD __attribute__((optnone, noinline))
#else
#define TW_COLD __attribute__((optimize("O0")))
#endif

enum { TW_STOPPED = -1 /* by the runner */, TW_OK = 0, TW_NO_MEMORY = 1, TW_FIRST_FAULT = 2 };
enum { TW_POLL = -1 };

typedef struct tw_machine {
    int64_t threads;    /* the most that a run may use */
    int64_t l1, l2, l3; /* bytes of data cache: one core's, one core's, and the shared one */
} tw_machine;

/* Does items [first, last) of a job. No two calls that overlap in time have the same worker, which is
 * below the job's thread count. */
typedef void (*tw_task)(const void *job, int64_t first, int64_t last, int64_t worker);

/* An op that the runner computes. Shapes lie one after another. */
typedef struct tw_foreign {
    const void *const *operands;
    const int64_t *operand_shapes;
    void **results;         /* it sets these, and keeps their memory until it is next asked */
    int64_t *result_shapes; /* it sets those that are negative, and stops the run if another is not as given */
} tw_foreign;

typedef struct tw_call tw_call;
struct tw_call {
    const void *const *inputs; /* C-contiguous, native byte order, aligned to their element; some may be written */
    const int64_t *dims;       /* the shapes of all inputs, one after another; fixed sizes are checked by the caller */
    const void *const *weights; /* each is aligned to 64 bytes, and other programs may read it too */
    tw_machine machine;
    /* tw_program.plan_bytes, aligned to 8 and zeroed before first use. It holds the tilings and offsets for the
     * sizes of the last call, so keep it between calls, and give each concurrent call its own. */
    void *plan;
    /* Memory, aligned to 64, until the call ends or the same index is asked for again. The first `kept` bytes are
     * those that it last held. NULL if there is not enough. */
    void *(*block)(tw_call *call, int64_t index, int64_t bytes, int64_t kept);
    /* Memory for an output, aligned to 64. Asked for once for each, even if empty. NULL if there is not enough. */
    void *(*output)(tw_call *call, int64_t index, const int64_t *shape, int64_t bytes);
    /* Does items [0, count) on at most `threads` threads, the caller's among them, and returns when all are done. */
    void (*parallel)(tw_task task, const void *job, int64_t count, int64_t threads);
    /* Has the runner compute the foreign op that is this kernel; or, for TW_POLL, only asks whether to go on. A status. */
    int64_t (*outside)(tw_call *call, int64_t kernel, tw_foreign *request);
    /* For random ops. If `repeatable`, the number of times that the loaded program has asked so before. Else entropy. */
    uint64_t (*draw)(tw_call *call, int64_t repeatable);
    int64_t detail[2]; /* set on failure: the two values of a fault, or the bytes that could not be had */
};

typedef struct tw_program {
    int64_t plan_bytes;
    int64_t (*run)(tw_call *call); /* a status */
} tw_program;

/* A compiled library exports `const tw_program tw_main`. */
#endif
