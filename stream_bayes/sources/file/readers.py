"""From the bytes of a file or pipe, which may grow, to its records.

Gzip is undone and text is turned into UTF-8. The format is the one named, or else the one that
the first bytes show.
"""

import codecs
import logging
import re
import shutil
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import PurePath
from typing import BinaryIO

from zlib_ng import zlib_ng as zlib

from stream_bayes import limits
from stream_bayes.errors import InputError, LimitError
from stream_bayes.events.parse_options import ParseOptions
from stream_bayes.sources.file.chunks import (
    CHUNK_BYTES,
    MOST_RECORDS,
    Chunk,
    Stretch,
    utf8,
    wrong_encoding,
)
from stream_bayes.sources.file.delimited import Delimited
from stream_bayes.sources.file.header import find_header
from stream_bayes.sources.file.json_formats import JsonDocuments, JsonLines, json_splitter
from stream_bayes.sources.file.tables import RowTable, open_parquet, open_sheet

log = logging.getLogger(__name__)

Read = Callable[[int], bytes]
"""Gives up to that many bytes, and none when there are none for now."""
Splitter = Delimited | JsonLines | JsonDocuments

_GZIP, _GZIP_BITS = b"\x1f\x8b", 16 + zlib.MAX_WBITS
_PACKED_BYTES, _HEAD_BYTES = 2**16, 2**18
# Long records get longer chunks, since the store's cost for each event falls as a batch grows.
_CHUNK_RECORDS = 100_000
# Past 32 MiB, glibc has the kernel map each block afresh, which costs more than reading into it.
_LONGEST_CHUNK = 28 * 2**20

_SUFFIXES = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "json", ".csv": "csv", ".tsv": "tsv"}
_JSON = re.compile(rb'\A\s*(\{\s*("|\}|\Z)|\[\s*(\{|\]|\n\s*\[|\Z))|^\{\s*"', re.MULTILINE)
_TABLES = {"parquet": open_parquet, "xlsx": open_sheet}
_STARTS = {b"PAR1": "parquet", b"PK\x03\x04": "xlsx"}
_UNREAD = {
    b"\xd0\xcf\x11\xe0": "it is an .xls workbook, or has a password. Save it as plain .xlsx.",
    b"\x28\xb5\x2f\xfd": "it is compressed with zstd. Pipe it in: zstdcat FILE | stream-bayes … -",
    b"\xfd7zX": "it is compressed with xz. Pipe it in: xzcat FILE | stream-bayes … -",
    b"BZh9": "it is compressed with bzip2. Pipe it in: bzcat FILE | stream-bayes … -",
}


class _Unzipper:
    """Gives a stream's bytes, unzipped if it is gzipped. Unlike for GzipFile, it may grow."""

    def __init__(self, read: Read) -> None:
        self._read, self._held = read, b""
        self.zipped: bool | None = None
        self._member = zlib.decompressobj(_GZIP_BITS)

    @property
    def is_cut(self) -> bool:
        """Whether the bytes so far end in the middle of compressed data."""
        return bool(self.zipped) and not self._member.eof

    def read(self, most: int = _PACKED_BYTES) -> bytes:
        if self.zipped is None:
            self._held += self._read(_PACKED_BYTES)
            if self._held in (b"", _GZIP[:1]):
                return b""
            self.zipped = self._held.startswith(_GZIP)
        if not self.zipped:
            held, self._held = self._held, b""
            return held or self._read(most)
        while not (unzipped := self._unzip(most)):
            self._held = self._held or self._read(_PACKED_BYTES)
            if not self._held:
                break
        return unzipped

    def _unzip(self, most: int) -> bytes:
        if self._member.eof:
            self._held = self._held.lstrip(b"\0")
            if not self._held:
                return b""
            self._member = zlib.decompressobj(_GZIP_BITS)
        try:
            unzipped = self._member.decompress(self._held, most)
        except zlib.error:  # type: ignore[misc]
            raise InputError("its gzip data is damaged. Copy or export it again.") from None
        self._held = self._member.unused_data if self._member.eof else self._member.unconsumed_tail
        return unzipped


