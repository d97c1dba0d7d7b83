"""The time that each stage of a compile takes."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

BUILD = "build"  # names the span around all that it takes to get one build, compiled or not
_QUIET_S = 2  # the least time between a build's lines of progress in the log


class Span(NamedTuple):
    """Its times are those of `time.perf_counter`."""

    name: str
    start: float
    end: float
    thread: int


_collected: ContextVar[list[Span]] = ContextVar("collected")


@contextmanager
def collecting() -> Iterator[list[Span]]:
    """Yields a list that gets the spans of every compile that the block starts."""
    spans: list[Span] = []
    token = _collected.set(spans)
    try:
        yield spans
    finally:
        _collected.reset(token)


@dataclass
class Trace:
    on_stage: Callable[[str], None] | None = None  # told as each stage starts
    reason: str = "it is not in the cache"  # for a build, if one is needed
    on_build: Callable[[], None] | None = None  # told if one is
    seconds: dict[str, float] = field(default_factory=dict)
    spans: list[Span] = field(default_factory=lambda: _collected.get([]))
    _logged: float = field(default_factory=time.perf_counter, init=False)

    def announce(self, what: object, machine: str) -> None:
        """Logs that a build starts."""
        import logging  # a warm start needs none of it

        logging.getLogger("tileweld").info("building %s for %s: %s", what, machine, self.reason)
        if self.on_build:
            self.on_build()

    def progress(self, stage: str, done: int, total: int) -> None:
        """Tells how many kernels a stage has done. Only a long compile logs that."""
        import logging

        text = f"{stage}, {done} of {total} kernels"
        if self.on_stage:
            self.on_stage(text)
        if (now := time.perf_counter()) - self._logged >= _QUIET_S:
            self._logged = now
            logging.getLogger("tileweld").info("%s", text)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        if self.on_stage:
            self.on_stage(name)
        start = time.perf_counter()
        with self.span(name):
            yield
        self.seconds[name] = self.seconds.get(name, 0.0) + time.perf_counter() - start

    @contextmanager
    def span(self, name: str) -> Iterator[None]:
        """For work on any thread, which may overlap the stages and so does not count as one."""
        start = time.perf_counter()
        yield
        self.spans.append(Span(name, start, time.perf_counter(), threading.get_ident()))
