"""A file's identity, stored as its checkpoint's `source_id`, to recognise it after a rename."""

import re
import string
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
from zlib_ng.zlib_ng import crc32

from stream_bayes.errors import InputError
from stream_bayes.sources.file.chunks import Chunk, sliced

SAMPLE_RECORDS = 64
_EDGE_RECORDS, _FEWEST_DISTINCT, _MOST_CELLS = 8, 5, 200
# Saving a file again changes its spacing, quotes and separators, not its letters and digits.
_FORMATTING = (string.whitespace + string.punctuation).encode()
_SEPARATORS = re.compile(rb"[,;\t|]")
_FORMATTING_IN_CELLS = _SEPARATORS.sub(b"", _FORMATTING)


class FileStat(NamedTuple):
    inode: int
    size: int
    modified: int


class ContentDigest(msgspec.Struct, frozen=True, array_like=True):
    """A summary of a file's content up to an offset. Fields are stored by position."""

    checksum: int = 0
    first: tuple[int, ...] = ()
    last: tuple[int, ...] = ()
    """The samples: digests of the first records, and of the last."""
    first_cells: tuple[frozenset[int], ...] = ()
    last_cells: tuple[frozenset[int], ...] = ()
    """The cells of a few of them, to match them if columns change. Not in format 1."""

    def then(self, chunk: Chunk) -> "ContentDigest":
        early = sliced(chunk.text, chunk.starts[:SAMPLE_RECORDS], chunk.ends[:SAMPLE_RECORDS])
        late = sliced(chunk.text, chunk.starts[-SAMPLE_RECORDS:], chunk.ends[-SAMPLE_RECORDS:])
        return ContentDigest(
            crc32(chunk.text, self.checksum),
            (*self.first, *digests(early[: SAMPLE_RECORDS - len(self.first)])),
            (*self.last, *digests(late))[-SAMPLE_RECORDS:],
            (*self.first_cells, *map(cell_digests, early[: _EDGE_RECORDS - len(self.first_cells)])),
            (*self.last_cells, *map(cell_digests, late[-_EDGE_RECORDS:]))[-_EDGE_RECORDS:],
        )

    @property
    def has_distinct_records(self) -> bool:
        """Whether the first and last records all differ, so that an equal one is the same event."""
        ends = self.first[:_EDGE_RECORDS], self.last[-_EDGE_RECORDS:]
        return len(ends[0]) >= _FEWEST_DISTINCT and all(len(set(end)) == len(end) for end in ends)


def digests(records: list[bytes]) -> Iterator[int]:
    plain = b"\0".join(records).translate(None, _FORMATTING).lower().split(b"\0")
    if len(plain) != len(records):  # There are none, or one holds a NUL.
        plain = [record.translate(None, _FORMATTING).lower() for record in records]
    return map(crc32, plain)


def cell_digests(record: bytes) -> frozenset[int]:
    """Of a row's cells or an object's members, in any order. Empty for a very wide record."""
    cells = _SEPARATORS.split(record.translate(None, _FORMATTING_IN_CELLS).lower())
    return frozenset(map(crc32, filter(None, cells) if len(cells) <= _MOST_CELLS else ()))


class FileIdentity(msgspec.Struct, frozen=True, array_like=True):
    """Fields are stored by position: add new ones at the end, with a default."""

    partition: str
    origin: str
    """The path that the source found it at, or that it was rotated from."""
    generation: int
    """1 for the first file at that path, 2 for the one that took its place."""
    sheet: str | None
    path: str
    stat: FileStat
    content: ContentDigest = ContentDigest()
    ended: bool = False
    """Whether the offset is the end of the file, as of `stat`."""

    def encode(self) -> str:
        try:
            return msgspec.json.encode(self).decode()
        except UnicodeEncodeError:
            raise InputError("its path is not UTF-8. Rename it, or pipe it in.") from None


def decode_identity(text: str) -> FileIdentity:
    return msgspec.json.decode(text, type=FileIdentity)
