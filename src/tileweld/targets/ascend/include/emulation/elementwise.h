// Vector calls that give one element for each element, over a count or in strided repeats.
#pragma once

#include "numbers.h"
#include "tensors.h"

namespace AscendC {

struct UnaryRepeatParams {  // in blocks
    uint16_t dstBlkStride, srcBlkStride;
    uint8_t dstRepStride, srcRepStride;
};

struct BinaryRepeatParams {  // in blocks
    uint8_t dstBlkStride, src0BlkStride, src1BlkStride, dstRepStride, src0RepStride, src1RepStride;
};

enum class CMPMODE { LT, GT, EQ, LE, GE, NE };
enum class SELMODE { VSEL_TENSOR_SCALAR_MODE = 1, VSEL_TENSOR_TENSOR_MODE = 2 };

}  // namespace AscendC

namespace emulation {

using AscendC::LocalTensor;

// An operand of a strided call.
template <typename T>
class Repeats {
public:
    Repeats(const char* call, const LocalTensor<T>& tensor, int64_t mask, int64_t repeats, int64_t block_stride,
            int64_t repeat_stride)
        : block_step_(block_stride * PER_BLOCK), repeat_step_(repeat_stride * PER_BLOCK) {
        Require(mask >= 1 && mask <= 8 * PER_BLOCK, call, "the mask must be from 1 to a repeat's elements", mask);
        Require(repeats >= 1 && repeats <= 255, call, "repeats must be from 1 to 255", repeats);
        start_ = tensor.Aligned(call, Index(repeats - 1, (mask - 1) / PER_BLOCK * PER_BLOCK) + PER_BLOCK);
    }

    T& operator()(int64_t repeat, int64_t lane) const { return start_[Index(repeat, lane)]; }

private:
    static constexpr int64_t PER_BLOCK = BLOCK / sizeof(T);
    int64_t Index(int64_t repeat, int64_t lane) const {
        return repeat * repeat_step_ + lane / PER_BLOCK * block_step_ + lane % PER_BLOCK;
    }
    T* start_;
    int64_t block_step_, repeat_step_;
};

inline void RequireApart(const char* call, const void* a, int64_t a_bytes, const void* b, int64_t b_bytes) {
    const int64_t gap = static_cast<const char*>(b) - static_cast<const char*>(a);
    Require(gap >= a_bytes || -gap >= b_bytes, call, "the result overlaps an operand, this far away", gap);
}

// A source that is either the destination itself or apart from it.
template <typename T>
const T* Source(const char* call, const T* dst, const LocalTensor<T>& tensor, int64_t count) {
    const T* const src = tensor.Aligned(call, count);
    if (src != dst) RequireApart(call, dst, count * sizeof(T), src, count * sizeof(T));
    return src;
}

template <typename T>
Wide<T> Larger(Wide<T> a, Wide<T> b) {
    return a > b || a != a ? a : b;
}

template <typename T>
Wide<T> Smaller(Wide<T> a, Wide<T> b) {
    return a < b || a != a ? a : b;
}

template <typename T, typename Second>
void CompareAll(const char* call, const LocalTensor<uint8_t>& dst, const LocalTensor<T>& src, AscendC::CMPMODE mode,
                int64_t count, Second second) {
    using AscendC::CMPMODE;
    static_assert(ONE_OF<T, half, float, int32_t>, "Compare does not take this type");
    Require(!std::is_integral_v<T> || mode == CMPMODE::EQ, call, "int32 takes only EQ", int(mode));
    Require(count * sizeof(T) % REPEAT == 0, call, "the count must make a multiple of 256 bytes", count);
    const T* const first = src.Aligned(call, count);
    uint8_t* const bits = dst.Aligned(call, count / 8);
    for (int64_t i = 0; i < count; i++) {
        const Wide<T> a = first[i], b = second(i);
        const bool outcomes[] = {a < b, a > b, a == b, a <= b, a >= b, a != b};
        bits[i / 8] = (i % 8 ? bits[i / 8] : 0) | outcomes[int(mode)] << i % 8;
    }
}

template <typename T, typename Second>
void SelectAll(const LocalTensor<T>& dst, const LocalTensor<uint8_t>& mask, const LocalTensor<T>& src, int64_t count,
               Second second) {
    static_assert(ONE_OF<T, half, float>, "Select does not take this type");
    const int64_t left = core->capacity[0] - core->used[0];
    Require(left >= 8192, "Select", "8 KiB of the unified buffer must be left free", left);
    T* const to = dst.Aligned("Select", count);
    const T* const first = Source("Select", to, src, count);
    const uint8_t* const bits = mask.Aligned("Select", (count + 7) / 8);
    for (int64_t i = 0; i < count; i++) to[i] = bits[i / 8] >> i % 8 & 1 ? first[i] : second(i);
}

template <typename A, typename B>
constexpr bool CONVERTS_TO = (ONE_OF<A, float> && ONE_OF<B, float, half, bfloat16_t, int16_t, int32_t, int64_t>) ||
                             (ONE_OF<A, half> && ONE_OF<B, int8_t, uint8_t, int16_t>) ||
                             (ONE_OF<A, int32_t> && ONE_OF<B, int64_t>);

}  // namespace emulation

