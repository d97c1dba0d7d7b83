"""Turns the values that users and foreign ops exchange into the tensors that carry them, and back."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import TileweldError
from ..ir.program import SHAPE_COLUMNS, Form, Port, Ports, TensorInfo, carriers
from .feeds import prepare_one


class Objects:
    """The values of one run that only Python can read. Native code passes their numbers around."""

    def __init__(self) -> None:
        self._held: list[Any] = []

    def encode(self, value: Any, port: Port) -> list[Any]:
        """An input that is checked already, or the result of a foreign op."""
        if port.form is Form.TENSOR:
            return [value]
        if port.form is Form.CODED:
            import ml_dtypes

            narrow = port.info.dtype.name.startswith(("int", "uint"))
            bits = (ml_dtypes.iinfo if narrow else ml_dtypes.finfo)(port.info.dtype).bits
            return [np.asarray(np.asarray(value, port.info.dtype).view(np.uint8) & (2**bits - 1))]
        if port.form is Form.PACKED:
            shapes = np.ones((len(value), SHAPE_COLUMNS), np.int64)
            for row, x in zip(shapes, value, strict=True):
                row[: 1 + x.ndim] = x.ndim, *x.shape
            return [np.concatenate([np.zeros(0, port.info.dtype), *(x.reshape(-1) for x in value)]), shapes]
        self._held.append(value)
        return [np.array(len(self._held) - 1, np.int64)]

    def decode(self, arrays: Iterable[NDArray[Any]], ports: Sequence[Port]) -> list[Any]:
        rest = iter(arrays)
        return [self._decoded([next(rest) for _ in range(port.parts)], port) for port in ports]

    def _decoded(self, parts: list[NDArray[Any]], port: Port) -> Any:
        match port.form:
            case Form.TENSOR | Form.CODED:
                return parts[0].view(port.info.dtype)
            case Form.LABELS | Form.MAPS:
                return _labeller(port)(parts[0])
            case Form.ABSENT | Form.LIST:
                return parts if port.form is Form.LIST else None
            case Form.PACKED:
                shapes = [row[1 : 1 + row[0]] for row in parts[1].tolist()]
                pieces = np.split(parts[0], np.cumsum([math.prod(shape) for shape in shapes], dtype=np.int64))
                return [piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=False)]
        return _own(self._held[int(parts[0])])

    def feeds(self, feeds: object, ports: Sequence[Port]) -> dict[str, Any]:
        """What the user passed, as the inputs of a build."""
        assert isinstance(feeds, Mapping)
        parts = (part for port in ports for part in self.encode(_checked(feeds[port.info.name], port), port))
        return dict(zip((info.name for info in carriers(ports)), parts, strict=True))


def labelling(call: Callable[[object], Any], ports: Ports) -> Callable[[object], Any] | None:
    """A build's call with its outputs decoded, if labels and maps are all that is not plain about it."""
    if any(port.form is not Form.TENSOR and not port.labels for port in (*ports.inputs, *ports.outputs)):
        return None
    labellers = [(position, _labeller(port)) for position, port in enumerate(ports.outputs) if port.labels]

    def labelled(feeds: object) -> Any:
        if type(outputs := call(feeds)) is list:
            for position, labeller in labellers:
                outputs[position] = labeller(outputs[position])
        return outputs

    return labelled if labellers else call


@lru_cache(maxsize=64)
def _labeller(port: Port) -> Callable[[NDArray[Any]], Any]:
    keys = port.labels
    if port.form is Form.LABELS:
        table = np.array(keys, object)
        return lambda x: table[x] if x.ndim else np.array(table[x], object)
    blank = dict.fromkeys(keys)

    def maps(x: NDArray[Any]) -> list[dict[str | int, Any]]:
        if len(x) < len(keys):
            return [dict(zip(keys, row, strict=True)) for row in x.tolist()]
        rows = [blank.copy() for _ in range(len(x))]  # twice as fast, since no table grows
        for key, column in zip(keys, x.T.tolist(), strict=True):
            for row, value in zip(rows, column, strict=True):
                row[key] = value
        return rows

    return maps


def _checked(value: Any, port: Port) -> Any:
    info = port.info
    if port.form is Form.CODED:
        return prepare_one(value, info)
    if port.form is Form.ARRAY:
        array = np.asarray(value, object if isinstance(value, list | tuple) and _has_text(value) else None)
        return array.astype(object) if array.dtype.kind == "U" else array
    if port.form is not Form.PACKED:
        return value
    if not isinstance(value, list | tuple):
        raise TileweldError(f"input {info.name!r} must be a list of arrays, not a {type(value).__name__}")
    return [
        prepare_one(x, TensorInfo(f"{info.name}[{n}]", info.dtype, ("any",) * len(info.shape)))
        for n, x in enumerate(value)
    ]


def _has_text(value: Any) -> bool:
    return any(map(_has_text, value)) if isinstance(value, list | tuple) else isinstance(value, str)


def _own(value: Any) -> Any:
    """A copy, since it may be an input or a constant. Strings are objects, as ONNX Runtime gives them."""
    if isinstance(value, np.ndarray):
        return value.astype(object if value.dtype.kind == "U" else value.dtype)
    return list(map(_own, value)) if isinstance(value, list) else value
