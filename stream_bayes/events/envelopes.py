"""Many events sent as one: Segment's and PostHog's `batch`, and Snowplow's `payload_data`."""

import json
from contextlib import suppress
from typing import Annotated, Any

import msgspec

from stream_bayes import limits
from stream_bayes.errors import LimitError
from stream_bayes.events.paths import BAD_JSON

BATCH, CONTEXT, SCHEMA = "batch", "context", "schema"
PAYLOAD_DATA = r"iglu:com\.snowplowanalytics\.snowplow/payload_data/"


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
    created_at: Any = None
    historical_migration: Any = None


class _PayloadData(msgspec.Struct):
    schema: Annotated[str, msgspec.Meta(pattern=f"^{PAYLOAD_DATA}")]
    batch: list[msgspec.Raw] = msgspec.field(name="data")


_KINDS: dict[bytes, type[_Envelope | _PayloadData]] = {
    b"payload_data": _PayloadData,
    b'"batch"': _Envelope,
}


def unwrap(record: bytes, room: int = limits.CONTEXT_BYTES) -> list[bytes] | None:
    """An envelope's events, each on one line and with its `context`. None for any other record.

    Raises LimitError if the copies of the context would take more bytes than `room`.
    """
    for mark, kind in _KINDS.items():
        if mark in record:
            try:
                envelope = msgspec.json.decode(record, type=kind)
            except BAD_JSON:
                continue
            return _events_of(envelope, room)
    return None


def unwrap_sent(sent: Any) -> tuple[list[Any], dict[str, Any]]:
    """The events in an SDK's parsed body, each with its `context`, and their envelope's fields.

    An SDK's route takes only that SDK's bodies, so here an envelope may have any other field.
    """
    envelope = fields_of(sent)
    events = sent if isinstance(sent, list) else envelope.get(BATCH)
    if not isinstance(events, list) or "event" in envelope:
        return [sent], {}
    if shared := fields_of(envelope.get(CONTEXT)):
        _check_room(shared, len(events), limits.BODY_BYTES)
        for event in map(fields_of, events):
            event[CONTEXT] = shared | fields_of(event.get(CONTEXT))
    return events, envelope


def fields_of(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def events_in(record: bytes) -> list[bytes]:
    """An envelope that is past a limit stays one record."""
    inside = None
    with suppress(LimitError, RecursionError):
        inside = unwrap(record) if len(record) <= limits.RECORD_BYTES else None
    return [record] if inside is None else inside


def with_context(event: bytes, shared: dict[str, Any]) -> bytes:
    try:
        fields = msgspec.json.decode(event, type=dict[str, msgspec.Raw])
        own = msgspec.json.decode(fields.get(CONTEXT, b"null"), type=dict[str, Any] | None)
        return msgspec.json.encode({**fields, CONTEXT: shared | (own or {})})
    except BAD_JSON:
        return event  # It is rejected on its own, when it is decoded.


def encoded(value: Any) -> bytes:
    """NaN becomes null, and half an emoji a question mark."""
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        text = json.dumps(value, ensure_ascii=False, default=str).encode(errors="replace")
        return msgspec.json.encode(json.loads(text))


def _events_of(envelope: _Envelope | _PayloadData, room: int) -> list[bytes] | None:
    events = [bytes(event).translate(None, b"\r\n") for event in envelope.batch]
    if events and not any(event.startswith(b"{") for event in events):
        return None
    if isinstance(envelope, _Envelope) and envelope.context:
        _check_room(envelope.context, len(events), room)
        return [with_context(event, envelope.context) for event in events]
    return events


def _check_room(context: dict[str, Any], events: int, room: int) -> None:
    if len(encoded(context)) * events > room:
        raise LimitError("with its context in each event, the batch is too large. Split it.")
