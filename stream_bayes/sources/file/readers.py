"""From the bytes of a file or pipe, which may grow, to chunks of records.

Gzip is undone and text is turned into UTF-8. The format is the one named, or else the one that
the first bytes show.
"""

import codecs
import logging
import re
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import PurePath
from typing import BinaryIO

from zlib_ng import zlib_ng as zlib

from stream_bayes import limits
from stream_bayes.errors import InputError, LimitError
from stream_bayes.events.parse_options import ParseOptions
from stream_bayes.events.records import Offsets
from stream_bayes.sources.file.chunks import (
    CHUNK_BYTES,
    MOST_RECORDS,
    Chunk,
    Splitter,
    wrong_encoding,
)
from stream_bayes.sources.file.delimited import Delimited
from stream_bayes.sources.file.header import find_header
from stream_bayes.sources.file.json_formats import (
    ARRAY,
    OBJECTS,
    JsonBatches,
    JsonDocuments,
    JsonLines,
    is_json,
    starts_with_batch,
)
from stream_bayes.sources.file.tables import TableChunk, TableReader, open_parquet, open_sheet

AnyChunk = Chunk | TableChunk
Read = Callable[[int], bytes]
"""Gives up to that many bytes, and none when there are none for now."""

_GZIP = b"\x1f\x8b"
_GZIP_BITS = 16 + zlib.MAX_WBITS
_PACKED_BYTES = 2**16

_SUFFIXES = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "json", ".csv": "csv", ".tsv": "tsv"}
_JSON = re.compile(rb'\A\s*(\{\s*("|\}|\Z)|\[\s*(\{|\]|\n\s*\[|\Z))|^\{\s*"', re.MULTILINE)
_ARRAY_OF_EVENTS = re.compile(rb"\[\s*(\{|\]\s*\Z|\n\s*\[|\Z)")
_OPENS_OBJECT = re.compile(rb'\{\s*\n\s+"|\{[^\n]*[,\[{]\s*\n\s')

log = logging.getLogger(__name__)

_HEAD_BYTES = 2**18
# Long records get longer chunks, since the store's cost for each event falls as a batch grows.
_CHUNK_RECORDS = 100_000
# Past 32 MiB, glibc has the kernel map each block afresh, which costs more than reading into it.
_LONGEST_CHUNK = 28 * 2**20

_TABLES = {"parquet": open_parquet, "xlsx": open_sheet}
_STARTS = {b"PAR1": "parquet", b"PK\x03\x04": "xlsx"}
_UNREAD = {
    b"\xd0\xcf\x11\xe0": "it is an .xls workbook, or has a password. Save it as plain .xlsx.",
    b"\x28\xb5\x2f\xfd": "it is compressed with zstd. Pipe it in: zstdcat FILE | stream-bayes … -",
    b"\xfd7zX": "it is compressed with xz. Pipe it in: xzcat FILE | stream-bayes … -",
    b"BZh9": "it is compressed with bzip2. Pipe it in: bzcat FILE | stream-bayes … -",
}


