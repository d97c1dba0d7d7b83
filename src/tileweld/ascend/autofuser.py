"""Huawei's `Autofuser`, over the passes and printers that every other model goes through."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..errors import UnsupportedError, genuine
from ..frontends.ascir.fused import Fused
from ..frontends.ascir.importer import SIZES, to_graph
from ..frontends.ascir.operators import OPERATORS, Kind
from ..frontends.ascir.shape_info import ShapeInfo, read_output_shapes
from ..frontends.text import BadText
from ..ir.explicit_tiling import ExplicitTiling
from ..ir.sizes import Symbol
from ..ir.tiling import ScheduledKernel
from ..ir.values import Buffer, Role
from ..system.folder import write
from ..targets.ascend.ascendc.kernels import EMULATION, SUPPORT_HEADERS, Entry, print_kernel
from ..targets.ascend.backend import compile_for_chip
from ..targets.ascend.program import ChipProgram
from ..targets.ascend.tiling.host import SOLVER_HEADERS, tiling_header, tiling_key, tiling_source
from ..targets.ascend.tiling.model_info import model_info
from ..targets.ascend.tiling.settings import AXES_REORDER, Settings
from .graphs import HintComputeGraph, HintGraph, as_fused
from .infer_shape import infer_shape_source
from .platform import current_chip

_TAKEN = re.compile(r"\w+_(t|cast|eq|assert|local|await|return|yield)|tw_\w+")  # by C++ and by our headers


@dataclass(frozen=True, kw_only=True)
class AutofuserOptions(Settings):
    """`tiling_algorithm` is "AxesReorder" or "HighPerf". The last three are taken, as in Huawei's API, and unused."""

    tiling_algorithm: str = AXES_REORDER
    dump_debug_info: str = ""  # a folder, in which `codegen` writes model_info.json
    tiling_lib_path: str = ""
    tiling_lib_codegen_symbol: str = ""
    graph_type: int = 0


class FusedScheduledResult:
    """A graph as one scheduled kernel. `Autofuser.schedule` makes it."""

    def __init__(self, fused: Fused, program: ChipProgram) -> None:
        self._fused, self._program = fused, program
        nodes = (node for call in fused.calls for node in call.graph.nodes.values())
        self._cubes = [node for node in nodes if node.op in OPERATORS and OPERATORS[node.op].kind is Kind.CUBE]

    def get_name(self) -> str:
        return self._fused.name

    def get_input_num(self) -> int:
        return len(self._fused.inputs)

    def get_output_num(self) -> int:
        return len(self._fused.outputs)

    def is_cube_type(self) -> bool:
        """Whether it has a matmul."""
        return bool(self._cubes)

    def get_cube_attributes(self) -> dict[str, Any]:
        """Those of its first matmul, if it has one."""
        return {name: x.attributes.get(name, 0) for x in self._cubes[:1] for name in OPERATORS[x.op].attributes}

    def model_info(self) -> str:
        """The text of `model_info.json`."""
        return model_info(self._program.tiler, self._kernel())

    def _kernel(self) -> ScheduledKernel:
        """Its host function takes every size var, in the graph's order."""
        plan = self._program.plan
        if len(plan.steps) != 1 or not plan.kernels:
            raise UnsupportedError(f"The graph {self.get_name()!r} writes no element, so it has no kernel.")
        kernel, last = plan.kernels[0], plan.graph.parameters[-1:]
        keys = Counter(tiling_key(kernel, index) for index in range(len(kernel.schedules)))
        if (most := keys.most_common(1)[0])[1] > 1 or max(keys) >= 2**32:
            key = most[0] if most[1] > 1 else max(keys)
            raise BadText(f"The tiling_key {key} is used twice, or is over 32 bits. Give each graph its own.")
        sizes = [x for parameter in last if parameter.name == SIZES for x in parameter.dims if isinstance(x, Symbol)]
        return replace(kernel, sizes=tuple(sizes))

    def _device_code(self) -> str:
        """Its entry takes every input and output, in the graph's order."""
        kernel, plan = self._kernel(), self._program.plan
        used = {position: buffer for buffer, position in plan.lowered.inputs.items()}
        inputs = tuple(
            used.get(position) or Buffer(f"unused{position}", parameter.dtype, 0, Role.INPUT)
            for position, parameter in enumerate(plan.graph.parameters[: self.get_input_num()])
        )
        entry = replace(Entry.of(kernel), inputs=inputs, outputs=plan.lowered.outputs)
        struct = self._program.tiler.settings.tiling_data_type_name
        return print_kernel(_identifier(self.get_name()), kernel, self._program.functions.__getitem__, entry, struct)


