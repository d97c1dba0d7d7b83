"""The limits on a model, all far above real use. Past one comes a LimitError. docs/runtime.md states them."""

from __future__ import annotations

from ..system.cgroups import memory_bytes

MOST_AXES = 32  # NumPy's limit is 64, and a translation may double the rank
MOST_CELLS = 1 << 56  # the product of a tensor's fixed sizes, so that its offsets in bytes fit 64 bits
MOST_NODES = 250_000  # after inlining: a few nested functions can stand for any number
MOST_NESTING = 64  # of subgraphs and functions together; protobuf itself reads about 30 nested subgraphs
# Of one body. A loop's is built again when it changes the size of a carried tensor, and nested loops multiply that.
MOST_REBUILDS = 256

# No single allocation is larger, be it the weights, an arena or an output (targets/cpu/runtime/native/memory.c).
MEMORY_BYTES = memory_bytes()
# Past these, a large constant is not computed at compile time, but in each run.
MOST_FOLDED_BYTES = MEMORY_BYTES // 4  # in all
MOST_GROWN_ELEMENTS = 1 << 26  # in one that is larger than each of its operands
