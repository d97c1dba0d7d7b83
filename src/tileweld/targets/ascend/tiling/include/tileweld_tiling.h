// Solves all the phases of a kernel's schedules, and picks one schedule. It mirrors results.py and tiler.py.
// The file that includes it also defines TILEWELD_MOST_GROUPS, TILEWELD_MOST_SLOTS and TILEWELD_MOST_BUFFERS.
#pragma once
#include "tileweld_tiling_axes_reorder.h"
#include "tileweld_tiling_search.h"

namespace tileweld {
namespace {

// A kernel's arguments, and then the sizes that its phases export.
struct Slots {
    double of[TILEWELD_MOST_SLOTS];
};

struct Export {
    int slot;
    uint64_t loops;  // a bit for each loop whose tile count it gets
};

// One launch of a phase.
struct Group {
    const Model *model;
    int slots[TILEWELD_MOST_SIZES];
    int exports;
    const Export *exported;
};

// One schedule.
struct Result {
    int groups;
    const Group *group;
    bool parallel;  // no group depends on another
};

struct Solved {
    bool fits;
    Choice choice[TILEWELD_MOST_GROUPS];
    int64_t wave[TILEWELD_MOST_GROUPS], first_core[TILEWELD_MOST_GROUPS];
    Slots slots;
    double cycles;
};

struct Solver {
    int64_t cores, capacity;
    bool search, refine;

    // A positive top score picks its schedule outright. Otherwise the cheapest of those with the top score wins, and
    // the others are solved only if none of these fits. Returns its index, or -1.
    int Choose(const Result *results, const double *scores, int count, const Slots &slots, Solved *best) const {
        int top = -1, chosen = -1;
        for (int n = 0; n < count; n++)
            if (results[n].groups && (top < 0 || scores[n] > scores[top])) top = n;
        for (int fallback = 0; fallback < 2 && chosen < 0 && top >= 0; fallback++)
            for (int n = 0; n < count; n++) {
                bool first = scores[top] > 0 ? n == top : scores[n] == scores[top];
                if (!results[n].groups || first == (fallback == 1)) continue;
                Solved found = Solve(results[n], slots);
                if (found.fits && (chosen < 0 || found.cycles < best->cycles)) *best = found, chosen = n;
            }
        return chosen;
    }

    // Fills in the phases of a kernel's tiling data, and returns its block dimension.
    template <class Data>
    uint32_t Report(const Result &result, const Solved &solved, int64_t helpers, Data *data) const {
        int64_t blocks = 1;
        for (int n = 0; n < result.groups; n++) {
            const Choice &choice = solved.choice[n];
            Problem problem = Pose(result.group[n], solved.slots);
            auto &phase = data->phases[n];
            for (int size = 0; size < problem.model.sizes; size++)
                phase.sizes[size] = static_cast<int64_t>(problem.sizes[size]);
            for (int loop = 0; loop < problem.model.loops; loop++) phase.factors[loop] = choice.factors[loop];
            phase.tiles = problem.Tiles(choice.factors), phase.tiles_per_core = choice.tiles_per_core;
            phase.cores = static_cast<uint32_t>(choice.cores);
            phase.first_core = static_cast<uint32_t>(solved.first_core[n]);
            phase.wave = static_cast<uint32_t>(solved.wave[n]);
            phase.ub_bytes = static_cast<uint32_t>(choice.cores ? problem.UbBytes(choice.factors) : 0);
            blocks = Most(blocks, DivideUp(solved.first_core[n] + choice.cores, problem.model.teams ? 1 : helpers));
        }
        data->cycles = static_cast<int64_t>(solved.cycles);
        return data->block_dim = static_cast<uint32_t>(blocks);
    }

