// Small kernels that try the emulation header and the row helpers. Each takes two tensors and some numbers.
#include "tileweld_reductions.h"

using namespace AscendC;
using tw::Rows;

constexpr int64_t UB_BYTES = 1 << 21;

struct Memory {
    explicit Memory(int64_t bytes) { pipe.InitBuffer(buffer, bytes); }
    TPipe pipe;
    TBuf<TPosition::VECCALC> buffer;
};

extern "C" const char* run(void (*kernel)(GM_ADDR, GM_ADDR, const int64_t*), GM_ADDR x, int64_t x_bytes, GM_ADDR y,
                           int64_t y_bytes, const int64_t* numbers) {
    static emulation::Error failure;
    emulation::Device device(2, UB_BYTES);
    device.Own(x, x_bytes), device.Own(y, y_bytes);
    try {
        device.Launch(2, 0, [&] {
            if (GetBlockIdx() == 0) kernel(x, y, numbers);
        });
        return nullptr;
    } catch (const emulation::Error& error) {
        return (failure = error).message;
    }
}

extern "C" void misuse(GM_ADDR x, GM_ADDR, const int64_t* numbers) {
    Memory memory(UB_BYTES - 4096);
    const auto gm = tw::Global<float>(x);
    const auto t = memory.buffer.Get<float>();
    const auto words = memory.buffer.Get<int32_t>();
    const auto mask = memory.buffer.Get<uint8_t>()[4096];
    const TEventID id = memory.pipe.AllocEventID<HardEvent::V_S>();
    const DataCopyPadExtParams<float> plain{false, 0, 0, 0};
    switch (numbers[0]) {
        case 0: return Abs(t[4], t[4], 8);
        case 1: return Abs(t, t, UB_BYTES / 4);
        case 2: return memory.pipe.InitBuffer(memory.buffer, 4097);
        case 3: return DataCopyPad(t, gm, {4096, 4, 0, 0, 0}, plain);
        case 4: return DataCopyPad(gm, t, {1, 0, 0, 0, 0});
        case 5: return DataCopyPad(t, gm[1], {1, 256, 0, 0, 0}, plain);
        case 6: return DataCopyPad(t, gm, {1, 4, 0, 0, 0}, {true, 9, 0, 0});
        case 7: return Add(t, t, t, 64, 256, {1, 1, 1, 8, 8, 8});
        case 8: return Add(t, t, t, 65, 1, {1, 1, 1, 8, 8, 8});
        case 9: return Compare(mask, t, t, CMPMODE::LT, 8);
        case 10: return Compare(mask, words, words, CMPMODE::LT, 64);
        case 11: return Select(t, mask, t, t, SELMODE::VSEL_TENSOR_TENSOR_MODE, 64);
        case 12: return Cast(t, memory.buffer.Get<half>(), RoundMode::CAST_NONE, 64);
        case 13: return Cast(words[64], t, RoundMode::CAST_NONE, 64);
        case 14: return Brcb(t, t, 1, {1, 8});
        case 15: return SetFlag<HardEvent::S_V>(0);
        case 16: return WaitFlag<HardEvent::V_S>(id);
        case 17: return SetFlag<HardEvent::V_S>(id), SetFlag<HardEvent::V_S>(id);
        case 18: return SetFlag<HardEvent::V_S>(id);
        case 19: return SyncAll();
        case 20: return KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_MIX_AIV_1_0), SyncAll();
        case 21: return Abs(t, t, 8), CreateVecIndex(words, 0, 8);
        case 22: return Gather(t, t[32768], memory.buffer.Get<uint32_t>()[65536], 0, 16384);
    }
}

extern "C" void gaps(GM_ADDR x, GM_ADDR y, const int64_t*) {
    Memory memory(128);
    DataCopyPad(memory.buffer.Get<float>(), tw::Global<float>(x), {2, 12, 8, 1, 0}, {false, 0, 0, 0});
    DataCopyPad(tw::Global<float>(y), memory.buffer.Get<float>(), {1, 128, 0, 0, 0});
}

template <typename T>
static void RoundTrip(GM_ADDR x, GM_ADDR y, int64_t count) {
    Memory memory(UB_BYTES);
    const auto wide = memory.buffer.Get<float>();
    const auto narrow = memory.buffer.Get<T>()[UB_BYTES / 4];
    tw::Load({1, count}, Rows(wide), Rows(tw::Global<float>(x)));
    Cast(narrow, wide, RoundMode::CAST_RINT, count), Cast(wide, narrow, RoundMode::CAST_NONE, count);
    tw::Store({1, count}, Rows(tw::Global<float>(y)), Rows(wide));
}

extern "C" void round_trip(GM_ADDR x, GM_ADDR y, const int64_t* numbers) {
    (numbers[1] ? RoundTrip<half> : RoundTrip<bfloat16_t>)(x, y, numbers[0]);
}

// x less its rows' maxima, then the rows' sums, then the columns' minima.
extern "C" void statistics(GM_ADDR x, GM_ADDR y, const int64_t* numbers) {
    Memory memory(UB_BYTES);
    const int64_t rows = numbers[0], columns = numbers[1], pitch = tw::RoundUp(columns, 8) + 8, part = UB_BYTES / 16;
    const tw::Shape shape{rows, columns};
    const auto all = memory.buffer.Get<float>(), line = all[2 * part], work = all[3 * part];
    const auto tile = Rows(all, pitch), other = Rows(all[part], pitch);
    const auto out = tw::Global<float>(y);
    tw::Load(shape, tile, Rows(tw::Global<float>(x), columns));
    tw::MaxOfRows(shape, line, tile, work), tw::Spread(shape, other, line, work), tw::Sub(shape, other, tile, other);
    tw::Store(shape, Rows(out, columns), other);
    tw::SumOfRows(shape, line, tile, work), tw::Store({1, rows}, Rows(out[rows * columns]), Rows(line));
    tw::MinOfColumns(shape, line, tile, work), tw::Store({1, columns}, Rows(out[rows * columns + rows]), Rows(line));
}

extern "C" void scalars(GM_ADDR x, GM_ADDR y, const int64_t* numbers) {
    using Op = int32_t (*)(int32_t, int32_t);
    const Op ops[] = {tw::Quotient, tw::Remainder, tw::ShiftedLeft, tw::ShiftedRight, tw::Power};
    const auto operands = tw::Global<int32_t>(x);
    for (int64_t i = 0; i < numbers[0]; i++) {
        tw::Global<int32_t>(y).SetValue(i, ops[numbers[1]](operands.GetValue(i), operands.GetValue(numbers[0] + i)));
    }
}
