"""ONNX Runtime's names for devices and allocators. tileweld manages its own memory, so they only hold their values."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum

from .errors import BadUse


class OrtAllocatorType(IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = CPU = -1
    DEFAULT = 0


class OrtDeviceMemoryType(IntEnum):
    DEFAULT = 0
    HOST_ACCESSIBLE = 5


class OrtMemoryInfoDeviceType(IntEnum):
    CPU, GPU, FPGA, NPU = range(4)


class OrtHardwareDeviceType(IntEnum):
    CPU, GPU, NPU = range(3)


class OrtExecutionProviderDevicePolicy(IntEnum):
    DEFAULT, PREFER_CPU, PREFER_NPU, PREFER_GPU, MAX_PERFORMANCE, MAX_EFFICIENCY, MIN_OVERALL_POWER = range(7)


class OrtDeviceVendorId(IntEnum):
    """PCI's numbers."""

    NONE, AMD, NVIDIA, ARM = 0, 0x1002, 0x10DE, 0x13B5
    MICROSOFT, HUAWEI, QUALCOMM, INTEL = 0x1414, 0x19E5, 0x5143, 0x8086


@dataclass(frozen=True)
class OrtMemoryInfo:
    name: str
    allocator_type: OrtAllocatorType
    device_id: int
    mem_type: OrtMemType
    device_mem_type: OrtDeviceMemoryType = OrtDeviceMemoryType.DEFAULT
    device_vendor_id: int = 0


class OrtArenaCfg:
    _FIELDS = (
        *("max_mem", "arena_extend_strategy", "initial_chunk_size_bytes", "max_dead_bytes_per_chunk"),
        *("initial_growth_chunk_size_bytes", "max_power_of_two_extend_bytes"),
    )

    def __init__(self, *values: int | dict[str, int]) -> None:
        """It takes the first four fields, or a dict of any."""
        given = values[0] if values and isinstance(values[0], dict) else dict(zip(self._FIELDS, values, strict=False))
        vars(self).update(dict.fromkeys(self._FIELDS, -1), max_mem=0)
        vars(self).update(given)


@dataclass(frozen=True)
class OrtDevice:
    _type: int
    _id: int
    _vendor: int

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> OrtDevice:
        kinds = {"cpu": (0, 0), "cuda": (1, OrtDeviceVendorId.NVIDIA), "gpu": (1, 0), "npu": (3, 0)}
        if ort_device_name not in kinds:
            raise BadUse(f"tileweld knows the devices {list(kinds)}, and no {ort_device_name!r}")
        kind, vendor = kinds[ort_device_name]
        return OrtDevice(kind, device_id, int(vendor if vendor_id < 0 else vendor_id))

    def device_id(self) -> int:
        return self._id

    def device_type(self) -> int:
        return self._type

    def device_vendor_id(self) -> int:
        return self._vendor

    def device_mem_type(self) -> OrtDeviceMemoryType:
        return OrtDeviceMemoryType.DEFAULT
