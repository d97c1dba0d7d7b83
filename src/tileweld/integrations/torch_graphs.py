"""An ATen graph that can be kept in the cache, and its import, which a warm start takes from there too."""

from __future__ import annotations

import io
import operator
import pickle
from collections.abc import Callable, Mapping
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from torch._ops import OpOverload
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.fx import GraphModule, Node
from torch.fx.experimental.sym_node import SymNode
from xxhash import xxh3_128_hexdigest

from ..frontends.torch import Imported, Signature, to_graph
from ..frontends.torch.importer import is_plain
from ..frontends.torch.sizes import SYMBOLIC
from ..ir.graph import Graph
from ..store.cache import Cache
from ..system.digests import digest
from ..targets.traced import OneGraph
from .torch_keys import Uncacheable

_ANY_STORAGE = 2**56  # elements of a fake tensor that every other can be a view of


class AtenGraph:
    """Made of a module or of its pickle. Nothing reads the pickle while the cache has both the import and the build."""

    def __init__(self, module: GraphModule | None = None, pickled: bytes = b"", shape_env: Any = None) -> None:
        self._module, self.pickled, self._shape_env = module, pickled, shape_env

    @cached_property
    def module(self) -> GraphModule:
        return _loaded(self.pickled, self._shape_env) if self._module is None else self._module

    def imported(self, frozen: Mapping[int, torch.Tensor]) -> tuple[Imported, OneGraph]:
        """Raises `Refusals`."""
        translated: Callable[[], tuple[Graph, Imported]] = cache(lambda: to_graph(self.module, frozen))
        key = digest(self.pickled, *(f"{n} {_contents(x)}" for n, x in frozen.items())) if self.pickled else ""
        if key and (note := Cache().find("note", key)):
            identity, fields = note.facts
            signature = fields.pop("signature")
            for name in "tensors", "layouts":  # JSON's keys are strings
                signature[name] = {int(number): x for number, x in signature[name].items()}
            return Imported(Signature(**signature), **fields), OneGraph(lambda: translated()[0], identity)
        graph, imported = translated()
        source = OneGraph(graph, key if frozen else "")  # a fingerprint would hash the weights again
        if key:
            Cache().note(key, (source.recall(), vars(imported) | {"signature": vars(imported.signature)}))
        return imported, source


def _contents(x: torch.Tensor) -> str:
    order = sorted(range(x.dim()), key=x.stride, reverse=True)  # so that a transposed tensor is not copied
    memory = x.permute(order).contiguous().as_strided([x.numel()], [1]).view(torch.uint8)
    return f"{x.dtype} {x.shape} {order} {xxh3_128_hexdigest(np.from_dlpack(memory).data)}"


def pickled(module: GraphModule, key: str) -> bytes:
    """Its nodes, each with the example of its value. The key of its trace tells what is known of its symbols."""
    file = io.BytesIO()
    pickler = _Pickler(file)
    pickler.dump((key, len(module.graph.nodes)))
    for node in module.graph.nodes:
        constant = operator.attrgetter(node.target)(module) if node.op == "get_attr" else None
        if constant is not None and type(constant) is not torch.Tensor:
            raise Uncacheable(f"its trace holds a {type(constant).__name__}")
        pickler.dump((node.op, node.target, node.args, node.kwargs, node.name, node.meta.get("val"), constant))
    return file.getvalue()


class _Pickler(pickle.Pickler):
    def persistent_id(self, x: Any) -> Any:
        if isinstance(x, Node):
            return "node", x.name
        if isinstance(x, OpOverload):
            return "op", str(x)
        if isinstance(x, SYMBOLIC):
            return "number", type(x), x.node.expr, x.node.pytype
        if isinstance(x, FakeTensor):
            if not (is_plain(x) and x.device.type == "cpu"):
                raise Uncacheable("its trace holds a tensor that is not real, dense and on the CPU")
            return "tensor", x.dtype, tuple(x.shape), x.stride(), x.storage_offset()
        return None


def _loaded(data: bytes, shape_env: Any) -> GraphModule:
    graph, mode = torch.fx.Graph(), FakeTensorMode(shape_env=shape_env)
    nodes: dict[str, Node] = {}
    constants: dict[str, torch.Tensor] = {}

    def number(kind: type, expression: Any, pytype: type) -> Any:
        return kind(SymNode(expression, shape_env, pytype, pytype(expression.xreplace(shape_env.backed_var_to_val))))

    def tensor(dtype: torch.dtype, *layout: Any) -> torch.Tensor:
        with mode, shape_env.suppress_guards():
            return torch.empty(_ANY_STORAGE, dtype=dtype, device="cpu").as_strided(*layout)

    makers: dict[str, Callable[..., Any]] = {"node": nodes.__getitem__, "number": number, "tensor": tensor}
    makers["op"] = lambda name: operator.attrgetter(name)(torch.ops)

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, saved: Any) -> Any:
            return makers[saved[0]](*saved[1:])

    unpickler = Unpickler(io.BytesIO(data))
    for _ in range(unpickler.load()[1]):
        op, target, args, kwargs, name, value, constant = unpickler.load()
        nodes[name] = graph.create_node(op, target, args, dict(kwargs), name)
        nodes[name].meta["val"] = value
        if constant is not None:
            constants[target] = constant
    return GraphModule(constants, graph)
