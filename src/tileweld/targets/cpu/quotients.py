"""Takes the divisions out of a sweep's indices, at the loop that they vary with.

Merged rows find their place in an image by dividing, which would otherwise be repeated for each tap and condition.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator

from ...ir.sizes import Atom, Axis, FloorDiv, Size, Symbol, Var, atoms, leaves, proves, stride, substitute
from ...schedule.vectorize import at
from ..c_text import integer, operand
from .body import Body
from .c_text import declare_size

_UNBOUNDED = 2**62


class Quotients:
    """Made just before the loop. A quotient that rises evenly with it is counted up, with no division inside."""

    def __init__(self, body: Body, bound: Collection[Axis], axis: Axis) -> None:
        self.axis, out = axis, body.out
        self.symbols: dict[Atom, Size] = {}
        self.rises: dict[Atom, str] = {}  # the step at which it next does
        for atom in dict.fromkeys(_fixed_by(body.indices, {*bound, axis}, axis)):
            name = out.fresh("quotient")
            self.symbols[atom] = Symbol(name, 0 if proves(atom) else -_UNBOUNDED, _UNBOUNDED)
            dividend, divisor = atom.parts
            if isinstance(atom, FloorDiv) and stride(dividend, axis) == 1 and _is_fixed_size(divisor, axis):
                rise, first = self.rises.setdefault(atom, out.fresh("rise")), substitute(dividend, {axis: 0})
                out(f"int64_t {name} = {integer(first // divisor)};")
                out(f"int64_t {rise} = ({name} + 1) * {operand(divisor)} - {operand(first)};")

    def inside(self, body: Body) -> Body:
        """At the top of the loop's body. The loop may not skip a step at which one rises."""
        for atom, symbol in self.symbols.items():
            if rise := self.rises.get(atom):
                body.out(f"if ({self.axis} == {rise}) {symbol}++, {rise} += {integer(atom.parts[1])};")
            else:
                declare_size(body.out, symbol, integer(atom))
        return body.inner(sweep=at(body.sweep, self.symbols)) if self.symbols else body.inner()


def _is_fixed_size(divisor: Size, axis: Axis) -> bool:
    return axis not in leaves(divisor) and proves(divisor)


def _fixed_by(sizes: Iterable[Size], known: set[Axis], axis: Axis) -> Iterator[Atom]:
    """The largest parts, other than variables, that vary with the axis and with no loop inside it."""
    for atom in (atom for size in sizes for atom in atoms(size)):
        if not isinstance(atom, Var) and axis in atom.leaves:
            if all(var in known for var in atom.leaves if isinstance(var, Axis)):
                yield atom
            else:
                yield from _fixed_by(atom.parts, known, axis)
