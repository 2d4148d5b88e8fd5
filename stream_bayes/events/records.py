"""What a source hands over: records that are not decoded yet."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_bayes import limits

Mask = NDArray[np.bool_]

Offsets = NDArray[np.int64]
Test = Callable[[NDArray[np.uint8]], Mask]

CACHED_BYTES = 2**18
"""So few that they, and what is made of them, stay in the CPU's cache."""
_PIECE_RECORDS, _PIECE_BYTES = 4_000, 2**22

TOMBSTONE = "tombstone"
TOO_LONG = f"record is over {limits.RECORD_BYTES // 2**20} MiB"
TOO_DEEP = f"record is nested over {limits.NESTING} levels deep"

# Setting this bit turns "[" into "{", and "]" into "}".
_CURLY = 0x20


class Rejection(NamedTuple):
    """Why some events of a batch can't be counted.

    A reason is a metric label, so it may name a setting's field but never an event's value.
    """

    reason: str
    mask: Mask


def rejections_of(reasons: Mapping[int, str], height: int) -> list[Rejection]:
    masks = {reason: np.zeros(height, dtype=np.bool_) for reason in sorted(set(reasons.values()))}
    for row, reason in reasons.items():
        masks[reason][row] = True
    return [Rejection(reason, mask) for reason, mask in masks.items()]


class RowChanges(NamedTuple):
    """What Debezium says of each record, beside its row."""

    operations: pl.Series
    """Its `op`."""
    sequence: pl.Series
    """The place in the database's log, as a number."""


class Tombstones(NamedTuple):
    """The Kafka records that have no value."""

    rows: NDArray[np.intp]
    keys: Sequence[Any]
    times: Sequence[int | None]
    """In milliseconds."""


class Decoded(NamedTuple):
    columns: dict[str, pl.Series]
    """A column per field asked for, a row per record, and null where a record lacks the field."""
    rejections: list[Rejection]
    """Records that are unreadable as a whole."""
    points_may_group: bool = False
    """Whether the file's style suggests that a point may separate thousands, as in 1.234."""
    totals: Callable[[], Mask] | None = None
    """Finds a table's rows of totals. It is only called where rows are counts."""
    broken_cells: Mapping[str, list[Rejection]] = {}
    """For each field of a table, the rows in which the cell that holds it is unreadable."""
    changes: RowChanges | None = None
    tombstones: Callable[[], Tombstones] | None = None

    def rejections_for(self, fields: Iterable[str | None]) -> list[Rejection]:
        """The records that are unreadable as a whole, or in a cell with one of these fields."""
        cells = (cell for field in fields if field for cell in self.broken_cells.get(field, ()))
        return [*self.rejections, *{cell.reason: cell for cell in cells}.values()]


class Size(NamedTuple):
    records: int
    bytes: int
    """Estimated from the first record."""


class Records(Protocol):
    """A run of records in one format."""

    @property
    def offsets(self) -> Offsets:
        """Where each record starts in its partition, ascending."""

    def size(self) -> Size:
        """Known without decoding, which `offsets` may need in order to find envelopes."""

    def decode(self, fields: Sequence[str]) -> Decoded:
        """Decode these fields only. A bad record fails alone."""

    def raw(self, index: int) -> bytes:
        """One record, in a form that can be mended and sent again."""

    def sample(self, most: int) -> list[dict[str, Any]]:
        """The first readable records, whole, with nested fields under their dotted paths."""


@dataclass(frozen=True)
class Lines:
    """Many records in one text, so that none needs an object of its own.

    Record i is `text[starts[i]:ends[i]]`. Between two, there is only space with a newline.
    """

    text: bytes | memoryview
    starts: Offsets
    ends: Offsets

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, row: int) -> bytes:
        return bytes(self.text[self.starts[row] : self.ends[row]])

    def part(self, start: int, stop: int) -> "Lines":
        return Lines(self.text, self.starts[start:stop], self.ends[start:stop])

    def __iter__(self) -> Iterator[bytes]:
        for piece in pieces_of(self, CACHED_BYTES) if len(self) else ():
            first = piece.starts[0]
            text = bytes(self.text[first : piece.ends[-1]])
            spans = zip((piece.starts - first).tolist(), (piece.ends - first).tolist(), strict=True)
            yield from [text[start:end] for start, end in spans]


def pieces_of(records: Lines | Sequence[bytes], size: int = _PIECE_BYTES) -> Iterator[Lines]:
    """At least one piece, of about `size` bytes at most."""
    if isinstance(records, Lines):
        sizes = records.ends - records.starts
    else:
        sizes = np.array([len(record) for record in records[:: len(records) // 100 + 1]])
    step = min(size * len(sizes) // int(sizes.sum() + 1) + 1, _PIECE_RECORDS)
    for at in range(0, len(records) or 1, step):
        if isinstance(records, Lines):
            yield records.part(at, at + step)
        else:
            yield lines_of(records[at : at + step])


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
    for at in range(0, len(codes), CACHED_BYTES):
        some = np.packbits(test(codes[at : at + CACHED_BYTES]))
        bits[at // 8 : at // 8 + len(some)] = some
    return bits


def places_in(codes: NDArray[np.uint8], test: Test, most: int | None = None) -> Offsets:
    """What `np.flatnonzero(test(codes))[:most]` gives, where few codes pass."""
    bits = bits_of(codes, test)
    eighths = np.flatnonzero(bits != 0)[:most]
    found = np.flatnonzero(np.unpackbits(bits[eighths]).view(np.bool_))[:most]
    return np.asarray(eighths[found >> 3] * 8 + (found & 7))


def past_limits(records: Lines | Iterable[bytes]) -> dict[int, str]:
    """By row, the JSON records that are too long or too deeply nested to decode, and which."""
    lines = lines_of(records)
    sizes = lines.ends - lines.starts
    # Each level takes two brackets, so many records are too short to be too deep.
    if sizes.max(initial=0) <= 2 * limits.NESTING:
        return {}
    too_long = sizes > limits.RECORD_BYTES
    starts, ends = lines.starts - lines.starts[0], lines.ends - lines.starts[0]
    codes = np.frombuffer(lines.text, np.uint8)[lines.starts[0] : lines.ends[-1]]
    openings = bits_of(codes, lambda some: (some | _CURLY) == ord("{")).view(np.uint64)
    # Counted by 64 bytes, so a record's count may include a few of its neighbours'.
    in_words = np.bitwise_count(openings)
    counts = np.add.reduceat(in_words, starts // 64, dtype=np.int32) + in_words[ends // 64]
    roomy = (sizes > 2 * limits.NESTING) & ~too_long
    suspects = np.flatnonzero(roomy & (counts > limits.NESTING)).tolist()
    return dict.fromkeys(np.flatnonzero(too_long).tolist(), TOO_LONG) | {
        row: TOO_DEEP for row in suspects if _depth(lines[row]) > limits.NESTING
    }


def _depth(line: bytes) -> int:
    outside_strings = line.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"')[::2]
    chars = np.frombuffer(b"".join(outside_strings), dtype=np.uint8) | _CURLY
    steps = (chars == ord("{")).astype(np.int32) - (chars == ord("}"))
    return int(steps.cumsum().max(initial=0))
