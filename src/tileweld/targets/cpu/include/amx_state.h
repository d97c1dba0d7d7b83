/* Decides once whether AMX can be used, and keeps each thread's tiles configured. One unit includes it. */
#ifndef TW_AMX_STATE_H
#define TW_AMX_STATE_H
#include "amx.h"

/* Threads that find it unknown all reach the same answer, so none waits, and a fork leaves no lock held. */
static enum { UNKNOWN, USABLE, UNUSABLE } state;

/* Loading a configuration takes about 200 cycles. No flag can tell that ours is still there, since other libraries
 * load their own. */
static void configure(void) {
    static const amx_shapes ours = {
        .palette = 1, .bytes = {TW_EACH8(TW_SAME, AMX_LINE, 0)}, .rows = {TW_EACH8(TW_SAME, AMX_ROWS, 0)}};
    amx_shapes now;
    amx_get_shapes(&now);
    if (tw_any(tw_ne_u32(tw_read32(&now), tw_read32(&ours)))) amx_set_shapes(&ours);
}

static float half_at(vu32 words, int lane, int half) { return tw_decode_bf16(words >> 16 * half)[lane]; }

/* Compares a product of each kind with plain arithmetic. The halves have three bits, so that no sum is rounded. */
static int multiplies_rightly(void) {
    vu32 bytes[2][AMX_ROWS], halves[2][AMX_ROWS];
    vi32 integers[AMX_ROWS];
    vf32 floats[AMX_ROWS];
    vu32 random = (vu32)tw_iota_i32() * 0x9e3779b9u;
    for (int side = 0; side < 2; side++)
        for (int i = 0; i < AMX_ROWS; i++) {
            bytes[side][i] = random = (random ^ random >> 15) * 0x2c1b3c6du + 1;
            halves[side][i] = (random & 0x80608060u) | 0x3f803f80u;
        }
    configure();
    amx_zero(0);
    amx_load(4, bytes[0], AMX_LINE);
    amx_stream(6, bytes[1], AMX_LINE);
    amx_add_quads(0, 4, 6);
    amx_store(0, integers, AMX_LINE);
    amx_zero(3);
    amx_load(5, halves[0], AMX_LINE);
    amx_stream(7, halves[1], AMX_LINE);
    amx_add_pairs(3, 5, 7);
    amx_store(3, floats, AMX_LINE);
    amx_release();
    for (int i = 0; i < AMX_ROWS; i++) {
        for (int p = 0; p < AMX_ROWS; p++) {
            for (int byte = 0; byte < 4; byte++)
                integers[i] -= (int32_t)(bytes[0][i][p] >> 8 * byte & 0xff) * tw_decode_i8(bytes[1][p] >> 8 * byte);
            for (int half = 0; half < 2; half++)
                floats[i] -= half_at(halves[0][i], p, half) * tw_decode_bf16(halves[1][p] >> 16 * half);
        }
        if (tw_any(tw_cast_i32_bool(integers[i])) || tw_any(tw_cast_f32_bool(floats[i]))) return 0;
    }
    return 1;
}

int tw_amx_begin(void) {
    if (__atomic_load_n(&state, __ATOMIC_ACQUIRE) == UNKNOWN)
        __atomic_store_n(&state, amx_is_permitted() && multiplies_rightly() ? USABLE : UNUSABLE, __ATOMIC_RELEASE);
    if (__atomic_load_n(&state, __ATOMIC_ACQUIRE) != USABLE) return 0;
    configure();
    return 1;
}

/* Tiles that are in use cost 8 KB at each signal and change of thread. */
void tw_amx_end(void) {
    if (__atomic_load_n(&state, __ATOMIC_ACQUIRE) == USABLE) amx_release();
}
#endif
