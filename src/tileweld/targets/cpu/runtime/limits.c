/* Loops that run at the machine's limits, as a program. Its one input is a loop's number and how much it is to do,
 * and its one output is the clock that profiles are taken with. */
#include "tiling.h"
#include "vector.h"

/* In the order of `_Loop` in limits.py. */
enum { MULTIPLY, WRITE, READ, COPY };

/* One core reads memory fastest as several streams. */
enum { STREAMS = 4 };

typedef struct probe {
    float *memory;
    int64_t share; /* of one thread: steps of `multiply`, or else floats, in whole lines for each stream */
} probe;

/* The compiler has to work out a value that this is given. */
static inline void keep(vf32 value) { __asm__ volatile("" : : "m"(value)); }

/* 12 independent chains: no fewer than the latency of an FMA times the pipes that run it. */
#define CHAINS(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11)
#define START(i) vf32 sum##i = tw_splat_f32(i + 0.5f);
#ifdef TW_NEON /* Its FMA overwrites the addend, so the other form would cost a copy. */
#define STEP(i) sum##i = tw_fma_f32(x, y, sum##i);
#else
#define STEP(i) sum##i = tw_fma_f32(sum##i, x, y);
#endif
#define FINISH(i) keep(sum##i);

static void multiply(const void *job, int64_t first, int64_t last, int64_t worker) {
    const vf32 x = tw_splat_f32(-0.9999f), y = tw_splat_f32(1.2345f);
    CHAINS(START)
    for (int64_t steps = (last - first) * ((const probe *)job)->share; steps > 0; steps--) { CHAINS(STEP) }
    CHAINS(FINISH)
}

static void write_memory(const void *job, int64_t first, int64_t last, int64_t worker) {
    const probe p = *(const probe *)job;
    for (int64_t i = first * p.share; i < last * p.share; i += TW_LANES) tw_stream_f32(p.memory + i, tw_splat_f32(1));
    tw_fence();
}

static void read_memory(const void *job, int64_t first, int64_t last, int64_t worker) {
    const probe p = *(const probe *)job;
    const int64_t length = (last - first) * p.share / STREAMS;
    const float *from = p.memory + first * p.share, *end = from + length;
    vf32 sum = {0};
    for (; from < end; from += TW_LANES)
        sum += (tw_load_f32(from) + tw_load_f32(from + length)) +
               (tw_load_f32(from + 2 * length) + tw_load_f32(from + 3 * length));
    keep(sum);
}

static void copy_memory(const void *job, int64_t first, int64_t last, int64_t worker) {
    const probe p = *(const probe *)job;
    const int64_t length = (last - first) * p.share / 2;
    for (float *from = p.memory + first * p.share, *end = from + length; from < end; from += TW_LANES)
        tw_stream_f32(from + length, tw_load_f32(from));
    tw_fence();
}

static int64_t run(tw_call *call) {
    static const tw_task loops[] = {
        [MULTIPLY] = multiply, [WRITE] = write_memory, [READ] = read_memory, [COPY] = copy_memory};
    const int64_t *request = call->inputs[0], loop = request[0], share = request[1], threads = call->machine.threads;
    const int64_t bytes = loop == MULTIPLY ? 0 : threads * share * sizeof(float);
    const probe job = {call->block(call, 0, bytes, 0), share};
    if (!job.memory) return tw_fail(call, TW_NO_MEMORY, bytes, 0);
    call->parallel(loops[loop], &job, threads, threads);
    return TW_OK;
}

TW_EXPORT const tw_program tw_main = {sizeof(int64_t), run};
