"""Measures how far one value is from another, and how far it may be."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...ir.build.folding import compact
from ...ir.dtypes import DType
from ...ir.ops import Array

# For each float type: the relative error that a kernel may have, and a change of an operand that is only rounding.
# Float32's first figure is set by Winograd's convolutions, and its second by the rounding of a sum of some thousands.
# The references compute some float64 ops, such as Erf, in float32.
_LIMITS = {
    DType.F64.numpy: (1e-6, 2.0**-47),
    DType.F32.numpy: (2e-4, 2.0**-18),
    DType.F16.numpy: (1e-2, 2.0**-9),
    DType.BF16.numpy: (5e-2, 2.0**-6),
}
_ABSOLUTE_SHARE = 1e-3  # of the default relative tolerance
_MASK = 1e30  # values beyond this stand for infinities, and would hide every error beside them


def is_float(value: Any) -> bool:
    """Types of 8 bits and fewer are not counted: their values are codes, which have to be equal."""
    return isinstance(value, np.ndarray) and value.dtype in _LIMITS


def rounding_of(dtype: np.dtype[Any]) -> float:
    return _LIMITS[dtype][1]


@dataclass(frozen=True)
class Tolerance:
    """An element may be off by `atol + rtol * max(|expected|, the mean size of the expected tensor's elements)`."""

    rtol: float | None = None  # None leaves it to the types
    atol: float | None = None

    @property
    def is_given(self) -> bool:
        return self != Tolerance()

    def among(self, dtypes: Iterable[np.dtype[Any]]) -> Tolerance:
        """For a computation in these types, of which the coarsest counts."""
        usual = max((_LIMITS[dtype][0] for dtype in dtypes if dtype in _LIMITS), default=0.0)
        atol = usual * _ABSOLUTE_SHARE if self.atol is None else self.atol
        return Tolerance(usual if self.rtol is None else self.rtol, atol)


@dataclass(frozen=True)
class Difference:
    size: int
    wrong: int = 0  # elements beyond the tolerance
    relative: float = 0  # the L2 norm of the error over that of the expected value, where both are finite
    largest: float = 0  # of those errors
    place: tuple[int, ...] = ()  # of the element that is furthest beyond the tolerance
    expected: Any = None  # that element
    got: Any = None
    box: tuple[tuple[int, int], ...] = ()  # for each axis, the first and the last index of a wrong element
    mismatch: str = ""  # if their shapes or types differ, which is all that is then said


def flattened(value: Any) -> tuple[str, Array]:
    """The type and shape of a tensor, a sequence, a map or an optional, and its elements."""
    if isinstance(value, list | tuple | dict):
        parts = [flattened(value[key]) for key in (sorted(value) if isinstance(value, dict) else range(len(value)))]
        elements = np.concatenate([part.reshape(-1) for _, part in parts]) if parts else np.zeros(0)
        if isinstance(value, dict):
            return f"a map with the keys {sorted(value)}", elements.astype(np.float32)
        return f"a sequence ({', '.join(kind for kind, _ in parts)})", elements
    if value is None:
        return "an empty optional", np.zeros(0)
    array = np.asarray(value)
    array = array.astype(object) if array.dtype.kind in "US" else array
    return f"{array.dtype}{list(array.shape)}", array


def distance(got: Array, expected: Array) -> Array:
    """Of each element. NaN is no distance from NaN, and infinitely far from all else."""
    if expected.dtype.kind in "Oc":
        return np.where(got == expected, 0, np.inf)
    with np.errstate(all="ignore"):
        a, b = got.astype(np.float64), expected.astype(np.float64)
        apart = np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf)
        if expected.dtype.kind in "iu":
            return np.where(got == expected, 0, np.maximum(apart, 1))  # float64 has too few bits for some
        return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, apart)


def compare(got: Any, expected: Any, tolerance: Tolerance, slack: Array | float = 0) -> Difference:
    """`slack` adds to the tolerance of each element."""
    (kind, got), (wanted, expected) = flattened(got), flattened(expected)
    if kind != wanted:
        return Difference(expected.size, max(expected.size, 1), math.inf, mismatch=f"it is {kind}, and not {wanted}")
    errors = distance(got, expected)
    if not errors.any():
        return Difference(expected.size)
    with np.errstate(all="ignore"):
        sizes = np.zeros(expected.shape) if expected.dtype.kind in "Oc" else np.abs(expected.astype(np.float64))
        sizes = np.where(np.isfinite(sizes), sizes, 0)
        counted = np.isfinite(errors) & (sizes < _MASK)
        allowed = np.zeros(expected.shape) + slack
        if is_float(expected):
            tolerance, usual = tolerance.among([expected.dtype]), sizes[counted & (sizes > 0)]
            assert tolerance.rtol is not None and tolerance.atol is not None
            allowed += tolerance.rtol * np.maximum(sizes, usual.mean() if usual.size else 0) + tolerance.atol
        wrong = errors > allowed
        error, norm = (float(np.sqrt(np.square(x[counted]).sum())) for x in (errors, sizes))
        excess = np.where(wrong, errors / np.maximum(allowed, np.finfo(np.float32).tiny), 0)
    place = tuple(map(int, np.unravel_index(np.argmax(excess), errors.shape)))
    return Difference(
        expected.size,
        int(wrong.sum()),
        error / norm if norm else math.inf if error else 0,
        float(errors[counted].max(initial=0)),
        place,
        expected[place],
        got[place],
        tuple((int(indices.min()), int(indices.max())) for indices in np.nonzero(wrong))
        if wrong.any() and place
        else (),
    )


def nans(value: Any) -> Array:
    elements = flattened(value)[1]
    return np.zeros(elements.shape, bool) if elements.dtype.kind == "O" else np.asarray(elements != elements)


def has_infinity(value: Any) -> bool:
    return is_float(value) and bool(np.isinf(compact(value)).any())
