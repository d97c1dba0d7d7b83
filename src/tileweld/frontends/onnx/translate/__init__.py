"""The table from the names of ONNX's ops to their translators. Each family of ops has a module.

The name of an op in another domain than the standard one starts with that domain and a dot.

To add an op, write its translator in its family's module, add it to that module's `OPS` and what it refuses to its
`LIMITS`, and run tools/write_operators.py. An attribute or an input that a translator does not read is refused for it.
A formula that other frontends could use belongs in frontends/compose. An op for the fallback goes in fallback_ops.py,
with cases in test_onnx_fallback_ops.py.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from ...compose.tensor import Tensor
from ..operation import Operation
from ..values import Value
from . import (
    activations,
    arithmetic,
    attention,
    casts,
    control,
    determinant,
    experts,
    fused,
    fused_attention,
    generators,
    grouped_attention,
    indexing,
    linear_attention,
    losses,
    ml,
    ngrams,
    normalisation,
    optimisers,
    packed,
    products,
    quantisation,
    quantised_ops,
    random,
    recurrent,
    reductions,
    resize,
    sampling,
    scans,
    scatter,
    selection,
    sequences,
    signals,
    sparse_attention,
    views,
    windows,
)

Translator: TypeAlias = Callable[[Operation], Tensor | Value | Sequence[Tensor | Value | None]]

FAMILIES: dict[str, dict[str, Translator]] = {
    "Arithmetic, logic and casts": {**arithmetic.OPS, **casts.OPS},
    "Activations": {**activations.OPS},
    "Constants and shapes": {**generators.OPS},
    "Views": {**views.OPS},
    "Indexing": {**indexing.OPS, **scatter.OPS},
    "Reductions": {**reductions.OPS},
    "Scans": {**scans.OPS},
    "Sorting, selecting and counting": {**selection.OPS, **ngrams.OPS},
    "Random numbers": {**random.OPS},
    "Normalisation": {**normalisation.OPS},
    "Losses": {**losses.OPS},
    "Products": {**products.OPS, **determinant.OPS},
    "Convolutions and pools": {**windows.OPS},
    "Resizing": {**resize.OPS},
    "Recurrent layers": {**recurrent.OPS},
    "Attention": {**attention.OPS},
    "Quantisation": {**quantisation.OPS, **quantised_ops.OPS, **packed.OPS},
    "Sampling at given positions": {**sampling.OPS},
    "Optimisers": {**optimisers.OPS},
    "Signals": {**signals.OPS},
    "ONNX Runtime's fusions": {**fused.OPS, **fused_attention.OPS},
    "ONNX Runtime's decoders": {**grouped_attention.OPS, **sparse_attention.OPS, **linear_attention.OPS, **experts.OPS},
    "Classical models": {**ml.OPS},
    "Control flow": {**control.OPS},
    "Sequences and optionals": {**sequences.OPS},
}
TRANSLATORS = {name: translator for family in FAMILIES.values() for name, translator in family.items()}
