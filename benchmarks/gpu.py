"""Races `torch.compile(backend="tileweld")` on a GPU against eager PyTorch and Inductor. It downloads nothing.

Each engine compiles a case once, with empty caches. A floor is the time that a copy of the inputs, weights and outputs
would take. With no GPU, `--floors` gives each case's launches and bytes, which needs no run.
"""

from __future__ import annotations

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from cases import print_head, print_row
from torch._dynamo.backends.common import aot_autograd
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.utils._pytree import tree_leaves, tree_map
from workloads import FUSION

from tileweld.frontends.torch import corrected_kernels, decompositions, to_graph
from tileweld.integrations.torch_backend import backend as tileweld_backend
from tileweld.ir.trace import Trace
from tileweld.options import Options
from tileweld.targets.gpu.backend import GpuBackend
from tileweld.targets.gpu.describe import floor, traffic
from tileweld.targets.gpu.program import GpuProgram

# Each is several times an H100's L2.
LENGTHS = {"add_rmsnorm": 8192, "swiglu": 8192, "rope": 8192, "capped_softmax": 2048, "adam": 30_000_000}
LENGTHS |= {"standardise_columns": 200_000, "preprocess": 256, "distill_loss": 1024, "box_iou": 8192, "sinkhorn": 2**21}
ENGINES = {
    "eager": lambda function: function,
    "tileweld": partial(torch.compile, backend=tileweld_backend),  # by name it would have to be installed
    "inductor": torch.compile,
    "reduce-overhead": partial(torch.compile, mode="reduce-overhead"),
}
_LATE = "no time left; name it"
Case = tuple[Callable[..., Any], list[torch.Tensor], int]  # the last is the bytes of its weights


def subgraph(name: str, length: int) -> Case:
    return FUSION[name].build(), list(map(torch.from_numpy, FUSION[name].feeds({"n": length}, 0).values())), 0


def model(name: str, dtype: torch.dtype, layers: int, device: str) -> Case:
    """With random weights. Attention is written out, as Inductor finds it by itself."""
    import transformers as hf

    torch.manual_seed(0)
    if name == "resnet50":
        net, inputs = hf.ResNetModel(hf.ResNetConfig()), [torch.randn(16, 3, 224, 224, dtype=dtype)]
    elif name == "bert":
        net = hf.BertModel(hf.BertConfig(num_hidden_layers=layers, attn_implementation="eager"))
        inputs = [torch.randint(1000, 20000, (8, 384))]
    else:
        sides = {"hidden_size": 576, "intermediate_size": 1536, "num_attention_heads": 9, "num_key_value_heads": 3}
        net = hf.LlamaModel(hf.LlamaConfig(num_hidden_layers=layers, attn_implementation="eager", **sides))
        inputs = [torch.tensor([[7]]), *(torch.randn(1, 3, 255, 64, dtype=dtype) for _ in range(2 * layers))]
    net = net.eval().to(device, dtype)

    def step(tokens: torch.Tensor, *past: torch.Tensor) -> torch.Tensor:
        cache = hf.DynamicCache()
        for layer in range(layers):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        return net(tokens, past_key_values=cache).last_hidden_state

    weights = sum(x.nbytes for key, x in net.named_parameters() if "embed" not in key)
    return step if name == "decoder" else lambda x: net(x).last_hidden_state, inputs, weights


def seconds(run: Callable[[], object], device: str) -> float:
    """The median of five rounds, each of calls that follow one another with no wait."""
    wait, calls, times = getattr(torch, device).synchronize, 20 if device == "cuda" else 1, []
    for _ in range(6 if device == "cuda" else 2):
        wait()
        start = time.perf_counter()
        for _ in range(calls):
            run()
        wait()
        times.append((time.perf_counter() - start) / calls)
    return statistics.median(times[1:])


