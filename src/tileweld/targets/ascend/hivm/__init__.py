"""Prints device code as HIVM, the tile-level MLIR dialect of Huawei's compiler. Nothing here has run on a device."""

from .function import print_function

__all__ = ["print_function"]
