"""Ops that look values up in a table. Only a look-up from strings is left to the fallback."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from onnx import TensorProto, TypeProto, helper

from .....ir.dtypes import NUMBERS, DType
from .....ir.ops import Array
from .....ir.program import Form
from ....compose.sorting import search_sorted
from ....compose.tensor import Tensor
from ...fallback import fall_back_in_part
from ...operation import Operation
from ...values import Composite, Value
from .scores import labels_of
from .tables import constant, floats, integers, one_of, rows, strings

_DEFAULT_STRING = "_Unused"


def pick(op: Operation, table: Array, positions: Tensor) -> Tensor | Value:
    """Entries of a table of any type."""
    if table.dtype != object:
        return constant(op, table).take(positions, 0)
    if op.builder.parent:  # another branch or iteration may have other labels
        return _on_fallback(op, positions.node, np.arange(len(table)), table, table[:1])
    sizes = [size if isinstance(size, int) else None for size in positions.shape]
    return _labelled(Form.LABELS, positions, helper.make_tensor_type_proto(TensorProto.STRING, sizes), table)


def _labelled(form: Form, x: Tensor, declared: TypeProto, labels: Array) -> Composite:
    return Composite(form, (x.node,), np.dtype(object), None, declared.SerializeToString(), tuple(labels.tolist()))


def _zip_map(op: Operation) -> Value:
    """As in ONNX Runtime, the keys are in order, and the last of equal ones counts."""
    labels = labels_of(op, "classlabels_int64s")
    if op.builder.parent:
        op.unsupported("maps in a branch or a loop")
    op.input(0, [DType.F32])
    keys, firsts = np.unique(labels[::-1], return_index=True)
    x = rows(op, features=len(labels)).take(constant(op, len(labels) - 1 - firsts), 1)
    key = TensorProto.STRING if labels.dtype == object else TensorProto.INT64
    each = helper.make_map_type_proto(key, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    return _labelled(Form.MAPS, x, helper.make_sequence_type_proto(each), keys)


def _on_fallback(op: Operation, x: Value, keys: Array, values: Array, default: Array) -> Value:
    return fall_back_in_part(
        op.builder, "LabelEncoder", x, keys_tensor=keys, values_tensor=values, default_tensor=default
    )


def _has_strings(x: Value) -> bool:
    is_array = isinstance(x, Composite) and x.form in (Form.ARRAY, Form.LABELS)
    return is_array and _declared(x).tensor_type.elem_type == TensorProto.STRING


def _declared(x: Value) -> TypeProto:
    declared: TypeProto = TypeProto.FromString(x.declared if isinstance(x, Composite) else b"")
    return declared


def _positions(op: Operation, x: Tensor, keys: Array) -> Tensor:
    """Where each element first is among the keys, or else their number."""
    known, firsts = np.unique(keys, return_index=True)  # all NaNs count as one, which comes last
    found = op.wrap(op.builder.constant(len(keys), DType.I64))
    if known[-1] != known[-1]:
        found, known, firsts = x.differs(x).select(found.constant(int(firsts[-1])), found), known[:-1], firsts[:-1]
    if not known.size:
        return found
    nearest = (search_sorted(constant(op, known), x.reshape([None])).reshape(x.shape) - 1).at_least(0)
    return constant(op, known).take(nearest, 0).equals(x).select(constant(op, firsts).take(nearest, 0), found)


def _look_up(op: Operation, keys: Array, values: Array, default: Array) -> Tensor | Value:
    """Of equal keys, the first counts."""
    if len(keys) != len(values) or default.shape != (1,) or default.dtype != values.dtype:
        op.fail("it needs a value for each key, and one default of the same type")
    if _has_strings(op.value(0)) and keys.dtype == object:
        return _on_fallback(op, op.value(0), keys, values, default)
    if _has_strings(op.value(0)) or op.input(0).dtype.numpy != keys.dtype:
        op.fail(f"its input must have the type of its keys, {'string' if keys.dtype == object else keys.dtype}")
    x = op.input(0, NUMBERS).widened()
    return pick(op, np.concatenate([values, default]), _positions(op, x, keys.astype(x.dtype.numpy)))


def _default(op: Operation, values: Array) -> Array:
    text = op.text("default_string") if op.has("default_string") else _DEFAULT_STRING
    real, whole = op.real("default_float", -0.0), op.integer("default_int64", -1)
    if op.has("default_tensor"):
        return op.any_array("default_tensor").reshape(-1)
    return np.array([text if values.dtype == object else real if values.dtype.kind == "f" else whole]).astype(
        values.dtype
    )


def _two_way(op: Operation, texts: Array, numbers: Array) -> tuple[Array, Array]:
    """The keys and the values of an op that maps either way, and in which the last of equal keys counts."""
    if not texts.size:
        op.fail("it has no categories")
    return (texts[::-1], numbers[::-1]) if _has_strings(op.value(0)) else (numbers[::-1], texts[::-1])


def _column(op: Operation, side: str) -> Array:
    readers = {"floats": floats, "int64s": integers, "strings": strings}
    tables = {f"{side}_{kind}": read(op, f"{side}_{kind}") for kind, read in readers.items()}
    if op.has(name := f"{side}_tensor"):
        tables[name] = op.any_array(name).reshape(-1)
    return one_of(op, **tables)


def _label_encoder(op: Operation) -> Tensor | Value:
    if op.opset < 2:
        classes = strings(op, "classes_strings")
        keys, values = _two_way(op, classes, np.arange(len(classes)))
    else:
        keys, values = _column(op, "keys"), _column(op, "values")
    default = _default(op, values)
    if op.opset < 4 and len(keys) == len(values):  # a NaN key matches nothing yet
        values = np.where(keys == keys, values, default)
    return _look_up(op, keys, values, default)


def _category_mapper(op: Operation) -> Tensor | Value:
    keys, values = _two_way(op, strings(op, "cats_strings"), integers(op, "cats_int64s"))
    return _look_up(op, keys, values, _default(op, values))


def _one_hot_encoder(op: Operation) -> Tensor:
    b, keys = op.builder, one_of(op, cats_int64s=integers(op, "cats_int64s"), cats_strings=strings(op, "cats_strings"))
    count = len(keys)
    if keys.dtype == object:
        found = _look_up(op, keys[::-1], np.arange(count)[::-1], np.array([-1]))
        if isinstance(found, Composite):
            op.refuse(0)
        x, keys = found if isinstance(found, Tensor) else op.wrap(found), np.arange(count)
    else:
        x = op.input(0, NUMBERS).widened()
        x = ((abs(x) < 2.0**63).select(x, -(2.0**63)) if x.dtype.is_float else x).cast(DType.I64)
    is_last = np.zeros(count, bool)  # of equal categories
    is_last[count - 1 - np.unique(keys[::-1], return_index=True)[1]] = True
    hot = x.unsqueeze([x.rank]).equals(constant(op, keys))
    hot = hot if is_last.all() else hot & constant(op, is_last)
    if not op.flag("zeros", True):
        unknown = (1 - hot.cast(DType.I64).sum([x.rank])).sum(range(x.rank)).reshape(())
        problem = "{left} of its input's values are in no category, and its attribute 'zeros' is 0. Check the inputs."
        b.require_at_most(b.measure(unknown.node, "it has {value} values."), 0, problem)
    return hot.cast(DType.F32)


def _dict_vectorizer(op: Operation) -> Value:
    tables = {
        "int64_vocabulary": integers(op, "int64_vocabulary"),
        "string_vocabulary": strings(op, "string_vocabulary"),
    }
    keys, element = one_of(op, **tables), _declared(op.value(0)).map_type.value_type.tensor_type.elem_type
    if not element:
        op.fail("its input must be a map")
    result = helper.make_tensor_type_proto(element, [1, len(keys)])  # ONNX infers no rank for it
    return fall_back_in_part(
        op.builder, "DictVectorizer", op.value(0), result, **{n: x.tolist() for n, x in tables.items() if x.size}
    )


OPS: dict[str, Callable[[Operation], Tensor | Value]] = {
    "CategoryMapper": _category_mapper,
    "DictVectorizer": _dict_vectorizer,
    "LabelEncoder": _label_encoder,
    "OneHotEncoder": _one_hot_encoder,
    "ZipMap": _zip_map,
}
