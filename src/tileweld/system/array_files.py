"""A file of arrays, such as a build's weights. A list beside it has each one's place and digest, which checks it."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_hexdigest

from .mapping import HUGE_PAGE

SPANS = ".spans.json"  # the suffix of the list
WORTH_MAPPING = 2 * HUGE_PAGE
MOST_THREADS = 8  # that read or hash at once

Bytes = NDArray[np.uint8]
Allocate = Callable[[int], Bytes]

_ALIGNMENT = 64
_WORTH_A_TASK = 2 * HUGE_PAGE  # so that few threads wait for the same huge page to be cleared


class Span(NamedTuple):
    digest: str
    offset: int
    size: int

    def within(self, block: Bytes) -> Bytes:
        return block[self.offset : self.offset + self.size]

    def matches(self, data: bytes | memoryview) -> bool:
        return xxh3_128_hexdigest(data) == self.digest


def aligned(size: int) -> int:
    return size + -size % _ALIGNMENT


def load_spans(text: bytes | bytearray) -> list[Span]:
    return list(map(Span._make, json.loads(text)))


def read_span(file: BinaryIO, span: Span) -> bytes:
    file.seek(span.offset)
    return file.read(span.size)


def write_arrays(path: Path, arrays: Iterable[NDArray[Any]]) -> list[Span]:
    """Writes whole huge pages at a time, since the page cache keeps a file in the pieces that it was written in."""
    spans: list[Span] = []
    page, end = np.empty(HUGE_PAGE, np.uint8), 0
    with open(path, "wb") as file:
        for array in arrays:
            data = array.reshape(-1).view(np.uint8)
            spans.append(Span(xxh3_128_hexdigest(data.data), end, data.size))
            for rest in data, np.zeros(aligned(data.size) - data.size, np.uint8):
                while rest.size:
                    held = end % HUGE_PAGE
                    if not held and (count := rest.size - rest.size % HUGE_PAGE):
                        file.write(rest[:count].data)
                    else:
                        count = min(rest.size, HUGE_PAGE - held)
                        page[held : held + count] = rest[:count]
                        if held + count == HUGE_PAGE:
                            file.write(page.data)
                    rest, end = rest[count:], end + count
        file.write(page[: end % HUGE_PAGE].data)
    path.with_name(path.name + SPANS).write_text(json.dumps(spans))
    return spans


def gathered(
    spans: Sequence[Span], fill: Callable[[Span, Bytes], object], allocate: Allocate, threads: int
) -> list[Bytes] | None:
    """Arrays in one new block, each as `fill` makes it; None if one fails its digest."""
    *starts, end = accumulate((aligned(span.size) for span in spans), initial=0)
    block = allocate(end)
    arrays = [block[start : start + span.size] for start, span in zip(starts, spans, strict=True)]
    return checked(spans, arrays, threads, fill)


def checked(
    spans: Sequence[Span], arrays: list[Bytes], threads: int, fill: Callable[[Span, Bytes], object] | None = None
) -> list[Bytes] | None:
    """The arrays, unless one fails its digest."""

    def work(task: list[tuple[Span, Bytes]]) -> bool:
        for span, array in task:
            if fill:
                fill(span, array)
            if not span.matches(array.data):
                return False
        return True

    tasks: dict[int, list[tuple[Span, Bytes]]] = {}
    for span, array, start in zip(spans, arrays, accumulate((span.size for span in spans), initial=0), strict=False):
        tasks.setdefault(start // _WORTH_A_TASK, []).append((span, array))
    if (count := min(threads, MOST_THREADS, len(tasks))) <= 1:
        return arrays if all(map(work, tasks.values())) else None
    with ThreadPoolExecutor(count) as pool:
        return arrays if all(pool.map(work, tasks.values())) else None
