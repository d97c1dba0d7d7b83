"""A digest of all that a graph says, by which the cache knows one that has no file."""

from __future__ import annotations

import hashlib
from dataclasses import fields, is_dataclass

import numpy as np

from .graph import Graph, Node
from .ops import Op, Reduction
from .sizes import Expr


def fingerprint(graph: Graph) -> str:
    numbers = {node: number for number, node in enumerate(graph.nodes)}

    def plain(item: object) -> object:
        if isinstance(item, Node):
            return numbers[item]
        if isinstance(item, Graph):
            return fingerprint(item)
        if isinstance(item, Expr):
            return item.key
        if isinstance(item, np.ndarray):
            return item.shape, hashlib.sha256(np.ascontiguousarray(item).reshape(-1).view(np.uint8).data).hexdigest()
        if isinstance(item, tuple):
            return tuple(map(plain, item))
        return parts(item) if is_dataclass(item) and not isinstance(item, Op | Reduction) else repr(item)

    def parts(item: object) -> object:
        assert is_dataclass(item)
        return type(item).__name__, *(plain(getattr(item, field.name)) for field in fields(item))

    return hashlib.sha256(ascii((parts(graph), *map(parts, graph.nodes))).encode()).hexdigest()
