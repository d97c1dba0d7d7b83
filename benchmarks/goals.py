"""The goals that a race may be given, and its verdict."""

from __future__ import annotations

import argparse
import statistics
from collections.abc import Sequence


def add_goals(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--min-mean", type=float, default=0, help="fail below this geometric mean speed-up")
    parser.add_argument("--min-worst", type=float, default=0, help="fail if any speed-up is below this")


def judge(engine: str, speedups: Sequence[float], args: argparse.Namespace) -> bool:
    """Prints the engine's figures, and says whether they meet the goals. A speed-up of 0 is a failure or wrong."""
    mean = statistics.geometric_mean(speedups) if all(speedups) else 0.0
    print(f"{engine} over the fastest peer of each case: mean {mean:.2f}x, worst {min(speedups):.2f}x")
    return mean > 0 and mean >= args.min_mean and min(speedups) >= args.min_worst
