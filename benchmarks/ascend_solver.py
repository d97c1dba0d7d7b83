"""Asks how close the Ascend solvers come to the cheapest tiling that the cost model knows. Nothing is timed.

The exhaustive search costs every aligned tile size that fits the unified buffer, on every number of cores, in every
schedule whatever its score. Cases only order a solver's steps, so it covers them all. It takes the phases of a split
reduction together, and tries every way to cut independent phases into waves and to share the cores in each.
A figure is the modelled cycles of all of a workload's kernels.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np
from cases import chosen, label, parser_for, print_head, print_row
from more_subgraphs import WORKLOADS as MORE
from workloads import FUSION, Workload

from tileweld.ir.sizes import Symbol
from tileweld.ir.tiling import ScheduledKernel
from tileweld.ir.trace import Trace
from tileweld.ir.variants import Variant
from tileweld.options import Options
from tileweld.store.sources import ModelSource
from tileweld.targets.ascend.backend import compile_for_chip
from tileweld.targets.ascend.chips import Chip
from tileweld.targets.ascend.program import ChipProgram
from tileweld.targets.ascend.tiling.model import Model
from tileweld.targets.ascend.tiling.problem import Problem
from tileweld.targets.ascend.tiling.results import Group, Result
from tileweld.targets.ascend.tiling.settings import AXES_REORDER, Settings
from tileweld.targets.ascend.tiling.tiler import Tiler, arguments

TOLERANCE = 1.05


def fitting(problem: Problem) -> np.ndarray:
    """A row of factors for every tile that fits. A tile never takes less of the buffer than one inside it."""

    def kept(points: np.ndarray) -> np.ndarray:
        used = problem.model.ub_bytes(problem.variables(points.T))[0]
        return points[np.broadcast_to(used <= problem.capacity, len(points))]

    def extended(points: np.ndarray, loop: int, sizes: np.ndarray) -> np.ndarray:
        result = np.repeat(points, len(sizes), axis=0)
        result[:, loop] = np.tile(sizes, len(points))
        return kept(result)

    smallest = np.ones((1, len(problem.loops)))
    points = kept(smallest)
    for number, loop in enumerate(problem.loops):
        sizes = np.arange(1, problem.most[number] + 1)
        sizes = extended(smallest, number, sizes[problem.whole[number] % sizes == 0] if loop.divides else sizes)
        pieces = np.array_split(points, len(points) * len(sizes) // 2**20 + 1)
        points = np.concatenate([extended(piece, number, sizes[:, number]) for piece in pieces])
    return points


class Exhaustive:
    def __init__(self, tiler: Tiler) -> None:
        self.tiler, self.cores = tiler, tiler.chip.cores
        self.costed = cache(self._costed)
        self.tried = 0

    def _costed(self, model: Model, sizes: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For every tile that fits, the counts along its loops and its least cost; the least cost on 1, 2... cores."""
        problem, limits = Problem(model, sizes, self.tiler.solver.capacity), np.arange(1.0, self.cores + 1)
        limits = np.minimum(limits, model.usable_cores(self.cores))
        if problem.empty:
            return np.array([problem.whole]), np.zeros(1), np.zeros(self.cores)
        points = fitting(problem)
        costs = problem.costs(points, limits)
        self.tried += costs.size
        by_cores = np.minimum.accumulate(costs.min(axis=0, initial=np.inf))
        return np.ceil(np.array(problem.whole) / points), costs.min(axis=1), by_cores

    def kernel(self, kernel: ScheduledKernel, sizes: Mapping[Symbol, int]) -> float:
        slots = dict(enumerate(sizes[size] for size in arguments(kernel)))
        results = [self.tiler.result(kernel, schedule) for schedule in kernel.schedules]
        return min(self.in_waves(x, slots) if x.parallel else self.in_turn(list(x.groups), slots) for x in results)

    def in_turn(self, groups: list[Group], slots: dict[int, int]) -> float:
        if not groups:
            return 0
        first, dependent, independent = groups[0], [], []
        exported = {slot for slot, _ in first.exports}
        for group in groups[1:]:
            (dependent if exported & set(group.slots) else independent).append(group)
            exported |= {slot for slot, _ in group.exports if group in dependent}
        counts, costs, _ = self.costed(first.model, tuple(slots[slot] for slot in first.slots))
        best, seen = math.inf, set()
        for point in costs.argsort():
            if costs[point] >= best:
                break
            exports = tuple((slot, int(counts[point, list(loops)].prod())) for slot, loops in first.exports)
            if exports not in seen:
                seen.add(exports)
                best = min(best, costs[point] + self.in_turn(dependent, slots | dict(exports)))
        return best + self.in_turn(independent, slots)

    def in_waves(self, result: Result, slots: dict[int, int]) -> float:
        tables = [self.costed(x.model, tuple(slots[slot] for slot in x.slots))[2] for x in result.groups]

        def wave(members: list[np.ndarray]) -> float:
            def cores(deadline: float) -> int:
                return sum(int((table > deadline).sum()) + 1 for table in members if table[0])

            return min((deadline for deadline in np.unique(members) if cores(deadline) <= self.cores), default=math.inf)

        best = [0.0]
        for end in range(1, len(tables) + 1):
            best.append(min(best[start] + wave(tables[start:end]) for start in range(end)))
        return best[-1]


