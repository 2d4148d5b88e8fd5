"""Chunks of whole records, and the interface that cuts every format into them."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from zlib_ng.zlib_ng import crc32

from stream_bayes.errors import InputError
from stream_bayes.events.records import Offsets, Records, places_in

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

    def texts(self, records: slice) -> list[bytes]:
        return sliced(self.text, self.starts[records], self.ends[records])

    def checksum(self, before: int) -> int:
        """Of the file up to its end, given that up to its start."""
        return crc32(self.text, before)


class Splitter(Protocol):
    """Finds the records in one format's text."""

    def split(self, text: bytes, final: bool, most: int) -> Chunk:
        """Up to `most` whole records from the start of `text`. With `final`, its end ends one."""

    def is_record(self, line: bytes) -> bool:
        """Whether a line, by itself, is one readable record."""


def as_array(text: bytes) -> NDArray[np.uint8]:
    return np.frombuffer(text, np.uint8)


def line_breaks(text: bytes, most: int | None = None) -> Offsets:
    return places_in(as_array(text), lambda some: some == _NEWLINE, most)


def first_lines(text: bytes, final: bool, most: int) -> tuple[bytes, Offsets]:
    """Up to `most` whole lines, and where their newlines are."""
    breaks = line_breaks(text, most)
    if final and len(breaks) < most:
        return text, breaks
    return text[: breaks[-1] + 1 if len(breaks) else 0], breaks


def line_spans(text: bytes, breaks: Offsets) -> tuple[Offsets, Offsets]:
    """Where the lines that aren't blank start and end. `breaks` are the newlines that count."""
    codes = as_array(text)
    ends = np.append(breaks, len(text))
    starts = np.append(0, ends[:-1] + 1)
    filled = starts < ends
    starts, ends = starts[filled], ends[filled]
    suspects = np.flatnonzero(codes[starts] <= _SPACE)
    suspects = suspects[codes[ends[suspects] - 1] <= _SPACE]
    blank = [line for line in suspects.tolist() if text[starts[line] : ends[line]].isspace()]
    return np.delete(starts, blank), np.delete(ends, blank)


def sliced(text: bytes, starts: Offsets, ends: Offsets) -> list[bytes]:
    return [text[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]


def wrong_encoding(encoding: str, error: UnicodeError | None = None) -> InputError:
    near = ""
    if isinstance(error, UnicodeDecodeError):
        around = error.object[max(error.start - 20, 0) : error.end + 10]
        near = f" near {repr(around).removeprefix('b')}"
    return InputError(
        f"it is not {encoding} text{near}. "
        "Name its encoding, as in --encoding cp1252 or --encoding utf-16."
    )