class Reader:
    def __init__(
        self,
        read: Read,
        name: str,
        options: ParseOptions,
        fields: Sequence[str],
        file: BinaryIO | None = None,
    ) -> None:
        """`file` is what `read` reads, if that is a file."""
        self.position = self.checksum = 0
        """In bytes of text, or rows of a table; and of all that lies before it."""
        self.table: RowTable | None = None
        self._stream, self._name, self._options, self._file = _Unzipper(read), name, options, file
        self._fields = fields
        codec = codecs.lookup(options.encoding)
        self._decoder = None if codec.name in ("utf-8", "utf-8-sig") else codec.incrementaldecoder()
        self._copy: BinaryIO | None = None
        self._splitter: Splitter | None = None
        self._text = b""
        """What has been read past `position`."""
        self._wanted = CHUNK_BYTES
        """How much to have of it before looking for records."""
        self._is_text = self._no_more_bytes = self._returns_end_lines = False
        self._unfinished = b""
        """The last line, if it was handed over without a newline."""

    @property
    def ended(self) -> bool:
        """Whether nothing is left of the file as it is now."""
        if self.table:
            return self.position >= self.table.height
        is_open = isinstance(self._splitter, JsonDocuments) or self._stream.is_cut
        return self._no_more_bytes and not self._text and not is_open

    def left(self, size: int, taken: int) -> int:
        """About how many of a file's bytes have not been handed over. `taken` were read."""
        if self.table:
            return size * (self.table.height - self.position) // max(self.table.height, 1)
        return max(size - taken, 0) + (0 if self._stream.zipped else len(self._text))

    def read(self, final: bool, stop: int | None = None) -> Stretch | None:
        """The next records, up to the position `stop`. With `final`, no more bytes will come."""
        if not (self._is_text or self.table):
            self._open(final)
        if self.table and not self.ended:
            self.position, self.checksum, rows = self.table.read(self.position, stop)
            return rows
        if not (self._is_text and (chunk := self._next_chunk(final, stop))):
            return None
        offsets = self.position + chunk.starts
        self._text = self._text[len(chunk.text) :]
        self.position += len(chunk.text)
        self.checksum = zlib.crc32(chunk.text, self.checksum)
        size = len(chunk.text) * _CHUNK_RECORDS // (len(offsets) + 1)
        self._wanted = min(max(size, CHUNK_BYTES), _LONGEST_CHUNK)
        return Stretch(chunk.texts, partial(chunk.records, offsets))

    def close(self) -> None:
        if self._copy:
            self._copy.close()

    def _open(self, final: bool) -> None:
        """Tell a table from text, once the first bytes show which it is."""
        while len(self._text) < 4 and (more := self._stream.read()):
            self._text += more
        start = self._text[:4]
        if not final and any(known.startswith(start) and known != start for known in _STARTS):
            return
        if start in _UNREAD:
            raise InputError(_UNREAD[start])
        open_table = _TABLES.get(_STARTS.get(start) or self._options.format or "")
        if open_table is None:
            self._is_text, self._text = True, self._to_utf8(self._text)
        elif self._file and not self._stream.zipped:
            self.table = open_table(self._file, self._options, self._fields)
        else:  # These formats are read from their end, so they have to be on disk first.
            if not self._copy:
                self._copy = tempfile.TemporaryFile()  # noqa: SIM115
                self._copy.write(self._text)
            shutil.copyfileobj(self._stream, self._copy)
            if final or self._file:
                self.table = open_table(self._copy, self._options, self._fields)

    def _next_chunk(self, final: bool, stop: int | None) -> Chunk | None:
        while True:
            self._fill()
            # A whole gzip member is a file that somebody finished.
            is_finished = (final or bool(self._stream.zipped)) and not self._stream.is_cut
            at_end = is_finished and self._no_more_bytes
            self._splitter = self._splitter or self._choose_splitter(at_end)
            if self._splitter and (chunk := self._split(self._splitter, at_end, stop)).text:
                return chunk
            self._wanted = max(CHUNK_BYTES, min(2 * len(self._text), limits.SEARCH_BYTES + 1))
            if len(self._text) > limits.SEARCH_BYTES:
                raise LimitError(
                    f"the record at byte {self.position:,} has no end within "
                    f"{limits.SEARCH_BYTES // 2**20} MiB, and a record may have "
                    f"{limits.RECORD_BYTES // 2**20} MiB. Is this a file of events?"
                )
            if self._no_more_bytes:
                if final:
                    self._check_end()
                return None

    def _fill(self) -> None:
        parts, size = [self._text], len(self._text)
        self._no_more_bytes = False
        while size < self._wanted and not self._no_more_bytes:
            data = self._stream.read(self._wanted - size + CHUNK_BYTES // 8)
            text = self._to_utf8(data)
            parts.append(text.replace(b"\r", b"\n") if self._returns_end_lines else text)
            size, self._no_more_bytes = size + len(text), not data
        self._text = b"".join(filter(None, parts))

    def _to_utf8(self, data: bytes, final: bool = False) -> bytes:
        """UTF-8 itself is checked where it is parsed."""
        try:
            return self._decoder.decode(data, final).encode() if self._decoder else data
        except UnicodeError:
            raise wrong_encoding(self._options.encoding) from None

    def _split(self, splitter: Splitter, at_end: bool, stop: int | None) -> Chunk:
        text = self._text
        room = len(text) + 1 if stop is None else stop - self.position
        if isinstance(splitter, JsonDocuments):
            return splitter.split(text, at_end, MOST_RECORDS, room)
        chunk = self._split_lines(splitter, text[:room], at_end or room <= len(text))
        last = chunk.text.rfind(b"\n") + 1
        self._unfinished = chunk.text[last:] if last else self._unfinished + chunk.text
        return chunk

    def _split_lines(self, splitter: Delimited | JsonLines, text: bytes, at_end: bool) -> Chunk:
        """The text may start with the rest of a last line that had no newline."""
        begun, split = self._unfinished, partial(splitter.split, final=at_end, most=MOST_RECORDS)
        rest, newline, _ = text.partition(b"\n") if begun else (b"", b"", b"")
        if not (rest.strip() and (newline or at_end) and splitter.is_record(begun + rest)):
            return split(text)
        if splitter.is_record(begun):
            half = "%s: the line that ends at byte %d was counted before it was whole."
            log.warning(half, self._name, self.position + len(rest))
            return split(b"")._replace(text=rest)
        # Its first part was rejected, so the whole line is still to be counted.
        chunk = split(begun + text)
        starts = (chunk.starts - len(begun)).clip(0)
        return Chunk(chunk.text[len(begun) :], starts, chunk.ends - len(begun), chunk.records)

    def _choose_splitter(self, at_end: bool) -> Splitter | None:
        """None while the text is too short to tell."""
        self._text = self._text.removeprefix(codecs.BOM_UTF8)
        if b"\n" not in (head := self._text[:_HEAD_BYTES]) and b"\r" in head[:-1]:
            self._returns_end_lines, self._text = True, self._text.replace(b"\r", b"\n")
        head, options = self._text[:_HEAD_BYTES], self._options
        start, is_long = head.lstrip(), len(self._text) > _HEAD_BYTES
        if not start:
            return JsonLines(options) if is_long else None
        if b"\0" in start[:8]:
            raise wrong_encoding(options.encoding)
        if options.format == "jsonl":
            return JsonLines(options)
        named: str | None = options.format or ("csv" if options.separator else None)
        suffixes = reversed(PurePath(self._name.lower()).suffixes)
        form = named or next((_SUFFIXES[one] for one in suffixes if one in _SUFFIXES), None)
        # Without a name to go by, one broken first line mustn't turn JSON Lines into a table.
        looks_like_json = _JSON.match(start) if form else _JSON.search(start[:4096])
        if form in ("json", "jsonl") or (looks_like_json and not named):
            return json_splitter(start, form, options, at_end or is_long)
        lines = head if at_end and not is_long else head[: head.rfind(b"\n") + 1]
        separator = options.separator or ("\t" if named == "tsv" else None)
        header = find_header(utf8(lines, options.encoding), separator, at_end or is_long)
        return header and Delimited(header, options)

    def _check_end(self) -> None:
        if self._stream.is_cut:
            raise InputError("its gzip data is cut short. Copy or export it again.")
        self._to_utf8(b"", final=True)
        if isinstance(self._splitter, JsonDocuments) and not self._splitter.is_closed:
            raise InputError(
                "its JSON is cut short, or a quote or bracket is missing. Mend or export it again."
            )
