"""The numbers and names that Huawei's graph engine (GE) gives to formats and element types."""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import IntEnum
from numbers import Integral

from ....errors import TileweldError
from ....ir.dtypes import DType

MOST_GROUPS = 0xFFFF

_SUB_SHIFT, _C0_SHIFT, _RESERVED_SHIFT = 8, 24, 28
_C0_CODES = {1 << (code - 1): code for code in range(1, 16)}
_BYTE_BLOCKS_ARCH = 3510  # where C0 is 32 bytes' worth of the 32-bit types too


class Primary(IntEnum):
    NCHW = 0
    NHWC = 1
    ND = 2
    NC1HWC0 = 3
    FRACTAL_Z = 4
    NC1HWC0_C04 = 12
    FRACTAL_Z_C04 = 13
    CHWN = 14
    HWCN = 16
    C1HWNCoC0 = 25
    NDHWC = 27
    FRACTAL_ZZ = 28
    FRACTAL_NZ = 29
    NCDHW = 30
    DHWCN = 31
    NDC1HWC0 = 32
    FRACTAL_Z_3D = 33
    DHWNC = 36
    FRACTAL_Z_3D_TRANSPOSE = 37
    RESERVED = 40
    ALL = 41
    NCL = 47


@dataclass(frozen=True)
class Format:
    """A tensor format. `str` gives its text form, such as `FRACTAL_Z:2`, and `number` its 32 bits."""

    primary: Primary
    sub: int = 0  # the group count of FRACTAL_Z and FRACTAL_Z_3D; 0 for none
    c0: int | None = None  # None leaves it to the chip and the type

    def __post_init__(self) -> None:
        if not 0 <= self.sub <= MOST_GROUPS:
            raise TileweldError(f"a format holds at most {MOST_GROUPS} groups, not {self.sub}")
        if self.c0 is not None and self.c0 not in _C0_CODES:
            raise TileweldError(f"C0 must be a power of two from 1 to {max(_C0_CODES)}, not {self.c0!r}")

    @staticmethod
    def of(value: Format | str | int) -> Format:
        """From a text form or a number. A number whose primary format is unknown gives `RESERVED`."""
        if isinstance(value, Format):
            return value
        if isinstance(value, Integral) and not isinstance(value, bool) and 0 <= int(value) < 1 << _RESERVED_SHIFT:
            number = int(value)
            primary = next((known for known in Primary if known == number & 0xFF), Primary.RESERVED)
            code = number >> _C0_SHIFT
            return Format(primary, number >> _SUB_SHIFT & MOST_GROUPS, 1 << (code - 1) if code else None)
        found = isinstance(value, str) and re.fullmatch(r"(\w+)(?::([0-9]{1,9}))?", value)
        if not found or found[1] not in Primary.__members__:
            raise TileweldError(
                f"{value!r} is not a format. Give a name such as 'NCHW', 'NC1HWC0' or 'FRACTAL_Z:2', or its number."
            )
        return Format(Primary[found[1]], int(found[2] or 0))

    @property
    def number(self) -> int:
        return self.primary | self.sub << _SUB_SHIFT | (_C0_CODES[self.c0] if self.c0 else 0) << _C0_SHIFT

    def __str__(self) -> str:
        return f"{self.primary.name}:{self.sub}" if self.sub else self.primary.name


class DataType(IntEnum):
    """In GE's numbering. The protobuf enum of the same name has other numbers."""

    DT_FLOAT = 0
    DT_FLOAT16 = 1
    DT_INT8 = 2
    DT_INT32 = 3
    DT_UINT8 = 4
    DT_INT16 = 6
    DT_UINT16 = 7
    DT_UINT32 = 8
    DT_INT64 = 9
    DT_UINT64 = 10
    DT_DOUBLE = 11
    DT_BOOL = 12
    DT_BF16 = 27
    DT_INT4 = 29
    DT_UINT1 = 30
    DT_INT2 = 31
    DT_UINT2 = 32

    @staticmethod
    def of(dtype: DType) -> DataType:
        return DataType[f"DT_{_SPELLINGS.get(dtype, dtype.numpy.name.upper())}"]

    def c0(self, arch: int = 2201) -> int:
        """The block size on chips of that arch, for a format that states none."""
        return (_C0_IN_BYTE_BLOCKS if arch == _BYTE_BLOCKS_ARCH else _C0).get(self, 16)


_SPELLINGS = {DType.BF16: "BF16", DType.F32: "FLOAT", DType.F64: "DOUBLE"}  # the others are NumPy's
_C0 = {
    DataType.DT_INT8: 32,
    DataType.DT_UINT8: 32,
    DataType.DT_INT4: 64,
    DataType.DT_INT2: 128,
    DataType.DT_UINT2: 128,
    DataType.DT_UINT1: 256,
}
_C0_IN_BYTE_BLOCKS = _C0 | {DataType.DT_FLOAT: 8, DataType.DT_INT32: 8}
