"""What tileweld costs apart from its kernels. Every start is a fresh process, and a cold one has an empty cache.

minilm   time to the first result and peak memory, cold and warm, beside ONNX Runtime
cold     each model's first result with an empty cache, beside ONNX Runtime's and that of the tileweld in --beside
call     a call of a one-op model on 8 elements, beside ONNX Runtime
fusion   the cold start of each subgraph of the fusion suite
growth   the first result of each family in growing.py, at one size and at ten times that, with the runtime cached.
         The C compiler counts too. The exit status is 1 if the time or the memory grows more than 15 times.
"""

from __future__ import annotations

import argparse
import compileall
import json
import math
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from any_size import DETR
from cases import print_head, print_row
from client_inputs import hub_files, voice_path
from first_result import loader
from growing import FAMILIES
from onnx import helper
from workloads import FUSION, MODELS, TEXT, Input, Workload

import tileweld
from tileweld.system.machine import usable_cores

Feeds = dict[str, np.ndarray]
CALLS = 20_000  # timed together, since reading the clock costs a good part of one
MOST_GROWTH = 15
MOST_SECONDS = 600  # of one start


class Start(NamedTuple):
    process: float  # seconds from a new process to the first result
    library: float  # the part of them after the engine is imported, which is what the race counts
    peak_mb: float  # of that process, and not of the compilers that it starts
    cpu: float  # seconds after the import, of that process and those compilers
    all_peak_mb: float  # of the largest of them all
    compilers: float  # the compilers' part of `cpu`


class Bench:
    def __init__(self, folder: Path, args: argparse.Namespace) -> None:
        self.folder, self.threads, self.rounds = folder, args.threads, args.rounds
        self.families, self.models, self.beside = args.families, args.models, args.beside
        self.failures: list[str] = []

    def empty_cache(self) -> str:
        return tempfile.mkdtemp(dir=self.folder)

    def start(self, engine: str, path: Path, feeds: Feeds, cache: str, src: Path | None = None) -> Start:
        np.savez(self.folder / "feeds.npz", **feeds)
        script = Path(__file__).with_name("first_result.py")
        command = [sys.executable, script, engine, path, self.folder / "feeds.npz", str(self.threads)]
        begun = time.monotonic()  # the same clock in every process
        environment = os.environ | {"TILEWELD_CACHE_DIR": cache} | ({"PYTHONPATH": str(src)} if src else {})
        report = json.loads(subprocess.check_output(command, env=environment, timeout=MOST_SECONDS))
        times = report["done"] - begun, report["done"] - report["imported"]
        all_peak = max(report["peak_mb"], report["children_peak_mb"])
        return Start(*times, report["peak_mb"], report["cpu"], all_peak, report["children_cpu"])

    @cached_property
    def shared_cache(self) -> str:
        """One that holds only what all models share."""
        self.start("tileweld", *self.saved(one_op()), cache := self.empty_cache())
        return cache

    def primed_cache(self) -> str:
        return str(shutil.copytree(self.shared_cache, self.empty_cache(), dirs_exist_ok=True))

    def primed(self, model: onnx.ModelProto, feeds: Feeds) -> Start:
        """A start that fails, or does not end, takes for ever."""
        onnx.save(model, path := self.folder / "growing.onnx")
        try:
            return median([self.start("tileweld", path, feeds, self.primed_cache()) for _ in range(self.rounds)])
        except subprocess.SubprocessError:
            return Start(*[math.inf] * len(Start._fields))

    def cold_and_primed(self, path: Path, feeds: Feeds) -> list[str]:
        """Seconds with an empty cache, and with one that holds only what all models share."""
        cold, primed = [], []
        for _ in range(self.rounds):
            cold.append(self.start("tileweld", path, feeds, self.empty_cache()))
            primed.append(self.start("tileweld", path, feeds, self.primed_cache()))
        return [f"{median(starts).library:.2f}" for starts in (cold, primed)]

    def saved(self, model: onnx.ModelProto) -> tuple[Path, Feeds]:
        path = self.folder / f"{model.graph.name}.onnx"
        onnx.save(model, path)
        shapes = {x.name: [d.dim_value or 8 for d in x.type.tensor_type.shape.dim] for x in model.graph.input}
        return path, {name: np.random.default_rng(0).random(shape, np.float32) for name, shape in shapes.items()}


def median(starts: Iterable[Start]) -> Start:
    return Start(*map(statistics.median, zip(*starts, strict=True)))


def one_op() -> onnx.ModelProto:
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["n"]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "one_op", [x], [y])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)


def report_minilm(bench: Bench) -> None:
    path, feeds = COLD_CASES["minilm"]()
    starts: dict[str, list[Start]] = {"ONNX Runtime": [], "tileweld, cold": [], "tileweld, warm": []}
    for _ in range(bench.rounds):
        cache = bench.empty_cache()
        for title, each in starts.items():
            each.append(bench.start("tileweld" if "tileweld" in title else "onnxruntime", path, feeds, cache))
    peer = median(starts["ONNX Runtime"])
    print_head("MiniLM's first result", "From a new process, s", "Ratio", "After imports, s", "Ratio", "Peak, MB")
    for title, each in starts.items():
        process, library, peak, *_ = median(each)
        ratios = process / peer.process, library / peer.library
        print_row(title, f"{process:.3f}", f"{ratios[0]:.2f}", f"{library:.3f}", f"{ratios[1]:.2f}", f"{peak:.0f}")


