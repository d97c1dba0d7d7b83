"""Kokoro, a speech model that has no library here, and whose waveform cannot be compared as a whole.

It rounds durations, integrates the pitch into sines, and takes phases where noise picks pi or -pi; the int8 file also
rounds to codes in every layer. Any of those turns a last bit into another waveform, on ONNX Runtime too. So the graph
is cut before each: both engines give the tensor that they computed there, and go on with ONNX Runtime's.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from client_answers import Answer, close, equal
from client_inputs import hub_files

_DURATIONS, _PITCH = "/encoder/Div_output_0", "/encoder/F0_proj/Conv_output_0"
_SPECTRUM = "/decoder/decoder/generator/Concat_3_output_0"  # magnitudes, and then phases
_QUANTISING = ("DynamicQuantizeLinear", "DynamicQuantizeLSTM")


class Reference(NamedTuple):
    path: Path
    tensors: dict[str, np.ndarray]  # at each cut, and the waveform
    recurrent: list[str]  # the results of int8 LSTMs, which round to codes at every step, where no cut can go


def _feeds() -> dict[str, np.ndarray]:
    """Its voices are not needed: a style is any small vector."""
    random = np.random.default_rng(0)
    return {
        "input_ids": np.array([[0, *random.integers(43, 69, 28), 0]]),
        "style": random.normal(0, 0.1, (1, 256)).astype(np.float32),
        "speed": np.ones(1, np.float32),
    }


def _tensors(model: onnx.ModelProto, cuts: list[str], given: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """What the engine computes at the cuts, and the waveform. Nodes read the `given` tensors in their place."""
    import onnxruntime

    graph, typed = model.graph, onnx.helper.make_tensor_value_info
    graph.output.extend(typed(name, onnx.TensorProto.FLOAT, None) for name in cuts)
    graph.input.extend(typed(f"given {name}", onnx.TensorProto.FLOAT, x.shape) for name, x in given.items())
    for node in graph.node:
        node.input[:] = [f"given {name}" if name in given else name for name in node.input]
    feeds = _feeds() | {f"given {name}": x for name, x in given.items()}
    results = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    return dict(zip(["waveform", *cuts], results, strict=True))


def kokoro_reference(file: str) -> Reference:
    path = hub_files("onnx-community/Kokoro-82M-v1.0-ONNX", f"onnx/{file}") / "onnx" / file
    model = onnx.load(path)
    nodes = model.graph.node
    recurrent = [node.output[0] for node in nodes if node.op_type == "DynamicQuantizeLSTM"]
    computed = {name for node in nodes for name in node.output}
    quantised = [node.input[0] for node in nodes if node.op_type in _QUANTISING and node.input[0] in computed]
    cuts = list(dict.fromkeys([_DURATIONS, _PITCH, _SPECTRUM, *quantised, *recurrent]))
    return Reference(path, _tensors(model, cuts, {}), recurrent)


def _error(name: str, got: np.ndarray, want: np.ndarray) -> float:
    """Relative, in the Euclidean norm."""
    assert got.shape == want.shape, f"{name} has the shape {got.shape} instead of {want.shape}"
    if name == _SPECTRUM:  # as complex numbers, for which pi and -pi are one, and a bin of size 0 has no phase
        got, want = (size * np.exp(1j * phase) for size, phase in (np.split(x, 2, axis=1) for x in (got, want)))
    return float(np.linalg.norm(got - want) / np.linalg.norm(want))


def kokoro(reference: Reference) -> Iterator[Answer]:
    import onnxruntime

    given = {name: x for name, x in reference.tensors.items() if name != "waveform"}
    got = _tensors(onnx.load(reference.path), list(given), given)
    errors = {name: _error(name, got[name], want) for name, want in reference.tensors.items()}
    yield close("error of the waveform", errors.pop("waveform"), 1e-4)
    # Its sines have arguments up to 1e5, where float32 has steps of 0.008.
    yield close("error of the source's spectrum", errors.pop(_SPECTRUM), 1e-2)
    if reference.recurrent:
        yield close("errors of the int8 LSTMs", [errors.pop(name) for name in reference.recurrent], 2e-2)
    yield close(f"errors at {len(errors)} other cuts", list(errors.values()), 1e-4)

    (waveform,) = onnxruntime.InferenceSession(reference.path).run(None, _feeds())  # this is the call to time
    yield equal("whether the uncut model gives a finite sound", [bool(0 < waveform.std() < np.inf)])
