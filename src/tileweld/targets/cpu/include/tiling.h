/* What generated kernels share: index arithmetic, the tiling solver, and the launch of a phase. */
#ifndef TW_TILING_H
#define TW_TILING_H
#include "abi.h"

#ifndef TW_EXPORT
#define TW_EXPORT __attribute__((visibility("default")))
#endif

static inline int64_t tw_least(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t tw_most(int64_t a, int64_t b) { return a > b ? a : b; }

/* Rounds down. A divisor of 0 belongs to an empty tensor, whose indices are computed but never used. */
static inline int64_t tw_floor_div(int64_t a, int64_t b) { return b ? a / b - (a % b && (a < 0) != (b < 0)) : 0; }

/* Sizes of buffers are multiplied as doubles, which cannot overflow and are exact below any real amount of memory. */
#define TW_TOO_LARGE ((int64_t)1 << 50)
static inline int64_t tw_bytes(double bytes) { return bytes < TW_TOO_LARGE ? (int64_t)bytes : TW_TOO_LARGE; }
static inline int64_t tw_lines(double bytes) { return (tw_bytes(bytes) + 63) / 64 * 64; }

/* The model of a phase. ir/tiling.py says what the fields mean. */
enum { TW_MOST_LOOPS = 12, TW_MOST_CASES = 2 };

typedef struct tw_range {
    int64_t extent, align, divides;
} tw_range;

typedef struct tw_case {
    int64_t score;
    int8_t order[TW_MOST_LOOPS];
} tw_case;

typedef struct tw_costs {
    double vector, matrix, memory, kept, cache, fast_memory, footprint, written, flops, scratch;
} tw_costs;

typedef struct tw_phase {
    int64_t loops, cases;
    void (*describe)(const int64_t *sizes, tw_range *ranges, tw_case *cases);
    void (*costs)(const int64_t *sizes, const int64_t *factors, tw_costs *costs);
    tw_task task;
} tw_phase;

/* A solution. The first three fields are the choice, and the others follow from it. */
typedef struct tw_tiling {
    int64_t factors[TW_MOST_LOOPS], threads, stream;
    int64_t counts[TW_MOST_LOOPS], tiles, scratch, chosen_case;
    double cycles, bytes, flops;
} tw_tiling;

/* One schedule of a kernel, at the sizes of a call. */
typedef struct tw_option {
    int64_t score, eligible, workspace, scratch;
    double cycles;
} tw_option;

typedef struct tw_choice {
    int64_t schedule, workspace, bytes; /* the cores' scratch follows the workspace; `bytes` covers both */
} tw_choice;

typedef struct tw_job {
    const int64_t *sizes;
    void *const *buffers;
    const tw_tiling *tiling;
    char *scratch;
    int64_t *fault, *detail;
} tw_job;

/* What a kernel has taken and done so far. */
typedef struct tw_tally {
    double ticks, launches, flops, bytes;
} tw_tally;

/* A stretch of a run, logged as it ends: a worker's chunk of items, the fork around such chunks, or a whole kernel. */
enum { TW_CHUNK, TW_FORK, TW_KERNEL };
typedef struct tw_span {
    int64_t kind, number; /* of the worker, or of the kernel */
    int64_t start, end, items;
} tw_span;

/* For `explain` and the sweep in the benchmarks: they watch each decision, and the sweep overrules it. A new
 * epoch makes every plan stale. `bench` tallies kernels and logs spans, in one call at a time. */
typedef struct tw_hooks {
    int64_t epoch;
    void (*tiled)(int64_t loops, const tw_range *ranges, tw_tiling *tiling);
    void (*ranked)(int64_t count, tw_option *options);
    void (*chosen)(int64_t count, const tw_option *options, int64_t *schedule);
    int64_t solution; /* the number of the one that is being made */
    int64_t (*ticks)(void);
    tw_tally *tallies, pending; /* if not NULL, one for each kernel; and what the kernel that is running has done */
    tw_span *spans;             /* if not NULL, and there are tallies, a log with room for `most_spans` */
    int64_t most_spans, span_count; /* the count includes those that found no room */
    /* For `check`: a fused kernel shows its arguments as it ends, and then any kernel tells its number. */
    void (*wrote)(const int64_t *sizes, int64_t size_count, void *const *buffers, int64_t buffer_count);
    void (*finished)(int64_t kernel);
} tw_hooks;
TW_EXPORT extern tw_hooks tw_observer;

/* `check` has to see every tensor, whether it feeds a result or not. */
static inline int tw_wanted(int feeds_a_result) { return feeds_a_result || tw_observer.wrote; }

/* A steady clock of no particular rate. */
static inline int64_t tw_ticks(void) {
#if defined(__x86_64__)
    return (int64_t)__builtin_ia32_rdtsc();
#elif defined(__aarch64__)
    int64_t ticks;
    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(ticks));
    return ticks;
#else
    return 0;
#endif
}

/* Charges the time since the last call to a kernel; to none if `kernel` is negative. */
void tw_account(int64_t kernel, int64_t *since);

void tw_rank(tw_option *options, int64_t count);
/* A phase that is not wanted gets no tiles. */
void tw_solve(const tw_phase *phase, const int64_t *sizes, const tw_machine *machine, int wanted, tw_tiling *tiling,
              tw_option *option);
void tw_choose(const tw_option *options, int64_t count, tw_choice *choice);

/* Does what `call->parallel` does, where an observer can see it. */
void tw_spread(tw_call *call, tw_task task, const void *job, int64_t count, int64_t threads);

/* Returns 0, or 1 plus the number of the fault that a tile raised. If it `polls`, the runner may stop it between
 * two tiles, and then it returns TW_STOPPED. */
int64_t tw_launch(tw_call *call, const tw_phase *phase, const tw_tiling *tiling, const int64_t *sizes,
                  void *const *buffers, char *scratch, int polls);
void tw_raise(const tw_job *job, int64_t fault, int64_t left, int64_t right);

/* Whether `key`, which is `count` + 3 words long, already describes this call at these sizes. */
int tw_is_planned(const int64_t *key, const tw_call *call, const int64_t *sizes, int64_t count);
void tw_mark_planned(int64_t *key, const tw_call *call, const int64_t *sizes, int64_t count);

static inline int64_t tw_fail(tw_call *call, int64_t status, int64_t left, int64_t right) {
    call->detail[0] = left, call->detail[1] = right;
    return status;
}
#endif
