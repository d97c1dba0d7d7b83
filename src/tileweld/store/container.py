"""The bytes of a .twm file: a header, blobs, an index and a trailer. Every byte is under a checksum.

Blobs are copied out and never mapped, so nothing that later happens to the file can reach a loaded model.
"""

from __future__ import annotations

import json
import os
import struct
import weakref
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_digest

from ..errors import TileweldError, genuine
from ..ir.recipes import PIECE_BYTES, WORTH_A_RECIPE
from ..system.array_files import MOST_THREADS
from ..system.machine import usable_cores

MAGIC = b"\x89TWM\r\n\x1a\n"
VERSION = 1

Part: TypeAlias = Sequence[int]  # some bytes, as the numbers of the blobs that they are cut into

_HEADER = struct.Struct("<8sI")  # the magic and the version
_TRAILER = struct.Struct("<Q16s8s")  # the index's length, the checksum of header and index, and the magic
_WORTH_A_THREAD = 8 << 20


class Writer:
    """Writes straight through, with one blob in memory at a time."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._header = file, _HEADER.pack(MAGIC, VERSION)
        self.numbers: dict[str, int] = {}  # of the blobs, by checksum
        self._lengths: list[int] = []
        file.write(self._header)

    def add(self, blobs: Iterable[bytes | bytearray]) -> Part:
        return [self.numbers[self.add_blob(blob)] for blob in blobs]

    def add_blob(self, blob: bytes | bytearray) -> str:
        """Unless the file has it already. Returns its checksum."""
        if (checksum := xxh3_128_digest(blob).hex()) not in self.numbers:
            self.numbers[checksum] = len(self.numbers)
            self._lengths.append(len(blob))
            self._file.write(blob)
        return checksum

    def finish(self, index: dict[str, Any]) -> None:
        blobs = list(zip(self._lengths, self.numbers, strict=True))
        text = json.dumps(index | {"blobs": blobs}, separators=(",", ":")).encode()
        self._file.write(text + _TRAILER.pack(len(text), xxh3_128_digest(self._header + text), MAGIC))


def cuts(file: BinaryIO, tensors: Iterable[Sequence[int]] = ()) -> list[tuple[int, int]]:
    """The offsets and lengths of a file's blobs. Each of these tensors is cut into the pieces that recipes name."""
    size = file.seek(0, os.SEEK_END)
    edges = {min(edge, size) for start, n in tensors if n >= WORTH_A_RECIPE for edge in (start, start + n)}
    runs = pairwise(sorted({0, size, *edges}))
    return [(n, min(PIECE_BYTES, end - n)) for start, end in runs for n in range(start, end, PIECE_BYTES)]


def cut(file: BinaryIO) -> Iterator[bytes]:
    file.seek(0)
    return iter(partial(file.read, PIECE_BYTES), b"")


