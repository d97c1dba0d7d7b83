"""The cycles of each instruction of device code, and of a core's pipes.

The figures are those of AutoFuse's table V1, for arch 2201, except where a comment says that they are ours. They rank
tilings and do not predict times. Given numbers, this meters the simulator; given formulas, it builds a phase's model.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from typing import TypeAlias

from ....ir import ops
from ....ir.dtypes import DType
from ....ir.sizes import Size, interval
from .. import code
from ..cube import code as cube
from ..cube.rows import ROWS
from .formulas import Number, below, ceil_div, choose, least, modulo, most, product, total

Values: TypeAlias = Callable[[Size], Number]

PIPES = MTE2, MTE3, VEC = "AIV_MTE2", "AIV_MTE3", "AIV_VEC"
CUBE_PIPES = FEED, FETCH, FIXPIPE, MAC = "AIC_MTE1", "AIC_MTE2", "AIC_FIXPIPE", "AIC_MAC"
_LAUNCH_CYCLES = 300
_LARGE_LOAD = 25000  # bytes

# A call on n elements takes k * n + b. These are (k, b) for types of up to 16 bits, then for wider ones.
_VECTOR = {
    "add": ((0.0103, 22.2173), (0.0206, 23.2225)),
    "sub": ((0.0107, 22.1226), (0.0213, 22.1254)),
    "mul": ((0.011, 23.1243), (0.0206, 23.2291)),
    "div": ((0.046, 29.1233), (0.0454, 29.0892)),
    "max": ((0.0111, 20.12), (0.0215, 20.1333)),
    "min": ((0.0111, 20.1104), (0.0215, 20.1271)),
    "adds": ((0.0071, 22.0938), (0.0141, 22.0936)),
    "muls": ((0.0071, 23.1006), (0.0142, 23.0966)),
    "abs": ((0.0077, 20.0153), (0.0147, 20.0592)),
    "relu": ((0.0077, 20.0173), (0.0154, 20.0189)),
    "sqrt": ((0.0312, 29.0056), (0.0313, 28.9961)),
    "exp": ((0.0311, 28.0144), (0.0307, 28.0376)),
    "select": ((0.0118, 45.9656), (0.0229, 43.9906)),
    "compare": ((0.016, 20.9711), (0.031, 21.0319)),
    "fill": ((0.0078, 16.9993), (0.0156, 16.9965)),
    "broadcast": ((0.0074, 13.0572), (0.0146, 13.0732)),
    "move": ((0.0078, 13.0049), (0.0157, 12.9966)),
    "gather": ((0.1873, 17.0248), (0.1875, 15.0)),
    "sum": ((0.0547, 35.0021), (0.1094, 32.0029)),
    "maximum": ((0.0547, 21.0027), (0.1094, 20.0051)),
    "cast": ((0.0087, 20.4393), (0.0147, 20.1204)),  # by the type of the result
}
# Ours: an instruction that the table lacks costs as much as the one most like it.
_LIKE = {
    "log": "exp",
    "not": "abs",
    "and": "add",
    "or": "add",
    "maxs": "relu",
    "mins": "relu",
    "iota": "adds",
    "minimum": "maximum",
}
# Ours: the table has no scalar pipe. That pipe also issues the vector calls, so its work counts as theirs.
_SCALAR_CYCLES, _SCALAR_DIVISION_CYCLES, _SCALAR_UB_CYCLES, _SCALAR_GLOBAL_CYCLES = 2, 20, 10, 100

# The Cube's are those of Huawei's PTO, in bytes a cycle at 1.85 GHz. That of L2 is from the 910B's platform file.
_FETCH_RATE, _L2_RATE, _FIXPIPE_RATE, _MMAD_CYCLES = 135 / 1.85, 110, 70 / 1.85, 6
_FEED_RATES = {code.Memory.L0A: 256, code.Memory.L0B: 128, code.Memory.BTBUF: 32}
_LOAD_CYCLES, _STORE_CYCLES = 27.01, 12.09  # of a call; ours is that the Cube's copies take them too


class Meter:
    """Adds up what one core does, while `cores` of them share the memory."""

    def __init__(self, cores: Number, pipes: Iterable[str] = PIPES) -> None:
        self.cores = cores
        self.work: dict[str, Number] = dict.fromkeys(pipes, 0)
        self.largest_load: Number = 0

    def add(self, instruction: code.Instruction, value: Values) -> None:
        """Counts one instruction, without its body if it has one. `value` evaluates a size."""
        if isinstance(instruction, code.Load):
            calls, rows, length, gap = _transfer(instruction.source, instruction.result, value)
            size = rows * length * instruction.source.dtype.bytes
            self.work[MTE2] += calls * _load(rows, length * instruction.source.dtype.bytes, gap, self.cores)
            self.largest_load = most(self.largest_load, least(calls, 1) * size)
        elif isinstance(instruction, code.Store):
            calls, rows, length, gap = _transfer(instruction.result, instruction.source, value)
            self.work[MTE3] += calls * _store(rows, length, instruction.result.dtype.bytes, gap, self.cores)
        elif isinstance(instruction, cube.INSTRUCTIONS):
            for pipe, cycles in _on_cube(instruction, value).items():
                self.work[pipe] += cycles
        elif instruction.pipe is code.Pipe.V:
            self.work[VEC] += _vector(instruction, value)
        elif instruction.pipe is code.Pipe.S:
            self.work[VEC] += _scalar(instruction)

    def repeat(self, other: Meter, times: Number) -> None:
        for pipe in self.work:
            self.work[pipe] += times * other.work[pipe]
        if other.largest_load != 0:
            self.largest_load = most(self.largest_load, least(times, 1) * other.largest_load)

    @property
    def pipes(self) -> dict[str, Number]:
        """With the start of each pipe that has work."""
        small = below(self.largest_load, _LARGE_LOAD)
        loading = choose(small, 15.89 * self.cores + 882.09, 32.72 * self.cores + 1575.03)
        starts = {MTE2: loading, MTE3: 497.36, VEC: 37.37, FETCH: loading, FIXPIPE: 497.36}
        return {pipe: work + (work != 0) * starts.get(pipe, 0) for pipe, work in self.work.items()}


def overlapped(pipes: Mapping[str, Number], tiles: Number = 1) -> Number:
    """The cycles of a launch whose pipes take these. A cube core and its helpers overlap in all but one tile."""
    vector, matrix = (reduce(most, (pipes.get(pipe, 0) for pipe in side)) for side in (PIPES, CUBE_PIPES))
    if matrix == 0 or vector == 0:
        return matrix + vector + _LAUNCH_CYCLES
    return most(vector, matrix) + least(vector, matrix) / tiles + _LAUNCH_CYCLES


def _on_cube(
    x: cube.Fetch | cube.Feed | cube.Clear | cube.FeedBias | cube.Mmad | cube.Fixpipe, value: Values
) -> dict[str, Number]:
    if isinstance(x, cube.Mmad):
        op = ROWS[x.a.dtype]
        return {
            MAC: ceil_div(value(x.m), op.m) * ceil_div(value(x.n), op.n) * ceil_div(value(x.k), op.k) + _MMAD_CYCLES
        }
    size = product(map(value, x.result.shape)) * x.result.dtype.bytes
    if isinstance(x, cube.Fetch):
        calls = value(x.result.shape[1])
        return {
            FETCH: size * (1 / _L2_RATE + (1 / _FETCH_RATE - 1 / _L2_RATE) / most(value(x.readers), 1))
            + calls * _LOAD_CYCLES
        }
    if isinstance(x, cube.Fixpipe):
        cycles = size / _FIXPIPE_RATE + value(x.result.shape[0]) * _STORE_CYCLES
        return {FIXPIPE: cycles, MAC: value(x.stalls) * cycles}
    assert isinstance(x.result.base, code.Tensor)
    return {FEED: size / _FEED_RATES[x.result.base.memory]}


def _load(rows: Number, row_bytes: Number, gap: Number, cores: Number) -> Number:
    small = below(rows * row_bytes, _LARGE_LOAD)
    rate = choose(small, 7.9052, 9.9074) + choose(small, 7.31, 15.896) / cores
    narrow = below(row_bytes, code.BLOCK) * small
    return rows * (choose(narrow, 512, row_bytes) / rate + choose(narrow, 0, 0.07 * modulo(gap, 256))) + _LOAD_CYCLES


def _store(rows: Number, length: Number, width: int, gap: Number, cores: Number) -> Number:
    row_bytes = length * width
    size, rate = rows * row_bytes, 9.96 + 3.79 / cores
    aligned = size / rate + _STORE_CYCLES + 0.02 * rows * modulo(gap, 256)
    narrow = ((-0.101 * cores - 2.2) * row_bytes + 8.89 * cores + 96.24) * rows + _STORE_CYCLES
    short = choose(below(row_bytes, code.BLOCK), narrow, size * 0.5 + 1.3)
    unaligned = choose(below(512, length), (size - 512) / rate + 256, short)
    return choose(least(modulo(row_bytes, code.BLOCK), 1), unaligned, aligned)


def _transfer(far: code.View, near: code.View, value: Values) -> tuple[Number, Number, Number, Number]:
    """Calls, the rows of each, their length, and the gap between them in global memory."""
    calls, rows, dimension = _calls([far, near], value)
    length = value(far.shape[-1])
    if dimension is None:
        return calls, rows, length, 0
    return calls, rows, length, below(1, rows) * most(value(far.strides[dimension]) - length, 0)


def _calls(views: Sequence[code.View], value: Values) -> tuple[Number, Number, int | None]:
    """One call covers evenly spaced rows. Gives the calls, the rows of each, and the dimension that spaces them."""
    shape = views[0].shape
    outer = [dimension for dimension, extent in enumerate(shape[:-1]) if extent != 1]
    rows = [outer.pop()] if outer else []
    while outer and all(view.strides[outer[-1]] == view.strides[rows[-1]] * shape[rows[-1]] for view in views):
        rows.append(outer.pop())
    maybe_empty = [least(value(shape[d]), 1) for d in (*rows, -1) if interval(shape[d])[0] < 1]
    calls = product([*(value(shape[d]) for d in outer), *maybe_empty])
    return calls, product(value(shape[d]) for d in rows), rows[0] if rows else None


def _vector(instruction: code.Instruction, value: Values) -> Number:
    name, view = type(instruction).__name__.lower(), instruction.writes[0]
    if isinstance(instruction, code.Reduce):
        name, view = instruction.reduction.name, instruction.source
    elif isinstance(instruction, code.Compare):
        view = instruction.a
    elif isinstance(instruction, code.Unary):
        name = instruction.op.name
    elif isinstance(instruction, code.Binary):
        name = instruction.op.name + ("" if isinstance(instruction.b, code.View) else "s")
    k, b = _VECTOR[_LIKE.get(name, name)][view.dtype.bytes > 2]
    calls, rows, dimension = _calls([view], value)
    length = value(view.shape[-1])
    if dimension is not None:  # each row takes whole blocks
        length = ceil_div(length, code.per_block(view.dtype)) * code.per_block(view.dtype)
    if view.dtype is DType.BOOL:  # masks are combined as 16-bit words
        k /= 16
    return total([k * (calls * (rows * length)), b * calls])


def _scalar(instruction: code.Instruction) -> float:
    if isinstance(instruction, code.Read):
        return _SCALAR_UB_CYCLES if isinstance(instruction.source.base, code.Tensor) else _SCALAR_GLOBAL_CYCLES
    if isinstance(instruction, code.Write):
        return _SCALAR_UB_CYCLES
    if isinstance(instruction, code.Compute) and instruction.op in (ops.DIV, ops.REM, ops.POW):
        return _SCALAR_DIVISION_CYCLES
    return 0 if isinstance(instruction, code.Bind | code.Fail) else _SCALAR_CYCLES
