// Ascend C calls on a block of rows, of any shape. Each takes the shape first, and does nothing if that is empty.
// They cut the work up to fit the calls' limits: 4095 rows a copy, 255 repeats of 256 bytes, strides of 255 blocks.
#pragma once

#include "tileweld_scalars.h"

namespace tw {

using AscendC::GlobalTensor;
using AscendC::LocalTensor;

constexpr int64_t BLOCK = 32, REPEAT = 256, MOST_REPEATS = 255, MOST_STRIDE = 255;
constexpr int64_t MOST_COPIED_ROWS = 4095, MOST_COPIED_BYTES = 1 << 20, MOST_GAP = 0xffffffff;

struct Shape {
    int64_t rows, columns;
};

template <typename Tensor>
struct Pitched {
    Tensor start;
    int64_t pitch;  // elements from row to row; 0 repeats one row
};
template <typename T>
using Local = Pitched<LocalTensor<T>>;

template <typename Tensor>
__aicore__ inline Pitched<Tensor> Rows(const Tensor& start, int64_t pitch = 0) {
    return {start, pitch};
}

__aicore__ inline int64_t RoundUp(int64_t a, int64_t multiple) { return (a + multiple - 1) / multiple * multiple; }

// Operands are rows or scalars.
template <typename Tensor>
__aicore__ inline Tensor At(const Pitched<Tensor>& x, int64_t row, int64_t column = 0) {
    return x.start[row * x.pitch + column];
}
template <typename T>
__aicore__ inline T At(T scalar, int64_t, int64_t = 0) {
    return scalar;
}
template <typename T>
__aicore__ inline int64_t Blocks(const Local<T>& x) {
    return x.pitch * int64_t(sizeof(T)) / BLOCK;
}
template <typename T>
__aicore__ inline int64_t Blocks(T) {
    return 0;
}
template <typename T>
__aicore__ inline bool Dense(const Local<T>& x, Shape shape) {
    return x.pitch == shape.columns;
}
template <typename T>
__aicore__ inline bool Dense(T, Shape) {
    return true;
}

// Joins the rows into one if nothing lies between them.
template <typename... Operands>
__aicore__ inline Shape Joined(Shape shape, const Operands&... operands) {
    if (shape.rows <= 0 || shape.columns <= 0) return {0, 0};
    return (Dense(operands, shape) && ...) ? Shape{1, shape.rows * shape.columns} : shape;
}

// Copies ------------------------------------------------------------------------------------------------------------

// How many rows one copy can take. It cannot step back, as rows that overlap would need.
template <typename T>
__aicore__ inline int64_t RowsInCopy(const Pitched<GlobalTensor<T>>& gm, const Local<T>& ub, int64_t columns,
                                     int64_t taken) {
    const int64_t gap = (gm.pitch - columns) * int64_t(sizeof(T));
    return gap < 0 || gap > MOST_GAP || ub.pitch < taken ? 1 : MOST_COPIED_ROWS;
}

// With `padded`, each row starts `left` elements into a block, and zeros fill the rest of its first and last blocks.
template <typename T>
__aicore__ inline void LoadRows(Shape shape, const Local<T>& dst, const Pitched<GlobalTensor<T>>& src, bool padded,
                                int64_t left) {
    constexpr int64_t size = sizeof(T), per_block = BLOCK / size;
    for (int64_t column = 0, n; column < shape.columns; column += n) {
        const int64_t before = column ? 0 : left;
        n = tw_least(shape.columns - column, MOST_COPIED_BYTES / size - before);
        const int64_t taken = RoundUp(before + n, per_block), most = RowsInCopy(src, dst, n, taken);
        const int64_t after = padded ? taken - before - n : 0;
        const AscendC::DataCopyPadExtParams<T> pad{padded, uint8_t(before), uint8_t(after), T()};
        for (int64_t row = 0; row < shape.rows; row += most) {
            const AscendC::DataCopyExtParams copy{uint16_t(tw_least(shape.rows - row, most)), uint32_t(n * size),
                                                  uint32_t(most > 1 ? (src.pitch - n) * size : 0),
                                                  uint32_t(most > 1 ? (dst.pitch - taken) / per_block : 0), 0};
            AscendC::DataCopyPad(At(dst, row, left + column - before), At(src, row, column), copy, pad);
        }
    }
}

template <typename T>
__aicore__ inline void Load(Shape shape, const Local<T>& dst, const Pitched<GlobalTensor<T>>& src) {
    LoadRows(shape, dst, src, false, 0);
}

// Puts the rows `offset` elements into `dst`, which need not be whole blocks.
template <typename T>
__aicore__ inline void LoadPadded(Shape shape, const Local<T>& dst, int64_t offset,
                                  const Pitched<GlobalTensor<T>>& src) {
    const int64_t left = offset % (BLOCK / int64_t(sizeof(T)));
    LoadRows(shape, Rows(dst.start[offset - left], dst.pitch), src, true, left);
}

template <typename T>
__aicore__ inline void Store(Shape shape, const Pitched<GlobalTensor<T>>& dst, const Local<T>& src) {
    constexpr int64_t size = sizeof(T), per_block = BLOCK / size;
    for (int64_t column = 0; column < shape.columns; column += MOST_COPIED_BYTES / size) {
        const int64_t n = tw_least(shape.columns - column, MOST_COPIED_BYTES / size);
        const int64_t taken = RoundUp(n, per_block), most = RowsInCopy(dst, src, n, taken);
        for (int64_t row = 0; row < shape.rows; row += most) {
            const AscendC::DataCopyExtParams copy{uint16_t(tw_least(shape.rows - row, most)), uint32_t(n * size),
                                                  uint32_t(most > 1 ? (src.pitch - taken) / per_block : 0),
                                                  uint32_t(most > 1 ? (dst.pitch - n) * size : 0), 0};
            AscendC::DataCopyPad(At(dst, row, column), At(src, row, column), copy);
        }
    }
}

// Elementwise calls -------------------------------------------------------------------------------------------------

template <typename T, typename... Scalar>
__aicore__ inline AscendC::UnaryRepeatParams Strides(const Local<T>& dst, const Local<T>& a, Scalar...) {
    return {1, 1, uint8_t(Blocks(dst)), uint8_t(Blocks(a))};
}
template <typename T>
__aicore__ inline AscendC::BinaryRepeatParams Strides(const Local<T>& dst, const Local<T>& a, const Local<T>& b) {
    return {1, 1, 1, uint8_t(Blocks(dst)), uint8_t(Blocks(a)), uint8_t(Blocks(b))};
}

// A call for each row, or one for each 256 bytes of columns with a repeat for each row: whichever are fewer.
#define TW_ELEMENTWISE(Name)                                                                                       \
    template <typename T, typename... Operands>                                                                    \
    __aicore__ inline void Name(Shape shape, const Local<T>& dst, const Operands&... operands) {                   \
        constexpr int64_t lanes = REPEAT / sizeof(T);                                                              \
        shape = Joined(shape, dst, operands...);                                                                   \
        if ((shape.rows - 1) * lanes < shape.columns || Blocks(dst) > MOST_STRIDE ||                               \
            ((Blocks(operands) > MOST_STRIDE) || ...)) {                                                           \
            for (int64_t row = 0; row < shape.rows; row++) {                                                       \
                AscendC::Name(At(dst, row), At(operands, row)..., int32_t(shape.columns));                         \
            }                                                                                                      \
            return;                                                                                                \
        }                                                                                                          \
        for (int64_t row = 0; row < shape.rows; row += MOST_REPEATS) {                                             \
            for (int64_t column = 0; column < shape.columns; column += lanes) {                                    \
                AscendC::Name(At(dst, row, column), At(operands, row, column)...,                                  \
                              uint64_t(tw_least(shape.columns - column, lanes)),                                   \
                              uint8_t(tw_least(shape.rows - row, MOST_REPEATS)), Strides(dst, operands...));       \
            }                                                                                                      \
        }                                                                                                          \
    }
TW_ELEMENTWISE(Abs) TW_ELEMENTWISE(Exp) TW_ELEMENTWISE(Ln) TW_ELEMENTWISE(Sqrt) TW_ELEMENTWISE(Not)
TW_ELEMENTWISE(Add) TW_ELEMENTWISE(Sub) TW_ELEMENTWISE(Mul) TW_ELEMENTWISE(Div) TW_ELEMENTWISE(Max) TW_ELEMENTWISE(Min)
TW_ELEMENTWISE(And) TW_ELEMENTWISE(Or)
TW_ELEMENTWISE(Adds) TW_ELEMENTWISE(Muls) TW_ELEMENTWISE(Maxs) TW_ELEMENTWISE(Mins)
#undef TW_ELEMENTWISE

template <int BYTES>
struct Integer {
    using Type = int32_t;
};
template <>
struct Integer<2> {
    using Type = int16_t;
};

// Adding an integer 0 keeps every bit, where a float's would change -0 and NaN.
template <typename T>
__aicore__ inline void Move(Shape shape, const Local<T>& dst, const Local<T>& src) {
    using I = typename Integer<sizeof(T)>::Type;
    Adds(shape, Rows(dst.start.template ReinterpretCast<I>(), dst.pitch),
         Rows(src.start.template ReinterpretCast<I>(), src.pitch), I(0));
}

template <typename T>
__aicore__ inline void Duplicate(Shape shape, const Local<T>& dst, T value) {
    shape = Joined(shape, dst);
    for (int64_t row = 0; row < shape.rows; row++) AscendC::Duplicate(At(dst, row), value, int32_t(shape.columns));
}

template <typename To, typename From>
__aicore__ inline void Cast(Shape shape, const Local<To>& dst, const Local<From>& src, AscendC::RoundMode mode) {
    shape = Joined(shape, dst, src);
    for (int64_t row = 0; row < shape.rows; row++) {
        AscendC::Cast(At(dst, row), At(src, row), mode, uint32_t(shape.columns));
    }
}

// A mask's pitch is in bytes. Rows are compared up to a multiple of 256 bytes, so this reads past their ends.
#define TW_COMPARISON(Name)                                                                                        \
    template <typename T, typename Second>                                                                         \
    __aicore__ inline void Name(Shape shape, const Local<uint8_t>& mask, const Local<T>& a, const Second& b,       \
                                AscendC::CMPMODE mode) {                                                           \
        const uint32_t count = uint32_t(RoundUp(shape.columns, REPEAT / sizeof(T)));                               \
        for (int64_t row = 0; row < shape.rows && shape.columns > 0; row++) {                                      \
            AscendC::Name(At(mask, row), At(a, row), At(b, row), mode, count);                                     \
        }                                                                                                          \
    }
TW_COMPARISON(Compare) TW_COMPARISON(CompareScalar)
#undef TW_COMPARISON

template <typename T, typename Second>
__aicore__ inline void Select(Shape shape, const Local<T>& dst, const Local<uint8_t>& mask, const Local<T>& a,
                              const Second& b, AscendC::SELMODE mode) {
    for (int64_t row = 0; row < shape.rows && shape.columns > 0; row++) {
        AscendC::Select(At(dst, row), At(mask, row), At(a, row), At(b, row), mode, uint32_t(shape.columns));
    }
}

template <typename T>
__aicore__ inline void Gather(Shape shape, const Local<T>& dst, const LocalTensor<T>& table,
                              const Local<uint32_t>& offsets) {
    shape = Joined(shape, dst, offsets);
    constexpr int64_t most = 254 * REPEAT / sizeof(uint32_t);  // the call keeps its repeats in a byte
    for (int64_t row = 0; row < shape.rows; row++) {
        for (int64_t column = 0; column < shape.columns; column += most) {
            const uint32_t count = uint32_t(tw_least(shape.columns - column, most));
            AscendC::Gather(At(dst, row, column), table, At(offsets, row, column), 0, count);
        }
    }
}

}  // namespace tw
