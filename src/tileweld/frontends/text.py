"""Decodes the user's text for the frontends that read text formats."""

from __future__ import annotations

import codecs

from ..errors import TileweldError


class BadText(TileweldError, TypeError):
    """A graph's text, or a value given to the graph builder, is wrong. Huawei's API raises TypeError for these."""


def encoding_of(data: bytes) -> str:
    """UTF-16 with a byte order mark is what PowerShell saves."""
    return "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8"


def decode(text: object, subject: str) -> str:
    if isinstance(text, bytes | bytearray | memoryview):
        data = bytes(text)
        encoding = encoding_of(data)
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            raise BadText(f"{subject}, line {line}: the text is not {encoding.upper()}. Save it as UTF-8.") from None
    if not isinstance(text, str):
        raise BadText(f"{subject} must be a str or bytes, not a {type(text).__name__}.")
    return text.removeprefix("\ufeff")
