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
#define KERNEL_TASK_TYPE_DEFAULT(type) emulation::core->device->Declare(type)
#define ASCEND_IS_AIC (emulation::core->is_cube)
#define ASCEND_IS_AIV (!emulation::core->is_cube)
#define TILING_KEY_IS(key) (emulation::core->tiling_key == (key))
#define REGISTER_TILING_DEFAULT(type) using RegisteredTiling = type
#define GET_TILING_DATA(name, address) \
    RegisteredTiling name;             \
    memcpy(&name, address, sizeof name)

enum KernelMetaType {
    KERNEL_TYPE_AIV_ONLY,
    KERNEL_TYPE_AIC_ONLY,
    KERNEL_TYPE_MIX_AIV_1_0,
    KERNEL_TYPE_MIX_AIC_1_1,
    KERNEL_TYPE_MIX_AIC_1_2
};
enum pipe_t { PIPE_S, PIPE_V, PIPE_MTE2, PIPE_MTE3, PIPE_MTE1, PIPE_M, PIPE_FIX, PIPE_ALL };

namespace AscendC {
enum class HardEvent {
    MTE2_V, MTE2_MTE3, MTE2_S, V_MTE2, V_MTE3, V_S, MTE3_MTE2, MTE3_V, MTE3_S, S_MTE2, S_V, S_MTE3,
    MTE2_MTE1, MTE1_MTE2, MTE1_M, M_MTE1, M_FIX, FIX_M, FIX_MTE2
};
enum class TPosition { VECCALC, A1, A2, B2, CO1, C2 };  // the unified buffer, L1, L0A, L0B, L0C and the bias table
}

namespace emulation {

constexpr int64_t BLOCK = 32, REPEAT = 256;  // bytes
constexpr int EVENT_KINDS = 19, EVENT_IDS = 8, MEMORIES = 6, SIGNALS = 16;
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
    int64_t index, block, blocks, tiling_key;  // the index counts the cores of its kind
    bool is_cube;
    uint8_t* memory[MEMORIES];
    int64_t capacity[MEMORIES], used[MEMORIES];
    int signals[SIGNALS];  // a vector core's are those that it has been sent
    int sent[SIGNALS];     // and those that its cube core has not taken
    bool vector_busy;      // the scalar pipe has not waited for the last vector call
    bool cube_busy;        // nothing has waited for a small Mmad
    bool has_pipe, done, at_barrier, taken[EVENT_KINDS][EVENT_IDS], raised[EVENT_KINDS][EVENT_IDS];
    char* stack;
    ucontext_t context;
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
    // It has so many vector cores. The other memories are a cube core's, and a 910B's unless they are given.
    Device(int64_t cores, int64_t ub_bytes, int64_t l1 = 1 << 19, int64_t l0a = 1 << 16, int64_t l0b = 1 << 16,
           int64_t l0c = 1 << 17)
        : most_cores_(cores), capacity_{ub_bytes, l1, l0a, l0b, l0c, 1024} {}
    Device(const Device&) = delete;
    ~Device() {
        while (Region* region = regions_) regions_ = region->next, delete region;
    }

    // Makes host memory part of the device's global memory. A kernel may touch nothing else.
    void Own(const void* start, int64_t bytes) { regions_ = new Region{uintptr_t(start), bytes, regions_}; }

    // Whether `Own` was given that start.
    bool Disown(const void* start) {
        for (Region** link = &regions_; Region* region = *link; link = &region->next) {
            if (region->start == uintptr_t(start)) return *link = region->next, delete region, true;
        }
        return false;
    }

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

    // Runs each core in turn until it has to wait. A result that a later core leaves is not yet there for an
    // earlier one that reads it without a barrier or a flag.
    template <typename Kernel>
    void Launch(int64_t blocks, int64_t tiling_key, Kernel kernel) {
        Require(blocks >= 1 && blocks <= most_cores_, "Launch", "blocks must be from 1 to the number of cores", blocks);
        call_ = [](void* closure) { (*static_cast<Kernel*>(closure))(); }, closure_ = &kernel, failed_ = false;
        cores_ = new Core[3 * blocks](), count_ = blocks, type = KERNEL_TYPE_AIV_ONLY, declared_ = false;
        for (int64_t n = 0; n < 3 * blocks; n++) {
            cores_[n].device = this, cores_[n].blocks = blocks, cores_[n].tiling_key = tiling_key;
            cores_[n].index = cores_[n].block = n;
        }
        const char* const stuck = RunAll();
        for (int64_t n = 0; n < count_; n++) {
            for (int id = 0; id < SIGNALS && !failed_ && !stuck; id++) {
                failed_ = cores_[n].signals[id] || cores_[n].sent[id];
                snprintf(error_.message, sizeof error_.message, "CrossCoreSetFlag: nothing waits for flag %d", id);
            }
            for (uint8_t* memory : cores_[n].memory) delete[] memory;
            delete[] cores_[n].stack;
        }
        delete[] cores_;
        core = nullptr;
        if (failed_) throw error_;
        if (stuck) Fail("Launch", stuck, 0);
    }

