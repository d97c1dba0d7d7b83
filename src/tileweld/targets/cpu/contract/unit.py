"""Prints the register tiles of an ISA, as a C unit that defines what `contract.h` declares."""

from collections.abc import Iterator
from itertools import product

from ..isa import Isa
from .shape import register_tile

_LINE_BYTES = 64

# One core reads memory fastest as several streams. A vector times a matrix on Zen 3, in GB/s: 16 from one panel at a
# time, 20 from two, 21.5 from four, and no more from six.
_MOST_STREAMS = 4


def contract_unit(isa: Isa) -> str:
    """The unit that defines `tw_contract_packed` and `tw_contract`."""
    tile = register_tile(isa)
    vectors = tile.columns // isa.lanes
    heights, widths = range(1, tile.rows + 1), range(1, vectors + 1)
    # A flat tile spends the registers of the rows that it lacks on more panels.
    flat = {rows: min(_MOST_STREAMS, tile.rows // rows) for rows in range(1, tile.rows // 2 + 1)}
    lines = [
        f"/* Matrix products on register tiles of up to {tile.rows} x {tile.columns}. */",
        f"enum {{ TILE_ROWS = {tile.rows}, TILE_COLUMNS = {tile.columns} }};",
        "typedef float weight;",
        "#define CONTRACT_PACKED tw_contract_packed",
        '#include "contract_tile.h"',
    ]
    for rows, width in product(heights, widths):
        lines += ["", *_stacked_tiles(rows, width, isa.lanes)]
    for rows, panels in flat.items():
        lines += ["", *_flat_tile(rows, panels, vectors, isa.lanes)]
    lines += [
        "",
        "static stacked_tiles *const stacks[TILE_ROWS][TILE_VECTORS] = {",
        *("    {" + ", ".join(f"stack_{rows}x{width}" for width in widths) + "}," for rows in heights),
        "};",
        "static const flat_tile flats[TILE_ROWS / 2] = {",
        *(f"    {{flat_{rows}, {panels * tile.columns}}}," for rows, panels in flat.items()),
        "};",
        "",
        '#include "contract_packed.h"',
        '#include "contract_strided.h"',
    ]
    return "\n".join(lines) + "\n"


def _stacked_tiles(rows: int, vectors: int, lanes: int) -> Iterator[str]:
    """A `stacked_tiles` function; see `contract_tile.h`.

    The loop over k is not unrolled. Twice gains nothing on Zen 3, and at four times both gcc 12 and clang spill
    sums and lose 7 to 20%.
    """
    step = ["prefetch(ahead), ahead += s->ahead_step;"] * -(-vectors * lanes * 4 // _LINE_BYTES)
    step.append("vf32 " + ", ".join(f"b{j} = tw_load_f32(b + {j * lanes})" for j in range(vectors)) + ";")
    for i in range(rows):
        step.append(" ".join(f"c{i}_{j} += a[{i} * a_row + p] * b{j};" for j in range(vectors)))
    name = f"stack_{rows}x{vectors}"
    yield f"static uintptr_t {name}(const strip *s, int64_t count, const float *a, float *c, uintptr_t ahead) {{"
    yield f"    for (; count > 0; count--, a += {rows} * s->a_row, c += {rows} * s->c_row) {{"
    yield from (f"        {line}" for line in _accumulate(rows, vectors, lanes, step))
    yield "    }"
    yield "    return ahead;"
    yield "}"


def _flat_tile(rows: int, panels: int, vectors: int, lanes: int) -> Iterator[str]:
    """The function of a `flat_tile`; see `contract_tile.h`."""
    step = ["vf32 v;"]
    for j in range(panels * vectors):
        load = f"v = tw_load_f32(b + {j // vectors} * b_panel + {j % vectors * lanes});"
        step.append(" ".join([load, *(f"c{i}_{j} += a[{i} * a_row + p] * v;" for i in range(rows))]))
    yield f"static void flat_{rows}(const strip *s, int64_t b_panel, const float *a, float *c) {{"
    yield from (f"    {line}" for line in _accumulate(rows, panels * vectors, lanes, step))
    yield "}"


def _accumulate(rows: int, vectors: int, lanes: int, step: list[str]) -> Iterator[str]:
    """Holds a tile of C in the variables `c<row>_<vector>` while `step` runs for each row `p` of B."""
    places = {f"c{i}_{j}": f"c + {i} * c_row + {j * lanes}" for i in range(rows) for j in range(vectors)}
    yield "const int64_t a_row = s->a_row, c_row = s->c_row;"
    yield "const weight *b = s->b;"
    for i in range(rows):
        yield "vf32 " + ", ".join(f"c{i}_{j} = {{0}}" for j in range(vectors)) + ";"
    yield "if (s->adds) {"
    yield from (f"    {name} = tw_load_f32({place});" for name, place in places.items())
    yield "}"
    yield "for (int64_t p = 0; p < s->k; p++, b += s->b_row) {"
    yield from (f"    {line}" for line in step)
    yield "}"
    yield from (f"tw_store_f32({place}, {name});" for name, place in places.items())
