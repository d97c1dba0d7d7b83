"""Finds where a model's weights lie in its files, without reading them."""

from __future__ import annotations

import os
from collections import defaultdict
from typing import BinaryIO

from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]
from onnx import ModelProto

from ...errors import suppress
from .wire import Malformed, split_weights


def weight_spans(file: BinaryIO) -> dict[str | None, list[tuple[int, int]]]:
    """Offsets and lengths, by the location of external data, or None for the model's own file. Some may be missed."""
    spans: dict[str | None, list[tuple[int, int]]] = defaultdict(list)

    def skip(length: int) -> bytes:
        spans[None].append((file.tell(), length))
        file.seek(length, os.SEEK_CUR)
        return b""

    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    with suppress(Malformed, DecodeError):
        for tensor in ModelProto.FromString(split_weights(file, size, skip)[0]).graph.initializer:
            entries = {entry.key: entry.value for entry in tensor.external_data}
            with suppress(KeyError, ValueError):
                span = int(entries.get("offset", 0)), int(entries["length"])
                if min(span) >= 0:
                    spans[os.path.normpath(entries["location"])].append(span)
    return spans
