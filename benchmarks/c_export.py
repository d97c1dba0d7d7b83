"""Exports models as C, builds them with -Wall -Wextra -Werror, and compares them with the Python API.

The Python API uses the same compiler. The two take turns, on the same inputs, and a time is the median of the rounds'
medians. The error is the relative L2 distance between their outputs, which is 0 if they are the same numbers.
"""

from __future__ import annotations

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from pathlib import Path

import numpy as np
from cases import FEWEST_RUNS, chosen, label, median_seconds, parser_for, print_head, print_row
from race import PARK_S, error
from workloads import WORKLOADS

import tileweld
from tileweld.system.machine import usable_cores


def compare(model: tileweld.Model, feeds: dict[str, np.ndarray], folder: Path, args: Namespace) -> list[str]:
    for number, array in enumerate(feeds.values()):
        np.save(folder / f"input{number}.npy", array)
    given = [f"{name}=input{number}.npy" for number, name in enumerate(feeds)]

    def example(*flags: str) -> str:
        command = ["build/example", "--threads", str(args.threads or 0), *flags, *given]
        return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout

    example("-o", "results")
    want = model.run(feeds)
    distance = error([np.load(folder / f"results/output{number}.npy") for number in range(len(want))], want)
    in_python, in_c = [], []
    for _ in range(args.rounds):
        time.sleep(PARK_S)
        in_python.append(median_seconds(model.run, [feeds], args.seconds))
        time.sleep(PARK_S)
        printed = example("--repeat", str(max(FEWEST_RUNS, round(args.seconds / in_python[-1]))))
        in_c.append(float(re.findall(r"median (\S+) ms", printed)[-1]) / 1e3)
    ratio = statistics.median(c / python for c, python in zip(in_c, in_python, strict=True))
    return [*(f"{statistics.median(x) * 1e3:.2f}" for x in (in_python, in_c)), f"{ratio:.3f}", f"{distance:.1g}"]


def main() -> None:
    parser = parser_for(__doc__, WORKLOADS)
    parser.set_defaults(names=["minilm", "resnet50"])
    parser.add_argument("--compilers", nargs="+", default=["gcc", "clang"])
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=0.7, help="for each side, in each round")
    args = parser.parse_args()
    print_head("Model", "Compiler", "make, s", "Python, ms", "C, ms", "C / Python", "Error")
    for name, workload in chosen(WORKLOADS, args.names).items():
        path = workload.onnx_path(name)
        with tempfile.TemporaryDirectory() as folder:
            export = [sys.executable, "-m", "tileweld", "export", str(path), "--target", "c", "-o", folder]
            subprocess.run(export, check=True, stdout=subprocess.DEVNULL)
            for compiler in args.compilers:
                os.environ["CC"], start = compiler, time.perf_counter()
                subprocess.run(["make", f"-sj{usable_cores()}", "CFLAGS=-Wall -Wextra -Werror"], cwd=folder, check=True)
                built = f"{time.perf_counter() - start:.1f}"
                model = tileweld.compile(path, threads=args.threads)
                for size in workload.sizes:
                    cells = compare(model, workload.feeds(size, 0), Path(folder), args)
                    print_row(label(name, size), compiler, built, *cells)


if __name__ == "__main__":
    main()