def race(case: Case, engines: dict[str, Any], device: str, rate: float, deadline: float) -> Iterator[str]:
    function, inputs, weights = case
    inputs = [x.to(device) for x in inputs]
    want = tree_leaves(tree_map(torch.Tensor.double, function(*inputs)))
    moved = weights + sum(x.nbytes for x in (*inputs, *tree_leaves(function(*inputs))))
    yield f"{1e6 * moved / rate:,.0f}"
    for compile in engines.values():
        if time.monotonic() > deadline:
            yield _LATE
            continue
        torch.compiler.reset()
        try:
            start, run = time.perf_counter(), partial(compile(function), *inputs)
            error = max(float((x - y).norm() / y.norm()) for x, y in zip(tree_leaves(run()), want, strict=True))
            first = time.perf_counter() - start
            yield f"{1e6 * seconds(run, device):,.0f} ({first:.1f} s, {error:.0e})"
        except Exception as failure:  # the other cells are still worth having
            yield f"failed: {str(failure).strip().splitlines()[0][:100]}"


def planned(case: Case) -> GpuProgram:
    """For an H100, as `torch.compile` would have it. Nothing runs."""
    programs = []

    def plan(module: torch.fx.GraphModule, _: object) -> None:
        backend = GpuBackend(Options.checked(target="cuda:sm_90"))
        with unset_fake_temporarily():
            programs.append(backend.program(to_graph(module, {})[0], True, Trace()))
        raise NotImplementedError

    torch.compiler.reset()
    try:
        with corrected_kernels():
            backend = aot_autograd(fw_compiler=plan, decompositions=decompositions())
            torch.compile(case[0], backend=backend, fullgraph=True)(*case[1])
    except Exception:
        if not programs:
            raise
    return programs[0]


def floors(cases: dict[str, Callable[[], Case]]) -> None:
    print_head("case", "kernel launches", "MB moved", "MB at least")
    for name, case in cases.items():
        program = planned(case())
        solutions = [program.solve(named, {}) for named in program if named.is_on_device]
        sizes = sum(map(traffic, solutions)), floor(program, solutions)
        print_row(name, sum(len(x.launches) for x in solutions), *(f"{x / 1e6:,.0f}" for x in sizes))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="cases, such as swiglu or bert-bfloat16; default: all")
    parser.add_argument("--floors", action="store_true")
    parser.add_argument("--layers", type=int, default=4, help="of BERT and of the decoder")
    parser.add_argument("--seconds", type=float, default=330, help="after which no further compile starts")
    parser.add_argument("--rehearse", action="store_true", help="tiny subgraphs on the interpreter, to try this script")
    args = parser.parse_args()
    device, engines = "cpu" if args.rehearse or args.floors else "cuda", dict(ENGINES)
    if args.rehearse:
        os.environ["TRITON_INTERPRET"] = "1"
        engines = {"eager": ENGINES["eager"], "tileweld": partial(ENGINES["tileweld"], options={"target": "cuda"})}
    elif not (args.floors or torch.cuda.is_available()):
        parser.error("PyTorch finds no GPU; --floors and --rehearse need none")
    torch.backends.cudnn.allow_tf32 = False  # so that float32 means the same to every engine
    cases = {name: partial(subgraph, name, 2 if args.rehearse else length) for name, length in LENGTHS.items()}
    for dtype in "bfloat16", "float32":
        for name in "bert", "decoder", "resnet50":
            cases[f"{name}-{dtype}"] = partial(model, name, getattr(torch, dtype), args.layers, device)
    if args.floors:
        with torch.no_grad():
            return floors({name: cases[name] for name in args.names or cases})
    block, deadline = torch.empty(1 << 28, dtype=torch.uint8, device=device), time.monotonic() + args.seconds
    rate = 2 * block.nbytes / seconds(block.clone, device)
    print(f"A copy moves {rate / 1e9:,.0f} GB/s. Microseconds (time to the first result, error against eager):\n")
    print_head("case", "floor", *engines)
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        os.environ.update({f"{x}_CACHE_DIR": f"{folder}/{x}" for x in ("TRITON", "TORCHINDUCTOR", "TILEWELD")})
        for compile in engines.values():  # so that no case is charged for an engine's imports
            compile(lambda x: x + 1)(block[:8])
            torch.compiler.reset()
        for name in args.names or (LENGTHS if args.rehearse else cases):
            has_time = time.monotonic() < deadline
            print_row(name, *(race(cases[name](), engines, device, rate, deadline) if has_time else [_LATE]))


if __name__ == "__main__":
    main()
