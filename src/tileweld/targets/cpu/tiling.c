/* Solves a phase's tiling model for the sizes of a call, and launches it. Times are in cycles. */
#include "tiling.h"

tw_hooks tw_observer = {.ticks = tw_ticks};

/* Rates of a recent x86 core, in cycles for an instruction and bytes for a cycle. The model ranks choices; it
 * predicts only roughly. benchmarks/sweep.py measures how well it ranks. */
static const double VECTOR_CYCLES = 0.4, MATRIX_CYCLES = 0.5;
static const double L1_RATE = 128, L2_RATE = 32, L3_RATE = 14, MEMORY_RATE = 6, LEAST_SHARED_MEMORY_RATE = 3;
static const double TILE_CYCLES = 60, FORK_CYCLES = 2500, THREAD_CYCLES = 100;
/* The share of the shorter of computing and transferring that the longer does not hide. */
static const double EXPOSED = 0.3;
/* Cores never run quite alike, so the last tile keeps the others waiting for about this share of its time. */
static const double STRAGGLE = 0.1;
static const double SHARED_LINE_CYCLES = 200;
/* A poll reads the clock. One comes before a phase that takes a thousand times as long, and some within a long phase. */
static const double WORTH_A_POLL = 2e4, LONG_PHASE = 5e7, BETWEEN_POLLS = 5e6;
enum { LINE_FLOATS = 16 };
static const double INFEASIBLE = 1e30;

typedef struct problem {
    const tw_phase *phase;
    const int64_t *sizes;
    const tw_machine *machine;
    tw_range ranges[TW_MOST_LOOPS];
    int64_t most[TW_MOST_LOOPS]; /* the factor that covers a whole axis */
    double capacity;
} problem;

static int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
static double larger(double a, double b) { return a > b ? a : b; }
static double smaller(double a, double b) { return a < b ? a : b; }

static double overlapped(double a, double b) { return larger(a, b) + EXPOSED * smaller(a, b); }

static double far_rate(const tw_machine *machine, double footprint, int64_t threads) {
    if (footprint <= 0.5 * machine->l2 * threads) return L2_RATE;
    if (footprint <= 0.25 * machine->l3) return L3_RATE;
    return larger(LEAST_SHARED_MEMORY_RATE, MEMORY_RATE * (0.65 + 0.35 / threads) - 0.1 * threads);
}

static double near_rate(const tw_machine *machine, double bytes) {
    if (bytes <= 0.75 * machine->l2) return bytes <= 0.75 * machine->l1 ? L1_RATE : L2_RATE;
    return bytes <= 0.25 * machine->l3 / machine->threads ? L3_RATE : MEMORY_RATE;
}

/* Fills in what follows from the choice. */
static void evaluate(const problem *p, tw_tiling *t) {
    int64_t loops = p->phase->loops;
    double filled = 1; /* tiles at the edges are smaller than the first, which the costs describe */
    t->tiles = 1;
    for (int64_t loop = 0; loop < loops; loop++) {
        t->counts[loop] = divide_up(p->most[loop], t->factors[loop]);
        t->tiles *= t->counts[loop];
        filled *= (double)p->most[loop] / t->factors[loop];
    }
    tw_costs c;
    p->phase->costs(p->sizes, t->factors, &c);
    t->scratch = tw_lines(c.scratch);
    double share = smaller(divide_up(t->tiles, t->threads), filled - (t->threads > 1) * (filled - 1) * 0.01);
    share = t->tiles > 4 * t->threads ? smaller(share, filled / t->threads + 0.5) : share;
    /* What does not move with the last loop is read once for a run of tiles, if it stays in the cache. */
    double run = loops && c.fast_memory <= p->machine->l2 ? smaller(t->counts[loops - 1], larger(share, 1)) : 1;
    double bytes = c.memory + c.kept / run;
    double far = bytes / far_rate(p->machine, c.footprint, t->threads);
    double computing = c.vector * VECTOR_CYCLES + c.matrix * MATRIX_CYCLES;
    double tile = overlapped(far, overlapped(computing, c.cache / near_rate(p->machine, c.fast_memory))) + TILE_CYCLES;
    t->cycles = share * tile + (t->threads > 1 ? FORK_CYCLES + THREAD_CYCLES * t->threads + STRAGGLE * tile : 0);
    /* Threads that divide unaligned rows between them fight over the lines at the borders. */
    const tw_range *last = &p->ranges[loops ? loops - 1 : 0];
    if (t->threads > 1 && loops && last->align >= LINE_FLOATS && last->extent % LINE_FLOATS &&
        t->counts[loops - 1] > 1 && t->tiles / t->counts[loops - 1] < t->threads)
        t->cycles += c.written / (4.0 * last->extent) * SHARED_LINE_CYCLES;
    t->cycles += c.fast_memory > p->capacity ? INFEASIBLE : 0;
    t->bytes = bytes * filled, t->flops = c.flops;
}

