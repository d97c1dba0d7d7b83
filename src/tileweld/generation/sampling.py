"""Chooses the next token from its logits."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import TileweldError

_FIRST_CANDIDATES = 256  # they mostly hold the nucleus, which saves sorting the vocabulary


def whole_number(name: str, value: object) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < 0:
        raise TileweldError(f"{name} must be a whole number that is not negative, not {value!r}")
    return int(value)


def _real(name: str, value: object, low: float, high: float, words: str) -> float:
    if not isinstance(value, Real) or isinstance(value, bool) or not low <= float(value) <= high:
        raise TileweldError(f"{name} must be {words}, not {value!r}")
    return float(value)


class Sampler:
    """The penalty comes first, then the temperature, then top-k, then top-p."""

    def __init__(self, defaults: Mapping[str, Any], seed: object = None, **given: object) -> None:
        given = {name: value for name, value in given.items() if value is not None}
        if given.keys() & {"top_k", "top_p"} and not defaults.get("temperature"):
            given = {"temperature": 1} | given  # or they would have no effect
        settings = {"temperature": 0, "top_k": 0, "top_p": 1, "repetition_penalty": 1, **defaults, **given}
        self._temperature = _real("temperature", settings["temperature"], 0, 1e30, "0, for greedy, or a number above")
        self._top_k = whole_number("top_k", settings["top_k"])
        self._top_p = _real("top_p", settings["top_p"], 0, 1, "a number from 0 to 1")
        self._penalty = _real("repetition_penalty", settings["repetition_penalty"], 1e-30, 1e30, "a positive number")
        self._random = np.random.default_rng(None if seed is None else whole_number("seed", seed))

    def choose(self, logits: NDArray[np.float32], before: Sequence[int]) -> int:
        if self._penalty != 1:
            logits, repeats = logits.copy(), np.array(before)
            logits[repeats] = np.where((old := logits[repeats]) < 0, old * self._penalty, old / self._penalty)
        best = int(logits.argmax())  # the first NaN, if there is one
        if not math.isfinite(logits[best]):
            raise TileweldError(f"the model's logits hold {logits[best]}; `tileweld check` finds where that starts")
        if not self._temperature:
            return best
        tokens = _largest(logits, self._top_k) if 0 < self._top_k < len(logits) else np.arange(len(logits))
        with np.errstate(over="ignore", under="ignore"):
            weights = np.exp((logits[tokens].astype(np.float64) - logits[best]) / self._temperature)
        if self._top_p < 1:
            nucleus = _nucleus(weights, self._top_p * weights.sum())
            tokens, weights = tokens[nucleus], weights[nucleus]
        sums = np.cumsum(weights)
        return int(tokens[np.searchsorted(sums / sums[-1], self._random.random(), side="right")])


def _largest(values: NDArray[Any], count: int) -> NDArray[np.intp]:
    """The positions of so many, and of any that tie with the last, in order. A seed then means the same on any CPU."""
    return np.flatnonzero(values >= np.partition(values, -count)[-count])


def _nucleus(weights: NDArray[np.float64], share: float) -> NDArray[np.intp]:
    """The fewest of the largest weights that add up to the share."""
    found = _largest(weights, min(_FIRST_CANDIDATES, len(weights)))
    if weights[found].sum() < share:
        found = np.arange(len(weights))
    found = found[np.argsort(-weights[found], kind="stable")]
    return found[: np.searchsorted(np.cumsum(weights[found]), share) + 1]
