/* Copies bytes, whatever the types on the two sides.
 * sizes: the number of bytes
 * buffers: the source, the result */
#include "routine.h"

int64_t TW_ROUTINE(tw_call *call, const int64_t *sizes, void *const *buffers) {
    (void)call;
    const int64_t bytes = sizes[0], step = sizeof(vu32);
    const uint8_t *const source = buffers[0];
    uint8_t *const result = buffers[1];
    int64_t at = 0;
    for (; at + step <= bytes; at += step) TW_AT(vu32, result + at) = TW_AT(vu32, source + at);
    for (; at < bytes; at++) result[at] = source[at];
    return TW_OK;
}
