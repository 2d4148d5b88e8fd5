"""A reader for whatever a file or pipe turns out to hold."""

import tempfile
from typing import BinaryIO

from stream_bayes.errors import InputError
from stream_bayes.events.parse_options import ParseOptions
from stream_bayes.sources.file.chunks import CHUNK_BYTES, Chunk, Offsets, Reader
from stream_bayes.sources.file.sheets import sheet_table
from stream_bayes.sources.file.tables import TableReader, parquet_table
from stream_bayes.sources.file.text_reader import TextReader
from stream_bayes.sources.file.unpacking import Read, Unzipper

_TABLES = {"parquet": parquet_table, "xlsx": sheet_table}
_STARTS = {b"PAR1": "parquet", b"PK\x03\x04": "xlsx"}
_UNREAD = {
    b"\xd0\xcf\x11\xe0": "it is an .xls workbook, or has a password. Save it as plain .xlsx.",
    b"\x28\xb5\x2f\xfd": "it is compressed with zstd. Pipe it in: zstdcat FILE | stream-bayes … -",
    b"\xfd7zX": "it is compressed with xz. Pipe it in: xzcat FILE | stream-bayes … -",
    b"BZh9": "it is compressed with bzip2. Pipe it in: bzcat FILE | stream-bayes … -",
}


class AnyReader:
    """Waits for the first bytes, and picks a reader for the format that they show."""

    def __init__(
        self, read: Read, name: str, options: ParseOptions, file: BinaryIO | None = None
    ) -> None:
        """`file` is what `read` reads, if that is a file."""
        self._stream, self._name, self._options, self._file = Unzipper(read), name, options, file
        self._reader: Reader | None = None
        self._copy: BinaryIO | None = None
        self._start = b""
        self.is_table = False

    @property
    def position(self) -> int:
        return self._reader.position if self._reader else 0

    @property
    def ended(self) -> bool:
        return self._reader is not None and self._reader.ended

    def left(self, size: int) -> int:
        return self._reader.left(size) if self._reader else size

    def read(self, final: bool, stop: int | None = None) -> tuple[Chunk, Offsets] | None:
        self._reader = self._reader or self._open(final)
        return self._reader.read(final, stop) if self._reader else None

    def close(self) -> None:
        if self._copy:
            self._copy.close()

    def _open(self, final: bool) -> Reader | None:
        start = self._start = self._start if self._copy else self._stream.peek(4)
        if not final and any(known.startswith(start) and known != start for known in _STARTS):
            return None
        if start in _UNREAD:
            raise InputError(_UNREAD[start])
        table = _TABLES.get(_STARTS.get(start) or self._options.format or "")
        if table is None:
            return TextReader(self._stream, self._name, self._options)
        self.is_table = True
        if self._file and not self._stream.zipped:
            self._file.seek(0)
            return TableReader(table(self._file, self._options))
        # These formats are read from their end, so they have to be on disk first.
        self._copy = self._copy or tempfile.TemporaryFile()  # noqa: SIM115
        while data := self._stream.read(CHUNK_BYTES):
            self._copy.write(data)
        if not (final or self._file):
            return None
        self._copy.seek(0)
        return TableReader(table(self._copy, self._options))
