"""Checks that the tensors of a call are what their graph was traced with, since kernels are given only addresses.

Dynamo's guards are not enough. They do not see gradients or saved tensors, may skip parameters, and know nothing of a
storage's size or of overlaps. Two native functions pass the usual call; the code here deals with the others.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache, lru_cache, reduce
from itertools import islice
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch._C import DispatchKey, DispatchKeySet
from torch._C._dynamo.guards import TensorGuards

from ..errors import TileweldError
from ..targets.cpu.runtime import shim

_KEYS = ("ADInplaceOrView", "AutogradCPU", "AutocastCPU", "Negative", "Conjugate", "ZeroTensor")
_DENSE_ON_CPU = reduce(
    DispatchKeySet.add, (getattr(DispatchKey, key) for key in _KEYS), DispatchKeySet(DispatchKey.CPU)
)
_DENSE = reduce(
    DispatchKeySet.add, (DispatchKey.CUDA, DispatchKey.AutogradCUDA, DispatchKey.AutocastCUDA), _DENSE_ON_CPU
)
_GETTERS = ("dim", "sizes", "strides", "storage_offset", "storage_size", "data_ptr")  # in the order of tensors.c
_MOST_LAYOUTS = 8
_MOST_OVERLAP_WORK = 10_000  # after which NumPy says that two arrays may overlap


class NeedsEager(Exception):
    """The compiled graph does not suit this call, and has written nothing. The message says why."""


class RunError(TileweldError, RuntimeError):
    """A call fails that eager PyTorch refuses too."""


class OutOfRange(RunError, IndexError):
    """For a bad index, eager PyTorch raises either built-in type, depending on the op and the layout."""


class Arguments:
    """The tensors that one graph takes. Its checks replace those that are not readable as they are, in the list.

    `kinds`, each a dtype and a rank, and `written` go by position in that list. A graph that `converts` gets its
    tensors from other graphs, which have settled their types and shapes. Any other has to do what eager PyTorch would
    with the ones it is given.
    """

    def __init__(
        self, kinds: Mapping[int, tuple[torch.dtype, int]], written: Collection[int], converts: bool, on_cpu: bool
    ) -> None:
        self._kinds, self._written, self._converts, self._on_cpu = kinds, written, converts, on_cpu
        self.have_usual_kinds: Callable[..., bool] = lambda *_: False  # it is learnt from a call that is checked
        self._layouts = lru_cache(_MOST_LAYOUTS)(self._parse)

    def check_kinds(self, arguments: list[Any]) -> None:
        """Everything but the sizes, the strides and the memory."""
        given = [arguments[number] for number in self._kinds]
        for number, (dtype, rank) in self._kinds.items():
            x = readable(arguments[number])
            if self._on_cpu and not x.is_cpu:
                raise NeedsEager(f"it is given a tensor on {x.device} where it was traced on the CPU")
            if x.dim() != rank:
                raise self._misfit(f"a tensor of rank {x.dim()} where it was traced with rank {rank}")
            if x.dtype is not dtype and not self._converts:
                raise NeedsEager(f"it is given a tensor of {x.dtype} where it was traced with {dtype}")
            self._replace(arguments, number, x if x.dtype is dtype else x.to(dtype))
        if all(arguments[number] is x for number, x in zip(self._kinds, given, strict=True)):
            free: Any = [[None] * x.dim() for x in given]
            self.have_usual_kinds = TensorGuards(*given, dynamic_dims_sizes=free, dynamic_dims_strides=free).check

    def _parse(self, wanted: tuple[int, ...]) -> list[tuple[int, tuple[int, ...], tuple[int, ...], int]]:
        """Each tensor's position, shape and strides, and the elements that it spans."""
        numbers, found = iter(wanted), []
        for number, (_, rank) in self._kinds.items():
            shape, strides = tuple(islice(numbers, 2, 2 + rank)), tuple(islice(numbers, rank))
            found.append((number, shape, strides, _extent(shape, strides)))
        return found

    def check_layouts(self, arguments: list[Any], wanted: tuple[int, ...]) -> list[int]:
        """What `addresses` of tensors.c does. On a GPU it serves every call."""
        for number, shape, strides, extent in self._layouts(wanted):
            x = arguments[number]
            is_stored = x.untyped_storage().nbytes() >= (x.storage_offset() + extent) * x.itemsize and x.data_ptr()
            if is_stored and x.shape == shape and x.stride() == strides:
                continue
            if x.shape != shape:
                raise self._misfit(f"a tensor of shape {list(x.shape)} where it needs {list(shape)}")
            _require_storage(x)
            self._replace(arguments, number, with_strides(x, strides))
        self.check_overlaps(arguments)
        return [arguments[number].data_ptr() for number in self._kinds]

    def check_overlaps(self, arguments: Sequence[Any]) -> None:
        """The graph takes it that a write to one argument changes no other."""
        if not self._written:
            return
        spans = sorted((x.data_ptr(), _span(x), n) for n, x in enumerate(arguments) if _is_dense(x) and x.numel())
        reaching: list[tuple[int, int]] = []  # the end and the position of each that reaches this far
        for start, length, number in spans:
            reaching = [(end, other) for end, other in reaching if end > start]
            for _, other in reaching:
                if (number in self._written or other in self._written) and np.may_share_memory(
                    _bytes(arguments[number]),
                    _bytes(arguments[other]),
                    max_work=_MOST_OVERLAP_WORK,  # type: ignore[arg-type]
                ):
                    raise NeedsEager("it writes to an argument that overlaps another")
            reaching.append((start + length, number))

    def _replace(self, arguments: list[Any], number: int, new: torch.Tensor) -> None:
        if new is not arguments[number] and number in self._written:
            raise NeedsEager("it writes to a tensor that is not laid out as the one it was traced with")
        arguments[number] = new

    def _misfit(self, what: str) -> Exception:
        if not self._converts:
            return NeedsEager(f"it is given {what}")
        return TileweldError(
            f"a compiled graph is given {what}. A saved tensor has to keep its shape, through any hooks too, "
            "and the result of a custom op has to have the shape that its fake kernel gives."
        )