def compiled(model: object, chip: Chip) -> ChipProgram:
    graph: Any = ModelSource(model).graph(Options.checked(target=chip), Variant(), Trace())
    return compile_for_chip(graph, chip)


def symbol_values(program: ChipProgram, workload: Workload, size: Mapping[str, int]) -> dict[Symbol, int]:
    return {
        symbol: size[dim] if isinstance(dim, str) else dim
        for parameter in program.plan.graph.parameters
        for symbol, dim in zip(parameter.dims, workload.inputs[parameter.name].dims, strict=True)
        if isinstance(symbol, Symbol)
    }


def compare(program: ChipProgram, cases: list[dict[Symbol, int]]) -> Iterator[tuple[int, int, int, int]]:
    """For each set of sizes: the cycles of AxesReorder, HighPerf and the exhaustive search, and what that tried."""
    tilers = Tiler(program.chip, program.functions.__getitem__, Settings(AXES_REORDER)), program.tiler
    for sizes in cases:
        ordered, searched = (sum(tiler.solve(x, sizes).cycles for x in program.plan.kernels) for tiler in tilers)
        exhaustive = Exhaustive(program.tiler)
        least = sum(exhaustive.kernel(kernel, sizes) for kernel in program.plan.kernels)
        yield ordered, searched, int(least), exhaustive.tried


def main() -> int:
    parser = parser_for(__doc__, FUSION | MORE)
    parser.add_argument("--more", action="store_true", help="the other subgraphs too, where none is named")
    parser.add_argument("--target", default="Ascend910B1")
    parser.add_argument("--cores", type=int, help="for a custom chip")
    parser.add_argument("--ub-bytes", type=int, help="for a custom chip")
    parser.add_argument("--between", type=int, default=0, help="this many more sizes, from the small to the large")
    args = parser.parse_args()
    chip = Chip.named(args.target, cores=args.cores, ub_bytes=args.ub_bytes)
    print_head("Case", "Tilings", "Exhaustive", "HighPerf", "Ratio", "AxesReorder", "Ratio")
    ratios = []
    for name, workload in chosen(FUSION | MORE if args.more or args.names else FUSION, args.names).items():
        program = compiled(workload.onnx_path(name), chip)
        small, large = (size["n"] for size in workload.sizes)
        sizes = [{"n": n} for n in dict.fromkeys(map(round, np.geomspace(small, large, args.between + 2)))]
        rows = compare(program, [symbol_values(program, workload, size) for size in sizes])
        for size, (ordered, searched, least, tried) in zip(sizes, rows, strict=True):
            ratios.append((searched / least, ordered / least))
            cells = f"{least:,}", f"{searched:,}", f"{searched / least:.3f}", f"{ordered:,}", f"{ordered / least:.3f}"
            print_row(label(name, size), f"{tried:,}", *cells)
    print(f"\n{len(ratios)} cases on {chip}.")
    for algorithm, column in zip(("HighPerf", "AxesReorder"), np.array(ratios).T, strict=True):
        print(f"{algorithm}: geometric mean {np.exp(np.log(column).mean()):.3f}, worst {column.max():.3f}")
    return int(any(searched > min(TOLERANCE, ordered) for searched, ordered in ratios))


if __name__ == "__main__":
    sys.exit(main())
