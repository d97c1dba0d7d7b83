"""Puts feeds into the form that kernels read, or says what is wrong with them. Ready feeds never come here."""

from __future__ import annotations

import difflib
import struct
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import TileweldError, genuine
from ..ir.program import TensorInfo

_NAMES_SHOWN = 12
_WORTH_PACKING = 16  # numbers in a row


def shape_text(shape: Sequence[int | str]) -> str:
    return f"[{', '.join(map(str, shape))}]"


def names_text(names: Sequence[object]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(map(repr, names[:_NAMES_SHOWN])) + more


def require_values(needs: Sequence[str], given: Collection[str]) -> None:
    if missing := [name for name in needs if name not in given]:
        raise TileweldError(f"the model's sizes depend on the values of {names_text(missing)}; give each with --input")


def unknown_name(name: object, known: Sequence[str], noun: str) -> str:
    """Says that the model has no such input or dimension, and what it does have."""
    close = difflib.get_close_matches(str(name), known, n=1)
    choices = f"its {noun}s are {names_text(known)}" if known else f"it has no {noun}s"
    return f"the model has no {noun} named {name!r}{f' (did you mean {close[0]!r}?)' if close else ''}; {choices}"


def check_state(pairs: Mapping[str, str], inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo]) -> None:
    """That each of these outputs can be fed to its input."""
    sides = {"input": {info.name: info for info in inputs}, "output": {info.name: info for info in outputs}}
    for pair in pairs.items():
        for name, (noun, known) in zip(pair, sides.items(), strict=True):
            if name not in known:
                raise TileweldError(f"state: {unknown_name(name, list(known), noun)}")
        old, new = sides["input"][pair[0]], sides["output"][pair[1]]
        differs = any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in zip(old.shape, new.shape))  # noqa: B905
        if differs or old.dtype != new.dtype or len(old.shape) != len(new.shape):
            raise TileweldError(
                f"state: the output {new.name!r} is {new.dtype}{shape_text(new.shape)}, so it cannot replace "
                f"the input {old.name!r}, which is {old.dtype}{shape_text(old.shape)}"
            )


def prepare(
    feeds: object,
    inputs: Sequence[TensorInfo],
    only: Collection[str] | None = None,
    take: Callable[..., Any] | None = None,
) -> dict[str, NDArray[Any]]:
    """A dict that the native call accepts. With `only`, every name is checked, but just those arrays."""
    feeds = check_names(feeds, [info.name for info in inputs])
    take = take or prepare_one
    return {info.name: take(feeds[info.name], info) for info in inputs if only is None or info.name in only}


def check_names(feeds: object, names: Sequence[str]) -> Mapping[str, object]:
    if not isinstance(feeds, Mapping):
        raise TileweldError(
            f"run takes a dict of arrays by input name ({names_text(names) or 'this model has none'}), "
            f"not a {type(feeds).__name__}"
        )
    known = set(names)
    for name in feeds:
        if name not in known:
            raise TileweldError(unknown_name(name, names, "input"))
    if missing := [name for name in names if name not in feeds]:
        raise TileweldError(f"no value was given for the input{'s' * (len(missing) > 1)} {names_text(missing)}")
    return feeds


def _on_host(value: Any) -> Any:
    """A GPU's tensor is copied where the host has to read it, as when sizes depend on its values."""
    return value.cpu() if getattr(value, "is_cuda", None) is True else value


