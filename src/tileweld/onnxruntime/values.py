"""`OrtValue`: a NumPy array, or a sequence or an empty optional, under ONNX Runtime's names."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..errors import genuine
from .errors import BadUse, Unsupported


def dtype_of(element_type: DTypeLike | int) -> np.dtype[Any]:
    """From a NumPy type, or the number of one of ONNX's."""
    if not isinstance(element_type, int):
        return np.dtype(element_type)
    from onnx import helper

    try:
        return np.dtype(helper.tensor_dtype_to_np_dtype(element_type))
    except genuine(KeyError):
        raise BadUse(f"{element_type} is not the number of an element type of ONNX") from None


def type_text(dtype: np.dtype[Any]) -> str:
    names = {"float32": "float", "float64": "double", "object": "string"}
    return f"tensor({names.get(dtype.name, dtype.name.replace('_', ''))})"


def require_cpu(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise Unsupported(f"tileweld's sessions keep every value on the device 'cpu', and have no {device_type!r}")


class OrtValue:
    def __init__(self, value: Any) -> None:
        self._value = value

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: NDArray[Any], device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        """Shares the memory of an array that is C-contiguous, and copies any other."""
        require_cpu(device_type)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: NDArray[Any], onnx_element_type: int) -> OrtValue:
        """Reads the array's bits as that type."""
        return cls(np.asarray(data, order="C").view(dtype_of(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: DTypeLike | int,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        require_cpu(device_type)
        return cls(np.zeros(shape, dtype_of(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any) -> OrtValue:
        return cls.ortvalue_from_numpy(np.from_dlpack(data))

    def numpy(self) -> NDArray[Any]:
        if not isinstance(self._value, np.ndarray):
            raise BadUse("this OrtValue holds no tensor; ask is_tensor() first")
        return self._value

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_type(self) -> str:
        if self.is_tensor_sequence() and self._value:
            return f"seq({type_text(self._value[0].dtype)})"
        return type_text(self.numpy().dtype)

    def element_type(self) -> int:
        from onnx import helper

        return int(helper.np_dtype_to_tensor_dtype(self.numpy().dtype))

    def data_ptr(self) -> int:
        return self.numpy().ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._value, list)

    def is_sparse_tensor(self) -> bool:
        return False

    def update_inplace(self, np_arr: NDArray[Any] | OrtValue) -> None:
        own, new = self.numpy(), np.asarray(np_arr)
        if (new.dtype, new.size) != (own.dtype, own.size):
            raise BadUse(f"{new.size} elements of {new.dtype} cannot replace {own.size} of {own.dtype}")
        own[...] = new.reshape(own.shape)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **keywords: Any) -> Any:
        return self.numpy().__dlpack__(**keywords)

    def __dlpack_device__(self) -> Any:
        return self.numpy().__dlpack_device__()


def unwrapped(value: Any) -> Any:
    return value._value if isinstance(value, OrtValue) else value
