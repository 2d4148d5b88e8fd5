"""JSON text: an event on each line, arrays, Segment's batches and pretty-printed objects."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec
import numpy as np

from stream_bayes import limits
from stream_bayes.errors import InputError, LimitError
from stream_bayes.events.envelopes import with_context
from stream_bayes.events.json_records import JsonRecords
from stream_bayes.events.parse_options import ParseOptions
from stream_bayes.events.paths import BAD_JSON
from stream_bayes.events.records import Lines, Offsets
from stream_bayes.sources.file.chunks import Chunk, as_array, first_lines, line_spans

# How deep the events lie: {…} {…}, or [{…}, {…}], or {"batch": [{…}, {…}]}.
OBJECTS, ARRAY, BATCH = 0, 1, 2

_QUOTE, _COMMA, _BRACKET, _BRACE, _CLOSE = b'",[{}'
_MATTERS = bytes(code in b'"[]{},' for code in range(256))
_STEP = np.array([(code in b"[{") - (code in b"]}") for code in range(256)], np.int8)
_ARRAY_OF_EVENTS = re.compile(rb"\[\s*(\{|\]\s*\Z|\n\s*\[|\Z)")
_OPENS_OBJECT = re.compile(rb'\{\s*\n\s+"|\{[^\n]*[,\[{]\s*\n\s')
_OPENS_EVENTS = re.compile(rb"\[\s*[{\]]")
# A file's batch may not fit in memory, so its keys are found in the text and not by decoding it.
_KEY = re.compile(rb'"(batch|context)"\s*:\s*\Z')
_KEY_BYTES, _BYTES_AT_ONCE = 200, 2**17


class JsonLines:
    def __init__(self, options: ParseOptions) -> None:
        self._options = options

    def split(self, text: bytes, final: bool, most: int) -> Chunk:
        text, breaks = first_lines(text, final, most)
        starts, ends = line_spans(text, breaks)
        records = partial(JsonRecords, Lines(text, starts, ends), options=self._options)
        return Chunk(text, starts, ends, records)

    @staticmethod
    def is_record(line: bytes) -> bool:
        try:
            msgspec.json.decode(line, type=msgspec.Raw)
        except BAD_JSON:
            return False
        return True


@dataclass(eq=False)
class _Document:
    """One outermost array or object."""

    has_events: bool = False
    is_whole: bool = False
    context: dict[str, Any] = field(default_factory=dict)
    """A batch's, which each of its events gets. It may come before them or after them."""


