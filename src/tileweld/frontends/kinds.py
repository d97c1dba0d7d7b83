"""Tells a model's format from its content, and imports only that frontend."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import TileweldError, genuine
from ..ir.graph import Graph
from .text import decode, encoding_of

_HEAD_BYTES = 4096
# An ONNX file starts with the tag of one of its fields, and none of those spells a brace, a comment or these words.
# JSON has no comments, and a document is no list, but its parser has the words for those.
_JSON = re.compile(r"\s*(#.*\s+)*+([{[]|//|/\*)")
_TEXT = re.compile(r"(?!<|version https)[^\x00-\x08]+")  # but for what a failed download leaves
_ASCIR = re.compile(r"\s*(#|(asc_graph_attr|asc_node|graph_name|name|input|output|op|attr|attr_groups)\s*[:{<])")


class Parsed(NamedTuple):
    source: Any  # what the frontend's `load` returns
    to_graph: Callable[..., Graph]  # takes the source, `shapes`, `fixed`, `values` and `general`
    external_files: tuple[Path, ...] = ()
    is_onnx: bool = False  # then `to_graph` also takes `given`, `decisions`, `named` and `strict`


def load(content: Path | bytes) -> Parsed:
    head = _head(content)
    start = head.decode(encoding_of(head), "replace").removeprefix("\ufeff")
    is_json = _JSON.match(start)
    if not is_json and _ASCIR.match(start):
        from . import ascir

        return Parsed(ascir.load(_text(content)), ascir.to_graph)
    if is_json or (isinstance(content, Path) and content.suffix.lower() == ".json" and _TEXT.fullmatch(start)):
        from . import tbe

        return Parsed(tbe.load(_text(content)), tbe.to_graph)
    from . import onnx

    source = onnx.load(content)
    return Parsed(source, onnx.to_graph, source.external_files, is_onnx=True)


def _head(content: Path | bytes) -> bytes:
    if isinstance(content, bytes):
        return content[:_HEAD_BYTES]
    try:
        with content.open("rb") as file:
            return file.read(_HEAD_BYTES)
    except genuine(OSError, ValueError):
        return b""  # the ONNX frontend has the words for it


def _text(content: Path | bytes) -> str:
    if isinstance(content, bytes):
        return decode(content, "The model")
    try:
        return decode(content.read_bytes(), str(content))
    except genuine(OSError) as error:
        raise TileweldError(f"The model {content} cannot be read: {error.strerror}. Check the path.") from None
