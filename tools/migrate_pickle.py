"""Rewrites a pickle that holds models or sessions of tileweld 0.1.0, whose pickles named its internal classes.

    python tools/migrate_pickle.py OLD NEW

Unpickling runs code, so migrate only what you trust.
"""

from __future__ import annotations

import pickle
import sys
from pathlib import Path
from typing import Any, BinaryIO

import tileweld
from tileweld.ascend import Chip

_STILL_THERE = ("tileweld.onnxruntime.options", "tileweld.targets.ascend.chips")


class _Record:
    """Stands for an internal class, and keeps its arguments and its attributes."""

    def __new__(cls, *arguments: Any) -> _Record:
        record = super().__new__(cls)
        record.arguments = arguments
        return record


def _content(origin: Any) -> Any:
    return origin.container.arguments[0] if hasattr(origin, "container") else origin._content


def _model(origin: Any, options: Any) -> tileweld.Model:
    keywords = {name: getattr(options, name) for name in ("threads", "precision", "strict", "shapes", "fuse", "isa")}
    if isinstance(options.chip, Chip):
        keywords |= {"target": options.chip, "tiling_algorithm": options.tiling.tiling_algorithm}
    return (tileweld.load if hasattr(origin, "container") else tileweld.compile)(_content(origin), **keywords)


class _Session(tileweld.InferenceSession):
    def __setstate__(self, state: dict[str, Any]) -> None:
        origin, self.__class__ = state["_origin"], tileweld.InferenceSession
        model = {"model": _content(origin), "identity": origin._identity}
        self.__setstate__(model | {"path": state["_model_path"], "options": state["_sess_options"]})


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if not module.startswith("tileweld.") or module in _STILL_THERE:
            return super().find_class(module, name)
        return {"Model": _model, "InferenceSession": _Session, "Unsaid": str}.get(name, _Record)


def load(file: BinaryIO) -> Any:
    return _Unpickler(file).load()


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    with open(sys.argv[1], "rb") as old:
        Path(sys.argv[2]).write_bytes(pickle.dumps(load(old)))
