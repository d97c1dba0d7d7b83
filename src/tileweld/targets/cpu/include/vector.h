/* The vector operations that generated kernels are written in. Build with the flags of an instruction set from
 * isa.py, and with those of targets/cpu/runtime/toolchain.py. Nothing here calls a library.
 *
 * Every vector has TW_LANES lanes. The compute types T are f32, f64, i32, u32, i64, u64 and bool, and their vectors
 * are vf32 and so on. Only vf32 may be used with C's operators. The storage types S, with elements tw_<S>, are
 * those, f16 and bf16 (computed as f32), and i8, u8, i16 and u16 (computed as i32).
 *
 *   tw_<op>_<T>                  every op of ir/ops.py, with the meaning that it has there
 *   tw_exp_nonpositive_f32(x)    exp, cheaper, for x that is at most 0 or is NaN
 *   tw_add_<exp>_f32(sum, x)     sum + exp(x) for either exp, cheaper, for a sum that is not negative
 *   tw_fma_<T>(a, b, c)          a * b + c, rounded once if TW_HAS_FMA. No other product is fused with a sum.
 *   tw_splat_<T>, tw_first_<T>   a scalar to every lane, and lane 0 to a scalar
 *   tw_cast_<T>_<U>              a float that no integer of type U holds gives an unspecified value
 *   tw_nearest_i32(x)            the cast of rint(x), and tw_add_short_mul_i32(sum, a, b), each in one step
 *   tw_round_<S>                 the value after a round trip through a short type; tw_round_f64_<S> rounds once
 *   tw_fold_<op>_<T>             add, mul, max, min, and, or across the lanes, in a fixed order, to every lane
 *   tw_iota_i32, tw_iota_i64, tw_lanes_below(n), tw_any(m)
 *
 * An access touches only the elements that it names, and needs only their alignment. Lanes that are not loaded are 0.
 *
 *   tw_load_<S>(p), tw_store_<S>(p, v)                                      lane l is p[l]
 *   tw_load_part_<S>(p, n), tw_store_part_<S>(p, v, n)                      the first n lanes, 0 <= n <= TW_LANES
 *   tw_load_if_<S>(p, m)                                                    the lanes of m
 *   tw_load_one_<S>(p), tw_load_reversed_<S>(p)                             p[0], and p[-l]
 *   tw_load_strided_<S>(p, stride, n), tw_store_strided_<S>(p, stride, v, n)   p[l * stride], for the first n lanes
 *   tw_gather_<S>(p, offsets, m)                                            p[offsets[l]], for the lanes of m
 *   tw_load_columns<N>_<S>(p, out), tw_store_columns<N>_<S>(p, in)          column c is p[l * N + c]; N is 2 or 3
 *   tw_load_columns4_<S>(p, stride, out), tw_store_columns4_<S>(p, stride, in)   column c is p[l * stride + c]
 *   tw_move(to, from, bytes), tw_fill(to, word, bytes)                      the word repeats elements of 1 or 2 bytes
 *   tw_stream_<S>(p, v)          stores past the cache, to a p aligned to TW_LANES elements; other threads see the
 *                                result after tw_fence()
 */
#ifndef TW_VECTOR_H
#define TW_VECTOR_H

/* Each of these builds on the ones before it, and none is meant to be included alone. */
#include "vector_types.h"

#if defined(TW_AVX512)
#include "vector_avx512.h"
#elif defined(TW_AVX2)
#include "vector_avx2.h"
#elif defined(TW_NEON)
#include "vector_neon.h"
#else
#include "vector_portable.h"
#endif

#include "vector_ops.h"
#include "vector_casts.h"
#include "vector_division.h"
#include "vector_memory.h"
#include "vector_columns.h"

#include "math_coefficients.h"
#include "math_f32.h"
#include "math_f64.h"
#include "math_sine.h"
#include "math_pow.h"

#endif
