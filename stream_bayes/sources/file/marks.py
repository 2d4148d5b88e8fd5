"""What the store remembers of a file, so that it is known again whatever it is called."""

import re
import string
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from stream_bayes.errors import InputError
from stream_bayes.sources.file.pieces import Piece, sliced

WITNESSES = 64
_FEW, _FEWEST_TELLING, _MOST_CELLS = 8, 5, 200
# Saving a file again changes its spacing, quotes and separators, not its letters and digits.
_LAYOUT = (string.whitespace + string.punctuation).encode()
_SEPARATORS = re.compile(rb"[,;\t|]")
_LAYOUT_IN_CELLS = _SEPARATORS.sub(b"", _LAYOUT)


class Stamp(NamedTuple):
    inode: int
    size: int
    modified: int


class Content(msgspec.Struct, frozen=True, array_like=True):
    """A file's content up to a position."""

    checksum: int = 0
    first: tuple[int, ...] = ()
    last: tuple[int, ...] = ()
    """The witnesses: digests of the first records, and of the last."""
    first_cells: tuple[frozenset[int], ...] = ()
    last_cells: tuple[frozenset[int], ...] = ()
    """The cells of a few of them, to know them with a column more or less. Not in format 1."""

    def then(self, piece: Piece) -> "Content":
        early = sliced(piece.text, piece.starts[:WITNESSES], piece.ends[:WITNESSES])
        late = sliced(piece.text, piece.starts[-WITNESSES:], piece.ends[-WITNESSES:])
        return Content(
            zlib.crc32(piece.text, self.checksum),
            (*self.first, *digests(early[: WITNESSES - len(self.first)])),
            (*self.last, *digests(late))[-WITNESSES:],
            (*self.first_cells, *map(cell_digests, early[: _FEW - len(self.first_cells)])),
            (*self.last_cells, *map(cell_digests, late[-_FEW:]))[-_FEW:],
        )

    @property
    def is_telling(self) -> bool:
        """Whether no record repeats, so that meeting one again means meeting the same event."""
        ends = self.first[:_FEW], self.last[-_FEW:]
        return len(ends[0]) >= _FEWEST_TELLING and all(len(set(end)) == len(end) for end in ends)


def digests(records: list[bytes]) -> Iterator[int]:
    plain = b"\0".join(records).translate(None, _LAYOUT).lower().split(b"\0")
    if len(plain) != len(records):  # There are none, or one holds a NUL.
        plain = [record.translate(None, _LAYOUT).lower() for record in records]
    return map(zlib.crc32, plain)


def cell_digests(record: bytes) -> frozenset[int]:
    """Of a row's cells or an object's members, in any order. Empty for a very wide record."""
    cells = _SEPARATORS.split(record.translate(None, _LAYOUT_IN_CELLS).lower())
    return frozenset(map(zlib.crc32, filter(None, cells) if len(cells) <= _MOST_CELLS else ()))


class Mark(msgspec.Struct, frozen=True, array_like=True):
    partition: str
    home: str
    """The path that the source found it at, or that it was rotated from."""
    turn: int
    """1 for the first file at that path, 2 for the one that took its place."""
    sheet: str | None
    path: str
    stamp: Stamp
    content: Content = Content()
    ended: bool = False
    """Whether the position is the end of the file as stamped."""

    def encode(self) -> str:
        try:
            return msgspec.json.encode(self).decode()
        except UnicodeEncodeError:
            raise InputError("its path is not UTF-8. Rename it, or pipe it in.") from None


def decode_mark(text: str) -> Mark:
    return msgspec.json.decode(text, type=Mark)
