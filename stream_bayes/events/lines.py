"""Many records in one text, so that none needs an object of its own."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stream_bayes.events.records import Mask

Places = NDArray[np.int64]
Test = Callable[[NDArray[np.uint8]], Mask]

# So few that a test's intermediate arrays stay in the CPU's cache.
_BYTES_AT_ONCE = 2**18
_PIECE_RECORDS, _PIECE_BYTES = 4_000, 2**21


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


def pieces_of(records: Lines | Sequence[bytes]) -> Iterator[Lines]:
    """At least one piece. Each is so small that it stays in the CPU's cache while it is read."""
    some = [len(records[row]) for row in range(0, len(records), len(records) // 100 + 1)]
    step = min(_PIECE_BYTES * len(some) // (sum(some) + 1) + 1, _PIECE_RECORDS)
    for at in range(0, len(records) or 1, step):
        if not isinstance(records, Lines):
            yield lines_of(records[at : at + step])
        elif len(records) <= step:
            yield records
        else:
            starts, ends = records.starts[at : at + step], records.ends[at : at + step]
            yield Lines(records.text[starts[0] : ends[-1]], starts - starts[0], ends - starts[0])


def lines_of(records: Lines | Iterable[bytes]) -> Lines:
    if isinstance(records, Lines):
        return records
    records = list(records)
    sizes = np.fromiter(map(len, records), np.int64, len(records))
    ends = np.cumsum(sizes + 1) - 1
    return Lines(b"\n".join(records), ends - sizes, ends)


def bits_of(codes: NDArray[np.uint8], test: Test) -> NDArray[np.uint8]:
    """A bit for each code, in whole words. It is several times as quick to search as a mask."""
    bits = np.zeros(len(codes) // 64 * 8 + 8, np.uint8)
    for at in range(0, len(codes), _BYTES_AT_ONCE):
        some = np.packbits(test(codes[at : at + _BYTES_AT_ONCE]))
        bits[at // 8 : at // 8 + len(some)] = some
    return bits


def places_in(codes: NDArray[np.uint8], test: Test, most: int | None = None) -> Places:
    """What `np.flatnonzero(test(codes))[:most]` gives, where few codes pass."""
    bits = bits_of(codes, test)
    eighths = np.flatnonzero(bits != 0)[:most]
    found = np.flatnonzero(np.unpackbits(bits[eighths]).view(np.bool_))[:most]
    return np.asarray(eighths[found >> 3] * 8 + (found & 7))
