"""The innermost level of a matmul: what one thread does to one tile. `include/contract.h` is its C side."""

from ....ir.dtypes import DType
from ..isa import Isa
from .table import matrix_ops


def packed_routine(storage: DType) -> str:
    return f"tw_contract_packed_{storage}".removesuffix("_f32")


def strided_routine(dtype: DType) -> str:
    return "tw_contract_i8" if dtype is DType.I8 else "tw_contract"


def contract_units(isa: Isa, storage: DType) -> list[str]:
    ops = (op for op in matrix_ops(isa) if op.panels.dtype is storage and (op.a is not DType.BF16 or isa.bf16_dot))
    return max(ops, key=lambda op: op.per_cycle).sources()


def contract_unit(isa: Isa, storage: DType = DType.F32) -> str:
    return contract_units(isa, storage)[0]
