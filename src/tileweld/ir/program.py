"""What a compile produces and the runtime consumes. Plain data: loading it needs nothing of the compiler."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class TensorInfo:
    """An input or an output of a model. A size is a number, or the text of a symbol or an expression."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...]
    updated: bool = field(default=False, repr=False)  # an input that a run writes to


@dataclass(frozen=True)
class Kernel:
    """One fused group, whatever its phases."""

    name: str
    ops: tuple[str, ...]  # the source ops that it computes, as "Softmax 'attention/probs'"
    source: str  # generated code; equal kernels share it


@dataclass(frozen=True)
class KernelNotes:
    """What `explain` says about a kernel."""

    borders: tuple[str, ...]  # why it is not fused with each neighbour
    # Each schedule's name and phases. A phase is a note on each tiled axis, then the keys of its cases.
    schedules: tuple[tuple[str, tuple[tuple[str, ...], ...]], ...]


@dataclass(frozen=True)
class Fault:
    """A check in the generated code. A run that fails it returns TW_FIRST_FAULT plus its position."""

    message: str  # whole but for {left} and {right}, which `str.replace` fills from the call's `detail`
    # For sizes that were taken to be equal but may broadcast: the (input, axis) pairs that each side depends on.
    # If one side turns out to be 1, a variant with those sizes fixed is built in place of the error.
    broadcast: tuple[tuple[tuple[int, int], ...], tuple[tuple[int, int], ...]] | None = None


@dataclass(frozen=True)
class Weight:
    """A constant, in the form that the kernels read."""

    offset: int  # from the start of the weights; a multiple of 64
    bytes: int
    make: Callable[[], NDArray[Any]]  # C-contiguous; made on demand, so that one packed copy is alive at a time


@dataclass(frozen=True)
class Program:
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    kernels: tuple[Kernel, ...]
    notes: tuple[KernelNotes, ...]  # one for each kernel
    faults: tuple[Fault, ...]
    units: tuple[str, ...]  # C: each compiles alone, and so does any concatenation of them
    weights: tuple[Weight, ...]
    weight_bytes: int
    support: tuple[str, ...] = ()  # C that other programs have too: each is compiled alone, and its object is cached
    panel_bytes: int = 0  # the part of the weights that matrix products read, all of it in every run
