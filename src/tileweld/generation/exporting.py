"""Exports a folder of transformers' weights to ONNX, once, in a process of its own, and keeps the result."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from ..errors import TileweldError, suppress
from ..store.cache import Cache
from ..store.file_digests import file_digest
from ..system.digests import digest
from ..system.paths import is_file
from .extras import require
from .settings import Files, table

_SCRIPT = Path(__file__).with_name("torch_export.py")
_EDITION = "1"  # raise it when the script's earlier results are no longer good
_KEPT = "exports"  # in the cache's folder, but never evicted, since one takes minutes


def exported(weights: Path, files: Files, report: Callable[[str], None]) -> Path:
    """The folder that has its model.onnx, and a tokenizer.json if the weights come without one."""
    cache = Cache()
    parts = [file_digest(path, cache) for path in sorted(weights.glob("*.safetensors"))]
    key = digest("export", _EDITION, files["config.json"], *parts)
    if is_file((folder := cache.root / _KEPT / key) / "model.onnx"):
        return folder
    if table(files, "config.json").get("quantization_config"):
        raise TileweldError(f"the weights in {weights} are quantised; take the original model, with precision 'int4'")
    require("the model has no ONNX file, and exporting one", "export", "torch", "transformers", "onnxscript")
    with cache.turn(key), cache.scratch() as scratch:
        if not is_file((folder := scratch.parent / _KEPT / key) / "model.onnx"):
            report("exporting to ONNX, once")
            _run(weights, scratch, report)
            for path in scratch.iterdir():
                with open(path, "rb") as file:
                    os.fsync(file.fileno())
            folder.parent.mkdir(exist_ok=True)
            with suppress(OSError):  # another process was quicker
                scratch.rename(folder)
    return folder


def _run(weights: Path, scratch: Path, report: Callable[[str], None]) -> None:
    """Offline, so that no setting of the model can fetch code; and with -P, so that none is imported from a folder."""
    command = [sys.executable, "-P", str(_SCRIPT), str(weights), str(scratch)]
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    last = ""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, env=environment, text=True, errors="replace", **pipes) as process:  # type: ignore[call-overload]
        try:
            for line in filter(None, map(str.strip, process.stdout)):
                if line.startswith("stage: "):
                    report(f"exporting to ONNX, once: {line.removeprefix('stage: ')}")
                elif not last.startswith("error: "):
                    last = line
        except BaseException:
            process.kill()
            raise
    if process.returncode:
        cause = last.removeprefix("error: ") if process.returncode > 0 else "it was killed, perhaps for lack of memory"
        raise TileweldError(
            f"cannot export {weights}: {cause}. Export it with onnxruntime-genai's builder or Optimum, "
            "and pass that folder"
        )
