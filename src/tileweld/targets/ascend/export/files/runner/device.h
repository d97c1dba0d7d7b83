// A device through ACL: one stream, and memory that is used again in the stream's order.
#pragma once

#include <memory>

#include "acl/acl.h"
#include "document.h"

#define TILEWELD_ACL(call) runner::Require(call, #call)

namespace runner {

using Memory = std::shared_ptr<uint8_t>;

inline void Require(aclError code, const std::string& call) {
    if (code == ACL_SUCCESS) return;
    const char* why = aclGetRecentErrMsg();
    Fail(call.substr(0, call.find('(')) + " failed with " + std::to_string(code) + ": " + (why ? why : ""));
}

class Device {
public:
    explicit Device(int number) : number_(number) {
        TILEWELD_ACL(aclInit(nullptr));
        TILEWELD_ACL(aclrtSetDevice(number));
        TILEWELD_ACL(aclrtCreateStream(&stream));
    }
    Device(const Device&) = delete;
    ~Device() {
        aclrtSynchronizeStream(stream);
        for (const auto& [bytes, address] : idle_) aclrtFree(address);
        aclrtDestroyStream(stream), aclrtResetDevice(number_), aclFinalize();
    }

    // Work in the stream may still be using it, unless it is fresh.
    Memory Allocate(int64_t bytes, bool fresh = false) {
        void* address;
        bytes = (std::max<int64_t>(bytes, 1) + 511) / 512 * 512;
        if (const auto found = idle_.lower_bound(bytes); !fresh && found != idle_.end() && found->first <= 2 * bytes) {
            bytes = found->first, address = found->second, idle_.erase(found);
        } else {
            TILEWELD_ACL(aclrtMalloc(&address, bytes, ACL_MEM_MALLOC_HUGE_FIRST));
        }
        return Memory(static_cast<uint8_t*>(address), [this, bytes](uint8_t* own) { idle_.emplace(bytes, own); });
    }

    // Memory that is not fresh needs an idle stream.
    Memory Upload(const void* from, int64_t bytes, bool fresh) {
        Memory to = Allocate(bytes, fresh);
        if (bytes) TILEWELD_ACL(aclrtMemcpy(to.get(), bytes, from, bytes, ACL_MEMCPY_HOST_TO_DEVICE));
        return to;
    }

    void Download(void* to, const Memory& from, int64_t bytes) {
        TILEWELD_ACL(aclrtSynchronizeStream(stream));
        if (bytes) TILEWELD_ACL(aclrtMemcpy(to, bytes, from.get(), bytes, ACL_MEMCPY_DEVICE_TO_HOST));
    }

    void Copy(uint8_t* to, const Memory& from, int64_t bytes) {
        if (bytes) TILEWELD_ACL(aclrtMemcpyAsync(to, bytes, from.get(), bytes, ACL_MEMCPY_DEVICE_TO_DEVICE, stream));
    }

    aclrtStream stream = nullptr;

private:
    int number_;
    std::multimap<int64_t, void*> idle_;
};

}  // namespace runner
