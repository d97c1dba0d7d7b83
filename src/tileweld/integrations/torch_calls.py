"""The Python function that takes PyTorch's tensors to a native call and back. It is generated, to be short."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from types import SimpleNamespace
from typing import Any, NoReturn, cast

import torch

from ..dispatch import Dispatcher
from ..errors import CompilerBug
from ..frontends.torch import Imported, Signature
from ..frontends.torch.checks import OUT_OF_RANGE, index_as_given
from ..options import Options
from ..system.machine import MAX_THREADS
from ..targets.cpu.runtime import shim
from ..targets.cpu.runtime.build import Build
from ..targets.traced import OneGraph
from .torch_arguments import (
    Arguments,
    NeedsEager,
    OutOfRange,
    RunError,
    memory_of,
    native_addresses,
    torch_functions,
    with_strides,
)

Boxed = Callable[[list[Any]], Any]


def native_call(
    imported: Imported, source: OneGraph, options: Options, written: Collection[int], converts: bool
) -> Boxed:
    """The last two are as for `Arguments`. The call may raise `NeedsEager`."""
    build, on_cpu = cast(Build, Dispatcher(source, options).first), options.target == "cpu"
    names: dict[str, Any] = {"call": build.call, "build": build, "with_strides": with_strides}
    if on_cpu:
        runtime = shim.loaded()
        assert runtime
        openmp = torch_functions("GOMP_parallel", "omp_get_thread_num", "omp_get_max_threads")
        runtime.by_address(build.call, *openmp or (0, 0, 0))
        names |= {"threads": torch.get_num_threads, "from_numpy": torch.from_numpy}
        call = [
            f"if (count := threads()) > {MAX_THREADS}: count = {MAX_THREADS}",
            f"outcome = call((count, {', '.join(imported.addresses + imported.sizes)}))",
        ]
    else:
        names |= {"memory": memory_of, "Shaped": SimpleNamespace, "inputs": [info.name for info in build.inputs]}
        feeds = "".join(f"memory({tensor}), " for tensor in imported.tensors)
        call = [f"outcome = call(dict(zip(inputs, [{feeds}Shaped(shape=[{', '.join(imported.sizes)}])])))"]

    def fail(outcome: tuple[int, int, int] | None) -> NoReturn:
        if outcome is None:
            raise CompilerBug("a call's arguments do not suit its build")
        status, left, right = outcome
        fault = build.fault(status, left)
        if OUT_OF_RANGE in fault.message:
            raise OutOfRange(fault.text(index_as_given(left), right))
        raise (NeedsEager if fault.message in imported.doubtful else RunError)(fault.text(left, right))

    lines = list(imported.assignments)
    if imported.keys:
        lines.append(f"keys = torch.empty({imported.keys}, dtype=torch.int64, device='cpu').random_()")
    lines += [
        *call,
        "if type(outcome) is not list: fail(outcome)",
        f"[{', '.join(f'o{number}' for number in range(len(imported.outputs)))}] = outcome",
        *(f"o{number} = {text}" for number, text in enumerate(imported.outputs if on_cpu else imported.placed)),
        "arguments.clear()",
        f"return [{', '.join(imported.results)}]",
    ]
    return _after_checks(imported.signature, written, converts, on_cpu, lines, names | {"fail": fail})


def checked_call(
    function: Callable[..., Any], signature: Signature, written: Collection[int], converts: bool, on_cpu: bool
) -> Boxed:
    """The same checks, before a graph that runs in parts."""
    return _after_checks(signature, written, converts, on_cpu, ["return function(*arguments)"], {"function": function})


def _after_checks(
    signature: Signature,
    written: Collection[int],
    converts: bool,
    on_cpu: bool,
    body: Sequence[str],
    names: dict[str, Any],
) -> Boxed:
    """The body finds the arguments in a0, a1 and so on, and the addresses of those that are tensors in p0, p1."""
    written = {*written, *signature.written}
    unpack = f"[{', '.join(f'a{number}' for number in range(signature.count))}] = arguments"
    tensors, pointers = (", ".join(f"{letter}{number}" for number in signature.tensors) for letter in "ap")
    kinds = {n: (getattr(torch, name), len(signature.layouts[n]) // 2) for n, name in signature.tensors.items()}
    wanted = "".join(
        f"{dtype.itemsize}, {int(number in written)}, {''.join(f'{size}, ' for size in signature.layouts[number])}"
        for number, (dtype, _) in kinds.items()
    )
    lines = [
        unpack,
        f"if not checks.have_usual_kinds({tensors}): checks.check_kinds(arguments); {unpack}",
        *signature.assignments,
        f"wanted = ({wanted})",
        f"found = addresses(wanted, {tensors})",
        f"if found is None: found = checks.check_layouts(arguments, wanted); {unpack}",
        f"[{pointers}] = found",
        *(["checks.check_overlaps(arguments)"] if written and signature.has_other_tensors else []),
        *body,
    ]
    checks = Arguments(kinds, written, converts, on_cpu)
    names = names | {
        "torch": torch,
        "math": math,
        "checks": checks,
        "addresses": native_addresses() if on_cpu else lambda *_: None,
    }
    exec("def run(arguments):\n    " + "\n    ".join(lines), names)  # it holds only numbers, and names of ours
    return cast(Boxed, names["run"])
