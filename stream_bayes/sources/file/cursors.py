"""Open files, each read up to some position, and what is stored of them to know them again."""

import os
import re
import string
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec
from zlib_ng.zlib_ng import crc32

from stream_bayes.errors import InputError, SourceError, prefixed
from stream_bayes.events.parse_options import ParseOptions
from stream_bayes.sources.file.chunks import Stretch
from stream_bayes.sources.file.listing import File, FileStat, file_of
from stream_bayes.sources.file.readers import Reader

SAMPLE_RECORDS = 64
_EDGE_RECORDS, _FEWEST_DISTINCT, _MOST_CELLS = 8, 5, 200
# Saving a file again changes its spacing, quotes and separators, not its letters and digits.
_FORMATTING = (string.whitespace + string.punctuation).encode()
_SEPARATORS = re.compile(rb"[,;\t|]")
_FORMATTING_IN_CELLS = _SEPARATORS.sub(b"", _FORMATTING)

_MOST_OPEN = 128
_LINE_BYTES = 2**16
_OVERLAP_BYTES = 4096


class ContentDigest(msgspec.Struct, frozen=True, array_like=True):
    """A summary of a file's content up to an offset. Fields are stored by position."""

    checksum: int = 0
    first: tuple[int, ...] = ()
    last: tuple[int, ...] = ()
    """The samples: digests of the first records, and of the last."""
    first_cells: tuple[frozenset[int], ...] = ()
    last_cells: tuple[frozenset[int], ...] = ()
    """The cells of a few of them, to match them if columns change. Not in format 1."""
    columns: tuple[str, ...] = ()
    """Those that the checksum covers, where a Parquet file is not read whole."""

    def then(self, chunk: Stretch, reader: Reader) -> "ContentDigest":
        is_full = len(self.first) == SAMPLE_RECORDS
        early = [] if is_full else chunk.texts(slice(SAMPLE_RECORDS))
        late = chunk.texts(slice(-SAMPLE_RECORDS, None))
        return ContentDigest(
            reader.checksum,
            (*self.first, *digests(early[: SAMPLE_RECORDS - len(self.first)])),
            (*self.last, *digests(late))[-SAMPLE_RECORDS:],
            (*self.first_cells, *map(cell_digests, early[: _EDGE_RECORDS - len(self.first_cells)])),
            (*self.last_cells, *map(cell_digests, late[-_EDGE_RECORDS:]))[-_EDGE_RECORDS:],
            reader.table.columns if reader.table else (),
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
    """Stored as a checkpoint's `source_id`, to recognise its file after a rename.

    Fields are stored by position: add new ones at the end, with a default.
    """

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


class FileChangedError(Exception):
    """The file is no longer the one that was listed, or what was read of it has changed."""


@contextmanager
def file_named(name: str) -> Iterator[None]:
    """Put a file's name in front of any complaint about it."""
    try:
        with prefixed(f"{name}: ", InputError):
            yield
    except OSError as error:
        raise SourceError(f"{name}: {error.strerror}.") from None


class Cursor:
    def __init__(self, file: File, options: ParseOptions, fields: Sequence[str]) -> None:
        try:
            self._handle = Path(file.path).open("rb", buffering=0)  # noqa: SIM115
        except FileNotFoundError:
            raise FileChangedError from None
        self.file = file_of(file.path, os.fstat(self._handle.fileno()))
        """As it was before the last read."""
        if self.file.key != file.key:
            self._handle.close()
            raise FileChangedError
        self.content = ContentDigest()
        self.reader = Reader(self._bytes, file.path, options, fields, self._handle)
        self.taken, self._overlap = 0, b""

    @property
    def is_open(self) -> bool:
        return not self._handle.closed

    def now(self) -> File:
        return file_of(self.file.path, os.fstat(self._handle.fileno()))

    def is_intact(self) -> bool:
        """Whether the file has at most grown, judging by its stat and the last bytes read."""
        old, new = self.file.stat, self.now().stat
        return old == new or (new.size > old.size and not self.reader.table and self._has_overlap())

    def read(self, final: bool, stop: int | None = None) -> Stretch | None:
        try:
            if not self.is_intact():
                raise FileChangedError
            self.file = self.now()
            found = self.reader.read(final, stop)
        except BaseException:
            self.close()
            raise
        if found:
            self.content = self.content.then(found, self.reader)
        return found

    def has_read(self, content: ContentDigest) -> bool:
        """Whether that is what lies before its position."""
        own, table = self.content, self.reader.table
        # Two exports may well agree in the few columns that are read, as if all were `true`.
        if content.columns and (content.first, content.last) != (own.first, own.last):
            return False
        others = table.checksums(content.columns, self.reader.position) if table else ()
        return content.checksum == own.checksum or content.checksum in others

    def close(self) -> None:
        self.reader.close()
        self._handle.close()

    def _bytes(self, most: int) -> bytes:
        """Also reads the previous bytes again, to detect a file truncated and since regrown."""
        # A read that ends where a line ends needn't be copied to cut it, or to join its rest.
        if most > _LINE_BYTES:
            tail = self._at(self.taken + most - _LINE_BYTES, _LINE_BYTES)
            most -= len(tail) - tail.rfind(b"\n") - 1 if b"\n" in tail else 0
        new = self._at(self.taken, most)
        if not self._has_overlap():
            raise FileChangedError
        self.taken += len(new)
        self._overlap = (self._overlap + new[-_OVERLAP_BYTES:])[-_OVERLAP_BYTES:]
        return new

    def _has_overlap(self) -> bool:
        return self._at(self.taken - len(self._overlap), len(self._overlap)) == self._overlap

    def _at(self, start: int, most: int) -> bytes:
        self._handle.seek(start)
        return self._handle.read(most)


class Cursors:
    """Keeps the cursors last used, since getting to a position means reading up to it."""

    def __init__(self, options: ParseOptions, fields: Sequence[str]) -> None:
        self.options, self.fields = options, set(fields)
        self._open: list[Cursor] = []

    def at(self, file: File, position: int) -> Cursor:
        """A cursor at the position, or short of it if no record of the file ends there."""
        for cursor in self.of(file):
            if not cursor.is_intact():
                cursor.close()
        behind = [cursor for cursor in self.of(file) if cursor.reader.position <= position]
        nearest = max(behind, key=lambda cursor: cursor.reader.position, default=None)
        cursor = nearest or Cursor(file, self.options, sorted(self.fields))
        self._open = [*(one for one in self._open if one.is_open and one is not cursor), cursor]
        if len(self._open) > _MOST_OPEN:
            self._open[0].close()
        while cursor.reader.position < position and cursor.read(False, position):
            pass
        if cursor.reader.position < position:
            cursor.read(True, position)
        return cursor

    def of(self, file: File) -> list[Cursor]:
        return [cursor for cursor in self._open if cursor.is_open and cursor.file.key == file.key]

    def keep_only(self, keys: Collection[tuple[int, int]]) -> None:
        for cursor in self._open:
            if cursor.file.key not in keys:
                cursor.close()
