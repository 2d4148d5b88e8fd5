"""What Segment's, RudderStack's and PostHog's SDKs send, as events with their message ids."""

import base64
import hashlib
import json
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import unquote_to_bytes

from stream_bayes import limits
from stream_bayes.errors import LimitError
from stream_bayes.events.envelopes import encoded, fields_of, unwrap_sent
from stream_bayes.events.records import TOO_DEEP
from stream_bayes.server.bodies import PIECE_BYTES, check_count, unzipped_pieces
from stream_bayes.server.responses import HttpError
from stream_bayes.settings import datetime_of

_KEY_FIELDS = ("writeKey", "api_key", "token")
_KEY = re.compile(
    rb'"(?:%b)"\s*+:\s*+("[^"\\]*+(?:\\.[^"\\]*+)*+")' % "|".join(_KEY_FIELDS).encode()
)
_KEYS_FROM_EACH_END, _LONGEST_KEY_BYTES = 32, 4_096
_NOT_JSON = "the body is not JSON, as it is or in gzip or base64."
_FORM = re.compile(rb"data=([^&]*)")
_WHOLE_ESCAPES = re.compile(rb".{1,65536}[^%]*", re.DOTALL)
_GZIP_MAGIC = b"\x1f\x8b"
_BASE64 = re.compile(rb"[A-Za-z0-9+/]++=*")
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
    def parse(cls, body: bytes, coding: str | None = None) -> "SdkBody":
        text = b"".join(_unpacked(body, coding))
        # Each list or object takes some 100 bytes, and no other thread runs while they are made.
        if text.count(b"[") + text.count(b"{") > limits.SDK_BRACKETS:
            raise LimitError(f"the body opens over {limits.SDK_BRACKETS:,} brackets. Split it.")
        try:
            # Unlike msgspec, json takes NaN and half an emoji. SDKs send both, and drop a whole
            # batch that is refused.
            sent = json.loads(text)
        except RecursionError:
            raise LimitError(f"a {TOO_DEEP}.") from None
        except ValueError:
            raise HttpError(400, _NOT_JSON) from None
        if not isinstance(sent, dict | list):
            raise HttpError(400, 'the body is not an event, a list or {"batch": [...]}.')
        events, envelope = unwrap_sent(sent)
        check_count(len(events), limits.POSTED_EVENTS)
        first = fields_of(events[0] if events else None)
        holders = (envelope, first, fields_of(first.get("properties")))
        keys = (holder.get(field) for holder in holders for field in _KEY_FIELDS)
        return cls(events, next((key for key in keys if key and isinstance(key, str)), ""))

    def records(self, now: int) -> tuple[list[bytes], list[bytes | None]]:
        """Each event in JSON, and what tells it from others when it is sent again."""
        ids = [_message_id(fields_of(event)) for event in self.events]
        if None in ids:
            # PostHog's old SDKs send no id, but they retry the very same events.
            batch = hashlib.sha256(encoded(self.events)).digest()
            for place, event in enumerate(self.events):
                if ids[place] is None and fields_of(event).get("timestamp"):
                    ids[place] = b"%b%d" % (batch, place)
        for event in self.events:
            _complete(fields_of(event), now)
        return list(map(encoded, self.events)), ids


def possible_keys(body: bytes, coding: str | None) -> Iterator[str]:
    """What may be the body's key, found without parsing it or holding it unzipped.

    An event may have a "token" of its own. The key is in the first event, or before or after
    them all, so those in the middle are left out: a request can't try a million guesses.

    >>> list(possible_keys(b'{"batch": [{"token": "ETH"}], "api_key": "k"}', None))
    ['ETH', 'k']
    """
    first: list[bytes] = []
    last: deque[bytes] = deque(maxlen=_KEYS_FROM_EACH_END)
    window = b""
    for piece in _unpacked(body, coding):
        window = window[-_LONGEST_KEY_BYTES:] + piece
        found = _KEY.findall(window)
        first += found[: _KEYS_FROM_EACH_END - len(first)]
        last += found
    for spelled in dict.fromkeys([*first, *last]):
        with suppress(ValueError):
            yield json.loads(spelled)


def without_key(records: Iterable[bytes], key: str) -> list[bytes]:
    """Browser SDKs repeat their key in each event, and PostHog's put it in links.

    >>> without_key([b'{"writeKey":"shop","page":"shop"}'], "shop")
    [b'{"writeKey":"","page":"shop"}']
    """
    if not key:
        return list(records)
    spelled = encoded(key)[1:-1]
    if len(key) >= _DISTINCTIVE_KEY_LENGTH:
        return [record.replace(spelled, b"") for record in records]
    places = rb'("(?:%b)"\s*:\s*"|/project/)' % "|".join(_KEY_FIELDS).encode()
    pattern = re.compile(places + re.escape(spelled) + rb'(?=["/])')
    return [pattern.sub(rb"\1", record) for record in records]


def _unpacked(body: bytes, coding: str | None) -> Iterator[bytes]:
    """A beacon can set no header, so PostHog's browser SDK leaves its packing to be recognised."""
    if coding or body.startswith(_GZIP_MAGIC):
        return unzipped_pieces(body, coding or "gzip")
    if form := _FORM.match(body):
        # In parts, since unquoting makes an object of each escape.
        parts = _WHOLE_ESCAPES.findall(form[1].replace(b"+", b" "))
        body = b"".join(map(unquote_to_bytes, parts))
    if _BASE64.fullmatch(body):
        try:
            body = base64.b64decode(body)
        except ValueError:
            raise HttpError(400, _NOT_JSON) from None
    return (body[start : start + PIECE_BYTES] for start in range(0, len(body), PIECE_BYTES))


def _message_id(event: dict[str, Any]) -> bytes | None:
    given = event.get("messageId") or event.get("uuid")
    return encoded(given) if given else None


def _complete(event: dict[str, Any], now: int) -> None:
    """Fill in what the vendors' own servers do, so that all SDKs' events have the same fields."""
    if "distinct_id" in (properties := fields_of(event.get("properties"))):
        event.setdefault("distinct_id", properties["distinct_id"])
    if not event.get("timestamp"):
        offset = event.get("offset")  # Its age, from PostHog's older browser SDKs.
        age = offset if isinstance(offset, int) and 0 < offset < _LONGEST_OFFSET_MS else 0
        event["timestamp"] = event.get("originalTimestamp") or datetime_of(now - 1_000 * age)
