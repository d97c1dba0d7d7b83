"""Takes the weights out of a serialised model before protobuf sees it.

Through protobuf each weight is copied three times: from the file, into the message, and out of it again.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import BinaryIO

# The key of an entry in a tensor's `external_data`, whose value is the position of its raw data among the weights.
TAKEN = "taken by tileweld"

# For each kind of message that may hold a tensor, the kinds of those fields, by their numbers in onnx.proto.
_HOLDERS = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
    "tensor": {},
}
_RAW_DATA, _EXTERNAL_DATA = 9, 13
_LISTED_FLOATS = {4, 10}  # of a tensor; packed, they lie as raw data would
_LISTS = {7, 8, 9}  # an attribute's floats, integers and strings, which have a key for each element
_WORTH_TAKING = 2048  # bytes of a message
_DEEPEST = 128  # protobuf refuses less than this
_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


class Malformed(Exception):
    """The bytes are not a protobuf message."""


def split_weights(file: BinaryIO, size: int, take: Callable[[int], bytes] | None = None) -> tuple[bytes, list[bytes]]:
    """The model without the raw data of its large tensors, wherever they are, and that data, as `take` reads it.

    `take` also gets the floats that a tensor lists.
    """
    weights: list[bytes] = []

    def varint() -> int:
        value = 0
        for shift in range(0, 70, 7):
            if not (byte := file.read(1)):
                break
            value |= (byte[0] & 0x7F) << shift
            if byte[0] < 0x80:
                return value
        raise Malformed

    def message(end: int, holder: str, depth: int) -> bytes:
        pieces = []
        while file.tell() < end:
            key = varint()
            number, kind = divmod(key, 8)
            if holder == "attribute" and number in _LISTS and file.tell() <= end:  # a forest's are millions long
                pieces += [_encoded(key), file.read(end - file.tell())]
                break
            if kind == _VARINT:
                pieces += [_encoded(key), _encoded(varint())]
                continue
            length = varint() if kind == _DELIMITED else _FIXED_BYTES.get(kind)
            if length is None or number == 0 or file.tell() + length > end:
                raise Malformed
            if kind != _DELIMITED:
                pieces += [_encoded(key), file.read(length)]
            elif holder == "tensor" and (number == _RAW_DATA or (take and number in _LISTED_FLOATS)):
                pieces += _field(
                    _EXTERNAL_DATA, b"".join([*_field(1, TAKEN.encode()), *_field(2, b"%d" % len(weights))])
                )
                weights.append((take or file.read)(length))
            elif number in _HOLDERS[holder] and length >= _WORTH_TAKING and depth < _DEEPEST:
                pieces += _field(number, message(file.tell() + length, _HOLDERS[holder][number], depth + 1))
            else:
                pieces += _field(number, file.read(length))
        if file.tell() != end:
            raise Malformed
        return b"".join(pieces)

    try:
        return message(size, "model", 0), list(weights)
    finally:
        weights.clear()  # `message` refers to itself, so what it sees lives until the next garbage collection


def _field(number: int, content: bytes) -> list[bytes]:
    return [_encoded(8 * number + _DELIMITED), _encoded(len(content)), content]


def _encoded(value: int) -> bytes:
    digits = []
    while value >= 0x80:
        digits.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*digits, value])