class JsonDocuments:
    """A chunk ends at an event, not at a bracket, so that an array written again can be longer."""

    def __init__(self, level: int, options: ParseOptions) -> None:
        self._level, self._options = level, options
        self._begun: _Document | None = None
        """The document in which the last chunk ended."""
        self._longest_context = 1
        self.is_closed = False
        """Whether the text ends where a document does. Unlike lines, it must."""

    def split(self, text: bytes, final: bool, most: int, stop: int) -> Chunk:
        """Up to `most` events that start before `stop`."""
        events: list[bytes] = []
        starts: list[int] = []
        documents: list[_Document] = []
        for start, end, document in self._elements(text):
            if events and (len(events) == most or start >= stop):
                if document is not documents[-1] or not self._lacks_context(document):
                    break
            elif event := text[start:end].lstrip(b", \t\r\n"):
                events.append(event.rstrip())
                starts.append(end - len(event))
                documents.append(document)
        if events and not final and self._lacks_context(documents[-1]):
            first = documents.index(documents[-1])
            if len(text) - starts[first] <= limits.BODY_BYTES:
                del events[first:]
        del events[limits.CONTEXT_BYTES // self._longest_context :]
        begin = np.array(starts[: len(events)], np.int64)
        ends = begin + np.fromiter(map(len, events), np.int64)
        if events:
            self._begun = documents[len(events) - 1]

        def records(offsets: Offsets) -> JsonRecords:
            pairs = zip(events, documents, strict=False)
            whole = [with_context(one, of.context) if of.context else one for one, of in pairs]
            return JsonRecords(whole, offsets, self._options)

        return Chunk(text[: ends.max(initial=0)], begin, ends, records)

    def _lacks_context(self, document: _Document) -> bool:
        is_settled = document.is_whole or document.context or document is self._begun
        return self._level == BATCH and not is_settled

    def _elements(self, text: bytes) -> Iterator[tuple[int, int, _Document]]:
        """Where each event starts and ends, with any space round it. Some spans are only space."""
        level, document = self._level, self._begun or _Document()
        in_list = level == OBJECTS or self._begun is not None
        start, first_depth = 0, level if in_list else 0
        depth = first_depth
        for place, code, depth in _delimiters(text, first_depth, level):
            if code in (_BRACKET, _BRACE):
                in_list = code == _BRACKET and depth == level
                in_list = in_list and (level == ARRAY or _key_before(text, place) == b"batch")
                document.has_events |= in_list
                start = place + 1
            elif in_list:
                in_list = depth == level
                if start < place:
                    yield start, place + (in_list and code != _COMMA), document
                start = place + 1
            elif depth == 1 and code == _CLOSE and _key_before(text, start - 1) == b"context":
                self._add_context(document, text[start - 1 : place + 1])
            if depth < 0:
                raise InputError("it is not JSON: it closes a bracket that it never opened.")
            if level and not depth and code != _COMMA:
                if not document.has_events:
                    raise InputError(
                        "it holds lists of events, and other JSON beside them. "
                        "If each line is one event, say --format jsonl."
                    )
                document.is_whole, document = True, _Document()
        self.is_closed = not depth and text.rstrip()[-1:] in b"]}"

    def _add_context(self, document: _Document, text: bytes) -> None:
        try:
            context = msgspec.json.decode(text)
        except BAD_JSON:
            raise InputError("a batch's context is not JSON. Mend or export it again.") from None
        if document is self._begun and context != document.context:
            raise LimitError(
                "a batch's events were read without its context, which comes after them. In a "
                f'batch of over {limits.BODY_BYTES // 2**20} MiB, put "context" before "batch".'
            )
        document.context, self._longest_context = context, max(self._longest_context, len(text))


def json_splitter(
    start: bytes, form: str | None, options: ParseOptions, enough: bool
) -> JsonLines | JsonDocuments | None:
    """For the layout that a text's start shows. None until it does, unless it is `enough`."""
    line, newline, later = start.partition(b"\n")
    is_line = bool(newline) and JsonLines.is_record(line)
    # An array on the first line, with objects below it, is one bad line of JSON Lines.
    if _ARRAY_OF_EVENTS.match(start) and not (is_line and later.startswith(b"{")):
        return JsonDocuments(ARRAY, options)
    if form == "json" and start.startswith(b"[") and not (is_line and later.strip()):
        return JsonDocuments(ARRAY, options) if enough or newline else None
    if is_line:
        return JsonLines(options)
    if not (enough or b"\n" in later):
        return None
    if start.startswith(b"{") and form != "jsonl" and _starts_with_batch(start):
        return JsonDocuments(BATCH, options)
    return JsonDocuments(OBJECTS, options) if _OPENS_OBJECT.match(start) else JsonLines(options)


def _starts_with_batch(head: bytes) -> bool:
    for place, _, depth in _delimiters(head, 0, BATCH):
        if depth <= 0:
            break
        is_list = depth == BATCH and _OPENS_EVENTS.match(head, place)
        if is_list and _key_before(head, place) == b"batch":
            return True
    return False


def _key_before(text: bytes, place: int) -> bytes | None:
    found = _KEY.search(text, max(place - _KEY_BYTES, 0), place)
    return found[1] if found else None


def _delimiters(text: bytes, depth: int, level: int) -> Iterator[tuple[int, int, int]]:
    """Each bracket and comma down to `level` that is in no string: its place, code and new depth.

    `depth` is that at the start. It goes piece by piece, since every byte may be a bracket.
    """
    plain = text.replace(b"\\\\", b"__").replace(b'\\"', b"__") if b"\\" in text else text
    in_string = False
    for at in range(0, len(plain), _BYTES_AT_ONCE):
        piece = plain[at : at + _BYTES_AT_ONCE]
        places = np.flatnonzero(np.frombuffer(piece.translate(_MATTERS), np.bool_))
        if not len(places):
            continue
        codes = as_array(piece).take(places)
        quoted = np.logical_xor.accumulate(codes == _QUOTE) ^ in_string
        outside = ~quoted & (codes != _QUOTE)
        depths = np.cumsum(_STEP.take(codes) * outside, dtype=np.int32) + depth
        in_string, depth = bool(quoted[-1]), int(depths[-1])
        # The comma of "}," says nothing new, and skipping it halves the caller's loop.
        outside[1:] &= (codes[1:] != _COMMA) | (codes[:-1] != _CLOSE) | (np.diff(places) > 1)
        kept = np.flatnonzero(outside & (depths <= level))
        columns = places[kept] + at, codes[kept], depths[kept]
        yield from zip(*(column.tolist() for column in columns), strict=True)
