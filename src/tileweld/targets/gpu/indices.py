"""The lower half of the printer: named tiles and their dimensions, scopes, loops, and integer expressions."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from ...ir.sizes import Atom, Axis, Extreme, Size, atoms, exact_quotient, polynomial, proves, substitute
from .tiles import Case


class Tile(NamedTuple):
    text: str
    dims: tuple[Axis, ...] = ()  # those of its axes whose blocks are not 1, in the case's order

    def operand(self) -> str:
        return self.text if self.text.isidentifier() or self.text.isdecimal() else f"({self.text})"


class Scope:
    """Whatever no axis changes, such as a size or a quotient of sizes, is an argument that the host works out."""

    def __init__(self, case: Case, is_wide: bool) -> None:
        self.case, self.blocks, self.index_type = case, case.blocks, "tl.int64" if is_wide else "tl.int32"
        self.lines: list[str] = []
        self.arguments: dict[Atom, str] = {}
        self.printed: set[Size] = set()  # for the host to check that they fit 32 bits
        self.known: dict[Hashable, tuple[Tile, frozenset[Axis]]] = {}  # each with the axes that it depends on
        self._depth, self._names = 1, 0
        loops = case.layout.phase.loops
        self._constants: dict[Atom, Size] = {loop.factor: case.blocks[loop.axis] for loop in loops}
        self._numbers = {loop.number for loop in loops}
        self._starts = {loop.axis: loop.start for loop in loops}

    def line(self, text: str) -> None:
        self.lines.append("    " * self._depth + text)

    def name(self, tile: Tile, prefix: str = "v") -> Tile:
        self._names += 1
        self.line(f"{prefix}{self._names} = {tile.text}")
        return Tile(f"{prefix}{self._names}", tile.dims)

    def dims(self, axes: Iterable[Axis]) -> tuple[Axis, ...]:
        return tuple(filter(set(axes).__contains__, (axis for axis, block in self.blocks.items() if block > 1)))

    def shape(self, dims: Iterable[Axis]) -> list[int]:
        return [self.blocks[axis] for axis in dims]

    def spread(self, tile: Tile, dims: tuple[Axis, ...]) -> str:
        """With a dimension of 1 for each that it lacks."""
        if not tile.dims or tile.dims == dims:
            return tile.operand()
        return f"{tile.operand()}[{', '.join(':' if axis in tile.dims else 'None' for axis in dims)}]"

    def broadcast(self, tile: Tile, axes: Iterable[Axis]) -> Tile:
        dims = self.dims([*tile.dims, *axes])
        return (
            tile if dims == tile.dims else Tile(f"tl.broadcast_to({self.spread(tile, dims)}, {self.shape(dims)})", dims)
        )

    def together(self, *tiles: Tile) -> tuple[list[str], tuple[Axis, ...]]:
        dims = self.dims(axis for tile in tiles for axis in tile.dims)
        return [self.spread(tile, dims) for tile in tiles], dims

    def format(self, template: str, *tiles: Tile) -> Tile:
        texts, dims = self.together(*tiles)
        return Tile(template.format(*texts), dims)

    def all_of(self, tests: Iterable[Tile | None]) -> Tile | None:
        found = [test for test in tests if test]
        return self.format(" & ".join(["{}"] * len(found)), *found) if found else None

    def start(self) -> None:
        """Finds this program's tile, and gives an index to each axis that has no loop."""
        rest = f"tl.program_id(0).to({self.index_type})"
        for loop in reversed(self.case.layout.phase.loops):
            count = self.integer(loop.count).operand()
            self.line(f"{loop.number} = {rest}{f' % {count}' * bool(loop.position)}")
            rest = f"{rest} // {count}"
        for axis in (axis for axis in self.blocks if axis not in self.case.looped):
            self._bind(axis, f"tl.full([], 0, {self.index_type})")

    def _bind(self, axis: Axis, first: str) -> None:
        steps = f"tl.arange(0, {self.blocks[axis]}).to({self.index_type})"
        text = first if self.blocks[axis] == 1 else f"{first} + {steps}" if axis in self.case.looped else steps
        self.known[axis] = self.name(Tile(text, self.dims([axis])), "i"), frozenset([axis])

    @contextmanager
    def loop(self, axis: Axis, end: Tile | None = None) -> Iterator[None]:
        outside, first = self.known, f"first{len(self.lines)}"
        self.line(f"for {first} in range(0, {(end or self.integer(axis.extent)).text}, {self.blocks[axis]}):")
        self.known = {key: entry for key, entry in outside.items() if axis not in entry[1]}
        self._depth += 1
        self._bind(axis, f"tl.cast({first}, {self.index_type})")
        yield
        self._depth -= 1
        self.known = outside

    def in_range(self, axis: Axis) -> Tile | None:
        """Which elements of its block lie within the axis; None if all do."""
        extent, block = self.case.layout.extents[axis], self.blocks[axis]
        is_whole = axis not in self.case.looped and axis not in self._starts
        if extent == block if is_whole else exact_quotient(extent, block) is not None:
            return None
        if (key := ("in range", axis)) not in self.known:
            test = self.format("{} < {}", self.integer(self._starts.get(axis, 0) + axis), self.tensor(extent))
            self.known[key] = self.name(test, "m"), frozenset([axis])
        return self.known[key][0]

    def mask(self, axes: Iterable[Axis], conditions: Iterable[Size] = ()) -> Tile | None:
        tests = [self.format("{} >= 0", self.tensor(condition)) for condition in conditions]
        return self.all_of([*map(self.in_range, filter(set(axes).__contains__, self.blocks)), *tests])

    def tensor(self, size: Size) -> Tile:
        """As `integer`, but never a Python number."""
        tile = self.integer(size)
        return Tile(f"tl.full([], {tile.text}, {self.index_type})") if tile.text.lstrip("-").isdecimal() else tile

    def integer(self, size: Size) -> Tile:
        self.printed.add(size := substitute(size, self._constants))
        tiles = {atom: self._atom(atom) for atom in atoms(size)}
        dims = self.dims(axis for tile in tiles.values() for axis in tile.dims)
        return Tile(polynomial(size, lambda atom: self.spread(tiles[atom], dims)), dims)

    def _atom(self, atom: Atom) -> Tile:
        axes = frozenset(var for var in atom.leaves if isinstance(var, Axis))
        if atom in self._numbers:
            return Tile(str(atom))
        if not axes and self._numbers.isdisjoint(atom.leaves):
            return Tile(self.arguments.setdefault(atom, f"n{len(self.arguments)}"))
        if atom not in self.known:
            a, b = atom.parts
            if isinstance(atom, Extreme):
                template = f"tl.{atom.pick}imum({{}}, {{}})"
            else:  # a divisor is 0 only where no element is in range, but the division has to be defined there too
                divisor = "{1}" if proves(b - 1) else "tl.where({1} == 0, 1, {1})"
                template = f"{{0}} // {divisor}" if proves(a) and proves(b) else f"floor_div({{0}}, {divisor})"
            self.known[atom] = self.name(self.format(template, self.tensor(a), self.tensor(b)), "q"), axes
        return self.known[atom][0]
