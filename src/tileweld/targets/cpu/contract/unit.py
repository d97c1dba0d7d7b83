"""Prints the register tiles of a matrix op, as a C unit that defines routines of the kinds in `contract.h`."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from ....ir.matrix import MatrixOp

_LINE_BYTES = 64

# One core reads memory fastest as several streams. A vector times a matrix on Zen 3, in GB/s: 16 from one panel at a
# time, 20 from two, 21.5 from four, and no more from six.
_MOST_STREAMS = 4

# Vectors of B in one turn of an unrolled loop. Twice as many gain about 1% more on Zen 3.
_UNROLLED_VECTORS = 8

_EACH_ROW_OF_B = "for (; p < k; p++, b += b_row)"


@dataclass(frozen=True)
class Elements:
    """What one step along k multiplies. The names are those of `contract_<header>.h`."""

    a: str
    b: str
    b_bytes: int
    splat: str | None  # None if `add` takes one lane of a vector of A, and so needs no broadcast
    add: str
    header: str = "tile"


@dataclass(frozen=True)
class Unit:
    """Register tiles that are made of vector instructions, and the loops around them."""

    elements: Elements
    name: str  # of the function that runs them on panels
    loops: tuple[str, ...]  # each is `contract_<name>.h`
    settings: tuple[str, ...] = ()
    finishes: bool = False  # its two tallest kinds of tile can apply an epilogue

    def source(self, op: MatrixOp) -> str:
        elements, vectors = self.elements, op.columns // op.n
        heights, widths = range(1, op.rows + 1), range(1, vectors + 1)
        # A flat tile spends the registers of the rows that it lacks on more panels.
        flat = {rows: range(2, min(_MOST_STREAMS, op.rows // rows) + 1) for rows in range(1, op.rows // 2 + 1)}
        lines = [
            f"/* Matrix products on register tiles of up to {op.rows} x {op.columns}. */",
            f"enum {{ TILE_ROWS = {op.rows}, TILE_COLUMNS = {op.columns} }};",
            f"#define CONTRACT_PACKED {self.name}",
            *[f"#define CONTRACT_FINISHED {self.name}_finished"] * self.finishes,
            f"#define FACTOR tw_{elements.a}",
            f"#define WEIGHT tw_{elements.b}",
            *self.settings,
            f'#include "contract_{elements.header}.h"',
        ]
        for rows, width in product(heights, widths):
            # Every product of more than a few rows is mostly made of two tiles, so only they repay a second loop.
            tall = rows >= op.rows - 1
            tile = _Tile(rows, width, op.n, elements)
            lines += ["", *_stacked_tiles(tile, tall and width == vectors, tall and self.finishes)]
        for rows, spans in flat.items():
            for panels in spans:
                lines += ["", *_flat_tile(_Tile(rows, panels * vectors, op.n, elements), vectors)]
        lines += [
            "",
            "static stacked_tiles *const stacks[TILE_ROWS][TILE_VECTORS] = {",
            *("    {" + ", ".join(f"stack_{rows}x{width}" for width in widths) + "}," for rows in heights),
            "};",
            f"static flat_tile *const flats[TILE_ROWS / 2][{_MOST_STREAMS}] = {{",
            *("    {" + ", ".join(f"flat_{rows}x{n * vectors}" for n in spans) + "}," for rows, spans in flat.items()),
            "};",
            "",
            *(f'#include "contract_{header}.h"' for header in self.loops),
        ]
        return "\n".join(lines) + "\n"


@dataclass(frozen=True)
class WrittenUnit:
    """One whose header has its own register tiles."""

    header: str  # `contract_<name>.h`
    settings: tuple[str, ...] = ()

    def source(self, op: MatrixOp) -> str:
        sizes = f"enum {{ TILE_ROWS = {op.rows}, TILE_COLUMNS = {op.columns} }};"
        return "\n".join([sizes, *self.settings, f'#include "contract_{self.header}.h"', ""])


@dataclass(frozen=True)
class _Tile:
    """A block of C that is held in the variables `c<row>_<vector>`."""

    rows: int
    vectors: int
    lanes: int
    elements: Elements

    def lines_of_b(self, steps: int) -> int:
        """The cache lines that this many rows of B fill."""
        return -(-steps * self.vectors * self.lanes * self.elements.b_bytes // _LINE_BYTES)


def _stacked_tiles(tile: _Tile, unrolled: bool, finishes: bool) -> list[str]:
    """A `stacked_tiles` function; see `contract_tile.h`."""
    prefetches = ["prefetch(ahead), ahead += ahead_step;"] * tile.lines_of_b(1)
    loops = [
        "const int64_t ahead_step = s->ahead_step;",
        *(_unrolled_loop(tile) if unrolled else []),
        *_block(_EACH_ROW_OF_B, [*prefetches, *_step(tile, 0)]),
        *(_epilogue(tile) if finishes else []),
    ]
    each_tile = f"for (; count > 0; count--, a += {tile.rows} * s->a_row, c += {tile.rows} * s->c_row)"
    parameters = "const strip *s, int64_t count, const factor *a, float *c, uintptr_t ahead"
    body = [*_block(each_tile, _accumulate(tile, loops)), "return ahead;"]
    return _block(
        f"{'static' if unrolled else 'AS_WRITTEN'} uintptr_t stack_{tile.rows}x{tile.vectors}({parameters})", body
    )


def _epilogue(tile: _Tile) -> list[str]:
    columns = [[f"c{i}_{j}" for i in range(tile.rows)] for j in range(tile.vectors)]
    biases = [
        ", ".join([f"bias = tw_load_f32(s->bias + {j * tile.lanes})", *(f"{x} += bias" for x in column)]) + ";"
        for j, column in enumerate(columns)
    ]
    clamps = [", ".join(f"{x} = clamped({x}, low, high)" for x in column) + ";" for column in columns]
    bounds = "const vf32 low = tw_splat_f32(s->low), high = tw_splat_f32(s->high);"
    return [*_block("if (s->bias)", ["vf32 bias;", *biases]), *_block("if (s->clamps)", [bounds, *clamps])]


def _unrolled_loop(tile: _Tile) -> list[str]:
    """Takes several rows of a panel at a time, with half the prefetches, to spend fewer instructions on each FMA.

    A core to itself has instructions to spare. One that is shared with another hardware thread does not: on Zen 3
    this loop is then about 10% faster.
    """
    steps = max(2, _UNROLLED_VECTORS // tile.vectors) if tile.elements.splat else tile.lanes
    body = ["prefetch(ahead), ahead += 2 * ahead_step;"] * -(-tile.lines_of_b(steps) // 2)
    if tile.elements.splat:
        body += [line for step in range(steps) for line in _block("", _step(tile, step))]
    else:
        body += _steps_by_lane(tile, steps)
    loop = _block(f"for (; p < k - {steps - 1}; p += {steps}, b += {steps} * TILE_COLUMNS)", body)
    return _block("if (s->unrolls)", loop)


def _step(tile: _Tile, offset: int) -> list[str]:
    """Adds in row `p + offset` of B."""
    if tile.elements.splat is None:
        return _steps_by_lane(tile, 1)
    b, p = (f"b + {offset} * TILE_COLUMNS", f"p + {offset}") if offset else ("b", "p")
    vectors, splat, add = range(tile.vectors), tile.elements.splat, tile.elements.add
    return [
        "vf32 x, " + ", ".join(f"b{j} = panel_{tile.elements.b}({b}, {j})" for j in vectors) + ";",
        *(
            f"x = {splat}(a{i}[{p}]), " + ", ".join(f"{add}(&c{i}_{j}, x, b{j})" for j in vectors) + ";"
            for i in range(tile.rows)
        ),
    ]


def _steps_by_lane(tile: _Tile, steps: int, places: Sequence[str] = ()) -> list[str]:
    """Adds in one row of B, or as many as a vector has lanes. Each row of A has a register, and B has only one.

    `places` are the arguments that load each vector of a row of B, where those are not all in one panel.
    """
    rows, held = range(tile.rows), "vf32" if steps > 1 else "float"
    lines = [f"const {held} x{i} = TW_AT({held}, a{i} + p);" for i in rows] + ["vf32 y;"]
    for step, j in product(range(steps), range(tile.vectors)):
        place = places[j] if places else f"b + {step} * TILE_COLUMNS, {j}"
        lines.append(f"y = panel_{tile.elements.b}({place});")
        lines.append("    " + ", ".join(f"{tile.elements.add}(c{i}_{j}, x{i}, {step}, y)" for i in rows) + ";")
    return lines


def _flat_tile(tile: _Tile, panel_vectors: int) -> list[str]:
    """The function of a `flat_tile`; see `contract_tile.h`."""
    elements = tile.elements
    places = [f"b + {j // panel_vectors} * b_panel, {j % panel_vectors}" for j in range(tile.vectors)]
    if elements.splat is None:
        step = _steps_by_lane(tile, 1, places)
    else:
        # A flat tile waits for memory, so where C has an operator the compiler may order it as it likes.
        add = f"{elements.add}(&{{sum}}, {elements.splat}({{a}}), y)"
        add = "{sum} = tw_fma(y, {a}, {sum})" if elements.a == "f32" else add
        step = ["vf32 y;"]
        for j, place in enumerate(places):
            sums = (add.format(sum=f"c{i}_{j}", a=f"a{i}[p]") for i in range(tile.rows))
            step.append(", ".join([f"y = panel_{elements.b}({place})", *sums]) + ";")
    head = f"static void flat_{tile.rows}x{tile.vectors}(const strip *s, int64_t b_panel, const factor *a, float *c)"
    return _block(head, _accumulate(tile, _block(_EACH_ROW_OF_B, step)))


def _accumulate(tile: _Tile, loops: list[str]) -> list[str]:
    """Starts the sums, runs the loops over the rows `p` of B, and stores the sums."""
    rows, vectors = range(tile.rows), range(tile.vectors)

    def each_sum(access: str) -> list[str]:
        lines = (
            ", ".join(access.format(sum=f"c{i}_{j}", place=f"row + {j * tile.lanes}") for j in vectors) for i in rows
        )
        return [f"row = {'next_row(row, s->c_row)' if i else 'c'}, {line};" for i, line in enumerate(lines)]

    return [
        "const int64_t k = s->k, b_row = s->b_row;",
        "const factor " + ", ".join(f"*a{i} = a + {i} * s->a_row" for i in rows) + ";",
        "const weight *b = s->b;",
        "float *row;",
        *("vf32 " + ", ".join(f"c{i}_{j} = {{0}}" for j in vectors) + ";" for i in rows),
        *_block("if (s->adds)", each_sum("{sum} = tw_load_f32({place})")),
        "int64_t p = 0;",
        *loops,
        *each_sum("tw_store_f32({place}, {sum})"),
    ]


def _block(head: str, body: list[str]) -> list[str]:
    return [f"{head} {{".lstrip(), *(f"    {line}" for line in body), "}"]
