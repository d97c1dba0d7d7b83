"""A tensor graph compiler: fused, tiled native kernels, from one build for every size.

model = tileweld.compile("model.onnx")
outputs = model.run({"x": x})
"""

import importlib
from types import ModuleType

from .api import compile
from .errors import TileweldError, UnsupportedError
from .model import Model

__version__ = "0.1.0"
__all__ = ["Model", "TileweldError", "UnsupportedError", "__version__", "compile"]


def __getattr__(name: str) -> ModuleType:
    if name == "ascend":  # on first use, since it imports the whole compiler
        return importlib.import_module(".ascend", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
