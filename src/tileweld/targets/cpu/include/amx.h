/* The instructions of Intel's matrix unit. It has eight tiles, which here are always 16 rows of one cache line.
 *
 * They are assembly because the intrinsics need flags, and gcc's do not say which memory they touch. */
#ifndef TW_AMX_H
#define TW_AMX_H
#include "contract.h"
#include "vector.h"

enum { AMX_ROWS = 16, AMX_LINE = 64, AMX_BYTES = AMX_ROWS * AMX_LINE };

typedef struct amx_shapes {
    _Alignas(AMX_LINE) uint8_t palette;
    uint8_t first_row, reserved[14];
    uint16_t bytes[16];
    uint8_t rows[16];
} amx_shapes;

#ifdef TW_AMX_STAND_IN
#include <amx_stand_in.h> /* the tests' */
#else
#define AMX_MOVE(text, p, stride) __asm__ volatile(text : : "r"(p), "r"((int64_t)(stride)) : "memory")
#define amx_load(tile, p, stride) AMX_MOVE("tileloadd (%0,%1,1), %%tmm" #tile, p, stride)
#define amx_stream(tile, p, stride) AMX_MOVE("tileloaddt1 (%0,%1,1), %%tmm" #tile, p, stride) /* it spares L1 */
#define amx_store(tile, p, stride) AMX_MOVE("tilestored %%tmm" #tile ", (%0,%1,1)", p, stride)
#define amx_zero(tile) __asm__ volatile("tilezero %%tmm" #tile : :)

/* c += a @ b, where a word of b holds neighbours along k. The first takes a as unsigned and b as signed. The second
 * takes subnormal numbers for zero, in its operands and in its sums. */
#define amx_add_quads(c, a, b) __asm__ volatile("tdpbusd %%tmm" #b ", %%tmm" #a ", %%tmm" #c : :)
#define amx_add_pairs(c, a, b) __asm__ volatile("tdpbf16ps %%tmm" #b ", %%tmm" #a ", %%tmm" #c : :)

TW_INLINE void amx_set_shapes(const amx_shapes *shapes) { __asm__ volatile("ldtilecfg %0" : : "m"(*shapes)); }
TW_INLINE void amx_get_shapes(amx_shapes *shapes) { __asm__ volatile("sttilecfg %0" : "=m"(*shapes)); }
TW_INLINE void amx_release(void) { __asm__ volatile("tilerelease"); }

/* Whether the CPU has the instructions, and Linux lets the process use them. The permission covers all threads, and
 * forked children. It is refused while a thread's signal stack is too small to save the tiles on. */
TW_INLINE int amx_is_permitted(void) {
    enum { BF16 = 1 << 22, TILE = 1 << 24, INT8 = 1 << 25, ARCH_PRCTL = 158, REQUEST = 0x1023, TILE_DATA = 18 };
    uint32_t leaf = 7, subleaf = 0, features;
    __asm__ volatile("cpuid" : "+a"(leaf), "+c"(subleaf), "=d"(features) : : "rbx");
    if (~features & (BF16 | TILE | INT8)) return 0;
    int64_t result = ARCH_PRCTL;
    __asm__ volatile("syscall" : "+a"(result) : "D"((int64_t)REQUEST), "S"((int64_t)TILE_DATA)
                     : "rcx", "r11", "memory");
    return result == 0;
}
#endif

/* Readies this thread's tiles, until `tw_amx_end`. 0 if they cannot be used. */
int tw_amx_begin(void);
#endif
