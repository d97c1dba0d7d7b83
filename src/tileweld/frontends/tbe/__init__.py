"""Reads the TBE fusion JSON, the document that describes one fused kernel to Huawei's operator compiler."""

from .document import Document, load
from .importer import to_graph

__all__ = ["Document", "load", "to_graph"]
