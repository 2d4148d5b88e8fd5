"""Reading any text format, chunk by chunk, from a file or pipe that may grow."""

import logging
from codecs import BOM_UTF8
from functools import partial

from stream_bayes import limits
from stream_bayes.errors import InputError, LimitError
from stream_bayes.events.parse_options import ParseOptions
from stream_bayes.sources.file.chunks import CHUNK_BYTES, MOST_RECORDS, Chunk, Offsets, Splitter
from stream_bayes.sources.file.formats import splitter_for
from stream_bayes.sources.file.json_documents import JsonBatches, JsonDocuments
from stream_bayes.sources.file.unpacking import Transcoder, Unzipper

log = logging.getLogger(__name__)

_HEAD_BYTES = 2**18
# Long records get longer chunks, since the store's cost for each event falls as a batch grows.
_CHUNK_RECORDS = 100_000
# Past 32 MiB, glibc has the kernel map each block afresh, which costs more than reading into it.
_LONGEST_CHUNK = 28 * 2**20


class TextReader:
    def __init__(self, stream: Unzipper, name: str, options: ParseOptions) -> None:
        self.position = 0
        self._stream, self._name, self._options = stream, name, options
        self._transcoder = Transcoder(options.encoding)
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
                size = len(found[0].text) * _CHUNK_RECORDS // (len(found[1]) + 1)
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
            text = self._transcoder.to_utf8(data)
            parts.append(text.replace(b"\r", b"\n") if self._returns_end_lines else text)
            size, self._no_more_bytes = size + len(text), not data
        self._text = b"".join(filter(None, parts))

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
                *(self._name, self.position + len(rest)),
            )
            chunk = splitter.split(b" " * len(rest) + text[len(rest) :], at_end, most)
            return chunk._replace(text=text[: len(chunk.text)])
        # Its first part was rejected, so the whole line is still to be counted.
        chunk = splitter.split(begun + text, at_end, most)
        starts = (chunk.starts - len(begun)).clip(0)
        return Chunk(chunk.text[len(begun) :], starts, chunk.ends - len(begun), chunk.records)

    def _choose_splitter(self, at_end: bool) -> Splitter | None:
        self._text = self._text.removeprefix(BOM_UTF8)
        head = self._text[:_HEAD_BYTES]
        if b"\n" not in head and b"\r" in head[:-1]:
            self._returns_end_lines = True
            self._text = self._text.replace(b"\r", b"\n")
        enough = at_end or len(self._text) > _HEAD_BYTES
        whole = at_end and len(self._text) <= _HEAD_BYTES
        head = self._text[:_HEAD_BYTES]
        self._splitter = splitter_for(head, self._name, self._options, enough=enough, whole=whole)
        return self._splitter

    def _check_end(self) -> None:
        if self._stream.is_cut:
            raise InputError("its gzip data is cut short. Copy or export it again.")
        self._transcoder.to_utf8(b"", final=True)
        if self._splitter:
            self._splitter.check_end()
