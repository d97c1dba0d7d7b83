"""`IOBinding`: inputs and outputs that stay with a session from one run to the next."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..targets.feeds import shape_text, unknown_name
from .errors import BadUse, FailedRun
from .options import RunOptions
from .values import OrtValue, dtype_of, require_cpu

if TYPE_CHECKING:
    from .session import InferenceSession


class IOBinding:
    """Inputs are read where they lie. An output that is bound to memory is computed first and then copied there.

    But where an attention's past and present are bound to one buffer, only the new rows are written.
    """

    def __init__(self, session: InferenceSession) -> None:
        self._known = [arg.name for arg in (*session.get_inputs(), *session.get_overridable_initializers())]
        self._inputs: dict[str, Any] = {}
        self._places: dict[str, OrtValue | None] = {}  # None lets each run allocate
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        if name not in self._known:
            raise BadUse(unknown_name(name, self._known, "input"))
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue._value)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: DTypeLike | int,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        require_cpu(device_type)
        self.bind_cpu_input(name, _array_at(buffer_ptr, element_type, shape, name))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: DTypeLike | int | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        require_cpu(device_type)
        if buffer_ptr is None:
            self._places[name] = None
        elif element_type is None or shape is None:
            raise BadUse(f"the memory for the output {name!r} needs its element_type and shape too")
        else:
            self._places[name] = OrtValue(_array_at(buffer_ptr, element_type, shape, name))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._places[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        """In the order of their binding."""
        return [place or self._results.get(name, OrtValue(None)) for name, place in self._places.items()]

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        return [value.numpy().copy() for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._places.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """A run has ended when it returns, so there is nothing to wait for."""

    synchronize_outputs = synchronize_inputs

    def _run(self, session: InferenceSession, options: RunOptions | None) -> None:
        if not self._places:
            raise BadUse("no output is bound; call bind_output for at least one")
        names, pairs = list(self._places), self._shared()
        results = session._run_in_place(pairs, self._inputs, options) if pairs else None
        if results is None or not results.keys() | pairs.values() >= set(names):
            results = dict(zip(names, session.run(names, self._inputs, options), strict=True))
        bound = ((name, place) for name, place in self._places.items() if place and name in results)
        copies = [(name, place.numpy(), results.pop(name)) for name, place in bound]
        for name, place, result in copies:
            if not isinstance(result, np.ndarray):
                raise FailedRun(f"the output {name!r} is no tensor; bind it without memory")
            if (place.dtype, place.shape) != (result.dtype, result.shape):
                raise FailedRun(
                    f"the output {name!r} is {result.dtype}{shape_text(result.shape)}, and the memory bound to it is "
                    f"{place.dtype}{shape_text(place.shape)}; bind memory that fits, or none"
                )
        for _, place, result in copies:
            place[...] = result
        self._results = {name: OrtValue(result) for name, result in results.items() if name in self._places}

    def _shared(self) -> dict[str, str]:
        """For an input, the output that is bound to the very same memory."""
        places = ((name, place._value) for name, place in self._places.items() if place)
        outputs = {_identity(array): name for name, array in places if _is_plain(array)}
        inputs = ((name, outputs.get(_identity(x))) for name, x in self._inputs.items() if outputs and _is_plain(x))
        return {name: output for name, output in inputs if output}


def _is_plain(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.size > 0 and value.flags.carray


def _identity(array: NDArray[Any]) -> tuple[object, ...]:
    return array.ctypes.data, array.shape, array.dtype


def _array_at(address: int, element_type: DTypeLike | int, shape: Sequence[int], name: str) -> NDArray[Any]:
    """The caller keeps that memory alive, as with ONNX Runtime."""
    dtype, count = dtype_of(element_type), math.prod(shape)
    if dtype.hasobject or any(size < 0 for size in shape) or (count and address <= 0):
        raise BadUse(f"{name!r} cannot be bound as {dtype}{shape_text(shape)} at the address {address}")
    memory = (ctypes.c_char * (count * dtype.itemsize)).from_address(address) if count else bytearray()
    return np.frombuffer(memoryview(memory), dtype).reshape(shape)
