"""Exports a model as C, builds it, and runs its example, as a user would."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from programs import require

from tileweld.cli.main import main

STRICT = "-Wall -Wextra -Werror"


def command(model, folder, *flags):
    """The exit status of an export to `folder / "export"`."""
    path = folder / "model.onnx"
    path.write_bytes(model.SerializeToString())
    return main(["export", str(path), "--target", "c", "-o", str(folder / "export"), *map(str, flags)])


def succeed(*words, cwd=None):
    result = subprocess.run(list(map(str, words)), cwd=cwd, capture_output=True, text=True, errors="replace")
    assert (result.returncode, result.stderr) == (0, ""), result.stderr[-3000:]
    return result.stdout


@dataclass
class Export:
    folder: Path

    @staticmethod
    def of(model, folder, *flags):
        assert command(model, folder, *flags) == 0
        return Export(folder / "export")

    def make(self, *words, cc="gcc", flags=""):
        succeed(require("make"), "-j2", f"CC={require(cc)}", f"CFLAGS={STRICT} {flags}", *words, cwd=self.folder)
        return self

    def example(self, feeds, *flags, under=()):
        for number, array in enumerate(feeds.values()):
            np.save(self.folder / f"given{number}.npy", array)
        given = (f"{name}=given{number}.npy" for number, name in enumerate(feeds))
        words = [*under, "build/example", *map(str, flags), *given]
        return subprocess.run(words, cwd=self.folder, capture_output=True, text=True, errors="replace")

    def run(self, feeds, *flags):
        result = self.example(feeds, "-o", "results", *flags)
        assert (result.returncode, result.stderr) == (0, "")
        count = sum(line.startswith("output ") for line in result.stdout.splitlines())
        return [np.load(self.folder / f"results/output{number}.npy") for number in range(count)]

    def error(self, feeds, *flags, under=()):
        result = self.example(feeds, *flags, under=under)
        assert result.returncode == 1, result.stderr
        return result.stderr
