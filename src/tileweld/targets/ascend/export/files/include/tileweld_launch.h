// Lets a kernel be launched directly. Only an operator project defines the tiling macros, so this does it here.
#pragma once

#include "acl/acl.h"
#include "kernel_operator.h"

#undef REGISTER_TILING_DEFAULT
#undef GET_TILING_DATA
#undef TILING_KEY_IS
#define REGISTER_TILING_DEFAULT(type)
#define GET_TILING_DATA(name, address)                   \
    AutofuseTilingData name;                             \
    for (uint32_t byte = 0; byte < sizeof name; byte++)  \
        reinterpret_cast<uint8_t*>(&name)[byte] = address[byte]
#define TILING_KEY_IS(key) (t.tiling_key == (key))

#ifdef TILEWELD_EMULATION
#define TILEWELD_LAUNCH(kernel, blocks, stream, ...)                                                  \
    mock::Enqueue(stream, #kernel, [=, arguments = std::make_tuple(__VA_ARGS__)](emulation::Device& device) { \
        device.Launch(blocks, 0, [&] { std::apply(kernel, arguments); });                             \
    })
#else
#define TILEWELD_LAUNCH(kernel, blocks, stream, ...) kernel<<<blocks, nullptr, stream>>>(__VA_ARGS__)
#endif
