"""JSON text: an event on each line, arrays, Segment's batches and pretty-printed objects."""

import re
from functools import partial
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_bayes import limits
from stream_bayes.errors import InputError, LimitError
from stream_bayes.events.envelopes import with_context
from stream_bayes.events.json_records import JsonRecords
from stream_bayes.events.parse_options import ParseOptions
from stream_bayes.events.paths import BAD_JSON
from stream_bayes.events.records import Lines, Mask, Offsets
from stream_bayes.sources.file.chunks import Chunk, as_array, first_lines, line_spans, sliced

# How deep the events lie: {…} {…}, or [{…}, {…}], or {"batch": [{…}, {…}]}.
OBJECTS, ARRAY, BATCH = 0, 1, 2

_QUOTE, _COMMA, _BRACKET, _SPACE = b'",[ '
_MATTERS = bytes(code in b'"[]{},' for code in range(256))
_OTHERS = bytes(code for code in range(256) if not _MATTERS[code])
_STEP = np.array([(code in b"[{") - (code in b"]}") for code in range(256)], np.int8)
# A file's batch may not fit in memory, so its keys are found in the text and not by decoding it.
_BATCH_KEY = re.compile(rb'"batch"\s*:\s*\Z')
_CONTEXT_KEY = re.compile(rb'"context"\s*:\s*\{\Z')
_BATCH_START = re.compile(rb'"batch"\s*:\s*(\[)\s*[{\]]')
_KEY_BYTES = 200
_BYTES_AT_ONCE = 2**17
_DELIMITERS_A_RECORD = 3  # Its brackets, and a comma.


class JsonLines:
    def __init__(self, options: ParseOptions) -> None:
        self._options = options

    def split(self, text: bytes, final: bool, most: int) -> Chunk:
        text, breaks = first_lines(text, final, most)
        starts, ends = line_spans(text, breaks)
        records = partial(JsonRecords, Lines(text, starts, ends), options=self._options)
        return Chunk(text, starts, ends, records)

    def is_record(self, line: bytes) -> bool:
        return is_json(line)


def is_json(text: bytes) -> bool:
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except (ValueError, RecursionError):
        return False
    return True


class _Delimiters(NamedTuple):
    """The brackets and commas that aren't in a string, or inside an event."""

    places: Offsets
    codes: NDArray[np.uint8]
    depths: NDArray[np.int32]
    """The nesting depth after each."""


def starts_with_batch(head: bytes) -> bool:
    """Whether the first object has its events in a list called "batch"."""
    if not (found := list(_BATCH_START.finditer(head))):
        return False
    places, _, depths = _delimiters(head, 0, BATCH)
    in_first = np.logical_and.accumulate(depths > 0)
    brackets = [match.start(1) for match in found]
    return bool(np.isin(brackets, places[in_first & (depths == BATCH)]).any())


