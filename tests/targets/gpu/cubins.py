"""Compiles kernels with no GPU, and checks what the compiler made of them."""

import re
import subprocess
import tempfile

import triton

from tileweld.targets.gpu.compiling import compiled


def check_cubin(code, gpu):
    kernel = compiled(code, gpu)
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
    ptx, where = kernel.asm["ptx"], f"{code.name} on {gpu}"
    # The sine of a huge number has an array on the stack, which is no spill.
    assert "STACK:0 " in usage or "__cudart_i2opi" in ptx, f"{where} spills: {usage}"
    assert int(re.search(r"REG:(\d+)", usage)[1]) * 32 * code.warps <= 1 << 16, where
    assert kernel.metadata.shared <= gpu.shared_bytes, where
    assert ("dot(" in code.text) == bool(re.search(r"\b(wgmma\.mma_async|mma\.sync)", ptx)), where
    declared = re.findall(r"\.param \.[usb](\d+)", re.search(rf"\.entry {code.name}\((.*?)\)", ptx, re.S)[1])
    assert declared == ["32" if kind == "i32" else "64" for _, kind in code.signature] + ["64", "64"], where
    return kernel


def launched(model, feeds):
    """The kernels that a run on these feeds would launch."""
    program = model._dispatcher.first.program
    dims = (pair for x in program.plan.graph.parameters for pair in zip(x.dims, feeds[x.name].shape, strict=True))
    sizes = {symbol.key: n for symbol, n in dims if not isinstance(symbol, int)}
    return list(dict.fromkeys(x.code for named in program for x in program.solve(named, sizes).launches))
