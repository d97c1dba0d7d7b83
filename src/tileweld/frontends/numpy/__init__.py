"""The NumPy frontend: runs a function on stand-ins for its arrays, which record what is done to them."""

from .tracing import Traced, trace

__all__ = ["Traced", "trace"]
