"""Builds every function of `vector.h` into one program, and calls them on NumPy arrays."""

import os
import shlex
import struct
import subprocess
import sys
from pathlib import Path

import aarch64
import numpy as np

import tileweld.targets.cpu
from tileweld.ir import ops
from tileweld.ir.dtypes import DType
from tileweld.targets.cpu.isa import runnable

INCLUDE = Path(tileweld.targets.cpu.__file__).parent / "include"
SYSTEM_CC = shlex.split(os.environ.get("CC", "cc"))
ZIG_CC = [sys.executable, "-m", "ziglang", "cc"]
FLAGS = ["-O2", "-ffp-contract=off", "-fno-math-errno", "-Wno-psabi", "-Wall", "-Wextra", "-Werror"]

COMPUTE = [DType.F32, DType.F64, DType.I32, DType.U32, DType.I64, DType.U64, DType.BOOL]
SHORT = {DType.F16: DType.F32, DType.BF16: DType.F32} | dict.fromkeys(
    [DType.I8, DType.U8, DType.I16, DType.U16], DType.I32
)
COMPUTED_AS = {dtype: dtype for dtype in COMPUTE} | SHORT
OPS = [
    op for op in vars(ops).values() if isinstance(op, ops.Op) and op not in (ops.CAST, ops.FUSIBLE_MUL, ops.SHORT_MUL)
]
FOLDS = [(op, t) for op in (ops.ADD, ops.MUL, ops.MAX, ops.MIN) for t in COMPUTE if t is not DType.BOOL]
FOLDS += [(ops.AND, DType.BOOL), (ops.OR, DType.BOOL)]


def _map(result, function, *operands):
    """Applies a function to n elements of y, z and w, and stores the results in x."""
    loads = ", ".join(f"tw_load_{t}((tw_{t} *){array} + i)" for t, array in zip(operands, "yzw", strict=False))
    return f"for (int64_t i = 0; i < n; i += TW_LANES) tw_store_{result}((tw_{result} *)x + i, {function}({loads}));"


def _pointwise_cases():
    for t in COMPUTE:
        for op in OPS:
            if t in op.dtypes:
                operands = [DType.BOOL, t, t] if op is ops.SELECT else [t] * op.arity
                yield f"{op}_{t}", _map(DType.BOOL if op.predicate else t, f"tw_{op}_{t}", *operands)
        for u in COMPUTE:
            if u is not t:
                yield f"cast_{t}_{u}", _map(u, f"tw_cast_{t}_{u}", t)
        yield f"splat_first_{t}", f"tw_store_{t}(x, tw_splat_{t}(tw_first_{t}(tw_load_{t}(y))));"
    for op, t in FOLDS:
        yield f"fold_{op}_{t}", _map(t, f"tw_fold_{op}_{t}", t)
    for s, t in SHORT.items():
        yield f"round_{s}", _map(t, f"tw_round_{s}", t)
    for s in ("f16", "bf16"):
        yield f"round_f64_{s}", _map("f32", f"tw_round_f64_{s}", "f64")
    for t in ("f32", "f64"):
        yield f"fma_{t}", _map(t, f"tw_fma_{t}", t, t, t)
    yield "exp_nonpositive_f32", _map("f32", "tw_exp_nonpositive_f32", "f32")
    yield "iota", "tw_store_i32(x, tw_iota_i32()); tw_store_i64(y, tw_iota_i64());"
    yield "lanes_below", "tw_store_bool(x, tw_lanes_below(n));"
    yield "any", "*(int *)x = tw_any(tw_load_bool(y));"
    # A selection between bitwise operations and one of their operands, which AVX-512 has one instruction for.
    for kept in "ab":
        yield (
            f"merge_bits_or_keep_{kept}",
            "vi32 a = tw_load_i32(y), b = tw_load_i32(z), c = tw_load_i32(w);"
            f"tw_store_i32(x, tw_select_i32(tw_lt_i32(c, tw_splat_i32(0)), (a & 0xff0) | (b & ~0xff0), {kept}));",
        )
    # max and min take another path for a constant.
    for name, constant in (("one", "1"), ("nan", '__builtin_nanf("")')):
        value, splat = "tw_load_f32(z)", f"tw_splat_f32({constant})"
        yield (
            f"extremes_with_{name}",
            f"tw_store_f32(x, tw_max_f32({value}, {splat})); tw_store_f32(y, tw_min_f32({splat}, {value}));",
        )


