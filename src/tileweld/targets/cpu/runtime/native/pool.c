/* The worker threads of the process.
 *
 * A launch deals each thread a contiguous share of the items, the same share every time, so that a thread finds
 * in its caches what it wrote in the last kernel. It takes its share from the front in shrinking chunks, and then
 * steals from the back of the others. The caller waits for items, never for workers: one that is asleep or has
 * lost its core costs nothing but its help. */
#define _GNU_SOURCE
#include "runtime.h"

#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <time.h>

/* Each exported model brings a copy of this file. A program that links several uses the first. */
#define SHARED __attribute__((weak))

enum {
    SPIN_NS = 200 * 1000,         /* covers the gap between runs in a loop; waking a sleeper takes about 30 us */
    LINGER_NS = 20 * 1000 * 1000, /* in mid-run, covers a serial kernel between two launches */
    POLITE_NS = 25 * 1000,        /* then a spinner offers its core, which the thread it waits for may need */
    SPINS_PER_CLOCK = 64,
    SMALLEST_PART = 16, /* of a share: chunks are 1/2, 1/4, 1/8, 1/16 and 1/16 of it */
    STEP_BITS = 24,
    STACK_BYTES = 8 << 20,
    APART = 2 * TW_LINE, /* CPUs prefetch lines in pairs */
};

/* What is left of a share, in steps. The launch's thread count is in the same word, so that one compare-and-swap
 * both claims steps and proves that this worker may take part, however late it comes. */
typedef struct {
    uint64_t first, end, threads;
} span;

static uint64_t pack(span s) { return s.first | s.end << STEP_BITS | s.threads << 2 * STEP_BITS; }

static span unpack(uint64_t word) {
    const uint64_t mask = (1 << STEP_BITS) - 1;
    return (span){word & mask, word >> STEP_BITS & mask, word >> 2 * STEP_BITS};
}

/* A worker spins on its own share, and finds the launch in the same cache line. */
typedef struct {
    _Alignas(APART) _Atomic uint64_t left;
    _Atomic uint64_t least; /* steps in the smallest chunk */
    /* Read only by a thread that holds steps, for the launch cannot end before it has reported them. */
    tw_task task;
    const void *job;
    int64_t count, step;
    _Alignas(TW_LINE) atomic_bool asleep;
    sem_t alarm;
} share;

static share shares[TW_MAX_THREADS]; /* the first is the caller's */
static struct {
    _Alignas(APART) _Atomic uint64_t reported; /* steps that workers have done, ever */
    _Alignas(APART) _Atomic int64_t runs;
    _Alignas(APART) atomic_bool taken; /* by the caller of a launch, which owns the fields below */
    uint64_t awaited;
    int64_t workers;
} pool;

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

typedef struct {
    int64_t spins, start, elapsed;
} wait;

/* One turn of a spin loop. A short wait never reads the clock. */
static void spin(wait *w) {
    relax();
    if (++w->spins % SPINS_PER_CLOCK) return;
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    int64_t now = time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
    if (!w->start) w->start = now;
    w->elapsed = now - w->start;
    if (w->elapsed > POLITE_NS) sched_yield();
}

/* Claims and does one chunk of a share. Returns its steps, or 0 if there is nothing for this worker. */
static uint64_t do_chunk(share *from, int64_t worker) {
    uint64_t word = atomic_load_explicit(&from->left, memory_order_relaxed), first, steps;
    span rest;
    do {
        rest = unpack(word);
        uint64_t size = rest.end - rest.first, least = atomic_load_explicit(&from->least, memory_order_relaxed);
        if (!size || (uint64_t)worker >= rest.threads) return 0;
        steps = size < 2 * least ? size : (size + 1) / 2;
        if (from == &shares[worker]) {
            first = rest.first;
            rest.first += steps;
        } else {
            first = rest.end -= steps;
        }
    } while (!atomic_compare_exchange_weak_explicit(&from->left, &word, pack(rest), memory_order_acquire,
                                                    memory_order_relaxed));
    int64_t last = (int64_t)(first + steps) * from->step;
    from->task(from->job, (int64_t)first * from->step, last < from->count ? last : from->count, worker);
    return steps;
}

static uint64_t drain(share *from, int64_t worker) {
    uint64_t total = 0;
    for (uint64_t steps; (steps = do_chunk(from, worker));) total += steps;
    return total;
}

static bool has_work(share *own) {
    span s = unpack(atomic_load(&own->left));
    return s.first != s.end;
}

