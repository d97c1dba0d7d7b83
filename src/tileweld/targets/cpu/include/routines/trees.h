/* Walks each row down every tree, and combines the weights of the leaves that it reaches, in the order of the trees.
 * frontends/compose/trees.py lays the tables out.
 * sizes: rows, features, trees, targets, how to combine, the sum of the trees' depths
 * buffers: the rows, the nodes, each tree's depth, the votes, the scores */
#include "routine.h"

/* The first nodes are the roots. A row goes on to `next`, or to the node after that if low <= its feature <= high.
 * A leaf's `low` is NaN and its `next` is itself, so a walk that has ended can step on with the others. */
typedef struct {
    element low;
    union {
        element high;
        element weight; /* of a leaf, if there is one target */
        int32_t vote;   /* otherwise its first */
    };
    uint32_t feature, next;
} node;

typedef struct {
    element weight;
    int32_t target, is_last; /* of its leaf */
} vote;

typedef struct {
    int64_t rows, features, trees, targets, how, block;
    const element *x;
    const node *nodes;
    const int32_t *depths;
    const vote *votes;
    element *scores;
} job;

/* Each step waits for two loads, so several walks go side by side, with no branch to mispredict. A block of rows
 * stays in the cache while each tree is read once for all of them. */
enum { WALKS = 8, STEPS_BETWEEN_CHECKS = 3, BLOCK = 256 };
#define FOR_WALKS(w) _Pragma("GCC unroll 8") for (int w = 0; w < WALKS; w++)

TW_INLINE void walk(const node *nodes, const element *x, int64_t stride, int32_t depth, uint32_t *at) {
    for (;;) {
        for (int step = 0; step < STEPS_BETWEEN_CHECKS; step++) {
            if (!depth--) return;
            FOR_WALKS(w) {
                const node *const n = nodes + at[w];
                const element value = (x + w * stride)[n->feature];
                at[w] = n->next + ((value >= n->low) & (value <= n->high));
            }
        }
        uint32_t moves = 0;
        FOR_WALKS(w) moves |= nodes[at[w]].next ^ at[w];
        if (!moves) return;
    }
}

/* Sums are rounded to `element` tree by tree, since that decides which label a tied vote gets. */
TW_INLINE void merge(int64_t how, element *score, element weight) {
    if (__builtin_expect(how == SUM, 1)) *score += weight;
    else *score = (element)combine((int)how, *score, weight);
}

TW_INLINE void count(const job *j, const node *leaf, element *scores) {
    if (j->targets == 1) merge(j->how, scores, leaf->weight);
    else
        for (const vote *v = j->votes + leaf->vote;; v++) {
            merge(j->how, scores + v->target, v->weight);
            if (v->is_last) break;
        }
}

static void several_rows(const job *j, int64_t first, int64_t last) {
    for (int64_t tree = 0; tree < j->trees; tree++)
        for (int64_t row = first; row < last; row += WALKS) {
            uint32_t at[WALKS];
            FOR_WALKS(w) at[w] = (uint32_t)tree;
            walk(j->nodes, j->x + row * j->features, j->features, j->depths[tree], at);
            FOR_WALKS(w) count(j, j->nodes + at[w], j->scores + (row + w) * j->targets);
        }
}

static void several_trees(const job *j, int64_t row) {
    for (int64_t tree = 0; tree < j->trees; tree += WALKS) {
        uint32_t at[WALKS];
        int32_t depth = 0;
        FOR_WALKS(w) {
            at[w] = (uint32_t)tw_least(tree + w, j->trees - 1);
            depth = (int32_t)tw_most(depth, j->depths[at[w]]);
        }
        walk(j->nodes, j->x + row * j->features, 0, depth, at);
        FOR_WALKS(w) if (tree + w < j->trees) count(j, j->nodes + at[w], j->scores + row * j->targets);
    }
}

static void task(const void *data, int64_t first, int64_t last, int64_t worker) {
    (void)worker;
    const job *j = data;
    const element start = j->how == SUM ? 0 : j->how == MAXIMUM ? -__builtin_inff() : __builtin_inff();
    for (int64_t item = first; item < last; item++) {
        const int64_t begin = item * j->block, end = tw_least(begin + j->block, j->rows);
        const int64_t whole = end - (end - begin) % WALKS;
        for (int64_t i = begin * j->targets; i < end * j->targets; i++) j->scores[i] = start;
        if (whole > begin) several_rows(j, begin, whole);
        for (int64_t row = whole; row < end; row++) several_trees(j, row);
    }
}

int64_t TW_ROUTINE(tw_call *call, const int64_t *sizes, void *const *buffers) {
    const int64_t rows = sizes[0], block = tw_least(BLOCK, (rows / call->machine.threads / WALKS + 1) * WALKS);
    const job j = {rows,       sizes[1],   sizes[2],   sizes[3],   sizes[4],  block,
                   buffers[0], buffers[1], buffers[2], buffers[3], buffers[4]};
    share(call, task, &j, (rows + block - 1) / block, rows * (j.trees + sizes[5]));
    return TW_OK;
}
