"""Runs the text that the HIVM printer writes, in NumPy. It knows HIVM's ops, and nothing of the device code."""

import operator
import re

import ml_dtypes
import numpy as np
from numpy.lib.stride_tricks import as_strided

TYPES = {"i1": bool, "index": np.int64, "bf16": ml_dtypes.bfloat16}
TYPES |= {f"i{n}": f"int{n}" for n in (8, 16, 32, 64)} | {f"f{n}": f"float{n}" for n in (16, 32)}
ROUNDING = {"rint": np.rint, "floor": np.floor, "ceil": np.ceil, "trunc": np.trunc}
COMPARE = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "ge")}
REDUCE = {"sum": np.add, "max": np.maximum, "min": np.minimum}
VECTOR = {
    **dict.fromkeys(("load", "store", "copy", "vbrc"), lambda x: x),
    **{"vadd": np.add, "vsub": np.subtract, "vmul": np.multiply, "vdiv": np.divide, "vmax": np.maximum},
    **{"vmin": np.minimum, "vand": np.bitwise_and, "vor": np.bitwise_or, "vnot": np.invert, "vabs": np.abs},
    **{"vsqrt": np.sqrt, "vexp": np.exp, "vln": np.log, "vshl": np.left_shift, "vshr": np.right_shift},
    **{"vsel": np.where, "vgather": lambda table, indices: table[indices]},
}


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


SCALAR = {
    **{
        "addi": operator.add,
        "subi": operator.sub,
        "muli": operator.mul,
        "mulf": operator.mul,
        "floordivsi": operator.floordiv,
    },
    **{"andi": operator.and_, "ori": operator.or_, "xori": operator.xor, "shli": operator.lshift},
    **{f"{name}{sign}i": f for sign in "su" for name, f in (("min", min), ("max", max), ("div", truncated))},
    **{f"rem{sign}i": lambda a, b: a - b * truncated(a, b) for sign in "su"},
    **{f"shr{sign}i": operator.rshift for sign in "su"},
    **dict.fromkeys(("index_cast", "extsi", "extui", "trunci", "sitofp", "uitofp", "extf", "truncf"), lambda x: x),
    **dict.fromkeys(("fptosi", "fptoui"), lambda x: int(x) if np.isfinite(x) else 0),
    "select": lambda condition, a, b: a if condition else b,
}


def unsigned(x):
    return x.view(f"u{x.itemsize}")


def scalar(value, kind):
    dtype = np.dtype(TYPES[kind])
    if kind == "i1":
        return np.bool_(int(value) & 1)
    return np.uint64(int(value) % 2**64).astype(dtype) if dtype.kind == "i" else dtype.type(value)


def parse(text):
    """The parameters' names, and the lines as a tree."""
    stack = [[]]
    for line in (line.strip() for line in text.splitlines()):
        if line == "}":
            stack.pop()
        elif not line.startswith(("//", "annotation.mark", "return")):
            result, op, rest = re.fullmatch(r"(?:(%\w+) = )?([\w.]+) ?(.*)", line).groups()
            stack[-1].append((result, op, rest, re.findall(r"%\w+", rest), body := []))
            stack += [body] * line.endswith("{")
    ((_, _, _, parameters, body),) = stack[0]
    return parameters, body


def run(text, arrays, sizes, cores):
    """Returns the status. `arrays` are flat, and are written in place."""
    (parameters, body), status = parse(text), np.zeros(3, np.int64)
    signless = [x.view(f"i{x.itemsize}") if x.dtype.kind in "bu" else x for x in arrays]
    with np.errstate(all="ignore"):
        for core in range(cores):
            values = dict(zip(parameters, [*signless, *map(np.int64, sizes), status], strict=True))
            execute(body, values | {"get_block_idx": np.int64(core), "get_block_num": np.int64(cores)})
    return status


