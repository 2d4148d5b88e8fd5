"""Records that are one JSON object each, or one Python dict."""

from collections.abc import Container, Iterator, Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from itertools import chain, islice
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from stream_bayes.events.envelopes import events_in
from stream_bayes.events.json_fields import EnvelopeError, event_in, pick_fields
from stream_bayes.events.parse_options import ParseOptions
from stream_bayes.events.paths import flattened
from stream_bayes.events.records import Decoded, Lines, Size, past_limits


class JsonRecords:
    """An envelope, `{"batch": [...]}`, stands for its events, which share its offset."""

    def __init__(
        self,
        lines: Lines | Sequence[bytes],
        offsets: ArrayLike,
        options: ParseOptions,
        unread: Mapping[int, str] | None = None,
    ) -> None:
        """`unread` gives, by row, why a record is known to be unreadable."""
        self._options, self._lines, self._unread = options, lines, dict(unread or {})
        self._offsets = np.asarray(offsets, dtype=np.int64)
        self._origins: NDArray[np.intp] | None = None
        """If any record was an envelope, the record that each event came from."""
        self._may_hold_envelopes = True

    @property
    def offsets(self) -> NDArray[np.int64]:
        self._settle()
        return self._offsets

    def size(self) -> Size:
        count = len(self._lines)
        return Size(count, count * len(self._lines[0]) if count else 0)

    def decode(self, fields: Sequence[str]) -> Decoded:
        try:
            decoded = pick_fields(
                self._lines, self._unread, fields, self._options.decimal, self._may_hold_envelopes
            )
        except EnvelopeError:
            self._unwrap()
            return JsonRecords.decode(self, fields)
        self._may_hold_envelopes = False
        return decoded

    def raw(self, index: int) -> bytes:
        self._settle()
        return self._lines[index]

    def sample(self, most: int) -> list[dict[str, Any]]:
        self._settle()
        return [event for _, event in islice(flattened_events(self._lines, self._unread), most)]

    def _settle(self) -> None:
        """Decoding notices envelopes at no cost, so it is quickest to decode before all else."""
        if self._may_hold_envelopes:
            self.decode([])

    def _unwrap(self) -> None:
        events = list(map(events_in, self._lines))
        self._lines = list(chain.from_iterable(events))
        self._origins = np.repeat(np.arange(len(events)), list(map(len, events)))
        self._offsets, self._may_hold_envelopes = self._offsets[self._origins], False
        origins = enumerate(self._origins.tolist())
        self._unread = {row: self._unread[at] for row, at in origins if at in self._unread}


def flattened_events(
    lines: Lines | Sequence[bytes], unread: Container[int]
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each readable row, and its event with nested fields under their dotted paths."""
    for row, line in enumerate(lines):
        if row not in unread and not past_limits([line]) and (event := event_in(line)) is not None:
            yield row, flattened(event)


class DictRecords(JsonRecords):
    """Python dicts. They are read as their JSON, so both give the same counts.

    Reading them directly would need a second copy of the size limits, envelopes and type rules.
    """

    def __init__(self, dicts: Sequence[Any], offsets: ArrayLike, options: ParseOptions) -> None:
        lines, unread = json_lines(dicts)
        super().__init__(lines, offsets, options, unread)


def json_lines(dicts: Sequence[Any]) -> tuple[list[bytes], dict[int, str]]:
    """A line each, and by row why some are not JSON."""
    lines: list[bytes] = []
    unread, left = {}, iter(dicts)
    while len(lines) < len(dicts):
        try:
            lines.extend(map(as_json, left))
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            reason = "not UTF-8" if isinstance(error, UnicodeError) else "not JSON values"
            unread[len(lines)] = reason
            lines.append(_shown(dicts[len(lines)]))
    return lines, unread


def _plain(value: Any) -> Any:
    """What numpy, pandas and other libraries use in place of the built-in types."""
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, np.datetime64):
        return None if np.isnat(value) else str(value)
    if isinstance(value, np.floating):
        return float(str(value))  # Through text, a 32-bit 0.1 stays 0.1.
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, Mapping):
        return dict(value)
    for kind in (int, float, Decimal):
        if isinstance(value, kind):
            return kind(value)
    return str(value)


as_json = msgspec.json.Encoder(enc_hook=_plain).encode


def _shown(value: Any) -> bytes:
    try:
        return ascii(value).encode()
    except (RecursionError, ValueError):
        return b""
