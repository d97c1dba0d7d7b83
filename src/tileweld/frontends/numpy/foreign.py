"""Leaves a pure call that has no translation to NumPy or SciPy: now if its arguments are constants, or else in mid-run.

The types of its results come from a call on made-up arrays. Each run checks them, and binds the results' sizes.
"""

from __future__ import annotations

import json
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial, wraps
from types import BuiltinFunctionType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from ...errors import genuine
from ...ir.dtypes import DType
from ...ir.graph import Foreign
from ...ir.sizes import Var, evaluate
from ..compose.tensor import Tensor
from .array import PROTOCOLS, Array, List
from .functions import call
from .numbers import HostNumber
from .paths import Kind, kind_of
from .purity import is_immutable, is_pure_call
from .recording import Recording, public_name, user_frame
from .state import flatten, unflatten
from .wrapper import are_equal

_ASK_NO_VALUES = ("iterable", "issubdtype", "isdtype", "broadcast_shapes", "promote_types")
# Whether these copy depends on strides, which made-up arrays do not have.
_MAY_GIVE_VIEWS = ("array", "asarray", "asanyarray", "asfortranarray", "astype", "ravel", "require", "reshape")
_SOME_SIZE = 3  # for one that only data decides


class _Results(NamedTuple):
    """What a call gives, apart from its values and sizes."""

    structure: Any
    kinds: list[Kind | None]
    others: list[Any]  # the leaves that have no kind
    views: set[tuple[int, int]]  # a leaf, and an operand whose memory it shows


class _Call(NamedTuple):
    name: str
    function: Callable[..., Any]
    structure: Any  # of the arguments and the keywords
    leaves: list[Any]  # a kind for each operand

    def on(self, operands: Sequence[Any]) -> tuple[_Results, list[Any]]:
        given = iter(operands)
        values = (_as_passed(x, next(given)) if type(x) is Kind else x for x in self.leaves)
        arguments, keywords = unflatten(self.structure, values)
        leaves: list[Any] = []
        structure = flatten(self.function(*arguments, **keywords), leaves, lambda x: type(x) in (list, dict))
        kinds = list(map(kind_of, leaves))
        arrays = [np.asarray(x) for x, kind in zip(leaves, kinds, strict=True) if kind]
        views = {(n, m) for n, x in enumerate(arrays) for m, y in enumerate(operands) if np.may_share_memory(x, y)}
        return _Results(structure, kinds, [x for x, k in zip(leaves, kinds, strict=True) if not k], views), arrays

    def checked(self, expected: _Results, operands: Sequence[Any]) -> list[Any]:
        """In mid-run, on copies."""
        for _, position in expected.views:
            operands[position].flags.writeable = False  # a write to the copy would be lost
        found, arrays = self.on(operands)
        is_alike = found[:2] == expected[:2] and are_equal(tuple(found.others), tuple(expected.others))
        if not is_alike or not found.views <= expected.views:
            raise TypeError("the type of its result depends on its data")
        return arrays


def _as_passed(kind: Kind, array: Any) -> Any:
    return array if kind.form == "array" else array.item() if kind.form == "number" else array[()]


def intercepted(recording: Recording, value: Any) -> Any:
    """A library's function that would convert a stand-in to an array, and not ask it what to do."""
    if type(value) not in (FunctionType, BuiltinFunctionType) or value.__name__ in _ASK_NO_VALUES:
        return value
    if str(value.__module__).partition(".")[0] not in ("numpy", "scipy"):
        return value

    @wraps(value)
    def function(*arguments: Any, **keywords: Any) -> Any:
        leaves = _leaves((arguments, keywords))[1]
        is_traced = any(isinstance(x, Array) and not (x.weak and x.can_be_known()) for x in leaves)
        return call(recording, value, arguments, keywords) if is_traced else value(*arguments, **keywords)

    return recording.intercepted.setdefault(value, function)


def _leaves(value: Any) -> tuple[Any, list[Any]]:
    leaves: list[Any] = []
    return flatten(value, leaves, lambda x: type(x) in (list, dict)), leaves


