"""A host for an export. It knows only the files: it builds each kernel with g++, and follows the plan."""

import ctypes
import json
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import ml_dtypes  # noqa: F401  (gives NumPy the name "bfloat16")
import numpy as np

from tileweld.cli.main import main

COMPILER = ["g++", "-std=c++17", "-Wall", "-Wextra", "-Werror", "-pipe"]
DRIVER = Path(__file__).with_name("ascendc_driver.cpp")


class Refused(Exception):
    """By a guard, by a kernel's check of an index, or by the emulation."""


@dataclass
class Launch:
    step: dict
    tiling_key: int
    block_dim: int
    workspace_bytes: int

    @property
    def schedule(self):
        return next(each for each in self.step["schedules"] if each["tiling_key"] == self.tiling_key)


def poisoned(count, dtype=np.uint8):
    return np.full(count * np.dtype(dtype).itemsize, 0xFF, np.uint8).view(dtype)


def number(size, sizes):
    return size if isinstance(size, int) else eval(size, {"__builtins__": {"min": min, "max": max}}, sizes)


def check(guards, sizes):
    for guard in guards:
        left, right = number(guard["left"], sizes), number(guard["right"], sizes)
        if not (left == right if guard["relation"] == "==" else left <= right):
            raise Refused(guard["message"].replace("{left}", str(left)).replace("{right}", str(right)))


class Exported:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.plan = json.loads((self.folder / "plan.json").read_text())
        self.library = cache(self._build)
        self.launches = []  # of the last run

    def _build(self, name):
        files, library = self.plan["kernels"][name], self.folder.with_name(f"{self.folder.name}-{name}.so")
        folders = ["include", "emulation", Path(files["tiling_data"]).parent]
        command = [*COMPILER, "-fPIC", *(f"-I{folder}" for folder in folders)]
        launcher = library.with_suffix(".o")
        for words in (
            ["-c", f"-DKERNEL={name}", "-include", files["device"], DRIVER, "-o", launcher],
            ["-shared", files["host"], launcher, "-o", library],
        ):
            result = subprocess.run([*command, *words], cwd=self.folder, capture_output=True, text=True)
            assert result.returncode == 0, result.stderr[:4000]
        loaded = ctypes.CDLL(str(library))
        loaded.launch.restype = ctypes.c_char_p
        return loaded

    def run(self, feeds, **chip):
        """`cores` and `ub_bytes` may differ from those of the export."""
        self.chip, self.launches, sizes = self.plan["chip"] | chip, [], {}
        arrays = [np.require(feeds[info["name"]], info["dtype"], "C") for info in self.plan["inputs"]]
        for info, array in zip(self.plan["inputs"], arrays, strict=True):
            sizes |= {name: n for name, n in zip(info["shape"], array.shape, strict=True) if isinstance(name, str)}
        return self._graph(self.plan, arrays, sizes)

    def _graph(self, graph, arrays, sizes):
        check(graph["guards"], sizes)
        memory = {info["tensor"]: array for info, array in zip(graph["inputs"], arrays, strict=True)}

        def tensor(name):
            if name not in memory:
                info = graph["tensors"][name]
                count, constants = number(info["elements"], sizes), self.folder / self.plan["constants"]
                stored = "offset" in info
                memory[name] = (
                    np.fromfile(constants, info["dtype"], count, offset=info["offset"])
                    if stored
                    else poisoned(count, info["dtype"])
                )
            return memory[name]

        for step in graph["steps"]:
            operands = [tensor(name) for name in step["inputs"]]
            if step["kind"] == "kernel":
                self._launch(step, [*operands, *map(tensor, step["outputs"])], sizes)
            else:
                results = getattr(self, f"_{step['kind']}")(step, operands, sizes)
                for name, shape, array in zip(step["outputs"], step["shapes"], results, strict=True):
                    sizes |= {size: n for size, n in zip(shape, array.shape, strict=True) if size in step["binds"]}
                    memory[name] = array
            check(step.get("guards", ()), sizes)
        results = [tensor(x["tensor"]).reshape([number(n, sizes) for n in x["shape"]]) for x in graph["outputs"]]
        for update in graph["updates"]:
            arrays[update["input"]].flat = tensor(update["tensor"])
        return results

    def _if(self, step, operands, sizes):
        split = 1 + len(step["then"]["inputs"])
        graph, own = (step["then"], operands[1:split]) if operands[0].item() else (step["otherwise"], operands[split:])
        return self._graph(graph, own, dict(sizes))

    def _loop(self, step, operands, sizes):
        """For loops whose carried tensors keep their shapes, and that run at least once."""
        split, slices = 1 + step["carried"], []
        state, count = operands[:split], None if step["count"] is None else number(step["count"], sizes)
        while state[0].item() and len(slices) != count:
            arrays = [np.array(len(slices), np.int64), *state[1:], *operands[split:]]
            results = self._graph(step["body"], arrays, dict(sizes))
            state = results[:split]
            slices.append(results[split:])
        return [*state[1:], *map(np.stack, zip(*slices, strict=True))]

    def _launch(self, step, arrays, sizes):
        library = self.library(step["kernel"])
        tiling, workspace, blocks = poisoned(library.GetTilingDataSize()), ctypes.c_uint64(), ctypes.c_uint32()
        address, known = ctypes.c_void_p(tiling.ctypes.data), [number(size, sizes) for size in step["sizes"]]
        limits = self.chip["cores"], self.chip["ub_bytes"]
        if library.AutofuseTiling(*known, address, ctypes.byref(workspace), ctypes.byref(blocks), *limits):
            raise Refused(f"{step['name']} has no tiling")
        self.launches.append(Launch(step, library.tiling_key(address), blocks.value, workspace.value))
        record = np.zeros(3, np.int64)
        arrays = [*arrays, *[record] * bool(step["faults"]), poisoned(workspace.value), tiling]
        pointers = (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
        lengths = (ctypes.c_int64 * len(arrays))(*(array.nbytes for array in arrays))
        if failure := library.launch(pointers, lengths, len(arrays), blocks):
            raise Refused(f"{step['name']}: {failure.decode()}")
        if record[0]:
            message = step["faults"][record[0] - 1]
            raise Refused(message.replace("{left}", str(record[1])).replace("{right}", str(record[2])))


def export(model, folder, *options):
    """Of a ModelProto or a path, for the 910B1."""
    if not isinstance(model, str | Path):
        model, content = folder.with_suffix(".onnx"), model.SerializeToString()
        model.write_bytes(content)
    assert main(["--traceback", "export", str(model), "--target", "Ascend910B1", "-o", str(folder), *options]) == 0
    return Exported(folder)
