// The mock of ACL, over one emulated device with the limits CHIP_LIMITS.
#include "acl/acl.h"

#include <stdlib.h>

#include <string>
#include <utility>
#include <vector>

#include "emulation/device.h"

namespace {

using Stream = std::vector<std::pair<const char*, std::function<void(emulation::Device&)>>>;
constexpr aclError INVALID = 100000, REPEATED = 100002, NO_CONTEXT = 107002, NO_MEMORY = 207001, CORE_FAULT = 507015;

emulation::Device device(CHIP_LIMITS);
bool initialised, has_device;
std::string message;

aclError Fail(aclError code, std::string why) { return message = std::move(why), code; }
aclError Ready() { return has_device ? ACL_SUCCESS : Fail(NO_CONTEXT, "no device is set"); }

aclError Check(void* to, size_t room, const void* from, size_t bytes, aclrtMemcpyKind kind) {
    const bool fits = bytes && bytes <= room && device.Holds(to, 0, bytes) == (kind != ACL_MEMCPY_DEVICE_TO_HOST) &&
                      device.Holds(from, 0, bytes) == (kind != ACL_MEMCPY_HOST_TO_DEVICE);
    return fits ? Ready() : Fail(INVALID, "a copy's addresses do not suit its kind and length");
}

}  // namespace

aclError aclInit(const char*) { return std::exchange(initialised, true) ? Fail(REPEATED, "ACL is initialised") : 0; }
aclError aclFinalize() { return initialised = false, has_device ? Fail(INVALID, "a device is still set") : 0; }
aclError aclrtResetDevice(int32_t) { return has_device = false, ACL_SUCCESS; }
aclError aclrtCreateStream(aclrtStream* stream) { return *stream = new Stream, Ready(); }
aclError aclrtDestroyStream(aclrtStream stream) { return delete static_cast<Stream*>(stream), Ready(); }
const char* aclGetRecentErrMsg() { return message.c_str(); }

aclError aclrtSetDevice(int32_t number) {
    if (!initialised || number) return Fail(INVALID, "there is only device 0, after aclInit");
    return has_device = true, ACL_SUCCESS;
}

aclError aclrtSynchronizeStream(aclrtStream stream) {
    for (const auto& [name, work] : std::exchange(*static_cast<Stream*>(stream), {})) {
        try {
            work(device);
        } catch (const emulation::Error& error) {
            return Fail(CORE_FAULT, name + std::string(": ") + error.message);
        }
    }
    return Ready();
}

aclError aclrtMalloc(void** address, size_t bytes, aclrtMemMallocPolicy) {
    if (!has_device || !bytes) return bytes ? Ready() : Fail(INVALID, "an allocation cannot be empty");
    if (posix_memalign(address, 64, bytes)) return Fail(NO_MEMORY, "out of memory");
    return device.Own(memset(*address, emulation::POISON, bytes), bytes), ACL_SUCCESS;
}

aclError aclrtFree(void* address) {
    return device.Disown(address) ? (free(address), Ready()) : Fail(INVALID, "aclrtMalloc did not give this address");
}

aclError aclrtMemcpy(void* to, size_t room, const void* from, size_t bytes, aclrtMemcpyKind kind) {
    if (const aclError code = Check(to, room, from, bytes, kind)) return code;
    return memcpy(to, from, bytes), ACL_SUCCESS;
}

aclError aclrtMemcpyAsync(void* to, size_t room, const void* from, size_t bytes, aclrtMemcpyKind kind, aclrtStream in) {
    if (const aclError code = Check(to, room, from, bytes, kind)) return code;
    return mock::Enqueue(in, "", [=](emulation::Device&) { memcpy(to, from, bytes); }), ACL_SUCCESS;
}

aclError aclrtMemsetAsync(void* to, size_t room, int32_t value, size_t bytes, aclrtStream in) {
    if (const aclError code = Check(to, room, to, bytes, ACL_MEMCPY_DEVICE_TO_DEVICE)) return code;
    return mock::Enqueue(in, "", [=](emulation::Device&) { memset(to, value, bytes); }), ACL_SUCCESS;
}

void mock::Enqueue(aclrtStream stream, const char* name, std::function<void(emulation::Device&)> work) {
    static_cast<Stream*>(stream)->emplace_back(name, std::move(work));
}
