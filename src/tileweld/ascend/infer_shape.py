"""Prints the C++ that works out a kernel's output shapes. The code in a `symbol_source_info` is read, never pasted."""

from __future__ import annotations

from collections.abc import Sequence

from ..frontends.ascir import expressions
from ..frontends.ascir.model import blaming
from ..frontends.ascir.shape_info import ShapeInfo
from ..ir.sizes import Symbol
from ..targets.c_text import Writer, comment, integer

_PARAMETERS = "const int64_t* ranks, const int64_t* const* dims, const int64_t* const* values, int64_t* const* outputs"


def infer_shape_source(info: ShapeInfo, shapes: Sequence[Sequence[str]]) -> str:
    used = dict.fromkeys(name for shape in shapes for size in shape for name in expressions.names(size))
    symbols = {name: Symbol(f"s{number}") for number, name in enumerate(used)}
    out = Writer()
    out("#include <stdint.h>", "", "namespace {")
    out("inline int64_t tw_least(int64_t a, int64_t b) { return a < b ? a : b; }")
    out("inline int64_t tw_most(int64_t a, int64_t b) { return a < b ? b : a; }")
    out("inline int64_t tw_floor_div(int64_t a, int64_t b) { return b ? a / b - (a % b && (a < 0) != (b < 0)) : 0; }")
    out("}  // namespace", "")
    out("// Input i has ranks[i] dimensions, dims[i]. Its elements, values[i], are read only if a size is their sum.")
    with out.block(f'extern "C" void AutofuseInferShape({_PARAMETERS})'):
        out("(void)ranks, (void)dims, (void)values, (void)outputs;")
        for name, symbol in symbols.items():
            i, kind, dim = info.source(name)
            value = {"dim": f"dims[{i}][{dim}]", "rank": f"ranks[{i}]", "sum": "0"}[kind]
            out(f"[[maybe_unused]] int64_t {symbol} = {value};  {comment(name)}")
            if kind == "sum":
                with out.block():
                    out("int64_t count = 1;", f"for (int64_t d = 0; d < ranks[{i}]; d++) count *= dims[{i}][d];")
                    out(f"for (int64_t e = 0; e < count; e++) {symbol} += values[{i}][e];")
        for position, shape in enumerate(shapes):
            for axis, size in enumerate(shape):
                with blaming(f"output_symbol_shape, output {position}"):
                    top, bottom = expressions.ratio(size, symbols.__getitem__)
                out(f"outputs[{position}][{axis}] = {integer(top // bottom)};")
    return str(out)
