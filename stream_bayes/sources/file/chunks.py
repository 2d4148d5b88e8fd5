"""Chunks of whole records, and the interfaces that cut every format into them."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from stream_bayes.events.lines import places_in
from stream_bayes.events.records import Records

Offsets = NDArray[np.int64]

CHUNK_BYTES = 2**24
MOST_RECORDS = 500_000
"""In one chunk. A record costs memory however short it is."""
_NEWLINE, _SPACE = b"\n "


class Chunk(NamedTuple):
    """A stretch of text that ends where a record ends."""

    text: bytes
    starts: Offsets
    ends: Offsets
    """Record i is `text[starts[i]:ends[i]]`."""
    records: Callable[[Offsets], Records]
    """Given their offsets in the partition. It is not called for text that is only passed over."""


class Splitter(Protocol):
    """Finds the records in one format's text."""

    def split(self, text: bytes, final: bool) -> Chunk:
        """The whole records at the start of `text`. With `final`, its end also ends a record."""

    def is_record(self, line: bytes) -> bool:
        """Whether a line, by itself, is one readable record."""

    def check_end(self) -> None:
        """Raise InputError if the text must not end here."""


class Reader(Protocol):
    """Goes through a file once, from its start."""

    position: int
    """Bytes of text, or rows of a table."""

    def read(self, final: bool, stop: int | None = None) -> tuple[Chunk, Offsets] | None:
        """The next records and their offsets, up to `stop`. With `final`, no more will come."""

    @property
    def ended(self) -> bool:
        """Whether nothing is left of the file as it is now."""

    def left(self, size: int) -> int:
        """About how many of the file's bytes have not been handed over."""


def as_array(text: bytes) -> NDArray[np.uint8]:
    return np.frombuffer(text, np.uint8)


def line_spans(text: bytes, breaks: Offsets | None = None) -> tuple[Offsets, Offsets]:
    """Where the lines that aren't blank start and end. `breaks` are the newlines that count."""
    codes = as_array(text)
    ends = places_in(codes, lambda some: some == _NEWLINE) if breaks is None else breaks
    ends = np.append(ends, len(text))
    starts = np.append(0, ends[:-1] + 1)
    filled = starts < ends
    starts, ends = starts[filled], ends[filled]
    suspects = np.flatnonzero(codes[starts] <= _SPACE)
    suspects = suspects[codes[ends[suspects] - 1] <= _SPACE]
    blank = [line for line in suspects.tolist() if text[starts[line] : ends[line]].isspace()]
    return np.delete(starts, blank), np.delete(ends, blank)


def sliced(text: bytes, starts: Offsets, ends: Offsets) -> list[bytes]:
    return [text[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]
