"""Runs pieces of a model on the engines that tileweld is compared with."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, ValueInfoProto, version_converter

from ...errors import TileweldError, genuine, suppress
from ..measure.peers import import_peer
from .pieces import OnnxFile, Piece

Values = Mapping[str, Any]
Session = Callable[[Values], list[Any]]

EVALUATOR = "onnx.reference"

_MOST_QUOTED = 300  # characters of an engine's error
_OLDEST_EVALUATED = 13  # onnx.reference gives some ops of older opsets, such as Softmax, their later meaning
_OLDEST_QUANTISED = 19  # and it has no DequantizeLinear before this one


class Refusal(Exception):
    """A reference cannot run a piece. That says nothing about tileweld."""


@dataclass(frozen=True)
class Reference:
    name: str
    _open: Callable[[ModelProto], Session]

    def session(
        self,
        file: OnnxFile,
        piece: Piece,
        feeds: Values,
        outputs: Sequence[str] | None = None,
        nodes: Sequence[NodeProto] | None = None,
    ) -> Session:
        """Takes values of the names and the types of these feeds, and ignores any others."""
        names, wanted = list(feeds), piece.outputs if outputs is None else outputs
        if not piece.ops and all(name in feeds for name in wanted):
            return lambda values: [values[name] for name in wanted]
        with self._refusing():
            inputs = [file.describe(name, value) for name, value in feeds.items()]
            run = self._open(file.model_of(piece, inputs, [ValueInfoProto(name=name) for name in wanted], nodes))

        def call(values: Values) -> list[Any]:
            with self._refusing():
                return [np.asarray(x) if np.isscalar(x) else x for x in run({name: values[name] for name in names})]

        return call

    def all_tensors(self, file: OnnxFile, piece: Piece, feeds: Values) -> dict[str, Any]:
        """Every value inside the piece, with its feeds and its constants."""
        inside = self.session(file, piece, feeds, piece.tensors)(feeds)
        constants = {name: file.source.body.constants[name] for name in piece.constants}
        return {**constants, **feeds, **dict(zip(piece.tensors, inside, strict=True))}

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                yield
        except MemoryError:
            raise
        except genuine(Exception) as error:  # of whatever type the engine raises
            raise Refusal(f"{self.name}: {' '.join(str(error).split())[:_MOST_QUOTED] or repr(error)}") from None


def references(choice: str) -> list[Reference]:
    """The one to ask, and then those to ask where it cannot run a piece, or differs from tileweld."""
    evaluator = Reference(EVALUATOR, _evaluator)
    if choice == "onnx":
        return [evaluator]
    if (ort := _onnxruntime()) is None:
        if choice == "auto":
            return [evaluator]
        raise TileweldError(
            "ONNX Runtime is not installed, or tileweld has taken its place. "
            "Run `pip install onnxruntime`, or pass --reference onnx."
        )
    name = f"ONNX Runtime {ort.__version__}"
    engines = [
        Reference(name, partial(_session, ort, False)),
        Reference(f"{name} with exact quantised products", partial(_session, ort, True)),
    ]
    return [*engines, evaluator] if choice == "auto" else engines


def _onnxruntime() -> Any:
    try:
        ort = import_peer("onnxruntime")
    except ImportError:
        return None
    return ort if getattr(ort, "InferenceSession", object).__module__.startswith("onnxruntime.") else None


def _session(ort: Any, exact_bytes: bool, model: ModelProto) -> Session:
    """Without VNNI its products of bytes saturate, unless one of its optimisations first rewrites their weights.

    Its 4-bit products round their other operand, if their `accuracy_level` allows that.
    """
    if exact_bytes:
        model = copy.deepcopy(model)
        for attribute in (attribute for node in model.graph.node for attribute in node.attribute):
            if attribute.name == "accuracy_level":
                attribute.i = 0
    options, levels = ort.SessionOptions(), ort.GraphOptimizationLevel
    options.graph_optimization_level = levels.ORT_ENABLE_EXTENDED if exact_bytes else levels.ORT_DISABLE_ALL
    options.add_session_config_entry("session.x64quantprecision", str(int(exact_bytes)))
    options.intra_op_num_threads, options.log_severity_level = 1, 4  # many sessions may be open at once
    options.enable_cpu_mem_arena = False
    session = ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    session.disable_fallback()
    quiet = ort.RunOptions()
    quiet.log_severity_level = 4
    return lambda feeds: session.run(None, feeds, quiet)


def _upgraded(model: ModelProto, version: int) -> ModelProto:
    """As it is, if it is no older, or has ops that the converter does not know."""
    if any(not opset.domain and opset.version < version for opset in model.opset_import):
        with suppress(Exception):  # the converter has no error type of its own
            upgraded: ModelProto = version_converter.convert_version(model, version)
            upgraded.functions.extend(() if upgraded.functions else model.functions)
            return upgraded
    return model


def _evaluator(model: ModelProto) -> Session:
    from onnx.reference import ReferenceEvaluator

    try:
        evaluator = ReferenceEvaluator(_upgraded(model, _OLDEST_EVALUATED))
    except genuine(RuntimeError, NotImplementedError):
        evaluator = ReferenceEvaluator(_upgraded(model, _OLDEST_QUANTISED))
    # Copies, since some of its ops write to their operands.
    return lambda feeds: list(
        evaluator.run(None, {name: x.copy() if isinstance(x, np.ndarray) else x for name, x in feeds.items()})
    )
