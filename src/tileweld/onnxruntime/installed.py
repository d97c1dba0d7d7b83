"""The real ONNX Runtime's native module, if it is installed. Its tools need it to rewrite models; no run ever does."""

from __future__ import annotations

import importlib.util
import os
import sys
from importlib.machinery import ExtensionFileLoader, PathFinder
from types import ModuleType

from ..errors import suppress

NATIVE = "onnxruntime.capi.onnxruntime_pybind11_state"
_kept: list[ModuleType] = []


def keep_native() -> None:
    """Before its name is given to the stand-in. It cannot be loaded twice."""
    module = sys.modules.get(NATIVE)
    if module and isinstance(getattr(module.__spec__, "loader", None), ExtensionFileLoader):
        _kept[:] = [module]


def native() -> ModuleType | None:
    if not _kept:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        with suppress(ImportError):
            stand_in = importlib.import_module(NATIVE)
            keep_native()
            folders = [os.path.join(folder, "capi") for folder in sys.modules["onnxruntime"].__path__]
            if not _kept and (spec := PathFinder.find_spec(NATIVE, folders)) and spec.loader:
                del sys.modules[NATIVE]  # or it would be filled with the real one's names
                try:
                    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
                    _kept.append(module)
                finally:
                    sys.modules[NATIVE] = stand_in
    return _kept[0] if _kept else None


def borrowed(name: str) -> object:
    """What the stand-in for the native module lacks, such as the functions that round weights to 4 bits."""
    if name.startswith("_") or not (module := native()):
        raise AttributeError(f"tileweld's stand-in has no {name!r}, and ONNX Runtime is not installed")
    return getattr(module, name)
