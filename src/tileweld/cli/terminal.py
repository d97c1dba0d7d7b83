"""Shows progress, and makes text fit to print."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


def printable(text: str) -> str:
    """A name from a model must not be able to move the cursor or start a line."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def duration_text(seconds: float) -> str:
    if seconds >= 0.9995:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 0.9995e-3 else f"{seconds * 1e6:.3g} us"


@contextmanager
def progress(title: str, *, animated: bool = True) -> Iterator[Callable[[str], None]]:
    """A line on the terminal that goes when the work is done, and nothing in a pipe. Yields a way to name the stage.

    Animation takes a thread, which would disturb a measurement.
    """
    if not sys.stderr.isatty():
        yield lambda stage: None
        return

    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(
        *columns, console=Console(stderr=True), transient=True, auto_refresh=animated, redirect_stdout=False
    ) as display:
        task = display.add_task(printable(title))
        yield lambda stage: display.update(task, description=printable(f"{title}: {stage}"), refresh=True)
