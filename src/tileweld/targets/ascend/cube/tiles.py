"""Tiles of a matrix product for the cube unit, chosen at the sizes of a launch.

A core keeps one L0 tile of the result in L0C while it walks along k. It loads panels of both operands into L1, and
from there blocks into L0A and L0B. Panels and blocks are double-buffered. A convolution's left operand is its windows,
held whole in L1.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import Any

from ....errors import TileweldError
from ....ir.blocked import FRACTAL_ROWS
from ....ir.conversions import BlockedOp
from ....ir.graph import Conv
from ....ir.layouts import whole_numbers
from ....ir.sizes import Size
from ..chips import Chip

_SIDES = tuple(FRACTAL_ROWS << shift for shift in range(7))  # 16 to 1024
_BUFFERS = 2
_SUM_BYTES = 4  # L0C holds float32
_LEAST_CORE_USE = 0.8  # of the cores that the smallest tiles would keep busy


@dataclass(frozen=True)
class Product:
    """`batch` products of [m, k] by [k, n]. k includes its padding."""

    batch: int
    m: int
    k: int
    n: int
    operand_bytes: int
    result_bytes: int


@dataclass(frozen=True)
class Tiles:
    product: Product
    m: int
    k: int
    n: int
    l1_k: int  # the depth of the panels in L1, a multiple of k
    l2_m: int  # the part of the result that the cores finish together, so that its operands stay in L2
    l2_n: int
    cores: int  # tiles are dealt to them in turn

    @property
    def count(self) -> int:
        return self.product.batch * _parts(self.product.m, self.m) * _parts(self.product.n, self.n)

    @property
    def use(self) -> dict[str, int]:
        """The bytes that one core needs."""
        return _use(self.m, self.k, self.n, self.l1_k, self.product.operand_bytes)

    def corners(self) -> Iterator[tuple[int, int]]:
        """The first row and column of each tile of one product, in running order."""
        m, n = self.product.m, self.product.n
        for top, left in product(range(0, m, self.l2_m), range(0, n, self.l2_n)):
            yield from product(
                range(top, min(top + self.l2_m, m), self.m), range(left, min(left + self.l2_n, n), self.n)
            )

    def as_json(self) -> dict[str, Any]:
        whole = self.product
        return {
            "product": {"batch": whole.batch, "m": whole.m, "k": whole.k, "n": whole.n},
            "l0": {"m": self.m, "k": self.k, "n": self.n},
            "l1": {"m": self.m, "k": self.l1_k, "n": self.n},
            "l2": {"m": self.l2_m, "n": self.l2_n},
            "bytes": self.use,
            "count": self.count,
            "cores": self.cores,
        }


def tiles_of(node: BlockedOp, value: Callable[[Size], int], chip: Chip) -> Tiles:
    """Of a matmul or a convolution. A convolution is one product for each image, output depth and pack of groups."""
    left, right = (form.at(value).arrangement for form in node.operands)
    shape, c0 = tuple(map(value, node.result.shape)), value(node.shape[-1])
    if isinstance(node.op, Conv):
        packs = value(right.domain[-1]) if node.op.groups > 1 else 1
        batch, m = shape[0] * math.prod(shape[2:-2]) * packs, math.prod(shape[2:][-2:])
        k, n = value(right.storage[0]) // packs * c0, value(right.domain[0])
    else:
        batch, (m, n) = math.prod(shape[:-2]), shape[-2:]
        k = _parts(whole_numbers(left.shape)[-1 - node.transposed[0]], c0) * c0
    return solve(Product(batch, m, k, n, node.inputs[0].dtype.bytes, node.dtype.bytes), chip)


@lru_cache(maxsize=1 << 10)
def solve(whole: Product, chip: Chip) -> Tiles:
    m, k, n = _l0_tile(whole, chip)
    depth = min(chip.l1_bytes // _use(m, k, n, k, whole.operand_bytes)["l1"], max(_parts(whole.k, k), 1)) * k
    count = whole.batch * _parts(whole.m, m) * _parts(whole.n, n)
    return Tiles(whole, m, k, n, depth, *_l2_tile(whole, m, n, chip), min(count, chip.cube_cores))


def _l0_tile(whole: Product, chip: Chip) -> tuple[int, int, int]:
    """Among those that fit and use enough cores, the one whose busiest core multiplies and loads fewest fractals."""
    room = {"l0a": chip.l0a_bytes, "l0b": chip.l0b_bytes, "l0c": chip.l0c_bytes, "l1": chip.l1_bytes}

    def sides(size: int) -> set[int]:
        return {min(side, max(_parts(size, FRACTAL_ROWS), 1) * FRACTAL_ROWS) for side in _SIDES}

    counts = {
        (m, k, n): whole.batch * _parts(whole.m, m) * _parts(whole.n, n)
        for m, k, n in product(sides(whole.m), sides(whole.k), sides(whole.n))
        if all(need <= room[name] for name, need in _use(m, k, n, k, whole.operand_bytes).items())
    }
    if not counts:
        least = _use(FRACTAL_ROWS, FRACTAL_ROWS, FRACTAL_ROWS, FRACTAL_ROWS, whole.operand_bytes)
        name = next(name for name in room if least[name] > room[name])
        raise TileweldError(
            f"the smallest tile of a matrix product takes {least[name]} bytes of {name.upper()}, "
            f"and {chip.name} has {room[name]}. Give the chip a larger {name}_bytes."
        )
    enough = _LEAST_CORE_USE * min(max(counts.values()), chip.cube_cores)

    def cost(tile: tuple[int, int, int]) -> tuple[int, int, int]:
        rows, depth, columns = (side // FRACTAL_ROWS for side in tile)
        return _parts(counts[tile], chip.cube_cores) * (rows * columns + rows + columns), -depth, -columns

    return min(sorted(tile for tile, count in counts.items() if count >= enough), key=cost)


def _l2_tile(whole: Product, m: int, n: int, chip: Chip) -> tuple[int, int]:
    """Shrinks the longer side by one L0 tile at a time until its operands and its result fit, or it is one tile."""
    rows, columns = max(_parts(whole.m, m), 1) * m, max(_parts(whole.n, n), 1) * n
    while (rows, columns) != (m, n) and (
        (rows + columns) * whole.k * whole.operand_bytes + rows * columns * whole.result_bytes > chip.l2_bytes
    ):
        rows, columns = (rows - m, columns) if rows > m and (rows >= columns or columns == n) else (rows, columns - n)
    return rows, columns


def _use(m: int, k: int, n: int, l1_k: int, operand_bytes: int) -> dict[str, int]:
    each = _BUFFERS * operand_bytes
    return {"l0a": each * m * k, "l0b": each * k * n, "l0c": _SUM_BYTES * m * n, "l1": each * (m + n) * l1_k}


def _parts(size: int, part: int) -> int:
    return -(-size // part)
