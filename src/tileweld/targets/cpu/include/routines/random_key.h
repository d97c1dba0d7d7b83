/* A key for a counter-based generator, which is new each time.
 * sizes: whether there is a seed, its low 32 bits, its high 32 bits
 * buffers: the key, as two words */
#include "routine.h"

/* The finaliser of SplitMix64: one to one, and each bit changes all the others. */
static uint64_t mixed(uint64_t x) {
    x = (x ^ x >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    x = (x ^ x >> 27) * UINT64_C(0x94d049bb133111eb);
    return x ^ x >> 31;
}

int64_t TW_ROUTINE(tw_call *call, const int64_t *sizes, void *const *buffers) {
    const uint64_t seed = (uint64_t)sizes[1] | (uint64_t)sizes[2] << 32;
    const uint64_t key = mixed(mixed(seed) + (call->draw(call, sizes[0]) + 1) * UINT64_C(0x9e3779b97f4a7c15));
    element *const words = buffers[0];
    words[0] = (element)key, words[1] = (element)(key >> 32);
    return TW_OK;
}
