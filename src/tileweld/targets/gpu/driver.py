"""Launches cubins through the CUDA driver, and keeps a graph of them up to date. It has never run on a GPU.

PyTorch's graphs cannot be updated, and Triton's launcher needs a C compiler and builds a module for each signature.
"""

from __future__ import annotations

import ctypes
import threading
import weakref
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_size_t, c_uint, c_uint64, c_void_p
from typing import NamedTuple

from ...errors import TileweldError

LIBRARY = "libcuda.so.1"
_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8  # an attribute of a function
_HIDDEN_ARGUMENTS = 2  # Triton appends addresses of scratch, which none of our kernels uses
_MOST_GRAPHS = 4  # of one stretch, each with another number of launches


class Function(NamedTuple):
    handle: int
    threads: int
    shared_bytes: int


class Bound(NamedTuple):
    function: Function
    blocks: int
    arguments: tuple[int, ...]


class _Node(ctypes.Structure):
    """`CUDA_KERNEL_NODE_PARAMS_v2`."""

    _fields_ = (
        ("function", c_void_p),
        ("sizes", c_uint * 7),  # the grid, the block, and the bytes of shared memory
        ("arguments", ctypes.POINTER(c_void_p)),
        ("unused", c_void_p * 3),
    )


def _node(launch: Bound) -> _Node:
    """Each argument takes 64 bits, of which the driver reads as many as the kernel declares."""
    (handle, threads, shared), blocks, arguments = launch
    count = len(arguments) + _HIDDEN_ARGUMENTS
    first = ctypes.addressof(numbers := (c_uint64 * count)(*arguments))
    node = _Node(handle, (blocks, 1, 1, threads, 1, 1, shared), (c_void_p * count)(*range(first, first + 8 * count, 8)))
    node.numbers = numbers  # which have to live as long as it does
    return node


class Driver:
    """One GPU's primary context, which is PyTorch's too."""

    def __init__(self, number: int) -> None:
        self.library = ctypes.CDLL(LIBRARY)
        self.call("cuInit", 0)
        self.call("cuDeviceGet", byref(device := ctypes.c_int()), number)
        self._context = self.make("cuDevicePrimaryCtxRetain", device)

    def call(self, name: str, *arguments: object) -> None:
        if status := getattr(self.library, name)(*arguments):
            self.library.cuGetErrorString(status, byref(text := c_char_p()))
            raise TileweldError(f"CUDA's {name} failed with the error {status}: {(text.value or b'unknown').decode()}")

    def make(self, name: str, *arguments: object) -> c_void_p:
        self.call(name, byref(made := c_void_p()), *arguments)
        return made

    def enter(self) -> None:
        """A new thread has no context until something asks for one."""
        self.call("cuCtxSetCurrent", self._context)

    def load(self, cubin: bytes, name: str, threads: int, shared_bytes: int) -> Function:
        function = self.make("cuModuleGetFunction", self.make("cuModuleLoadData", cubin), name.encode())
        self.call("cuFuncSetAttribute", function, _MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes)
        return Function(function.value or 0, threads, shared_bytes)

    def launch(self, launch: Bound, stream: int) -> None:
        node = _node(launch)
        self.call("cuLaunchKernel", c_void_p(node.function), *node.sizes, c_void_p(stream), node.arguments, None)


class _Graph:
    """A chain of kernels."""

    def __init__(self, driver: Driver, launches: Sequence[Bound]) -> None:
        self._driver, self._launches, self._nodes = driver, list(launches), list[c_void_p]()
        graph = driver.make("cuGraphCreate", 0)
        weakref.finalize(self, driver.library.cuGraphDestroy, graph).atexit = False
        for launch in launches:
            after = (byref(self._nodes[-1]), c_size_t(1)) if self._nodes else (None, c_size_t(0))
            self._nodes.append(driver.make("cuGraphAddKernelNode_v2", graph, *after, byref(_node(launch))))
        self._ready = driver.make("cuGraphInstantiateWithFlags", graph, c_uint64(0))
        weakref.finalize(self, driver.library.cuGraphExecDestroy, self._ready).atexit = False

    def run(self, launches: Sequence[Bound], stream: int) -> None:
        """An update does not touch the runs that are under way."""
        for number, launch in enumerate(launches) if launches != self._launches else ():
            if launch != self._launches[number]:
                node = self._nodes[number]
                self._driver.call("cuGraphExecKernelNodeSetParams_v2", self._ready, node, byref(_node(launch)))
                self._launches[number] = launch
        self._driver.call("cuGraphLaunch", self._ready, c_void_p(stream))


class Replayer:
    """Runs a list of kernels with one launch. New sizes, tiles and addresses only change the nodes of its graph."""

    def __init__(self, driver: Driver) -> None:
        self._driver, self._lock = driver, threading.Lock()
        self._graphs: dict[int, _Graph] = {}  # by their lengths, the latest last

    def run(self, launches: Sequence[Bound], stream: int) -> None:
        with self._lock:
            graph = self._graphs.pop(len(launches), None) or _Graph(self._driver, launches)
            self._graphs[len(launches)] = graph
            if len(self._graphs) > _MOST_GRAPHS:
                del self._graphs[next(iter(self._graphs))]
            graph.run(launches, stream)
