"""The innermost level of a float32 matmul: what one thread does to one tile. `include/contract.h` is its C side."""

from .panels import pack, packed_elements
from .shape import RegisterTile, register_tile
from .unit import contract_unit

__all__ = ["RegisterTile", "contract_unit", "pack", "packed_elements", "register_tile"]
