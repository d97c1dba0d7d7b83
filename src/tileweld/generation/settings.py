"""What the files beside a model say of it: its context, its stop tokens, and how it wants to be sampled."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..errors import TileweldError, genuine
from ..system.paths import is_file

Files = Mapping[str, bytes]  # by name
NAMES = (
    "config.json",
    "generation_config.json",
    "genai_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
)
_CONTEXTS = "context_length", "max_position_embeddings", "n_positions", "max_seq_len", "seq_length", "n_ctx"


def read_files(*folders: Path) -> dict[str, bytes]:
    """Of two with one name, that in the earlier folder."""
    try:
        return {name: (at / name).read_bytes() for at in reversed(folders) for name in NAMES if is_file(at / name)}
    except genuine(OSError) as error:
        raise TileweldError(f"cannot read {error.filename}: {error.strerror}") from error


def table(files: Files, name: str, *keys: str) -> Mapping[str, Any]:
    """The JSON object in that file, under these keys. It is empty if there is none."""
    try:
        found = json.loads(files.get(name, b"{}"))
        if not isinstance(found, dict):
            raise ValueError("it holds no object")
    except genuine(ValueError, RecursionError) as error:
        raise TileweldError(f"the model's {name} is damaged ({error}); download or export it again") from None
    for key in keys:
        found = inner if isinstance(inner := found.get(key), dict) else {}
    return dict(found)


def _configs(files: Files) -> list[Mapping[str, Any]]:
    places = ("genai_config.json", "model"), ("config.json", "text_config"), ("config.json",)
    return [table(files, *place) for place in places]


def context_of(files: Files) -> int | None:
    lengths = (config.get(key) for config in _configs(files) for key in _CONTEXTS)
    return next((length for length in lengths if isinstance(length, int) and length > 0), None)


def stop_tokens(files: Files) -> frozenset[int]:
    for config in table(files, "generation_config.json"), *_configs(files):
        if (found := config.get("eos_token_id")) is not None:
            return frozenset(x for x in (found if isinstance(found, list) else [found]) if isinstance(x, int))
    return frozenset()


def sampling_defaults(files: Files) -> dict[str, Any]:
    """As in transformers, a model is greedy unless it asks to be sampled."""
    config = table(files, "generation_config.json") or table(files, "genai_config.json", "search")
    samples = bool(config.get("do_sample"))
    keys = "repetition_penalty", *(("temperature", "top_k", "top_p") if samples else ())
    return {"temperature": float(samples)} | {key: config[key] for key in keys if config.get(key) is not None}
