/* Keeps the host program's floating-point mode, and flags that no macro shows, from changing a model's results. */
#ifndef TW_IEEE_H
#define TW_IEEE_H
#include "library.h"

#include "arithmetic.h"

/* Sets this thread's mode, and gives the old one. A program that is linked with -ffast-math starts by flushing
 * subnormals to zero. Workers take the mode of the thread that starts them, which is inside a call of the library. */
#if defined(__x86_64__)
enum { TW_IEEE_MODE = 0x1f80 };
static inline uint64_t tw_swap_mode(uint64_t mode) {
    const uint64_t old = __builtin_ia32_stmxcsr();
    __builtin_ia32_ldmxcsr((unsigned)mode);
    return old;
}
#elif defined(__aarch64__)
enum { TW_IEEE_MODE = 0 };
static inline uint64_t tw_swap_mode(uint64_t mode) {
    uint64_t old;
    __asm__ volatile("mrs %0, fpcr\n\tmsr fpcr, %1" : "=&r"(old) : "r"(mode) : "memory");
    return old;
}
#else
enum { TW_IEEE_MODE = 0 };
static inline uint64_t tw_swap_mode(uint64_t mode) { return mode; }
#endif

#define TW_IN_IEEE_MODE(call)                                \
    __extension__({                                          \
        const uint64_t tw_mode = tw_swap_mode(TW_IEEE_MODE); \
        const tileweld_status tw_status = (call);            \
        tw_swap_mode(tw_mode);                               \
        tw_status;                                           \
    })

#ifdef __x86_64__
#define TW_MAY_FUSE __attribute__((target("fma")))
#define TW_CAN_FUSE tw_cpu_has("fma")
#else
#define TW_MAY_FUSE
#define TW_CAN_FUSE true
#endif

static TW_MAY_FUSE __attribute__((noinline)) bool tw_fuses_unasked(void) {
    volatile float factor = 1 + 0x1p-12f, rounded_square = 1 + 0x1p-11f;
    return factor * factor - rounded_square != 0;
}

/* Each of these is what one part of -ffast-math would simplify. */
static __attribute__((noinline)) bool tw_simplifies(void) {
    volatile float zero = 0, large = 0x1p30f, count = 41, minus_zero = -zero;
    volatile float nan = zero / zero, infinity = 1 / zero, sum = minus_zero + 0.0f;
    const float unordered = nan, big = large;
    return unordered == unordered || !__builtin_isinf(infinity) || __builtin_signbit(sum) || (big + count) - big != 0 ||
           count / 41 != 1;
}

static inline tileweld_status tw_create_checked(const tw_description *description, const tw_source *source, int threads,
                                                TW_MODEL **model) {
    if (!tw_simplifies() && !(TW_CAN_FUSE && tw_fuses_unasked())) return tw_create(description, source, threads, model);
    if (model) *model = NULL;
    return tw_refuse(TILEWELD_BAD_BUILD, "the compiler's flags would change the model's results; "
                                         "build it with -ffp-contract=off -fno-fast-math after all other flags");
}
#endif