def readable(x: Any) -> torch.Tensor:
    """The tensor, with its values in its memory. PyTorch keeps zeros, negation and conjugation as flags."""
    if not _is_dense(x):
        raise NeedsEager(f"it is given a {type(x).__name__} that is no plain, dense tensor on the CPU or a GPU")
    if x._is_zerotensor():
        return torch.zeros(x.shape, dtype=x.dtype, device=x.device)
    _require_storage(x)
    return cast(torch.Tensor, x.resolve_conj().resolve_neg() if x.is_conj() or x.is_neg() else x)


def shared_storages(arguments: Sequence[Any]) -> list[list[tuple[int, int]]]:
    """For each storage that several tensors are in, their positions and their offsets."""
    groups: dict[int, list[tuple[int, int]]] = {}
    for number, x in enumerate(arguments):
        if _is_dense(x):
            groups.setdefault(x.untyped_storage()._cdata, []).append((number, x.storage_offset()))
    return [group for group in groups.values() if len(group) > 1]


def with_strides(x: torch.Tensor, strides: Sequence[int]) -> torch.Tensor:
    """The same elements. Those to which the strides give one place have to be equal."""
    if not x.numel() or all(
        size == 1 or own == step for size, own, step in zip(x.shape, x.stride(), strides, strict=True)
    ):
        return x
    new = torch.empty_strided(x.shape, strides, dtype=x.dtype, device=x.device)
    once = tuple(slice(None) if step else slice(1) for step in strides)
    new[once] = x.detach()[once]
    if torch._debug_has_internal_overlap(new) and not ((new == x) | (new.isnan() & x.isnan())).all():
        raise NeedsEager("it is given distinct elements where it was traced with a tensor that repeats them")
    return new


def _is_dense(x: Any) -> bool:
    """No sparse, nested, batched or quantised tensor is, nor a subclass that dispatches for itself."""
    if not (isinstance(x, torch.Tensor) and (x.is_cpu or x.is_cuda)):
        return False
    return bool((torch._C._dispatch_keys(x) - _DENSE).highestPriorityTypeId() == DispatchKey.Undefined)


def _extent(shape: Sequence[int], strides: Sequence[int]) -> int:
    return int(1 + sum((size - 1) * step for size, step in zip(shape, strides, strict=True)))


def _span(x: torch.Tensor) -> int:
    """The bytes from its first element to the end of its last."""
    return _extent(x.shape, x.stride()) * int(x.itemsize)


def memory_of(x: torch.Tensor) -> torch.Tensor:
    """All of that span, as a contiguous tensor."""
    return x if x.is_contiguous() else x.detach().as_strided([_extent(x.shape, x.stride())], [1])


def _require_storage(x: torch.Tensor) -> None:
    needed, stored = int(x.storage_offset()) * x.itemsize + _span(x), x.untyped_storage().nbytes()
    if x.numel() and (stored < needed or not x.data_ptr()):
        raise RunError(
            f"a tensor of shape {list(x.shape)} needs {needed} bytes of its storage, which was freed or resized "
            f"and has {stored}. Restore the storage before the call."
        )


def _bytes(x: torch.Tensor) -> NDArray[np.uint8]:
    """`x.numpy()` would forbid resizing its storage from then on."""
    memory = (ctypes.c_uint8 * _span(x)).from_address(x.data_ptr())
    strides = (*(step * x.itemsize for step in x.stride()), 1)
    return np.ndarray((*x.shape, x.itemsize), np.uint8, memoryview(memory), 0, strides)


def torch_functions(*names: str) -> list[int]:
    """The addresses of C functions in the libraries that PyTorch is linked with. Empty if any is missing."""
    library = ctypes.CDLL(torch._C.__file__)
    found = [getattr(library, name, None) for name in names]
    return [ctypes.cast(cast(Any, function), ctypes.c_void_p).value or 0 for function in found] if all(found) else []


@cache
def _native_addresses(runtime: shim.Shim) -> Callable[..., list[int] | None] | None:
    # The interface takes the address of a C++ tensor, which is one pointer. A probe shows where Python's object has it.
    probe, offset = torch.empty(0, device="cpu"), object.__basicsize__
    getters = torch_functions(*(f"aoti_torch_get_{name}" for name in _GETTERS))
    start = getattr(runtime.library, "tw_tensors", None)
    if not (start and getters and ctypes.c_void_p.from_address(id(probe) + offset).value == probe._cdata):
        return None
    start.argtypes, start.restype = (ctypes.c_ssize_t, ctypes.c_void_p), ctypes.py_object
    return cast(Callable[..., list[int] | None], start(offset, (ctypes.c_void_p * len(getters))(*getters)))


def native_addresses() -> Callable[..., list[int] | None]:
    """`addresses` of tensors.c. Where there is none, a function that leaves every call to `check_layouts`."""
    runtime = shim.loaded()
    return (runtime and _native_addresses(runtime)) or (lambda *_: None)
