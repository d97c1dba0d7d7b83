"""A phase as one function: its loop over tiles, its control flow and its scalar work.

Addresses, flags and barriers are left out, because Huawei's compiler assigns its own.
"""

from __future__ import annotations

from collections import Counter

from ....ir import ops
from ....ir.dtypes import DType
from ....ir.sizes import Size, Symbol, minimum, product
from .. import code
from ..tiling.solution import PhaseTiling
from .allocations import declared_elements
from .bounds import Bounds, operands
from .operands import Operands, memory_type
from .scalar import Integers, convert
from .text import Writer
from .vector import VectorPrinter

_ATTRIBUTES = "{hacc.entry, hacc.function_kind = #hacc.function_kind<DEVICE>}"
_STATUS = "memref<3xi64>"
_OTHER_SIZES = -1  # a status; fault n is n + 1


def print_function(name: str, function: code.Function, tiling: PhaseTiling) -> str:
    """It takes the phase's buffers, its sizes and a status, and shares the tiles among the cores of its launch.

    HIVM's buffers are static, so the tile sizes are the solution's. At sizes that those buffers do not suit, the
    function only sets the status.
    """
    return _Printer(function, Bounds(function, tiling)).function(name)


def _tensors(body: code.Body) -> list[code.Tensor]:
    """Once for each use."""
    return [view.base for x in code.walk(body) for view in operands(x) if isinstance(view.base, code.Tensor)]


class _Printer:
    def __init__(self, function: code.Function, bounds: Bounds) -> None:
        self.phase, self.code, self.bounds, self.out = function.phase, function, bounds, Writer()
        self.operands = Operands(self.out, bounds)
        self.declared = declared_elements(function, bounds)
        self.vector = VectorPrinter(self.operands)
        self.unplaced = Counter(_tensors((*function.prologue, *function.body, *function.epilogue)))

    def function(self, name: str) -> str:
        out, phase = self.out, self.phase
        buffers = [f"%{buffer}: {memory_type(buffer)}" for buffer in phase.buffers]
        parameters = ", ".join([*buffers, *(f"%{size}: index" for size in phase.sizes), f"%status: {_STATUS}"])
        for condition in self.bounds.conditions:
            out(f"// Needs {condition} >= 0.")
        with out.region(f"func.func @{name}({parameters}) attributes {_ATTRIBUTES}"):
            for symbol in phase.sizes:
                out.bind(symbol, f"%{symbol}")
            if self.bounds.conditions:
                with out.region(f"scf.if {out.holds(self.bounds.conditions)}"):
                    self._tiles()
                with out.region("else"):
                    self._report(_OTHER_SIZES)
            else:
                self._tiles()
            out("return")
        return str(out)

    def _tiles(self) -> None:
        out, tiled = self.out, self.bounds.tiled
        core, cores, tile = Symbol("core"), Symbol("cores", 1), Symbol("tile")
        for symbol, query in (core, "get_block_idx"), (cores, "get_block_num"):
            self._bind(symbol, out.define(f"hivm.hir.{query} -> i64", "block"))
        tiles = tiled(product(loop.count for loop in self.phase.loops))
        each = Symbol("tiles_per_core")
        out.bind(each, out.pure(f"arith.divsi {out.index(tiles + cores - 1)}, {out.index(cores)} : index"))
        first = core * each
        with out.region(f"scf.if {out.holds([tiles - 1 - first])}"):
            self._body(self.code.prologue)
            with out.loop(tile, first, minimum(first + each, tiles)):
                self._locate(tile)
                self._body(self.code.body)
            self._body(self.code.epilogue)

    def _locate(self, tile: Size) -> None:
        """Gives each loop the tile's number and its valid extent."""
        out, tiled = self.out, self.bounds.tiled
        for loop in reversed(self.phase.loops):
            count = tiled(loop.count)
            out.bind(loop.number, out.index(tile % count if loop.position else tile))
            if isinstance(grains := tiled(loop.grains), Symbol):
                out.bind(grains, out.at_most(tiled((loop.extent - loop.start) // loop.grain), grains.high))
            tile //= count

    def _bind(self, symbol: Symbol, value: str) -> None:
        self.out.bind(symbol, self.out.pure(f"arith.index_cast {value} : i64 to index", symbol.name))

    def _body(self, body: code.Body) -> None:
        """A tensor is allocated in the innermost loop that holds all of its uses, which is where it is doubled."""
        for instruction in body:
            inside = Counter(_tensors(instruction.body) if isinstance(instruction, code.Loop) else ())
            for tensor in _tensors((instruction,)):
                if tensor in self.unplaced and inside[tensor] < self.unplaced[tensor]:
                    self.operands.allocate(tensor, self.declared[tensor])
                    del self.unplaced[tensor]
            self._instruction(instruction)

    def _instruction(self, x: code.Instruction) -> None:
        out, tiled = self.out, self.bounds.tiled
        match x:
            case code.Loop():
                with out.loop(x.index, 0, tiled(x.count)):
                    self._body(x.body)
            case code.If():
                with out.region(f"scf.if {out.holds(map(tiled, x.conditions))}"):
                    self._body(x.body)
                if x.otherwise:
                    with out.region("else"):
                        self._body(x.otherwise)
            case code.SetFlag() | code.WaitFlag() | code.Barrier():
                pass
            case _ if x.pipe is code.Pipe.S:
                self._scalar(x)
            case _:
                self.vector.print(x)

    def _scalar(self, x: code.Instruction) -> None:
        out, registers, scalar = self.out, self.operands.registers, self.operands.scalar
        match x:
            case code.Read():
                registers[x.result] = out.define(f"memref.load {self.operands.element(x.source)}", "r")
            case code.Write():
                out(f"memref.store {scalar(x.value).name}, {self.operands.element(x.result)}")
            case code.Compute():
                names, dtype = [scalar(operand).name for operand in x.operands], x.operands[-1].dtype
                if x.op is ops.CAST:
                    registers[x.result] = convert(out, names[0], dtype, x.result.dtype)
                else:
                    registers[x.result] = Integers(out, dtype).apply(x.op, *names)
            case code.Evaluate():
                registers[x.result] = self._long(x.value)
            case code.Bind():
                self._bind(x.symbol, scalar(x.value).name)
            case code.Fail():
                self._report(x.fault + 1, x.index, x.extent)

    def _long(self, size: Size) -> str:
        if isinstance(size := self.bounds.tiled(size), int):
            return self.out.constant(size, DType.I64)
        return self.out.pure(f"arith.index_cast {self.out.index(size)} : index to i64", "r")

    def _report(self, *values: Size) -> None:
        for position, value in enumerate(values):
            self.out(f"memref.store {self._long(value)}, %status[{self.out.index(position)}] : {_STATUS}")