class Container:
    """An open file, or its bytes. It checks all that it hands out, each time."""

    def __init__(self, content: Path | bytes | memoryview | NDArray[np.uint8], name: str) -> None:
        self.name, self._bytes = name, None
        self._opened = False  # whether the whole file has been seen to be sound
        if isinstance(content, Path):
            # Kept open, so that the model outlives the file's deletion or replacement.
            with self._reading():
                self._descriptor = os.open(content, os.O_RDONLY)
                weakref.finalize(self, os.close, self._descriptor)
                self._size = os.fstat(self._descriptor).st_size
        else:
            self._bytes = np.frombuffer(content, np.uint8)
            self._size = self._bytes.size
        self.checksum, self.index, end = self._read_index()
        with self.understanding():
            self._blobs = [(int(length), bytes.fromhex(checksum)) for length, checksum in self.index["blobs"]]
        self._offsets = list(accumulate((length for length, _ in self._blobs), initial=_HEADER.size))
        if self._offsets[-1] != end:
            raise self.damaged("its parts do not add up to its length")
        self._unchecked = set(range(len(self._blobs)))

    def _read_index(self) -> tuple[bytes, dict[str, Any], int]:
        """Its checksum, its content and its offset."""
        header = self._read(0, min(_HEADER.size, self._size))
        if not MAGIC.startswith(header[: len(MAGIC)]):
            raise TileweldError(
                f"{self.name} is not a .twm file, or its start is damaged; `tileweld compile` makes one from a model"
            )
        if self._size < _HEADER.size + _TRAILER.size:
            raise self.damaged("it is truncated")
        if (version := _HEADER.unpack(header)[1]) > VERSION:
            raise TileweldError(
                f"{self.name} has format version {version}, and this tileweld reads none above {VERSION}; "
                "upgrade tileweld. If no newer release saved the file, it is damaged"
            )
        length, checksum, magic = _TRAILER.unpack(self._read(self._size - _TRAILER.size, _TRAILER.size))
        start = self._size - _TRAILER.size - length
        if magic != MAGIC or start < _HEADER.size:
            raise self.damaged("it is truncated, or its end is altered")
        text = self._read(start, length)
        if xxh3_128_digest(header + text) != checksum:
            raise self.damaged("its index fails its checksum")
        with self.understanding():
            return checksum, json.loads(text), start

    def damaged(self, cause: str) -> TileweldError:
        if self._opened:
            return TileweldError(f"{self.name} has changed since it was loaded; load it again")
        return TileweldError(f"{self.name} is damaged: {cause}; copy or save it again")

    @contextmanager
    def understanding(self) -> Iterator[None]:
        """Around code that takes the index apart, which another program may have written."""
        try:
            yield
        except genuine(LookupError, TypeError, ValueError, AttributeError) as error:
            raise TileweldError(f"{self.name} does not follow the .twm format ({error!r}); save it again") from error

    def size(self, part: Part) -> int:
        return sum(self._blobs[number][0] for number in part)

    def checksums(self, part: Part) -> bytes:
        return b"".join(self._blobs[number][1] for number in part)

    def numbers(self, part: Part) -> dict[str, int]:
        """By checksum."""
        return {self._blobs[number][1].hex(): number for number in part}

    def blobs(self, part: Part) -> Iterator[bytearray]:
        return (self.read([number]) for number in part)

    def read(self, part: Part) -> bytearray:
        data = bytearray(self.size(part))
        self.read_into(part, memoryview(data))
        return data

    def read_into(self, part: Part, memory: memoryview) -> None:
        for number in part:
            (length, checksum), offset = self._blobs[number], self._offsets[number]
            place, memory = memory[:length], memory[length:]
            self._read_at(offset, place)
            if xxh3_128_digest(place) != checksum:
                raise self.damaged(f"the {length:,} bytes from offset {offset:,} fail their checksum")
            self._unchecked.discard(number)

    def check(self, threads: int | None) -> None:
        """Reads whatever has not been read yet, so that damage anywhere is found when the file is opened."""

        def work(share: Part) -> None:
            spare = np.empty(max((self._blobs[number][0] for number in share), default=0), np.uint8).data
            for number in share:
                self.read_into([number], spare)

        numbers = sorted(self._unchecked)
        if (count := min(threads or usable_cores(), MOST_THREADS, self.size(numbers) // _WORTH_A_THREAD)) <= 1:
            work(numbers)
        else:
            with ThreadPoolExecutor(count) as pool:
                list(pool.map(work, (numbers[start::count] for start in range(count))))
        self._opened = True

    def whole(self) -> NDArray[np.uint8]:
        """An array, which pickle's protocol 5 passes without a copy."""
        if self._bytes is not None:
            return self._bytes
        content = np.empty(self._size, np.uint8)
        self._read_at(0, content.data)
        copy = Container(content, self.name)
        if copy.checksum != self.checksum:
            raise self.damaged("it has been overwritten")
        copy.check(None)
        return content

    def _read(self, offset: int, length: int) -> bytes:
        data = bytearray(length)
        self._read_at(offset, memoryview(data))
        return bytes(data)

    def _read_at(self, offset: int, memory: memoryview) -> None:
        if self._bytes is not None:
            np.frombuffer(memory, np.uint8)[:] = self._bytes[offset : offset + len(memory)]  # NumPy releases the GIL
            return
        with self._reading():
            while len(memory):
                if not (count := os.preadv(self._descriptor, [memory], offset)):
                    raise self.damaged("it is truncated")
                memory, offset = memory[count:], offset + count

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except genuine(OSError, ValueError) as error:
            raise TileweldError(f"cannot read {self.name}: {getattr(error, 'strerror', None) or error}") from error
