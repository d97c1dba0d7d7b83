"""The fresh process of startup.py and loading.py: loads a model with one engine, runs it, and prints times as JSON.

python first_result.py ENGINE MODEL.onnx FEEDS.npz THREADS
"""

from __future__ import annotations

import json
import os
import resource
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

Run = Callable[[dict[str, np.ndarray]], Any]


def loader(engine: str, threads: int) -> Callable[[str], Run]:
    """Imports the engine, and no more."""
    if engine == "tileweld":
        import tileweld

        return lambda path: tileweld.compile(path, threads=threads).run

    import onnxruntime

    def load(path: str) -> Run:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        return lambda feeds: session.run(None, feeds)

    return load


def cpu_seconds() -> float:
    """Of this process, and of the children that have ended."""
    return sum(os.times()[:4])


def main(engine: str, path: str, feeds_path: str, threads: str) -> None:
    feeds, began = dict(np.load(feeds_path)), time.monotonic()
    load = loader(engine, int(threads))
    imported, cpu = time.monotonic(), cpu_seconds()
    run = load(path)
    loaded = time.monotonic()
    run(feeds)
    done, cpu = time.monotonic(), cpu_seconds() - cpu
    with open("/proc/self/status") as status:
        peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024
    children_peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    times = {"began": began, "imported": imported, "loaded": loaded, "done": done, "cpu": cpu}
    print(
        json.dumps(times | {"peak_mb": peak, "children_peak_mb": children_peak, "children_cpu": sum(os.times()[2:4])})
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
