"""The innermost level of a matmul: what one thread does to one tile. `include/contract.h` is its C side."""

from .integer_panels import block_column, byte_column, pack_blocks, pack_bytes
from .panels import narrowest_storage, pack, packed_elements, panel_storage
from .shape import RegisterTile, register_tile
from .unit import contract_unit, contract_units, packed_routine, strided_routine

__all__ = [
    "RegisterTile",
    "block_column",
    "byte_column",
    "contract_unit",
    "contract_units",
    "narrowest_storage",
    "pack",
    "pack_blocks",
    "pack_bytes",
    "packed_elements",
    "packed_routine",
    "panel_storage",
    "register_tile",
    "strided_routine",
]
