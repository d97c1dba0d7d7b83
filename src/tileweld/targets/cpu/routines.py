"""The C of the primitives that are not loops over tiles. Each is a header in include/routines, for any one type."""

from __future__ import annotations

from ...ir.graph import Routine


def routine_unit(node: Routine) -> tuple[str, str]:
    """The name of the function, and a unit that defines it for the node's type."""
    name = f"tw_{node.name}_{node.dtype}"
    lines = (f"#define TW_ROUTINE {name}", f"#define TW_TYPE {node.dtype}", f'#include "routines/{node.name}.h"', "")
    return name, "\n".join(lines)
