"""Reads inputs from .npy files, and writes outputs to a .npy or a .npz file."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import IO, Any, BinaryIO, cast

import numpy as np
from numpy.typing import NDArray

from ..errors import TileweldError, genuine
from ..ir.program import TensorInfo
from ..targets.feeds import unknown_name


def read_inputs(arguments: Sequence[str], inputs: Sequence[TensorInfo]) -> dict[str, NDArray[Any]]:
    """Each argument is NAME=FILE, or just FILE if the model has one input."""
    feeds = {}
    for argument in arguments:
        # Names and paths may both hold "=", so the model's names decide where to split.
        named = [info for info in inputs if argument.startswith(f"{info.name}=")]
        if named:
            info = max(named, key=lambda info: len(info.name))
            path = argument[len(info.name) + 1 :]
        elif len(inputs) == 1 and ("=" not in argument or os.path.exists(argument)):
            info, path = inputs[0], argument
        elif "=" in argument:
            raise TileweldError(unknown_name(argument.partition("=")[0], [info.name for info in inputs], "input"))
        else:
            raise TileweldError(f"--input takes NAME=FILE.npy, not {argument!r}")
        if info.name in feeds:
            raise TileweldError(f"input {info.name!r} is given twice")
        feeds[info.name] = _read_array(os.path.expanduser(path), info)  # a shell leaves the ~ of NAME=~/FILE alone
    return feeds


def _read_array(path: str, info: TensorInfo) -> NDArray[Any]:
    cannot = f"cannot read input {info.name!r} from {path}"
    try:
        with open(path, "rb") as file:
            start = file.peek(6)[:6]
            if start != np.lib.format.MAGIC_PREFIX:
                what = "empty" if not start else "an archive" if start.startswith(b"PK") else "not a .npy file"
                raise TileweldError(f"{cannot}: it is {what}; write one array with numpy.save")
            array: NDArray[Any] = np.lib.format.read_array(file, allow_pickle=False)
    except genuine(OSError) as error:
        raise TileweldError(f"{cannot}: {error.strerror or error}") from error
    except TileweldError:
        raise
    except genuine(Exception) as error:  # NumPy's parser of headers lets several types out
        raise TileweldError(f"{cannot}: it is damaged, too large or holds Python objects ({error})") from error
    # The format has no name for bfloat16, and stores it as raw pairs of bytes.
    raw = array.dtype.kind == info.dtype.kind == "V" and array.dtype.itemsize == info.dtype.itemsize
    return array.view(info.dtype) if raw and not array.dtype.names else array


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
