"""The options of a session and of a run. Most only tune ONNX Runtime, so they are kept and have no effect."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NoReturn

from numpy.typing import NDArray

from ..errors import genuine
from ..options import EXACT
from .errors import BadUse, Unsupported
from .values import OrtValue

DATA_FOLDER = "session.model_external_initializers_file_folder_path"
PRECISION = "tileweld.precision"  # the key of a session's entry for that keyword of `compile`


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(eq=False)
class _Options:
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    _entries: dict[str, str] = field(default_factory=dict)

    def _add_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def _get_entry(self, key: str) -> str:
        if key not in self._entries:
            raise BadUse(f"these {type(self).__name__} have no entry {key!r}; add it first")
        return self._entries[key]


@dataclass(eq=False)
class RunOptions(_Options):
    terminate: bool = False  # read when a run starts
    only_execute_path_to_fetches: bool = False

    add_run_config_entry = _Options._add_entry
    get_run_config_entry = _Options._get_entry


@dataclass(eq=False)
class SessionOptions(_Options):
    intra_op_num_threads: int = 0  # the most that a run uses; 0 is the allowed cores
    inter_op_num_threads: int = 0
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    optimized_model_filepath: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _sizes_by_name: dict[str, int] = field(default_factory=dict)
    _sizes_by_denotation: dict[str, int] = field(default_factory=dict)
    _initializers: dict[str, tuple[NDArray[Any], bool]] = field(default_factory=dict)  # and whether a model needs it
    _files: dict[str, bytes] = field(default_factory=dict)  # of external data

    add_session_config_entry = _Options._add_entry
    get_session_config_entry = _Options._get_entry

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._sizes_by_name[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._sizes_by_denotation[denotation.lower()] = size

    def add_initializer(self, name: str, value: OrtValue) -> None:
        """Sessions that share these options may have other models, so one that lacks the name ignores it."""
        self._initializers[name] = value.numpy(), False

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        if len(names) != len(values):
            raise BadUse(f"there are {len(names)} names for {len(values)} initializers")
        self._initializers |= {name: (value.numpy(), True) for name, value in zip(names, values, strict=True)}

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        if not len(names) == len(buffers) == len(lengths):
            raise BadUse("each file needs a name, a buffer and a length")
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            self._files[os.path.normpath(name)] = bytes(memoryview(buffer).cast("B")[:length])

    def has_providers(self) -> bool:
        return False

    def set_provider_selection_policy(self, policy: int) -> None:
        """A session runs on the providers that it is given."""

    def register_custom_ops_library(self, path: object) -> NoReturn:
        raise Unsupported(f"tileweld cannot load {path}, whose ops are written for ONNX Runtime")


def entry_of(options: SessionOptions, key: str) -> str:
    """Empty if there is none. They may be the real ONNX Runtime's."""
    try:
        return options.get_session_config_entry(key)
    except genuine(RuntimeError):
        return ""


def precision_of(options: SessionOptions) -> str:
    return entry_of(options, PRECISION) or EXACT
