"""A kernel's name. Its hash leaves out the chip and the wiring, so it is no key for a cache."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

_MULTIPLIER, _SEED, _WORD = 0xC6A4A7935BD1E995, 0xC70F6907, 2**64


def string_hash(data: bytes) -> int:
    """MurmurHash64A, as libstdc++ hashes a string."""

    def mix(value: int) -> int:
        value = value * _MULTIPLIER % _WORD
        return value ^ value >> 47

    whole = len(data) - len(data) % 8
    state = _SEED ^ len(data) * _MULTIPLIER % _WORD
    for start in range(0, whole, 8):
        word = mix(int.from_bytes(data[start : start + 8], "little")) * _MULTIPLIER
        state = (state ^ word) * _MULTIPLIER % _WORD
    if whole < len(data):
        state = (state ^ int.from_bytes(data[whole:], "little")) * _MULTIPLIER % _WORD
    return mix(state ^ state >> 47)


def without(entry: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in entry.items() if key not in keys}


def hashed_entries(op_list: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """What the hash is of: all but the names."""
    entries = [without(entry, "name", "ori_name", "op_name", "pattern") for entry in op_list]
    for entry in entries:
        for key in entry.keys() & {"input_desc", "output_desc"}:
            entry[key] = [without(item, "name") for item in entry[key]]
    return entries


def kernel_name(op_list: Sequence[Mapping[str, Any]], device: int) -> str:
    functions = [entry["func_name"] for entry in op_list if "func_name" in entry]
    text = json.dumps(hashed_entries(op_list), sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    prefix = "te_fusion_" if len(functions) > 1 else ""
    return f"{prefix}{'_'.join(functions)}_{string_hash(text.encode())}_{device}"
