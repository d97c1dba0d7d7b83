"""The PyTorch frontend: translates the ATen graphs that AOTAutograd makes."""

from .decompositions import decompositions
from .importer import Imported, Refusals, to_graph

__all__ = ["Imported", "Refusals", "decompositions", "to_graph"]
