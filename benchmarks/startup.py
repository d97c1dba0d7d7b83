"""What tileweld costs apart from its kernels. Every start is a fresh process, and a cold one has an empty cache.

minilm   time to the first result and peak memory, cold and warm, beside ONNX Runtime
call     a call of a one-op model on 8 elements, beside ONNX Runtime
fusion   the cold start of each subgraph of the fusion suite
scaling  the cold start of graphs that are long, wide, or deep in reductions, at half and at full size
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from cases import print_head, print_row
from first_result import loader
from onnx import helper, numpy_helper
from workloads import FUSION, MODELS

from tileweld.runtime.machine import usable_cores

Feeds = dict[str, np.ndarray]
CALLS = 20_000  # timed together, since reading the clock costs a good part of one
WIDTH = 64


class Start(NamedTuple):
    process: float  # seconds from a new process to the first result
    library: float  # the part of them after the engine is imported, which is what the race counts
    peak_mb: float  # of that process, and not of the compilers that it starts


class Bench:
    def __init__(self, folder: Path, threads: int, rounds: int) -> None:
        self.folder, self.threads, self.rounds = folder, threads, rounds

    def empty_cache(self) -> str:
        return tempfile.mkdtemp(dir=self.folder)

    def start(self, engine: str, path: Path, feeds: Feeds, cache: str) -> Start:
        np.savez(self.folder / "feeds.npz", **feeds)
        script = Path(__file__).with_name("first_result.py")
        command = [sys.executable, script, engine, path, self.folder / "feeds.npz", str(self.threads)]
        begun = time.monotonic()  # the same clock in every process
        report = json.loads(subprocess.check_output(command, env=os.environ | {"TILEWELD_CACHE_DIR": cache}))
        return Start(report["done"] - begun, report["done"] - report["imported"], report["peak_mb"])

    def cold_and_primed(self, path: Path, feeds: Feeds) -> list[str]:
        """Seconds with an empty cache, and with one that holds only what all models share."""
        cold, primed = [], []
        for _ in range(self.rounds):
            cold.append(self.start("tileweld", path, feeds, self.empty_cache()))
            self.start("tileweld", *self.saved(one_op()), cache := self.empty_cache())
            primed.append(self.start("tileweld", path, feeds, cache))
        return [f"{median(starts).library:.2f}" for starts in (cold, primed)]

    def saved(self, model: onnx.ModelProto) -> tuple[Path, Feeds]:
        path = self.folder / f"{model.graph.name}.onnx"
        onnx.save(model, path)
        shapes = {x.name: [d.dim_value or 8 for d in x.type.tensor_type.shape.dim] for x in model.graph.input}
        return path, {name: np.random.default_rng(0).random(shape, np.float32) for name, shape in shapes.items()}


def median(starts: Iterable[Start]) -> Start:
    return Start(*map(statistics.median, zip(*starts, strict=True)))


def model_of(
    name: str, nodes: list[onnx.NodeProto], inputs: dict[str, list[int | str]], **constants: np.ndarray
) -> onnx.ModelProto:
    graph = helper.make_graph(
        nodes,
        name,
        [helper.make_tensor_value_info(key, onnx.TensorProto.FLOAT, shape) for key, shape in inputs.items()],
        [helper.make_tensor_value_info(nodes[-1].output[0], onnx.TensorProto.FLOAT, None)],
        [numpy_helper.from_array(value, key) for key, value in constants.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)


def one_op() -> onnx.ModelProto:
    return model_of("one_op", [helper.make_node("Relu", ["x"], ["y"])], {"x": ["n"]})


def chain(count: int) -> onnx.ModelProto:
    """Mixes in a second input, so that nothing folds."""
    steps = [("Add", "y"), ("Tanh",), ("Mul", "y"), ("Abs",), ("Sub", "y")]
    nodes = [
        helper.make_node(op, [f"x{i}", *others], [f"x{i + 1}"])
        for i in range(count)
        for op, *others in [steps[i % len(steps)]]
    ]
    return model_of("chain", nodes, {"x0": ["n", WIDTH], "y": ["n", WIDTH]})


def concat(count: int) -> onnx.ModelProto:
    inputs: dict[str, list[int | str]] = {f"x{i}": ["n", 1 + i % 7] for i in range(count)}
    return model_of("concat", [helper.make_node("Concat", list(inputs), ["y"], axis=1)], inputs)


def normalisations(count: int) -> onnx.ModelProto:
    scales = {f"scale{i}": np.random.default_rng(i).random(WIDTH, np.float32) for i in range(count)}
    nodes = [helper.make_node("LayerNormalization", [f"x{i}", f"scale{i}"], [f"x{i + 1}"]) for i in range(count)]
    return model_of("normalisations", nodes, {"x0": ["n", WIDTH]}, **scales)


def report_minilm(bench: Bench) -> None:
    workload = MODELS["minilm"]
    path, feeds = workload.onnx_path("minilm"), workload.feeds(workload.sizes[0], 0)
    starts: dict[str, list[Start]] = {"ONNX Runtime": [], "tileweld, cold": [], "tileweld, warm": []}
    for _ in range(bench.rounds):
        cache = bench.empty_cache()
        for title, each in starts.items():
            each.append(bench.start("tileweld" if "tileweld" in title else "onnxruntime", path, feeds, cache))
    peer = median(starts["ONNX Runtime"])
    print_head("MiniLM's first result", "From a new process, s", "Ratio", "After imports, s", "Ratio", "Peak, MB")
    for title, each in starts.items():
        process, library, peak = median(each)
        ratios = process / peer.process, library / peer.library
        print_row(title, f"{process:.3f}", f"{ratios[0]:.2f}", f"{library:.3f}", f"{ratios[1]:.2f}", f"{peak:.0f}")


def report_call(bench: Bench) -> None:
    path, feeds = bench.saved(one_op())
    runs = {engine: loader(engine, bench.threads)(str(path)) for engine in ("onnxruntime", "tileweld")}
    times: dict[str, list[float]] = {engine: [] for engine in runs}
    for _ in range(3 * bench.rounds):
        for engine, run in runs.items():
            start = time.perf_counter()
            for _ in range(CALLS):
                run(feeds)
            times[engine].append((time.perf_counter() - start) / CALLS)
    print_head("Relu of 8 elements", "A call, us")
    for engine, each in times.items():
        print_row(engine, f"{1e6 * statistics.median(each):.2f}")


def report_fusion(bench: Bench) -> None:
    print_head("First result after imports", "Empty cache, s", "Runtime cached, s")
    for name, workload in FUSION.items():
        print_row(name, *bench.cold_and_primed(workload.onnx_path(name), workload.feeds(workload.sizes[0], 0)))


def report_scaling(bench: Bench) -> None:
    print_head("First result after imports", "Empty cache, s", "Runtime cached, s")
    graphs = [(chain, 5000, "chained nodes"), (concat, 300, "inputs of a Concat"), (normalisations, 20, "layer norms")]
    for make, full, noun in graphs:
        for count in full // 2, full:
            print_row(f"{count:,} {noun}", *bench.cold_and_primed(*bench.saved(make(count))))


REPORTS: dict[str, Callable[[Bench], None]] = {
    "minilm": report_minilm,
    "call": report_call,
    "fusion": report_fusion,
    "scaling": report_scaling,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("reports", nargs="*", metavar="|".join(REPORTS), default=list(REPORTS))
    parser.add_argument("--threads", type=int, default=usable_cores())
    parser.add_argument("--rounds", type=int, default=3, help="each figure is the median of this many")
    args = parser.parse_args()
    if unknown := set(args.reports) - set(REPORTS):
        parser.error(f"no report is called {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as folder:
        for name in args.reports:
            REPORTS[name](Bench(Path(folder), args.threads, args.rounds))
            print()


if __name__ == "__main__":
    main()
