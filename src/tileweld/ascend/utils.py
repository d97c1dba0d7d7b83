"""Reading and writing graphs, the platform, and duration records."""

from __future__ import annotations

import logging
import numbers
import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from ..errors import genuine
from ..frontends.ascir.shape_info import read_output_shapes, read_shape_info
from ..frontends.ascir.texts import Serialisable
from ..frontends.text import BadText, decode
from .graphs import as_fused, from_asc_graph, from_compute_graph
from .platform import set_platform

__all__ = ["debug_str", "deserialize", "duration_record", "report_durations", "serialize", "set_platform"]

_READERS: dict[str, Callable[[str], Any]] = {
    "asc_graph": from_asc_graph,
    "compute_graph": from_compute_graph,
    "symbol_source_info": read_shape_info,
    "output_symbol_shape": read_output_shapes,
}
_RECORDS: deque[str] = deque()


def deserialize(kind: str, text: str | bytes) -> Any:
    """Reads one of Huawei's text forms.

    Args:
        kind: "asc_graph" gives a HintGraph, "compute_graph" a HintComputeGraph, "symbol_source_info" a ShapeInfo,
            and "output_symbol_shape" a list of expressions for each output.
        text: The text itself, not its path.

    Raises:
        TileweldError: The text is bad. The error is a TypeError too, and names the line or the key.
    """
    if not isinstance(kind, str) or kind not in _READERS:
        raise BadText(f"value of type is invalid: {kind!r}. Give one of {', '.join(_READERS)}.")
    decoded = decode(text, kind)
    if not decoded.strip():
        raise BadText(f"{kind}, line 1: the text is empty. Dump it again.")
    return _READERS[kind](decoded)


def serialize(graph: Serialisable) -> str:
    """A HintGraph as `asc_graph` text, or a compute graph as `compute_graph` text."""
    if not isinstance(graph, Serialisable):
        raise BadText(f"serialize takes a HintGraph or a compute graph, not a {type(graph).__name__}.")
    return graph.serialize()


def debug_str(graph: Serialisable) -> str:
    """A listing for people. `deserialize` does not read it."""
    lines = []
    for body in (call.graph for call in as_fused(graph).calls):
        lines.append(f"graph {body.name}: {', '.join(f'{axis.name} < {axis.size}' for axis in body.axes)}")
        for node in body.nodes.values():
            words = [
                *(edge.node if edge else "?" for edge in node.inputs),
                *(f"{k}={v}" for k, v in node.attributes.items()),
            ]
            views = (
                ", ".join(
                    f"{body.axes[a].name}: {n} by {step}"
                    for a, n, step in zip(x.axes, x.repeats, x.strides, strict=True)
                )
                for x in node.outputs
            )
            lines.append(f"  {node.name} = {node.op}({', '.join(words)}){''.join(f' [{view}]' for view in views)}")
    return "\n".join(lines) + "\n"


def duration_record(labels: Sequence[str], start: int, duration: int) -> None:
    """Keeps a record until `report_durations`. Both numbers are nanoseconds, and the start counts from the epoch."""
    if not isinstance(labels, list | tuple) or not all(isinstance(label, str) for label in labels):
        raise BadText(f"duration param is invalid: the labels must be a list of strings, not {labels!r}.")
    if not all(isinstance(number, numbers.Integral) and int(number) >= 0 for number in (start, duration)):
        raise BadText(f"duration param is invalid: {start!r} and {duration!r} must be whole numbers from 0.")
    message = " ".join(",".join(labels).splitlines())
    place = f"pid={os.getpid()},tid={threading.get_native_id()}"
    _RECORDS.append(f"{place},start={int(start)},duration={int(duration)}ns,msg={message}")


def report_durations() -> None:
    """Sends each record to the logger "tileweld.ascend", at level INFO, and forgets it."""
    while True:
        try:
            record = _RECORDS.popleft()
        except genuine(IndexError):
            return
        logging.getLogger("tileweld.ascend").info("%s", record)
