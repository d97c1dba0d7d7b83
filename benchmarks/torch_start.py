"""The first tokens of a language model under `torch.compile`, each time in a fresh process.

The clock starts once the model is loaded, and the prompt and the tokens take three graphs. Dynamo's row is
backend="eager". "In the backend" is the CPU time of importing it, of its calls by Dynamo, and
of the first call of each graph. The C compiler counts.
"""

from __future__ import annotations

import argparse
import importlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

PROMPT, TOKENS = [464, 6766, 318, 4171, 780], 8


def cpu_seconds() -> float:
    return sum(os.times()[:4])


def one_start(name: str, module: str, freeze: bool) -> None:
    import torch
    from transformers import AutoModelForCausalLM

    model, spent = AutoModelForCausalLM.from_pretrained(name).eval(), []

    def timed(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        begun = cpu_seconds()
        try:
            return function(*arguments, **keywords)
        finally:
            spent.append(cpu_seconds() - begun)

    def backend(graph: Any, examples: Any) -> Callable[..., Any]:
        ours = timed(importlib.import_module, module).backend
        compiled = timed(ours, graph, examples, options={"freeze": freeze})
        first = [lambda *arguments: timed(compiled, *arguments)]
        return lambda *arguments: (first.pop() if first else compiled)(*arguments)

    model.forward = torch.compile(model.forward, backend="eager" if module == "eager" else backend)
    wall, cpu = time.monotonic(), cpu_seconds()
    with torch.no_grad():
        tokens = model.generate(torch.tensor([PROMPT]), max_new_tokens=TOKENS, do_sample=False, pad_token_id=0)
    print(json.dumps([tokens.tolist(), time.monotonic() - wall, cpu_seconds() - cpu, sum(spent)]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--rounds", type=int, default=3, help="each figure is the median of this many")
    parser.add_argument("--freeze", action="store_true")
    parser.add_argument("--module", default="tileweld.integrations.torch_backend", help="the one that has `backend`")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        return one_start(args.model, args.module, args.freeze)
    from cases import print_head, print_row

    modules = {"Dynamo alone": "eager", "tileweld, cold": args.module, "tileweld, warm": args.module}
    starts: dict[str, list[list[Any]]] = {title: [] for title in modules}
    for _ in range(args.rounds):
        with tempfile.TemporaryDirectory() as cache:
            for title, module in modules.items():
                command = [sys.executable, __file__, *sys.argv[1:], "--child", "--module", module]
                output = subprocess.check_output(command, env=os.environ | {"TILEWELD_CACHE_DIR": cache})
                tokens, *seconds = json.loads(output.splitlines()[-1])
                if module == "eager":
                    expected = tokens
                elif tokens != expected:
                    sys.exit(f"{title}: the tokens are {tokens}, and eager PyTorch's {expected}")
                starts[title].append(seconds)
    print_head(f"{args.model}, {TOKENS} tokens", "Seconds", "CPU s", "In the backend, CPU s")
    for title, each in starts.items():
        print_row(title, *(f"{statistics.median(column):.2f}" for column in zip(*each, strict=True)))


if __name__ == "__main__":
    main()