def _identifier(name: str) -> str:
    """The graph's own name where that is safe: a word of lower-case letters alone may be taken in C++."""
    word = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")
    return (
        word
        if re.fullmatch(r"[a-z][a-z0-9]*(_[A-Za-z0-9]+)+", word) and not _TAKEN.fullmatch(word)
        else f"autofuse_{word}"
    )


class Autofuser:
    """Schedules a graph for the chip of `set_platform`, and prints it as Ascend C."""

    def __init__(self, options: AutofuserOptions | None = None) -> None:
        if not isinstance(options, AutofuserOptions | None):
            raise BadText(f"The options must be AutofuserOptions, not {options!r}.")
        self._options = options or AutofuserOptions()

    def schedule(self, graph: HintGraph | HintComputeGraph | Sequence[HintGraph]) -> FusedScheduledResult:
        """A graph that is scheduled already keeps its splits and its key. A list is one kernel's tiling cases."""
        fused = as_fused(graph)
        translated = to_graph(fused, sizes_as_inputs=True)
        one_kernel = replace(translated, tilings=translated.tilings or (ExplicitTiling(0, None),))
        return FusedScheduledResult(fused, compile_for_chip(one_kernel, current_chip(), settings=self._options))

    def codegen(self, result: FusedScheduledResult) -> tuple[str, str, str]:
        """The tiling data's header, the host tiling function and the kernel."""
        tiler, kernel = _checked(result)._program.tiler, result._kernel()
        if folder := self._options.dump_debug_info:
            try:
                write(Path(folder, "model_info.json"), result.model_info())
            except genuine(OSError, TypeError, ValueError) as error:
                raise BadText(f"dump_debug_info must name a folder that can be written: {error}") from None
        return tiling_header(tiler, kernel), tiling_source(tiler, kernel), result._device_code()

    def autofuse_backend(self, graph: HintGraph | HintComputeGraph | Sequence[HintGraph]) -> tuple[str, str, str]:
        """`schedule`, then `codegen`."""
        return self.codegen(self.schedule(graph))


class Schedule:
    """The first half of `Autofuser`, as the Graph Engine calls it."""

    def __init__(self, options: AutofuserOptions | None = None) -> None:
        self.schedule = self.scheduleV2 = Autofuser(options).schedule


class CodeGen:
    """The second half."""

    def __init__(self, tiling_lib_path: str = "", tiling_lib_codegen_symbol: str = "") -> None:
        """Both are taken, as in Huawei's API, and unused."""

    def device_code_generator(self, result: FusedScheduledResult) -> tuple[str, str]:
        """The tiling data's header and the kernel."""
        return tiling_header(_checked(result)._program.tiler, result._kernel()), result._device_code()

    def host_code_generator(
        self,
        result: FusedScheduledResult,
        shape_info: ShapeInfo | None,
        output_shapes: str | Sequence[Sequence[str]],
        pgo_dir: str = "",
        vector_core_num: str = "",
    ) -> tuple[str, str]:
        """The host tiling function, which takes the core count at launch, and a function for the outputs' shapes."""
        if not isinstance(shape_info, ShapeInfo | None):
            raise BadText(f"The shape info must come from deserialize('symbol_source_info', ...), not {shape_info!r}.")
        if pgo_dir:
            raise UnsupportedError("Tuning by profiles needs a device. Leave pgo_dir empty.")
        shapes, count = read_output_shapes(output_shapes), _checked(result).get_output_num()
        if len(shapes) != count:
            raise BadText(f"output_symbol_shape has {len(shapes)} shapes, but the graph has {count} outputs.")
        host = tiling_source(result._program.tiler, result._kernel())
        return host, infer_shape_source(shape_info or ShapeInfo({}), shapes)


def include_dirs(*, emulation: bool = False) -> list[Path]:
    """The folders of the headers that generated code includes.

    With `emulation`, also that of a `kernel_operator.h` with which g++ builds a kernel for the CPU.
    """
    return [*dict.fromkeys(header.parent for header in (*SOLVER_HEADERS, *SUPPORT_HEADERS)), *[EMULATION] * emulation]


def _checked(result: object) -> FusedScheduledResult:
    if not isinstance(result, FusedScheduledResult):
        raise BadText(f"codegen takes what `schedule` returns, not {result!r}.")
    return result