class _Unzipper:
    """Gives a stream's bytes, unzipped if it is gzipped. The stream may grow."""

    def __init__(self, read: Read) -> None:
        self._source = read
        self.taken = 0
        """Bytes read from the stream."""
        self.zipped: bool | None = None
        self._held = self._peeked = b""
        self._member = zlib.decompressobj(_GZIP_BITS)

    @property
    def is_cut(self) -> bool:
        """Whether the bytes so far end in the middle of compressed data."""
        return bool(self.zipped) and not self._member.eof

    def peek(self, most: int) -> bytes:
        """The next bytes, which `read` will give too."""
        while len(self._peeked) < most and (more := self._next(most)):
            self._peeked += more
        return self._peeked[:most]

    def read(self, most: int) -> bytes:
        peeked, self._peeked = self._peeked, b""
        return peeked or self._next(most)

    def _read(self, most: int) -> bytes:
        data = self._source(most)
        self.taken += len(data)
        return data

    def _next(self, most: int) -> bytes:
        if self.zipped is None:
            self._held += self._read(_PACKED_BYTES)
            if self._held in (b"", _GZIP[:1]):
                return b""
            self.zipped = self._held.startswith(_GZIP)
        if self.zipped:
            return self._unzip(most)
        held, self._held = self._held, b""
        return held or self._read(most)

    def _unzip(self, most: int) -> bytes:
        while True:
            if self._member.eof and (held := self._held.lstrip(b"\0")):
                self._member, self._held = zlib.decompressobj(_GZIP_BITS), held
            if not self._member.eof:
                try:
                    unzipped = self._member.decompress(self._held, most)
                except zlib.error:  # type: ignore[misc]
                    raise InputError("its gzip data is damaged. Copy or export it again.") from None
                member = self._member
                self._held = member.unused_data if member.eof else member.unconsumed_tail
                if unzipped:
                    return unzipped
                if self._held:
                    continue
            self._held = self._read(_PACKED_BYTES)
            if not self._held:
                return b""


