"""ONNX Runtime's Python interface, on tileweld. `import tileweld.onnxruntime as ort` stands in for the real one."""

from __future__ import annotations

from .arguments import ModelMetadata, NodeArg
from .binding import IOBinding
from .options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions
from .session import PROVIDER, InferenceSession
from .values import OrtValue

__version__ = "1.32.0"  # the release of ONNX Runtime that this interface follows
__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]


def get_available_providers() -> list[str]:
    return [PROVIDER]


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return __version__


def get_build_info() -> str:
    from .. import __version__ as own

    return f"tileweld {own}"


def _ignore(*args: object, **keywords: object) -> None:
    """tileweld has no telemetry, no log and no GPU libraries to load."""


get_all_providers = get_available_providers
disable_telemetry_events = enable_telemetry_events = preload_dlls = _ignore
set_default_logger_severity = set_default_logger_verbosity = _ignore

for _public in InferenceSession, SessionOptions, RunOptions, ExecutionMode, ExecutionOrder, GraphOptimizationLevel:
    _public.__module__ = __name__  # so that pickles hold no internal path