    // The first core to run says which cores a block has. Cube cores come first.
    void Declare(KernelMetaType declared) {
        if (declared_) return;
        declared_ = true, type = declared;
        const int64_t blocks = count_, helpers = Helpers();
        if (!helpers && type != KERNEL_TYPE_AIC_ONLY) return;
        Require(blocks * helpers <= most_cores_, "Launch", "the blocks need more vector cores than there are", blocks);
        count_ = blocks * (1 + helpers);
        for (int64_t n = 0; n < count_; n++) {
            cores_[n].is_cube = n < blocks;
            if (n >= blocks) cores_[n].index = n - blocks, cores_[n].block = (n - blocks) / helpers;
        }
    }

    int64_t Helpers() const { return type == KERNEL_TYPE_MIX_AIC_1_2 ? 2 : type == KERNEL_TYPE_MIX_AIC_1_1; }
    Core& Helper(int64_t number) const { return cores_[core->blocks + core->block * Helpers() + number]; }

    // Lets the other cores run until the condition holds.
    template <typename Condition>
    void WaitUntil(Condition holds) {
        while (!holds()) swapcontext(&core->context, &launcher_);
        progress_ = true;
    }

    // Only when it is first used, and then full of poison.
    uint8_t* Memory(int position) const {
        if (!core->memory[position]) core->memory[position] = new uint8_t[capacity_[position]];
        core->capacity[position] = capacity_[position];
        return static_cast<uint8_t*>(memset(core->memory[position], POISON, capacity_[position]));
    }

    KernelMetaType type = KERNEL_TYPE_AIV_ONLY;

private:
    struct Region {
        uintptr_t start;
        int64_t bytes;
        Region* next;
    };
    static constexpr size_t STACK_BYTES = 1 << 18;

    // Says why the cores cannot finish, if they cannot.
    const char* RunAll() {
        for (;;) {
            int64_t done = 0, waiting = 0;
            progress_ = false;
            for (int64_t n = 0; n < count_ && !failed_; n++) {
                if (!cores_[n].done) Resume(cores_[n]);
                done += cores_[n].done, waiting += cores_[n].at_barrier;
            }
            if (failed_ || done == count_) return nullptr;
            if (waiting == count_) {
                for (int64_t n = 0; n < count_; n++) cores_[n].at_barrier = false;
            } else if (!progress_) {
                return done + waiting == count_ ? "some cores wait in SyncAll, and every core must reach it"
                                                : "a core waits in CrossCoreWaitFlag, and no other sets that flag";
            }
        }
    }

    __attribute__((noinline)) void Resume(Core& own) {
        core = &own;
        if (!own.stack) {
            getcontext(&own.context);
            own.context.uc_stack.ss_sp = own.stack = new char[STACK_BYTES];
            own.context.uc_stack.ss_size = STACK_BYTES;
            own.context.uc_link = &launcher_;
            makecontext(&own.context, Enter, 0);
            progress_ = true;
        }
        swapcontext(&launcher_, &own.context);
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

    int64_t most_cores_, capacity_[MEMORIES], count_ = 0;
    Core* cores_ = nullptr;
    Region* regions_ = nullptr;
    ucontext_t launcher_{};
    void (*call_)(void*) = nullptr;
    void* closure_ = nullptr;
    bool failed_ = false, declared_ = false, progress_ = false;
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

template <bool vector_only = true>
void SyncAll() {
    using namespace emulation;
    Device& device = *core->device;
    Require(vector_only ? device.type == KERNEL_TYPE_MIX_AIV_1_0 : device.Helpers(), "SyncAll",
            "the kernel's type must be KERNEL_TYPE_MIX_AIV_1_0, or for SyncAll<false> one with cube cores",
            device.type);
    core->at_barrier = true;
    device.WaitUntil([] { return !core->at_barrier; });
}

// Between a cube core and its vector cores, which is mode 2.
template <uint8_t mode, pipe_t pipe>
void CrossCoreSetFlag(uint16_t id) {
    using namespace emulation;
    static_assert(mode == 2 && pipe != PIPE_S && pipe != PIPE_ALL, "CrossCoreSetFlag does not take this mode or pipe");
    const int64_t helpers = core->device->Helpers();
    Require(helpers && id < SIGNALS, "CrossCoreSetFlag", "a mixed kernel has 16 flags, and no other has any", id);
    for (int64_t n = 0; n < (core->is_cube ? helpers : 1); n++) {
        const int count = ++(core->is_cube ? core->device->Helper(n).signals : core->sent)[id];
        Require(count <= 15, "CrossCoreSetFlag", "a flag counts only to 15", count);
    }
}

inline void CrossCoreWaitFlag(uint16_t id) {
    using namespace emulation;
    const int64_t helpers = core->device->Helpers();
    Require(helpers && id < SIGNALS, "CrossCoreWaitFlag", "a mixed kernel has 16 flags, and no other has any", id);
    for (int64_t n = 0; n < (core->is_cube ? helpers : 1); n++) {
        int& count = (core->is_cube ? core->device->Helper(n).sent : core->signals)[id];
        core->device->WaitUntil([&] { return count > 0; });
        count--;
    }
}

template <pipe_t pipe>
void PipeBarrier() {
    static_assert(pipe != PIPE_S, "a barrier on the scalar pipe is a hardware error");
    if (pipe == PIPE_M || pipe == PIPE_ALL) emulation::core->cube_busy = false;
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
