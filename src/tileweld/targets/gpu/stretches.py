"""Runs consecutive kernels from one arena, with one launch.

The arena comes from PyTorch's allocator at each run, which makes it safe among threads and streams. That allocator
hands the same blocks out again, so most addresses recur, and the graph needs no memory and no copies of its own.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch

from ...errors import TileweldError
from ...ir.program import Fault
from ...ir.values import Buffer
from ...schedule.memory import plan_slots
from ..expressions import Values
from ..host import Failed, Failure
from .device import Device
from .program import GpuProgram, Launch, NamedStep

_MOST_SIZES = 64  # sets of them that are remembered
_MOST_PROGRAMS = 2**31 - 1
_ALIGNMENT, _FAULT_BYTES = 256, 16
_INT64, _BYTE = np.dtype(np.int64), np.dtype(np.uint8)
_ABSOLUTE, _ARENA = 0, 1  # the first two of a run's addresses, of which the first is 0. Its operands' follow.


class _Call(NamedTuple):
    launch: Launch
    pointers: list[tuple[int, int]]  # each is one of a run's addresses, by its number, and an offset from it
    uses: frozenset[int]


@dataclass
class _Placed:
    """A stretch at some sizes. Its arena has a record for each fault, then the slots, then the steps' workspace."""

    calls: list[_Call]
    faults: list[str]
    arena_bytes: int
    latest: tuple[list[int], list[Any]] | None = None  # the addresses of a run, and its calls as they were bound


class Stretch:
    def __init__(
        self,
        program: GpuProgram,
        device: Device,
        steps: Sequence[NamedStep],
        constants: Mapping[Buffer, torch.Tensor],
        outside: Collection[Buffer],
    ) -> None:
        """The buffers that are used `outside` have memory of their own."""
        self.program, self.device, self.steps, self._launch = program, device, steps, device.launcher()
        used = dict.fromkeys(buffer for named in steps for buffer in named.step.reads + named.step.writes)
        self._slots = plan_slots([named.step for named in steps], outside, ())
        inside = {buffer for slot in self._slots for buffer in slot}
        self.operands = [buffer for buffer in used if buffer not in inside and buffer not in constants]
        # An empty tensor has no address, and a load that is hoisted out of an empty loop still needs one.
        own = {buffer: constants[buffer].data_ptr() for buffer in used if buffer in constants}
        self._places = {buffer: (_ABSOLUTE if address else _ARENA, address) for buffer, address in own.items()}
        self._places |= {buffer: (number, 0) for number, buffer in enumerate(self.operands, _ARENA + 1)}
        self._placed = lru_cache(_MOST_SIZES)(self._place)

    def _place(self, sizes: tuple[tuple[str, int], ...]) -> _Placed:
        solutions = [self.program.solve(named, dict(sizes)) for named in self.steps]
        faults = list(dict.fromkeys(fault for x in solutions for launch in x.launches for fault in launch.faults))
        elements = {buffer: count for solution in solutions for buffer, count in solution.elements.items()}
        start, places, calls = _aligned(_FAULT_BYTES * len(faults)), dict(self._places), []
        for slot in self._slots:
            places |= dict.fromkeys(slot, (_ARENA, start))
            start += _aligned(max(elements.get(buffer, 0) * buffer.dtype.bytes for buffer in slot))
        end = start
        for solution in solutions:
            workspace, at = {}, start
            for buffer in (buffer for buffer in solution.elements if buffer not in places):
                workspace[buffer], at = (_ARENA, at), at + _aligned(solution.elements[buffer] * buffer.dtype.bytes)
            end = max(end, at)
            for launch in (launch for launch in solution.launches if launch.programs > 0):
                if launch.programs > _MOST_PROGRAMS:
                    raise TileweldError(f"one launch cannot take {launch.programs} tiles; pass smaller inputs")
                pointers = [places.get(buffer) or workspace[buffer] for buffer in launch.buffers]
                pointers += ((_ARENA, _FAULT_BYTES * faults.index(fault)) for fault in launch.faults)
                calls.append(_Call(launch, pointers, frozenset(number for number, _ in pointers)))
        # Few distinct sizes keep the allocator's pool small, however many sizes the model sees.
        return _Placed(calls, faults, 1 << (end - 1).bit_length() if end < 1 << 28 else -(-end >> 28) << 28)

    def _bound(self, placed: _Placed, addresses: list[int]) -> list[Any]:
        """Only the calls whose addresses have changed are bound again."""

        def bind(call: _Call) -> Any:
            pointers = (addresses[number] + offset for number, offset in call.pointers)
            return self.device.bind(call.launch.code, call.launch.programs, (*pointers, *call.launch.numbers))

        if (latest := placed.latest) is None:
            bound = list(map(bind, placed.calls))
        elif latest[0] == addresses:
            return latest[1]
        else:
            moved = {number for number, address in enumerate(latest[0]) if address != addresses[number]}
            bound = [
                old if moved.isdisjoint(x.uses) else bind(x) for x, old in zip(placed.calls, latest[1], strict=True)
            ]
        placed.latest = addresses, bound
        return bound

    def run(self, operands: Sequence[torch.Tensor], sizes: Values) -> None:
        placed = self._placed(tuple(sizes.items()))
        arena = self.device.empty([placed.arena_bytes], _BYTE)
        records = arena[: _FAULT_BYTES * len(placed.faults)].zero_() if placed.faults else None
        base = arena.data_ptr()
        self._launch(self._bound(placed, [0, base, *[x.data_ptr() or base for x in operands]]))
        if records is not None:
            found = self.device.download(records).view(_INT64).reshape(-1, 2).tolist()
            for message, (index, extent) in zip(placed.faults, found, strict=True):
                if extent:
                    raise Failed(Failure(Fault(message), index, extent - 1))


def _aligned(size: int) -> int:
    """Even an empty buffer gets an address of its own."""
    return -(-max(size, 1) // _ALIGNMENT) * _ALIGNMENT
