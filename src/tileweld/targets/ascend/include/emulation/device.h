// Cores, their launch, and what orders their work.
#pragma once

#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <ucontext.h>

#define __global__
#define __aicore__
#define __gm__
#define GM_ADDR uint8_t*
#define KERNEL_TASK_TYPE_DEFAULT(type) (emulation::core->kernel_type = (type))
#define TILING_KEY_IS(key) (emulation::core->tiling_key == (key))
#define REGISTER_TILING_DEFAULT(type) using RegisteredTiling = type
#define GET_TILING_DATA(name, address) \
    RegisteredTiling name;             \
    memcpy(&name, address, sizeof name)

enum KernelMetaType { KERNEL_TYPE_AIV_ONLY, KERNEL_TYPE_MIX_AIV_1_0 };
enum pipe_t { PIPE_S, PIPE_V, PIPE_MTE2, PIPE_MTE3, PIPE_ALL };

namespace AscendC {
enum class HardEvent { MTE2_V, MTE2_MTE3, MTE2_S, V_MTE2, V_MTE3, V_S, MTE3_MTE2, MTE3_V, MTE3_S, S_MTE2, S_V, S_MTE3 };
}

namespace emulation {

constexpr int64_t BLOCK = 32, REPEAT = 256;  // bytes
constexpr int EVENT_KINDS = 12, EVENT_IDS = 8;
constexpr uint8_t POISON = 0xff;  // a NaN in every float type

struct Error {
    char message[240];
};

[[noreturn]] inline void Fail(const char* call, const char* rule, int64_t found);

inline void Require(bool holds, const char* call, const char* rule, int64_t found) {
    if (!holds) Fail(call, rule, found);
}

class Device;

struct Core {
    Device* device;
    int64_t index, blocks, tiling_key, ub_bytes, ub_used;
    uint8_t* ub;
    KernelMetaType kernel_type;
    bool vector_busy;  // the scalar pipe has not waited for the last vector call
    bool has_pipe, done, taken[EVENT_KINDS][EVENT_IDS], raised[EVENT_KINDS][EVENT_IDS];
    char* stack;
    ucontext_t context, *launcher;
};

inline thread_local Core* core;  // the one that is running

inline void Fail(const char* call, const char* rule, int64_t found) {
    Error error;
    snprintf(error.message, sizeof error.message, "%s on core %lld: %s (found %lld)", call,
             static_cast<long long>(core ? core->index : 0), rule, static_cast<long long>(found));
    throw error;
}

class Device {
public:
    Device(int64_t cores, int64_t ub_bytes) : cores_(cores), ub_bytes_(ub_bytes) {}
    Device(const Device&) = delete;
    ~Device() {
        while (Region* region = regions_) regions_ = region->next, delete region;
    }

    // Makes host memory part of the device's global memory. A kernel may touch nothing else.
    void Own(const void* start, int64_t bytes) { regions_ = new Region{uintptr_t(start), bytes, regions_}; }

    // Whether the bytes at an offset from `start` lie in the same region as `start`.
    bool Holds(const void* start, int64_t offset, int64_t bytes) const {
        for (const Region* region = regions_; region; region = region->next) {
            const int64_t into = int64_t(uintptr_t(start) - region->start);
            if (into >= 0 && into < region->bytes && into + offset >= 0 && into + offset + bytes <= region->bytes) {
                return true;
            }
        }
        return false;
    }

