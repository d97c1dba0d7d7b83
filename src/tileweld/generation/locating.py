"""Finds the file of a decoder and those that go with it: in a folder, on the hub, or by exporting its weights."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path, PurePosixPath
from typing import Any

from ..errors import TileweldError, genuine
from ..store.saved import is_saved
from ..system.text import megabytes_text
from ..targets.feeds import names_text
from .exporting import exported
from .extras import library
from .settings import NAMES, Files, read_files, table

# Optimum's and transformers.js's names. The unquantised files come first, since `precision` can shrink those.
_PREFERRED = "model", "decoder_model_merged", "decoder_with_past_model", "decoder_model"
_VARIANTS = "", "_fp32", "_fp16", "_q4", "_q4f16", "_int8", "_quantized"
_FOR_EXPORT = r"model(-\d+-of-\d+)?\.safetensors(\.index\.json)?|vocab\.(json|txt)|merges\.txt|.*\.model"
_LARGE_BYTES = 32 << 20
_HUB_NAME = re.compile(r"(\w[\w.-]*(?:/\w[\w.-]*)?)((?:/\w[^/]*)*)", re.ASCII)  # a repository, and a path in it


def locate(source: object, report: Callable[[str], None]) -> tuple[Path, Files]:
    if not isinstance(source, str | os.PathLike):
        raise TileweldError(f"a decoder comes from a folder, a file or a hub name, not a {type(source).__name__}")
    path = Path(os.fsdecode(source)).absolute()
    if not source or not os.path.exists(path):
        found = _HUB_NAME.fullmatch(source) if isinstance(source, str) else None
        # Whoever names a file, or a folder inside one that exists, has mistyped a path.
        if not found or is_saved(source) or found[1].endswith(".onnx") or os.path.isdir(found[1].split("/")[0]):
            raise TileweldError(f"there is no file or folder {os.fsdecode(source)!r}; check the path")
        path = _download(found[1], found[2].lstrip("/"), report)
    elif is_saved(path):
        return path, {}
    if not path.is_dir():
        return path, _files_of(path.parent)
    names = [x.relative_to(path).as_posix() for x in (*path.glob("*"), *path.glob("onnx/*"))]
    files = read_files(path)
    if name := _choose(names, files, str(path)):
        return path / name, _files_of((path / name).parent)
    folder = exported(path, files, report)
    return folder / "model.onnx", read_files(path, folder)


def _files_of(folder: Path) -> Files:
    """The hub's repositories keep their ONNX files in a folder, below the tokenizer."""
    return read_files(folder, folder.parent) if folder.name.startswith("onnx") else read_files(folder)


def _choose(names: Sequence[str], files: Files, where: str) -> str | None:
    """The ONNX file, or None if there are weights to export instead."""
    if table(files, "config.json").get("is_encoder_decoder"):
        raise TileweldError(f"{where} has an encoder too; a `Decoder` is for models that only continue text")
    onnx = sorted(name for name in names if name.endswith(".onnx"))
    near = [name for name in onnx if name.removeprefix("onnx/").count("/") == 0]
    usual = (f"{at}{stem}{variant}.onnx" for variant in _VARIANTS for stem in _PREFERRED for at in ("", "onnx/"))
    declared = table(files, "genai_config.json", "model", "decoder").get("filename")
    if found := next((name for name in (declared, *usual) if name in near), near[0] if len(near) == 1 else None):
        return str(found)
    if "config.json" in files and {"model.safetensors", "model.safetensors.index.json"} & set(names):
        return None
    if onnx:
        raise TileweldError(f"{where} has {names_text(onnx)}; name one of those, as in '{where}/{onnx[0]}'")
    raise TileweldError(
        f"{where} has no ONNX file, and no config.json with safetensors weights to export. Other formats are not read"
    )


def _bar(report: Callable[[str], None]) -> Any:
    """The hub's kind of progress bar, which draws nothing, and reports each tenth of a large download."""
    tenths = -1

    class Bar(import_module("huggingface_hub.utils").tqdm):  # type: ignore[misc]
        def __init__(self, *arguments: Any, **keywords: Any) -> None:
            super().__init__(*arguments, **keywords | {"file": io.StringIO(), "disable": False})

        def display(self, *arguments: Any, **keywords: Any) -> None:
            nonlocal tenths
            if (self.total or 0) >= _LARGE_BYTES and (now := int(10 * self.n / self.total)) > tenths:
                tenths = now
                report(f"downloading, {10 * tenths}% of {megabytes_text(self.total)}")

    return Bar


def _download(repository: str, inside: str, report: Callable[[str], None]) -> Path:
    """Only data, and only what is needed: no code, no pickles and no saved models."""
    hub = library("huggingface_hub", f"{repository!r} is no file or folder, and downloading it")
    report("asking the hub")
    wanted, bar = PurePosixPath(inside), _bar(report)
    folder = wanted.parent if inside.endswith(".onnx") else wanted
    prefix = f"{folder}/" if folder.name else ""

    def fetch(names: Sequence[str], revision: str | None = None) -> Path:
        exact = [re.sub(r"([*?[])", r"[\1]", name) for name in names]
        return Path(hub.snapshot_download(repository, revision=revision, allow_patterns=exact, tqdm_class=bar))

    try:
        root = fetch([str(at / name) for at in {folder, folder.parent} for name in NAMES])
        try:
            listed = hub.list_repo_files(repository, revision=root.name)
        except genuine(Exception):  # offline, where what was downloaded before may do
            listed = [x.relative_to(root).as_posix() for x in root.rglob("*")]
        names = [name.removeprefix(prefix) for name in listed if name.startswith(prefix)]
        where = f"{repository}/{prefix}".rstrip("/")
        if folder != wanted and wanted.name not in names:
            raise TileweldError(f"{where} has no file {wanted.name!r}; check its name")
        chosen = wanted.name if folder != wanted else _choose(names, read_files(root / folder), where)
        pattern = rf"{re.escape(chosen.removesuffix('.onnx'))}\.(onnx.*|data)" if chosen else _FOR_EXPORT
        fetch([prefix + name for name in names if re.fullmatch(pattern, name)], root.name)
    except genuine(TileweldError):
        raise
    except genuine(Exception) as error:  # the hub's client raises its own, and those of its HTTP library
        cause = str(error).strip().partition("\n")[0]
        raise TileweldError(
            f"{repository!r} is no file or folder, and the Hugging Face hub did not give it ({cause}). "
            "Check the name and the connection; a gated model needs `hf auth login`"
        ) from error
    return root / folder / (chosen or "")
