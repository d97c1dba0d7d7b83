"""Makes the one program that an export has, where the Python API would make another whenever inputs need it."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import NDArray

from ...errors import UnsupportedError
from ...ir.dtypes import DType
from ...ir.program import Form, Port, Program, TensorInfo
from ...ir.trace import Trace
from ...runtime.build import Deferral
from ...runtime.driver import Origin, Variant
from ...runtime.feeds import names_text, prepare
from ...runtime.options import Options
from ...targets.cpu.contract import contract_unit
from ...targets.cpu.isa import Isa, at_precision, choose, named

Values = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class Compiled:
    program: Program
    isa: Isa
    values: Values  # of the inputs that decide sizes

    @property
    def features(self) -> tuple[str, ...]:
        """What it needs of a CPU. Dot instructions count only if a product uses them."""
        isa, support = self.isa, self.program.support
        vnni, bf16_dot = (contract_unit(isa, dtype) in support for dtype in (DType.I8, DType.BF16))
        return replace(isa, vnni=isa.vnni and vnni, bf16_dot=isa.bf16_dot and bf16_dot).features


def compile_once(
    origin: Origin, options: Options, read_inputs: Callable[[Sequence[TensorInfo]], Values], trace: Trace
) -> Compiled:
    """With no instruction set named, the code is what the Python API would run on this CPU."""
    isa = named(options.isa, options.precision) if options.isa else at_precision(choose(None), options.precision)
    variant = Variant()
    while True:
        result = origin.compile(options, variant, isa, trace, lambda unit: None)
        _require_tensors("input", result.ports.inputs if result.ports else ())
        if isinstance(result, Deferral):
            variant = replace(variant, values={**variant.values, **_values(result, read_inputs(result.inputs))})
        elif any(fault.hasty for fault in result.faults) and not variant.careful:
            variant = replace(variant, careful=True)
        else:
            _require_tensors("output", result.ports.outputs if result.ports else ())
            _require_native(result)
            return Compiled(result, isa, variant.values)


def _values(deferral: Deferral, given: Values) -> Values:
    if missing := [name for name in deferral.needs if name not in given]:
        raise UnsupportedError(
            f"the model's sizes depend on the values of {names_text(missing)}, so an export serves one value of each; "
            "give it with --input NAME=FILE.npy"
        )
    needed = [info for info in deferral.inputs if info.name in deferral.needs]
    return prepare({name: given[name] for name in deferral.needs}, needed)


def _require_tensors(side: str, ports: Sequence[Port]) -> None:
    for port in ports:
        if port.form is not Form.TENSOR:
            dtype = "strings" if port.info.dtype.kind in "OU" else port.info.dtype
            kind = f"a tensor of {dtype}" if port.form in (Form.CODED, Form.ARRAY) else "not a tensor"
            raise UnsupportedError(
                f"{side} {port.info.name!r} is {kind}, and an export to C takes and gives only tensors of bools, "
                "of integers from 8 bits and of floats from 16; convert it inside the model"
            )


def _require_native(program: Program) -> None:
    if ops := [json.loads(recipe)["op"] for recipe in program.foreign.values()]:
        raise UnsupportedError(
            f"tileweld has no kernel for {ops[0]}{f' and {len(ops) - 1} more' * (len(ops) > 1)}, and its fallback "
            "needs Python, so the model cannot be exported as C; --strict says why"
        )
    for info in program.inputs:
        if info.updated:
            raise UnsupportedError(f"the model writes to input {info.name!r}, and an export to C only reads its inputs")
