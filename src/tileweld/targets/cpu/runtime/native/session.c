/* A program with its weights, and the plan and memory of each call in flight. */
#define _GNU_SOURCE
#include "runtime.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum {
    IDLE_CONTEXTS = 64,
    /* A block this large, and mostly unused for this many calls in a row, is given up for a smaller one. */
    LARGE_BLOCK = 64 << 20,
    PATIENCE = 64,
    POLL_NS = 20 * 1000 * 1000,
    LONGEST_POLL_NS = 300 * 1000 * 1000,
    WAITING_SHARE = 50,
};

typedef struct {
    void *data;
    int64_t most_asked, oversized_calls; /* the first within one call */
} block;

typedef struct {
    tw_call call; /* first, so that a callback finds its context */
    tw_session *session;
    block *blocks;
    int64_t block_count, next_poll;
    tw_runner runner;
    void **outputs;
    int64_t *shapes;
    int64_t output_bytes;
    int64_t plan[];
} context;

struct tw_session {
    const tw_program *program;
    const void *weights;
    tw_machine machine;
    /* Slots and not a locked list, so that a fork cannot catch them half changed. */
    _Atomic(context *) idle[IDLE_CONTEXTS];
    _Atomic uint64_t draws;
    int64_t outputs;
    int64_t shape_starts[]; /* one for each output, and the end */
};

static void *get_block(tw_call *call, int64_t index, int64_t bytes, int64_t kept) {
    context *c = (context *)call;
    call->detail[0] = bytes;
    if (index >= c->block_count) {
        block *more = realloc(c->blocks, (size_t)(2 * index + 1) * sizeof(block));
        if (!more) return NULL;
        for (c->blocks = more; c->block_count <= 2 * index; c->block_count++) more[c->block_count] = (block){0};
    }
    block *b = &c->blocks[index];
    if (bytes > b->most_asked) b->most_asked = bytes;
    if (b->data && bytes >= 0 && bytes <= tw_capacity(b->data)) return b->data;
    void *old = b->data;
    if (!kept) tw_free(old);
    /* A block that grows doubles, so that the copies add up to no more than its size. */
    if (!kept || !(b->data = tw_allocate(2 * bytes))) b->data = tw_allocate(bytes);
    if (kept && b->data) memcpy(b->data, old, (size_t)kept);
    if (kept) tw_free(old);
    return b->data;
}

static void review_blocks(context *c) {
    for (int64_t i = 0; i < c->block_count; i++) {
        block *b = &c->blocks[i];
        const int64_t capacity = b->data ? tw_capacity(b->data) : 0;
        b->oversized_calls = capacity >= LARGE_BLOCK && b->most_asked < capacity / 4 ? b->oversized_calls + 1 : 0;
        b->most_asked = 0;
        if (b->oversized_calls > PATIENCE) tw_free(b->data), b->data = NULL;
    }
}

