"""The options of a session and of a run. Most only tune ONNX Runtime, so they are kept and have no effect."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum
from typing import NoReturn

from ..errors import genuine
from ..options import EXACT
from .errors import BadUse, Unsupported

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

    add_session_config_entry = _Options._add_entry
    get_session_config_entry = _Options._get_entry

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._sizes_by_name[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._sizes_by_denotation[denotation.lower()] = size

    def add_initializer(self, *_: object) -> NoReturn:
        raise Unsupported("tileweld takes weights only from the model's own files; save them with the model")

    add_external_initializers = add_external_initializers_from_files_in_memory = add_initializer

    def register_custom_ops_library(self, path: object) -> NoReturn:
        raise Unsupported(f"tileweld cannot load {path}, whose ops are written for ONNX Runtime")


def precision_of(options: SessionOptions) -> str:
    """They may be the real ONNX Runtime's."""
    try:
        return options.get_session_config_entry(PRECISION)
    except genuine(RuntimeError):
        return EXACT
