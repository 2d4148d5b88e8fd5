"""Many records in one text, so that none needs an object of its own."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_bayes.events.records import Mask

Places = NDArray[np.int64]
Test = Callable[[NDArray[Any]], Mask]

# So few that a test's intermediate arrays stay in the CPU's cache.
_BYTES_AT_ONCE = 2**18


@dataclass(frozen=True)
class Lines:
    """Record i is `text[starts[i]:ends[i]]`. Between two, there is only space with a newline."""

    text: bytes
    starts: Places
    ends: Places

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, row: int) -> bytes:
        return self.text[self.starts[row] : self.ends[row]]

    def __iter__(self) -> Iterator[bytes]:
        text, spans = self.text, zip(self.starts.tolist(), self.ends.tolist(), strict=True)
        return (text[start:end] for start, end in spans)

    def part(self, start: int, stop: int) -> "Lines":
        return Lines(self.text, self.starts[start:stop], self.ends[start:stop])


def lines_of(records: Lines | Iterable[bytes]) -> Lines:
    if isinstance(records, Lines):
        return records
    records = list(records)
    sizes = np.fromiter(map(len, records), np.int64, len(records))
    ends = np.cumsum(sizes + 1) - 1
    return Lines(b"\n".join(records), ends - sizes, ends)


def bits_of(codes: NDArray[Any], test: Test) -> NDArray[np.uint8]:
    """A bit for each code, in whole words. It is several times as quick to search as a mask."""
    step = _BYTES_AT_ONCE // codes.itemsize
    bits = np.zeros(len(codes) // 64 * 8 + 8, np.uint8)
    for at in range(0, len(codes), step):
        some = np.packbits(test(codes[at : at + step]))
        bits[at // 8 : at // 8 + len(some)] = some
    return bits


def places_in(codes: NDArray[Any], test: Test) -> Places:
    """What `np.flatnonzero(test(codes))` gives, where few codes pass."""
    bits = bits_of(codes, test)
    eighths = np.flatnonzero(bits != 0)
    found = np.flatnonzero(np.unpackbits(bits[eighths]).view(np.bool_))
    return np.asarray(eighths[found >> 3] * 8 + (found & 7))
