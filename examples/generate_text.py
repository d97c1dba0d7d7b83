"""Answers a question with SmolLM2-135M (270 MB from the Hugging Face hub), a token at a time through its KV cache.

pip install '.[examples]'
python examples/generate_text.py "Why is the sky blue?"

The first run exports the model to ONNX, which takes a few minutes and 540 MB in the cache folder.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from itertools import islice, takewhile
from pathlib import Path

import numpy as np
from exported import exported
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import tileweld

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
LAYERS, KV_HEADS, HEAD_WIDTH = 30, 3, 64
PAST = [f"past_{kind}_{layer}" for layer in range(LAYERS) for kind in ("key", "value")]
MOST_TOKENS = 100


def empty_cache(length: int = 0) -> list[np.ndarray]:
    return [np.zeros((1, KV_HEADS, length, HEAD_WIDTH), np.float32) for _ in PAST]


def feeds(tokens: list[int], cache: list[np.ndarray]) -> dict[str, np.ndarray]:
    seen = cache[0].shape[2]
    return {
        "input_ids": np.array([tokens], np.int64),
        "attention_mask": np.ones((1, seen + len(tokens)), np.int64),
        "position_ids": np.arange(seen, seen + len(tokens), dtype=np.int64)[None],
        **dict(zip(PAST, cache, strict=True)),
    }


def export(path: Path) -> None:
    import torch
    from transformers import AutoModelForCausalLM, DynamicCache

    class Step(torch.nn.Module):
        """The model with its cache as plain tensors, in and out."""

        def __init__(self) -> None:
            super().__init__()
            self.model = AutoModelForCausalLM.from_pretrained(REPOSITORY, dtype=torch.float32)

        def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
            ids, mask, positions, *past = inputs
            cache = DynamicCache()
            for layer in range(LAYERS):
                cache.update(past[2 * layer], past[2 * layer + 1], layer)
            logits = self.model(ids, mask, positions, past_key_values=cache, logits_to_keep=1).logits
            return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))

    example = feeds([1, 2, 3], empty_cache(5))  # the exporter would take a size of 0 or 1 to be fixed
    lengths = tuple({2 if name in PAST else 1: torch.export.Dim.DYNAMIC} for name in example)
    inputs = tuple(map(torch.from_numpy, example.values()))
    program = torch.onnx.export(
        Step().eval(), inputs, input_names=list(example), dynamic_shapes=(lengths,), verbose=False
    )
    program.save(path, external_data=False)


def continuation(model: tileweld.Model, tokens: list[int]) -> Iterator[int]:
    """The likeliest next token, for ever. One build serves the whole prompt and then each single token."""
    cache = empty_cache()
    while True:
        logits, *cache = model.run(feeds(tokens, cache))
        tokens = [int(logits[0, -1].argmax())]
        yield tokens[0]


def main() -> None:
    question = " ".join(sys.argv[1:]) or "Why is the sky blue?"
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    model = tileweld.compile(exported("smollm2-135m-instruct", export))

    prompt = tokenizer.encode(f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n").ids
    end, text = tokenizer.token_to_id("<|im_end|>"), DecodeStream(skip_special_tokens=True)
    count, start = 0, time.perf_counter()
    for token in islice(takewhile(lambda token: token != end, continuation(model, prompt)), MOST_TOKENS):
        print(text.step(tokenizer, token) or "", end="", flush=True)
        count += 1
    print(f"\n\n{count} tokens, {count / (time.perf_counter() - start):.0f} a second")


if __name__ == "__main__":
    main()