def workload_case(name: str, workload: Workload, size: dict[str, int] | None = None) -> tuple[Path, Feeds]:
    return workload.onnx_path(name), workload.feeds(size or workload.sizes[0], 0)


def t5() -> Any:
    from transformers import T5ForConditionalGeneration

    model = T5ForConditionalGeneration.from_pretrained("google-t5/t5-small")
    return lambda ids, mask, decoded: model(ids, mask, decoded, use_cache=False).logits, model


T5_INPUTS = {
    "input_ids": TEXT["input_ids"],
    "mask": TEXT["attention_mask"],
    "decoded": Input(("batch", "out"), "tokens"),
}


def kokoro_case() -> tuple[Path, Feeds]:
    path = hub_files("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx") / "onnx/model.onnx"
    style = np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype(np.float32)
    return path, {"input_ids": np.array([[0, *range(43, 53), 0]]), "style": style, "speed": np.ones(1, np.float32)}


def piper_case() -> tuple[Path, Feeds]:
    scales = np.array([0, 1, 0], np.float32)  # with no noise
    return voice_path(), {"input": np.arange(14, 44)[None], "input_lengths": np.array([30]), "scales": scales}


COLD_CASES: dict[str, Callable[[], tuple[Path, Feeds]]] = {
    **{name: partial(workload_case, name, workload) for name, workload in MODELS.items()},
    "detr": partial(workload_case, "detr", DETR, {"height": 12, "width": 16}),
    "t5": partial(workload_case, "t5", Workload("models", T5_INPUTS, [dict(batch=1, seq=16, out=8)], t5)),
    "kokoro": kokoro_case,
    "piper": piper_case,
}


def report_cold(bench: Bench) -> None:
    sources = []
    for number, src in enumerate(filter(None, (Path(tileweld.__file__).parents[1], bench.beside))):
        # Copies, so that each has its bytecode, as an installed package does, even if its checkout is read-only.
        sources.append(bench.folder / f"src{number}")
        compileall.compile_dir(shutil.copytree(src / "tileweld", sources[-1] / "tileweld"), quiet=1)
    beside = ("Beside, s", "Its C compilers, CPU s", "Speedup") if bench.beside else ()
    print_head("From a new process", "ONNX Runtime, s", "tileweld, s", "Ratio", "C compilers, CPU s", *beside)
    for name in bench.models:
        case = COLD_CASES[name]()
        engines = [("onnxruntime", None), *(("tileweld", src) for src in sources)]
        starts: list[list[Start]] = [[] for _ in engines]
        for _ in range(bench.rounds):
            for (engine, src), each in zip(engines, starts, strict=True):
                each.append(bench.start(engine, *case, cache := bench.empty_cache(), src))
                shutil.rmtree(cache)
        peer, ours, *others = map(median, starts)
        figures = [peer.process, ours.process, ours.process / peer.process, ours.compilers]
        figures += (x for other in others for x in (other.process, other.compilers, other.process / ours.process))
        print_row(name, *(f"{x:.2f}" for x in figures))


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
        print_row(name, *bench.cold_and_primed(*workload_case(name, workload)))


def report_growth(bench: Bench) -> None:
    print_head("Graph", "Count", "CPU s", "x 10, CPU s", "Ratio", "Peak, MB", "x 10, MB", "Ratio")
    for name in bench.families:
        family = FAMILIES[name]
        small, large = (bench.primed(*family.model(count)) for count in (family.count, 10 * family.count))
        time_ratio, memory_ratio = large.cpu / small.cpu, large.all_peak_mb / small.all_peak_mb
        times = f"{small.cpu:.2f}", f"{large.cpu:.2f}", f"{time_ratio:.1f}"
        memory = f"{small.all_peak_mb:.0f}", f"{large.all_peak_mb:.0f}", f"{memory_ratio:.1f}"
        print_row(name, f"{family.count:,}", *times, *memory)
        if not max(time_ratio, memory_ratio) <= MOST_GROWTH:  # the ratio of two runs that never ended is NaN
            bench.failures.append(f"{name}: ten times the graph takes over {MOST_GROWTH} times the time or memory")


REPORTS: dict[str, Callable[[Bench], None]] = {
    "minilm": report_minilm,
    "cold": report_cold,
    "call": report_call,
    "fusion": report_fusion,
    "growth": report_growth,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("reports", nargs="*", metavar="|".join(REPORTS), default=list(REPORTS))
    parser.add_argument("--threads", type=int, default=usable_cores())
    parser.add_argument("--rounds", type=int, default=3, help="each figure is the median of this many")
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=list(FAMILIES), metavar="NAME")
    parser.add_argument("--models", nargs="+", choices=COLD_CASES, default=list(COLD_CASES), metavar="NAME")
    parser.add_argument("--beside", type=Path, metavar="SRC", help="the src/ of another checkout")
    args = parser.parse_args()
    if unknown := set(args.reports) - set(REPORTS):
        parser.error(f"no report is called {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), args)
        for name in args.reports:
            REPORTS[name](bench)
            print()
    if bench.failures:
        sys.exit("\n".join(bench.failures))


if __name__ == "__main__":
    main()
