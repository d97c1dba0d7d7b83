"""MLIR as text: names, nested regions, constants and index arithmetic."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import reduce
from itertools import count

import numpy as np

from ....errors import CompilerBug
from ....ir.dtypes import DType
from ....ir.sizes import Atom, Extreme, FloorDiv, Size, Var, proves, terms_of


def element_type(dtype: DType) -> str:
    """Integers have no sign: the op says how it reads them."""
    if dtype is DType.BOOL:
        return "i1"
    return dtype.value if dtype.is_float else f"i{8 * dtype.bytes}"


class Writer:
    """Lines of a function. An expression with no side effects is written once for each region that needs it."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._depth = 0
        self._numbers = count()
        self._known: ChainMap[str | Var, str] = ChainMap()

    def __call__(self, line: str) -> None:
        self._lines.append("  " * self._depth + line)

    def __str__(self) -> str:
        return "\n".join(self._lines) + "\n"

    @contextmanager
    def region(self, head: str) -> Iterator[None]:
        self(head + " {")
        self._depth, self._known = self._depth + 1, self._known.new_child()
        yield
        self._depth, self._known = self._depth - 1, self._known.parents
        self("}")

    @contextmanager
    def loop(self, counter: Var, start: Size, stop: Size) -> Iterator[None]:
        if stop - start == 1:
            self.bind(counter, self.index(start))
            yield
            return
        name = f"%{counter}_{next(self._numbers)}"
        with self.region(f"scf.for {name} = {self.index(start)} to {self.index(stop)} step {self.index(1)}"):
            self.bind(counter, name)
            yield

    @contextmanager
    def carrying(self, counter: Var, stop: Size, first: str, kind: str) -> Iterator[tuple[str, str]]:
        """A loop from 0 whose body ends in a yield. Gives the names of its result, and of the value within it."""
        name, result, carried = (f"%{hint}_{next(self._numbers)}" for hint in (counter, "result", "carried"))
        bounds = f"{self.index(0)} to {self.index(stop)} step {self.index(1)}"
        with self.region(f"{result} = scf.for {name} = {bounds} iter_args({carried} = {first}) -> {kind}"):
            self.bind(counter, name)
            yield result, carried

    def define(self, expression: str, hint: str = "v") -> str:
        name = f"%{hint}_{next(self._numbers)}"
        self(f"{name} = {expression}")
        return name

    def pure(self, expression: str, hint: str = "i") -> str:
        if expression not in self._known:
            self._known[expression] = self.define(expression, hint)
        return self._known[expression]

    def bind(self, var: Var, name: str) -> None:
        self._known[var] = name

    def constant(self, value: float, dtype: DType) -> str:
        kind = element_type(dtype)
        if not dtype.is_float:
            return self.pure(f"arith.constant {int(value)} : {kind}", "c")
        if np.isfinite(value):
            return self.pure(f"arith.constant {value:.8e} : {kind}", "c")
        bits = np.array(value, dtype.numpy).view(f"u{dtype.bytes}").item()  # MLIR has no word for infinity or NaN
        return self.pure(f"arith.constant 0x{bits:X} : {kind}", "c")

    def index(self, size: Size) -> str:
        if isinstance(size, int):
            return self.pure(f"arith.constant {size} : index", "c")
        terms = []
        for monomial, coefficient in terms_of(size).items():
            factors = [
                *map(self._atom, monomial),
                *([] if monomial and coefficient == 1 else [self.index(coefficient)]),
            ]
            terms.append(reduce(lambda a, b: self._binary("muli", a, b), factors))
        return reduce(lambda a, b: self._binary("addi", a, b), terms)

    def holds(self, conditions: Iterable[Size]) -> str:
        """Whether every one is >= 0."""
        tests = [self.pure(f"arith.cmpi sge, {self.index(size)}, {self.index(0)} : index") for size in conditions]
        return reduce(lambda a, b: self.pure(f"arith.andi {a}, {b} : i1"), tests or [self.constant(1, DType.BOOL)])

    def mixed(self, size: Size) -> str:
        """For the lists of a view, which take a static entry as a literal."""
        return str(size) if isinstance(size, int) else self.index(size)

    def at_most(self, size: Size, bound: int) -> str:
        """min(size, bound), in the form from which Huawei's compiler learns how large a buffer may get."""
        return self.pure(f"affine.min affine_map<()[n] -> ({bound}, n)>()[{self.index(size)}]", "valid")

    def _binary(self, op: str, a: str, b: str) -> str:
        return self.pure(f"arith.{op} {a}, {b} : index")

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Extreme):
            return self._binary(f"{atom.pick}si", *map(self.index, atom.parts))
        if isinstance(atom, FloorDiv):
            op = "divsi" if all(map(proves, atom.parts)) else "floordivsi"
            return self._binary(op, *map(self.index, atom.parts))
        if not isinstance(atom, Var) or atom not in self._known:
            raise CompilerBug(f"{atom} has no value at this point of an Ascend kernel")
        return self._known[atom]
