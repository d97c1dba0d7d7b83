"""The ONNX frontend: `load` reads and checks a model once, and `to_graph` translates it for one build."""

from .importer import to_graph
from .loading import load
from .source import OnnxModel

__all__ = ["OnnxModel", "load", "to_graph"]
