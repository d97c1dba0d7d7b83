/* The vector types, and the macros that the other vector headers are written with. */
#include "arithmetic.h"

#include <stdint.h>

#define TW_INLINE static inline __attribute__((always_inline))
/* For code that is long or seldom runs: a unit compiles it once, and only if it is used. */
#define TW_OUTLINE static __attribute__((noinline, unused))

typedef float tw_f32;
typedef double tw_f64;
typedef uint16_t tw_f16, tw_bf16, tw_u16;
typedef int8_t tw_i8;
typedef int16_t tw_i16;
typedef int32_t tw_i32;
typedef int64_t tw_i64;
typedef uint8_t tw_u8, tw_bool;
typedef uint32_t tw_u32;
typedef uint64_t tw_u64;

#define TW_VECTOR(bytes) __attribute__((vector_size(bytes)))
typedef float vf32 TW_VECTOR(4 * TW_LANES);
typedef int32_t vi32 TW_VECTOR(4 * TW_LANES);
typedef uint32_t vu32 TW_VECTOR(4 * TW_LANES);
typedef float tw_quad TW_VECTOR(16);

/* A 64-bit vector is two halves of one register each, because gcc compares wider vectors one lane at a time.
 * The halves have functions of their own, named as if hf64, hi64 and hu64 were compute types. */
#define TW_HALF (TW_LANES / 2)
typedef double vhf64 TW_VECTOR(4 * TW_LANES);
typedef int64_t vhi64 TW_VECTOR(4 * TW_LANES);
typedef uint64_t vhu64 TW_VECTOR(4 * TW_LANES);
typedef struct { vhf64 low, high; } vf64;
typedef struct { vhi64 low, high; } vi64;
typedef struct { vhu64 low, high; } vu64;

/* The object of type T at p, whatever p's type and alignment. */
#define TW_AT(T, p) (((struct __attribute__((packed, may_alias)) { T value; } *)(p))->value)
#define TW_OFFSET(p, bytes) ((char *)(p) + (bytes))

/* F(lane, x) for each lane: TW_EACH separates them with commas, and TW_EACH_HALF covers a half. */
#define TW_EACH2(F, x, l) F((l), x), F((l + 1), x)
#define TW_EACH4(F, x, l) TW_EACH2(F, x, l), TW_EACH2(F, x, l + 2)
#define TW_EACH8(F, x, l) TW_EACH4(F, x, l), TW_EACH4(F, x, l + 4)
#if TW_LANES == 4
#define TW_EACH(F, x) TW_EACH4(F, x, 0)
#define TW_EACH_HALF(F, x) TW_EACH2(F, x, 0)
#elif TW_LANES == 8
#define TW_EACH(F, x) TW_EACH8(F, x, 0)
#define TW_EACH_HALF(F, x) TW_EACH4(F, x, 0)
#elif TW_LANES == 16
#define TW_EACH(F, x) TW_EACH8(F, x, 0), TW_EACH8(F, x, 8)
#define TW_EACH_HALF(F, x) TW_EACH8(F, x, 0)
#else
#error "TW_LANES must be 4, 8 or 16; build with the flags of one of the instruction sets in isa.py"
#endif
#define TW_FOR_LANES(l, count) for (int l = 0; l < (count); l++)
#define TW_SAME(l, x) x
#define TW_PLUS(l, x) (l + x)
#define TW_LANE_OF(l, x) x[l]

/* Lane l is lane F(l, x) of a followed by b. gcc 11 has no __builtin_shufflevector. */
#ifdef __clang__
#define TW_SHUFFLE(a, b, F, x) __builtin_shufflevector(a, b, TW_EACH(F, x))
#define TW_SHUFFLE_HALF(a, b, F, x) __builtin_shufflevector(a, b, TW_EACH_HALF(F, x))
#else
#define TW_SHUFFLE(a, b, F, x) __builtin_shuffle(a, b, (vi32){TW_EACH(F, x)})
#define TW_SHUFFLE_HALF(a, b, F, x) __builtin_shuffle(a, b, (vhi64){TW_EACH_HALF(F, x)})
#endif
#define TW_EVERY_OTHER(l, first) (2 * l + first)
#define TW_ZIP(l, first) (first + l / 2 + l % 2 * TW_LANES)

/* With AVX-512, clang merges a selection and the bitwise operations before it into a masked vpternlog, and can give that
 * the wrong truth table (LLVM issue 157929; seen in clang 14 and 22). So it is not told where x comes from. */
#if defined(__clang__) && defined(__AVX512F__)
#define TW_HIDDEN(x) ({ __auto_type tw_hidden = (x); __asm__("" : "+v"(tw_hidden)); tw_hidden; })
#else
#define TW_HIDDEN(x) (x)
#endif

#define TW_IS_CONSTANT(x, value) (__builtin_constant_p(x) && (x) == (value))

TW_INLINE vf32 tw_splat_f32(float x) { return (vf32){TW_EACH(TW_SAME, x)}; }
TW_INLINE vi32 tw_splat_i32(int32_t x) { return (vi32){TW_EACH(TW_SAME, x)}; }
TW_INLINE vu32 tw_splat_u32(uint32_t x) { return (vu32){TW_EACH(TW_SAME, x)}; }
TW_INLINE vhf64 tw_splat_hf64(double x) { return (vhf64){TW_EACH_HALF(TW_SAME, x)}; }
TW_INLINE vhi64 tw_splat_hi64(int64_t x) { return (vhi64){TW_EACH_HALF(TW_SAME, x)}; }
TW_INLINE vhu64 tw_splat_hu64(uint64_t x) { return (vhu64){TW_EACH_HALF(TW_SAME, x)}; }

TW_INLINE vi32 tw_iota_i32(void) { return (vi32){TW_EACH(TW_PLUS, 0)}; }
TW_INLINE vi64 tw_iota_i64(void) { return (vi64){{TW_EACH_HALF(TW_PLUS, 0)}, {TW_EACH_HALF(TW_PLUS, TW_HALF)}}; }

TW_INLINE int tw_clamp_count(int64_t n) { return n < 0 ? 0 : n > TW_LANES ? TW_LANES : (int)n; }