/* The smallest tile that cuts the axis into no more pieces than `factors` does, so that the pieces are even. */
static int64_t evened(const problem *p, int64_t loop, int64_t factors) {
    int64_t most = p->most[loop];
    factors = divide_up(most, divide_up(most, tw_most(tw_least(factors, most), 1)));
    while (p->ranges[loop].divides && most % factors) factors++;
    return factors;
}

static void consider(const problem *p, tw_tiling candidate, int64_t loop, int64_t factors, tw_tiling *best) {
    if ((factors = evened(p, loop, factors)) == candidate.factors[loop]) return;
    candidate.factors[loop] = factors;
    evaluate(p, &candidate);
    if (candidate.cycles < best->cycles) *best = candidate;
}

/* From the smallest tile, doubles whichever axis gains most, the earlier in the case's order on a tie. Then tries
 * each axis whole, and at nearby numbers of pieces, which is what balances the cores. */
static tw_tiling search(const problem *p, const tw_case *c, int64_t threads) {
    int64_t loops = p->phase->loops;
    tw_tiling best = {.threads = threads};
    for (int64_t loop = 0; loop < loops; loop++) best.factors[loop] = 1;
    evaluate(p, &best);
    for (int refining = 0; refining < 2; refining++)
        for (double before = 2 * INFEASIBLE; best.cycles < 0.999 * before;) {
            tw_tiling from = best;
            before = best.cycles;
            for (int64_t rank = 0; rank < loops; rank++) {
                int64_t loop = c->order[rank], most = p->most[loop], count = from.counts[loop];
                consider(p, from, loop, 2 * from.factors[loop], &best);
                if (!refining) continue;
                int64_t whole_waves = count / threads * threads;
                const int64_t counts[] = {1, threads, count - 1, count + 1, 2 * count, whole_waves, whole_waves + threads};
                for (int i = 0; i < 7; i++) consider(p, from, loop, divide_up(most, tw_most(counts[i], 1)), &best);
                /* At the capacity, one axis can grow only if another shrinks. */
                for (int64_t other = 0; other < loops && loops <= 4; other++) {
                    tw_tiling traded = from;
                    traded.factors[other] = evened(p, other, from.factors[other] / 2);
                    if (other != loop && from.factors[other] > 1)
                        consider(p, traded, loop, 2 * from.factors[loop], &best);
                }
            }
        }
    return best;
}

