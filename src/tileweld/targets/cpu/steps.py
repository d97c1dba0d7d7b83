"""Prints the loop over a tile's steps, which ends where a mask hides the rest of all its rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ...ir import ops
from ...ir.dtypes import DType
from ...ir.sizes import Axis, Symbol
from ...ir.tile import HIDING, LAST_STEP, PROBED, STEP, Phase, Store, Sweep
from ...ir.values import Buffer, Role, Value
from ..c_text import Writer, integer
from .c_text import declare_size
from .sweeps import print_sweep

_NEEDED, _COUNT = Symbol("needed"), Symbol("steps")
_FOUND = Buffer("found", DType.F32, 1, Role.SCRATCH)


@contextmanager
def each_step(out: Writer, phase: Phase, width: int) -> Iterator[Callable[[], None]]:
    """What it gives is to be called once the step's peaks are known, and before any result is stored."""
    if not (steps := phase.steps):
        yield lambda: None
        return
    extent = integer(steps.extent)

    def find(reduction: ops.Reduction, value: Value) -> None:
        tiled = [loop.axis for loop in phase.loops if loop.axis in value.axes]
        axes: tuple[Axis, ...] = (*tiled, *value.axes.difference(tiled))
        out(f"tw_f32 {_FOUND}[TW_LANES];")
        store = Store(_FOUND, 0, value, reduction if axes else None)
        print_sweep(out, Sweep(axes, (store,), axes, axes[-1] if axes else None), width, ())

    def check() -> None:
        """Beside scores that are all hidden, as a padded row's may be, the skipped ones would have a weight."""
        if steps.probe:
            with out.block(f"if ({LAST_STEP} == 0 && {_NEEDED} < {extent})"):
                find(ops.MINIMUM, steps.probe.peak)
                with out.block(f"if (!({_FOUND}[0] > {HIDING / 10}f))"):
                    out(f"{_NEEDED} = {extent}, {_COUNT} = {integer(steps.count(_NEEDED))}, {STEP} = -1;", "continue;")

    out(f"int64_t {_NEEDED} = {integer(steps.needed(steps.last))};")
    if steps.probe:
        with out.block(f"while ({_NEEDED} > {steps.probe.size})"):
            declare_size(out, PROBED, integer((_NEEDED - 1) // steps.probe.size * steps.probe.size))
            declare_size(out, steps.span, integer(_NEEDED - PROBED))
            find(ops.MAXIMUM, steps.probe.mask)
            out(f"if (!({_FOUND}[0] <= {HIDING}f)) break;", f"{_NEEDED} = {PROBED};")
    out(f"int64_t {_COUNT} = {integer(steps.count(_NEEDED))};")
    with out.block(f"for (int64_t {STEP} = 0; {STEP} < {_COUNT}; {STEP}++)"):
        for symbol, size in steps.known(_NEEDED, _COUNT).items():
            declare_size(out, symbol, integer(size))
        yield check
