"""Makes `import onnxruntime` give tileweld's interface."""

from __future__ import annotations

import importlib.abc
import importlib.metadata
import importlib.util
import os
import sys
from collections.abc import Iterator, Mapping
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from ..errors import genuine
from . import errors, installed

_NAME = "onnxruntime"
ours = sys.modules[__name__.rpartition(".")[0]]  # this package, which is whole before any of its modules is used
_BACKEND = f"{_NAME}.backend"


def replace_onnxruntime() -> None:
    """From here on, `import onnxruntime` gives tileweld's interface, whether or not ONNX Runtime is installed.

    Installed libraries that have imported it already are switched over too. The program's own modules keep what they
    have imported, and sessions that exist keep running on ONNX Runtime.
    """
    if _FINDER in sys.meta_path and getattr(sys.modules.get(_NAME), "InferenceSession", None) is ours.InferenceSession:
        return
    public = {name: getattr(ours, name) for name in (*ours.__all__, "__version__")}
    native = public | {name: value for name, value in vars(errors).items() if isinstance(value, type)}
    native["__getattr__"] = installed.borrowed
    installed.keep_native()
    modules = {
        # The real package's Python tools, such as `quantization`, can still be imported.
        _NAME: _module(_NAME, public | {"__all__": ours.__all__}, _installed_folders()),
        f"{_NAME}.capi": _module(f"{_NAME}.capi", {}, []),
    }
    for name in ("onnxruntime_pybind11_state", "_pybind_state", "onnxruntime_inference_collection"):
        modules[f"{_NAME}.capi.{name}"] = _module(f"{_NAME}.capi.{name}", native, None)

    replaced = {name: old for name in modules if (old := sys.modules.get(name))}
    for name in [name for name in sys.modules if f"{name}.".startswith(f"{_BACKEND}.")]:
        del sys.modules[name]
    sys.modules.update(modules)
    for name, module in list(sys.modules.items()):
        parent, _, child = name.rpartition(".")
        if parent in modules:
            setattr(modules[parent], child, module)
    _switch_libraries(replaced, modules)
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


def _installed_folders() -> list[str]:
    try:
        spec = importlib.util.find_spec(_NAME)
    except genuine(ValueError):  # something without a spec stands in for it already
        return []
    return list((spec and spec.submodule_search_locations) or ())


def _module(name: str, content: Mapping[str, object], folders: list[str] | None) -> ModuleType:
    spec = ModuleSpec(name, None, origin=ours.__file__)
    spec.submodule_search_locations = folders
    module = ModuleType(name, ours.__doc__)
    vars(module).update(content, __spec__=spec, __file__=spec.origin, __package__=spec.parent)
    if folders is not None:
        module.__path__ = folders
    return module


def _switch_libraries(replaced: Mapping[str, ModuleType], modules: Mapping[str, ModuleType]) -> None:
    """Rebinds the global names that installed libraries have given to ONNX Runtime's modules, classes and functions."""
    successors: dict[int, object] = {id(old): modules[name] for name, old in replaced.items()}
    for name, old in replaced.items():
        new = vars(modules[name])
        successors |= {id(value): new[key] for key, value in vars(old).items() if callable(value) and key in new}
    for name, module in list(sys.modules.items()) if successors else ():
        # Not `getattr`, which would make a lazy module load.
        namespace = object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}
        installed = {"site-packages", "dist-packages"} & set(str(namespace.get("__file__")).split(os.sep))
        if installed and not name.startswith(f"{_NAME}.capi"):
            namespace.update({key: successors[id(x)] for key, x in list(namespace.items()) if id(x) in successors})


class _Distribution(importlib.metadata.Distribution):
    def read_text(self, filename: str) -> str | None:
        return (
            f"Metadata-Version: 2.1\nName: {_NAME}\nVersion: {ours.__version__}\n" if filename == "METADATA" else None
        )

    def locate_file(self, path: Any) -> Any:
        return Path(__file__).parent / path


class _Finder(importlib.metadata.DistributionFinder, importlib.abc.Loader):
    """Answers `importlib.metadata.version`, and imports the backend only on request, since that imports onnx."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name == _BACKEND else None

    def exec_module(self, module: ModuleType) -> None:
        from .. import backend

        vars(module).update({name: getattr(backend, name) for name in backend.__all__})

    def find_distributions(self, context: Any = None) -> Iterator[_Distribution]:
        if (getattr(context, "name", None) or "").lower() == _NAME:
            yield _Distribution()


_FINDER = _Finder()
