"""The PyTorch frontend: translates the ATen graphs that AOTAutograd makes."""

from .corrections import corrected_kernels
from .decompositions import decompositions
from .importer import Imported, Refusals, Signature, to_graph

__all__ = ["Imported", "Refusals", "Signature", "corrected_kernels", "decompositions", "to_graph"]