    // Runs each core up to its next SyncAll in turn. A result that a later core leaves is not yet there for an
    // earlier one that reads it without a barrier.
    template <typename Kernel>
    void Launch(int64_t blocks, int64_t tiling_key, Kernel kernel) {
        Require(blocks >= 1 && blocks <= cores_, "Launch", "blocks must be from 1 to the number of cores", blocks);
        call_ = [](void* closure) { (*static_cast<Kernel*>(closure))(); }, closure_ = &kernel, failed_ = false;
        ucontext_t launcher;
        Core* const cores = new Core[blocks]();
        for (int64_t index = 0; index < blocks; index++) {
            cores[index].index = index, cores[index].blocks = blocks, cores[index].tiling_key = tiling_key;
            Prepare(cores[index], &launcher);
        }
        int64_t waiting = blocks;
        while (waiting == blocks && !failed_) waiting = RunToBarrier(cores, blocks);
        for (int64_t index = 0; index < blocks; index++) delete[] cores[index].ub, delete[] cores[index].stack;
        delete[] cores;
        core = nullptr;
        if (failed_) throw error_;
        Require(waiting == 0, "SyncAll", "every core must reach it, but only some wait there", waiting);
    }

private:
    struct Region {
        uintptr_t start;
        int64_t bytes;
        Region* next;
    };
    static constexpr size_t STACK_BYTES = 1 << 18;

    void Prepare(Core& own, ucontext_t* launcher) {
        own.device = this, own.ub_bytes = ub_bytes_, own.launcher = launcher;
        own.ub = new uint8_t[ub_bytes_];
        getcontext(&own.context);
        own.context.uc_stack.ss_sp = own.stack = new char[STACK_BYTES];
        own.context.uc_stack.ss_size = STACK_BYTES;
        own.context.uc_link = launcher;
        makecontext(&own.context, Enter, 0);
    }

    int64_t RunToBarrier(Core* cores, int64_t blocks) {
        int64_t waiting = 0;
        for (int64_t index = 0; index < blocks && !failed_; index++) waiting += !Resume(cores[index]);
        return waiting;
    }

    __attribute__((noinline)) static bool Resume(Core& own) {
        core = &own;
        swapcontext(own.launcher, &own.context);
        return own.done;
    }

    static void Enter() {
        Device& device = *core->device;
        try {
            device.call_(device.closure_);
            for (const auto& flags : core->raised) {
                for (int id = 0; id < EVENT_IDS; id++) Require(!flags[id], "SetFlag", "nothing waits for this id", id);
            }
        } catch (const Error& error) {
            device.error_ = error, device.failed_ = true;
        }
        core->done = true;
    }

    int64_t cores_, ub_bytes_;
    Region* regions_ = nullptr;
    void (*call_)(void*) = nullptr;
    void* closure_ = nullptr;
    bool failed_ = false;
    Error error_{};
};

inline bool& Flag(const char* call, AscendC::HardEvent event, int64_t id) {
    Require(id >= 0 && id < EVENT_IDS && core->taken[int(event)][id], call, "the id must come from the TPipe", id);
    return core->raised[int(event)][id];
}

}  // namespace emulation

namespace AscendC {

using TEventID = int8_t;

inline int64_t GetBlockIdx() { return emulation::core->index; }
inline int64_t GetBlockNum() { return emulation::core->blocks; }

inline void SyncAll() {
    emulation::Core* const own = emulation::core;
    emulation::Require(own->kernel_type == KERNEL_TYPE_MIX_AIV_1_0, "SyncAll",
                       "the kernel's type must be KERNEL_TYPE_MIX_AIV_1_0", own->kernel_type);
    swapcontext(&own->context, own->launcher);
}

template <pipe_t pipe>
void PipeBarrier() {
    static_assert(pipe != PIPE_S, "a barrier on the scalar pipe is a hardware error");
}

template <HardEvent event>
void SetFlag(TEventID id) {
    bool& raised = emulation::Flag("SetFlag", event, id);
    emulation::Require(!raised, "SetFlag", "the flag is set already", id);
    raised = true;
}

template <HardEvent event>
void WaitFlag(TEventID id) {
    bool& raised = emulation::Flag("WaitFlag", event, id);
    emulation::Require(raised, "WaitFlag", "nothing has set the flag, so the core would hang", id);
    raised = false;
    if (event == HardEvent::V_S) emulation::core->vector_busy = false;
}

}  // namespace AscendC