namespace AscendC {

#define EMULATE_UNARY(Name, formula, ...)                                                                     \
    template <typename T>                                                                                     \
    T Name##Element(emulation::Wide<T> a) {                                                                   \
        static_assert(emulation::ONE_OF<T, __VA_ARGS__>, #Name " does not take this type");                   \
        return T(formula);                                                                                    \
    }                                                                                                         \
    template <typename T>                                                                                     \
    void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, int32_t count) {                          \
        T* const to = dst.Aligned(#Name, count);                                                              \
        const T* const a = emulation::Source(#Name, to, src, count);                                          \
        for (int64_t i = 0; i < count; i++) to[i] = Name##Element<T>(a[i]);                                   \
    }                                                                                                         \
    template <typename T>                                                                                     \
    void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, uint64_t mask, int64_t repeats,           \
              const UnaryRepeatParams& p) {                                                                   \
        const emulation::Repeats<T> to(#Name, dst, mask, repeats, p.dstBlkStride, p.dstRepStride),            \
            a(#Name, src, mask, repeats, p.srcBlkStride, p.srcRepStride);                                     \
        for (int64_t r = 0; r < repeats; r++) {                                                               \
            for (uint64_t i = 0; i < mask; i++) to(r, i) = Name##Element<T>(a(r, i));                         \
        }                                                                                                     \
    }

#define EMULATE_BINARY(Name, formula, ...)                                                                    \
    template <typename T>                                                                                     \
    T Name##Element(emulation::Wide<T> a, emulation::Wide<T> b) {                                             \
        static_assert(emulation::ONE_OF<T, __VA_ARGS__>, #Name " does not take this type");                   \
        return T(formula);                                                                                    \
    }                                                                                                         \
    template <typename T>                                                                                     \
    void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src0, const LocalTensor<T>& src1,              \
              int32_t count) {                                                                                \
        T* const to = dst.Aligned(#Name, count);                                                              \
        const T *const a = emulation::Source(#Name, to, src0, count),                                         \
                *const b = emulation::Source(#Name, to, src1, count);                                         \
        for (int64_t i = 0; i < count; i++) to[i] = Name##Element<T>(a[i], b[i]);                             \
    }                                                                                                         \
    template <typename T>                                                                                     \
    void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src0, const LocalTensor<T>& src1,              \
              uint64_t mask, int64_t repeats, const BinaryRepeatParams& p) {                                  \
        const emulation::Repeats<T> to(#Name, dst, mask, repeats, p.dstBlkStride, p.dstRepStride),            \
            a(#Name, src0, mask, repeats, p.src0BlkStride, p.src0RepStride),                                  \
            b(#Name, src1, mask, repeats, p.src1BlkStride, p.src1RepStride);                                  \
        for (int64_t r = 0; r < repeats; r++) {                                                               \
            for (uint64_t i = 0; i < mask; i++) to(r, i) = Name##Element<T>(a(r, i), b(r, i));                \
        }                                                                                                     \
    }

#define EMULATE_WITH_SCALAR(Name)                                                                             \
    template <typename T>                                                                                     \
    void Name##s(const LocalTensor<T>& dst, const LocalTensor<T>& src, T scalar, int32_t count) {             \
        T* const to = dst.Aligned(#Name "s", count);                                                          \
        const T* const a = emulation::Source(#Name "s", to, src, count);                                      \
        for (int64_t i = 0; i < count; i++) to[i] = Name##Element<T>(a[i], scalar);                           \
    }                                                                                                         \
    template <typename T>                                                                                     \
    void Name##s(const LocalTensor<T>& dst, const LocalTensor<T>& src, T scalar, uint64_t mask,               \
                 int64_t repeats, const UnaryRepeatParams& p) {                                               \
        const emulation::Repeats<T> to(#Name "s", dst, mask, repeats, p.dstBlkStride, p.dstRepStride),        \
            a(#Name "s", src, mask, repeats, p.srcBlkStride, p.srcRepStride);                                 \
        for (int64_t r = 0; r < repeats; r++) {                                                               \
            for (uint64_t i = 0; i < mask; i++) to(r, i) = Name##Element<T>(a(r, i), scalar);                 \
        }                                                                                                     \
    }

EMULATE_UNARY(Abs, __builtin_fabsf(a), half, float)
EMULATE_UNARY(Exp, __builtin_expf(a), half, float)
EMULATE_UNARY(Ln, __builtin_logf(a), half, float)
EMULATE_UNARY(Sqrt, __builtin_sqrtf(a), half, float)
EMULATE_UNARY(Not, ~a, int16_t, uint16_t)
EMULATE_BINARY(Add, a + b, half, float, int16_t, int32_t)
EMULATE_BINARY(Sub, a - b, half, float, int16_t, int32_t)
EMULATE_BINARY(Mul, a * b, half, float, int16_t, int32_t)
EMULATE_BINARY(Max, emulation::Larger<T>(a, b), half, float, int16_t, int32_t)
EMULATE_BINARY(Min, emulation::Smaller<T>(a, b), half, float, int16_t, int32_t)
EMULATE_BINARY(Div, a / b, half, float)
EMULATE_BINARY(And, a & b, int16_t, uint16_t)
EMULATE_BINARY(Or, a | b, int16_t, uint16_t)
EMULATE_WITH_SCALAR(Add)
EMULATE_WITH_SCALAR(Mul)
EMULATE_WITH_SCALAR(Max)
EMULATE_WITH_SCALAR(Min)
#undef EMULATE_UNARY
#undef EMULATE_BINARY
#undef EMULATE_WITH_SCALAR

template <typename To, typename From>
void Cast(const LocalTensor<To>& dst, const LocalTensor<From>& src, RoundMode mode, uint32_t count) {
    using namespace emulation;
    static_assert(CONVERTS_TO<To, From> || CONVERTS_TO<From, To> ||
                      (std::is_same_v<To, int32_t> && ONE_OF<From, half, bfloat16_t>),
                  "Cast does not convert between these types");
    constexpr bool exact = sizeof(To) > sizeof(From) && (std::is_integral_v<From> || !std::is_integral_v<To>);
    constexpr bool rounds = !exact && !std::is_integral_v<From> && !std::is_same_v<To, half>;
    Require(!exact || mode == RoundMode::CAST_NONE, "Cast", "exact widening takes CAST_NONE", int(mode));
    Require(!rounds || mode != RoundMode::CAST_NONE, "Cast", "this conversion must name a rounding", int(mode));
    To* const to = dst.Aligned("Cast", count);
    const From* const from = src.Aligned("Cast", count);
    if (sizeof(To) > sizeof(From) || static_cast<const void*>(to) != from) {
        RequireApart("Cast", to, count * sizeof(To), from, count * sizeof(From));
    }
    for (int64_t i = 0; i < count; i++) dst.SetValue(i, Convert<To>(src.GetValue(i), mode));
}

template <typename T>
void Compare(const LocalTensor<uint8_t>& dst, const LocalTensor<T>& src0, const LocalTensor<T>& src1, CMPMODE mode,
             uint32_t count) {
    const T* const b = src1.Aligned("Compare", count);
    emulation::CompareAll("Compare", dst, src0, mode, count, [b](int64_t i) { return b[i]; });
}

template <typename T>
void CompareScalar(const LocalTensor<uint8_t>& dst, const LocalTensor<T>& src, T scalar, CMPMODE mode, uint32_t count) {
    emulation::CompareAll("CompareScalar", dst, src, mode, count, [scalar](int64_t) { return scalar; });
}

template <typename T>
void Select(const LocalTensor<T>& dst, const LocalTensor<uint8_t>& mask, const LocalTensor<T>& src0,
            const LocalTensor<T>& src1, SELMODE mode, uint32_t count) {
    emulation::Require(mode == SELMODE::VSEL_TENSOR_TENSOR_MODE, "Select", "the mode must be for tensors", int(mode));
    const T* const b = emulation::Source("Select", dst.Aligned("Select", count), src1, count);
    emulation::SelectAll(dst, mask, src0, count, [b](int64_t i) { return b[i]; });
}

template <typename T>
void Select(const LocalTensor<T>& dst, const LocalTensor<uint8_t>& mask, const LocalTensor<T>& src, T scalar,
            SELMODE mode, uint32_t count) {
    emulation::Require(mode == SELMODE::VSEL_TENSOR_SCALAR_MODE, "Select", "the mode must be for a scalar", int(mode));
    emulation::SelectAll(dst, mask, src, count, [scalar](int64_t) { return scalar; });
}

}  // namespace AscendC
