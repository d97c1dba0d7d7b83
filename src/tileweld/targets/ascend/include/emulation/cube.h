// A cube core's calls: copies into L1, L0A and L0B, products of fractals, and copies out of L0C.
#pragma once
#include "numbers.h"
#include "tensors.h"

enum QuantMode_t { NoQuant, F322F16, F322BF16 };

namespace AscendC {

struct DataCopyParams {  // in blocks; to the bias table, in 64 bytes
    uint16_t blockCount, blockLen, srcStride, dstStride;
};

struct Nd2NzParams {  // the source's strides are in elements, and the others in blocks
    uint16_t ndNum = 0, nValue = 0, dValue = 0, srcNdMatrixStride = 0, srcDValue = 0;
    uint16_t dstNzC0Stride = 0, dstNzNStride = 0, dstNzMatrixStride = 0;
};

struct LoadData2DParams {  // in fractals
    uint16_t srcStride = 0, dstGap = 0;
    uint8_t repeatTimes = 0;
};

struct LoadData2dTransposeParams {  // the source's stride is in squares, and the gaps in fractals
    uint16_t srcStride = 0, dstGap = 0, dstFracGap = 0;
    uint8_t repeatTimes = 0;
};

template <typename T>
struct LoadData3DParamsV2 {
    uint8_t padList[4] = {};  // left, right, above, below
    uint16_t l1H = 0, l1W = 0, channelSize = 0, kExtension = 0, mExtension = 0, kStartPt = 0;
    uint8_t strideW = 1, strideH = 1, filterW = 1, filterH = 1, dilationFilterW = 1, dilationFilterH = 1;
    bool enTranspose = false;
};

template <typename T>
struct InitConstValueParams {
    uint16_t repeatTimes, blockNum, dstGap;
    T initValue;
};

struct MmadParams {
    uint16_t m = 0, n = 0, k = 0;
    bool kDirectionAlign = false, cmatrixInitVal = true;
};

struct FixpipeParamsV220 {  // the source's stride is in rows, and the other in elements
    uint16_t nSize = 0, mSize = 0, srcStride = 0;
    uint32_t dstStride = 0;
    QuantMode_t quantPre = NoQuant;
    bool reluEn = false;
};

}  // namespace AscendC

