"""Chunks of whole records, which every format is cut into."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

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
    """Given their offsets in the partition."""

    def texts(self, records: slice) -> list[bytes]:
        return sliced(self.text, self.starts[records], self.ends[records])


class Stretch(NamedTuple):
    """The records of one read, in any format. What is only passed over is never parsed."""

    texts: Callable[[slice], list[bytes]]
    records: Callable[[], Records]


def as_array(text: bytes) -> NDArray[np.uint8]:
    return np.frombuffer(text, np.uint8)


def first_lines(text: bytes, final: bool, most: int) -> tuple[bytes, Offsets]:
    """Up to `most` whole lines, and where their newlines are. With `final`, the end ends one."""
    breaks = places_in(as_array(text), lambda some: some == _NEWLINE, most)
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


def utf8(text: bytes, encoding: str) -> str:
    try:
        return text.decode()
    except UnicodeDecodeError:
        raise wrong_encoding(encoding) from None


def wrong_encoding(encoding: str) -> InputError:
    """It quotes none of the text, since a source's error reaches the page and the logs."""
    way_out = "Name its encoding, as in --encoding cp1252 or --encoding utf-16."
    return InputError(f"it is not {encoding} text. {way_out}")