    // The bytes that cube cores and their vector cores pass each other. Phases take turns in them.
    int64_t Exchange(const Result &result, const Solved &solved) const {
        int64_t bytes = 0;
        for (int n = 0; n < result.groups; n++) {
            const Problem problem = Pose(result.group[n], solved.slots);
            const double each = problem.model.exchange(problem.sizes, solved.choice[n].factors.of);
            bytes = Most(bytes, solved.choice[n].cores * static_cast<int64_t>(each));
        }
        return bytes;
    }

private:
    static constexpr int kRounds = 3;  // of re-solving a phase for what it costs the others
    static constexpr double kUnfitCycles = 1e15;

    Problem Pose(const Group &group, const Slots &slots) const {
        return {*group.model, group.slots, slots.of, capacity};
    }

    Solved Solve(const Result &result, const Slots &slots) const {
        Solved ordered = InTurn(result, slots, false);
        if (!search) return ordered;
        Solved searched = result.parallel && ordered.fits ? SideBySide(result, ordered) : InTurn(result, slots, true);
        return !searched.fits || (ordered.fits && ordered.cycles < searched.cycles) ? ordered : searched;
    }

    Solved InTurn(const Result &result, const Slots &slots, bool searching) const {
        Solved solved = {};
        solved.slots = slots;
        int64_t wave = -1, busy = 0;
        for (int n = 0; n < result.groups; n++) {
            Choice &choice = solved.choice[n];
            if (!Alone(result, n, solved.slots, searching, &choice)) return solved;
            solved.slots = Exported(result.group[n], solved.slots, choice.factors);
            if (!n || !result.parallel || busy + choice.cores > cores) wave++, busy = 0;
            busy += choice.cores;
            solved.wave[n] = wave;
        }
        return InWaves(result, solved);
    }

    static Solved InWaves(const Result &result, Solved solved) {
        solved.fits = true, solved.cycles = 0;
        for (int n = 0; n < result.groups;) {
            double dearest = 0;
            for (int64_t wave = solved.wave[n], busy = 0; n < result.groups && solved.wave[n] == wave; n++) {
                solved.first_core[n] = busy;
                busy += solved.choice[n].cores;
                dearest = Max(dearest, solved.choice[n].cycles);
            }
            solved.cycles += dearest;
        }
        return solved;
    }

    Slots Exported(const Group &group, Slots slots, const Factors &factors) const {
        Problem problem = Pose(group, slots);
        for (int n = 0; n < group.exports; n++) {
            double &size = slots.of[group.exported[n].slot] = 1;
            for (int loop = 0; loop < group.model->loops; loop++)
                if (group.exported[n].loops >> loop & 1) size *= static_cast<double>(problem.Count(factors, loop));
        }
        return slots;
    }

    bool Alone(const Result &result, int number, const Slots &slots, bool searching, Choice *best) const {
        const Group &group = result.group[number];
        Problem problem = Pose(group, slots);
        *best = {problem.last_case, problem.smallest, 1, 0, 0};
        if (problem.oversize) return false;
        if (problem.empty) return true;
        if (!problem.Fits(problem.smallest)) return false;
        const int64_t limit = group.model->teams ? Least(group.model->teams, cores / group.model->helpers) : cores;
        *best = AxesReorder::Solve(problem, limit, refine && !result.parallel);
        if (!searching) return true;
        Search searched(problem, limit, *best);
        Choice found = *best = searched.Best(limit);
        if (!group.exports || searched.Parts(found.factors) == 1) return true;
        // More partial results cost the phases that combine them more, about in proportion.
        double floor = Later(result, number, Exported(group, slots, problem.whole)), cheapest = kInfinite;
        Factors tried[kRounds];
        for (int round = 0; round < kRounds; round++) {
            for (int n = 0; n < round; n++)
                if (tried[n] == found.factors) return true;
            tried[round] = found.factors;
            double later = Later(result, number, Exported(group, slots, found.factors));
            if (found.cycles + later < cheapest) *best = found, cheapest = found.cycles + later;
            double more_parts = static_cast<double>(Most(searched.Parts(found.factors) - 1, 1));
            found = searched.Best(limit, Max(later - floor, 0) / more_parts);
        }
        return true;
    }

