"""The PyTorch frontend: translates the ATen graphs that AOTAutograd makes."""

from .decompositions import decompositions
from .importer import Imported, Refusals, Signature, to_graph

__all__ = ["Imported", "Refusals", "Signature", "decompositions", "to_graph"]
