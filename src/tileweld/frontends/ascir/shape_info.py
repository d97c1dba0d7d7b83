"""`symbol_source_info`, which says where each size var comes from, and its companion, the list of output shapes."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from ...errors import genuine
from ..text import BadText, decode
from . import expressions
from .model import blaming

_NUMBER = r"\s*(\d{1,9})[uUlL]*\s*"
_CALL = re.compile(rf"GetDimValueFromGraphInputData\s*\({_NUMBER},{_NUMBER}\)")
_TENSOR, _DIM = (re.compile(rf"{name}\s*\({_NUMBER}\)") for name in ("GetGraphInputTensor", "GetDim"))


class SymbolSource(NamedTuple):
    input: int
    kind: Literal["dim", "rank", "sum"]  # a dimension of that input, its rank, or the sum of its values
    dim: int | None = None


class ShapeInfo(Mapping[str, str]):
    """From each size var to the C++ that fetches its value. `source` says what that code means."""

    def __init__(self, codes: Mapping[str, str]) -> None:
        self._codes = dict(codes)

    def __getitem__(self, name: str) -> str:
        return self._codes[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._codes)

    def __len__(self) -> int:
        return len(self._codes)

    def __repr__(self) -> str:
        return f"ShapeInfo({self._codes})"

    def source(self, name: str) -> SymbolSource:
        code = self._codes.get(name, "")
        if call := _CALL.search(code):
            return SymbolSource(int(call[1]), "dim", int(call[2]))
        if tensor := _TENSOR.search(code):
            if dim := _DIM.search(code):
                return SymbolSource(int(tensor[1]), "dim", int(dim[1]))
            if "GetData" in code and "+=" in code:
                return SymbolSource(int(tensor[1]), "sum")
            if "GetDimNum" in code:
                return SymbolSource(int(tensor[1]), "rank")
        raise BadText(
            f"symbol_source_info, key {name!r}: it does not say where that size comes from. "
            "Give a value such as 'GetDimValueFromGraphInputData(0, 1)'."
        )


def _json(text: str, subject: str) -> object:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise BadText(f"{subject}, line {error.lineno}, column {error.colno}: {error.msg}. Correct the JSON.") from None
    except genuine(ValueError, RecursionError):
        raise BadText(f"{subject}: it nests too deeply, or has a number that is too long. Correct the JSON.") from None


def read_shape_info(text: str) -> ShapeInfo:
    table = _json(text, "symbol_source_info")
    for key, value in table.items() if isinstance(table, dict) else ():
        if not isinstance(value, str):
            raise BadText(f"symbol_source_info, key {key!r}: its value must be a string, not {json.dumps(value)[:80]}.")
    return ShapeInfo(table if isinstance(table, dict) else {})


def read_output_shapes(shapes: object) -> list[list[str]]:
    """From JSON, or from the lists themselves."""
    subject = "output_symbol_shape"
    lists = shapes if isinstance(shapes, list | tuple) else _json(decode(shapes, subject), subject)
    if not isinstance(lists, list | tuple):
        raise BadText(f"{subject} must be a list with one list of expressions for each output.")
    for position, shape in enumerate(lists):
        if not isinstance(shape, list | tuple) or not all(isinstance(size, str) for size in shape):
            raise BadText(f'{subject}, output {position}: it must be a list of strings, such as ["s0", "16"].')
        with blaming(f"{subject}, output {position}"):
            for size in shape:
                expressions.parse(size)
    return [list(shape) for shape in lists]
