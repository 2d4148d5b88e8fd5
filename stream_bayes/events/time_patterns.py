"""Texts grouped by pattern: what is left when every digit is written as 0.

A column of times has few patterns. Each is parsed once, and its digits are read as arrays.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

Ints = NDArray[np.int64]

_END = "\n"
_ZEROED = bytes.maketrans(b"123456789", b"000000000")
_LONGEST = 128


class TimePattern(NamedTuple):
    text: str
    """A character per byte, so that a position in it is a column of `chars`."""
    rows: slice | Ints
    chars: NDArray[np.uint8]

    def number(self, start: int, end: int) -> Ints:
        """What the digits in these columns spell, and 0 for no columns."""
        number = np.zeros(len(self.chars), dtype=np.int64)
        for column in range(start, end):
            number *= 10
            number += self.chars[:, column] & 15
        return number


def patterns_of(text: pl.Series) -> Iterator[TimePattern]:
    """Texts that are null, empty or too long to be a time are left out."""
    text = text.fill_null("") if text.has_nulls() else text
    joined = f"{text.str.join(_END).item()}{_END}".encode()
    zeroed = joined.translate(_ZEROED)
    chars = np.frombuffer(joined, dtype=np.uint8)
    first = zeroed[: zeroed.index(ord(_END)) + 1]
    if len(first) * len(text) == len(zeroed) and zeroed == first * len(text):
        if 1 < len(first) <= _LONGEST + 1:
            yield TimePattern(
                first[:-1].decode("latin-1"), slice(None), chars.reshape(len(text), -1)
            )
        return
    ends = np.flatnonzero(chars == ord(_END))
    if len(ends) > len(text):
        yield from patterns_of(text.str.replace_all(_END, " ", literal=True))
        return
    widths = np.diff(ends, prepend=-1) - 1
    for width in (np.flatnonzero(np.bincount(widths[widths <= _LONGEST])[1:]) + 1).tolist():
        rows = np.flatnonzero(widths == width)
        starts = ends[rows] - width
        patterns = _windows(zeroed, width)[starts]
        for same in _equal_runs(patterns):
            texts = _windows(joined, width)[starts[same]].view(np.uint8).reshape(-1, width)
            yield TimePattern(patterns[same[:1]].tobytes().decode("latin-1"), rows[same], texts)


def _windows(chars: bytes, width: int) -> NDArray[np.bytes_]:
    """The run of this many bytes that starts at each position, without a copy."""
    return np.ndarray((len(chars) - width + 1,), f"S{width}", chars, strides=(1,))


def _equal_runs(patterns: NDArray[np.bytes_]) -> Iterator[Ints]:
    """The positions of each distinct pattern. Most are like the first, and need no sorting."""
    like_first = patterns == patterns[:1]
    yield np.flatnonzero(like_first)
    if len(others := np.flatnonzero(~like_first)):
        others = others[np.argsort(patterns[others])]
        changes = patterns[others[1:]] != patterns[others[:-1]]
        yield from np.split(others, np.flatnonzero(changes) + 1)
