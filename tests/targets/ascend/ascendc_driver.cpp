// Launches the kernel that the macro KERNEL names, whose source comes first by way of -include.
#include <utility>

template <typename... Addresses, size_t... N>
static void Call(void (*kernel)(Addresses...), uint8_t** arguments, std::index_sequence<N...>) {
    kernel(arguments[N]...);
}

template <typename... Addresses>
static void Launch(void (*kernel)(Addresses...), uint8_t** arguments, const int64_t* bytes, int count, int blocks) {
    emulation::Require(count == sizeof...(Addresses), "Launch", "the plan lists another number of arguments", count);
    const auto& tiling = *reinterpret_cast<const AutofuseTilingData*>(arguments[count - 1]);
    emulation::Device device(tiling.get_corenum(), tiling.get_ub_size());
    for (int n = 0; n < count - 1; n++) device.Own(arguments[n], bytes[n]);
    arguments[count - 2] += 16 << 20;  // as an operator project's wrapper passes the workspace
    device.Launch(blocks, tiling.get_tiling_key(),
                  [&] { Call(kernel, arguments, std::index_sequence_for<Addresses...>()); });
}

// The last argument is the tiling struct. Returns what went wrong, or null.
extern "C" const char* launch(uint8_t** arguments, const int64_t* bytes, int count, int blocks) {
    static emulation::Error failure;
    try {
        Launch(KERNEL, arguments, bytes, count, blocks);
        return nullptr;
    } catch (const emulation::Error& error) {
        return (failure = error).message;
    }
}

extern "C" int tiling_key(const AutofuseTilingData* tiling) { return tiling->get_tiling_key(); }
