"""Runs consecutive kernels from one arena, with one launch.

The arena comes from PyTorch's allocator at each run, which makes it safe among threads and streams. That allocator
hands the same blocks out again, so addresses recur, and the graph needs no memory and no copies of its own.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from ...ir.program import Fault
from ...ir.values import Buffer
from ...schedule.memory import plan_slots
from ..expressions import Values
from ..host import Failed, Failure
from .device import Device
from .program import GpuProgram, NamedStep, Solution

_MOST_SIZES, _MOST_ADDRESSES = 64, 4  # sets of each that are remembered; the second for each of the first
_ALIGNMENT, _FAULT_BYTES = 256, 16
_INT64, _BYTE = np.dtype(np.int64), np.dtype(np.uint8)


def aligned(size: int) -> int:
    """Even an empty buffer gets an address of its own."""
    return -(-max(size, 1) // _ALIGNMENT) * _ALIGNMENT


@dataclass(frozen=True)
class Placed:
    """A stretch at some sizes. Its arena has a record for each fault, then the slots, then the steps' workspace."""

    solutions: list[Solution]
    faults: dict[str, int]  # these two have offsets in the arena
    offsets: list[dict[Buffer, int]]  # for each step
    arena_bytes: int
    bound: dict[tuple[int, ...], list[Any]] = field(default_factory=dict)  # its launches, by their addresses


class Stretch:
    def __init__(
        self, program: GpuProgram, device: Device, steps: Sequence[NamedStep], outside: Collection[Buffer]
    ) -> None:
        """The buffers that are used `outside` have memory of their own."""
        self.program, self.device, self.steps, self._launch = program, device, steps, device.launcher()
        used = dict.fromkeys(buffer for named in steps for buffer in named.step.reads + named.step.writes)
        self.slots = plan_slots([named.step for named in steps], outside, ())
        inside = {buffer for slot in self.slots for buffer in slot}
        constants = steps[0].plan.lowered.constants
        self.operands = [buffer for buffer in used if buffer not in inside and buffer not in constants]
        self._used = used.keys()
        self._placed = lru_cache(_MOST_SIZES)(self._place)

    def _place(self, sizes: tuple[tuple[str, int], ...]) -> Placed:
        solutions = [self.program.solve(named, dict(sizes)) for named in self.steps]
        messages = dict.fromkeys(fault for x in solutions for launch in x.launches for fault in launch.faults)
        elements = {buffer: count for solution in solutions for buffer, count in solution.elements.items()}
        start, shared = aligned(_FAULT_BYTES * len(messages)), dict[Buffer, int]()
        for slot in self.slots:
            shared |= dict.fromkeys(slot, start)
            start += aligned(max(elements.get(buffer, 0) * buffer.dtype.bytes for buffer in slot))
        offsets, end = [], start
        for named, solution in zip(self.steps, solutions, strict=True):
            own, at = {buffer: shared[buffer] for buffer in solution.elements if buffer in shared}, start
            for buffer, count in solution.elements.items():
                if buffer not in named.step.reads and buffer not in named.step.writes:
                    own[buffer], at = at, at + aligned(count * buffer.dtype.bytes)
            offsets.append(own)
            end = max(end, at)
        # Few distinct sizes keep the allocator's pool small, however many sizes the model sees.
        size = 1 << (end - 1).bit_length() if end < 1 << 28 else -(-end >> 28) << 28
        return Placed(solutions, {x: _FAULT_BYTES * n for n, x in enumerate(messages)}, offsets, size)

    def run(self, operands: Sequence[torch.Tensor], constants: Mapping[Buffer, torch.Tensor], sizes: Values) -> None:
        device, placed = self.device, self._placed(tuple(sizes.items()))
        arena = device.empty([placed.arena_bytes], _BYTE)
        records = arena[: _FAULT_BYTES * len(placed.faults)].zero_() if placed.faults else None
        # An empty tensor has no address, and a load that is hoisted out of an empty loop still needs one.
        addresses = (base := arena.data_ptr(), *[x.data_ptr() or base for x in operands])
        if (launches := placed.bound.get(addresses)) is None:
            places = {x: tensor.data_ptr() or base for x, tensor in constants.items() if x in self._used}
            places.update(zip(self.operands, addresses[1:], strict=True))
            launches = placed.bound[addresses] = _bound(device, placed, places, base)
            for stale in list(placed.bound)[:-_MOST_ADDRESSES]:
                placed.bound.pop(stale, None)
        self._launch(launches)
        if records is not None:
            found = device.download(records).view(_INT64).reshape(-1, 2).tolist()
            for message, (index, extent) in zip(placed.faults, found, strict=True):
                if extent:
                    raise Failed(Failure(Fault(message), index, extent - 1))


def _bound(device: Device, placed: Placed, places: Mapping[Buffer, int], arena: int) -> list[Any]:
    launches = []
    for solution, offsets in zip(placed.solutions, placed.offsets, strict=True):
        for launch in (launch for launch in solution.launches if launch.programs > 0):
            buffers = (arena + offsets[x] if x in offsets else places[x] for x in launch.buffers)
            faults = (arena + placed.faults[fault] for fault in launch.faults)
            launches.append(device.bind(launch.code, launch.programs, (*buffers, *faults, *launch.numbers)))
    return launches
