"""Where kernels run, and their memory. Only `Cuda` and its driver need a GPU."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch

from ...ir.dtypes import DType
from ...ir.ops import Array
from .compiling import compile_all
from .driver import Bound, Driver, Function, Replayer
from .facts import Gpu
from .printer import Code

TORCH_TYPES = {dtype.numpy: getattr(torch, dtype.numpy.name) for dtype in DType}
_NUMPY_TYPES = {theirs: ours for ours, theirs in TORCH_TYPES.items()}


class Device(ABC):
    place: torch.device

    @abstractmethod
    def prepare(self, codes: Sequence[Code]) -> None:
        """Compiles them ahead of their launches."""

    @abstractmethod
    def bind(self, code: Code, programs: int, arguments: tuple[int, ...]) -> Any:
        """One launch, for a launcher."""

    @abstractmethod
    def launcher(self) -> Callable[[list[Any]], None]:
        """What runs one stretch's launches in order, at every call."""

    def current(self) -> AbstractContextManager[object]:
        """Launches need it."""
        return nullcontext()

    def empty(self, shape: Sequence[int], dtype: np.dtype[Any]) -> torch.Tensor:
        return torch.empty(tuple(shape), dtype=TORCH_TYPES[dtype], device=self.place)

    def upload(self, array: Array) -> torch.Tensor:
        tensor = self.empty(array.shape, array.dtype)
        if array.size:
            data = np.require(array, requirements=("C", "W")).reshape(-1).view(np.uint8)
            tensor.view(-1).view(torch.uint8).copy_(torch.from_numpy(data))
        return tensor

    def download(self, tensor: torch.Tensor) -> Array:
        array = np.empty(tensor.shape, _NUMPY_TYPES[tensor.dtype])
        if array.size:
            torch.from_numpy(array.reshape(-1).view(np.uint8)).copy_(tensor.view(-1).view(torch.uint8))
        return array


class Cuda(Device):
    """Launches go to the caller's current stream."""

    def __init__(self, place: torch.device, gpu: Gpu) -> None:
        self.place, self.gpu, self._driver = place, gpu, Driver(place.index)
        self._functions: dict[Code, Function] = {}

    def __str__(self) -> str:
        return str(torch.cuda.get_device_name(self.place))

    def prepare(self, codes: Sequence[Code]) -> None:
        kernels = compile_all((code for code in codes if code not in self._functions), self.gpu)
        with self.current():
            for code, kernel in kernels.items():
                cubin, facts = kernel.asm["cubin"], kernel.metadata
                self._functions[code] = self._driver.load(cubin, facts.name, 32 * facts.num_warps, facts.shared)

    def bind(self, code: Code, programs: int, arguments: tuple[int, ...]) -> Bound:
        if code not in self._functions:
            self.prepare([code])
        return Bound(self._functions[code], programs, arguments)

    def launcher(self) -> Callable[[list[Bound]], None]:
        replayer = Replayer(self._driver)

        def run(launches: list[Bound]) -> None:
            stream = torch.cuda.current_stream(self.place).cuda_stream
            if len(launches) > 1 and not torch.cuda.is_current_stream_capturing():  # into a graph of the caller's
                return replayer.run(launches, stream)
            for launch in launches:
                self._driver.launch(launch, stream)

        return run

    @contextmanager
    def current(self) -> Iterator[None]:
        with torch.cuda.device(self.place):
            self._driver.enter()
            yield
