/* Launches on the OpenMP threads of the host program. As in pool.c, each thread starts on a share of its own, the same
 * every time, and then helps with the others. */
#include "runtime.h"

#include <stdatomic.h>

enum { CHUNKS = 8 }; /* in a share */

static struct {
    void (*parallel)(void (*function)(void *), void *data, unsigned threads, unsigned flags);
    int (*thread_number)(void);
    int (*most_threads)(void);
} openmp;

typedef struct {
    _Alignas(2 * TW_LINE) _Atomic int64_t next;
    int64_t end;
} team_share;

typedef struct {
    tw_task task;
    const void *job;
    int64_t threads, chunk;
    team_share *shares;
} launch;

static void work_in_team(void *data) {
    const launch *l = data;
    const int64_t worker = openmp.thread_number();
    for (int64_t turn = 0; worker < l->threads && turn < l->threads; turn++) {
        team_share *from = &l->shares[(worker + turn) % l->threads];
        for (int64_t first; (first = atomic_fetch_add_explicit(&from->next, l->chunk, memory_order_relaxed)) < from->end;)
            l->task(l->job, first, first + l->chunk < from->end ? first + l->chunk : from->end, worker);
    }
}

void tw_use_openmp(void *parallel, void *thread_number, void *most_threads) {
    openmp.thread_number = thread_number, openmp.most_threads = most_threads, openmp.parallel = parallel;
}

void tw_parallel_openmp(tw_task task, const void *job, int64_t count, int64_t threads) {
    if (!openmp.parallel || threads < 2 || count < 2) {
        tw_parallel(task, job, count, threads);
        return;
    }
    team_share shares[threads];
    for (int64_t i = 0; i < threads; i++) {
        atomic_init(&shares[i].next, (count * i + threads - 1) / threads);
        shares[i].end = (count * (i + 1) + threads - 1) / threads;
    }
    launch l = {task, job, threads, (count - 1) / (threads * CHUNKS) + 1, shares};
    /* The whole team, since libgomp ends the threads that a smaller one leaves out. */
    openmp.parallel(work_in_team, &l, (unsigned)openmp.most_threads(), 0);
}