class _TextReader:
    """Reads any text format, chunk by chunk."""

    def __init__(self, stream: _Unzipper, name: str, options: ParseOptions) -> None:
        self.position = 0
        self._stream, self._name, self._options = stream, name, options
        codec = codecs.lookup(options.encoding)
        self._decoder = None if codec.name in ("utf-8", "utf-8-sig") else codec.incrementaldecoder()
        self._splitter: Splitter | None = None
        self._text = b""
        """What has been read past `position`."""
        self._wanted = CHUNK_BYTES
        """How much to have of it before looking for records."""
        self._no_more_bytes = False
        self._returns_end_lines = False
        self._unfinished = b""
        """The last line, if it was handed over without a newline."""

    @property
    def ended(self) -> bool:
        is_open = isinstance(self._splitter, JsonDocuments) or self._stream.is_cut
        return self._no_more_bytes and not self._text and not is_open

    def left(self, size: int) -> int:
        held = 0 if self._stream.zipped else len(self._text)
        return max(size - self._stream.taken, 0) + held

    def read(self, final: bool, stop: int | None = None) -> tuple[Chunk, Offsets] | None:
        while True:
            self._fill(self._wanted)
            # A whole gzip member is a file that somebody finished.
            at_end = (
                self._no_more_bytes
                and not self._stream.is_cut
                and (final or bool(self._stream.zipped))
            )
            if found := self._take(at_end, stop):
                chunk, offsets = found
                size = len(chunk.text) * _CHUNK_RECORDS // (len(offsets) + 1)
                self._wanted = min(max(size, CHUNK_BYTES), _LONGEST_CHUNK)
                return found
            self._wanted = max(CHUNK_BYTES, min(2 * len(self._text), limits.SEARCH_BYTES + 1))
            if len(self._text) > limits.SEARCH_BYTES:
                raise LimitError(
                    f"the record at byte {self.position:,} has no end within "
                    f"{limits.SEARCH_BYTES // 2**20} MiB, and a record may have "
                    f"{limits.RECORD_BYTES // 2**20} MiB. Is this a file of events?"
                )
            if self._no_more_bytes:
                break
        if final:
            self._check_end()
        return None

    def _fill(self, wanted: int) -> None:
        parts, size = [self._text], len(self._text)
        self._no_more_bytes = False
        while size < wanted and not self._no_more_bytes:
            data = self._stream.read(wanted - size + CHUNK_BYTES // 8)
            text = self._to_utf8(data)
            parts.append(text.replace(b"\r", b"\n") if self._returns_end_lines else text)
            size, self._no_more_bytes = size + len(text), not data
        self._text = b"".join(filter(None, parts))

    def _to_utf8(self, data: bytes, final: bool = False) -> bytes:
        """UTF-8 itself is checked where it is parsed."""
        try:
            return self._decoder.decode(data, final).encode() if self._decoder else data
        except UnicodeError as error:
            raise wrong_encoding(self._options.encoding, error) from None

    def _take(self, at_end: bool, stop: int | None) -> tuple[Chunk, Offsets] | None:
        if not (splitter := self._splitter or self._choose_splitter(at_end)):
            return None
        text = self._text
        if isinstance(splitter, JsonBatches):
            text = text[: splitter.find_contexts(text, at_end)]
        if stop is not None and self.position + len(text) >= stop:
            text, at_end = text[: stop - self.position], True
        split = partial(self._resume_line, splitter) if self._unfinished else splitter.split
        chunk = split(text, at_end, MOST_RECORDS)
        if not chunk.text:
            return None
        offsets = self.position + chunk.starts
        self._text = self._text[len(chunk.text) :]
        self.position += len(chunk.text)
        if not isinstance(splitter, JsonDocuments):
            last = chunk.text.rfind(b"\n") + 1
            self._unfinished = chunk.text[last:] if last else self._unfinished + chunk.text
        return chunk, offsets

    def _resume_line(self, splitter: Splitter, text: bytes, at_end: bool, most: int) -> Chunk:
        """Split what the file has gained since a last line that had no newline."""
        rest, newline, _ = text.partition(b"\n")
        begun = self._unfinished
        if not (rest.strip() and (newline or at_end) and splitter.is_record(begun + rest)):
            return splitter.split(text, at_end, most)
        if splitter.is_record(begun):
            log.warning(
                "%s: the line that ends at byte %d was counted before it was whole.",
                self._name,
                self.position + len(rest),
            )
            chunk = splitter.split(b" " * len(rest) + text[len(rest) :], at_end, most)
            return chunk._replace(text=text[: len(chunk.text)])
        # Its first part was rejected, so the whole line is still to be counted.
        chunk = splitter.split(begun + text, at_end, most)
        starts = (chunk.starts - len(begun)).clip(0)
        return Chunk(chunk.text[len(begun) :], starts, chunk.ends - len(begun), chunk.records)

    def _choose_splitter(self, at_end: bool) -> Splitter | None:
        self._text = self._text.removeprefix(codecs.BOM_UTF8)
        head = self._text[:_HEAD_BYTES]
        if b"\n" not in head and b"\r" in head[:-1]:
            self._returns_end_lines = True
            self._text = self._text.replace(b"\r", b"\n")
        enough = at_end or len(self._text) > _HEAD_BYTES
        whole = at_end and len(self._text) <= _HEAD_BYTES
        head = self._text[:_HEAD_BYTES]
        self._splitter = _splitter_for(head, self._name, self._options, enough=enough, whole=whole)
        return self._splitter

    def _check_end(self) -> None:
        if self._stream.is_cut:
            raise InputError("its gzip data is cut short. Copy or export it again.")
        self._to_utf8(b"", final=True)
        if isinstance(self._splitter, JsonDocuments):
            self._splitter.check_end()


class AnyReader:
    """Waits for the first bytes, and picks a reader for the format that they show."""

    def __init__(
        self, read: Read, name: str, options: ParseOptions, file: BinaryIO | None = None
    ) -> None:
        """`file` is what `read` reads, if that is a file."""
        self._stream, self._name, self._options, self._file = _Unzipper(read), name, options, file
        self._reader: _TextReader | TableReader | None = None
        self._copy: BinaryIO | None = None
        self._start = b""
        self.is_table = False

    @property
    def position(self) -> int:
        """Bytes of text, or rows of a table."""
        return self._reader.position if self._reader else 0

    @property
    def ended(self) -> bool:
        """Whether nothing is left of the file as it is now."""
        return self._reader is not None and self._reader.ended

    def left(self, size: int) -> int:
        """About how many of the file's bytes have not been handed over."""
        return self._reader.left(size) if self._reader else size

    def read(self, final: bool, stop: int | None = None) -> tuple[AnyChunk, Offsets] | None:
        """The next records and their offsets, up to `stop`. With `final`, no more will come."""
        self._reader = self._reader or self._open(final)
        return self._reader.read(final, stop) if self._reader else None

    def text_checksum(self) -> int | None:
        """Of a table's rows so far. It reads them again."""
        return self._reader.text_checksum() if isinstance(self._reader, TableReader) else None

    def close(self) -> None:
        if self._copy:
            self._copy.close()

    def _open(self, final: bool) -> _TextReader | TableReader | None:
        if not self._copy:
            self._start = self._stream.peek(4)
        start = self._start
        if not final and any(known.startswith(start) and known != start for known in _STARTS):
            return None
        if start in _UNREAD:
            raise InputError(_UNREAD[start])
        open_table = _TABLES.get(_STARTS.get(start) or self._options.format or "")
        if open_table is None:
            return _TextReader(self._stream, self._name, self._options)
        self.is_table = True
        if self._file and not self._stream.zipped:
            self._file.seek(0)
            return open_table(self._file, self._options)
        # These formats are read from their end, so they have to be on disk first.
        self._copy = self._copy or tempfile.TemporaryFile()  # noqa: SIM115
        while data := self._stream.read(CHUNK_BYTES):
            self._copy.write(data)
        if not (final or self._file):
            return None
        self._copy.seek(0)
        return open_table(self._copy, self._options)


def _splitter_for(
    head: bytes, name: str, options: ParseOptions, *, enough: bool, whole: bool
) -> Splitter | None:
    """None while the head is too short to tell, unless it is `enough`. `whole`: it is all."""
    start = head.lstrip()
    if not start:
        return JsonLines(options) if enough and not whole else None
    if b"\0" in start[:8]:
        raise wrong_encoding(options.encoding)
    named = options.format or ("csv" if options.separator else None)
    suffixes = PurePath(name.lower()).suffixes
    by_suffix = [_SUFFIXES[suffix] for suffix in suffixes if suffix in _SUFFIXES]
    form = named or (by_suffix[-1] if by_suffix else None)
    if named == "jsonl":
        return JsonLines(options)
    if form in ("json", "jsonl") or (not named and _looks_like_json(start, form)):
        return _json_splitter(start, form, options, enough)
    lines = head if whole else head[: head.rfind(b"\n") + 1]
    try:
        text = lines.decode()
    except UnicodeDecodeError as error:
        raise wrong_encoding(options.encoding, error) from None
    separator = options.separator or ("\t" if named == "tsv" else None)
    header = find_header(text, separator, enough)
    return header and Delimited(header, options)


def _looks_like_json(start: bytes, form: str | None) -> bool:
    """Without a name to go by, one broken first line mustn't turn JSON Lines into a table."""
    found = _JSON.search(start[:4096])
    return found is not None and (form is None or not found.start())


def _json_splitter(
    start: bytes, form: str | None, options: ParseOptions, enough: bool
) -> Splitter | None:
    line, newline, later = start.partition(b"\n")
    is_line = bool(newline) and is_json(line)
    # An array on the first line, with objects below it, is one bad line of JSON Lines.
    if _ARRAY_OF_EVENTS.match(start) and not (is_line and later.startswith(b"{")):
        return JsonDocuments(ARRAY, options)
    if form == "json" and start.startswith(b"[") and not (is_line and later.strip()):
        return JsonDocuments(ARRAY, options) if enough or newline else None
    if is_line:
        return JsonLines(options)
    if not (enough or b"\n" in later):
        return None
    if start.startswith(b"{") and starts_with_batch(start) and form != "jsonl":
        return JsonBatches(options)
    if _OPENS_OBJECT.match(start):
        return JsonDocuments(OBJECTS, options)
    return JsonLines(options)
