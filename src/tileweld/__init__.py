"""A tensor graph compiler: fused, tiled native kernels, from one build for every size.

model = tileweld.compile("model.onnx")
outputs = model.run({"x": x})
"""

import importlib
from typing import TYPE_CHECKING, Any

from .api import compile, load
from .errors import TileweldError, UnsupportedError
from .model import Model
from .stream import Stream

if TYPE_CHECKING:
    from .frontends.numpy.loops import fori_loop, while_loop
    from .generation.decoder import Decoder
    from .integrations.jit import jit
    from .onnxruntime.session import InferenceSession
    from .onnxruntime.takeover import replace_onnxruntime

__version__ = "0.2.0"
__all__ = [
    "Decoder",
    "InferenceSession",
    "Model",
    "Stream",
    "TileweldError",
    "UnsupportedError",
    "__version__",
    "compile",
    "fori_loop",
    "jit",
    "load",
    "replace_onnxruntime",
    "while_loop",
]

_LAZY = {
    "Decoder": ".generation.decoder",
    "jit": ".integrations.jit",
    "fori_loop": ".frontends.numpy.loops",
    "while_loop": ".frontends.numpy.loops",
    "InferenceSession": ".onnxruntime.session",
    "replace_onnxruntime": ".onnxruntime.takeover",
}


def __getattr__(name: str) -> Any:
    if name in ("ascend", "backend", "onnxruntime"):  # on first use, since they import the compiler or onnx
        return importlib.import_module(f".{name}", __name__)
    if name in _LAZY:
        return getattr(importlib.import_module(_LAZY[name], __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
