"""Storage layouts: the order in which a tensor's logical axes lie in memory."""

from __future__ import annotations

from enum import Enum


class Layout(Enum):
    PLAIN = "plain"  # the logical order: batch, channels, space; for a filter outputs, inputs, space
    CHANNELS_LAST = "channels last"  # batch, space, channels
    OUTPUTS_LAST = "outputs last"  # of a filter: space, inputs, outputs

    def __str__(self) -> str:
        return self.value

    def order(self, rank: int) -> tuple[int, ...]:
        """The logical axis at each position in storage."""
        space = range(2, rank)
        if self is Layout.PLAIN:
            return tuple(range(rank))
        return (0, *space, 1) if self is Layout.CHANNELS_LAST else (*space, 1, 0)