def _memory_cases(s, t):
    """x is the memory under test, y holds whole vectors, z a mask and w offsets."""
    vector, mask = f"tw_load_{t}(y)", "tw_load_bool(z)"
    loads = {
        "load": "",
        "load_one": "",
        "load_reversed": "",
        "load_part": ", n",
        "load_if": f", {mask}",
        "load_strided": ", stride, n",
        "gather": f", tw_load_i64(w), {mask}",
    }
    for name, arguments in loads.items():
        yield f"{name}_{s}", f"tw_store_{t}(y, tw_{name}_{s}(x{arguments}));"
    yield f"load_three_{s}", f"tw_store_{t}(y, tw_load_part_{s}(x, 3));"
    yield f"load_every_other_{s}", f"tw_store_{t}(y, tw_load_strided_{s}(x, 2, TW_LANES));"
    yield f"store_{s}", f"tw_store_{s}(x, {vector});"
    yield f"store_part_{s}", f"tw_store_part_{s}(x, {vector}, n);"
    yield f"store_strided_{s}", f"tw_store_strided_{s}(x, stride, {vector}, n);"
    yield f"stream_{s}", f"tw_stream_{s}(x, {vector}); tw_fence();"
    yield f"decode_{s}", _map(t, "", s)
    yield f"encode_{s}", _map(s, "", t)
    for name, count, stride in (("2", 2, ""), ("3", 3, ""), ("4", 4, "stride, "), ("4_dense", 4, "4, ")):
        each = f"for (int c = 0; c < {count}; c++)"
        column = f"(tw_{t} *)y + c * TW_LANES"
        yield (
            f"load_columns{name}_{s}",
            f"v{t} v[{count}]; tw_load_columns{count}_{s}(x, {stride}v); {each} tw_store_{t}({column}, v[c]);",
        )
        yield (
            f"store_columns{name}_{s}",
            f"v{t} v[{count}]; {each} v[c] = tw_load_{t}({column}); tw_store_columns{count}_{s}(x, {stride}v);",
        )


CASES = dict([*_pointwise_cases(), *(case for s, t in COMPUTED_AS.items() for case in _memory_cases(s, t))])


def compile_cases(compiler, isa, folder, flags=(), names=tuple(CASES), bodies=CASES):
    """An object file of the cases, which defines nothing but their table."""
    parameters = "void *x, void *y, void *z, void *w, int64_t n, int64_t stride"
    used = "(void)x, (void)y, (void)z, (void)w, (void)n, (void)stride;"
    table = ", ".join(f"case_{name}" for name in names)
    lines = ['#include "contract.h"', '#include "vector.h"']
    lines += [f"static void case_{name}({parameters}) {{ {used} {bodies[name]} }}" for name in names]
    lines += [f"void (*const cases[])({parameters}) = {{{table}}};"]
    source, output = folder / "cases.c", folder / "cases.o"
    source.write_text("\n".join(lines) + "\n")
    subprocess.run([*compiler, *FLAGS, *isa.flags, *flags, f"-I{INCLUDE}", "-c", source, "-o", output], check=True)
    return output


class Driver:
    """A running copy of `vector_driver.c`, under qemu if this CPU does not run it. `objects` are linked in."""

    def __init__(self, compiler, isa, folder, flags=(), names=tuple(CASES), bodies=CASES, objects=()):
        linker, emulator = (SYSTEM_CC, []) if isa in runnable() else (aarch64.gcc(), aarch64.emulator(isa.name))
        self.lanes = isa.lanes
        self.has_fma = not isa.name.startswith("portable")
        self.sanitized = any(flag.startswith("-fsanitize") for flag in flags)
        self.cases = compile_cases(compiler, isa, folder, flags, names, bodies)
        self._indices = {name: index for index, name in enumerate(names)}
        self._command = [*emulator, folder / "driver"]
        self._process = None
        main = Path(__file__).with_suffix(".c")
        subprocess.run([*linker, *flags, main, self.cases, *objects, "-o", folder / "driver"], check=True)

    def call(self, name, *arrays, n=0, stride=0, origin=0, guard_in_front=False):
        """The arrays after the call. The case gets a pointer to element `origin` of the first."""
        if self._process is None:
            quiet = os.environ | {"ASAN_OPTIONS": "detect_leaks=0"}
            self._process = subprocess.Popen(self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=quiet)
        sizes = [array.nbytes for array in arrays] + [0] * (4 - len(arrays))
        header = struct.pack("9q", self._indices[name], n, stride, origin * arrays[0].itemsize, guard_in_front, *sizes)
        self._process.stdin.write(b"".join([header, *(array.tobytes() for array in arrays)]))
        self._process.stdin.flush()
        replies = [self._process.stdout.read(array.nbytes) for array in arrays]
        if sum(map(len, replies)) < sum(sizes):
            raise AssertionError(f"{name} ended with status {self.close()}: {n=}, {stride=}, {guard_in_front=}")
        return [np.frombuffer(r, array.dtype).reshape(array.shape) for r, array in zip(replies, arrays, strict=True)]

    def map(self, name, result, *operands):
        """A pointwise case, on operands of any one length."""
        count = len(operands[0])
        padded = -(-count // self.lanes) * self.lanes
        arrays = [np.zeros(padded, result.numpy), *(np.resize(operand, padded) for operand in operands)]
        return self.call(name, *arrays, n=padded)[0][:count]

    def close(self):
        process, self._process = self._process, None
        if process is not None:
            process.communicate()
            return process.returncode
        return None
