"""Sets each large fusion case, and each size of each model, beside the least time that the machine allows.

The floor is the longer of two times. One is that of the matrix products' flops, as tileweld does them (so after
Winograd), at the FMA peak. The other is that of the compulsory bytes: the inputs and the packed weights read once,
and the outputs written once. A case that stays partly in the last cache can beat it. The limits are measured
again in every round, in alternation with the case, since a shared machine drifts.

A subgraph has two more limits. "Passes" is the time of the bytes that its schedule moves, which is more than the
floor where a tensor has to be read again. "In cache" is the time of its instructions alone: the same kernel on one
thread at the case's small size, which the cache holds, scaled up and divided by the threads.
"""

from __future__ import annotations

import statistics
from dataclasses import astuple

from cases import chosen, label, median_seconds, parser_for, print_head, print_row
from workloads import WORKLOADS

import tileweld
from tileweld.store.cache import Cache
from tileweld.targets.cpu.runtime.limits import Limits, measure
from tileweld.targets.cpu.runtime.solutions import solve


def transfer_seconds(read: int, written: int, limits: Limits) -> float:
    """Reading and writing overlap, so as many bytes as pair off move at the rate of a copy."""
    paired = min(read, written)
    return 2 * paired / limits.copy + (read - paired) / limits.read + (written - paired) / limits.write


def in_cache_seconds(name: str, size: dict[str, int], seconds: float) -> float:
    workload = WORKLOADS[name]
    model = tileweld.compile(workload.onnx_path(name), threads=1)
    small, large = (workload.feeds(sizes, 0) for sizes in (workload.sizes[0], size))
    few, many = (max(array.size for array in (*feeds.values(), *model.run(feeds))) for feeds in (small, large))
    return median_seconds(model.run, [small, small], seconds) * many / few


def main() -> None:
    parser = parser_for(__doc__, WORKLOADS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.25, help="for each case and round")
    args = parser.parse_args()
    columns = "Floor, ms", "Time, ms", "Over floor", "Of peak", "Passes, ms", "In cache, ms"
    print_head("Case", "MB read", "MB written", "GFLOP", "Bound by", *columns)
    seen: list[Limits] = []
    for name, workload in chosen(WORKLOADS, args.names).items():
        model = tileweld.compile(workload.onnx_path(name), threads=args.threads)
        for size in workload.sizes[-1:] if workload.suite == "fusion" else workload.sizes:
            feeds = [workload.feeds(size, seed) for seed in range(2)]
            outputs, build = model._dispatcher.run_with(feeds[0])
            read = build.panel_bytes + sum(array.nbytes for array in feeds[0].values())
            written = sum(array.nbytes for array in outputs)
            del outputs
            kernels = solve(build, [feeds[0][info.name].shape for info in build.inputs])
            tilings = [phase.tiling for kernel in kernels for phase in kernel.phases[kernel.schedule]]
            flops, moved = sum(tiling.flops for tiling in tilings), sum(tiling.bytes for tiling in tilings)
            times = []
            for _ in range(args.rounds):
                seen.append(measure(build.isa, build.machine, Cache(), 0))
                times.append(median_seconds(model.run, feeds, args.seconds))
            seconds, limits = statistics.median(times), typical(seen[-args.rounds :])
            floors = {"memory": transfer_seconds(read, written, limits), "FMA": flops / limits.flops}
            bound = max(floors, key=floors.__getitem__)
            print_row(
                label(name, size),
                f"{read / 1e6:.1f}",
                f"{written / 1e6:.1f}",
                f"{flops / 1e9:.2f}" if flops else "",
                bound,
                f"{1e3 * floors[bound]:.2f}",
                f"{1e3 * seconds:.2f}",
                f"{seconds / floors[bound]:.2f}",
                f"{floors['FMA'] / seconds:.0%}" if flops else "",
                "" if flops else f"{1e3 * transfer_seconds(max(int(moved) - written, 0), written, limits):.2f}",
                "" if flops else f"{1e3 * in_cache_seconds(name, size, args.seconds) / build.machine.threads:.2f}",
            )
    print(f"\nMedian limits of {build.isa.name} on {build.machine.threads} threads: {typical(seen)}")


def typical(measured: list[Limits]) -> Limits:
    return Limits(*map(statistics.median, zip(*map(astuple, measured), strict=True)))


if __name__ == "__main__":
    main()
