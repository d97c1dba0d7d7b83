"""A tensor graph compiler: fused, tiled native kernels, from one build for every size.

model = tileweld.compile("model.onnx")
outputs = model.run({"x": x})
"""

from .api import compile
from .errors import TileweldError, UnsupportedError
from .model import Model

__version__ = "0.1.0"
__all__ = ["Model", "TileweldError", "UnsupportedError", "__version__", "compile"]
