"""The disposable part of a .twm file: native code and its weights, which only a release of equal contract reads."""

from __future__ import annotations

import ctypes
import json
import os
import tempfile
import weakref
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import genuine
from ..ir.program import dtype_named
from ..ir.recipes import RECIPES
from ..ir.variants import Variant
from ..system.array_files import Allocate, Bytes, Span
from ..targets.backend import Platform
from .container import Container, Part
from .saved_weights import WeightReader

# Raise it when saved code would no longer work with this release, or must not be used: test_saved_contract.py
# lists what it covers. Files of any other number are rebuilt from their graphs.
CONTRACT = 2

FACTS = "facts.json"
COMPRESSED = ".json"  # parts with this suffix, by zlib


@dataclass(frozen=True)
class SavedBuild:
    """One variant of the model, for one instruction set."""

    variant: Variant
    platform: Platform
    parts: Mapping[str, Part]  # by the names that the cache gives its files

    def dump(self) -> dict[str, Any]:
        variant = {
            "ones": sorted(self.variant.ones),
            "values": [[name, x.dtype.name, x.shape, x.tobytes().hex()] for name, x in self.variant.values.items()],
            "given": self.variant.given,
            "general": self.variant.general,
            "decisions": self.variant.decisions,
        }
        return self.platform._asdict() | {"variant": variant, "parts": self.parts}

    @staticmethod
    def load(row: Mapping[str, Any]) -> SavedBuild:
        ones = frozenset((index, axis) for index, axis in row["variant"]["ones"])
        decisions, given = (tuple(row["variant"][key]) for key in ("decisions", "given"))
        values = {
            name: np.frombuffer(bytes.fromhex(data), dtype_named(dtype)).reshape(shape)
            for name, dtype, shape, data in row["variant"]["values"]
        }
        variant = Variant(ones, row["variant"]["general"], decisions, given, values)
        return SavedBuild(variant, Platform(row["isa"], row["architecture"], tuple(row["features"])), row["parts"])


class SavedFiles:
    """A saved build, as the runtime reads an entry of the cache."""

    def __init__(self, container: Container, parts: Mapping[str, Part]) -> None:
        self._container, self._parts = container, parts

    @cached_property
    def facts(self) -> Any:
        return json.loads(self.read(FACTS))

    def read(self, name: str) -> bytes | bytearray:
        data = self._container.read(self._parts[name])
        return zlib.decompress(data) if name.endswith(COMPRESSED) else data

    def arrays(self, name: str, spans: Sequence[Span], allocate: Allocate, threads: int) -> list[Bytes]:
        return WeightReader(self._container, self._parts[name], self.read(RECIPES), threads).arrays(spans, allocate)

    def checked_path(self, name: str) -> Path:
        """Of a file in memory, which needs no folder that can be written."""
        descriptor = _nameless_file(name)
        weakref.finalize(self, os.close, descriptor)
        with open(descriptor, "wb", closefd=False) as file:
            file.writelines(self._container.blobs(self._parts[name]))
        # dlopen knows libraries by their paths, and would give an older one whose descriptor had this number.
        while _is_loaded(path := Path(f"/proc/self/fd/{descriptor}")):
            weakref.finalize(self, os.close, descriptor := os.dup(descriptor))
        return path


def _nameless_file(name: str) -> int:
    try:
        return os.memfd_create(f"tileweld-{name}")
    except genuine(AttributeError, OSError):  # some builds of Python lack it, and some sandboxes forbid it
        with tempfile.TemporaryFile() as file:
            return os.dup(file.fileno())


def _is_loaded(path: Path) -> bool:
    try:
        ctypes.CDLL(str(path), os.RTLD_NOLOAD)
    except genuine(OSError):
        return False
    return True
