"""Prints a kernel's tiling struct and its host tiling function: the models as C++, over the solver in `include`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path

from ....ir.sizes import Var, evaluate, round_up
from ....ir.tiling import ScheduledKernel
from ...c_text import Writer, comment
from .formulas import Formula, Number, Scope, spell, variable, walk
from .model import Model
from .results import Result
from .settings import HIGH_PERF, Settings
from .solution import KernelTiling
from .tiler import HELD_BACK_BYTES, Tiler, arguments, exports

HEADER_NAME = "autofuse_tiling_data.h"
SOLVER_HEADERS = tuple(sorted(Path(__file__).with_name("include").glob("*.h")))
SYSTEM_WORKSPACE_BYTES = 16 * 1024 * 1024  # Huawei's runtime has these, and gives the kernel what follows them
_WORKSPACE_ALIGNMENT = 512
_FIELDS = ("block_dim", "corenum", "ub_size", "hbm_size", "tiling_key")


def tiling_key(kernel: ScheduledKernel, index: int) -> int:
    key = kernel.schedules[index].key
    return index if key is None else key


def workspace_bytes(tiling: KernelTiling) -> int:
    """What the host function asks for."""
    sizes = (round_up(buffer.size * buffer.dtype.bytes, _WORKSPACE_ALIGNMENT) for buffer in tiling.schedule.workspace)
    known: dict[Var, int] = dict(tiling.sizes.items())
    exchange = max((phase.cores * phase.exchange_bytes for phase in tiling.phases), default=0)
    return SYSTEM_WORKSPACE_BYTES + exchange + sum(evaluate(size, known.__getitem__) for size in sizes)


def _room(kernel: ScheduledKernel) -> dict[str, int]:
    """The lengths of arrays. With a length of 1, g++ warns about indices that cannot occur."""
    phases = [launch.tiled.phase for schedule in kernel.schedules for launch in schedule.launches]
    lengths = {
        "LOOPS": [len(phase.loops) for phase in phases],
        "SIZES": [len(phase.sizes) for phase in phases],
        "GROUPS": [len(schedule.launches) for schedule in kernel.schedules],
        "SLOTS": [len(arguments(kernel)) + len(exports(schedule)) for schedule in kernel.schedules],
        "BUFFERS": [len(schedule.workspace) for schedule in kernel.schedules],
    }
    return {name: max([2, *values]) for name, values in lengths.items()}


def tiling_header(tiler: Tiler, kernel: ScheduledKernel) -> str:
    """The struct that the host fills in and the device reads."""
    out, room = Writer(), _room(kernel)
    out(comment(f"The tiling data of a kernel for {tiler.chip}."), "#pragma once", "#include <stdint.h>", "")
    out("// Core first_core + c, for c < cores, runs the tiles from c * tiles_per_core on. Waves run in order.")
    with out.block("struct AutofusePhaseTiling", ";"):
        out(
            f"int64_t sizes[{room['SIZES']}];",
            f"int64_t factors[{room['LOOPS']}];  // tile sizes over their alignments",
        )
        out("int64_t tiles, tiles_per_core;", "uint32_t cores, first_core, wave, ub_bytes;")
    out("")
    fields = [*(("uint32_t", name) for name in _FIELDS), *(("int64_t", f"s{n}") for n in range(len(arguments(kernel))))]
    with out.block(f"struct {tiler.settings.tiling_data_type_name}", ";"):
        out(*(f"{kind} {name};" for kind, name in fields))
        out(f"int64_t workspace_offset[{room['BUFFERS']}];  // in bytes")
        out("int64_t exchange_offset;  // of what cube cores and their vector cores pass each other")
        out(f"AutofusePhaseTiling phases[{room['GROUPS']}];", "int64_t cycles;  // the model's", "")
        out("#if !defined(__CCE_AICORE__) && !defined(__NPU_ARCH__)  // a registered struct may have no methods")
        for kind, name in fields:
            out(f"{kind} get_{name}() const {{ return {name}; }}")
            out(f"void set_{name}({kind} value) {{ {name} = value; }}")
        out("#endif")
    return str(out)


def tiling_source(tiler: Tiler, kernel: ScheduledKernel) -> str:
    """`AutofuseTiling` and `GetTilingDataSize`. It includes the header above and `SOLVER_HEADERS`."""
    out = Writer()
    results = [tiler.result(kernel, schedule) for schedule in kernel.schedules]
    models = [*dict.fromkeys(group.model for result in results for group in result.groups)]
    out(comment(f"The host tiling function of a kernel for {tiler.chip}. Costs are in modelled cycles."))
    out(*(f"#define TILEWELD_MOST_{name} {length}" for name, length in _room(kernel).items()))
    out("#include <stddef.h>", "", f'#include "{HEADER_NAME}"', '#include "tileweld_tiling.h"', "")
    out("using namespace tileweld;", "", "namespace {", "")
    for number, model in enumerate(models):
        _model(out, f"Phase{number}", model, tiler.settings)
    for number, result in enumerate(results):
        _groups(out, number, result, models)
    rows = (
        f"{{{len(r.groups)}, {f'kGroups{n}' if r.groups else 'nullptr'}, {_flag(r.parallel)}}}"
        for n, r in enumerate(results)
    )
    out(f"const Result kResults[] = {_braces(rows)};")
    out(f"const uint32_t kKeys[] = {_braces(tiling_key(kernel, n) for n in range(len(results)))};", "")
    _sizes(out, kernel)
    struct = tiler.settings.tiling_data_type_name
    out("}  // namespace", "", f'extern "C" size_t GetTilingDataSize() {{ return sizeof({struct}); }}', "")
    _entry(out, kernel, tiler.settings, tiler.helpers(kernel))
    return str(out)


def _flag(value: object) -> str:
    return "true" if value else "false"


def _braces(items: Iterable[object]) -> str:
    return f"{{{', '.join(map(str, items))}}}"


def _assign(out: Writer, statements: Mapping[str, Number], *parameters: str) -> None:
    """Prints each formula after its prefix, with one line for each operation."""
    names: dict[Number, str] = {}

    def operand(x: Number) -> str:
        return names[x] if isinstance(x, Formula) else repr(float(x))

    out(*[", ".join(f"(void){name}" for name in parameters) + ";"] * bool(parameters))
    for node in walk(statements.values()):
        names[node] = f"v{len(names)}"
        value = f"static_cast<double>({node.name})" if node.op == "var" else spell(node, operand)
        out(f"const double {names[node]} = {value};")
    out(*(f"{prefix} {operand(x)};" for prefix, x in statements.items()))


def _model(out: Writer, name: str, model: Model, settings: Settings) -> None:
    loops, cases = model.phase.loops, model.tiled.cases
    with out.block(f"void Describe{name}(const double *s, double *extents, double *scores)"):
        sizes = {f"extents[{n}] =": loop.extent for n, loop in enumerate(loops)}
        sizes |= {f"scores[{n}] =": case.score for n, case in enumerate(cases)}
        _assign(out, {prefix: model.scope(size) for prefix, size in sizes.items()}, "s", "extents")
    out("")
    with out.block(f"double UbBytes{name}(const double *s, const int64_t *factors)"):
        _assign(out, {"return": model.need}, "s", "factors")
    out("")
    with out.block(f"double Exchange{name}(const double *s, const int64_t *factors)"):
        _assign(out, {"return": model.formulas.exchange_bytes}, "s", "factors")
    out("")
    with out.block(f"double Cycles{name}(const double *s, const int64_t *factors, double tiles_per_core)"):
        _assign(out, {"return": model.formulas.cycles}, "s", "factors", "tiles_per_core")
    out("")
    trade_off = model.trade_off(settings)
    with out.block(f"const Model k{name} =", ";"):
        out(f"{len(model.phase.sizes)}, {len(loops)}, {len(cases)},")
        flags = [map(_flag, (x.divides, x.single, x.reduced, n in model.transposed)) for n, x in enumerate(loops)]
        out(_braces(_braces((x.align, model.widths[n], *flags[n])) for n, x in enumerate(loops)) + ",")
        out(_braces(_braces(order) for order in model.orders) + ",")
        out(", ".join(map(str, (_flag(trade_off), *(trade_off or (0, 0))))) + ",")
        out(f"Describe{name}, UbBytes{name}, Cycles{name},")
        out(f"{model.teams}, {model.helpers}, Exchange{name},")
    out("")


def _groups(out: Writer, number: int, result: Result, models: list[Model]) -> None:
    rows = []
    for position, group in enumerate(result.groups):
        table = f"kExports{number}_{position}" if group.exports else "nullptr"
        if group.exports:
            masks = (_braces((slot, sum(1 << loop for loop in loops))) for slot, loops in group.exports)
            out(f"const Export {table}[] = {_braces(masks)};")
        rows.append(f"{{&kPhase{models.index(group.model)}, {_braces(group.slots)}, {len(group.exports)}, {table}}},")
    if rows:
        with out.block(f"const Group kGroups{number}[] =", ";"):
            out(*rows)


def _sizes(out: Writer, kernel: ScheduledKernel) -> None:
    scopes = []
    for schedule in kernel.schedules:
        slots = (*arguments(kernel), *exports(schedule))
        known: dict[Var, Number] = {size: variable(f"s[{n}]") for n, size in enumerate(slots)}
        scopes.append(Scope(known))
    with out.block("void Scores(const double *s, double *scores)"):
        _assign(out, {f"scores[{n}] =": scopes[n](x.score) for n, x in enumerate(kernel.schedules)}, "s")
    out("")
    with out.block("void WorkspaceBytes(int result, const double *s, double *bytes)"):
        out("(void)result, (void)s, (void)bytes;")
        for number, schedule in enumerate(kernel.schedules):
            if schedule.workspace:
                with out.block(f"if (result == {number})"):
                    sizes = (scopes[number](buffer.size * buffer.dtype.bytes) for buffer in schedule.workspace)
                    _assign(out, {f"bytes[{n}] =": size for n, size in enumerate(sizes)})
    out("")


def _entry(out: Writer, kernel: ScheduledKernel, settings: Settings, helpers: int) -> None:
    names, count = [f"s{n}" for n in range(len(arguments(kernel)))], len(kernel.schedules)
    out("// Returns 0, or -1 if an argument is out of range or no tile fits the unified buffer.")
    sizes = "".join(f"uint32_t {name}, " for name in names)
    out(f'extern "C" int64_t AutofuseTiling({sizes}{settings.tiling_data_type_name} *tiling, uint64_t *workspaceSize,')
    with out.block(f"{'':34}uint32_t *blockDim, uint32_t aiv_num, uint32_t ub_size)"):
        out(f"if (!tiling || !workspaceSize || !blockDim || aiv_num < {helpers}) return -1;")
        for name, size in zip(names, arguments(kernel), strict=True):
            limits = [f"{name} < {size.low}"] * (size.low > 0) + [f"{name} > {size.high}"] * (size.high < 2**32 - 1)
            out(*[f"if ({' || '.join(limits)}) return -1;"] * bool(limits))
        search, refine = _flag(settings.tiling_algorithm == HIGH_PERF), _flag(settings.att_accuracy_level)
        cores = f"aiv_num / {helpers} * {helpers}" if helpers > 1 else "aiv_num"
        out(f"const Solver solver = {{{cores}, int64_t{{ub_size}} - {HELD_BACK_BYTES}, {search}, {refine}}};")
        out(f"const Slots slots = {{{_braces(f'static_cast<double>({name})' for name in names)}}};")
        out(f"double scores[{count}], bytes[TILEWELD_MOST_BUFFERS] = {{}};", "Scores(slots.of, scores);")
        out("Solved solved = {};", f"const int result = solver.Choose(kResults, scores, {count}, slots, &solved);")
        out("if (result < 0) return -1;", "WorkspaceBytes(result, solved.slots.of, bytes);")
        out("*tiling = {};", *(f"tiling->{name} = {name};" for name in names))
        out("tiling->tiling_key = kKeys[result], tiling->corenum = aiv_num, tiling->ub_size = ub_size;")
        out(f"*blockDim = solver.Report(kResults[result], solved, {helpers}, tiling);")
        out(f"tiling->exchange_offset = LayOut(bytes, {_WORKSPACE_ALIGNMENT}, tiling->workspace_offset);")
        out("const int64_t end = tiling->exchange_offset + solver.Exchange(kResults[result], solved);")
        out(f"*workspaceSize = {SYSTEM_WORKSPACE_BYTES} + static_cast<uint64_t>(end);")
        out("return 0;")
