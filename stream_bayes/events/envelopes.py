"""Segment's and PostHog's envelope: many events sent as one, `{"batch": [...]}`."""

from itertools import chain
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_bayes import limits
from stream_bayes.events.lines import Lines, lines_of, places_in
from stream_bayes.events.paths import BAD_JSON

_BATCH_KEY = b'"batch"'
# Wherever the key starts, one of these lies at a multiple of four bytes. That is quick to find.
_KEY_WORDS = np.frombuffer(b"".join(_BATCH_KEY[at : at + 4] for at in range(4)), np.uint32)


class _Envelope(msgspec.Struct, forbid_unknown_fields=True):
    """With any other field, it is an event that happens to have one called `batch`."""

    batch: list[msgspec.Raw]
    context: dict[str, Any] | None = None
    integrations: Any = None
    write_key: Any = msgspec.field(default=None, name="writeKey")
    message_id: Any = msgspec.field(default=None, name="messageId")
    segment_sent_at: Any = msgspec.field(default=None, name="sentAt")
    received_at: Any = msgspec.field(default=None, name="receivedAt")
    timestamp: Any = None
    sequence: Any = None
    api_key: Any = None
    sent_at: Any = None
    historical_migration: Any = None


_decode = msgspec.json.Decoder(_Envelope).decode


def unwrap(record: bytes) -> list[bytes] | None:
    """An envelope's events, each on one line and with its `context`. None for any other record."""
    if _BATCH_KEY not in record:
        return None
    try:
        envelope = _decode(record)
    except BAD_JSON:
        return None
    events = [bytes(event).translate(None, b"\r\n") for event in envelope.batch]
    if events and not any(event.startswith(b"{") for event in events):
        return None
    if envelope.context:
        return [_with_context(event, envelope.context) for event in events]
    return events


def unwrap_all(records: Lines) -> tuple[Lines, NDArray[np.intp] | None]:
    """The events in these records and, if any was an envelope, the record that each came from."""
    words = np.frombuffer(records.text, np.uint32, len(records.text) // 4)
    places = places_in(words, lambda some: (some == _KEY_WORDS[:, None]).any(axis=0))
    envelopes = {
        row: inside
        for row in np.unique(records.ends.searchsorted(4 * places)).tolist()
        if row < len(records)
        and len(record := records[row]) <= limits.RECORD_BYTES
        and (inside := unwrap(record)) is not None
    }
    if not envelopes:
        return records, None
    events = [envelopes.get(row, [record]) for row, record in enumerate(records)]
    origins = np.repeat(np.arange(len(records)), list(map(len, events)))
    return lines_of(chain.from_iterable(events)), origins


def _with_context(event: bytes, shared: dict[str, Any]) -> bytes:
    try:
        fields = msgspec.json.decode(event, type=dict[str, msgspec.Raw])
        own = msgspec.json.decode(fields.get("context", b"null"), type=dict[str, Any] | None)
        return msgspec.json.encode({**fields, "context": shared | (own or {})})
    except BAD_JSON:
        return event  # It is rejected on its own, when it is decoded.
