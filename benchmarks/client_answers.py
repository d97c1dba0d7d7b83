"""What a client program found, and how near to ONNX Runtime's answer it has to be."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np


class Answer(NamedTuple):
    name: str
    measure: str
    value: Any
    bound: float


def equal(name: str, value: Any) -> Answer:
    assert len(value), f"there are no {name}"
    return Answer(name, "equal", value, 0)


def close(name: str, value: Any, most: float) -> Answer:
    return Answer(name, "difference", np.asarray(value, np.float64), most)


def parallel(name: str, rows: Any, least: float) -> Answer:
    return Answer(name, "cosine", np.asarray(rows, np.float64), least)


def compare(got: Answer, want: Answer) -> tuple[bool, str]:
    """Whether they agree, and the words for it."""
    x, y = got.value, want.value
    if want.measure == "equal":
        return (True, f"{want.name}: equal") if x == y else (False, f"{want.name}: {x!r} instead of {y!r}")
    if x.shape != y.shape:
        return False, f"{want.name}: the shape {x.shape} instead of {y.shape}"
    if want.measure == "difference":
        difference = np.abs(x - y).max()
        return bool(difference <= want.bound), f"{want.name}: off by {difference:.1e} (at most {want.bound:g})"
    cosine = ((x * y).sum(-1) / np.linalg.norm(x, axis=-1) / np.linalg.norm(y, axis=-1)).min()
    return bool(cosine >= want.bound), f"{want.name}: cosine {cosine:.7f} (at least {want.bound:g})"
