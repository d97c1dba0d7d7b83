// Ascend C calls on a cube core, for matrices of any shape that fit its memories.
// A matrix in L1 or L0C is in blocks of columns, and its pitch counts the rows from one block to the next.
#pragma once
#include "tileweld_rows.h"

namespace tw {

constexpr int64_t SIDE = 16, MOST_UINT16 = 65535;

// Rows in global memory, along two axes.
struct Pixels {
    int64_t height, width, columns, down, across;  // the last two are steps, in elements
};

__aicore__ inline Pixels Joined(Pixels x) {
    if (x.width == 1) return {1, x.height, x.columns, 0, x.height == 1 ? x.columns : x.down};
    return x.down == x.width * x.across ? Pixels{1, x.height * x.width, x.columns, 0, x.across} : x;
}

template <typename T>
__aicore__ inline void Fetch(Pixels x, const Local<T>& dst, const GlobalTensor<T>& src) {
    if (x.width <= 0 || x.columns <= 0) return;
    x = Joined(x);
    const bool whole = x.across >= 1 && x.across <= MOST_UINT16;
    AscendC::Nd2NzParams copy;
    copy.ndNum = 1, copy.nValue = uint16_t(whole ? x.width : 1), copy.dValue = uint16_t(x.columns);
    copy.srcDValue = uint16_t(whole ? x.across : x.columns), copy.srcNdMatrixStride = 0;
    copy.dstNzC0Stride = uint16_t(dst.pitch), copy.dstNzNStride = 1, copy.dstNzMatrixStride = 0;
    for (int64_t y = 0; y < x.height; y++) {
        for (int64_t row = 0; row < x.width; row += copy.nValue) {
            const int64_t at = (y * x.width + row) * (BLOCK / int64_t(sizeof(T)));
            AscendC::DataCopy(dst.start[at], src[y * x.down + row * x.across], copy);
        }
    }
}

// From FRACTAL_NZ. The shape counts blocks of columns, and their rows.
template <typename T>
__aicore__ inline void FetchBlocks(Shape shape, const Local<T>& dst, const Pitched<GlobalTensor<T>>& src) {
    constexpr int64_t per_block = BLOCK / sizeof(T);
    const int64_t gap = src.pitch - shape.columns, most = gap > MOST_UINT16 ? 1 : shape.rows;
    const AscendC::DataCopyParams copy{uint16_t(most), uint16_t(shape.columns), uint16_t(most > 1 ? gap : 0),
                                       uint16_t(dst.pitch - shape.columns)};
    for (int64_t n = 0; n < shape.rows; n += most) {
        AscendC::DataCopy(dst.start[n * dst.pitch * per_block], src.start[n * src.pitch * per_block], copy);
    }
}

struct Windows {
    int64_t blocks, height, width, taps_down, taps_across, step_down, step_across, dilation_down, dilation_across;
    int64_t above, below, left, right, start;
};

template <typename T>
__aicore__ inline void Unfold(Shape shape, const LocalTensor<T>& dst, const LocalTensor<T>& src, const Windows& w,
                              bool transposed) {
    constexpr int64_t per_block = BLOCK / sizeof(T);
    AscendC::LoadData3DParamsV2<T> load;
    load.padList[0] = uint8_t(w.left), load.padList[1] = uint8_t(w.right);
    load.padList[2] = uint8_t(w.above), load.padList[3] = uint8_t(w.below);
    load.l1H = uint16_t(w.height), load.l1W = uint16_t(w.width), load.channelSize = uint16_t(w.blocks * per_block);
    load.mExtension = uint16_t(shape.rows), load.kExtension = uint16_t(RoundUp(shape.columns, per_block));
    load.kStartPt = uint16_t(w.start), load.enTranspose = transposed;
    load.filterH = uint8_t(w.taps_down), load.filterW = uint8_t(w.taps_across);
    load.strideH = uint8_t(w.step_down), load.strideW = uint8_t(w.step_across);
    load.dilationFilterH = uint8_t(w.dilation_down), load.dilationFilterW = uint8_t(w.dilation_across);
    AscendC::LoadData(dst, src, load);
}

// These take a matrix's side and its depth along k.
template <typename T>
__aicore__ inline void FeedLeft(Shape shape, const LocalTensor<T>& dst, const Local<T>& src, const Windows& windows) {
    Unfold(shape, dst, src.start, windows, false);
}

template <typename T>
__aicore__ inline void FeedTransposed(Shape shape, const LocalTensor<T>& dst, const Local<T>& src) {
    constexpr int64_t per_block = BLOCK / sizeof(T);
    if constexpr (sizeof(T) == 1) {  // in squares of two fractals
        const int64_t squares = (shape.rows + BLOCK - 1) / BLOCK;
        AscendC::LoadData2dTransposeParams load;
        load.repeatTimes = uint8_t(squares), load.srcStride = uint16_t(src.pitch / BLOCK), load.dstGap = 1;
        for (int64_t k = 0; k < shape.columns; k += BLOCK) {
            AscendC::LoadDataWithTranspose(dst[k * squares * BLOCK], src.start[k * BLOCK], load);
        }
    } else {
        const int64_t side = RoundUp(shape.rows, SIDE);
        const Windows plain{side / per_block, 1, src.pitch, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0, 0};
        Unfold({RoundUp(shape.columns, SIDE), side}, dst, src.start, plain, true);
    }
}

// Its shape counts fractals.
template <typename T>
__aicore__ inline void FeedRight(Shape shape, const LocalTensor<T>& dst, const Local<T>& src) {
    constexpr int64_t per_block = BLOCK / sizeof(T);
    AscendC::LoadData2DParams load;
    load.repeatTimes = uint8_t(shape.rows), load.srcStride = 1;
    for (int64_t k = 0; k < shape.columns; k++) {
        AscendC::LoadData(dst[k * shape.rows * SIDE * per_block], src.start[k * src.pitch * per_block], load);
    }
}

template <typename T>
__aicore__ inline void Clear(const LocalTensor<T>& dst, int64_t fractals) {
    const AscendC::InitConstValueParams<uint16_t> fill{1, uint16_t(fractals), 0, 0};
    AscendC::InitConstValue(dst.template ReinterpretCast<uint16_t>(), fill);
}

template <typename T>
__aicore__ inline void FeedBias(const LocalTensor<T>& dst, const LocalTensor<T>& src, int64_t count) {
    AscendC::DataCopy(dst, src, AscendC::DataCopyParams{1, uint16_t((count + SIDE - 1) / SIDE), 0, 0});
}

struct Sides {
    int64_t m, k, n;
};

template <typename Sum, typename T, typename... Bias>
__aicore__ inline void Mmad(Sides sides, bool first, bool aligned, const LocalTensor<Sum>& dst, const LocalTensor<T>& a,
                            const LocalTensor<T>& b, const Bias&... bias) {
    AscendC::MmadParams product;
    product.m = uint16_t(sides.m), product.k = uint16_t(sides.k), product.n = uint16_t(sides.n);
    product.cmatrixInitVal = first && sizeof...(bias) == 0, product.kDirectionAlign = aligned;
    if (first) return AscendC::Mmad(dst, a, b, bias..., product);
    AscendC::Mmad(dst, a, b, product);
}

template <typename T, typename Sum>
__aicore__ inline void Fixpipe(Pixels x, const GlobalTensor<T>& dst, const Local<Sum>& src, bool relu) {
    x = Joined(x);
    const bool whole = x.across <= MOST_GAP;
    AscendC::FixpipeParamsV220 copy;
    copy.nSize = uint16_t(x.columns), copy.mSize = uint16_t(whole ? x.width : 1), copy.reluEn = relu;
    copy.srcStride = uint16_t(src.pitch), copy.dstStride = uint32_t(whole ? x.across : x.columns);
    copy.quantPre = SAME<T, Sum> ? QuantMode_t::NoQuant : SAME<T, half> ? QuantMode_t::F322F16 : QuantMode_t::F322BF16;
    for (int64_t y = 0; y < x.height; y++) {
        for (int64_t row = 0; row < x.width; row += copy.mSize) {
            AscendC::Fixpipe(dst[y * x.down + row * x.across], src.start[(y * x.width + row) * SIDE], copy);
        }
    }
}

}  // namespace tw
