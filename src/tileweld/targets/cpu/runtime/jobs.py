"""Runs compiler processes, a few at a time, and leaves none behind."""

from __future__ import annotations

import os
import re
import shlex
import signal
import subprocess
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, Self, TypeVar

from ....errors import ToolchainError, genuine, suppress

T = TypeVar("T")

_LINES_SHOWN = 12
_SET_CC = "Set CC to a working gcc or clang."
_EXHAUSTED = re.compile(r"no space left|quota exceeded|file size limit|out of memory|memory exhausted|killed", re.I)
# It reads from a pipe to which nothing is written, so it wakes when this process dies, of whatever signal.
_WATCHMAN = ("/bin/sh", "-c", "read line; kill -s KILL 0")


class CompilerFailed(ToolchainError):
    """The C compiler did not do its job."""

    def __init__(self, report: str, advice: str, rejects_source: bool = False) -> None:
        super().__init__(report, advice, rejects_source)
        self.report, self.advice, self.rejects_source = report, advice, rejects_source

    def __str__(self) -> str:
        return f"{self.report}\n{self.advice}"


class Jobs:
    """Tasks that run in the order given. Leaving the `with` block kills whatever still runs, as does death.

    Until `take_every_core`, one core is left to the caller, whose work the later tasks wait for.
    """

    def __init__(self, width: int) -> None:
        self.width = width
        self._threads = ThreadPoolExecutor(width, thread_name_prefix="tileweld-build")
        self._cores, self._leaves_a_core = threading.Semaphore(max(width - 1, 1)), width > 1
        self._tasks: list[Future[Any]] = []  # that may be unfinished
        self._lock = threading.Lock()
        self._running: set[subprocess.Popen[bytes]] = set()
        self._closed = False
        self._watchman: subprocess.Popen[bytes] | None = None  # leads the process group of the compilers

    def __enter__(self) -> Self:
        with suppress(OSError):  # a system may have no shell
            self._watchman = subprocess.Popen(
                _WATCHMAN, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, process_group=0
            )
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._closed = True
            for process in [self._watchman] if self._watchman else self._running:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        self._threads.shutdown(cancel_futures=True)
        if self._watchman:
            self._watchman.communicate()

    def start(self, task: Callable[[], T]) -> Future[T]:
        self._tasks.append(future := self._threads.submit(task))
        return future

    def has_room(self) -> bool:
        """Whether a core other than the caller's has nothing to do."""
        self._tasks = [task for task in self._tasks if not task.done()]
        return len(self._tasks) < self.width - 1

    def take_every_core(self) -> None:
        if self._leaves_a_core:
            self._leaves_a_core = False
            self._cores.release()

    def run(self, command: Sequence[str], folder: Path, span: AbstractContextManager[None] | None = None) -> None:
        """For a task to call. Everything that the command leaves lying about lands in the folder."""
        litter = dict.fromkeys(("TMPDIR", "ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), str(folder))
        # A file and not a pipe: a child forked by another thread would hold a pipe open for as long as it lives.
        with open(folder / f"log-{threading.get_ident()}", "w+b") as log, self._cores, span or nullcontext():
            with self._lock:
                if self._closed:
                    raise CancelledError
                try:
                    # Outside our own group, so that one signal reaches the compiler's children too.
                    process = subprocess.Popen(
                        command,
                        stdin=subprocess.DEVNULL,
                        stdout=log,
                        stderr=log,
                        env=os.environ | litter,
                        process_group=self._watchman.pid if self._watchman else 0,
                    )
                except genuine(OSError) as error:
                    raise CompilerFailed(
                        f"cannot start the C compiler {command[0]}: {error.strerror}", _SET_CC
                    ) from error
                self._running.add(process)
            status = process.wait()
            with self._lock:
                self._running.remove(process)
            if status:
                log.seek(0)
                raise _failure(command, status, log.read().decode(errors="replace"))


def _failure(command: Sequence[str], status: int, output: str) -> CompilerFailed:
    ending = f"was ended by signal {-status}" if status < 0 else f"failed with status {status}"
    lines = output.splitlines()
    first_error = next((i for i, line in enumerate(lines) if "error" in line), 0)
    shown = [line[:300] for line in lines[max(first_error - 2, 0) :][:_LINES_SHOWN]]
    report = "\n".join([f"the C compiler {ending}: {shlex.join(command)}", *shown])
    if status in (-signal.SIGKILL, -signal.SIGXFSZ) or _EXHAUSTED.search(output):
        return CompilerFailed(report, "It was killed, or ran out of memory or of room in the cache; free some.")
    advice = f"{_SET_CC} If this is one, the fault is tileweld's; please report it."
    return CompilerFailed(report, advice, rejects_source=status > 0)
