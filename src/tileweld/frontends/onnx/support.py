"""Finds everything in a model that has no translation, so that the user learns of all of it at once."""

from __future__ import annotations

from collections import Counter

from onnx import defs

from ...errors import TileweldError, UnsupportedError
from .source import Body, Call, Source
from .translate import TRANSLATORS

OPSETS = range(7, 30)  # those whose meanings the translators know
SUPPORTED_OPS = frozenset({*TRANSLATORS, "If"})


def require_supported(source: Source) -> None:
    missing: Counter[str] = Counter()
    pending, called = [(source.body, source.opset)], set()
    while pending:
        body, opset = pending.pop()
        for call in body.calls:
            pending += [(value, opset) for value in call.attributes.values() if isinstance(value, Body)]
            name = (call.domain, call.op, call.overload)
            if (function := source.functions.get(name)) is None:
                missing.update(_lack(call, opset))
            elif name not in called:
                called.add(name)
                pending.append((function.body, function.opset or opset))
    ops = [op if count == 1 else f"{op} ({count} nodes)" for op, count in sorted(missing.items())]
    lists = [
        f"these {kind}: {', '.join(items)}" for kind, items in (("ops", ops), ("values", source.obstacles)) if items
    ]
    if lists:
        raise UnsupportedError(
            f"tileweld does not support {'; nor '.join(lists)}. See docs/operators.md for what it does."
        )


def _lack(call: Call, opset: int | None) -> list[str]:
    if call.domain:
        return [f"{call.domain}.{call.op}"]
    if opset is None:
        raise TileweldError(f"{call}: the model imports no opset of the standard domain. Add one to `opset_import`.")
    if call.op not in SUPPORTED_OPS:
        return [call.op]
    return [] if opset in OPSETS or _is_unchanged(call.op, opset) else [f"{call.op} of opset {opset}"]


def _is_unchanged(op: str, opset: int) -> bool:
    """Whether the op means in this opset what it does in the nearest one that we know."""
    nearest = OPSETS[0] if opset < OPSETS[0] else OPSETS[-1]
    if not 0 < opset <= defs.onnx_opset_version():
        return False
    try:
        return defs.get_schema(op, opset).since_version == defs.get_schema(op, nearest).since_version
    except defs.SchemaError:
        return False