    // The cycles of the groups whose sizes come from that one, directly or not.
    double Later(const Result &result, int source, Slots slots) const {
        bool exported[TILEWELD_MOST_SLOTS] = {};
        double cycles = 0;
        for (int n = source; n < result.groups; n++) {
            const Group &group = result.group[n];
            bool depends = false;
            for (int size = 0; size < group.model->sizes; size++) depends |= exported[group.slots[size]];
            if (depends) {
                Choice choice;
                if (!Alone(result, n, slots, true, &choice)) return kUnfitCycles;
                cycles += choice.cycles, slots = Exported(group, slots, choice.factors);
            }
            for (int e = 0; e < group.exports && (depends || n == source); e++) exported[group.exported[e].slot] = true;
        }
        return cycles;
    }

    // Shares the cores out by what each phase costs on each number of them, and searches again within its share.
    Solved SideBySide(const Result &result, Solved solved) const {
        Search *searches[TILEWELD_MOST_GROUPS] = {};  // none for an empty group
        int64_t shares[TILEWELD_MOST_GROUPS];
        for (int n = 0; n < result.groups; n++) {
            shares[n] = cores;
            if (solved.choice[n].cores) {
                searches[n] = new Search(Pose(result.group[n], solved.slots), cores, solved.choice[n]);
            }
        }
        for (int turn = 0; turn < kRounds; turn++) {
            if (turn) ShareOut(searches, result.groups, solved.wave, shares);
            for (int n = 0; n < result.groups; n++)
                if (searches[n]) solved.choice[n] = searches[n]->Best(shares[n]);
        }
        for (Search *searched : searches) delete searched;
        return InWaves(result, solved);
    }

    // The cheapest way to cut the groups into waves.
    void ShareOut(Search *const *searches, int count, int64_t *waves, int64_t *shares) const {
        double best[TILEWELD_MOST_GROUPS + 1] = {};
        int starts[TILEWELD_MOST_GROUPS + 1] = {}, before[TILEWELD_MOST_GROUPS + 1] = {};
        for (int end = 1; end <= count; end++) {
            best[end] = kInfinite;
            for (int start = end - 1; start >= 0; start--) {
                double cycles = best[start] + OneWave(searches + start, end - start, shares + start);
                if (cycles == kInfinite) break;
                if (cycles < best[end]) best[end] = cycles, starts[end] = start, before[end] = before[start] + 1;
            }
        }
        for (int end = count; end > 0; end = starts[end]) {
            OneWave(searches + starts[end], end - starts[end], shares + starts[end]);
            for (int n = starts[end]; n < end; n++) waves[n] = before[end] - 1;
        }
    }

    // Gives the dearest group more cores for as long as that helps it.
    double OneWave(Search *const *searches, int count, int64_t *shares) const {
        int64_t columns[TILEWELD_MOST_GROUPS] = {}, free = cores;
        for (int n = 0; n < count; n++) free -= shares[n] = searches[n] != nullptr;
        if (free < 0) return kInfinite;
        for (;;) {
            int dearest = -1;
            double cycles = 0;
            for (int n = 0; n < count; n++)
                if (searches[n] && searches[n]->cheapest[columns[n]] > cycles)
                    dearest = n, cycles = searches[n]->cheapest[columns[n]];
            if (dearest < 0) return 0;
            const Search &searched = *searches[dearest];
            int64_t better = 0;
            while (better < searched.limits.size() && searched.cheapest[better] >= cycles) better++;
            if (better == searched.limits.size() || (free -= searched.limits[better] - shares[dearest]) < 0) {
                return cycles;
            }
            columns[dearest] = better, shares[dearest] = searched.limits[better];
        }
    }
};

// Places the workspace's buffers one after the other, and returns where they end.
inline int64_t LayOut(const double *bytes, int64_t alignment, int64_t *offsets) {
    int64_t end = 0;
    for (int n = 0; n < TILEWELD_MOST_BUFFERS; n++) {
        offsets[n] = end;
        end += DivideUp(static_cast<int64_t>(bytes[n]), alignment) * alignment;
    }
    return end;
}

}  // namespace
}  // namespace tileweld
