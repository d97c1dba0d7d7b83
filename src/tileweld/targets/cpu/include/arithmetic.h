/* Holds the compiler to IEEE arithmetic as it is written, whatever flags follow ours, or stops the build.
 * clang shows some of its flags in no macro: targets/cpu/runtime/toolchain.py looks for those, and an export tests itself. */
#ifndef TW_ARITHMETIC_H
#define TW_ARITHMETIC_H

#if defined(__FAST_MATH__) || __FINITE_MATH_ONLY__ || defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__) || \
    defined(__NO_SIGNED_ZEROS__)
#error "-ffast-math, -Ofast and their parts would change the model's results; leave them out of the compiler's flags"
#endif
/* 16 only says that half types are not widened. */
#if __FLT_EVAL_METHOD__ != 0 && __FLT_EVAL_METHOD__ != 16
#error "x87 arithmetic would change the model's results; leave -mfpmath out of the compiler's flags"
#endif
_Static_assert(sizeof 0.1 == sizeof(double), "-fsingle-precision-constant would change the model's results");
_Static_assert(sizeof(struct { char first; double second; }) == 16, "-fpack-struct would change the model's results");

#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#else
#pragma GCC optimize("fp-contract=off")
#endif
#endif
