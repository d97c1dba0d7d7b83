"""The innermost level of a float32 matmul: what one thread does to one tile. `include/contract.h` is its C side."""

from .panels import narrowest_storage, pack, packed_elements, panel_storage
from .shape import RegisterTile, register_tile
from .unit import contract_unit, packed_routine

__all__ = [
    "RegisterTile",
    "contract_unit",
    "narrowest_storage",
    "pack",
    "packed_elements",
    "packed_routine",
    "panel_storage",
    "register_tile",
]
