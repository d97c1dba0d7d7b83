"""Finds everything in a model that cannot be run, so that the user learns of all of it at once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

import numpy as np
from onnx import TypeProto, defs

from ...errors import TileweldError, UnsupportedError
from ...ir.program import Form
from .expansions import has_expansion, schema_of
from .fallback_ops import FALLBACK_OPS
from .source import Body, Call, OnnxModel, Unreadable
from .translate import TRANSLATORS
from .values import type_text

OPSETS = range(7, 30)  # those whose meanings the translators know


def require_supported(source: OnnxModel, strict: bool) -> None:
    """Unless it is strict, an op with no translation may still be one that the fallback runs."""
    missing: Counter[str] = Counter()
    pending, called = [(source.body, source.opsets)], set()
    while pending:
        body, opsets = pending.pop()
        for call in body.calls:
            pending += [(value, opsets) for value in call.attributes.values() if isinstance(value, Body)]
            name = (call.domain, call.op, call.overload)
            if (function := source.functions.get(name)) is None:
                missing.update(_lack(call, opsets, strict, body is source.body))
            elif name not in called:
                called.add(name)
                pending.append((function.body, {**opsets, **function.opsets}))
    ops = [op if count == 1 else f"{op} ({count} nodes)" for op, count in sorted(missing.items())]
    opaque = (port.info.name for port in source.ports.inputs if strict and port.form in (Form.ARRAY, Form.OBJECT))
    values = [f"{name!r} ({type_text(TypeProto.FromString(source.declared[name]))})" for name in opaque]
    if any(op.startswith("com.microsoft.nchwc.") for op in missing):
        raise UnsupportedError(
            "ONNX Runtime has saved this model with its weights in the layout of one CPU, and the file does not say "
            "which. Use the original, or save it again at the level ORT_ENABLE_EXTENDED."
        )
    if lists := [f"these {kind}: {', '.join(items)}" for kind, items in (("ops", ops), ("inputs", values)) if items]:
        raise UnsupportedError(
            f"tileweld does not support {'; nor '.join(lists)}. See docs/operators.md for what it does."
        )


def _lack(call: Call, opsets: Mapping[str, int], strict: bool, is_top: bool) -> list[str]:
    opset = opsets.get(call.domain, 1)
    if not call.domain and "" not in opsets:
        raise TileweldError(f"{call}: the model imports no opset of the standard domain. Add one to `opset_import`.")
    translated = call.full_name in TRANSLATORS or has_expansion(call.domain, call.op, opset)
    if not translated and (strict or call.full_name not in FALLBACK_OPS):
        return [call.full_name]
    if strict and call.domain == "ai.onnx.ml" and _needs_python(call, is_top):
        return [f"{call.full_name} with strings or maps"]
    return [] if call.domain or opset in OPSETS or _is_unchanged(call.op, opset) else [f"{call.op} of opset {opset}"]


def _needs_python(call: Call, is_top: bool) -> bool:
    """Whether an op of `ai.onnx.ml` leaves a step to the fallback."""
    return any(
        (value and name.endswith(("_strings", "_vocabulary"))) or isinstance(value, Unreadable)
        for name, value in call.attributes.items()
        if not isinstance(value, np.ndarray) and not (is_top and name in ("classlabels_strings", "values_strings"))
    )


def _is_unchanged(op: str, opset: int) -> bool:
    """Whether the op means in this opset what it does in the nearest one that we know."""
    own, nearest = schema_of("", op, opset), schema_of("", op, OPSETS[0] if opset < OPSETS[0] else OPSETS[-1])
    return bool(opset <= defs.onnx_opset_version() and own and nearest and own.since_version == nearest.since_version)
