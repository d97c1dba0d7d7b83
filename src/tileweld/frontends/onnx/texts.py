"""Patterns, tokens and hashes for the fallback's ops on strings, as ONNX Runtime has them."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Iterator, Sequence

Span = tuple[int, int]
_FLAGS = re.compile(r"^(\(\?[a-zA-Z]+\))*")
_ONE_CHARACTER = re.compile(r"\\.|\[\^?\]?(?:\\.|[^]\\])*\]|\(\?[a-zA-Z]*[:)]", re.DOTALL)  # or none, as flags are
_WORD = 2**32 - 1


def regex(pattern: str) -> re.Pattern[str]:
    """ONNX's patterns are RE2's, whose classes such as \\w hold only ASCII."""
    folds = not pattern.isascii() and re.search(r"\(\?[a-z]*i", pattern)
    if re.search(r"\[:\^?[a-z]+:\]|\{,\d*\}", pattern) or (folds and re.search(r"\\[bdsw]", pattern, re.I)):
        raise ValueError(f"Python would read the pattern {pattern!r} in another way than RE2")
    return re.compile(pattern, 0 if folds else re.ASCII)


def _longest(pattern: str) -> Callable[[str, int], Span | None]:
    """Finds the longest of the leftmost matches from a position on, where Python would take the first that it tries."""
    plain, bare = regex(pattern), _ONE_CHARACTER.sub("", pattern)
    is_greedy = "|" not in bare and len(re.findall(r"[*+?{]", bare)) < 2
    # One more character after the match lets \b and $ see that the text goes on.
    followed = regex(_FLAGS.sub(r"\g<0>(?:", pattern, count=1) + ")(?s:.)")

    def search(text: str, position: int) -> Span | None:
        if not (found := plain.search(text, position)):
            return None
        start, least = found.span()
        if is_greedy:
            return start, least
        if plain.fullmatch(text, start):
            return start, len(text)
        return start, next(
            (n for n in range(len(text) - 1, least, -1) if followed.fullmatch(text, start, n + 1)), least
        )

    return search


def tokeniser(pattern: str | None, separators: Sequence[str] | None, least: int | None) -> Callable[[str], list[str]]:
    """Tokens match the pattern, or else lie between the separators. They have at least so many characters."""
    if bool(pattern) == bool(separators) or not least or least < 1:
        raise ValueError("it needs either tokenexp or separators, and a positive mincharnum")
    if pattern == "." or separators == [""]:
        return list
    searches = list(map(_longest, [pattern] if pattern else separators or ()))

    def matches(text: str) -> Iterator[str]:
        position = 0
        while position < len(text) and (span := searches[0](text, position)):
            is_token = span[1] - span[0] >= least
            position = span[1] if is_token else span[0] + 1
            if is_token:
                yield text[slice(*span)]

    def between(search: Callable[[str, int], Span | None], text: str) -> Iterator[str]:
        position = 0
        while position <= len(text):
            start, end = search(text, position) or (len(text), len(text))
            if start - position >= least:
                yield text[position:start]
            position = max(end, start + 1)

    def tokens(text: str) -> list[str]:
        if pattern:
            return list(matches(text))
        parts = [text]
        for search in searches:
            parts = [token for part in parts for token in between(search, part)]
        return parts

    return tokens


def murmur_hash(key: bytes, seed: int) -> int:
    """MurmurHash3, in its form of 32 bits."""

    def rotated(word: int, bits: int) -> int:
        return (word << bits | word >> 32 - bits) & _WORD

    def scrambled(word: int) -> int:
        return rotated(word * 0xCC9E2D51 & _WORD, 15) * 0x1B873593 & _WORD

    state, whole = seed & _WORD, len(key) // 4 * 4
    for (word,) in struct.iter_unpack("<I", key[:whole]):
        state = rotated(state ^ scrambled(word), 13) * 5 + 0xE6546B64 & _WORD
    state ^= scrambled(int.from_bytes(key[whole:], "little")) ^ len(key)
    for shift, factor in (16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1):
        state = (state ^ state >> shift) * factor & _WORD
    return state
