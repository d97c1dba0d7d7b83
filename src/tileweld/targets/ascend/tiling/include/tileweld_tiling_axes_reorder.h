// AxesReorder: grows the axes in the case's order until the buffer is full, then divides the tiles among the cores.
// It mirrors axes_reorder.py.
#pragma once
#include "tileweld_tiling_problem.h"

namespace tileweld {
namespace {

class AxesReorder {
public:
    // The problem is not empty, and its smallest tile fits.
    static Choice Solve(const Problem &problem, int64_t cores, bool refine) {
        const Model &model = problem.model;
        Choice best = {-1, problem.smallest, 0, 0, 0};
        for (int n = 0; n < model.cases; n++) {
            if (!problem.solved[n]) continue;
            AxesReorder solver(problem, model.order[n]);
            Factors factors = solver.Grown();
            if (model.trade_off)
                factors = solver.Traded(factors, problem.capacity * model.ub_threshold,
                                      DivideUp(cores * model.corenum_threshold, 100));
            Choice found = problem.Choose(n, factors, cores);
            if (refine && !model.trade_off) found = solver.Balanced(solver.Refined(found, cores));
            if (best.chosen_case < 0 || solver.Prefers(found, best)) best = found;
        }
        return best;
    }

private:
    static constexpr double kDecisiveCycles = 5000;
    static constexpr int64_t kWellUsed = 19;  // per cent of the buffer
    static constexpr int64_t kBlock = 32, kShortBytes = 64, kShortWholeBytes = 512;

    const Problem &p_;
    const int *order_;
    const int loops_;

    AxesReorder(const Problem &problem, const int *order) : p_(problem), order_(order), loops_(problem.model.loops) {}

    bool Prefers(const Choice &found, const Choice &earlier) const {
        int64_t used = p_.UbBytes(found.factors), earlier_used = p_.UbBytes(earlier.factors);
        double gap = Max(found.cycles - earlier.cycles, earlier.cycles - found.cycles);
        if (gap <= kDecisiveCycles && 100 * Least(used, earlier_used) < kWellUsed * p_.capacity)
            return used > earlier_used;
        return found.cycles < earlier.cycles;
    }

    Factors Grown() const {
        Factors factors = p_.smallest;
        bool squared = false;
        for (int rank = 0; rank < loops_; rank++) {
            int loop = order_[rank];
            if (p_.model.loop[loop].transposed && !squared) factors = GrownTogether(factors), squared = true;
            factors = SteppedDown(factors, loop, p_.Grown(factors, loop));
        }
        return factors;
    }

    Factors GrownTogether(const Factors &factors) const {
        auto square = [&](int64_t side) {
            Factors result = factors;
            for (int loop = 0; loop < loops_; loop++)
                if (p_.model.loop[loop].transposed) result.of[loop] = p_.Legal(loop, side / p_.model.loop[loop].align);
            return result;
        };
        int64_t longest = 0;
        for (int loop = 0; loop < loops_; loop++)
            if (p_.model.loop[loop].transposed) longest = Most(longest, p_.most[loop] * p_.model.loop[loop].align);
        return square(Largest(1, longest, [&](int64_t side) { return p_.Fits(square(side)); }));
    }

    // To a divisor if there may be no tail, and to whole blocks along an innermost axis.
    Factors SteppedDown(const Factors &factors, int loop, int64_t size) const {
        int64_t align = p_.model.loop[loop].align, bytes = align * p_.model.loop[loop].width;
        size = p_.Legal(loop, size);
        bool exact = size * align == p_.extents[loop] && size * bytes <= kShortWholeBytes;
        while (!exact && size > 1 && size * bytes > kShortBytes && size * bytes % kBlock) {
            size = p_.Legal(loop, size - 1);
        }
        return p_.Fits(factors.With(loop, size)) ? factors.With(loop, size) : factors;
    }

    // Shrinks tiles, the last grown first, until there are that many. `least_use` is in hundredths of a byte.
    Factors Traded(Factors factors, int64_t least_use, int64_t tiles) const {
        for (int rank = loops_ - 1; rank >= 0 && p_.Tiles(factors) < tiles; rank--) {
            int loop = order_[rank];
            int64_t size = Most((p_.whole[loop] - 1) / (DivideUp(tiles, p_.Others(factors, loop)) - 1), 1);
            auto too_small = [&](int64_t n) { return 100 * p_.UbBytes(factors.With(loop, n)) < least_use; };
            const int64_t least = Most(size, Largest(0, factors[loop], too_small) + 1);
            factors = SteppedDown(factors, loop, Least(least, factors[loop]));
        }
        return factors;
    }

    // Moves to neighbouring numbers of cores, down and then up, for as long as that is no dearer.
    Choice Refined(const Choice &start, int64_t cores) const {
        Choice best = start;
        for (int64_t step = -1; step <= 1; step += 2) {
            double cycles = start.cycles;
            for (int64_t limit = start.cores + step; limit >= 1 && limit <= cores; limit += step) {
                if (limit < cores && limit % (limit <= 4 ? 1 : limit < 16 ? 2 : 4)) continue;
                Choice found = p_.Choose(start.chosen_case, Spread(start.factors, limit), limit);
                if (found.cycles > cycles) break;
                if (found.cycles < best.cycles) best = found;
                cycles = found.cycles;
            }
        }
        return best;
    }

    // Shrinks tiles, the last grown first, until each of the cores has one.
    Factors Spread(Factors factors, int64_t cores) const {
        for (int rank = loops_ - 1; rank >= 0 && p_.Tiles(factors) < cores; rank--) {
            int loop = order_[rank];
            int64_t count = cores / p_.Others(factors, loop);
            factors = SteppedDown(factors, loop, Least(DivideUp(p_.whole[loop], count), factors[loop]));
        }
        return factors;
    }

    // Shrinks the first tile size as far as the same cores, with as many tiles each, still cover the axis.
    Choice Balanced(const Choice &found) const {
        if (!loops_) return found;
        int loop = order_[0];
        int64_t count = found.cores * found.tiles_per_core / p_.Others(found.factors, loop);
        for (int64_t size = DivideUp(p_.whole[loop], count); size < found.factors[loop]; size++) {
            Factors factors = SteppedDown(found.factors, loop, size);
            if (factors[loop] == size) return p_.Choose(found.chosen_case, factors, found.cores, found.tiles_per_core);
        }
        return found;
    }
};

}  // namespace
}  // namespace tileweld
