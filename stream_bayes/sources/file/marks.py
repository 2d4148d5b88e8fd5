"""What the store remembers of a file, so that it is known again whatever it is called."""

import string
import zlib
from typing import NamedTuple

import msgspec

from stream_bayes.errors import InputError
from stream_bayes.sources.file.pieces import Piece

WITNESSES = 8
_FEWEST_TELLING = 5
# Saving a file again changes its spacing, quotes and separators, not its letters and digits.
_LAYOUT = (string.whitespace + string.punctuation).encode()


class Stamp(NamedTuple):
    inode: int
    size: int
    modified: int


class Content(msgspec.Struct, frozen=True, array_like=True):
    """A file's content up to a position."""

    checksum: int = 0
    first: tuple[int, ...] = ()
    last: tuple[int, ...] = ()
    """The witnesses: digests of the first records, and of the last among the others."""

    def then(self, piece: Piece) -> "Content":
        count = len(piece.starts)
        early = min(WITNESSES - len(self.first), count)
        first = [digest(piece.record(n)) for n in range(early)]
        last = [digest(piece.record(n)) for n in range(max(early, count - WITNESSES), count)]
        checksum = zlib.crc32(piece.text, self.checksum)
        return Content(checksum, (*self.first, *first), (*self.last, *last)[-WITNESSES:])

    @property
    def witnesses(self) -> set[int]:
        return {*self.first, *self.last}

    @property
    def is_telling(self) -> bool:
        """Whether no record repeats, so that meeting one again means meeting the same event."""
        return _FEWEST_TELLING <= len(self.witnesses) == len(self.first) + len(self.last)


def digest(record: bytes) -> int:
    return zlib.crc32(record.translate(None, _LAYOUT).lower())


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
