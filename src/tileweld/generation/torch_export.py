"""The script that exports a language model of transformers: `torch_export.py WEIGHTS OUT`. It imports no tileweld.

It prints lines that start with "stage: ", and one with "error: " if it fails.
"""

from __future__ import annotations

import inspect
import sys
from pathlib import Path
from typing import Any

_OTHER_STATE = "its state is not a cache of keys and values"


def stage(name: str) -> None:
    print(f"\nstage: {name}", flush=True)


def export(weights: Path, out: Path) -> None:
    stage("reading the weights")
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, DynamicCache

    try:
        config = AutoConfig.from_pretrained(weights, trust_remote_code=False)
    except ValueError as error:
        raise ValueError("transformers lacks its architecture, and a repository's own code is never run") from error
    kinds = set(getattr(config.get_text_config(), "layer_types", None) or ())
    if kinds - {"full_attention", "sliding_attention", "chunked_attention"}:
        raise ValueError(_OTHER_STATE)
    keywords = {"dtype": torch.float32, "trust_remote_code": False, "use_safetensors": True}
    # Said outright, since a configuration could name a kernel to load.
    keywords |= {"attn_implementation": "eager", "experts_implementation": "batched_mm"}
    model, loading = AutoModelForCausalLM.from_pretrained(weights, config=config, output_loading_info=True, **keywords)
    if missing := sorted(loading["missing_keys"]):
        raise ValueError(f"it is no whole language model, since it lacks the weights {missing[0]!r}")
    if not (weights / "tokenizer.json").exists() and any(weights.glob("tokenizer_config.json")):
        tokenizer = AutoTokenizer.from_pretrained(weights, trust_remote_code=False)
        tokenizer.backend_tokenizer.save(str(out / "tokenizer.json"))

    cache_keyword = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"

    def step(tokens: Any, positions: Any, *past: Any) -> tuple[Any, ...]:
        """Every layer keeps all its keys, and the mask applies any window."""
        cache = DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        mask = torch.ones(1, tokens.shape[1] + (past[0].shape[2] if past else 0), dtype=torch.int64)
        given = {"attention_mask": mask, "position_ids": positions, cache_keyword: cache, "use_cache": True}
        return model(tokens, **given).logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))

    class Step(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *inputs: Any) -> tuple[Any, ...]:
            return step(*inputs)

    stage("tracing")
    with torch.no_grad():  # the exporter would take a size of 0 or 1 to be fixed
        _, *past = step(torch.arange(5)[None], torch.arange(5)[None])
    if not past or any(x is None or x.ndim != 4 or x.shape[2] != 5 for x in past):
        raise ValueError(_OTHER_STATE)
    layers = [f"{number // 2}.{('key', 'value')[number % 2]}" for number in range(len(past))]
    program = torch.onnx.export(
        Step().eval(),
        (torch.arange(3)[None], torch.arange(5, 8)[None], *(x.contiguous() for x in past)),
        input_names=["input_ids", "position_ids", *(f"past_key_values.{name}" for name in layers)],
        output_names=["logits", *(f"present.{name}" for name in layers)],
        dynamic_shapes=(tuple({axis: torch.export.Dim.DYNAMIC} for axis in (1, 1, *[2] * len(past))),),
        optimize=False,  # tileweld does that itself, and a folded transpose would store a tied table twice
        verbose=False,
    )
    stage("writing")
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with this machine's paths
    program.save(out / "model.onnx", external_data=True)


if __name__ == "__main__":
    try:
        export(*map(Path, sys.argv[1:]))
    except Exception as error:
        cause = error.__cause__ if "Export" in type(error).__name__ and error.__cause__ else error
        sys.exit(f"\nerror: {str(cause).strip().partition(chr(10))[0].rstrip('.') or repr(cause)}")
