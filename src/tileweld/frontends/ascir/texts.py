"""Reads and writes the protobuf text of graphs."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod

from google.protobuf import text_format  # type: ignore[import-untyped,unused-ignore]

from ..text import BadText
from . import schema
from .operators import OPERATORS
from .schema import Message

_LONGEST_CAUSE = 160  # the library quotes the whole line, which may hold a whole graph
_FIRST_FIELD = re.compile(r"(?:\s|#[^\n]*+)*+(\w*)")


class Serialisable(ABC):
    """A graph in memory. Its text is a model that `compile` takes."""

    @abstractmethod
    def serialize(self) -> str:
        """The graph as `asc_graph` or `compute_graph` text."""


def is_asc_graph(text: str) -> bool:
    """As against a compute graph. The two have no top-level field in common."""
    first = _FIRST_FIELD.match(text)
    return first is not None and first[1] in schema.new("AscGraphDef").DESCRIPTOR.fields_by_name


def read_asc_graph(text: str, subject: str = "asc_graph") -> Message:
    """Older dumps come back in today's form."""
    message = _parse("AscGraphDef", text, subject)
    for node in message.asc_node:
        node.attr.type = node.ir_def.type = node.attr.type or node.ir_def.type
        if operator := OPERATORS.get(node.attr.type):
            node.attr.api.type, node.attr.api.compute_type, node.attr.api.unit = operator.api
        slots = node.ir_def
        if not slots.output_nums and slots.output_names:
            slots.output_nums.extend([len(node.outputs) - len(slots.output_names) + 1])
            slots.output_nums.extend([1] * (len(slots.output_names) - 1))
    return message


def read_compute_graph(text: str) -> Message:
    return _parse("GraphDef", text, "compute_graph")


def write(message: Message) -> str:
    return str(text_format.MessageToString(message, as_utf8=False))


def _parse(kind: str, text: str, subject: str) -> Message:
    errors = []
    for old in False, True:
        try:
            message = _parse_as(kind, old, text)
        except text_format.ParseError as error:
            errors.append(error)
        except RecursionError:
            raise BadText(f"{subject}: its messages nest too deeply. Dump the graph again.") from None
        else:
            return _with_new_aligns(kind, message) if old else message
    # The schema that the text was written in is the one that reads further.
    worst = max(errors, key=lambda error: (error.GetLine() or 0, error.GetColumn() or 0))
    line, column = worst.GetLine() or text.count("\n") + 1, worst.GetColumn() or 1
    cause = re.sub(r"^\d+(:\d+)? : ('.*': (?=[A-Z]))?", "", str(worst), flags=re.DOTALL)[:_LONGEST_CAUSE].rstrip(". ")
    raise BadText(f"{subject}, line {line}, column {column}: {cause}. Correct the text, or dump the graph again.")


def _parse_as(kind: str, old: bool, text: str) -> Message:
    try:
        return text_format.Parse(text, schema.new(kind, old=old))
    except text_format.ParseError as error:
        if f'.{schema.UNPUBLISHED}" has no field' not in str(error):
            raise
    return text_format.Parse(text, schema.new(kind, old=old), allow_unknown_field=True)


def _with_new_aligns(kind: str, old: Message) -> Message:
    message = schema.new(kind)
    message.ParseFromString(old.SerializeToString())
    message.DiscardUnknownFields()
    if kind == "AscGraphDef":
        for axis, before in zip(message.asc_graph_attr.axis, old.asc_graph_attr.axis, strict=True):
            axis.align = str(before.align) if before.align else ""
    return message