def name_of(function: Any) -> str:
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return f"{name_of(owner)}.{function.__name__}"
    if isinstance(function, np.ufunc):
        return f"{'np' if getattr(np, function.__name__, None) is function else 'scipy.special'}.{function.__name__}"
    return public_name(function.__module__, function.__name__).removeprefix("builtins.")


def untraceable(recording: Recording, function: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
    name = name_of(function)
    structure, leaves = _leaves((tuple(arguments), keywords))
    if keywords.get("out") is not None or name.endswith(".at") or not is_pure_call(function):
        recording.leave_to_numpy(f"it calls {name}, which may write to an array or depend on more than its arguments")
    for each in leaves:
        if type(each) is List:
            each.unpack()
    if all(x.can_be_known() for x in leaves if isinstance(x, Array)):
        return _now(function, structure, leaves)
    for each in leaves:
        if not (isinstance(each, Array) or type(each) in (np.ndarray, slice) or is_immutable(each)):
            recording.leave_to_numpy(f"it passes a {each.__class__.__name__} to {name}")
    frame = user_frame()
    recording.called.setdefault(name, f"{name} ({frame.f_code.co_filename}:{frame.f_lineno})")
    operands = [
        x if isinstance(x, Array) else Array(recording, recording.constant(x)).boxed() for x in leaves if _is_operand(x)
    ]
    template = [kind_of(x) if _is_operand(x) else x for x in leaves]
    return _in_mid_run(recording, _Call(name, function, structure, template), operands, leaves)


def _is_operand(value: Any) -> bool:
    return isinstance(value, Array) or type(value) is np.ndarray


def _now(function: Any, structure: Any, leaves: Sequence[Any]) -> Any:
    """The constants are read-only, so that no change to one can be lost."""
    lent: list[tuple[Array, Any]] = []

    def concrete(value: Any) -> Any:
        if not isinstance(value, Array):
            return value
        known = value.known()
        if value.is_scalar:
            return np.asarray(known).item() if value.weak else known[()]
        lent.append((value, np.broadcast_to(known, known.shape)))
        return lent[-1][1]

    arguments, keywords = unflatten(structure, map(concrete, leaves))
    result = function(*arguments, **keywords)
    for array, elements in lent:
        array.root.is_lent |= any(np.may_share_memory(x, elements) for x in _leaves(result)[1] if type(x) is np.ndarray)
    return result


def _in_mid_run(recording: Recording, made: _Call, operands: Sequence[Array], leaves: Sequence[Any]) -> Any:
    expected, shapes = _probe(recording, made, operands)
    kinds, b = [kind for kind in expected.kinds if kind], recording.builder
    if made.name.rpartition(".")[2] in _MAY_GIVE_VIEWS:
        expected = expected._replace(views={(n, 0) for n in range(len(kinds))})

    def build() -> list[Tensor]:
        results = tuple((kind.dtype, tuple(b.measured() for _ in range(kind.rank))) for kind in kinds)
        binds = tuple(size for _, shape in results for size in shape)
        recording.guesses |= zip(binds, (size for shape in shapes for size in shape), strict=True)
        inputs = tuple(x.tensor.node for x in operands)
        recipe = {
            "op": made.name,
            "call": len(recording.calls),
            "operands": [(x.dtype.numpy.name, x.rank) for x in inputs],
            "results": [(kind.dtype.numpy.name, kind.rank) for kind in kinds],
        }
        recording.calls.append(partial(made.checked, expected))
        node = Foreign(DType.BOOL, (), inputs, b.origin, results, binds, json.dumps(recipe))
        return [Tensor(b, result) for result in b.results_of(node)]

    recording.may_fail = True
    results = [kind.stand_in(recording, x) for kind, x in zip(kinds, recording.once(build), strict=True)]
    on_clash = partial(recording.leave_to_numpy, f"it changes a view that {recording.called[made.name]} has made")
    passed = list(filter(_is_operand, leaves))
    for result, operand in sorted(expected.views):
        if not isinstance(passed[operand], Array):
            passed[operand].flags.writeable, results[result].is_lent = False, True
        for array in (*operands[operand].aliases(), *(results[n] for n, m in expected.views if m == operand)):
            results[result].may_share(array, on_clash)
    if recording.assumptions.compares_identity and (expected.views or ("number", DType.BOOL, 0) in kinds):
        recording.leave_to_numpy(f"it may ask for the identity of what {made.name} gives")
    arrays, others = iter(results), iter(expected.others)
    return unflatten(expected.structure, (next(arrays if kind else others) for kind in expected.kinds))


def _probe(recording: Recording, made: _Call, operands: Sequence[Array]) -> tuple[_Results, list[tuple[int, ...]]]:
    """What it gives for arrays of this call's sizes, and the shapes of that."""
    frame, probes = user_frame(), recording.assumptions.probes
    key = frame.f_code.co_filename, frame.f_lineno, repr((made, next(_shapes(recording, operands))))
    attempts = ((shapes, style) for shapes in _shapes(recording, operands) for style in range(3))
    problem = "has no arguments to try"
    while key not in probes:
        if (attempt := next(attempts, None)) is None:
            recording.leave_to_numpy(f"{made.name} {problem}")
        given = [_made_up(x, shape, attempt[1]) for x, shape in zip(operands, attempt[0], strict=True)]
        copies = [x.copy() for x in given]
        try:
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                results, arrays = made.on(copies)
        except genuine(Exception) as error:  # of whatever type the library raises
            problem = f"does not show the type of its result on made-up arrays: {error!r}"
            continue
        if not arrays or not all(map(are_equal, given, copies)):
            odd = next((getattr(x, "dtype", type(x).__name__) for x in results.others if x is not None), None)
            recording.leave_to_numpy(f"{made.name} gives a {odd}" if odd else f"{made.name} writes to an array")
        for other in (x for x in results.others if not is_immutable(x)):
            recording.leave_to_numpy(f"{made.name} gives a {getattr(other, 'dtype', type(other).__name__)}")
        probes[key] = results, [x.shape for x in arrays]
    return probes[key]  # type: ignore[no-any-return]


def _shapes(recording: Recording, operands: Sequence[Array]) -> Iterator[list[tuple[int, ...]]]:
    """The operands' in this call. A size that only data decides may have to equal one of the others."""

    def shapes(guess: int) -> list[tuple[int, ...]]:
        def value_of(symbol: Var) -> int:
            code = recording.sizes.get(symbol)
            return recording.guesses.get(symbol, guess) if code is None else int(recording.wrapper.value(code))

        return [tuple(max(evaluate(size, value_of), 0) for size in x.tensor.shape) for x in operands]

    yield (first := shapes(_SOME_SIZE))
    known = dict.fromkeys(size for shape in first for size in shape)
    yield from (other for size in (*known, 64) if (other := shapes(size)) != first)


def _made_up(like: Array, shape: tuple[int, ...], style: int) -> Any:
    """Rising vectors and positive definite matrices suit most functions. The other styles are plainer."""
    recording = like.recording
    if isinstance(like, HostNumber):
        return np.array(recording.wrapper.value(like.code))
    if (known := recording.builder.constant_value(like.elements.node)) is not None:
        return np.array(known)
    if like.variable and like.dtype.kind != "f" and not style:
        return np.array(recording.wrapper.value(like.variable))
    if style:
        return np.full(shape, 2 - style, like.dtype)
    count = int(np.prod(shape))
    if len(shape) >= 2 and like.dtype.kind == "f":
        return np.broadcast_to(np.eye(shape[-2], shape[-1]) / 2 + 0.25 / max(shape[-1], 1), shape).astype(like.dtype)
    rising = np.arange(count).reshape(shape)
    return np.asarray((rising + 1) / (count + 1) if like.dtype.kind == "f" else rising).astype(like.dtype)


PROTOCOLS["untraceable"] = untraceable
