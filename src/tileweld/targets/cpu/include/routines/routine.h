/* What routines share. A unit defines TW_ROUTINE, the function's name, and TW_TYPE, then includes one routine.
 * Half types reach a routine only as bits to be moved. Scratch memory is a result that nothing reads. */
#include "../host.h"
#ifndef TW_VECTOR_H /* most routines need none of its functions, which take long to compile */
#include "../vector_types.h"
#endif

#define TW_JOIN_(a, b) a##b
#define TW_JOIN(a, b) TW_JOIN_(a, b)
typedef TW_JOIN(tw_, TW_TYPE) element;
/* For sums and products: floats keep more digits, and integers wrap around without undefined behaviour. */
typedef __typeof__(_Generic((element)0, float: 0.0, double: 0.0, default: (uint64_t)0)) wide;

typedef element elements TW_VECTOR(4 * TW_LANES);
enum { PER_VECTOR = sizeof(elements) / sizeof(element) };

/* The numbers of frontends/compose/routines.py. */
enum { REPLACE, SUM, PRODUCT, MAXIMUM, MINIMUM };

/* a * b + c, rounded once where that is one instruction: for doubles, and for a register of them by a double b. */
#if defined(TW_AVX2) || defined(TW_AVX512)
#define FMA_PD(a, b, c) __asm__("vfmadd231pd %2, %1, %0" : "+v"(c) : "v"(a), "v"(b))
#elif defined(TW_NEON)
#define FMA_PD(a, b, c) __asm__("fmla %0.2d, %1.2d, %2.2d" : "+w"(c) : "w"(a), "w"(b))
#endif
#ifdef FMA_PD
#define multiply_add __builtin_fma
#define multiply_add_each(a, b, c) ({ __auto_type tw_c = (c); FMA_PD(a, (b) - (__typeof__(a)){0}, tw_c); tw_c; })
#else
#define multiply_add(a, b, c) ((a) * (b) + (c))
#define multiply_add_each multiply_add
#endif

/* For any type. */
#define is_nan(x) __builtin_isnan((double)(x))

/* NaN wins a maximum and a minimum. */
TW_INLINE wide combine(int how, wide a, wide b) {
    switch (how) {
    case SUM: return a + b;
    case PRODUCT: return a * b;
    case MAXIMUM: return (element)a < (element)b || is_nan(b) ? b : a;
    case MINIMUM: return (element)b < (element)a || is_nan(b) ? b : a;
    default: return b;
    }
}

/* Handing a thread fewer elements than this takes longer than doing them. */
enum { WORTH_A_THREAD = 1 << 14 };

/* Routines that need scratch memory have it for this many workers, as `workers` in routines.py says. */
enum { MOST_WORKERS = 64 };

/* Items must not depend on one another, so that the results do not depend on the number of threads. */
static inline void share(tw_call *call, tw_task task, const void *job, int64_t items, int64_t elements) {
    const int64_t most = tw_least(call->machine.threads, MOST_WORKERS);
    const int64_t threads = tw_least(tw_least(most, items), elements / WORTH_A_THREAD);
    if (threads > 1) tw_spread(call, task, job, items, threads);
    else if (items) task(job, 0, items, 0);
}

tw_routine TW_ROUTINE;
