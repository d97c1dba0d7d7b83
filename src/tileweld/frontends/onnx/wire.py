"""Takes the weights out of a serialised model before protobuf sees it.

Through protobuf each weight is copied three times: from the file, into the message, and out of it again.
"""

from __future__ import annotations

from typing import BinaryIO

_PATH = (7, 5, 9)  # the numbers of ModelProto.graph, GraphProto.initializer and TensorProto.raw_data
_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


class Malformed(Exception):
    """The bytes are not a protobuf message."""


def split_weights(file: BinaryIO, size: int) -> tuple[bytes, list[bytes | None]]:
    """The model without its initializers' raw data, and that data in the order of the initializers."""
    weights: list[bytes | None] = []

    def varint() -> int:
        value = 0
        for shift in range(0, 70, 7):
            if not (byte := file.read(1)):
                break
            value |= (byte[0] & 0x7F) << shift
            if byte[0] < 0x80:
                return value
        raise Malformed

    def message(end: int, path: tuple[int, ...]) -> bytes:
        pieces = []
        while file.tell() < end:
            key = varint()
            number, kind = divmod(key, 8)
            if kind == _VARINT:
                pieces += [_encoded(key), _encoded(varint())]
                continue
            length = varint() if kind == _DELIMITED else _FIXED_BYTES.get(kind)
            if length is None or number == 0 or file.tell() + length > end:
                raise Malformed
            if kind != _DELIMITED:
                pieces += [_encoded(key), file.read(length)]
            elif (number,) == path:
                weights[-1] = file.read(length)
            else:
                if (number, len(path)) == (path[0], 2):
                    weights.append(None)
                content = message(file.tell() + length, path[1:]) if number == path[0] else file.read(length)
                pieces += [_encoded(key), _encoded(len(content)), content]
        if file.tell() != end:
            raise Malformed
        return b"".join(pieces)

    return message(size, _PATH), weights


def _encoded(value: int) -> bytes:
    digits = []
    while value >= 0x80:
        digits.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*digits, value])
