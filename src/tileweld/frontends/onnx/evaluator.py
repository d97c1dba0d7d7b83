"""The fallback's evaluator: `onnx.reference`, with our own code for ops that it lacks or reads unlike ONNX Runtime."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, TensorProto, helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun
from onnx.reference.ops.op_cast import cast_to

from . import texts

Array = NDArray[Any]
_ML, _MICROSOFT = "ai.onnx.ml", "com.microsoft"
_SPECIAL_FLOATS = {"nan": "NaN", "inf": "INF", "-inf": "-INF"}


def evaluator(model: ModelProto) -> ReferenceEvaluator:
    return ReferenceEvaluator(model, new_ops=[*_Op.__subclasses__()])


class _Op(OpRun):
    """A subclass has its op's name. Its attributes, with their defaults, are its fields."""

    op_domain = ""

    def _run(self, *operands: Any, **attributes: Any) -> tuple[Any, ...]:
        return self.compute(*operands)

    def compute(self, *operands: Any) -> tuple[Any, ...]:
        raise NotImplementedError

    def attribute(self, name: str) -> Any:
        return getattr(self, name, None)


def _like(x: Array, elements: list[Any], dtype: Any = object) -> Array:
    return np.array(elements, dtype).reshape(x.shape)


class LabelEncoder(_Op):
    """In the one form that the importer gives to every look-up from or to strings."""

    op_domain = _ML

    @cached_property
    def _table(self) -> dict[Any, Any]:
        keys, values = (self.attribute(f"{side}_tensor").tolist()[::-1] for side in ("keys", "values"))
        return dict(zip(keys, values, strict=True))

    def compute(self, *operands: Any) -> tuple[Any, ...]:
        (x,), default = operands, self.attribute("default_tensor")
        find, otherwise = self._table.get, default.item()
        dtype = object if isinstance(otherwise, str) else default.dtype
        return (_like(x, [find(key, otherwise) for key in x.ravel().tolist()], dtype),)


class ZipMap(_Op):
    op_domain = _ML

    def compute(self, *operands: Any) -> tuple[Any, ...]:
        labels = self.attribute("classlabels_strings") or self.attribute("classlabels_int64s")
        keys, columns = zip(*sorted({label: n for n, label in enumerate(labels)}.items()), strict=True)
        if (x := np.atleast_2d(operands[0])).shape[1:] != (len(labels),):
            raise ValueError(f"it has {len(labels)} labels, but its input has the shape {list(x.shape)}")
        return ([dict(zip(keys, row, strict=True)) for row in x[:, columns].tolist()],)


class DictVectorizer(_Op):
    op_domain = _ML

    def compute(self, *operands: Any) -> tuple[Any, ...]:
        (x,), keys = operands, self.attribute("string_vocabulary") or self.attribute("int64_vocabulary")
        if isinstance(x, list) and len(x) == 1:
            (x,) = x
        if not isinstance(x, dict):
            raise TypeError(f"its input must be one dict, not a {type(x).__name__}")
        absent = "" if any(isinstance(value, str) for value in x.values()) else 0
        return (np.array([[x.get(key, absent) for key in keys]], object if absent == "" else None),)


class SequenceInsert(_Op):
    def compute(self, *operands: Any) -> tuple[Any, ...]:
        sequence, x, position = operands[0], operands[1], (*operands, None)[2]
        if abs(at := len(sequence) if position is None else position.item()) > len(sequence):
            raise ValueError(f"a sequence of {len(sequence)} tensors has no position {at}")
        return ([*sequence[:at], x, *sequence[at:]],)


class Unsqueeze(_Op):
    def compute(self, *operands: Any) -> tuple[Any, ...]:
        axes = np.ravel(operands[1] if operands[1:] else self.attribute("axes"))
        return (np.expand_dims(operands[0], axes.tolist()),)


class TfIdfVectorizer(_Op):
    @cached_property
    def _numbers(self) -> dict[tuple[Any, ...], int]:
        """Of the n-grams, in the order of the pool."""
        pool, starts = self.attribute("pool_strings") or self.attribute("pool_int64s"), self.attribute("ngram_counts")
        sections = enumerate(pairwise([*starts, len(pool)]), 1)
        grams = (tuple(pool[at : at + n]) for n, (start, end) in sections for at in range(start, end, n))
        return {gram: number for number, gram in enumerate(grams)}

    def compute(self, *operands: Any) -> tuple[Any, ...]:
        (x,), columns, mode = operands, self.attribute("ngram_indexes"), self.attribute("mode")
        weights = (mode != "TF" and self.attribute("weights")) or [1] * len(columns)
        y = np.zeros((*x.shape[:-1], max(columns) + 1), np.float32)
        for row, sums in zip(np.atleast_2d(x).tolist(), np.atleast_2d(y), strict=True):
            for number in map(self._numbers.get, self._grams(row)):
                if number is not None:
                    sums[columns[number]] = weights[number] + (0 if mode == "IDF" else sums[columns[number]])
        return (y,)

    def _grams(self, row: list[Any]) -> Iterator[tuple[Any, ...]]:
        for n in range(self.attribute("min_gram_length"), min(self.attribute("max_gram_length"), len(row)) + 1):
            for step in range(1, 2 if n == 1 else min(self.attribute("max_skip_count"), len(row)) + 2):
                yield from zip(*(row[k * step :] for k in range(n)), strict=False)


