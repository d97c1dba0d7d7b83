"""What changes in a model that runs under `Decoder`, whose caller sees one row of logits and none of the cache."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .source import Body, Call, OnnxModel

_WINDOWED = "sliding_window_cache"


def decoder_body(source: OnnxModel, logits: str) -> Body:
    body = replace(source.body, calls=tuple(map(_with_growing_cache, source.body.calls)))
    for position, output in enumerate(source.outputs):
        if output.name == logits and len(output.shape) != 1:
            return _with_last_row(body, position)
    return body


def _with_growing_cache(call: Call) -> Call:
    """A cache that evicts what has left the window gives the same attention as one that keeps it, but moves rows."""
    if call.full_name != "com.microsoft.GroupQueryAttention" or _WINDOWED not in call.attributes:
        return call
    return call._replace(attributes={**call.attributes, _WINDOWED: 0})


def _with_last_row(body: Body, position: int) -> Body:
    """The pass `needed_rows` then drops the work for the others. It sees one graph, so each branch takes its own."""
    name = body.outputs[position]
    last = body.calls[-1] if body.calls else None
    if last and last.full_name == "If" and name in last.outputs and body.outputs.count(name) == 1:
        place = last.outputs.index(name)
        branches = {
            key: _with_last_row(x, place) if isinstance(x, Body) and place < len(x.outputs) else x
            for key, x in last.attributes.items()
        }
        return replace(body, calls=(*body.calls[:-1], last._replace(attributes=branches)))
    index, row = f"{name}, last position", f"{name}, last row"
    return replace(
        body,
        outputs=(*body.outputs[:position], row, *body.outputs[position + 1 :]),
        constants={**body.constants, index: np.array([-1], np.int64)},
        calls=(*body.calls, Call("Gather", "", "", row, (name, index), (row,), {"axis": -2})),
    )
