"""A phase as one function: its loop over tiles, its control flow and its scalar work.

Addresses, flags and barriers are left out, because Huawei's compiler assigns its own.
"""

from __future__ import annotations

from collections import Counter

from ....ir import ops
from ....ir.dtypes import DType
from ....ir.sizes import Size, Symbol, minimum, product
from .. import code
from ..cube.code import INSTRUCTIONS, Fetch, Fixpipe
from ..tiling.solution import PhaseTiling
from .allocations import declared_elements
from .bounds import CORE, Bounds, operands
from .cube import CubePrinter
from .operands import Operands, listed, memory_type
from .scalar import Integers, convert
from .text import Writer
from .vector import VectorPrinter

_ATTRIBUTES = "hacc.entry, hacc.function_kind = #hacc.function_kind<DEVICE>"
_SIGNALS = "%signals: i64 {hacc.arg_type = #hacc.arg_type<ffts_base_address>}"
_STATUS = "memref<3xi64>"
_OTHER_SIZES = -1  # a status; fault n is n + 1


def print_function(name: str, function: code.Function, tiling: PhaseTiling) -> str:
    """It takes the phase's buffers, its sizes and a status, and shares the tiles among the cores of its launch.

    HIVM's buffers are static, so the tile sizes are the solution's. At sizes that those buffers do not suit, the
    function only sets the status.

    A phase with products has a function for the cube core, and one for its helpers. Those take the address of the flags
    between cores first, and their exchange after the other buffers.
    """
    if not (mixed := function.mixed):
        return _Printer(function, Bounds(function, tiling), None).function(name)
    sides = {"_mix_aic": mixed.cube, "_mix_aiv": function} if mixed.helpers else {"": mixed.cube}
    return "".join(_Printer(x, Bounds(function, tiling), mixed).function(name + end) for end, x in sides.items())


def _tensors(body: code.Body) -> list[code.Tensor]:
    """Once for each use."""
    return [view.base for x in code.walk(body) for view in operands(x) if isinstance(view.base, code.Tensor)]


def _has(loop: code.Loop, kind: type) -> bool:
    return any(isinstance(x, kind) for x in code.walk(loop.body))


class _Printer:
    def __init__(self, function: code.Function, bounds: Bounds, mixed: code.Mixed | None) -> None:
        self.mixed, self.is_cube = mixed, bool(mixed and function is mixed.cube)
        self.phase, self.code, self.bounds, self.out = function.phase, function, bounds, Writer()
        self.operands = Operands(self.out, bounds)
        self.declared = {} if self.is_cube else declared_elements(function, bounds)
        self.cube = CubePrinter(self.operands, function)
        self.vector = VectorPrinter(self.operands)
        self.unplaced = Counter(
            () if self.is_cube else _tensors((*function.prologue, *function.body, *function.epilogue))
        )

    def function(self, name: str) -> str:
        out, phase = self.out, self.phase
        buffers = [
            f"%{buffer}: {memory_type(buffer)}"
            for buffer in (*phase.buffers, *(self.mixed.exchange if self.mixed else ()))
        ]
        attributes = _ATTRIBUTES
        if self.mixed:
            attributes += f", hivm.func_core_type = #hivm.func_core_type<{'AIC' if self.is_cube else 'AIV'}>"
        if self.mixed and self.mixed.helpers:
            buffers, attributes = [_SIGNALS, *buffers], f"{attributes}, hivm.part_of_mix"
        parameters = ", ".join([*buffers, *(f"%{size}: index" for size in phase.sizes), f"%status: {_STATUS}"])
        for condition in self.bounds.conditions:
            out(f"// Needs {condition} >= 0.")
        with out.region(f"func.func @{name}({parameters}) attributes {{{attributes}}}"):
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
        core, cores, tile = CORE, Symbol("cores", 1), Symbol("tile")
        for symbol, query in (
            (core, "get_block_idx"),
            (cores, "get_block_num"),
            *[(code.HELPER, "get_sub_block_idx")] * bool(self.code.mixed),
        ):
            self._bind(symbol, out.define(f"hivm.hir.{query} -> i64", "block"))
        tiles = tiled(product(loop.count for loop in self.phase.loops))
        each = Symbol("tiles_per_core")
        out.bind(each, out.pure(f"arith.divsi {out.index(tiles + cores - 1)}, {out.index(cores)} : index"))
        first = core * each
        with out.region(f"scf.if {out.holds([tiles - 1 - first])}"):
            self._body(self.code.prologue)
            with out.loop(tile, first, minimum(first + each, tiles)):
                self._locate(tile)
                if self.mixed:
                    out.bind(code.TURN, out.index(tile - first))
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
            case code.Let():
                self.cube.let(x)
                out.bind(x.symbol, out.index(self.bounds.let(x.symbol, x.value)))
            case code.Signal() | code.Await():
                sent = code.Pipe.MTE2 if not x.flag else code.Pipe.MTE3 if self.is_cube else code.Pipe.FIX
                op, pipe = ("set", x.after) if isinstance(x, code.Signal) else ("wait", sent)
                side = "CUBE" if self.is_cube else "VECTOR"
                out(f"hivm.hir.sync_block_{op}[<{side}>, <PIPE_{pipe.value}>, <PIPE_S>] flag = {x.flag}")
            case code.Loop() if self.is_cube and not _has(x, Fixpipe):
                self._along_depth(x)
            case code.If() if self.is_cube:  # at these sizes nothing is empty
                self._body(x.body)
            case _ if isinstance(x, INSTRUCTIONS):
                self.cube.print(x)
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

    def _along_depth(self, x: code.Loop) -> None:
        """Over a product's panels, or over the slices of one, which `mmadL1` takes at once."""
        if not _has(x, Fetch):
            self.bounds.let(x.index, 0)
            self._body(x.body)
            return
        first = self.cube.start(x.body)
        with self.out.carrying(x.index, self.bounds.tiled(x.count), *first) as (result, carried):
            self.cube.sums = first._replace(name=carried)
            self._body(x.body)
            self.out(f"scf.yield {listed([self.cube.sums])}")
        self.cube.sums = first._replace(name=result)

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
