// A mock of the ACL calls that the runner makes, written from their documented behaviour. It is not Huawei's header.
//
// Work in a stream waits for aclrtSynchronizeStream, which also reports its failure; aclrtMemcpy does not wait for it.
// Device memory starts as NaNs, and cannot be empty. Nothing but aclInit works until there is a device.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include <functional>
#include <tuple>

using aclError = int;
using aclrtStream = void*;
enum aclrtMemMallocPolicy { ACL_MEM_MALLOC_HUGE_FIRST };
enum aclrtMemcpyKind { ACL_MEMCPY_HOST_TO_DEVICE = 1, ACL_MEMCPY_DEVICE_TO_HOST, ACL_MEMCPY_DEVICE_TO_DEVICE };
constexpr aclError ACL_SUCCESS = 0;

aclError aclInit(const char* configuration);
aclError aclFinalize();
aclError aclrtSetDevice(int32_t device);
aclError aclrtResetDevice(int32_t device);
aclError aclrtCreateStream(aclrtStream* stream);
aclError aclrtDestroyStream(aclrtStream stream);
aclError aclrtSynchronizeStream(aclrtStream stream);
aclError aclrtMalloc(void** address, size_t bytes, aclrtMemMallocPolicy policy);
aclError aclrtFree(void* address);
aclError aclrtMemcpy(void* to, size_t room, const void* from, size_t bytes, aclrtMemcpyKind kind);
aclError aclrtMemcpyAsync(void* to, size_t room, const void* from, size_t bytes, aclrtMemcpyKind kind, aclrtStream);
aclError aclrtMemsetAsync(void* to, size_t room, int32_t value, size_t bytes, aclrtStream stream);
const char* aclGetRecentErrMsg();

namespace emulation {
class Device;
}
namespace mock {
void Enqueue(aclrtStream stream, const char* name, std::function<void(emulation::Device&)> work);
}