class JsonDocuments:
    def __init__(self, level: int, options: ParseOptions) -> None:
        self._level, self._options = level, options
        self._depth = 0
        """Where the last chunk ended: among the events, or outside every bracket."""
        self._closed = False

    def split(self, text: bytes, final: bool, most: int) -> Chunk:
        enough = most * _DELIMITERS_A_RECORD
        delimiters = _delimiters(text, self._depth, self._level, enough)
        if len(delimiters.places) >= enough:
            chunk = self._chunk(text[: delimiters.places[-1] + 1], delimiters, False, most)
            if chunk.text:
                return chunk
            delimiters = _delimiters(text, self._depth, self._level)
        return self._chunk(text, delimiters, final, most)

    def _chunk(self, text: bytes, delimiters: _Delimiters, final: bool, most: int) -> Chunk:
        if (delimiters.depths < 0).any():
            raise InputError("it is not JSON: it closes a bracket that it never opened.")
        if self._level == OBJECTS:
            starts, ends = _objects(delimiters)
        else:
            starts, ends = self._elements(text, delimiters, final)
        starts, ends = _trimmed(text, starts, ends)
        starts, ends = starts[:most], ends[:most]
        closed = (delimiters.depths[-1] if len(delimiters.depths) else self._depth) == 0
        # Stop at the last event, not the bracket, so that an array written again can be longer.
        length = int(ends[-1]) if len(ends) else 0
        if len(ends):
            self._depth = self._level
        self._closed = closed and (not text.strip() or text.rstrip()[-1:] in b"]}")
        return Chunk(
            text[:length],
            starts,
            ends,
            lambda offsets: JsonRecords(sliced(text, starts, ends), offsets, self._options),
        )

    def is_record(self, line: bytes) -> bool:
        return False

    def check_end(self) -> None:
        """Unlike lines and rows, a document must not end just anywhere."""
        if not self._closed:
            raise InputError(
                "its JSON is cut short, or a quote or bracket is missing. Mend or export it again."
            )

    def _elements(
        self, text: bytes, delimiters: _Delimiters, final: bool
    ) -> tuple[Offsets, Offsets]:
        places, codes, depths = delimiters
        steps = _STEP[codes]
        opens = (depths == self._level) & (steps > 0)
        closes = (depths == self._level - 1) & (steps < 0)
        bounds = opens | closes | ((depths == self._level) & (steps == 0))
        wanted = self._event_lists(text, delimiters, opens)
        # Whether what follows each bound is in a list of events; the first is the text's start.
        within = np.append(self._depth > 0, wanted)[np.append(0, np.cumsum(opens[bounds]))]
        within &= np.append(True, ~closes[bounds])
        starts, ends = np.append(0, places[bounds] + 1), np.append(places[bounds], len(text))
        within[-1] &= final and _ends_element(text, delimiters, self._level)
        return starts[within], ends[within]

    def _event_lists(self, text: bytes, delimiters: _Delimiters, opens: Mask) -> Mask:
        """Which of the opened brackets hold events. No document may be without one."""
        wanted: Mask = delimiters.codes[opens] == _BRACKET
        if self._level == BATCH:
            places = delimiters.places[opens].tolist()
            keys = (_BATCH_KEY.search(text, max(at - _KEY_BYTES, 0), at) for at in places)
            wanted &= np.array([bool(key) for key in keys], np.bool_)
        ends = delimiters.places[(delimiters.depths == 0) & (delimiters.codes != _COMMA)]
        lists = np.searchsorted(delimiters.places[opens][wanted], ends) + (self._depth > 0)
        if (np.diff(lists, prepend=0) == 0).any():
            raise InputError(
                "it holds lists of events, and other JSON beside them. "
                "If each line is one event, say --format jsonl."
            )
        return wanted


