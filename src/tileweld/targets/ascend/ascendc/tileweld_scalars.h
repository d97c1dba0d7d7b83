// What tileweld's Ascend C kernels do on the scalar pipe: integer arithmetic, flags, and the report of a bad index.
#pragma once

#include "kernel_operator.h"

namespace tw {

__aicore__ inline int64_t tw_least(int64_t a, int64_t b) { return a < b ? a : b; }
__aicore__ inline int64_t tw_most(int64_t a, int64_t b) { return a > b ? a : b; }
__aicore__ inline int64_t tw_floor_div(int64_t a, int64_t b) { return b ? a / b - (a % b && (a < 0) != (b < 0)) : 0; }

template <typename To, typename From>
__aicore__ inline To SameBits(From from) {
    static_assert(sizeof(To) == sizeof(From), "the types must have one size");
    union Both {
        From from;
        To to;
    } both{from};
    return both.to;
}

template <typename A, typename B>
constexpr bool SAME = false;
template <typename A>
constexpr bool SAME<A, A> = true;
template <typename T>
constexpr bool UNSIGNED = SAME<T, uint8_t> || SAME<T, uint16_t> || SAME<T, uint32_t> || SAME<T, uint64_t>;

// So that every compiler refuses what Huawei's does.
template <typename To, typename From>
__aicore__ inline To Converted(From x) {
    static_assert(!(SAME<To, float> && (UNSIGNED<From> || SAME<From, bool>)) && !(SAME<From, float> && UNSIGNED<To>),
                  "the scalar pipe has no cast between floats and unsigned integers");
    return To(x);
}

template <typename T>
__aicore__ inline bool IsNegative(T a) {
    return T(-1) < T(0) && int64_t(a) < 0;
}

// Integers wrap, and no operand is undefined behaviour.
#define TW_SCALAR(Name, formula)                         \
    template <typename T>                                \
    __aicore__ inline T Name(T a, T b) {                 \
        const uint64_t x = uint64_t(a), y = uint64_t(b); \
        (void)x, (void)y;                                \
        return T(formula);                               \
    }
TW_SCALAR(Plus, x + y)
TW_SCALAR(Minus, x - y)
TW_SCALAR(Times, x * y)
TW_SCALAR(Quotient, b == 0 ? 0 : IsNegative(b) && b == T(-1) ? T(0 - x) : T(a / b))
TW_SCALAR(Remainder, b == 0 || (IsNegative(b) && b == T(-1)) ? 0 : a % b)
TW_SCALAR(ShiftedLeft, y >= 8 * sizeof(T) ? 0 : x << y)
TW_SCALAR(ShiftedRight, y >= 8 * sizeof(T) ? T(IsNegative(a) ? -1 : 0) : T(a >> y))
#undef TW_SCALAR

// A negative power is rounded towards zero.
template <typename T>
__aicore__ inline T Power(T a, T b) {
    if (IsNegative(b)) return a == 1 || a == T(-1) ? (b & 1 ? a : T(1)) : T(0);
    T result = 1;
    for (; b != 0; b >>= 1, a = Times(a, a)) {
        if (b & 1) result = Times(result, a);
    }
    return result;
}

// The ids of a phase's flags from one pipe to another.
template <AscendC::HardEvent EVENT, int COUNT>
class Events {
public:
    __aicore__ inline explicit Events(AscendC::TPipe& pipe) : pipe_(pipe) {
        for (int i = 0; i < COUNT; i++) ids_[i] = pipe_.AllocEventID<EVENT>();
    }
    __aicore__ inline ~Events() {
        for (int i = 0; i < COUNT; i++) pipe_.ReleaseEventID<EVENT>(ids_[i]);
    }
    __aicore__ inline AscendC::TEventID operator[](int64_t i) const { return ids_[i]; }

private:
    AscendC::TPipe& pipe_;
    AscendC::TEventID ids_[COUNT];
};

template <typename T>
__aicore__ inline AscendC::GlobalTensor<T> Global(GM_ADDR address) {
    AscendC::GlobalTensor<T> tensor;
    tensor.SetGlobalBuffer((__gm__ T*)address);
    return tensor;
}

// The record is three int64s that the host has zeroed: the fault's number from 1, the index, and its extent.
__aicore__ inline void Report(GM_ADDR record, int64_t fault, int64_t index, int64_t extent) {
    AscendC::GlobalTensor<int64_t> words = Global<int64_t>(record);
    words.SetValue(0, fault), words.SetValue(1, index), words.SetValue(2, extent);
    AscendC::DataCacheCleanAndInvalid<int64_t, AscendC::CacheLine::SINGLE_CACHE_LINE>(words);
}

}  // namespace tw
