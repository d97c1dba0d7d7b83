"""The block of a product that stays in vector registers while the contracted axis is walked."""

from dataclasses import dataclass

from ..isa import Isa

# Each row needs an address register of its own, and x86-64 has none to spare beyond six. Six rows of two vectors
# already hide the latency of two FMA pipes (4 cycles each), so a tile half as wide still runs at full speed.
# NEON gives each row of A a register, and six by four vectors is then the most sums that fit: 24 + 6 + 1 for B. They
# are more than the 16 that four pipes of 4 cycles need, and 96 multiplications take only 22 loads.
_ROWS = 6


@dataclass(frozen=True)
class RegisterTile:
    rows: int
    columns: int


def register_tile(isa: Isa) -> RegisterTile:
    """The widest tile that fits: its sums, one row of B, and two registers for broadcast elements of A."""
    vectors = (isa.registers - 2) // (_ROWS + 1)
    return RegisterTile(_ROWS, vectors * isa.lanes)