void tw_solve(const tw_phase *phase, const int64_t *sizes, const tw_machine *machine, int wanted, tw_tiling *tiling,
              tw_option *option) {
    problem p = {.phase = phase, .sizes = sizes, .machine = machine};
    tw_case cases[TW_MOST_CASES];
    phase->describe(sizes, p.ranges, cases);
    *tiling = (tw_tiling){.threads = 1, .tiles = wanted};
    for (int64_t loop = 0; loop < phase->loops; loop++) {
        tiling->factors[loop] = 1;
        tiling->counts[loop] = p.most[loop] = divide_up(p.ranges[loop].extent, p.ranges[loop].align);
        tiling->tiles *= p.most[loop] > 0;
    }
    if (tiling->tiles) {
        tw_costs smallest;
        phase->costs(sizes, tiling->factors, &smallest);
        /* A row that overflows the cache alone still has to run. Tiles just may not add much to it. */
        p.capacity = larger(0.75 * machine->l2, 1.25 * smallest.fast_memory);
        int64_t top = cases[0].score;
        for (int64_t c = 1; c < phase->cases; c++) top = tw_most(top, cases[c].score);
        tiling->cycles = 4 * INFEASIBLE;
        for (int64_t threads = 1;; threads = tw_least(2 * threads, machine->threads)) {
            for (int64_t c = 0; c < phase->cases; c++) {
                if (cases[c].score < top) continue;
                tw_tiling found = search(&p, &cases[c], threads);
                found.chosen_case = c;
                if (found.cycles < tiling->cycles) *tiling = found;
            }
            if (threads >= machine->threads || tiling->cycles < FORK_CYCLES) break;
        }
        /* Ordinary stores first read the lines that they overwrite. That pays only if the result stays cached. */
        tiling->stream = smallest.written >= 0.125 * machine->l3 && smallest.footprint >= machine->l3;
        /* A matmul has bandwidth to spare for that, and its result is about to be read. */
        if (smallest.matrix > 0 && smallest.written < 0.5 * machine->l3) tiling->stream = 0;
    }
    if (tw_observer.tiled) {
        tw_observer.tiled(phase->loops, p.ranges, tiling);
        p.capacity = INFEASIBLE;
        if (tiling->tiles) evaluate(&p, tiling);
    }
    option->cycles += tiling->cycles;
    option->scratch = tw_most(option->scratch, tiling->scratch * tiling->threads);
}

void tw_rank(tw_option *options, int64_t count) {
    int64_t top = options[0].score;
    for (int64_t i = 1; i < count; i++) top = tw_most(top, options[i].score);
    for (int64_t i = 0; i < count; i++) options[i].eligible = options[i].score == top;
    if (tw_observer.ranked) tw_observer.ranked(count, options);
}

void tw_choose(const tw_option *options, int64_t count, tw_choice *choice) {
    int64_t best = -1;
    for (int64_t i = 0; i < count; i++)
        if (options[i].eligible && (best < 0 || options[i].cycles < options[best].cycles)) best = i;
    if (tw_observer.chosen) tw_observer.chosen(count, options, &best);
    *choice = (tw_choice){best, options[best].workspace, options[best].workspace + options[best].scratch};
}

static void log_span(tw_span span) {
    const int64_t position = __atomic_fetch_add(&tw_observer.span_count, 1, __ATOMIC_RELAXED);
    if (position < tw_observer.most_spans) tw_observer.spans[position] = span;
}

typedef struct {
    tw_task task;
    const void *job;
} logged_job;

static void do_logged(const void *job, int64_t first, int64_t last, int64_t worker) {
    const logged_job *inner = job;
    const int64_t start = tw_ticks();
    inner->task(inner->job, first, last, worker);
    log_span((tw_span){TW_CHUNK, worker, start, tw_ticks(), last - first});
}

void tw_spread(tw_call *call, tw_task task, const void *job, int64_t count, int64_t threads) {
    if (!tw_observer.spans) {
        call->parallel(task, job, count, threads);
        return;
    }
    const int64_t start = tw_ticks();
    call->parallel(do_logged, &(const logged_job){task, job}, count, threads);
    log_span((tw_span){TW_FORK, 0, start, tw_ticks(), count});
}

typedef struct {
    tw_call *call;
    tw_task task;
    const tw_job *job;
    int64_t stretch, *status;
} polled_job;

