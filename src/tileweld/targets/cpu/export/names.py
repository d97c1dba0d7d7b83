"""Chooses and checks the name of an export, which starts every symbol in its library."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from ....errors import TileweldError

# Those whose `_create`, `_destroy`, header or library the system has too, and those that generated code uses.
_TAKEN = re.compile(
    r"(tw|tileweld|npy|k\d+|pthread|posix)(_.*)?|c|m|dl|rt|gcc|sem|timer|epoll|memfd|thrd|tss|mtx|cnd"
    r"|std[a-z]+|assert|complex|ctype|errno|error|features|float|inttypes|limits|locale|math|memory|sched|signal"
    r"|strings?|threads|time|unistd"
)
_LONGEST = 48

# The external symbols of the C that every export may have. Generated code lists its own.
SHARED = ("tw_parallel", "tw_pool_enter", "tw_pool_leave", "tw_pool_after_fork")
_PRIVATE = {
    "session.c": "open close run after_fork",
    "openmp.c": "use_openmp parallel_openmp",
    "memory.c": "allocate free capacity take give stock_expect stock_shrink stock_after_fork",
    "cgroups.c": "within_quotas memory_bytes",
    "library.h": "create destroy infer release check_inputs message refuse explain load_weights cpu_has this_machine",
    "tiling.h": "observer account rank solve choose spread launch raise is_planned mark_planned",
    "contract.h": "contract contract_i8 contract_packed contract_packed_f16 contract_packed_bf16 contract_packed_u8 "
    "contract_packed_i8 contract_pairs contract_packed_pairs contract_packed_nibbles multiply_quads multiply_duos "
    "contract_packed_finished contract_packed_f16_finished contract_packed_bf16_finished",
    "amx.h": "amx_begin amx_end amx_contract amx_contract_i8 amx_contract_pairs amx_contract_packed "
    "amx_contract_packed_f16 amx_contract_packed_bf16 amx_contract_packed_i8 amx_contract_packed_pairs",
}


def checked_name(name: str) -> str:
    if len(name) > _LONGEST or not re.fullmatch(r"[a-z][a-z0-9]*(_[a-z0-9]+)*", name):
        raise TileweldError(
            f"--name starts the names of C functions, so it takes up to {_LONGEST} small letters, digits and single "
            f"underscores, as in my_model2, not {name!r}"
        )
    if _TAKEN.fullmatch(name):
        raise TileweldError(f"--name {name} could clash with the C library or with generated code; choose another")
    return name


def default_name(path: str) -> str:
    """After the model's file."""
    name = "_".join(re.findall(r"[a-z0-9]+", Path(path).stem.lower())) or "model"
    name = f"model_{name}" if name[0].isdigit() or _TAKEN.fullmatch(name) else name
    return name[:_LONGEST].rstrip("_")


def private_symbols(generated: Iterable[str]) -> list[str]:
    return [*(f"tw_{name}" for names in _PRIVATE.values() for name in names.split()), *generated]
