"""Einstein summation, as views, sums and matrix products."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ...ir.sizes import Size, product
from .tensor import Tensor

_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")


class _Labelled(NamedTuple):
    tensor: Tensor
    labels: list[str]  # a letter for each axis; those of an ellipsis are numbered from the right


def einsum(equation: str, operands: Sequence[Tensor]) -> Tensor:
    """Operands are contracted from left to right."""
    terms, output = _parse(equation, operands)
    factors = [_diagonal(x, labels) for x, labels in zip(operands, terms, strict=True)]
    sizes: dict[str, Size] = {}
    for x, labels in factors:
        for label, size in zip(labels, x.shape, strict=True):
            sizes[label] = x.builder.broadcast_shapes([sizes.get(label, 1)], [size])[0]
    factors = [_Labelled(x.broadcast([sizes[label] for label in labels]), labels) for x, labels in factors]
    result = factors[0]
    for position, factor in enumerate(factors[1:], 2):
        needed = {*output, *(label for later in factors[position:] for label in later.labels)}
        result = _contract(result, factor, needed, sizes)
    return _arranged(_summed(result, output), output)


def _parse(equation: str, operands: Sequence[Tensor]) -> tuple[list[list[str]], list[str]]:
    fail, fix = operands[0].builder.fail, f"Correct the equation {equation!r}."
    left, arrow, right = equation.replace(" ", "").partition("->")
    texts = left.split(",")
    if len(texts) != len(operands) or not all(map(_TERM.fullmatch, [*texts, right])):
        fail(f"its equation needs a term of letters for each of {len(operands)} operands. {fix}")

    def expand(text: str, spare: int) -> list[str]:
        head, dots, tail = text.partition("...")
        return [*head, *(str(number) for number in reversed(range(spare if dots else 0))), *tail]

    spares = [x.rank - len(text.replace("...", "")) for x, text in zip(operands, texts, strict=True)]
    terms = [expand(text, spare) for text, spare in zip(texts, spares, strict=True)]
    for x, text, labels in zip(operands, texts, terms, strict=True):
        if len(labels) != x.rank:
            fail(f"the term {text!r} does not fit an operand of rank {x.rank}. {fix}")
    if not arrow:
        right = "..." + "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    output = expand(right, max(spares))
    if len(set(output)) < len(output) or not set(output) <= {label for labels in terms for label in labels}:
        fail(f"its output repeats a letter, or has one that no operand has. {fix}")
    return terms, output


def _diagonal(x: Tensor, labels: list[str]) -> _Labelled:
    """With one axis for each label."""
    distinct = list(dict.fromkeys(labels))
    if distinct == labels:
        return _Labelled(x, labels)
    x.require_shape([x.shape[labels.index(label)] for label in labels])
    shape = [x.shape[labels.index(label)] for label in distinct]
    return _Labelled(x.view(shape, lambda *i: [i[distinct.index(label)] for label in labels]), distinct)


def _summed(x: _Labelled, kept: Collection[str]) -> _Labelled:
    axes = [axis for axis, label in enumerate(x.labels) if label not in kept]
    if not axes:
        return x
    total = x.tensor.widened().sum(axes).squeeze(axes).cast(x.tensor.dtype)
    return _Labelled(total, [label for label in x.labels if label in kept])


def _arranged(x: _Labelled, order: list[str]) -> Tensor:
    return x.tensor.transpose([x.labels.index(label) for label in order])


def _contract(a: _Labelled, b: _Labelled, needed: set[str], sizes: dict[str, Size]) -> _Labelled:
    a, b = _summed(a, {*needed, *b.labels}), _summed(b, {*needed, *a.labels})
    batch = [label for label in a.labels if label in b.labels and label in needed]
    depth = [label for label in a.labels if label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    labels = [*batch, *rows, *columns]

    def shape(some: list[str]) -> list[Size]:
        return [sizes[label] for label in some]

    if not (depth and rows and columns):  # bound by memory, and a product and a sum fuse better

        def spread(x: _Labelled) -> Tensor:
            every = [*labels, *depth]
            return x.tensor.widened().view(shape(every), lambda *i: [i[every.index(label)] for label in x.labels])

        total = _summed(_Labelled(spread(a) * spread(b), [*labels, *depth]), labels)
        return _Labelled(total.tensor.cast(a.tensor.dtype), labels)

    def matrices(x: _Labelled, first: list[str], second: list[str]) -> Tensor:
        return _arranged(x, [*batch, *first, *second]).reshape(
            [*shape(batch), *map(product, map(shape, (first, second)))]
        )

    return _Labelled((matrices(a, rows, depth) @ matrices(b, depth, columns)).reshape(shape(labels)), labels)
