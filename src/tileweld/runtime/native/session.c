/* A program with its weights, and the plan and arena of each call in flight. */
#include "runtime.h"

#include <stdatomic.h>
#include <stdlib.h>

enum {
    IDLE_CONTEXTS = 64,
    /* An arena this large, and mostly unused for this many calls in a row, is given up for a smaller one. */
    LARGE_ARENA = 64 << 20,
    PATIENCE = 64,
};

typedef struct {
    tw_call call; /* first, so that a callback finds its context */
    const tw_session *session;
    void *arena;
    int64_t oversized_calls;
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
    int64_t outputs;
    int64_t shape_starts[]; /* one for each output, and the end */
};

static void *get_arena(tw_call *call, int64_t bytes) {
    context *c = (context *)call;
    const int64_t capacity = c->arena ? tw_capacity(c->arena) : 0;
    c->oversized_calls = capacity >= LARGE_ARENA && bytes < capacity / 4 ? c->oversized_calls + 1 : 0;
    if (!c->arena || bytes < 0 || bytes > capacity || c->oversized_calls > PATIENCE) {
        tw_free(c->arena);
        c->arena = tw_allocate(bytes);
        if (!c->arena) call->detail[0] = bytes;
    }
    return c->arena;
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
                        .arena = get_arena, .output = get_output, .parallel = tw_parallel};
    return c;
}

static void free_context(context *c) {
    if (c) tw_free(c->arena);
    free(c);
}

static void return_context(tw_session *session, context *c) {
    for (int i = 0; i < IDLE_CONTEXTS; i++) {
        context *none = NULL;
        if (atomic_compare_exchange_strong(&session->idle[i], &none, c)) return;
    }
    free_context(c);
}

tw_session *tw_open(const tw_program *program, const void *weights, tw_machine machine, int64_t outputs,
                    const int64_t *output_ranks) {
    tw_session *session = calloc(1, sizeof(tw_session) + (size_t)(outputs + 1) * sizeof(int64_t));
    if (!session) return NULL;
    session->program = program, session->weights = weights, session->machine = machine, session->outputs = outputs;
    for (int64_t i = 0; i < outputs; i++) session->shape_starts[i + 1] = session->shape_starts[i] + output_ranks[i];
    return session;
}

void tw_close(tw_session *session) {
    if (!session) return;
    for (int i = 0; i < IDLE_CONTEXTS; i++) free_context(session->idle[i]);
    free(session);
    tw_stock_shrink();
}

int64_t tw_run(tw_session *session, const void *const *inputs, const int64_t *dims, void **outputs, int64_t *shapes,
               int64_t detail[2]) {
    context *c = take_context(session);
    if (!c) {
        detail[0] = session->program->plan_bytes, detail[1] = 0;
        return TW_NO_MEMORY;
    }
    for (int64_t i = 0; i < session->outputs; i++) outputs[i] = NULL;
    c->outputs = outputs, c->shapes = shapes, c->output_bytes = 0;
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
    return_context(session, c);
    return status;
}

void tw_after_fork(void) {
    tw_pool_after_fork();
    tw_stock_after_fork();
}
