// Broadcasts and reductions on a block of rows. Each ends with a barrier, so the next may use the same workspace.
#pragma once

#include "tileweld_rows.h"

namespace tw {

// Fills row r with src[r]. The workspace takes a block for each row, in eights.
template <typename T>
__aicore__ inline void Spread(Shape shape, const Local<T>& dst, const LocalTensor<T>& src, const LocalTensor<T>& work) {
    using I = typename Integer<sizeof(T)>::Type;
    constexpr int64_t per_block = BLOCK / sizeof(T), lanes = 8 * per_block, most = 240 * 8;
    if (shape.rows <= 0 || shape.columns <= 0) return;
    for (int64_t row = 0; row < shape.rows; row += most) {
        AscendC::Brcb(work[row * per_block], src[row], uint8_t((tw_least(shape.rows - row, most) + 7) / 8), {1, 8});
    }
    AscendC::PipeBarrier<PIPE_V>();
    const Local<I> to = Rows(dst.start.template ReinterpretCast<I>(), dst.pitch);
    const Local<I> blocks = Rows(work.template ReinterpretCast<I>(), per_block);
    const bool down = Blocks(dst) <= MOST_STRIDE;  // repeats go down the rows, else along one
    const AscendC::UnaryRepeatParams strides{1, 0, uint8_t(down ? Blocks(dst) : 8), uint8_t(down)};
    for (int64_t row = 0; row < shape.rows; row += down ? MOST_REPEATS : 1) {
        for (int64_t column = 0, repeats; column < shape.columns; column += down ? lanes : repeats * lanes) {
            const int64_t left = shape.columns - column;
            repeats = tw_least(down ? shape.rows - row : tw_most(left / lanes, 1), MOST_REPEATS);
            AscendC::Adds(At(to, row, column), At(blocks, row), I(0), uint64_t(tw_least(left, lanes)), uint8_t(repeats),
                          strides);
        }
    }
    AscendC::PipeBarrier<PIPE_V>();
}

// Both halve the source again and again in the workspace, so a sum's error grows with the logarithm of its length.
// NameOfRows leaves one result for each row, side by side. NameOfColumns leaves one row.
#define TW_REDUCTION(Name, Combine, ...)                                                                           \
    __aicore__ inline void Name##OfRows(Shape shape, const LocalTensor<float>& dst, Local<float> src,              \
                                        const LocalTensor<float>& work) {                                          \
        constexpr int64_t lanes = 64, per_block = 8, most = 248;                                                   \
        if (shape.rows <= 0 || shape.columns <= 0) return;                                                         \
        for (bool first = true; shape.columns > lanes; first = false) {                                            \
            const int64_t kept = RoundUp((shape.columns + 1) / 2, per_block);                                      \
            const Local<float> low = first ? Rows(work, kept) : src, high = Rows(src.start[kept], src.pitch);      \
            if (first) Move({shape.rows, kept}, low, src), AscendC::PipeBarrier<PIPE_V>();                         \
            Combine({shape.rows, shape.columns - kept}, low, low, high);                                           \
            AscendC::PipeBarrier<PIPE_V>();                                                                        \
            src = low, shape.columns = kept;                                                                       \
        }                                                                                                          \
        for (int64_t row = 0; row < shape.rows; row += most) {                                                     \
            const int32_t mask = int32_t(shape.columns), repeats = int32_t(tw_least(shape.rows - row, most));      \
            AscendC::WholeReduce##Name(dst[row], At(src, row), mask, repeats, 1, 1, __VA_ARGS__);                  \
        }                                                                                                          \
        AscendC::PipeBarrier<PIPE_V>();                                                                            \
    }                                                                                                              \
    __aicore__ inline void Name##OfColumns(Shape shape, const LocalTensor<float>& dst, Local<float> src,           \
                                           const LocalTensor<float>& work) {                                       \
        if (shape.rows <= 0 || shape.columns <= 0) return;                                                         \
        for (bool first = true; shape.rows > 1; first = false) {                                                   \
            const int64_t kept = (shape.rows + 1) / 2;                                                             \
            const Local<float> low = Rows(work, RoundUp(shape.columns, 8)), high = Rows(At(src, kept), src.pitch); \
            if (first) Move({kept, shape.columns}, low, src), AscendC::PipeBarrier<PIPE_V>();                      \
            Combine({shape.rows - kept, shape.columns}, low, low, high);                                           \
            AscendC::PipeBarrier<PIPE_V>();                                                                        \
            src = low, shape.rows = kept;                                                                          \
        }                                                                                                          \
        Move(shape, Rows(dst), src);                                                                               \
        AscendC::PipeBarrier<PIPE_V>();                                                                            \
    }
TW_REDUCTION(Sum, Add, int32_t(Blocks(src)))
TW_REDUCTION(Max, Max, int32_t(Blocks(src)), AscendC::ReduceOrder::ORDER_ONLY_VALUE)
TW_REDUCTION(Min, Min, int32_t(Blocks(src)), AscendC::ReduceOrder::ORDER_ONLY_VALUE)
#undef TW_REDUCTION

}  // namespace tw
