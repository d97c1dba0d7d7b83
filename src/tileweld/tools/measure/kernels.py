"""What each kernel of a run takes, and what it does in that time."""

from __future__ import annotations

import sys
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ...dispatch import Dispatcher
from ...targets.cpu.runtime.build import Build
from ...targets.cpu.runtime.limits import Limits
from .observer import recording

_FEWEST_RUNS = 3
_MOST_BYTES = 32 << 20  # of the tallies of all runs


@dataclass(frozen=True)
class Cost:
    """One kernel's, over all its launches in a run. A branch that is not taken costs nothing."""

    seconds: float
    launches: int
    flops: float  # of its matrix products alone
    bytes: float  # that its tiles read and write, by the tiling model's count

    def floor(self, limits: Limits) -> float:
        """The seconds that it needs at the machine's peak. It can take less, if its data stays in the caches."""
        return max(self.flops / limits.flops, self.bytes / limits.bandwidth)


def measure_kernels(model: Dispatcher, build: Build, feeds: Mapping[str, ArrayLike], seconds: float) -> list[Cost]:
    """Medians over the runs, for each of the kernels of the build that these feeds run on."""
    runs: list[ArrayLike] = []
    deadline = time.perf_counter() + seconds
    with recording(build) as records:
        most_runs = _MOST_BYTES // sys.getsizeof(records.tallies)
        while len(runs) < _FEWEST_RUNS or (len(runs) < most_runs and time.perf_counter() < deadline):
            model.run(feeds)
            runs.append(records.tallies.copy())
            records.tallies.fill(0)
    medians = np.median(np.array(runs), axis=0).tolist()
    return [Cost(ticks / records.clock.rate, round(count), flops, size) for ticks, count, flops, size in medians]


def kinds_text(ops: Iterable[str]) -> str:
    """A kernel's source ops without their names, as in "MatMul, Add x2"."""
    kinds = Counter(op.partition(" ")[0] for op in ops)
    return ", ".join(kind if count == 1 else f"{kind} x{count}" for kind, count in kinds.items())