namespace emulation {

using AscendC::TPosition;

constexpr int64_t SIDE = 16, FRACTAL = SIDE * BLOCK;

inline int64_t Up(int64_t count, int64_t each) { return (count + each - 1) / each; }

template <typename T>
T* InL0(const char* call, const AscendC::LocalTensor<T>& tensor, int64_t fractals) {
    return tensor.In(tensor.position == TPosition::B2 ? TPosition::B2 : TPosition::A2, call,
        fractals * FRACTAL / sizeof(T));
}

// Where element (row, k) lies, given the fractals between neighbours along each.
template <typename T>
int64_t InFractals(int64_t row, int64_t k, int64_t row_step, int64_t k_step) {
    constexpr int64_t c0 = BLOCK / sizeof(T);
    return ((row / SIDE * row_step + k / c0 * k_step) * SIDE + row % SIDE) * c0 + k % c0;
}

// With `bias` null, the sums start from zeros or from what they hold.
template <typename Sum, typename T>
void Multiply(const AscendC::LocalTensor<Sum>& dst, const AscendC::LocalTensor<T>& a, const AscendC::LocalTensor<T>& b,
              const Sum* bias, const AscendC::MmadParams& p) {
    static_assert(ONE_OF<T, int8_t> ? ONE_OF<Sum, int32_t> : ONE_OF<T, half, bfloat16_t, float> && ONE_OF<Sum, float>,
                  "Mmad does not take these types");
    constexpr int64_t c0 = BLOCK / sizeof(T);
    Require(p.m <= 4095 && p.n <= 4095 && p.k <= 4095, "Mmad", "m, n and k are at most 4095", p.k);
    Require(dst.Address() % 1024 == 0, "Mmad", "its result must start at a multiple of 1024", dst.Address());
    if (!p.m || !p.n || !p.k) return;
    const bool adds = !bias && !p.cmatrixInitVal;
    Require(!adds || !core->cube_busy, "Mmad", "adding to fewer than 10 fractals needs PipeBarrier<PIPE_M>", p.m);
    core->cube_busy = p.m / SIDE * (p.n / SIDE) < 10;
    const int64_t rows = Up(p.m, SIDE), columns = Up(p.n, SIDE), deep = Up(p.k, c0);
    const int64_t pitch = p.kDirectionAlign && c0 < SIDE ? 2 * Up(p.k, SIDE) : deep;
    const T* const left = a.In(TPosition::A2, "Mmad", ((rows - 1) * pitch + deep) * SIDE * c0);
    const T* const right = b.In(TPosition::B2, "Mmad", deep * columns * SIDE * c0);
    Sum* const sums = dst.In(TPosition::CO1, "Mmad", rows * columns * SIDE * SIDE);
    using Exact = std::conditional_t<std::is_integral_v<Sum>, uint32_t, float>;
    Exact *const wide = new Exact[(p.n + 1) * p.k], *const row = wide + p.n * p.k;
    for (int64_t n = 0; n < p.n; n++) {
        for (int64_t k = 0; k < p.k; k += c0) {
            const T* const block = right + InFractals<T>(n, k, 1, columns);
            for (int64_t i = 0; i < c0 && k + i < p.k; i++) wide[n * p.k + k + i] = Exact(Sum(block[i]));
        }
    }
    for (int64_t m = 0; m < p.m; m++) {
        for (int64_t k = 0; k < p.k; k++) row[k] = Exact(Sum(left[p.m == 1 ? k : InFractals<T>(m, k, pitch, 1)]));
        for (int64_t n = 0; n < p.n; n++) {
            Sum& sum = sums[(n / SIDE * rows * SIDE + m) * SIDE + n % SIDE];
            Exact total = 0;
            for (const Exact *x = row, *y = wide + n * p.k, *end = row + p.k; x < end;) total += *x++ * *y++;
            sum = Sum(total + Exact(bias ? bias[n] : adds ? sum : Sum(0)));
        }
    }
    delete[] wide;
}

}  // namespace emulation