def _cast(op: _Op, x: Array, to: int) -> Array:
    elements = x.ravel().tolist()
    if to == TensorProto.STRING:
        if x.dtype.kind in "OU":
            return x
        words = (str(int(e)) if isinstance(e, int) else f"{e:.8g}" for e in elements)
        return _like(x, [_SPECIAL_FLOATS.get(text, text) for text in words])
    if x.dtype.kind in "OU" and helper.tensor_dtype_to_np_dtype(to).kind in "biu":  # up to the first other character
        x = _like(x, [int(re.split(r"(?<=\d)\D", text)[0]) % 2**64 for text in elements], np.uint64)
    elif x.dtype.kind in "OU":
        x = _like(x, list(map(float, elements)), np.float64)
    result: Array = cast_to(x, to, op.attribute("saturate"), op.attribute("round_mode"))  # type: ignore[arg-type]
    return result


class Cast(_Op):
    def compute(self, *operands: Any) -> tuple[Any, ...]:
        return (_cast(self, operands[0], self.attribute("to")),)


class CastLike(_Op):
    def compute(self, *operands: Any) -> tuple[Any, ...]:
        return (_cast(self, operands[0], helper.np_dtype_to_tensor_dtype(operands[1].dtype)),)


def _recased(text: str, action: str) -> str:
    """One character for each, so that ß stays as it is."""
    if action == "NONE":
        return text
    change = {"LOWER": str.lower, "UPPER": str.upper}[action]
    if text.isascii():
        return change(text)
    return "".join(new if len(new := change(old)) == 1 else new[0] if action == "LOWER" else old for old in text)


class StringNormalizer(_Op):
    def compute(self, *operands: Any) -> tuple[Any, ...]:
        (x,), compared = operands, "NONE" if self.attribute("is_case_sensitive") else "LOWER"
        if x.shape[:-1] not in ((), (1,)) or not x.ndim:
            raise ValueError(f"its input must be one row, but has the shape {list(x.shape)}")
        stops = {_recased(word, compared) for word in self.attribute("stopwords") or ()}
        kept = (word for word in x.ravel().tolist() if _recased(word, compared) not in stops)
        words = [_recased(word, self.attribute("case_change_action")) for word in kept]
        return (np.array(words or [""], object).reshape(*x.shape[:-1], -1),)


class StringSplit(_Op):
    def compute(self, *operands: Any) -> tuple[Any, ...]:
        (x,), delimiter, most = operands, self.attribute("delimiter"), self.attribute("maxsplit")
        most = -1 if most is None else most

        def split(text: str) -> list[str]:
            if not (text := text if delimiter else text.strip(" ")):
                return []
            return (
                text.split(delimiter, most) if delimiter else re.split(" +", text, maxsplit=max(most, 0) or -(not most))
            )

        rows = list(map(split, x.ravel().tolist()))
        width = max(map(len, rows), default=0)
        padded = np.array([row + [""] * (width - len(row)) for row in rows], object)
        return padded.reshape(*x.shape, width), _like(x, list(map(len, rows)), np.int64)


class RegexFullMatch(_Op):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._regex = texts.regex(self.attribute("pattern"))

    def compute(self, *operands: Any) -> tuple[Any, ...]:
        (x,) = operands
        return (_like(x, [bool(self._regex.fullmatch(text)) for text in x.ravel().tolist()], bool),)


class Tokenizer(_Op):
    op_domain = _MICROSOFT

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._tokens = texts.tokeniser(*map(self.attribute, ("tokenexp", "separators", "mincharnum")))

    def compute(self, *operands: Any) -> tuple[Any, ...]:
        (x,), pad = operands, self.attribute("pad_value")
        if x.ndim not in (1, 2):
            raise ValueError(f"its input must have one axis or two, but has the shape {list(x.shape)}")
        rows = list(map(self._tokens, x.ravel().tolist()))
        if self.attribute("mark") and any(rows):
            rows = [["\x02", *row, "\x03"] for row in rows]
        width = max(map(len, rows), default=0)
        return (np.array([row + [pad] * (width - len(row)) for row in rows], object).reshape(*x.shape, width),)


class MurmurHash3(_Op):
    op_domain = _MICROSOFT

    def compute(self, *operands: Any) -> tuple[Any, ...]:
        (x,), seed = operands, self.attribute("seed") or 0
        keys = (key.encode() if isinstance(key, str) else key.tobytes() for key in x.flat)
        y = _like(x, [texts.murmur_hash(key, seed) for key in keys], np.uint32)
        return (y if self.attribute("positive") in (None, 1) else y.view(np.int32),)
