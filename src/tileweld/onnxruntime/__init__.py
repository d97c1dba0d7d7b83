"""ONNX Runtime's Python interface, on tileweld. `import tileweld.onnxruntime as ort` stands in for the real one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NoReturn

from .arguments import ModelMetadata, NodeArg
from .binding import IOBinding
from .devices import (
    OrtAllocatorType,
    OrtArenaCfg,
    OrtDevice,
    OrtDeviceMemoryType,
    OrtDeviceVendorId,
    OrtExecutionProviderDevicePolicy,
    OrtHardwareDeviceType,
    OrtMemoryInfo,
    OrtMemoryInfoDeviceType,
    OrtMemType,
)
from .errors import Unsupported
from .options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions
from .session import PROVIDER, InferenceSession
from .staging import set_seed
from .values import OrtValue

__version__ = "1.32.0"  # the release of ONNX Runtime that this interface follows
__all__ = [
    "AdapterFormat",
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "LoraAdapter",
    "ModelCompiler",
    "ModelMetadata",
    "NodeArg",
    "OrtAllocatorType",
    "OrtArenaCfg",
    "OrtDevice",
    "OrtDeviceMemoryType",
    "OrtDeviceVendorId",
    "OrtExecutionProviderDevicePolicy",
    "OrtHardwareDeviceType",
    "OrtMemType",
    "OrtMemoryInfo",
    "OrtMemoryInfoDeviceType",
    "OrtValue",
    "RunOptions",
    "SessionIOBinding",
    "SessionOptions",
    "SparseTensor",
    "copy_tensors",
    "create_and_register_allocator",
    "create_and_register_allocator_v2",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_ep_devices",
    "get_version_string",
    "has_collective_ops",
    "preload_dlls",
    "print_debug_info",
    "register_execution_provider_library",
    "set_default_logger_callback",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
    "unregister_execution_provider_library",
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


def get_ep_devices() -> list[object]:
    """None can be given to a session's options; name a provider instead."""
    return []


def has_collective_ops() -> bool:
    return False


def print_debug_info() -> None:
    print(f"{get_build_info()}, standing in for onnxruntime {__version__}, with {get_available_providers()}")


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: object = None) -> None:
    for source, target in zip(src, dst, strict=True):
        target.update_inplace(source)


def _ignore(*args: object, **keywords: object) -> None:
    """tileweld has no telemetry, no log and no libraries to load, and its sessions share memory and threads anyway."""


def _lacking(name: str) -> type:
    """A class that annotations and `isinstance` can name, and that refuses to be used."""

    def refuse(*args: object, **keywords: object) -> NoReturn:
        raise Unsupported(f"tileweld has no {name}; use ONNX Runtime for that part of the program")

    return type(name, (), {"__init__": refuse})


get_all_providers = get_available_providers
disable_telemetry_events = enable_telemetry_events = preload_dlls = _ignore
set_default_logger_severity = set_default_logger_verbosity = set_default_logger_callback = _ignore
create_and_register_allocator = create_and_register_allocator_v2 = set_global_thread_pool_sizes = _ignore
SessionIOBinding = IOBinding
AdapterFormat, LoraAdapter, ModelCompiler, SparseTensor = map(
    _lacking, ("AdapterFormat", "LoraAdapter", "ModelCompiler", "SparseTensor")
)
register_execution_provider_library = unregister_execution_provider_library = _lacking("libraries of providers")

for _public in InferenceSession, SessionOptions, RunOptions, ExecutionMode, ExecutionOrder, GraphOptimizationLevel:
    _public.__module__ = __name__  # so that pickles hold no internal path
