// HighPerf: searches a phase's tile sizes and cores by cost. It mirrors search.py, which explains the method.
#pragma once
#include "tileweld_tiling_problem.h"

namespace tileweld {
namespace {

constexpr int kMostGridPoints = 2048, kBeam = 6, kMostRounds = 32, kLinearSteps = 3, kEveryCountUpTo = 128;
constexpr int kSixteenths[] = {8, 11, 13, 15, 17, 20, 24, 32};
constexpr int kTrades[][2] = {{32, 8}, {24, 10}, {20, 12}};

class Search {
public:
    List<int64_t> limits;   // the numbers of cores to try
    List<double> cheapest;  // so far, on at most each of those

    // The problem is not empty, and its smallest tile fits.
    Search(const Problem &problem, int64_t cores, const Choice &start) : p_(problem), loops_(problem.model.loops) {
        for (int64_t limit = 1;; limit = Least(limit < kEveryCountUpTo ? limit + 1 : limit * 33 / 32, cores)) {
            limits.Add(limit);
            cheapest.Add(kInfinite);
            if (limit >= cores) break;
        }
        Visit(start.factors);
        FillLadders();
        for (int free = -1; free < loops_; free++) VisitGrid(p_.smallest, 0, free);
    }

    // `cycles_per_part` is what each partial result of a reduction costs a later phase.
    Choice Best(int64_t cores, double cycles_per_part = 0) {
        int64_t columns = 0;
        for (int64_t limit : limits) columns += limit <= cores;
        Ranked beam[kBeam];
        int count = Rank(columns, cycles_per_part, beam);
        for (int round = 0; round < kMostRounds; round++) {
            bool fresh = false;
            for (int n = 0; n < count; n++) {
                if (points_[beam[n].point].expanded) continue;
                fresh = points_[beam[n].point].expanded = true;
                VisitNeighbours(beam[n].factors, beam[n].limit);
            }
            if (!fresh) break;
            count = Rank(columns, cycles_per_part, beam);
        }
        return p_.Choose(p_.last_case, beam[0].factors, beam[0].limit);
    }

    int64_t Parts(const Factors &factors) const {
        int64_t parts = 1;
        for (int loop = 0; loop < loops_; loop++) parts *= p_.model.loop[loop].reduced ? p_.Count(factors, loop) : 1;
        return parts;
    }

private:
    struct Point {
        Factors factors;
        bool expanded;
    };

    struct Ranked {
        double cycles;
        int64_t tiles;
        Factors factors;
        int64_t point, limit;

        bool operator<(const Ranked &other) const {
            if (cycles != other.cycles) return cycles < other.cycles;
            return tiles != other.tiles ? tiles < other.tiles : factors < other.factors;
        }
    };

    const Problem p_;
    const int loops_;
    List<int64_t> ladders_[TILEWELD_MOST_LOOPS];
    List<Point> points_;  // those that fit
    List<double> costs_;  // a row for each of them, a column for each limit

    int Rank(int64_t columns, double cycles_per_part, Ranked *beam) const {
        int count = 0;
        for (int64_t point = 0; point < points_.size(); point++) {
            const Factors &factors = points_[point].factors;
            const double *row = &costs_[point * limits.size()];
            int64_t column = 0;
            for (int64_t n = 1; n < columns; n++) column = row[n] < row[column] ? n : column;
            double cycles = row[column] + cycles_per_part * static_cast<double>(Parts(factors));
            Ranked ranked = {cycles, p_.Tiles(factors), factors, point, limits[column]};
            int place = count < kBeam ? count++ : kBeam;
            for (; place > 0 && ranked < beam[place - 1]; place--)
                if (place < kBeam) beam[place] = beam[place - 1];
            if (place < kBeam) beam[place] = ranked;
        }
        return count;
    }

    void Visit(const Factors &factors) {
        if (!p_.Fits(factors)) return;
        for (const Point &point : points_)
            if (point.factors == factors) return;
        points_.Add({factors, false});
        Choice choice = {};
        double least = kInfinite;
        for (int64_t column = 0, tiles = p_.Tiles(factors); column < limits.size(); column++) {
            if (DivideUp(tiles, limits[column]) != choice.tiles_per_core) {
                choice = p_.Choose(0, factors, limits[column]);
            }
            costs_.Add(choice.cycles);
            least = Min(least, choice.cycles);
            cheapest[column] = Min(cheapest[column], least);
        }
    }

