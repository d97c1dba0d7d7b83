"""Writes a kernel's tiling models as AutoFuse's `model_info.json`."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

from ....ir.sizes import LARGEST, Size, Var, interval, stride
from ....ir.tile import Phase, Sweep
from ....ir.tiling import Case, Launch, ModelAxis, Position, ScheduledKernel
from ....ir.values import Role
from ..code import Memory
from .formulas import Formula, Number, Scope, ascir_text, ascir_texts, ceil_div, names, variable
from .model import Model, formulas
from .settings import AXES_REORDER
from .tiler import Tiler, arguments, exports

_POSITIONS = {Position.ORIGINAL: "ORIGIN", Position.INNER: "INNER", Position.OUTER: "OUTER", Position.MERGED: "MERGED"}
_UINT32 = 2**32
_CACHE_LINES = {3510: 128}  # bytes, by arch, where they are not a 910B's
_LONGEST_REPEATED = 24  # characters


def model_info(tiler: Tiler, kernel: ScheduledKernel) -> str:
    """One entry for each case of each phase of each schedule, in that order.

    Sizes are the host function's `s0`..., and then those that phases export, named `Rm_org_size`, `Rm1_org_size`...
    """
    entries = []
    for schedule in kernel.schedules:
        sizes = {size: f"s{n}" for n, size in enumerate(arguments(kernel))}
        sizes |= {size: f"Rm{n or ''}_org_size" for n, size in enumerate(exports(schedule))}
        for launch in schedule.launches:
            described = _Description(tiler.model(launch.tiled), launch, sizes, _CACHE_LINES.get(tiler.chip.arch, 512))
            ordered = tiler.settings.tiling_algorithm == AXES_REORDER
            entries += [described.entry(case) for case in launch.tiled.cases if ordered or not case.tag]
    return json.dumps({"model_info": entries}, sort_keys=True, separators=(",", ":"))


def _wrapped(x: Number | str) -> list[list[str]]:
    return [[x if isinstance(x, str) else ascir_text(x)]]


def _rows(phase: Phase) -> Iterator[tuple[str, Size]]:
    """For each copy between global memory and the unified buffer, a whole tile's adjacent bytes."""
    whole = {loop.axis: loop.size for loop in phase.loops}
    sweeps = [x for x in phase.body if isinstance(x, Sweep)]
    copies = [("load", x.buffer, x.offset, sweep.axes) for sweep in sweeps for x in sweep.loads]
    copies += [("store", x.buffer, x.offset, sweep.axes) for sweep in sweeps for x in sweep.stores]
    for number, (kind, buffer, offset, axes) in enumerate(x for x in copies if x[1].role is not Role.SCRATCH):
        row = next((whole.get(axis, phase.most(axis.extent)) for axis in axes if stride(offset, axis) == 1), 1)
        yield f"{kind}{number}", row * buffer.dtype.bytes


