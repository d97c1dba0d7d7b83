"""Hands a matrix unit the store after its product, where that is no more than it can do as the sums leave it."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from ..ir import ops, values
from ..ir.dtypes import DType
from ..ir.sizes import Axis, exact_quotient, stride, substitute
from ..ir.tile import Contract, Epilogue, Statement, Store, Sweep
from ..ir.values import Literal, Load, Map, Role, Value


def with_epilogues(
    body: Sequence[Statement], tiled: Collection[Axis], fold: Callable[[Contract, Store], Contract | None]
) -> list[Statement]:
    """`fold` is offered the one store that reads a contraction's result, in the contraction's axes."""
    stores = [(x, store) for x in body if isinstance(x, Sweep) for store in x.stores]
    readers = Counter(load.buffer for _, store in stores for load in values.loads(store.value))
    readers.update(load.buffer for x in body if isinstance(x, Contract) for load in x.loads)
    taken, result = [], list[Statement]()
    for statement in body:
        if isinstance(statement, Sweep):
            if rest := tuple(store for store in statement.stores if store not in taken):
                result.append(
                    replace(statement, stores=rest, reduced=statement.reduced * any(s.reduction for s in rest))
                )
            continue
        for sweep, store in stores if readers[statement.result] == 1 else ():
            if store.reduction or sweep.when or all(x.buffer != statement.result for x in values.loads(store.value)):
                continue
            untiled = [axis for axis in sweep.axes if axis not in tiled]
            own = dict.fromkeys(untiled, statement.columns)
            moved = Store(store.buffer, substitute(store.offset, own), values.reindex(store.value, own))
            is_alike = [axis.extent for axis in untiled] in ([], [statement.columns.extent])
            if is_alike and stride(moved.offset, statement.columns) == 1 and (folded := fold(statement, moved)):
                statement = folded
                taken.append(store)
                break
        result.append(statement)
    return result


def in_registers(product: Contract, store: Store) -> Contract | None:
    """For a row that `finishes` whole vectors of float32. A residual is left to a sweep, which streams it better."""
    value, rows, columns = store.value, product.rows, product.columns
    if not (product.op.finishes and product.b.buffer.role is Role.PANELS and store.buffer.dtype is DType.F32):
        return None
    if exact_quotient(columns.extent, product.op.n) is None or (rows and stride(store.offset, rows) is None):
        return None
    bounds = {ops.MIN: math.inf, ops.MAX: -math.inf}
    for op in bounds:
        match value:
            case Map(inputs=(inner, Literal(value=bound))) if value.op is op and not math.isnan(bound):
                value, bounds[op] = inner, bound
    folded = finished(product, store, value, bounds[ops.MAX], bounds[ops.MIN])
    return None if folded and folded.bias and rows in folded.bias.axes else folded


def finished(product: Contract, store: Store, value: Value, low: float, high: float) -> Contract | None:
    """If the value that the store clamps is the sums, with or without a bias."""
    terms = value.inputs if isinstance(value, Map) and value.op is ops.ADD else (value,)
    plain = (x for x in terms if isinstance(x, Load) and x.buffer.role is Role.INPUT and not x.where and not x.via)
    biases = [x for x in plain if stride(x.offset, product.columns) == 1]
    if values.load(product.result, product.offset) not in terms or len(biases) != len(terms) - 1:
        return None
    epilogue = Epilogue(next(iter(biases), None), low, high)
    return replace(product, result=store.buffer, offset=store.offset, epilogue=epilogue)