    // The smallest size that makes no more tiles.
    int64_t Even(int loop, int64_t factors) const {
        return p_.Legal(loop, DivideUp(p_.whole[loop], DivideUp(p_.whole[loop], Most(factors, 1))));
    }

    // The grid's sizes along each loop, as many as its number of points allows.
    void FillLadders() {
        Factors tops = p_.smallest;
        int64_t longest = 0;
        for (int loop = 0; loop < loops_; loop++) longest = Most(longest, tops.of[loop] = p_.Grown(p_.smallest, loop));
        for (int64_t growth = 1;; growth *= 2) {
            double points = 1;
            for (int loop = 0; loop < loops_; loop++) {
                FillLadder(loop, tops[loop], growth);
                points *= static_cast<double>(ladders_[loop].size());
            }
            if (points <= kMostGridPoints || growth > 8 * longest) return;
        }
    }

    // Each size is `growth` eighths more than the one before. The last few leave a short tail, or none.
    void FillLadder(int loop, int64_t top, int64_t growth) {
        auto add = [&](int64_t size) {
            for (int64_t other : ladders_[loop])
                if (other == size) return;
            ladders_[loop].Add(size);
        };
        ladders_[loop].Clear();
        for (int step = 0; step < (growth <= 8 ? kLinearSteps : 1); step++) add(p_.Legal(loop, top - step));
        for (int64_t size = 1; size < top; size += DivideUp(size * growth, 8)) add(Even(loop, size));
    }

    // The loop `free`, if there is one, is not taken from its ladder, but grows until the buffer is full.
    void VisitGrid(const Factors &factors, int loop, int free) {
        if (loop < loops_ && loop < TILEWELD_MOST_LOOPS) {
            if (loop == free) return VisitGrid(factors, loop + 1, free);
            for (int64_t size : ladders_[loop]) VisitGrid(factors.With(loop, size), loop + 1, free);
        } else if (free < 0) {
            Visit(factors);
        } else {
            int64_t size = p_.Grown(factors, free);
            Visit(factors.With(free, p_.Legal(free, size)));
            Visit(factors.With(free, Even(free, size)));
        }
    }

    void VisitNeighbours(const Factors &factors, int64_t cores) {
        for (int loop = 0; loop < loops_; loop++) {
            VisitAlong(factors, loop, cores);
            // Where the buffer is full, an axis can grow only if another shrinks.
            for (int other = 0; other < loops_; other++)
                for (const auto &trade : kTrades) {
                    Factors grown = factors.With(loop, Even(loop, DivideUp(factors[loop] * trade[0], 16)));
                    if (other != loop) Visit(grown.With(other, Even(other, factors[other] * trade[1] / 16)));
                }
        }
    }

    void VisitAlong(const Factors &factors, int loop, int64_t cores) {
        auto visit = [&](int64_t value) { Visit(factors.With(loop, p_.Legal(loop, value))); };
        int64_t size = factors[loop], whole = p_.whole[loop], count = p_.Count(factors, loop);
        for (int step = -kLinearSteps; step <= kLinearSteps; step++) {
            visit(size + step);
            visit(DivideUp(whole, Most(count + step, 1)));
        }
        for (int sixteenths : kSixteenths) {
            visit(size * sixteenths / 16);
            visit(Even(loop, size * sixteenths / 16));
        }
        for (int64_t multiple = 8; multiple <= 32; multiple *= 4) {
            visit(size / multiple * multiple);
            visit(size / multiple * multiple + multiple);
        }
        // Sizes that give every core the same number of tiles.
        const int64_t others = p_.Others(factors, loop), both[] = {cores, limits[limits.size() - 1]};
        for (int64_t limit : both)
            for (int step = -1; step <= 1; step++)
                visit(DivideUp(whole, Most((DivideUp(count * others, limit) + step) * limit / others, 1)));
    }
};

}  // namespace
}  // namespace tileweld