static int64_t coarse_time(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

static int64_t ask_outside(tw_call *call, int64_t kernel, tw_foreign *request) {
    context *c = (context *)call;
    if (!c->runner.ask) return kernel == TW_POLL ? TW_OK : TW_STOPPED;
    if (kernel != TW_POLL) return c->runner.ask(c->runner.state, kernel, request);
    const int64_t now = coarse_time();
    if (!c->next_poll) c->next_poll = now + POLL_NS;
    if (now < c->next_poll) return TW_OK;
    if (syscall(SYS_gettid) != getpid()) {
        c->next_poll = INT64_MAX;
        return TW_OK;
    }
    const int64_t status = c->runner.ask(c->runner.state, kernel, request);
    /* The answer may have to wait for a lock that other threads keep busy, which must not slow the run. */
    const int64_t then = coarse_time(), pause = POLL_NS + WAITING_SHARE * (then - now);
    c->next_poll = then + (pause < LONGEST_POLL_NS ? pause : LONGEST_POLL_NS);
    return status;
}

/* Entropy is fetched each time, so that the processes of a fork do not share a stream. */
static uint64_t draw(tw_call *call, int64_t repeatable) {
    if (repeatable) return atomic_fetch_add(&((context *)call)->session->draws, 1);
    uint64_t bits;
    if (getrandom(&bits, sizeof bits, GRND_NONBLOCK) == sizeof bits) return bits;
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return ((uint64_t)time.tv_sec << 30 | (uint64_t)time.tv_nsec) ^ (uintptr_t)call << 24;
}

static void *get_output(tw_call *call, int64_t index, const int64_t *shape, int64_t bytes) {
    context *c = (context *)call;
    const int64_t *starts = c->session->shape_starts;
    for (int64_t i = starts[index]; i < starts[index + 1]; i++) c->shapes[i] = *shape++;
    void *data = c->outputs[index] = tw_take(bytes);
    if (data) c->output_bytes += tw_capacity(data);
    else call->detail[0] = bytes;
    return data;
}

static context *take_context(tw_session *session) {
    for (int i = 0; i < IDLE_CONTEXTS; i++) {
        context *c = atomic_exchange_explicit(&session->idle[i], NULL, memory_order_acquire);
        if (c) return c;
    }
    context *c = calloc(1, sizeof(context) + (size_t)session->program->plan_bytes);
    if (!c) return NULL;
    c->session = session;
    c->call = (tw_call){.weights = session->weights, .machine = session->machine, .plan = c->plan,
                        .block = get_block, .output = get_output, .outside = ask_outside,
                        .draw = draw};
    return c;
}

static void free_context(context *c) {
    if (!c) return;
    for (int64_t i = 0; i < c->block_count; i++) tw_free(c->blocks[i].data);
    free(c->blocks);
    free(c);
}

static void return_context(tw_session *session, context *c) {
    for (int i = 0; i < IDLE_CONTEXTS; i++) {
        context *none = NULL;
        if (atomic_compare_exchange_strong(&session->idle[i], &none, c)) return;
    }
    free_context(c);
}

TW_COLD tw_session *tw_open(const tw_program *program, const void *weights, tw_machine machine, int64_t outputs,
                    const int64_t *output_ranks) {
    tw_session *session = calloc(1, sizeof(tw_session) + (size_t)(outputs + 1) * sizeof(int64_t));
    if (!session) return NULL;
    session->program = program, session->weights = weights, session->machine = machine, session->outputs = outputs;
    for (int64_t i = 0; i < outputs; i++) session->shape_starts[i + 1] = session->shape_starts[i] + output_ranks[i];
    return session;
}

TW_COLD void tw_close(tw_session *session) {
    if (!session) return;
    for (int i = 0; i < IDLE_CONTEXTS; i++) free_context(session->idle[i]);
    free(session);
    tw_stock_shrink();
}

int64_t tw_run(tw_session *session, const void *const *inputs, const int64_t *dims, void **outputs, int64_t *shapes,
               int64_t detail[2], tw_runner runner) {
    context *c = take_context(session);
    if (!c) {
        detail[0] = session->program->plan_bytes, detail[1] = 0;
        return TW_NO_MEMORY;
    }
    for (int64_t i = 0; i < session->outputs; i++) outputs[i] = NULL;
    c->outputs = outputs, c->shapes = shapes, c->output_bytes = 0, c->runner = runner, c->next_poll = 0;
    c->call.machine.threads = runner.threads ? runner.threads : session->machine.threads;
    c->call.parallel = runner.threads ? tw_parallel_openmp : tw_parallel;
    c->call.inputs = inputs, c->call.dims = dims, c->call.detail[0] = c->call.detail[1] = 0;

    tw_pool_enter();
    const int64_t status = session->program->run(&c->call);
    tw_pool_leave();

    if (status == TW_OK) {
        tw_stock_expect(c->output_bytes);
    } else {
        for (int64_t i = 0; i < session->outputs; i++) tw_give(outputs[i]);
        detail[0] = c->call.detail[0], detail[1] = c->call.detail[1];
    }
    review_blocks(c);
    return_context(session, c);
    return status;
}

void tw_after_fork(void) {
    tw_pool_after_fork();
    tw_stock_after_fork();
}