namespace AscendC {

template <typename T>
void DataCopy(const LocalTensor<T>& dst, const GlobalTensor<T>& src, const Nd2NzParams& p) {
    using namespace emulation;
    Require(p.ndNum == 1 && p.nValue <= 16384 && p.srcDValue, "DataCopy", "it takes a matrix of 16384 rows", p.nValue);
    Require(p.dstNzC0Stride >= 1 && p.dstNzC0Stride <= 16384, "DataCopy", "dstNzC0Stride is 1 to 16384",
            p.dstNzC0Stride);
    if (!p.nValue || !p.dValue) return;
    const int64_t length = p.dValue * sizeof(T), blocks = Up(length, BLOCK);
    const int64_t reach = ((blocks - 1) * p.dstNzC0Stride + (p.nValue - 1) * p.dstNzNStride + 1) * BLOCK;
    uint8_t* const to = reinterpret_cast<uint8_t*>(dst.In(TPosition::A1, "DataCopy", reach / sizeof(T)));
    for (int64_t row = 0; row < p.nValue; row++) {
        const uint8_t* const from = src.Bytes("DataCopy", row * p.srcDValue * sizeof(T), length);
        for (int64_t at = 0; at < length; at += BLOCK) {
            void* const block = memset(to + at * p.dstNzC0Stride + row * p.dstNzNStride * BLOCK, 0, BLOCK);
            memcpy(block, from + at, length - at < BLOCK ? length - at : BLOCK);
        }
    }
}

template <typename T>
void DataCopy(const LocalTensor<T>& dst, const GlobalTensor<T>& src, const DataCopyParams& p) {
    using namespace emulation;
    Require(p.blockCount <= 4095, "DataCopy", "blockCount is at most 4095", p.blockCount);
    const int64_t length = p.blockLen * BLOCK, each = length / sizeof(T);
    for (int64_t n = 0; n < p.blockCount; n++) {
        T* const to = dst[n * (each + p.dstStride * BLOCK / sizeof(T))].In(TPosition::A1, "DataCopy", each);
        memcpy(static_cast<void*>(to), src.Bytes("DataCopy", n * (length + p.srcStride * BLOCK), length), length);
    }
}

template <typename T>
void DataCopy(const LocalTensor<T>& dst, const LocalTensor<T>& src, const DataCopyParams& p) {
    static_assert(emulation::ONE_OF<T, float, int32_t>, "the bias table does not take this type");
    emulation::Require(p.blockCount == 1, "DataCopy", "the bias table takes one row", p.blockCount);
    const int64_t count = p.blockLen * emulation::SIDE;
    memcpy(dst.In(TPosition::C2, "DataCopy", count), src.In(TPosition::A1, "DataCopy", count), count * sizeof(T));
}

template <typename T>
void LoadData(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LoadData2DParams& p) {
    using namespace emulation;
    constexpr int64_t each = FRACTAL / sizeof(T);
    for (int64_t n = 0; n < p.repeatTimes; n++) {
        const T* const from = src[n * p.srcStride * each].In(TPosition::A1, "LoadData", each);
        memcpy(static_cast<void*>(InL0("LoadData", dst[n * (1 + p.dstGap) * each], 1)), from, FRACTAL);
    }
}

inline void LoadDataWithTranspose(const LocalTensor<int8_t>& dst, const LocalTensor<int8_t>& src,
                                  const LoadData2dTransposeParams& p) {
    using namespace emulation;
    for (int64_t n = 0; n < p.repeatTimes; n++) {
        const int8_t* const from = src[n * p.srcStride * 2 * FRACTAL].In(TPosition::A1, "LoadData", 2 * FRACTAL);
        int8_t* const to = InL0("LoadData", dst[n * (1 + p.dstGap) * FRACTAL], 2 + p.dstFracGap);
        for (int64_t i = 0; i < 2 * FRACTAL; i++) {
            to[InFractals<int8_t>(i % BLOCK, i / BLOCK, 1 + p.dstFracGap, 0)] = from[i];
        }
    }
}

// Unfolds the windows of an image in NC1HWC0 into rows. L0B always takes their transpose.
template <typename T>
void LoadData(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LoadData3DParamsV2<T>& p) {
    using namespace emulation;
    constexpr int64_t c0 = BLOCK / sizeof(T);
    const char* const call = "LoadData";
    const bool right = dst.position == TPosition::B2, transposes = right || p.enTranspose;
    if (!p.l1H || !p.l1W || !p.channelSize || !p.mExtension || !p.kExtension) return;
    const int64_t down =
        (p.l1H + p.padList[2] + p.padList[3] - (p.filterH - 1) * p.dilationFilterH - 1) / p.strideH + 1;
    const int64_t across =
        (p.l1W + p.padList[0] + p.padList[1] - (p.filterW - 1) * p.dilationFilterW - 1) / p.strideW + 1;
    Require(sizeof(T) > 1 || !transposes, call, "it does not transpose bytes", 0);
    Require(p.l1H <= 32767 && p.l1W <= 32767 && p.strideH <= 63 && p.strideW <= 63, call, "a size is too large", p.l1W);
    Require(p.channelSize % c0 + p.kStartPt % c0 + p.kExtension % c0 == 0, call, "k goes in whole blocks",
            p.kExtension);
    Require(p.kStartPt + p.kExtension <= p.channelSize * p.filterH * p.filterW, call, "k passes the taps",
            p.kExtension);
    Require(p.mExtension == down * across || (p.mExtension < down * across && p.mExtension % SIDE == 0), call,
            "mExtension must be whole fractals of the windows, or all of them", p.mExtension);
    const int64_t rows = Up(p.mExtension, SIDE), sides = Up(p.kExtension, SIDE), deep = rows * SIDE / c0;
    const int64_t fractals = transposes ? sides * deep : rows * p.kExtension / c0;
    T* const to = static_cast<T*>(memset(static_cast<void*>(InL0(call, dst, fractals)), POISON, fractals * FRACTAL));
    for (int64_t k = 0; k < p.kExtension; k += c0) {
        const int64_t column = (p.kStartPt + k) / c0, block = column / (p.filterH * p.filterW);
        for (int64_t m = 0; m < p.mExtension; m++) {
            const int64_t y =
                m / across * p.strideH + column / p.filterW % p.filterH * p.dilationFilterH - p.padList[2];
            const int64_t x = m % across * p.strideW + column % p.filterW * p.dilationFilterW - p.padList[0];
            const T zeros[c0] = {};
            const bool inside = y >= 0 && y < p.l1H && x >= 0 && x < p.l1W;
            const T* const from =
                inside ? src[((block * p.l1H + y) * p.l1W + x) * c0].In(TPosition::A1, call, c0) : zeros;
            T* const start = to + (transposes ? InFractals<T>(k, m, right ? 1 : deep, right ? sides : 1)
                                              : InFractals<T>(m, k, p.kExtension / c0, 1));
            for (int64_t i = 0; i < c0; i++) start[transposes ? i * c0 : i] = from[i];
        }
    }
}

inline void InitConstValue(const LocalTensor<uint16_t>& dst, const InitConstValueParams<uint16_t>& p) {
    emulation::Require(p.repeatTimes == 1, "InitConstValue", "it fills one stretch", p.repeatTimes);
    uint16_t* const to = emulation::InL0("InitConstValue", dst, p.blockNum);
    for (int64_t i = 0; i < p.blockNum * emulation::FRACTAL / 2; i++) to[i] = p.initValue;
}

template <typename Sum, typename T>
void Mmad(const LocalTensor<Sum>& dst, const LocalTensor<T>& a, const LocalTensor<T>& b, const MmadParams& p) {
    emulation::Multiply<Sum>(dst, a, b, nullptr, p);
}

template <typename Sum, typename T>
void Mmad(const LocalTensor<Sum>& dst, const LocalTensor<T>& a, const LocalTensor<T>& b, const LocalTensor<Sum>& bias,
          const MmadParams& p) {
    emulation::Multiply<Sum>(dst, a, b, bias.In(TPosition::C2, "Mmad", p.n), p);
}

// To rows in global memory.
template <typename T, typename Sum>
void Fixpipe(const GlobalTensor<T>& dst, const LocalTensor<Sum>& src, const FixpipeParamsV220& p) {
    using namespace emulation;
    static_assert(ONE_OF<T, Sum> || (ONE_OF<Sum, float> && ONE_OF<T, half, bfloat16_t>), "Fixpipe lacks this cast");
    const QuantMode_t cast = ONE_OF<T, Sum> ? NoQuant : ONE_OF<T, half> ? F322F16 : F322BF16;
    Require(p.quantPre == cast, "Fixpipe", "quantPre must name the cast", p.quantPre);
    Require(p.mSize <= 8192 && p.nSize <= 4095 && p.dstStride, "Fixpipe", "it takes 8192 rows of 4095", p.mSize);
    Require(p.srcStride % SIDE == 0 && p.srcStride >= p.mSize, "Fixpipe", "srcStride is m rounded up to 16",
            p.srcStride);
    if (!p.mSize || !p.nSize) return;
    const Sum* const sums = src.In(TPosition::CO1, "Fixpipe", ((Up(p.nSize, SIDE) - 1) * p.srcStride + p.mSize) * SIDE);
    for (int64_t m = 0; m < p.mSize; m++) {
        uint8_t* const row = dst.Bytes("Fixpipe", m * p.dstStride * sizeof(T), p.nSize * sizeof(T));
        for (int64_t n = 0; n < p.nSize; n++) {
            const Sum sum = sums[(n / SIDE * p.srcStride + m) * SIDE + n % SIDE];
            const T value = T(p.reluEn && sum < 0 ? Sum(0) : sum);
            memcpy(row + n * sizeof(T), &value, sizeof(T));
        }
    }
}

}  // namespace AscendC
