// The 16-bit float types, and rounding.
#pragma once

#include <stdint.h>
#include <string.h>

#include <type_traits>

namespace AscendC {
enum class RoundMode { CAST_NONE, CAST_RINT, CAST_FLOOR, CAST_CEIL, CAST_ROUND, CAST_TRUNC, CAST_ODD };
}

namespace emulation {

using AscendC::RoundMode;

template <typename T, typename... Types>
constexpr bool ONE_OF = (std::is_same_v<T, Types> || ...);

inline double ToWhole(double x, RoundMode mode) {
    switch (mode) {
        case RoundMode::CAST_FLOOR: return __builtin_floor(x);
        case RoundMode::CAST_CEIL: return __builtin_ceil(x);
        case RoundMode::CAST_ROUND: return __builtin_round(x);
        case RoundMode::CAST_TRUNC: return __builtin_trunc(x);
        case RoundMode::CAST_ODD: return __builtin_floor(x) == x ? x : 2 * __builtin_floor(x / 2) + 1;
        default: return __builtin_rint(x);
    }
}

// A sign bit, an exponent, and FRACTION bits of fraction.
template <int FRACTION>
class Float16 {
public:
    Float16() = default;
    explicit Float16(double x, RoundMode mode = RoundMode::CAST_RINT) : bits_(__builtin_signbit(x) ? SIGN : 0) {
        if (!__builtin_isfinite(x)) {
            bits_ |= INFINITE | (x != x) << (FRACTION - 1);
            return;
        }
        const int exponent = x == 0 || __builtin_ilogb(x) < LEAST ? LEAST : __builtin_ilogb(x);
        const double steps = __builtin_fabs(ToWhole(__builtin_ldexp(x, FRACTION - exponent), mode));
        const int64_t magnitude = (int64_t(exponent - LEAST) << FRACTION) + int64_t(steps);
        bits_ |= magnitude < INFINITE ? magnitude : INFINITE;
    }

    operator float() const {
        const int field = (bits_ & ~SIGN) >> FRACTION, fraction = bits_ & ((1 << FRACTION) - 1);
        const float magnitude = (bits_ & INFINITE) == INFINITE ? (fraction ? __builtin_nanf("") : __builtin_inff())
                                : field ? __builtin_ldexpf(fraction + (1 << FRACTION), field - 1 + LEAST - FRACTION)
                                        : __builtin_ldexpf(fraction, LEAST - FRACTION);
        return bits_ & SIGN ? -magnitude : magnitude;
    }

private:
    static constexpr int SIGN = 0x8000, INFINITE = 0x7fff >> FRACTION << FRACTION, LEAST = 2 - (1 << (14 - FRACTION));
    uint16_t bits_;
};

}  // namespace emulation

using half = emulation::Float16<10>;
using bfloat16_t = emulation::Float16<7>;

namespace emulation {

// As the vector unit converts: integers saturate, and NaN becomes 0.
template <typename To, typename From>
To Convert(From x, RoundMode mode) {
    if constexpr (std::is_class_v<To>) {
        return To(double(x), mode);
    } else if constexpr (std::is_same_v<To, float>) {
        return std::is_same_v<From, float> ? float(ToWhole(double(x), mode)) : float(x);
    } else {
        constexpr To most = To(~uint64_t(0) >> (64 - 8 * sizeof(To) + std::is_signed_v<To>));
        constexpr To least = std::is_signed_v<To> ? -most - 1 : 0;
        if constexpr (std::is_integral_v<From>) {
            return x > most ? most : x < least ? least : To(x);
        } else {
            const double whole = ToWhole(double(x), mode);
            return whole != whole ? 0 : whole >= double(most) ? most : whole <= double(least) ? least : To(whole);
        }
    }
}

// What arithmetic on T is done in: halves round once, and integers wrap.
template <typename T>
using Wide = std::conditional_t<std::is_integral_v<T>, int64_t, float>;

}  // namespace emulation
