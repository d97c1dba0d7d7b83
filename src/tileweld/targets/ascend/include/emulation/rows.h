// Vector calls that fill, spread, reduce and gather.
#pragma once

#include "elementwise.h"

namespace AscendC {

struct BrcbRepeatParams {
    uint16_t dstBlkStride, dstRepStride;
};

enum class ReduceOrder { ORDER_ONLY_VALUE = 2 };

}  // namespace AscendC

namespace emulation {

template <typename T>
constexpr bool IS_WORD = sizeof(T) == 2 || sizeof(T) == 4;

// Neighbours first, as a tree.
template <typename T>
void ReduceRepeats(const char* call, T (*combine)(Wide<T>, Wide<T>), const LocalTensor<T>& dst,
                   const LocalTensor<T>& src, int64_t mask, int64_t repeats, int64_t dst_stride, int64_t block_stride,
                   int64_t repeat_stride) {
    static_assert(ONE_OF<T, half, float>, "WholeReduce does not take this type");
    const Repeats<T> from(call, src, mask, repeats, block_stride, repeat_stride);
    T* const to = dst.Aligned(call, (repeats - 1) * dst_stride + 1);
    for (int64_t r = 0; r < repeats; r++) {
        T lanes[REPEAT / sizeof(T)];
        for (int64_t i = 0; i < mask; i++) lanes[i] = from(r, i);
        for (int64_t step = 1; step < mask; step *= 2) {
            for (int64_t i = 0; i + step < mask; i += 2 * step) lanes[i] = combine(lanes[i], lanes[i + step]);
        }
        to[r * dst_stride] = lanes[0];
    }
}

}  // namespace emulation

namespace AscendC {

template <typename T>
void Duplicate(const LocalTensor<T>& dst, T scalar, int32_t count) {
    static_assert(emulation::IS_WORD<T>, "Duplicate does not take this type");
    T* const to = dst.Aligned("Duplicate", count);
    for (int64_t i = 0; i < count; i++) to[i] = scalar;
}

inline void CreateVecIndex(const LocalTensor<int32_t>& dst, int32_t first, uint32_t count) {
    emulation::Require(!emulation::core->vector_busy, "CreateVecIndex",
                       "the scalar pipe writes its first block, so must wait for V_S first", 0);
    int32_t* const to = dst.Aligned("CreateVecIndex", count);
    for (uint32_t i = 0; i < count; i++) to[i] = first + i;
}

// A repeat takes 8 values, and fills a block with each.
template <typename T>
void Brcb(const LocalTensor<T>& dst, const LocalTensor<T>& src, int64_t repeats, const BrcbRepeatParams& p) {
    using namespace emulation;
    static_assert(IS_WORD<T>, "Brcb does not take this type");
    constexpr int64_t lanes = REPEAT / sizeof(T);
    const Repeats<T> to("Brcb", dst, lanes, repeats, p.dstBlkStride, p.dstRepStride);
    const T* const from = src.Aligned("Brcb", 8 * repeats);
    RequireApart("Brcb", &to(0, 0), (&to(repeats - 1, lanes - 1) + 1 - &to(0, 0)) * sizeof(T), from,
                 8 * repeats * sizeof(T));
    for (int64_t r = 0; r < repeats; r++) {
        for (int64_t i = 0; i < lanes; i++) to(r, i) = from[8 * r + 8 * i / lanes];
    }
}

template <typename T>
void WholeReduceSum(const LocalTensor<T>& dst, const LocalTensor<T>& src, int32_t mask, int32_t repeats,
                    int32_t dstRepStride, int32_t srcBlkStride, int32_t srcRepStride) {
    emulation::ReduceRepeats("WholeReduceSum", AddElement<T>, dst, src, mask, repeats, dstRepStride, srcBlkStride,
                             srcRepStride);
}

template <typename T>
void WholeReduceMax(const LocalTensor<T>& dst, const LocalTensor<T>& src, int32_t mask, int32_t repeats,
                    int32_t dstRepStride, int32_t srcBlkStride, int32_t srcRepStride, ReduceOrder) {
    emulation::ReduceRepeats("WholeReduceMax", MaxElement<T>, dst, src, mask, repeats, dstRepStride, srcBlkStride,
                             srcRepStride);
}

template <typename T>
void WholeReduceMin(const LocalTensor<T>& dst, const LocalTensor<T>& src, int32_t mask, int32_t repeats,
                    int32_t dstRepStride, int32_t srcBlkStride, int32_t srcRepStride, ReduceOrder) {
    emulation::ReduceRepeats("WholeReduceMin", MinElement<T>, dst, src, mask, repeats, dstRepStride, srcBlkStride,
                             srcRepStride);
}

// The offsets and the base are in bytes.
template <typename T>
void Gather(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<uint32_t>& offsets, uint32_t base,
            uint32_t count) {
    static_assert(emulation::IS_WORD<T>, "Gather does not take this type");
    emulation::Require(count * sizeof(T) / emulation::REPEAT <= 255, "Gather", "its repeats wrap at 256", count);
    T* const to = dst.Aligned("Gather", count);
    const uint32_t* const bytes = offsets.Aligned("Gather", count);
    src.Aligned("Gather", 1);
    for (uint32_t i = 0; i < count; i++) {
        const int64_t at = int64_t(base) + bytes[i];
        emulation::Require(at % sizeof(T) == 0, "Gather", "an offset must be whole elements", at);
        memcpy(&to[i], src.Bytes("Gather", at, sizeof(T)), sizeof(T));
    }
}

}  // namespace AscendC