class _Description:
    """The shared model has no axes for the split over cores, since every machine makes it alike; these are added."""

    def __init__(self, model: Model, launch: Launch, sizes: Mapping[Any, str], cache_line: int) -> None:
        self.axes = {axis.name: axis for axis in model.tiled.axes}
        self.inner = {axis.name: axis.loop for axis in model.tiled.axes if axis.loop}
        known: dict[Var, Number] = {a: variable(sizes[b]) for a, b in zip(model.phase.sizes, launch.sizes, strict=True)}
        for name, loop in self.inner.items():
            known[loop.factor] = 1 if loop.single else variable(f"{name}_size") / loop.align
        self.scope = Scope(known)
        self.outer = [axis.name for axis in model.tiled.axes if axis.position is Position.OUTER]
        self.merged = "".join(self.outer)
        self.per_core = variable(f"{self.merged}b_size")
        self.formulas = formulas(model.function, known, self.per_core)
        use = {**self.formulas.use, Memory.UB: self.formulas.ub_bytes}
        self.use = {memory: use[memory] for memory in Memory if use.get(memory, 0) != 0}
        self.cache_lines = [
            {"node_name": name, "cache_line_expr": _wrapped(self.scope(row)), "cache_line_size": cache_line}
            for name, row in _rows(model.phase)
        ]

    def entry(self, case: Case) -> dict[str, Any]:
        given = [axis for axis in self.axes.values() if axis.position in (Position.ORIGINAL, Position.MERGED)]
        ordered = [*given, *case.order, *(self.axes[name] for name in self.outer)]
        no_tail, normal = [], []
        for name, loop in self.inner.items():
            extent, size = self.scope(loop.extent), self.scope(loop.size)
            if loop.divides:
                no_tail.append([_wrapped(extent), _wrapped(size)])
            elif not loop.single:
                normal.append(_wrapped(variable(f"{name}_size") - ceil_div(extent, loop.align) * loop.align))
        normal += [_wrapped(self.per_core - self.formulas.tiles)] * bool(self.outer)
        pipes = {pipe: cycles for pipe, cycles in self.formulas.pipes.items() if cycles != 0}
        texts, shared = ascir_texts([*self.use.values(), *pipes.values()], _LONGEST_REPEATED)
        labels = (*(memory.name for memory in self.use), *pipes)
        pairs = [[_wrapped(label), _wrapped(text)] for label, text in zip(labels, texts, strict=True)]
        return {
            "shared_exprs": [[_wrapped(name), _wrapped(text)] for name, text in shared.items()],
            "cache_line_config": self.cache_lines,
            "tiling_case_id": case.key,
            "arg_list": [*map(self.axis, ordered), *self.core_axes()],
            "hardware_cons": [
                *pairs[: len(self.use)],
                [_wrapped("CORENUM"), _wrapped(self.formulas.cores)],
            ],
            "objects": pairs[len(self.use) :],
            "eq_exprs": {"NO_TAIL": no_tail} if no_tail else {},
            "leq_exprs": {"NORMAL": normal} if normal else {},
        }

    def axis(self, axis: ModelAxis) -> dict[str, Any]:
        if axis.position is Position.OUTER:
            loop = next(x for name, x in self.inner.items() if self.axes[name].parents == axis.parents)
            size = self.size(ceil_div(self.scope(loop.extent), self.scope(loop.size)))
        elif axis.loop:
            size = self.size(
                1 if axis.loop.single else variable(f"{axis.name}_size"), align=axis.loop.align, solved=True
            )
        else:
            size = self.size(self.scope(axis.size), bounded=axis.size)
        result = self.named(axis.name, axis.position, axis.parents, self.originals(axis.parents), size)
        return result | {"is_last": bool(axis.loop), "is_node_innerest_dim": axis.innermost}

    def core_axes(self) -> list[dict[str, Any]]:
        if not self.outer:
            return []
        originals, merged = self.originals(tuple(self.outer)), (self.merged,)
        tiles = self.size(self.formulas.tiles)
        axes = [
            self.named(f"{self.merged}b", Position.INNER, merged, originals, self.size(self.per_core, solved=True)),
            self.named(f"{self.merged}B", Position.OUTER, merged, originals, self.size(self.formulas.cores)),
        ]
        whole = [self.named(self.merged, Position.MERGED, tuple(self.outer), originals, tiles)] * (len(self.outer) > 1)
        return [*whole, *(axis | {"bind_multicore": True} for axis in axes)]

    def originals(self, parents: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(name for parent in parents for name in self.originals(self.axes[parent].parents) or (parent,))

    def named(
        self, name: str, position: Position, parents: tuple[str, ...], originals: tuple[str, ...], size: dict[str, Any]
    ) -> dict[str, Any]:
        return {
            "name": name,
            "axis_pos": _wrapped(_POSITIONS[position]),
            "bind_multicore": False,
            "is_last": False,
            "is_node_innerest_dim": False,
            "from_axis": "".join(f"{parent}," for parent in parents),
            "orig_axis": "".join(f"{original}," for original in originals),
            "size": size,
        }

    def size(self, x: Number, *, align: int = 1, solved: bool = False, bounded: Size | None = None) -> dict[str, Any]:
        if not isinstance(x, Formula) and x < _UINT32:
            ends = {"min_value": 0, "max_value": 0, "expr_max_value": "0"}
            return {
                "type": "const",
                "symbol_expr": "",
                "const_value": int(x),
                "related_scope": [],
                "align": _wrapped(1),
            } | ends
        low, high = (0, LARGEST) if bounded is None else interval(bounded)
        return {
            "type": "var",
            "symbol_expr": ascir_text(x),
            "const_value": 0,
            "expr_max_value": "null",
            "related_scope": [
                _wrapped(memory.name) for memory, use in self.use.items() if solved and names(x) <= names(use)
            ],
            "align": _wrapped(align),
            "min_value": int(max(low, 0)) if high < LARGEST else -1,
            "max_value": int(high) if high < LARGEST else -1,
        }