/* Spins, then sleeps, until there is work or a caller has raised the alarm. */
static void await_work(share *own) {
    for (wait w = {0}; !has_work(own); spin(&w)) {
        if (w.elapsed < SPIN_NS) continue;
        if (w.elapsed < LINGER_NS && atomic_load_explicit(&pool.runs, memory_order_relaxed) > 0) continue;
        atomic_store(&own->asleep, true);
        /* Whoever clears the flag decides: if the caller did, its post is on the way and has to be consumed. */
        if (has_work(own) && atomic_exchange(&own->asleep, false)) return;
        while (sem_wait(&own->alarm)) continue;
        return;
    }
}

static void *work(void *argument) {
    share *own = argument;
    const int64_t worker = own - shares;
    for (;;) {
        await_work(own);
        int64_t threads = (int64_t)unpack(atomic_load_explicit(&own->left, memory_order_relaxed)).threads;
        for (int64_t i = 0; i < threads; i++) {
            uint64_t steps = drain(&shares[(worker + i) % threads], worker);
            if (steps) atomic_fetch_add_explicit(&pool.reported, steps, memory_order_release);
        }
    }
    return NULL;
}

/* Starts workers until there are enough, or the system refuses. Returns the threads that a launch can have. */
static int64_t hire(int64_t threads) {
    /* Signals belong to the host's threads, but for those that report a fault of the worker itself. */
    sigset_t blocked, before;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGILL);
    sigdelset(&blocked, SIGFPE);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    while (pool.workers + 1 < threads) {
        share *own = &shares[pool.workers + 1];
        pthread_t thread;
        sem_init(&own->alarm, 0, 0);
        if (pthread_create(&thread, &attributes, work, own)) break;
        pthread_setname_np(thread, "tileweld");
        pool.workers++;
    }
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return pool.workers + 1;
}

/* Publishes the shares of a launch, and returns its steps. A step is one item, unless that many do not fit a span. */
static uint64_t deal(tw_task task, const void *job, int64_t count, uint64_t threads) {
    const int64_t step = (count >> (STEP_BITS - 1)) + 1;
    const uint64_t steps = (uint64_t)((count + step - 1) / step);
    for (uint64_t i = threads; i--;) {
        share *s = &shares[i];
        /* Rounding up gives the odd item to the caller, which starts first. */
        span dealt = {(steps * i + threads - 1) / threads, (steps * (i + 1) + threads - 1) / threads, threads};
        s->task = task, s->job = job, s->count = count, s->step = step;
        atomic_store_explicit(&s->least, (dealt.end - dealt.first) / SMALLEST_PART, memory_order_relaxed);
        atomic_store_explicit(&s->left, pack(dealt), memory_order_release);
    }
    atomic_thread_fence(memory_order_seq_cst); /* either a worker sees its share, or we see it asleep */
    for (share *s = &shares[1]; s < &shares[threads]; s++)
        if (atomic_load_explicit(&s->asleep, memory_order_relaxed) && atomic_exchange(&s->asleep, false))
            sem_post(&s->alarm);
    return steps;
}

SHARED void tw_parallel(tw_task task, const void *job, int64_t count, int64_t threads) {
    if (threads > count) threads = count;
    if (threads > TW_MAX_THREADS) threads = TW_MAX_THREADS;
    /* If another call has the workers, the cores are busy, and waiting for them would gain nothing. */
    if (threads <= 1 || atomic_exchange_explicit(&pool.taken, true, memory_order_acquire)) {
        if (count > 0) task(job, 0, count, 0);
        return;
    }
    if (pool.workers + 1 < threads) threads = hire(threads);
    uint64_t others = deal(task, job, count, (uint64_t)threads);
    for (int64_t i = 0; i < threads && others; i++) others -= drain(&shares[i], 0);
    pool.awaited += others;
    for (wait w = {0}; atomic_load_explicit(&pool.reported, memory_order_acquire) != pool.awaited;) spin(&w);
    atomic_store_explicit(&pool.taken, false, memory_order_release);
}

SHARED void tw_pool_enter(void) { atomic_fetch_add_explicit(&pool.runs, 1, memory_order_relaxed); }
SHARED void tw_pool_leave(void) { atomic_fetch_sub_explicit(&pool.runs, 1, memory_order_relaxed); }

SHARED void tw_pool_after_fork(void) {
    /* One more than the workers and the caller: the fork may have come in the middle of a hire. */
    for (int64_t i = 0; i < pool.workers + 2 && i < TW_MAX_THREADS; i++) {
        shares[i].left = 0;
        shares[i].asleep = false;
    }
    pool.reported = pool.awaited = 0;
    pool.runs = pool.workers = 0;
    pool.taken = false;
}
