"""Exports a PyTorch model to ONNX once, for the examples whose models are not published in that form."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from pathlib import Path

import platformdirs


def exported(name: str, export: Callable[[Path], None]) -> Path:
    """The path of the ONNX file. If it is not there yet, `export` is called to write it."""
    path = platformdirs.user_cache_path("tileweld-examples", ensure_exists=True) / f"{name}.onnx"
    if not path.exists():
        print(f"Exporting to {path}. This is done once.", flush=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:  # so that an interruption leaves no half file
            export(Path(folder, path.name))
            Path(folder, path.name).replace(path)
    return path
