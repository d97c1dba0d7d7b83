"""Turns a kernel's text into a Python function, and that into a cubin. Neither needs a GPU."""

from __future__ import annotations

import linecache
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from types import FunctionType
from typing import Any

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.language.extra import libdevice

from ...errors import UnsupportedError
from ...system.collector import collecting_seldom
from ...system.digests import digest
from ...system.machine import usable_cores
from . import prelude
from .facts import Gpu
from .printer import Code

HELPERS = {name: x for name, x in vars(prelude).items() if isinstance(x, triton.JITFunction | FunctionType)}


def function_of(code: Code, names: Mapping[str, object]) -> Any:
    """Triton reads a function's source through `inspect`, which finds it in the cache of lines."""
    path = f"<tileweld {digest(code.text)}>"
    linecache.cache[path] = len(code.text), None, code.text.splitlines(keepends=True), path
    scope: dict[str, Any] = {"__name__": __name__, "tl": tl, **names}
    exec(compile(code.text, path, "exec"), scope)  # it holds only numbers, and names of ours
    return scope[code.name]


def compiled(code: Code, gpu: Gpu) -> Any:
    """Triton keeps it in a cache of its own. A loop gets fewer stages if its loads would overflow shared memory."""
    function = triton.JITFunction(function_of(code, {"libdevice": libdevice, **HELPERS}))
    aligned = {(n,): [["tt.divisibility", 16]] for n, (_, kind) in enumerate(code.signature) if kind.startswith("*")}
    # A product that is fused into one of its readers only would make x - max(x) differ from 0 at the maximum.
    options = {"num_warps": code.warps, "enable_fp_fusion": False, "enable_reflect_ftz": False}
    for stages in range(code.stages, 0, -1):
        source = ASTSource(function, dict(code.signature), attrs=aligned)
        kernel = triton.compile(source, GPUTarget("cuda", gpu.capability, 32), options | {"num_stages": stages})
        assert not kernel.metadata.global_scratch_size  # no launch gives it any
        if kernel.metadata.shared <= gpu.shared_bytes:
            return kernel
    raise UnsupportedError(
        f"the kernel {code.name} needs {kernel.metadata.shared} bytes of shared memory, and {gpu} has "
        f"{gpu.shared_bytes}. Pass fuse=False, and report it."
    )


def compile_all(codes: Iterable[Code], gpu: Gpu) -> dict[Code, Any]:
    distinct = list(dict.fromkeys(codes))
    # Triton calls `ast.parse`, which fails on Python 3.11 if a collection lets a second thread into it.
    with collecting_seldom(), ThreadPoolExecutor(usable_cores()) as pool:
        return dict(zip(distinct, pool.map(lambda code: compiled(code, gpu), distinct), strict=True))
