"""Asks whether the tiling model earns its place: times its choice against the winner of a search.

For each case of the fusion suite, the search tries every schedule, and within it moves one thing at a time, phase by
phase: the tile of an axis, the threads, or streaming stores. The winner and the model's choice are then timed afresh,
in alternation. A ratio is the model's time over the winner's, so one below 1 means that the search won by noise.
"""

from __future__ import annotations

import statistics
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from cases import chosen, label, median_seconds, parser_for
from race import error
from workloads import FUSION

import tileweld
from tileweld.model import dispatcher_of
from tileweld.targets.cpu.runtime.solutions import Option, Range, Tiling, observing

SAMPLE_SECONDS = 0.004
LEAST_GAIN = 0.98  # a move has to win by this much twice, or the search would follow the noise
SLIGHT_SHARE = 0.03
HOPELESS = 3  # a schedule that starts this many times behind is not searched
FACTORS = (2, 1 / 2, 8, 1 / 8, 64, 1 / 64, 1.5, 1 / 1.5)


@dataclass(frozen=True)
class Axis:
    extent: int
    align: int
    divides: bool

    @property
    def most(self) -> int:
        return max(-(-self.extent // self.align), 1)

    def legal(self, factors: float) -> int:
        legal = min(max(round(factors), 1), self.most)
        while self.divides and self.most % legal:
            legal += 1
        return legal


@dataclass(frozen=True)
class Phase:
    axes: tuple[Axis, ...]
    factors: tuple[int, ...]
    threads: int
    stream: bool
    cycles: float = field(compare=False)  # that the model predicts for its own choice

    def moves(self, most_threads: int) -> list[Phase]:
        counts = {*(1 << power for power in range(most_threads.bit_length())), most_threads}
        moves = [replace(self, stream=not self.stream), *(replace(self, threads=count) for count in sorted(counts))]
        for factor in FACTORS:
            moves += [self.resized(position, factors * factor) for position, factors in enumerate(self.factors)]
        for position, axis in enumerate(self.axes):
            # More threads gain nothing from a single tile, so this move changes both.
            shared = replace(self.resized(position, -(-axis.most // most_threads)), threads=most_threads)
            moves += [shared, self.resized(position, axis.most)]
        return moves

    def resized(self, position: int, factors: float) -> Phase:
        legal = self.axes[position].legal(factors)
        return replace(self, factors=(*self.factors[:position], legal, *self.factors[position + 1 :]))

    def __str__(self) -> str:
        sizes = zip(self.axes, self.factors, strict=True)
        tile = " x ".join(f"{min(factors * axis.align, axis.extent)}/{axis.extent}" for axis, factors in sizes)
        return f"tile {tile or 'whole'}, {self.threads} thread{'s' * (self.threads > 1)}{', streaming' * self.stream}"


@dataclass(frozen=True)
class Choice:
    """For one kernel. The solver fills in the phases that are left out."""

    schedule: int
    phases: tuple[Phase, ...] = ()


Plan = Mapping[int, Choice]  # by the order in which a call solves its kernels; the solver chooses for those left out


class Case:
    """A model at one size."""

    def __init__(self, model: tileweld.Model, feeds: Sequence[Any]) -> None:
        self.model, self.feeds = model, feeds
        self.build = dispatcher_of(model).run_with(feeds[0])[1]
        self.schedule_counts: dict[int, int] = {}

    @contextmanager
    def following(self, plan: Plan) -> Iterator[dict[int, Choice]]:
        """Imposes the plan. Yields what the next run takes, with nothing left out."""
        taken: dict[int, Choice] = {}
        phases: list[Phase] = []

        def ranked(options: Sequence[Option]) -> None:
            self.schedule_counts[len(taken)] = len(options)
            if choice := plan.get(len(taken)):
                for number, option in enumerate(options):
                    option.eligible = number == choice.schedule

        def tiled(ranges: Sequence[Range], tiling: Tiling) -> None:
            axes = tuple(Axis(r.extent, r.align, bool(r.divides)) for r in ranges)
            if (choice := plan.get(len(taken))) and len(phases) < len(choice.phases):
                wanted = choice.phases[len(phases)]
                tiling.threads, tiling.stream = wanted.threads, wanted.stream
                # An axis may count the tiles of an earlier phase, and so have changed.
                tiling.factors[: len(axes)] = [
                    axis.legal(factors) for axis, factors in zip(axes, wanted.factors, strict=True)
                ]
            factors = tuple(tiling.factors[: len(axes)])
            phases.append(Phase(axes, factors, tiling.threads, bool(tiling.stream), tiling.cycles))

        def decided(options: Sequence[Option], schedule: Any) -> None:
            # Where several schedules were solved, their phases cannot be told apart.
            alone = sum(option.eligible for option in options) == 1
            taken[len(taken)] = Choice(schedule.value, tuple(phases) if alone else ())
            phases.clear()

        with observing(self.build, tiled, ranked, decided):
            yield taken

    def completed(self, plan: Plan) -> Plan:
        for _ in range(2):  # the first run settles the schedules, and the second their phases
            with self.following(plan) as plan:
                self.model.run(self.feeds[0])
        return plan

    def outputs(self, plan: Plan) -> list[Any]:
        with self.following(plan):
            return self.model.run(self.feeds[0])

    def seconds(self, plan: Plan, budget: float = SAMPLE_SECONDS) -> float:
        with self.following(plan):
            return median_seconds(self.model.run, self.feeds, budget)

    def ratio(self, first: Plan, second: Plan, rounds: int, budget: float = SAMPLE_SECONDS) -> float:
        return statistics.median(self.seconds(first, budget) / self.seconds(second, budget) for _ in range(rounds))

    def describe(self, plan: Plan) -> str:
        return " | ".join(f"schedule {c.schedule}: {'; '.join(map(str, c.phases))}" for c in plan.values())


def descend(case: Case, best: Plan, kernel: int, deadline: float) -> tuple[Plan, int]:
    """Moves within one schedule of one kernel while that gains. Also returns the number of plans that it timed."""
    tried, seconds, threads = {best[kernel]}, case.seconds(best), case.build.machine.threads
    while True:
        before = best
        for position, number in agenda(best[kernel], threads):
            phases = best[kernel].phases
            move = phases[position].moves(threads)[number]
            choice = replace(best[kernel], phases=(*phases[:position], move, *phases[position + 1 :]))
            if time.perf_counter() > deadline:
                break
            if choice in tried:
                continue
            tried.add(choice)
            plan = {**best, kernel: choice}
            if case.seconds(plan) < LEAST_GAIN * seconds:
                if case.ratio(plan, best, 1) < LEAST_GAIN:
                    best = case.completed(plan)
                seconds = case.seconds(best)
        if best is before:
            return best, len(tried)


def agenda(choice: Choice, threads: int) -> list[tuple[int, int]]:
    """Each phase's position with each of its moves. Slight phases come last, since the time may run out."""
    slight = SLIGHT_SHARE * sum(phase.cycles for phase in choice.phases)
    turns = [
        (phase.cycles < slight, number, position)
        for position, phase in enumerate(choice.phases)
        for number in range(len(phase.moves(threads)))
    ]
    return [(position, number) for _, number, position in sorted(turns)]


def search(case: Case, best: Plan, seconds: float) -> tuple[Plan, int]:
    """The schedules that the model passed over come first, so that its own gets whatever time they leave."""
    starts = [
        (kernel, schedule)
        for kernel, count in case.schedule_counts.items()
        for schedule in sorted(range(count), key=lambda number: number == best[kernel].schedule)
    ]
    tried = 0
    for number, (kernel, schedule) in enumerate(starts):
        found, count = case.completed({**best, kernel: Choice(schedule)}), 1
        if case.ratio(found, best, 1) < HOPELESS:
            start = time.perf_counter()
            found, count = descend(case, found, kernel, start + seconds / (len(starts) - number))
            seconds -= time.perf_counter() - start
            if found != best and case.ratio(found, best, 3) < 1:
                best = found
        tried += count
    return best, tried


def main() -> int:
    parser = parser_for(__doc__, FUSION)
    parser.add_argument("--seconds", type=float, default=5, help="of search for each case")
    parser.add_argument("--rounds", type=int, default=9, help="of the final alternation")
    parser.add_argument("--max-mean", type=float, default=float("inf"), help="fail above this geometric mean ratio")
    parser.add_argument("--max-worst", type=float, default=float("inf"), help="fail if any ratio is above this")
    args = parser.parse_args()
    ratios = {}
    for name, workload in chosen(FUSION, args.names).items():
        model = tileweld.compile(workload.onnx_path(name), threads=args.threads)
        for size in workload.sizes:
            case, title = Case(model, [workload.feeds(size, seed) for seed in range(2)]), label(name, size)
            own = case.completed({})
            winner, tried = search(case, own, args.seconds)
            if not error(case.outputs(winner), case.outputs(own)) <= workload.max_error:
                sys.exit(f"{title}: the result changes with the choice of {case.describe(winner)}")
            ratios[title] = 1.0 if winner == own else case.ratio(own, winner, args.rounds, 0.03)
            print(f"{title}: {ratios[title]:.2f}, at {1e3 * case.seconds(own, 0.03):.4g} ms, of {tried} tried")
            print(f"  model:  {case.describe(own)}\n  winner: {case.describe(winner)}", flush=True)
    mean, worst = statistics.geometric_mean(ratios.values()), max(ratios, key=ratios.__getitem__)
    print(f"the model's time over the winner's: mean {mean:.2f}, worst {ratios[worst]:.2f} ({worst})")
    return 0 if mean <= args.max_mean and ratios[worst] <= args.max_worst else 1


if __name__ == "__main__":
    sys.exit(main())