def execute(body, values):
    taken = False
    for result, op, rest, names, inner in body:
        x = [values.get(name) for name in names]
        if op == "scf.for":
            for values[names[0]] in np.arange(*x[1:]):
                execute(inner, values)
        elif op in ("scf.if", "else"):
            if taken := (x[0] if op == "scf.if" else not taken):
                execute(inner, values)
        elif op == "memref.store":
            x[1][checked(x[2], x[1])] = x[0]
        elif "pad_mode" in rest:
            load_padded(*x)
        elif result:
            values[result] = values.get(op.removeprefix("hivm.hir.")) if "block" in op else define(op, rest, x, values)
        else:
            x[-1][...] = vector(op.removeprefix("hivm.hir."), rest, x)


def load_padded(source, result, fill, left):
    """What each row leaves of its first and last blocks takes the fill."""
    block, length = 32 // result.itemsize, result.shape[-1]
    for count, step in (left + 1, -result.itemsize), (length + -(left + length) % block, result.itemsize):
        as_strided(unsigned(result), (*result.shape[:-1], count), (*result.strides[:-1], step))[...] = unsigned(fill)
    result[...] = source


def checked(index, array):
    assert 0 <= index < array.size
    return index


def define(op, rest, x, values):
    kind = rest.split()[-1]
    if op == "memref.alloc":  # full of NaNs, or of large numbers
        count, kind = re.search(r"<(\d+)x(\w+)>", rest).groups()
        dtype = np.dtype(TYPES[kind])
        return np.full(int(count), np.iinfo(dtype).max if dtype.kind == "i" else np.nan, dtype)
    if op == "memref.load":
        return x[0][checked(x[1], x[0])]
    if op == "memref.reinterpret_cast":
        lists = [part.split(", ") for part in re.findall(r"\[(.*?)\]", rest)[:3]]
        (offset,), shape, strides = ([int(values.get(entry, entry)) for entry in part] for part in lists)
        # NumPy refuses a view that leaves its buffer.
        bits, size = unsigned(x[0]), x[0].itemsize
        view = np.ndarray(shape, bits.dtype, bits, offset * size * all(shape), [step * size for step in strides])
        return view.view(x[0].dtype)
    if op == "affine.min":
        return min(x[0], np.int64(re.search(r"-> \((\d+),", rest)[1]))
    name, first = op.removeprefix("arith."), rest.split()[0].rstrip(",")
    if name == "constant":
        if first.startswith("0x"):
            return np.array(int(first, 16), f"u{np.dtype(TYPES[kind]).itemsize}").view(TYPES[kind])[()]
        return scalar(float(first) if "f" in kind else int(first), kind)
    as_unsigned = first.startswith("u") if name == "cmpi" else "ui" in name and name != "fptoui"
    numbers = [(unsigned(value) if as_unsigned else value).item() for value in x]
    return np.bool_(COMPARE[first[-2:]](*numbers)) if name.startswith("cmp") else scalar(SCALAR[name](*numbers), kind)


def vector(op, rest, x):
    *inputs, result = x
    mode = next(iter(re.findall(r"(?:^|= )<(\w+)>", rest)), None)
    along = tuple(map(int, re.findall(r"\d+", "".join(re.findall(r"(?:broadcast|_dims) = \[(.*)\]", rest)))))
    for operand in inputs[op == "vgather" :]:
        if operand.ndim:  # nothing broadcasts by itself
            assert np.array_equal(*(np.delete(y.shape, along) for y in (operand, result)))
    if op == "varange":
        return inputs[0] + np.arange(result.size) * inputs[1]
    if op == "vreduce":
        return REDUCE[mode](result, REDUCE[mode].reduce(inputs[0], along, keepdims=True))
    if op == "vcmp":
        return COMPARE[mode](*inputs)
    if op == "vcast":
        source = unsigned(inputs[0]) if "unsigned" in rest and inputs[0].itemsize == 1 else inputs[0]
        if source.dtype.kind == "f" and (result.dtype.kind == "i" or result.dtype == source.dtype):
            source = ROUNDING[mode](source)
        return source.astype(np.uint8 if "unsigned" in rest and result.itemsize == 1 else result.dtype)
    return VECTOR[op](*inputs)
