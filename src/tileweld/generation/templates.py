"""Renders a chat template. It comes with a model, so it runs in Jinja's sandbox, with limits on its work."""

from __future__ import annotations

import json
import time
from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from ..errors import TileweldError, genuine

MOST_STEPS = 1_000_000  # calls and turns of loops
MOST_LETTERS = 1 << 26
_MOST_BITS = 1 << 12  # of a number


def render(template: str, variables: Mapping[str, Any]) -> str:
    try:
        sandbox = _Sandbox()
        tree = sandbox.parse(template)
        for loop in list(tree.find_all(nodes.For)):
            loop.iter = nodes.Filter(loop.iter, "counted", [], [], None, None).set_environment(sandbox)
        pieces, length = [], 0
        for piece in sandbox.from_string(tree).generate(variables):
            if (length := length + len(piece)) > MOST_LETTERS:
                _refuse(f"it writes over {MOST_LETTERS:,} letters")
            pieces.append(piece)
        return "".join(pieces)
    except genuine(Exception) as error:  # its expressions can raise anything
        raise TileweldError(f"the model's chat template failed: {error}. A raw prompt does without it") from error


def _refuse(message: object) -> NoReturn:
    raise TemplateError(str(message))


def _to_json(value: object, ensure_ascii: bool = False, **keywords: Any) -> str:
    """Jinja's own escapes HTML."""
    layout = {key: keywords[key] for key in ("indent", "separators", "sort_keys") if key in keywords}
    return json.dumps(value, ensure_ascii=ensure_ascii, **layout)


class _Generation(Extension):
    """The tag marks the assistant's words for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


class _Sandbox(ImmutableSandboxedEnvironment):
    """With the settings and helpers that templates are written for, which are transformers'."""

    intercepted_binops = frozenset(["*", "**"])

    def __init__(self) -> None:
        super().__init__(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", _Generation])
        self._steps = 0
        self.filters.update(tojson=_to_json, counted=self._counted)
        self.globals.update(raise_exception=_refuse, strftime_now=time.strftime)

    def _count(self) -> None:
        self._steps += 1
        if self._steps > MOST_STEPS:
            _refuse(f"it takes over {MOST_STEPS:,} steps")

    def _counted(self, items: Iterable[Any]) -> Iterator[Any]:
        for item in items:
            self._count()
            yield item

    def call(self, context: Context, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        self._count()
        return super().call(context, function, *arguments, **keywords)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        for a, b in (left, right), (right, left):
            if isinstance(a, Sized) and isinstance(b, int) and len(a) * b > MOST_LETTERS:
                _refuse(f"it repeats something to over {MOST_LETTERS:,} items")
        if isinstance(left, int) and isinstance(right, int):
            bits = left.bit_length() * right if operator == "**" else left.bit_length() + right.bit_length()
            if bits > _MOST_BITS:
                _refuse(f"it makes a number of over {_MOST_BITS:,} bits")
        return super().call_binop(context, operator, left, right)
