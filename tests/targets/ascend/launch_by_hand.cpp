// Emulates y = Abs(x) from an export, with no runner.
#include <vector>
#include "device/k0_abs_op_kernel.cpp"

extern "C" int64_t AutofuseTiling(uint32_t, AutofuseTilingData*, uint64_t*, uint32_t*, uint32_t, uint32_t);

int main() {
    std::vector<float> x(100000, -2), y(x.size());
    AutofuseTilingData tiling;
    uint64_t bytes;
    uint32_t blocks;
    if (AutofuseTiling(x.size(), &tiling, &bytes, &blocks, 48, 196608)) return 1;
    std::vector<uint8_t> workspace(bytes);

    emulation::Device device(48, 196608);
    device.Own(x.data(), 4 * x.size()), device.Own(y.data(), 4 * y.size()), device.Own(workspace.data(), bytes);
    device.Launch(blocks, tiling.get_tiling_key(), [&] {
        k0_abs((uint8_t*)x.data(), (uint8_t*)y.data(), workspace.data() + (16 << 20), (uint8_t*)&tiling);
    });
    return y.back() != 2;
}
