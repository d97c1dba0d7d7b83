"""Keeps an engine in a process of its own, where it can neither crash the caller nor spin beside another engine."""

from __future__ import annotations

import os
import pkgutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from multiprocessing.connection import Connection, Pipe
from typing import Any, Self

from ...errors import genuine, suppress

_START = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(int(sys.argv[1]))"
# Engines at their best: glibc keeps large blocks, so that a fresh output costs no page faults.
_ENVIRONMENT = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**34)}
_PATIENCE_SECONDS = 600.0
_GLANCE_SECONDS = 0.025  # several ticks of the scheduler, which counts other threads' time no more often
_MOST_GLANCES = 80
_MESSAGE_LENGTH = 400


class Failure(Exception):
    """Why an engine is out, in one line."""


class Remote:
    """An instance of the class that `maker` names, as "module:Class". Leaving the `with` block ends its process."""

    def __init__(self, maker: str, *arguments: object) -> None:
        self._making = maker, arguments

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._log = stack.enter_context(tempfile.TemporaryFile())
            self._pipe, theirs = Pipe()
            stack.enter_context(self._pipe)
            with theirs:
                self._process = subprocess.Popen(
                    [sys.executable, "-c", _START, str(theirs.fileno()), *map(os.fspath, sys.path)],
                    stdin=subprocess.DEVNULL,
                    stdout=self._log,
                    stderr=self._log,
                    env=_ENVIRONMENT | dict(os.environ),
                    pass_fds=[theirs.fileno()],
                )
            stack.callback(self._end)
            self._exchange(self._making, _PATIENCE_SECONDS)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def ask(self, method: str, *arguments: object, patience: float = _PATIENCE_SECONDS) -> Any:
        """Returns once the process has answered and its threads are asleep."""
        return self._exchange((method, arguments), patience)

    def _exchange(self, request: object, patience: float) -> Any:
        try:
            self._pipe.send(request)
            if not self._pipe.poll(patience):
                self._end()
                raise Failure(f"it gave no answer in {patience:g} s")
            answer = self._pipe.recv()
        except genuine(EOFError, OSError):
            raise Failure(self._last_words()) from None
        if isinstance(answer, Failure):
            raise answer
        return answer

    def _end(self) -> None:
        self._process.kill()
        self._process.wait()

    def _last_words(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        self._end()
        status = self._process.returncode
        ending = f"crashed ({signal.strsignal(-status)})" if status < 0 else f"ended with status {status}"
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        return _one_line(": ".join([f"its process {ending}", *lines[-1:]]))


def serve(descriptor: int) -> None:
    pipe, instance = Connection(descriptor), None
    with suppress(EOFError):
        while True:
            name, arguments = pipe.recv()
            answer = None
            try:
                if instance is None:
                    instance = pkgutil.resolve_name(name)(*arguments)
                else:
                    answer = getattr(instance, name)(*arguments)
            except Exception as error:
                answer = Failure(_one_line(str(error) or repr(error)))
            settle()
            pipe.send(answer)


def settle() -> None:
    """Waits until this process's threads have stopped spinning, or for two seconds if they never do."""
    for _ in range(_MOST_GLANCES):
        used = time.process_time()
        time.sleep(_GLANCE_SECONDS)
        if time.process_time() - used < _GLANCE_SECONDS / 20:
            return


def _one_line(text: str) -> str:
    """Without its middle, if it is long: some engines give the cause first, and others last."""
    line, half = " ".join(text.split()), _MESSAGE_LENGTH // 2
    return line if len(line) <= _MESSAGE_LENGTH else f"{line[:half]} ... {line[-half:]}"
