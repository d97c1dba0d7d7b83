/* A GRU with the usual activations, whose reset gate scales the candidate's recurrent product.
 * The cell's operand is that product's bias [directions, hidden]. */
enum { UPDATE, RESET, CANDIDATE, GATES, STATES = 1 };
#include "recurrent.h"

TW_INLINE vf32 cell(const job *j, const row *r, int64_t direction, int64_t unit, int64_t count, const vf32 *products) {
    const vf32 update = sigmoid(given_to(j, r, UPDATE, unit, count) + product_of(products, UPDATE));
    const vf32 reset = sigmoid(given_to(j, r, RESET, unit, count) + product_of(products, RESET));
    const vf32 bias = tw_load_part_f32(j->operand + direction * j->hidden + unit, count);
    const vf32 sum = given_to(j, r, CANDIDATE, unit, count) + reset * (product_of(products, CANDIDATE) + bias);
    return (1 - update) * tw_tanh_f32(sum) + update * tw_load_part_f32(r->before + unit, count);
}
