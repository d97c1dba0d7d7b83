// A phase's tiling model at the sizes of one launch. It mirrors problem.py, and needs no C++ library.
// The file that includes it defines TILEWELD_MOST_LOOPS and TILEWELD_MOST_SIZES.
#pragma once
#include <stdint.h>

namespace tileweld {
namespace {

constexpr double kInfinite = __builtin_inf();

// The operations of generated formulas. Whole numbers are exact in them.
inline double Min(double a, double b) { return a < b ? a : b; }
inline double Max(double a, double b) { return a > b ? a : b; }
inline double Floor(double a) { return __builtin_floor(a); }
inline double Ceiling(double a) { return __builtin_ceil(a); }
inline double Mod(double a, double b) { return a - b * Floor(a / b); }

inline int64_t Least(int64_t a, int64_t b) { return a < b ? a : b; }
inline int64_t Most(int64_t a, int64_t b) { return a > b ? a : b; }
inline int64_t DivideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

template <class T>
class List {
public:
    List() = default;
    List(const List &) = delete;
    List &operator=(const List &) = delete;
    ~List() { delete[] items_; }

    void Add(T item) {
        if (size_ == room_) {
            T *larger = new T[room_ = 2 * room_ + 16];
            for (int64_t n = 0; n < size_; n++) larger[n] = items_[n];
            delete[] items_;
            items_ = larger;
        }
        items_[size_++] = item;
    }
    void Clear() { size_ = 0; }
    int64_t size() const { return size_; }
    T &operator[](int64_t n) const { return items_[n]; }
    T *begin() const { return items_; }
    T *end() const { return items_ + size_; }

private:
    T *items_ = nullptr;
    int64_t size_ = 0, room_ = 0;
};

// Each tile size over its loop's alignment. Entries past the last loop are 1.
struct Factors {
    int64_t of[TILEWELD_MOST_LOOPS];

    int64_t operator[](int loop) const { return of[loop]; }
    Factors With(int loop, int64_t value) const {
        Factors result = *this;
        result.of[loop] = value;
        return result;
    }
    bool operator==(const Factors &other) const {
        for (int loop = 0; loop < TILEWELD_MOST_LOOPS; loop++)
            if (of[loop] != other[loop]) return false;
        return true;
    }
    bool operator<(const Factors &other) const {
        for (int loop = 0; loop < TILEWELD_MOST_LOOPS; loop++)
            if (of[loop] != other[loop]) return of[loop] < other[loop];
        return false;
    }
};

struct Loop {
    int64_t align;
    int64_t width;  // bytes of the narrowest element in global rows along it; 0 if it is nowhere innermost
    bool divides, single, reduced, transposed;
};

constexpr int kMostCases = 2;

struct Model {
    int sizes, loops, cases;
    Loop loop[TILEWELD_MOST_LOOPS];
    int order[kMostCases][TILEWELD_MOST_LOOPS];  // an earlier loop is grown first
    bool trade_off;
    int64_t ub_threshold, corenum_threshold;  // per cent
    void (*describe)(const double *sizes, double *extents, double *scores);
    double (*ub_bytes)(const double *sizes, const int64_t *factors);
    double (*cycles)(const double *sizes, const int64_t *factors, double tiles_per_core);
    int64_t teams, helpers;  // the cube cores that it may use, and the vector cores of each; 0 if it has no product
    double (*exchange)(const double *sizes, const int64_t *factors);  // bytes of workspace for each of those
};

struct Choice {
    int chosen_case;
    Factors factors;
    int64_t tiles_per_core, cores;
    double cycles;
};

// Tries `high`, then bisects. It takes `low` to hold.
template <class Test>
int64_t Largest(int64_t low, int64_t high, Test holds) {
    if (high <= low || holds(high)) return Most(low, high);
    while (high - low > 1) {
        int64_t middle = (low + high) / 2;
        (holds(middle) ? low : high) = middle;
    }
    return low;
}

struct Problem {
    const Model &model;
    int64_t capacity;
    double sizes[TILEWELD_MOST_SIZES] = {};
    Factors extents, whole, most, smallest;
    bool empty = false;
    bool oversize = false;  // larger than any memory, and than doubles can count
    bool solved[kMostCases] = {};  // the cases of the top score
    int last_case = 0;

    Problem(const Model &phase, const int *slots, const double *known, int64_t bytes) : model(phase), capacity(bytes) {
        for (int n = 0; n < model.sizes; n++) sizes[n] = known[slots[n]];
        double lengths[TILEWELD_MOST_LOOPS] = {}, scores[kMostCases] = {}, top = -kInfinite, volume = 1;
        model.describe(sizes, lengths, scores);
        for (int64_t &factors : smallest.of) factors = 1;
        extents = whole = most = smallest;
        for (int n = 0; n < model.loops; n++) {
            if ((oversize = (volume *= Max(lengths[n], 1)) > 0x1p52)) return;
            extents.of[n] = Most(static_cast<int64_t>(lengths[n]), 0);
            whole.of[n] = DivideUp(extents[n], model.loop[n].align);
            most.of[n] = model.loop[n].single ? 1 : whole[n];
            empty |= extents[n] == 0;
        }
        for (int n = 0; n < model.cases; n++) top = Max(top, scores[n]);
        for (int n = 0; n < model.cases; n++)
            if ((solved[n] = scores[n] == top)) last_case = n;
    }

    int64_t Count(const Factors &factors, int loop) const { return DivideUp(whole[loop], factors[loop]); }

    int64_t Tiles(const Factors &factors) const {
        int64_t tiles = 1;
        for (int loop = 0; loop < model.loops; loop++) tiles *= Count(factors, loop);
        return tiles;
    }

    // The tiles along all other loops.
    int64_t Others(const Factors &factors, int loop) const { return Tiles(factors) / Count(factors, loop); }

    // The nearest size that the loop allows, at most `factors` if there is one.
    int64_t Legal(int loop, int64_t factors) const {
        factors = Least(Most(factors, 1), most[loop]);
        if (!model.loop[loop].divides) return factors;
        // Divisors above the square root are found by their cofactors.
        for (int64_t count = DivideUp(whole[loop], factors); count <= whole[loop] / count; count++) {
            if (whole[loop] % count == 0) return whole[loop] / count;
            factors = whole[loop] / count;
        }
        while (whole[loop] % factors) factors--;
        return factors;
    }

    int64_t UbBytes(const Factors &factors) const { return static_cast<int64_t>(model.ub_bytes(sizes, factors.of)); }
    bool Fits(const Factors &tile) const { return model.ub_bytes(sizes, tile.of) <= static_cast<double>(capacity); }

    // The largest size along the loop that fits. A tile that does not fit keeps its size.
    int64_t Grown(const Factors &factors, int loop) const {
        return Largest(factors[loop], most[loop], [&](int64_t size) { return Fits(factors.With(loop, size)); });
    }

    // Unless told otherwise, each core takes as few tiles as the limit on cores allows.
    Choice Choose(int chosen_case, const Factors &factors, int64_t limit, int64_t tiles_per_core = 0) const {
        int64_t tiles = Tiles(factors);
        if (!tiles_per_core) tiles_per_core = DivideUp(tiles, limit);
        double cycles = Floor(model.cycles(sizes, factors.of, static_cast<double>(tiles_per_core)) + 0.5);
        return {chosen_case, factors, tiles_per_core, DivideUp(tiles, tiles_per_core), cycles};
    }
};

}  // namespace
}  // namespace tileweld