/* Worker 0 is the caller's thread. It polls for all, so that no thread waits for another. */
static void do_polled(const void *job, int64_t first, int64_t last, int64_t worker) {
    const polled_job *p = job;
    for (; first < last && !__atomic_load_n(p->status, __ATOMIC_RELAXED); first += p->stretch) {
        p->task(p->job, first, tw_least(first + p->stretch, last), worker);
        if (!worker && p->call->outside(p->call, TW_POLL, 0)) __atomic_store_n(p->status, TW_STOPPED, __ATOMIC_RELAXED);
    }
}

static inline void do_tiles(tw_call *call, tw_task task, const void *job, const tw_tiling *tiling) {
    if (tiling->threads > 1 && tiling->tiles > 1) tw_spread(call, task, job, tiling->tiles, tiling->threads);
    else if (tiling->tiles) task(job, 0, tiling->tiles, 0);
}

/* Out of line, so that a tiny launch saves no registers for it. */
__attribute__((noinline)) static int64_t poll_and_do_tiles(tw_call *call, tw_task task, const tw_job *job) {
    const tw_tiling *const tiling = job->tiling;
    int64_t status = call->outside(call, TW_POLL, 0);
    const int64_t stretch = 1 + (int64_t)(tiling->tiles * BETWEEN_POLLS / (tiling->cycles * tiling->threads));
    if (status) return status;
    if (tiling->cycles < LONG_PHASE) do_tiles(call, task, job, tiling);
    else do_tiles(call, do_polled, &(const polled_job){call, task, job, stretch, &status}, tiling);
    return status;
}

int64_t tw_launch(tw_call *call, const tw_phase *phase, const tw_tiling *tiling, const int64_t *sizes,
                  void *const *buffers, char *scratch, int polls) {
    int64_t fault = 0;
    const tw_job job = {sizes, buffers, tiling, scratch, &fault, call->detail};
    if (tw_observer.tallies) tw_observer.pending.flops += tiling->flops, tw_observer.pending.bytes += tiling->bytes;
    if (tiling->cycles < WORTH_A_POLL || !polls) do_tiles(call, phase->task, &job, tiling);
    else if (poll_and_do_tiles(call, phase->task, &job)) return TW_STOPPED;
    return fault;
}

void tw_raise(const tw_job *job, int64_t fault, int64_t left, int64_t right) {
    int64_t none = 0;
    if (__atomic_compare_exchange_n(job->fault, &none, fault + 1, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
        job->detail[0] = left, job->detail[1] = right;
}

void tw_account(int64_t kernel, int64_t *since) {
    if (tw_observer.finished) tw_observer.finished(kernel);
    if (!tw_observer.tallies) return;
    const int64_t now = tw_ticks();
    if (kernel >= 0) {
        tw_tally *const tally = &tw_observer.tallies[kernel];
        tally->ticks += (double)(now - *since), tally->launches += 1;
        tally->flops += tw_observer.pending.flops, tally->bytes += tw_observer.pending.bytes;
        if (tw_observer.spans) log_span((tw_span){TW_KERNEL, kernel, *since, now, 0});
    }
    tw_observer.pending = (tw_tally){0, 0, 0, 0};
    *since = now;
}

static int64_t observation(void) { return 2 * tw_observer.epoch + tw_wanted(0); }

int tw_is_planned(const int64_t *key, const tw_call *call, const int64_t *sizes, int64_t count) {
    int same = key[0] && key[1] == call->machine.threads && key[2] == observation();
    for (int64_t i = 0; i < count; i++) same &= key[3 + i] == sizes[i];
    return same;
}

void tw_mark_planned(int64_t *key, const tw_call *call, const int64_t *sizes, int64_t count) {
    key[0] = 1, key[1] = call->machine.threads, key[2] = observation();
    for (int64_t i = 0; i < count; i++) key[3 + i] = sizes[i];
}
