/* Running results along the middle axis of [outer, length, inner].
 * sizes: outer, length, inner, how to combine, exclusive, reverse, whether there are factors
 * buffers: the values, the result of no elements, [factors,] the results
 * With factors, a running result is multiplied by an element's factor before it takes the element in. */
#include "routine.h"

enum { COLUMNS = 512, ROWS = 4 };

typedef element some_elements TW_VECTOR(TW_HALF * sizeof(element));
typedef wide some_wides TW_VECTOR(TW_HALF * sizeof(wide));

typedef struct {
    int64_t length, inner, blocks, how, exclusive, reverse;
    const element *values, *factors;
    element identity, *results;
} job;

/* Its columns lie `apart` elements from one another. */
TW_INLINE void scan_block(const job *j, int how, const element *factors, int64_t at, int64_t columns, int64_t apart) {
    const int64_t step = j->reverse ? -j->inner : j->inner, length = j->length - j->exclusive;
    if (j->reverse) at += (j->length - 1) * j->inner;
    const element *const values = j->values;
    element *const results = j->results + j->exclusive * step;
    for (int64_t c = 0; c < columns && j->exclusive; c++) j->results[at + c * apart] = j->identity;
    if (!length) return;
    wide running[COLUMNS];
    for (int64_t c = 0; c < columns; c++) running[c] = results[at + c * apart] = values[at + c * apart];
    const int in_vectors = __builtin_constant_p(apart) && apart == 1 && how == SUM && !factors;
    for (int64_t i = 1; i < length; i++) {
        at += step;
        int64_t c = 0;
        for (; in_vectors && c + TW_HALF <= columns; c += TW_HALF) {
            const some_wides terms = __builtin_convertvector(TW_AT(some_elements, values + at + c), some_wides);
            const some_wides sums = TW_AT(some_wides, running + c) += terms;
            TW_AT(some_elements, results + at + c) = __builtin_convertvector(sums, some_elements);
        }
#pragma GCC unroll 4
        for (; c < columns; c++) {
            const int64_t here = at + c * apart;
            running[c] = combine(how, factors ? running[c] * factors[here] : running[c], values[here]);
            results[here] = (element)running[c];
        }
    }
}

/* Along the last axis the running results stay in registers, and rows go abreast to hide each one's latency. */
TW_INLINE void scan_blocks(const job *j, int how, const element *factors, int64_t first, int64_t last) {
    for (; j->inner == 1 && first + ROWS <= last; first += ROWS)
        scan_block(j, how, factors, first * j->length, ROWS, j->length);
    for (int64_t item = first; item < last; item++) {
        const int64_t column = item % j->blocks * COLUMNS, at = item / j->blocks * j->length * j->inner + column;
        if (j->inner == 1) scan_block(j, how, factors, at, 1, 1);
        else scan_block(j, how, factors, at, tw_least(COLUMNS, j->inner - column), 1);
    }
}

static void task(const void *data, int64_t first, int64_t last, int64_t worker) {
    (void)worker;
    const job *j = data;
    if (j->factors) scan_blocks(j, SUM, j->factors, first, last);
    else if (j->how == SUM) scan_blocks(j, SUM, 0, first, last);
    else if (j->how == PRODUCT) scan_blocks(j, PRODUCT, 0, first, last);
    else scan_blocks(j, (int)j->how, 0, first, last);
}

int64_t TW_ROUTINE(tw_call *call, const int64_t *sizes, void *const *buffers) {
    const int64_t outer = sizes[0], length = sizes[1], inner = sizes[2], has_factors = sizes[6];
    const job j = {length, inner, (inner + COLUMNS - 1) / COLUMNS, sizes[3], sizes[4], sizes[5],
                   buffers[0], has_factors ? buffers[2] : 0, *(const element *)buffers[1], buffers[2 + has_factors]};
    if (length) share(call, task, &j, outer * j.blocks, outer * length * inner);
    return TW_OK;
}