class JsonBatches(JsonDocuments):
    """Each event gets its batch's `context`, which may come before the events or after them."""

    def __init__(self, options: ParseOptions) -> None:
        super().__init__(BATCH, options)
        self._batch_ends: Offsets = np.empty(0, np.int64)
        self._contexts: dict[int, dict[str, Any]] = {}
        """By the batch's number in the text that is to be split."""
        self._longest_context = 1
        self._last_context: dict[str, Any] = {}
        """That of the last event handed over. The next text starts within its batch."""

    def find_contexts(self, text: bytes, final: bool) -> int:
        """Call before `split`. Gives how much of the text has no context yet to come."""
        places, codes, depths = _delimiters(text, self._depth, ARRAY)
        self._batch_ends = places[(depths == 0) & (codes != _COMMA)]
        is_begun = self._depth > 0
        self._contexts = {0: self._last_context} if is_begun else {}
        for at in np.flatnonzero(depths[:-1] == BATCH).tolist():
            start, end = places[at : at + 2].tolist()
            if _CONTEXT_KEY.search(text, max(start - _KEY_BYTES, 0), start + 1):
                self._add_context(int(self._batch_ends.searchsorted(start)), text[start : end + 1])
        open_batch = len(self._batch_ends)
        open_start = int(self._batch_ends[-1]) + 1 if open_batch else 0
        if final or open_batch in self._contexts or len(text) - open_start > limits.BODY_BYTES:
            return len(text)
        return open_start

    def split(self, text: bytes, final: bool, most: int) -> Chunk:
        most = min(most, limits.CONTEXT_BYTES // self._longest_context)
        chunk = super().split(text, final, most)
        batches = self._batch_ends.searchsorted(chunk.starts).tolist()
        contexts = [self._contexts.get(batch) for batch in batches]
        if contexts:
            self._last_context = contexts[-1] or {}

        def records(offsets: Offsets) -> JsonRecords:
            pairs = zip(sliced(text, chunk.starts, chunk.ends), contexts, strict=True)
            events = [with_context(event, shared) if shared else event for event, shared in pairs]
            return JsonRecords(events, offsets, self._options)

        return chunk._replace(records=records)

    def _add_context(self, batch: int, text: bytes) -> None:
        try:
            context = msgspec.json.decode(text)
        except BAD_JSON:
            raise InputError("a batch's context is not JSON. Mend or export it again.") from None
        if self._contexts.setdefault(batch, context) != context:
            raise LimitError(
                "a batch's events were read without its context, which comes after them. In a "
                f'batch of over {limits.BODY_BYTES // 2**20} MiB, put "context" before "batch".'
            )
        self._longest_context = max(self._longest_context, len(text))


def _delimiters(text: bytes, depth: int, level: int, enough: int | None = None) -> _Delimiters:
    """`depth` is that at the start. It goes piece by piece, since every byte may be a bracket."""
    plain = text.replace(b"\\\\", b"__").replace(b'\\"', b"__") if b"\\" in text else text
    found, count, in_string = [], 0, False
    for at in range(0, len(plain) or 1, _BYTES_AT_ONCE):
        piece = plain[at : at + _BYTES_AT_ONCE]
        codes = as_array(piece.translate(None, _OTHERS))
        quotes = codes == _QUOTE
        quoted = np.logical_xor.accumulate(quotes) ^ in_string if quotes.any() else in_string
        outside = ~(quotes | quoted)
        steps = np.frombuffer(codes.tobytes().translate(_STEP.tobytes()), np.int8) * outside
        in_string ^= bool(np.count_nonzero(quotes) % 2)
        depths = np.cumsum(steps, dtype=np.int32) + depth
        depth = int(depths[-1]) if len(depths) else depth
        kept = np.flatnonzero(outside & (depths - (steps > 0) <= level))
        matters = piece.translate(_MATTERS) if len(kept) else b""
        places = np.flatnonzero(np.frombuffer(matters, np.bool_))[kept] + at
        found.append((places, codes[kept], depths[kept]))
        count += len(kept)
        if enough is not None and count >= enough:
            break
    return _Delimiters(*map(np.concatenate, zip(*found, strict=True)))


def _ends_element(text: bytes, delimiters: _Delimiters, level: int) -> bool:
    """Whether the text stops right after an element, as it does at a stored position."""
    if len(delimiters.places) and delimiters.depths[-1] != level:
        return False
    return not text[-1:].isspace()


def _trimmed(text: bytes, starts: Offsets, ends: Offsets) -> tuple[Offsets, Offsets]:
    """The spans without the white space around them, and none that is empty."""
    filled = as_array(text)[: ends.max(initial=0)] > _SPACE
    edges = np.flatnonzero(np.diff(filled, prepend=False, append=False))
    word_starts, word_ends = edges[::2], edges[1::2]
    first, past = np.searchsorted(word_ends, starts, "right"), np.searchsorted(word_starts, ends)
    kept = (first < past) & (starts < ends)
    starts = np.maximum(starts[kept], word_starts[first[kept]])
    return starts, np.minimum(ends[kept], word_ends[past[kept] - 1])


def _objects(delimiters: _Delimiters) -> tuple[Offsets, Offsets]:
    outermost = delimiters.depths == 0
    bounds = delimiters.places[outermost] + 1
    is_object = delimiters.codes[outermost] != _COMMA
    return np.append(0, bounds)[:-1][is_object], bounds[is_object]
