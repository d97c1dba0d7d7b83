"""Element types, as integers in the Graph Engine's numbering."""

from ..frontends.ascir.model import GE_DTYPES
from ..ir.dtypes import DType

_NUMBERS = {dtype: number for number, dtype in GE_DTYPES.items()}

float32, float16, bf16, double = (_NUMBERS[x] for x in (DType.F32, DType.F16, DType.BF16, DType.F64))
int8, int16, int32, int64 = (_NUMBERS[x] for x in (DType.I8, DType.I16, DType.I32, DType.I64))
uint8, uint16, uint32, uint64 = (_NUMBERS[x] for x in (DType.U8, DType.U16, DType.U32, DType.U64))
bool = _NUMBERS[DType.BOOL]
