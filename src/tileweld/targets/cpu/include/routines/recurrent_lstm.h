/* An LSTM with the usual activations. The cell's operand is the first memory [directions, batch, hidden]. */
enum { INPUT, OUTPUT, FORGET, CANDIDATE, GATES, STATES = 2 };
#include "recurrent.h"

TW_INLINE vf32 cell(const job *j, const row *r, int64_t direction, int64_t unit, int64_t count, const vf32 *products) {
    (void)direction;
    vf32 sums[GATES];
    UNROLLED for (int gate = 0; gate < GATES; gate++)
        sums[gate] = given_to(j, r, gate, unit, count) + product_of(products, gate);
    float *memory = j->memory + r->state + unit;
    const vf32 kept = sigmoid(sums[FORGET]) * tw_load_part_f32(memory, count);
    const vf32 next = kept + sigmoid(sums[INPUT]) * tw_tanh_f32(sums[CANDIDATE]);
    tw_store_part_f32(memory, next, count);
    return sigmoid(sums[OUTPUT]) * tw_tanh_f32(next);
}
