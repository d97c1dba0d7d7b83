"""tileweld as an `onnx.backend`: this module and its class `Backend` each serve wherever one is asked for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TypeProto, defs, helper
from onnx.backend import base

from .api import compile
from .errors import TileweldError, UnsupportedError
from .model import Model

__all__ = ["Backend", "is_compatible", "prepare", "run", "run_model", "run_node", "supports_device"]

# ONNX's test runner passes its tolerances among the keywords, so any others are ignored.
_KEYWORDS = ("threads", "precision", "strict", "shapes", "fuse", "isa")


class Prepared(base.BackendRep):
    def __init__(self, model: Model) -> None:
        self._model = model
        self._outputs = base.namedtupledict("Outputs", [info.name for info in model.outputs])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a dict by name, a list in the graph's order, or the one input. Outputs go by position or by name."""
        if not isinstance(inputs, Mapping):
            inputs = _by_name([info.name for info in self._model.inputs], inputs)
        return self._outputs(*self._model.run(inputs))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Only compiling tells whether the model's ops are supported, so `prepare` may still refuse it."""
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> Prepared:
        """Takes the keywords of `tileweld.compile`."""
        if not cls.supports_device(device):
            raise UnsupportedError(f"tileweld's backend runs on the device 'CPU', not on {device!r}")
        return Prepared(compile(model, **{name: kwargs[name] for name in _KEYWORDS if name in kwargs}))

    @classmethod
    def run_node(
        cls, node: NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """The keyword `opset_version` is the newest by default."""
        given = inputs if isinstance(inputs, Mapping) else _by_name([name for name in node.input if name], inputs)
        feeds = {name: np.asarray(value) for name, value in given.items()}
        graph = helper.make_graph(
            [node],
            "node",
            [
                helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
                for n, x in feeds.items()
            ],
            [helper.make_value_info(name, TypeProto()) for name in node.output if name],
        )
        opsets = {node.domain: 1, "": kwargs.get("opset_version", defs.onnx_opset_version())}
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(*opset) for opset in opsets.items()])
        return cls.prepare(model, device, **kwargs).run(feeds)


def _by_name(names: Sequence[str], inputs: Any) -> dict[str, Any]:
    values = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(values) != len(names):
        raise TileweldError(f"{len(values)} inputs were given, but {len(names)} are needed: {list(names)}")
    return dict(zip(names, values, strict=True))


is_compatible, prepare, supports_device = Backend.is_compatible, Backend.prepare, Backend.supports_device
run = run_model = Backend.run_model
run_node = Backend.run_node
