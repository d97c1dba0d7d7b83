"""Reads inputs from .npy and .npz files or pipes, and writes outputs to such a file."""

from __future__ import annotations

import io
import os
import warnings
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import IO, Any, BinaryIO, cast

import numpy as np
from numpy.lib.format import MAGIC_PREFIX, read_array
from numpy.typing import NDArray

from ..errors import TileweldError, genuine
from ..ir.program import TensorInfo
from ..targets.feeds import names_text, unknown_name


class InputArgument(str):
    """One value of --input. It keeps what a pipe gave, which can be read only once."""

    piped: bytes | None = None


def read_inputs(arguments: Sequence[InputArgument], inputs: Sequence[TensorInfo]) -> dict[str, NDArray[Any]]:
    """Each argument is NAME=FILE, or an archive of inputs by name, or just FILE if the model has one input."""
    feeds = {}
    for argument in arguments:
        # Names and paths may both hold "=", so the model's names decide where to split.
        named = [info for info in inputs if argument.startswith(f"{info.name}=")]
        info = max(named, key=lambda info: len(info.name), default=None)
        if not info and "=" in argument and not os.path.exists(argument):
            raise TileweldError(unknown_name(argument.partition("=")[0], [info.name for info in inputs], "input"))
        # A shell leaves the ~ of NAME=~/FILE alone.
        path = os.path.expanduser(argument[len(info.name) + 1 :] if info else argument)
        for each, array in _read(argument, path, [info] if info else inputs, is_named=bool(info)):
            if each.name in feeds:
                raise TileweldError(f"input {each.name!r} is given twice")
            feeds[each.name] = _as_declared(array, each)
    return feeds


def _read(
    argument: InputArgument, path: str, inputs: Sequence[TensorInfo], is_named: bool
) -> list[tuple[TensorInfo, NDArray[Any]]]:
    cannot = f"cannot read {f'input {inputs[0].name!r}' if len(inputs) == 1 else 'inputs'} from {path}"
    try:
        with _opened(argument, path) as file:
            start = file.read(6)
            file.seek(0)
            if start.startswith(b"PK"):
                with zipfile.ZipFile(file) as archive:
                    members = _members(archive.namelist(), inputs, is_named, cannot)
                    return [(info, read_array(archive.open(name), allow_pickle=False)) for info, name in members]
            if start != MAGIC_PREFIX:
                what = "not a .npy file, nor a .npz file" if start else "empty"
                raise TileweldError(f"{cannot}: it is {what}; write one with numpy.save or numpy.savez")
            if len(inputs) != 1:
                raise TileweldError(f"--input takes NAME=FILE.npy, or a .npz file of inputs by name, not {path!r}")
            return [(inputs[0], read_array(file, allow_pickle=False))]
    except genuine(OSError) as error:
        raise TileweldError(f"{cannot}: {error.strerror or error}") from error
    except TileweldError:
        raise
    except genuine(Exception) as error:  # NumPy's parser of headers lets several types out
        raise TileweldError(f"{cannot}: it is damaged, too large or holds Python objects ({error})") from error


def _opened(argument: InputArgument, path: str) -> BinaryIO:
    if argument.piped is None:
        if path != "-" and os.path.isfile(path):
            return open(path, "rb")
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            start = file.read(6)  # a device may never end
            argument.piped = start + file.read() if start.startswith((MAGIC_PREFIX, b"PK")) else start
    return io.BytesIO(argument.piped)


def _members(
    files: Sequence[str], inputs: Sequence[TensorInfo], is_named: bool, cannot: str
) -> list[tuple[TensorInfo, str]]:
    """An archive's only array serves the only input, whatever its name."""
    if len(files) == len(inputs) == 1:
        return [(inputs[0], files[0])]
    by_name = {file.removesuffix(".npy"): file for file in files}
    found = [(info, by_name.pop(info.name)) for info in inputs if info.name in by_name]
    if not found:
        held, wanted = names_text(list(by_name)) or "nothing", names_text([info.name for info in inputs])
        raise TileweldError(f"{cannot}: it holds {held}; name its arrays after {wanted}")
    if by_name and not is_named:
        warnings.warn(f"the model has no input for the archive's {names_text(list(by_name))}", stacklevel=1)
    return found


def _as_declared(array: NDArray[Any], info: TensorInfo) -> NDArray[Any]:
    # The format has no name for bfloat16, and stores it as raw pairs of bytes.
    raw = array.dtype.kind == info.dtype.kind == "V" and array.dtype.itemsize == info.dtype.itemsize
    return array.view(info.dtype) if raw and not array.dtype.names else array


def arrays_of(name: str, value: Any) -> Iterator[tuple[str, NDArray[Any]]]:
    """An output as arrays. A classifier's maps are a matrix and its columns' keys, and a sequence is numbered."""
    if isinstance(value, dict):
        yield from ((name, np.array(list(value.values()))), (f"{name}/keys", np.array(list(value))))
    elif not isinstance(value, list):
        yield from [] if value is None else [(name, value)]
    elif value and all(isinstance(row, dict) and row.keys() == value[0].keys() for row in value):
        yield name, np.array([[row[key] for key in value[0]] for row in value], np.float32)
        yield f"{name}/keys", np.array(list(value[0]))
    else:
        for number, each in enumerate(value):
            yield from arrays_of(f"{name}/{number}", each)


def write_outputs(file: BinaryIO, outputs: Mapping[str, NDArray[Any]]) -> None:
    # numpy.savez takes names as keywords, and so cannot save an output called "file".
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in outputs.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                write_array(member, array)


def write_array(file: IO[bytes], array: NDArray[Any]) -> None:
    # Given a real file, NumPy would write past it, and so fail on a pipe and hide the cause of any error.
    stream = cast("IO[bytes]", SimpleNamespace(write=file.write))
    np.lib.format.write_array(stream, array.astype(str) if array.dtype.hasobject else array, allow_pickle=False)
