// Global memory, and a core's own memories with their allocator.
#pragma once

#include "device.h"

namespace emulation {

// The scalar pipe's access to a tensor, which gives checked `Bytes`.
template <typename Tensor, typename T>
class Elements {
public:
    T GetValue(int64_t index) const {
        T value;
        memcpy(&value, At("GetValue", index), sizeof(T));
        return value;
    }

    void SetValue(int64_t index, T value) const {
        memcpy(At("SetValue", index), &value, sizeof(T));
    }

private:
    uint8_t* At(const char* call, int64_t index) const {
        return static_cast<const Tensor*>(this)->Bytes(call, index * int64_t(sizeof(T)), sizeof(T));
    }
};

}  // namespace emulation

namespace AscendC {

template <typename T>
class GlobalTensor : public emulation::Elements<GlobalTensor<T>, T> {
public:
    void SetGlobalBuffer(T* start) { start_ = start, offset_ = 0; }

    GlobalTensor operator[](int64_t offset) const {
        GlobalTensor moved = *this;
        moved.offset_ += offset;
        return moved;
    }

    uint8_t* Bytes(const char* call, int64_t from, int64_t count) const {
        from += offset_ * int64_t(sizeof(T));
        emulation::Require(emulation::core->device->Holds(start_, from, count), call,
                           "the bytes from this offset lie outside the global tensor", from);
        return reinterpret_cast<uint8_t*>(start_) + from;
    }

private:
    T* start_ = nullptr;
    int64_t offset_ = 0;
};

enum class CacheLine { SINGLE_CACHE_LINE, ENTIRE_DATA_CACHE };

template <typename T, CacheLine lines>
void DataCacheCleanAndInvalid(const GlobalTensor<T>&) {}

template <typename T>
class LocalTensor : public emulation::Elements<LocalTensor<T>, T> {
public:
    LocalTensor() = default;
    LocalTensor(TPosition position, int64_t address, int64_t start, int64_t end)
        : position(position), address_(address), start_(start), end_(end) {}

    LocalTensor operator[](int64_t offset) const {
        return {position, address_ + offset * int64_t(sizeof(T)), start_, end_};
    }

    template <typename U>
    LocalTensor<U> ReinterpretCast() const {
        return {position, address_, start_, end_};
    }

    uint8_t* Bytes(const char* call, int64_t from, int64_t count) const {
        from += address_;
        emulation::Require(from >= start_ && from + count <= end_, call,
                           "the bytes from this address lie outside the buffer", from);
        return emulation::core->memory[int(position)] + from;
    }

    // The first `count` elements, as an operand of a copy or a vector call.
    T* Aligned(const char* call, int64_t count) const {
        emulation::Require(count >= 1, call, "the count must be positive", count);
        emulation::core->vector_busy |= strncmp(call, "DataCopy", 8) != 0;
        return In(TPosition::VECCALC, call, count);
    }

    // The same, for an operand that has to lie in that memory.
    T* In(TPosition wanted, const char* call, int64_t count) const {
        constexpr int64_t alignments[] = {32, 32, 512, 512, 64, 64};
        emulation::Require(position == wanted, call, "an operand is in the wrong memory", int(position));
        emulation::Require(address_ % alignments[int(position)] == 0, call,
                           "an address must be a multiple of 32, and more on a cube core", address_);
        return reinterpret_cast<T*>(Bytes(call, 0, count * int64_t(sizeof(T))));
    }

    int64_t Address() const { return address_; }

    TPosition position = TPosition::VECCALC;

private:
    int64_t address_ = 0, start_ = 0, end_ = 0;
};

template <TPosition position>
class TBuf {
public:
    template <typename T>
    LocalTensor<T> Get() const {
        return {position, start_, start_, end_};
    }

private:
    friend class TPipe;
    int64_t start_ = 0, end_ = 0;
};

class TPipe {
public:
    TPipe() {
        emulation::Require(!emulation::core->has_pipe, "TPipe", "a core has one at a time", 2);
        emulation::core->has_pipe = true;
    }
    TPipe(const TPipe&) = delete;
    ~TPipe() { emulation::core->has_pipe = false, memset(emulation::core->used, 0, sizeof emulation::core->used); }

    template <TPosition position>
    void InitBuffer(TBuf<position>& buffer, int64_t bytes) {
        using namespace emulation;
        Require(bytes >= 1, "InitBuffer", "the size must be positive", bytes);
        Require(core->is_cube == (position != TPosition::VECCALC), "InitBuffer", "this core lacks that memory", 0);
        int64_t& used = core->used[int(position)];
        if (!used) core->device->Memory(int(position));
        buffer.start_ = used;
        buffer.end_ = used += (bytes + BLOCK - 1) / BLOCK * BLOCK;
        Require(used <= core->capacity[int(position)], "InitBuffer", "the buffers overflow their memory", used);
    }

    template <HardEvent event>
    TEventID AllocEventID() {
        bool* const taken = emulation::core->taken[int(event)];
        TEventID id = 0;
        while (id < emulation::EVENT_IDS && taken[id]) id++;
        emulation::Require(id < emulation::EVENT_IDS, "AllocEventID", "two pipes share only 8 ids", id + 1);
        taken[id] = true;
        return id;
    }

    template <HardEvent event>
    void ReleaseEventID(TEventID id) {
        emulation::core->taken[int(event)][id] = false;
    }
};

}  // namespace AscendC
