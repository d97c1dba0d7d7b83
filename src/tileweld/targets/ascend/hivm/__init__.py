"""Prints device code as HIVM, the tile-level MLIR dialect of Huawei's compiler. Nothing here has run on a device."""

from .cube import has_ops
from .function import print_function

__all__ = ["has_ops", "print_function"]
