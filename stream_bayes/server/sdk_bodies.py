"""What Segment's, RudderStack's and PostHog's SDKs send, as events with their message ids."""

import base64
import hashlib
import json
import re
from collections.abc import Iterable
from typing import Any, NamedTuple
from urllib.parse import parse_qs

import msgspec

from stream_bayes import limits
from stream_bayes.errors import LimitError
from stream_bayes.events.sizes import TOO_DEEP
from stream_bayes.server.bodies import check_count, unzipped
from stream_bayes.server.responses import HttpError
from stream_bayes.settings import datetime_of

_KEY_FIELDS = ("writeKey", "api_key", "token")
_GZIP_MAGIC = b"\x1f\x8b"
_BASE64 = re.compile(rb"[A-Za-z0-9+/]+=*")
# A shorter key may be an ordinary word, which an event is free to hold.
_DISTINCTIVE_KEY_LENGTH = 16
_LONGEST_OFFSET_MS = 10**10


class SdkBody(NamedTuple):
    """One event, a list of them, or an envelope.

    >>> body = SdkBody.parse(b'{"api_key": "k", "batch": [{"uuid": "u1", "timestamp": 5}]}')
    >>> body.key, body.records(now=0)[0]
    ('k', [b'{"uuid":"u1","timestamp":5}'])
    """

    events: list[Any]
    key: str
    """The write key, if the body has one."""

    @classmethod
    def parse(cls, body: bytes) -> "SdkBody":
        try:
            # Unlike msgspec, json takes NaN and half an emoji. SDKs send both, and drop a whole
            # batch that is refused.
            sent = json.loads(_unpacked(body))
        except RecursionError:
            raise LimitError(f"a {TOO_DEEP}.") from None
        except LimitError:
            raise
        except ValueError:
            raise HttpError(400, "the body is not JSON, as it is or in gzip or base64.") from None
        if not isinstance(sent, dict | list):
            raise HttpError(400, 'the body is not an event, a list or {"batch": [...]}.')
        envelope = _object(sent)
        events = sent if isinstance(sent, list) else sent.get("batch")
        if not isinstance(events, list) or "event" in envelope:
            events, envelope = [sent], {}
        check_count(len(events), limits.POSTED_EVENTS)
        if shared := _object(envelope.get("context")):
            if len(_encoded(shared)) * len(events) > limits.BODY_BYTES:
                raise LimitError("with its context in each event, the batch is too large.")
            for event in map(_object, events):
                event["context"] = shared | _object(event.get("context"))
        first = _object(events[0] if events else None)
        holders = (envelope, first, _object(first.get("properties")))
        keys = (holder.get(field) for holder in holders for field in _KEY_FIELDS)
        return cls(events, next((key for key in keys if key and isinstance(key, str)), ""))

    def records(self, now: int) -> tuple[list[bytes], list[bytes | None]]:
        """Each event in JSON, and what tells it from others when it is sent again."""
        ids = [_message_id(_object(event)) for event in self.events]
        if None in ids:
            # PostHog's old SDKs send no id, but they retry the very same events.
            batch = hashlib.sha256(_encoded(self.events)).digest()
            for place, event in enumerate(self.events):
                if ids[place] is None and _object(event).get("timestamp"):
                    ids[place] = b"%b%d" % (batch, place)
        for event in self.events:
            _complete(_object(event), now)
        return list(map(_encoded, self.events)), ids


def without_key(records: Iterable[bytes], key: str) -> list[bytes]:
    """Browser SDKs repeat their key in each event, and PostHog's put it in links.

    >>> without_key([b'{"writeKey":"shop","page":"shop"}'], "shop")
    [b'{"writeKey":"","page":"shop"}']
    """
    if not key:
        return list(records)
    spelled = _encoded(key)[1:-1]
    if len(key) >= _DISTINCTIVE_KEY_LENGTH:
        return [record.replace(spelled, b"") for record in records]
    places = rb'("(?:%b)"\s*:\s*"|/project/)' % "|".join(_KEY_FIELDS).encode()
    pattern = re.compile(places + re.escape(spelled) + rb'(?=["/])')
    return [pattern.sub(rb"\1", record) for record in records]


def _unpacked(body: bytes) -> bytes:
    """A beacon can set no header, so PostHog's browser SDK leaves its packing to be recognised."""
    if body.startswith(_GZIP_MAGIC):
        return unzipped(body, "gzip")
    if body.startswith(b"data="):
        body = parse_qs(body.decode(), max_num_fields=10).get("data", [""])[0].encode()
    return base64.b64decode(body) if _BASE64.fullmatch(body) else body


def _message_id(event: dict[str, Any]) -> bytes | None:
    given = event.get("messageId") or event.get("uuid")
    return _encoded(given) if given else None


def _complete(event: dict[str, Any], now: int) -> None:
    """Fill in what the vendors' own servers do, so that all SDKs' events have the same fields."""
    if "distinct_id" in (properties := _object(event.get("properties"))):
        event.setdefault("distinct_id", properties["distinct_id"])
    if not event.get("timestamp"):
        offset = event.get("offset")  # Its age, from PostHog's older browser SDKs.
        age = offset if isinstance(offset, int) and 0 < offset < _LONGEST_OFFSET_MS else 0
        event["timestamp"] = event.get("originalTimestamp") or datetime_of(now - 1_000 * age)


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _encoded(value: Any) -> bytes:
    """NaN becomes null, and half an emoji a question mark."""
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        text = json.dumps(value, ensure_ascii=False, default=str).encode(errors="replace")
        return msgspec.json.encode(json.loads(text))
