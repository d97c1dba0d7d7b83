"""The time to load a saved model, beside ONNX Runtime's to create a session of the same model.

Each load is a fresh process with no compiler, and with a cache that cannot be written, is empty, or has the weights
from an earlier load. The files are in the page cache, for both engines.
"""

from __future__ import annotations

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from cases import chosen, parser_for, print_head, print_row
from workloads import MODELS

import tileweld
from tileweld.system.machine import usable_cores


def start(engine: str, path: Path, folder: Path, cache: Path, threads: int) -> list[float]:
    """Milliseconds to import, to load, and from the new process to the first result; and the peak memory in MB."""
    script = Path(__file__).with_name("first_result.py")
    command = [sys.executable, script, engine, path, folder / "feeds.npz", str(threads)]
    bare = os.environ | {"PATH": "", "CC": "/no/such/compiler", "TILEWELD_CACHE_DIR": str(cache)}
    # An installed package has its bytecode, whatever this shell says about writing it.
    bare |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
    begun = time.monotonic()  # the same clock in every process
    report = json.loads(subprocess.check_output(command, env=bare))
    spans = ("began", "imported"), ("imported", "loaded")
    return [*(1e3 * (report[b] - report[a]) for a, b in spans), 1e3 * (report["done"] - begun), report["peak_mb"]]


def main() -> None:
    parser = parser_for(__doc__, MODELS)
    parser.add_argument("--rounds", type=int, default=7, help="each figure is the median of this many")
    args = parser.parse_args()
    print_head("Model", "File, MB", "Import, ms", "Load, ms", "New process to first result, ms", "Peak, MB")
    for name, workload in chosen(MODELS, args.names or ["minilm", "resnet50"]).items():
        with tempfile.TemporaryDirectory() as temporary:
            folder, source = Path(temporary), Path(workload.onnx_path(name))
            np.savez(folder / "feeds.npz", **(feeds := workload.feeds(workload.sizes[0], 0)))
            model = tileweld.compile(source)
            model.run(feeds)
            model.save(folder / "model.twm")
            caches = {"no cache": Path(os.devnull), "empty cache": folder / "empty", "filled cache": folder / "filled"}
            rows = {f"tileweld, {state}": ("tileweld", folder / "model.twm", path) for state, path in caches.items()}
            rows["onnxruntime"] = "onnxruntime", source, Path(os.devnull)
            starts: dict[str, list[list[float]]] = {row: [] for row in rows}
            for _ in range(1 + args.rounds):  # the first only warms up
                shutil.rmtree(caches["empty cache"], ignore_errors=True)
                for row, (engine, path, cache) in rows.items():
                    starts[row].append(start(engine, path, folder, cache, args.threads or usable_cores()))
            for row, (_, path, _) in rows.items():
                figures = path.stat().st_size / 2**20, *map(statistics.median, zip(*starts[row][1:], strict=True))
                print_row(f"{name}, {row}", *(f"{figure:.0f}" for figure in figures))


if __name__ == "__main__":
    main()
