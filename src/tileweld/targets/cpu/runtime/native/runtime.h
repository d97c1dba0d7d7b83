/* Runs compiled programs: threads, memory and sessions. It needs libc and pthreads, and no Python. */
#ifndef TW_RUNTIME_H
#define TW_RUNTIME_H
#include "abi.h"

enum { TW_LINE = 64, TW_MAX_THREADS = 1024 };

/* session.c: a program with its weights. Any number of threads may run one at once. */

typedef struct tw_session tw_session;

/* The program and the weights must outlive the session. NULL if there is no memory. */
tw_session *tw_open(const tw_program *program, const void *weights, tw_machine machine, int64_t outputs,
                    const int64_t *output_ranks);
void tw_close(tw_session *session);

/* Who serves a call's `outside`. It is polled at most every 20 ms, and only in the main thread, which handles the
 * signals. `ask` may be NULL if no op is foreign. */
typedef struct tw_runner {
    int64_t (*ask)(void *state, int64_t kernel, tw_foreign *request);
    void *state;
    int64_t threads; /* if not 0, the run has this many, and borrows them from OpenMP if it can */
} tw_runner;

/* Returns a status of abi.h. On TW_OK, `outputs` holds blocks for the caller to tw_give back, and `shapes` their
 * shapes, one after another. Otherwise there is nothing to give back, and `detail` is set. */
int64_t tw_run(tw_session *session, const void *const *inputs, const int64_t *dims, void **outputs, int64_t *shapes,
               int64_t detail[2], tw_runner runner);

/* To be called in a forked child before anything else here. It suits pthread_atfork. */
void tw_after_fork(void);

/* pool.c: the worker threads of the process. */

void tw_parallel(tw_task task, const void *job, int64_t count, int64_t threads);
/* Between these two, idle workers wait longer before they sleep. */
void tw_pool_enter(void);
void tw_pool_leave(void);
void tw_pool_after_fork(void);

/* openmp.c: the threads of a host program that has a pool of its own, which ours would compete with. */

/* Takes the addresses of GOMP_parallel, omp_get_thread_num and omp_get_max_threads. */
void tw_use_openmp(void *parallel, void *thread_number, void *most_threads);
/* tw_parallel on those threads; on ours if there are none. */
void tw_parallel_openmp(tw_task task, const void *job, int64_t count, int64_t threads);

/* cgroups.c: what a container allows. */

/* Where /proc and /sys are. */
#ifndef TW_ROOT
#define TW_ROOT ""
#endif

/* So many cores, or fewer if a control group grants less time than they have. */
int64_t tw_within_quotas(int64_t cores);
/* The machine's memory, or a control group's limit if that is less. */
int64_t tw_memory_bytes(void);

/* memory.c: blocks aligned to TW_LINE, the large ones on huge pages. NULL if there is not enough memory. */

void *tw_allocate(int64_t bytes);
void tw_free(void *data);
int64_t tw_capacity(const void *data);
/* The same, through a bounded stock of blocks whose pages are already mapped. */
void *tw_take(int64_t bytes);
void tw_give(void *data);
/* Lets the stock grow enough to serve calls that each take this much. */
void tw_stock_expect(int64_t bytes);
/* Forgets what it was told to expect, and frees what exceeds its smallest bound. */
void tw_stock_shrink(void);
void tw_stock_after_fork(void);

#endif
