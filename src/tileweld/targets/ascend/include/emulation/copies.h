// Copies between global memory and the unified buffer.
#pragma once

#include "tensors.h"

namespace AscendC {

struct DataCopyExtParams {
    uint16_t blockCount;
    uint32_t blockLen;              // in bytes
    uint32_t srcStride, dstStride;  // gaps: in bytes in global memory, in blocks in the unified buffer
    uint32_t rsv;
};

template <typename T>
struct DataCopyPadExtParams {
    bool isPad;
    uint8_t leftPadding, rightPadding;  // in elements
    T paddingValue;
};

}  // namespace AscendC

namespace emulation {

inline int64_t WholeBlocks(int64_t bytes) { return (bytes + BLOCK - 1) / BLOCK * BLOCK; }

inline void RequireRows(const char* call, int64_t rows, int64_t length) {
    Require(rows >= 1 && rows <= 4095, call, "blockCount must be from 1 to 4095", rows);
    Require(length >= 1 && length <= 2097151, call, "blockLen must be from 1 to 2097151", length);
}

}  // namespace emulation

namespace AscendC {

// Each row takes whole blocks. What follows its data there is garbage, unless isPad.
template <typename T>
void DataCopyPad(const LocalTensor<T>& dst, const GlobalTensor<T>& src, const DataCopyExtParams& params,
                 const DataCopyPadExtParams<T>& pad) {
    using namespace emulation;
    const char* const call = "DataCopyPad";
    RequireRows(call, params.blockCount, params.blockLen);
    const int64_t length = params.blockLen, left = pad.leftPadding * sizeof(T), right = pad.rightPadding * sizeof(T);
    Require(length % sizeof(T) == 0, call, "blockLen must be whole elements", length);
    Require(left <= BLOCK && right <= BLOCK, call, "padding is at most 32 bytes a side", left > right ? left : right);
    if constexpr (sizeof(T) == 8) Require(pad.paddingValue == 0, call, "a 64-bit type is padded with 0", 1);
    dst.Aligned(call, 1);
    const int64_t taken = WholeBlocks(left + length + right);
    for (int64_t row = 0; row < params.blockCount; row++) {
        uint8_t* const to = dst.Bytes(call, row * (taken + params.dstStride * BLOCK), taken);
        memset(to, POISON, taken);
        for (int64_t at = 0; pad.isPad && at < left + length + right; at += sizeof(T)) {
            memcpy(to + at, &pad.paddingValue, sizeof(T));
        }
        memcpy(to + left, src.Bytes(call, row * (length + params.srcStride), length), length);
    }
}

template <typename T>
void DataCopyPad(const GlobalTensor<T>& dst, const LocalTensor<T>& src, const DataCopyExtParams& params) {
    using namespace emulation;
    const char* const call = "DataCopyPad";
    RequireRows(call, params.blockCount, params.blockLen);
    const int64_t length = params.blockLen;
    Require(length % sizeof(T) == 0, call, "blockLen must be whole elements", length);
    src.Aligned(call, 1);
    for (int64_t row = 0; row < params.blockCount; row++) {
        memcpy(dst.Bytes(call, row * (length + params.dstStride), length),
               src.Bytes(call, row * (WholeBlocks(length) + params.srcStride * BLOCK), length), length);
    }
}

}  // namespace AscendC
