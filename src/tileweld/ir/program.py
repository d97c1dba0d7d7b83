"""What a compile produces and the runtime consumes. Plain data: loading it needs nothing of the compiler."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, StrEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

WEIGHTS = "weights.bin"  # the file of a stored build


@dataclass(frozen=True)
class TensorInfo:
    """An input or an output of a model. A size is a number, or the text of a symbol or an expression."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...]
    updated: bool = field(default=False, repr=False)  # an input that a run writes to


SHAPE_COLUMNS = 9  # in the table of a packed sequence


class Form(Enum):
    """How tensors of native types carry a value."""

    TENSOR = "tensor"
    CODED = "coded"  # a tensor of a type of at most 8 bits, as a uint8 that holds those bits for each element
    LIST = "list"  # a sequence of known length, as its tensors
    PACKED = "packed"  # any other, as its elements and a table of shapes (frontends/compose/sequences.py)
    ABSENT = "absent"  # an empty optional, as nothing
    LABELS = "labels"  # a tensor of strings from a fixed list, as their positions in it
    MAPS = "maps"  # a sequence of maps from a fixed list of keys to floats, as a matrix with a row for each
    ARRAY = "array"  # a tensor that only Python can read, as its number among a run's objects
    OBJECT = "object"  # any other value, likewise


@dataclass(frozen=True)
class Port:
    info: TensorInfo  # as users see it; of a sequence, that of its tensors
    form: Form
    parts: int
    labels: tuple[str | int, ...] = ()  # that fixed list


@dataclass(frozen=True)
class Ports:
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    defaults: tuple[str, ...]  # further inputs, which have a value unless they are given one

    @property
    def are_plain(self) -> bool:
        return all(port.form is Form.TENSOR for port in (*self.inputs, *self.outputs))


def carriers(ports: Iterable[Port]) -> tuple[TensorInfo, ...]:
    """The tensors that carry these inputs."""
    infos: list[TensorInfo] = []
    for port in ports:
        name, int64 = port.info.name, np.dtype(np.int64)
        if port.form is Form.PACKED:
            infos.append(TensorInfo(name, port.info.dtype, (f"{name}_elements",)))
            infos.append(TensorInfo(f"{name}\0shapes", int64, (f"{name}_length", SHAPE_COLUMNS)))
        elif port.form is Form.CODED:
            infos.append(TensorInfo(name, np.dtype(np.uint8), port.info.shape))
        else:
            infos.append(port.info if port.form is Form.TENSOR else TensorInfo(name, int64, ()))
    return tuple(infos)


def dtype_named(name: str) -> np.dtype[Any]:
    if name not in np.sctypeDict:
        import ml_dtypes  # few models need it, so a warm start does not pay for it

        scalar: type[np.generic] = getattr(ml_dtypes, name)
        return np.dtype(scalar)
    return np.dtype(name)


def dump_info(info: TensorInfo) -> list[Any]:
    """As JSON."""
    return [info.name, info.dtype.name, info.shape, info.updated]


def load_info(row: list[Any]) -> TensorInfo:
    name, dtype, shape, updated = row
    return TensorInfo(name, dtype_named(dtype), tuple(shape), updated)


def dump_port(port: Port) -> list[Any]:
    return [dump_info(port.info), port.form.value, port.parts, *([port.labels] if port.labels else ())]


def load_port(row: list[Any]) -> Port:
    return Port(load_info(row[0]), Form(row[1]), row[2], *map(tuple, row[3:]))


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


class Guess(StrEnum):
    """What a build has assumed beyond the model. If a run finds otherwise, another build serves."""

    BROADCAST = "broadcast"  # two sizes are equal, though a 1 on either side is valid too
    PLAIN = "plain"  # a size means itself: it is neither negative, nor a 0 that stands for another
    DECISION = "decision"  # a size that changes the rank of a result is, or is not, the one that does
    ROOM = "room"  # a state's buffer has enough. If not, the same build serves with a larger one.


@dataclass(frozen=True)
class Fault:
    """A check in the generated code. A run that fails it returns TW_FIRST_FAULT plus its position."""

    message: str  # whole but for {left} and {right}, which `str.replace` fills from the call's `detail`
    guess: Guess | None = None
    decision: int = 0  # its number, for that kind of guess
    # The (input, axis) pairs that each side depends on, or none if it depends on data.
    places: tuple[tuple[tuple[int, int], ...], tuple[tuple[int, int], ...]] = ((), ())

    def text(self, left: int, right: int) -> str:
        return self.message.replace("{left}", str(left)).replace("{right}", str(right))


# Makes a constant, C-contiguous and in the form that the kernels read. So only one packed copy is alive at a time.
Weight = Callable[[], NDArray[Any]]


@dataclass(frozen=True)
class Place:
    """Where a unit of C goes when a program is written out for people to read."""

    path: str  # with no suffix. Several units may share one.
    symbols: tuple[str, ...] = ()  # the external ones that it defines, unless a header declares them


@dataclass(frozen=True, eq=False)
class PhaseCode:
    """The C of a phase, which can be had under any name."""

    alone: Callable[[str], str]  # gives a unit that defines it, with its sweeps
    linked: Callable[[str], str]  # gives one that only declares the long sweeps
    sweeps: Mapping[str, str]  # a unit for each of those, by a symbol that stands for its code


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
    ports: Ports | None = None
    foreign: Mapping[int, str] = field(default_factory=dict)  # the recipe of each kernel that is a foreign op
    needs: tuple[str, ...] = ()  # the optional features of a CPU that its matrix products use
    gains: tuple[str, ...] = ()  # those that they do not use, and would be faster with
    places: tuple[Place, ...] = ()  # one for each of `units`, and then for each of `support`
    # The units that are phases, by their names. The others only plan and launch, and are hardly optimised.
    phases: Mapping[str, PhaseCode] = field(default_factory=dict)


@dataclass(frozen=True)
class Deferral:
    """Stands for a build that cannot be made until the values of some inputs are known."""

    needs: tuple[str, ...]
    inputs: tuple[TensorInfo, ...]  # as the model declares them
    outputs: tuple[TensorInfo, ...]
    ports: Ports | None = None


def faults_in(facts: Mapping[str, Any]) -> tuple[Fault, ...]:
    return tuple(Fault(*as_tuples(fault)) for fault in facts["faults"])


def as_tuples(value: Any) -> Any:
    return tuple(map(as_tuples, value)) if isinstance(value, list) else value