def prepare_one(value: object, info: TensorInfo) -> NDArray[Any]:
    try:
        packed = _packed(value, info) if type(value) is list and info.dtype.kind in "iu" else None
        array = np.asarray(_on_host(value)) if packed is None else packed
    except genuine(ValueError, TypeError, RuntimeError) as error:
        raise TileweldError(f"input {info.name!r} cannot be read as an array: {error}") from error
    if type(value) in (list, tuple, bool, int, float):
        array = _from_python(value, array, info)
    elif array.dtype.kind == "O" and not isinstance(value, np.ndarray):
        raise TileweldError(f"input {info.name!r} must be an array of {info.dtype}, not a {type(value).__name__}")
    elif (array.dtype if array.dtype.isnative else array.dtype.newbyteorder()) != info.dtype:
        # Even a widening is refused: it would hide a copy in every call, and it often means a mix-up of inputs.
        raise TileweldError(
            f"input {info.name!r} has dtype {array.dtype}, but the model takes {info.dtype}; "
            f"convert it with .astype({info.dtype.name!r})"
        )

    check_shape(array.shape, info)
    ready = array.dtype == info.dtype and array.flags.c_contiguous and array.flags.aligned
    if info.updated and not (ready and array.flags.writeable and isinstance(value, np.ndarray)):
        raise TileweldError(f"the model writes to input {info.name!r}; pass a writeable, C-contiguous NumPy array")
    if ready:
        return array
    try:
        return array.astype(info.dtype, order="C")
    except genuine(MemoryError):
        raise TileweldError(f"not enough memory for a contiguous copy of input {info.name!r}") from None


def check_shape(shape: Sequence[int], info: TensorInfo) -> None:
    if len(shape) != len(info.shape):
        raise TileweldError(
            f"input {info.name!r} has rank {len(shape)} instead of {len(info.shape)}: {_both(shape, info)}"
        )
    for axis, (size, wanted) in enumerate(zip(shape, info.shape, strict=True)):
        if isinstance(wanted, int) and size != wanted:
            raise TileweldError(
                f"input {info.name!r} has size {size} instead of {wanted} on axis {axis}: {_both(shape, info)}"
            )


def _both(shape: Sequence[int], info: TensorInfo) -> str:
    return f"its shape is {shape_text(shape)}, and the model takes {shape_text(info.shape)}"


def _packed(value: list[Any], info: TensorInfo) -> NDArray[Any] | None:
    """Long rows of integers that all fit, several times sooner than NumPy reads them. None for any other lists."""
    rows, shape = [value], [len(value)]
    while shape[-1] and type(rows[0][0]) is list and len(shape) < len(info.shape):
        rows = [row for outer in rows for row in outer]
        shape.append(len(rows[0]))
        if any(type(row) is not list or len(row) != shape[-1] for row in rows):
            return None
    if shape[-1] < _WORTH_PACKING:
        return None
    layout = struct.Struct(f"{shape[-1]}{info.dtype.char}")
    try:
        return np.frombuffer(b"".join([layout.pack(*row) for row in rows]), info.dtype).reshape(shape)
    except genuine(struct.error, TypeError):
        return None


def _from_python(value: object, array: NDArray[Any], info: TensorInfo) -> NDArray[Any]:
    """Python's numbers have no dtype. A float may round to the input's; all else has to arrive unchanged."""
    if not array.size or array.dtype == info.dtype:
        return array.astype(info.dtype, copy=False)
    if array.dtype.kind not in "biuf":
        raise TileweldError(f"input {info.name!r} holds something other than numbers that fit {info.dtype}")
    with np.errstate(all="ignore"):
        if info.dtype.kind in "biu" and array.dtype.kind != "f":
            converted = array.astype(info.dtype)
            lost = converted != array
        elif info.dtype.kind in "biu":
            # NumPy reads [1, 2**63] as floats, which would round, so Python's own numbers are converted and compared.
            array = np.array(value, object)
            try:
                converted = array.astype(info.dtype)
            except genuine(OverflowError, ValueError) as error:
                raise TileweldError(f"input {info.name!r} holds a number that is no {info.dtype}: {error}") from None
            lost = converted.astype(object) != array
        else:
            converted = array.astype(info.dtype)
            back = converted.astype(array.dtype)
            lost = np.isinf(back) & np.isfinite(array) if array.dtype.kind == "f" else back != array
    if np.any(lost):
        raise TileweldError(f"input {info.name!r} holds {array[lost][0]}, which {info.dtype} cannot hold")
    return converted
