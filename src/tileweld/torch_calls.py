"""The Python function that takes PyTorch's tensors to a native call and back. It is generated, to be short."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NoReturn, cast

import torch

from .errors import CompilerBug, TileweldError
from .frontends.torch import Imported
from .model import Model, _diagnose, _fault
from .runtime import shim
from .runtime.build import Build
from .runtime.machine import MAX_THREADS
from .runtime.options import Options
from .traced import OneGraph

Boxed = Callable[[list[Any]], Any]


def native_call(imported: Imported, count: int, options: Options, guarded: bool) -> Boxed:
    build, runtime = cast(Build, Model(OneGraph(imported.graph), options)._first), shim.loaded()
    assert runtime
    runtime.by_address(build.call, *_openmp())
    faults = build.faults

    def fail(outcome: tuple[int, int, int] | None) -> NoReturn:
        if outcome is None:
            raise CompilerBug("a call's arguments do not suit its build")
        status, left, right = outcome
        raise TileweldError(_diagnose(_fault(faults, status, left), left, right)[0])

    lines = [f"[{', '.join(f'a{number}' for number in range(count))}] = arguments", *imported.assignments]
    for name, (_, strides) in () if guarded else imported.layouts.items():
        lines.append(f"if {name}.stride() != {strides}: {name} = with_strides({name}, {strides})")
    if imported.keys:
        lines.append(f"keys = torch.empty({imported.keys}, dtype=torch.int64, device='cpu').random_()")
    lines += [
        f"outcome = call((min(threads(), {MAX_THREADS}), {', '.join(imported.addresses + imported.sizes)}))",
        "if type(outcome) is not list: fail(outcome)",
        f"[{', '.join(f'o{number}' for number in range(len(imported.outputs)))}] = outcome",
        *(f"o{number} = {text}" for number, text in enumerate(imported.outputs)),
        "arguments.clear()",
        f"return [{', '.join(imported.results)}]",
    ]
    names: dict[str, Any] = {"torch": torch, "math": math, "call": build.call, "fail": fail, "build": build}
    names |= {"threads": torch.get_num_threads, "from_numpy": torch.from_numpy, "with_strides": _with_strides}
    exec("def run(arguments):\n    " + "\n    ".join(lines), names)  # it holds only numbers, and names of ours
    return cast(Boxed, names["run"])


def _with_strides(x: torch.Tensor, strides: Sequence[int]) -> torch.Tensor:
    """The same elements. Along an axis whose stride is 0, they have to be equal."""
    if not x.numel() or all(
        size == 1 or own == step for size, own, step in zip(x.shape, x.stride(), strides, strict=True)
    ):
        return x
    new = torch.empty_strided(x.shape, strides, dtype=x.dtype, device="cpu")
    once = tuple(slice(None) if step else slice(1) for step in strides)
    new[once] = x[once]
    return new


@cache
def _openmp() -> tuple[int, int, int]:
    """The functions of the OpenMP library that PyTorch itself is linked with; zeros if it has none."""
    try:
        library = ctypes.CDLL(torch._C.__file__)
        functions = library.GOMP_parallel, library.omp_get_thread_num, library.omp_get_max_threads
    except (OSError, AttributeError):
        return 0, 0, 0
    first, second, third = (ctypes.cast(function, ctypes.c_void_p).value or 0 for function in functions)
    return first, second, third
