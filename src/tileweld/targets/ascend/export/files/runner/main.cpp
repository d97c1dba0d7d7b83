// The command that runs an export on .npy files.
#include <filesystem>
#include <iostream>

#include "model.h"

using namespace runner;

// Floats may differ by a relative L2 error. NaNs, infinities and integers may not.
static bool Agrees(const Array& got, const Array& wanted) {
    if (got.shape != wanted.shape) return std::cout << Text(got.shape) << " is not " << Text(wanted.shape), false;
    long double error = 0, norm = 0;
    for (int64_t n = 0; n < Count(got.shape); n++) {
        const long double a = got[n], b = wanted[n];
        if (std::isfinite(b)) norm += b * b;
        if (a != b && !(std::isnan(a) && std::isnan(b))) error += (a - b) * (a - b);
    }
    const double allowed = !got.IsFloat() ? 0 : Width(got.dtype) == 2 ? 2e-2 : 1e-3;
    const double found = error ? std::sqrt(error / norm) : 0;
    std::cout << "relative error " << found << ", at most " << allowed << " allowed";
    return found <= allowed;
}

int main(int count, char** words) try {
    const bool checks = count == 4 && !strcmp(words[1], "--check");
    if (count != 3 + checks) {
        std::cerr << "usage: run [--check] EXPORT FOLDER\nReads FOLDER/input0.npy and so on, and writes "
                     "FOLDER/output0.npy and so on, or checks them.\nASCEND_DEVICE_ID chooses the device.\n";
        return 2;
    }
    const char* const device = getenv("ASCEND_DEVICE_ID");
    const auto libraries = std::filesystem::read_symlink("/proc/self/exe").parent_path();
    Model model(words[1 + checks], libraries, device ? atoi(device) : 0);
    const auto path = [&](const char* stem, size_t n) {
        return words[2 + checks] + (stem + std::to_string(n)) + ".npy";
    };
    std::vector<Array> inputs;
    for (const Json& x : model.plan["inputs"]) {
        inputs.push_back(ReadNpy(path("/input", inputs.size()), x["dtype"].text));
    }
    const std::vector<Array> outputs = model.Run(inputs);
    bool passes = true;
    for (size_t n = 0; n < outputs.size(); n++) {
        if (checks) {
            const Array wanted = ReadNpy(path("/output", n), outputs[n].dtype);
            std::cout << model.plan["outputs"].items[n]["name"].text << ": ";
            passes &= Agrees(outputs[n], wanted), std::cout << "\n";
        } else {
            WriteNpy(path("/output", n), outputs[n]);
        }
    }
#ifdef TILEWELD_EMULATION
    if (checks) std::cout << "This was the emulation, not a device.\n";
#endif
    if (checks) std::cout << (passes ? "passed\n" : "FAILED\n");
    return !passes;
} catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << "\n";
    return 1;
}
