"""Posting events to an `http` source: as plain JSON, or from an analytics SDK whose host it is.

It reads what Segment's, RudderStack's and PostHog's SDKs send, with their message ids.
"""

import base64
import hashlib
import json
import re
from collections import deque
from collections.abc import Callable, Coroutine, Iterable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import chain
from typing import Annotated, Any, NamedTuple
from urllib.parse import unquote_to_bytes

import msgspec
from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, Header, Request, Response
from fastapi.routing import APIRoute
from starlette.convertors import PathConvertor, register_url_convertor

from stream_bayes import limits
from stream_bayes.config import Config
from stream_bayes.errors import LimitError, StreamBayesError, did_you_mean
from stream_bayes.events.envelopes import encoded, fields_of, unwrap, unwrap_sent
from stream_bayes.events.records import TOO_DEEP
from stream_bayes.server.access import AccessPolicy, bearer_of
from stream_bayes.server.bodies import (
    NO_SNIFFING,
    PIECE_BYTES,
    RETRY_SOON,
    HttpError,
    JsonItems,
    body_of,
    check_count,
    check_objects,
    chunks_of,
    coding_of,
    http_error_of,
    items_of,
    json_response,
    unzipped_pieces,
)
from stream_bayes.server.openapi import described
from stream_bayes.server.service import inline_if, service_of
from stream_bayes.settings import datetime_of
from stream_bayes.sources import HTTP
from stream_bayes.store.inbox import Post

routes = APIRouter()

IdempotencyKey = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        max_length=limits.IDEMPOTENCY_KEY_BYTES,
        description="Any text of your choice. A retry with the same key and body is stored once",
    ),
]
_INLINE_BYTES = 4_096
_BYTES_IN_HAND, _SMALL_BODY_BYTES = 128 * 2**20, 64 * 2**10
_SEGMENT = r"(?:beacon/)?v1/(?:batch|import|track|identify|page|screen|group|alias|[btipsga])"
_POSTHOG = r"batch|capture|e|i/v0/e|i/v1/analytics/events"
_Event = dict[str, Any]
_Events = _Event | Annotated[list[_Event], msgspec.Meta(max_length=limits.POSTED_EVENTS)]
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
_SENT_AT = ("sentAt", "sent_at", "created_at")
_MINUTE, _MILLISECOND_DIGITS = timedelta(minutes=1), 13


class Stored(msgspec.Struct):
    """The request is in the store, and will be counted whatever happens next."""

    stored: Annotated[int, msgspec.Meta(description="The events that it held")]
    repeated: Annotated[
        bool, msgspec.Meta(description="Whether it came before, with this Idempotency-Key")
    ]


class SdkReader:
    """Bounds the memory that SDKs' bodies take: they are read before their key is known."""

    def __init__(self) -> None:
        self._in_hand = 0
        # Unzipped and parsed, a body is many times its size.
        self._one_at_a_time = CapacityLimiter(1)

    async def post_of(self, request: Request, convert: Callable[[bytes], Post]) -> Post:
        body = bytearray()
        try:
            async for chunk in chunks_of(request):
                body += chunk
                self._in_hand += len(chunk)
                if self._in_hand > _BYTES_IN_HAND and len(body) > _SMALL_BODY_BYTES:
                    raise HttpError(503, "too many large bodies are in hand. Retry.", RETRY_SOON)
            return await to_thread.run_sync(
                lambda: convert(bytes(body)), limiter=self._one_at_a_time
            )
        finally:
            self._in_hand -= len(body)


class SdkBody(NamedTuple):
    """One event, a list of them, or an envelope.

    >>> body = SdkBody.parse(b'{"api_key": "k", "batch": [{"uuid": "u1", "timestamp": 5}]}')
    >>> body.key, body.records(now=0)[0]
    ('k', [b'{"uuid":"u1","timestamp":5}'])
    """

    events: list[Any]
    key: str
    """The write key, if the body has one."""
    sent_at: Any = None
    """By the device's clock, if the envelope says."""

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
        return cls(
            events,
            next((key for key in keys if key and isinstance(key, str)), ""),
            next(filter(None, map(envelope.get, _SENT_AT)), None),
        )

    def records(self, now: int, sent_at: Any = None) -> tuple[list[bytes], list[bytes | None]]:
        """Each event in JSON, and what tells it from others when it is sent again.

        `sent_at` is the time of sending that the URL gives, if any.
        """
        ids = [_message_id(fields_of(event)) for event in self.events]
        if None in ids:
            # PostHog's old SDKs send no id, but they retry the very same events.
            batch = hashlib.sha256(encoded(self.events)).digest()
            for place, event in enumerate(self.events):
                if ids[place] is None and fields_of(event).get("timestamp"):
                    ids[place] = b"%b%d" % (batch, place)
        for event in self.events:
            _complete(fields_of(event), now, self.sent_at or sent_at)
        return list(map(encoded, self.events)), ids


def posted_sources(config: Config) -> list[str]:
    return [name for name, source in config.event_sources.items() if source.url == HTTP]


def admit(request: Request, name: str, key: str, *, from_sdk: bool = True) -> bool:
    """Raise unless the caller may post to this source. True if `key` is its write key."""
    config = service_of(request).config
    access: AccessPolicy = request.app.state.access
    source = config.event_sources.get(name)
    if refusal := access.refusal_to_post(request.headers, source, key, from_sdk=from_sdk):
        raise refusal
    if source is None or source.url != HTTP:
        hint = did_you_mean(name[:100], posted_sources(config))
        raise HttpError(404, f'there is no source "{name}" with url = "http".{hint}')
    return key == source.write_key


@routes.post(
    "/v1/sources/{name}/events",
    **described(Stored, takes=_Events, names="sources", errors=[429, 503]),
)
async def post_events(name: str, request: Request, key: IdempotencyKey = None) -> Response:
    """Store an object, an array, JSON Lines or Segment's `{"batch": [...]}`: all of it, or none.

    An event that a model can't count is set aside later, like one from any other source.
    """
    by_write_key = admit(request, name, bearer_of(request.headers), from_sdk=False)
    secret = service_of(request).config.sources[name].write_key or ""
    body = await body_of(request)
    events = await inline_if(len(body) <= _INLINE_BYTES, lambda: _events_in(body, secret))
    post = Post(name, events, key or None, body, by_write_key=by_write_key)
    is_new = await service_of(request).post(post)
    return json_response(Stored(len(events), repeated=not is_new))


class _EventPaths(PathConvertor):
    regex = f"(?:{_SEGMENT}|{_POSTHOG})/?"


class _FlagPaths(PathConvertor):
    regex = "(?:flags|decide)/?"


register_url_convertor("events", _EventPaths())
register_url_convertor("flags", _FlagPaths())


class _SdkRoute(APIRoute):
    """Gives an error also under the names that the SDKs read. RudderStack's fails without."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()

        async def handle(request: Request) -> Response:
            try:
                return await handler(request)
            except (HttpError, StreamBayesError) as error:
                refusal = http_error_of(request, error)
                if refusal.status == 429:  # posthog-js drops a batch after any 4xx.
                    refusal.status = 503
                return refusal.response(also=("code", "message", "detail"))

        return handle


sdk_routes = APIRouter(include_in_schema=False, route_class=_SdkRoute)


@sdk_routes.post("/v1/sources/{name}/{path:events}")
async def post_from_sdk(name: str, request: Request) -> Response:
    service = service_of(request)
    if key := _key_outside_body(request):
        admit(request, name, key)  # Before the body is read, where that is possible.

    def as_post(body: bytes) -> Post:
        coding = coding_of(request)
        if not key:  # Parsing costs far more than sending, so it is only for those who have a key.
            _admit_any(request, name, chain([""], possible_keys(body, coding)))
        sent = SdkBody.parse(body, coding)
        by_write_key = admit(request, name, key or sent.key)
        in_url = request.query_params.get("sent_at") or request.query_params.get("_")
        records, ids = sent.records(service.arrival_times(1)[0], in_url)
        records = without_key(records, key or sent.key)
        return Post(
            name, records, body=b"".join(records), message_ids=ids, by_write_key=by_write_key
        )

    await service.post(await request.app.state.sdk_reader.post_of(request, as_post))
    # Segment's SDKs look for `success`, and PostHog's for `status`, or `results` with failures.
    return json_response({"success": True, "status": 1, "results": {}})


@sdk_routes.post("/v1/sources/{name}/{path:flags}")
async def posthog_flags() -> Response:
    # After an answer with errors, the SDK keeps the flags that it was started with.
    return json_response({"featureFlags": {}, "flags": {}, "errorsWhileComputingFlags": True})


@sdk_routes.get("/v1/sources/{name}/array/{key}/config")
async def posthog_settings(name: str, key: str, request: Request) -> Response:
    admit(request, name, key)
    return json_response({"supportedCompression": ["gzip-js"], "autocapture_opt_out": False})


@sdk_routes.get("/v1/sources/{name}/array/{key}/config.js")
async def posthog_settings_script() -> Response:
    # Finding nothing here, the SDK asks for the JSON.
    return Response(b"", headers=NO_SNIFFING, media_type="text/javascript")


@sdk_routes.get("/v1/sources/{name}/v1/projects/{key}/settings")
async def segment_settings(name: str, key: str, request: Request) -> Response:
    admit(request, name, key)
    source_path = request.scope["raw_path"].decode().rpartition("/v1/projects/")[0]
    # Without a host of ours, a page that names none would send its events to Segment.
    destination = {
        "apiKey": key,
        "apiHost": f"{request.url.netloc}{source_path}/v1",
        "protocol": "https" if request.headers.get("x-forwarded-proto") == "https" else "http",
    }
    settings = {"integrations": {"Segment.io": destination}, "metrics": {"sampleRate": 0}}
    return json_response(settings, headers={"Cache-Control": "no-store"})


@sdk_routes.get("/v1/sources/{name}/sourceConfig/")
async def rudderstack_settings(name: str, request: Request) -> Response:
    admit(request, name, _key_outside_body(request))
    return json_response(
        {"source": {"id": name, "enabled": True, "config": {}, "destinations": []}}
    )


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


def _events_in(body: bytes, secret: str) -> list[bytes]:
    items = items_of(body, limits.POSTED_EVENTS)
    events: list[bytes] = []
    room = limits.CONTEXT_BYTES
    for text in items.texts:
        inside = unwrap(text, room)
        events += [text] if inside is None else inside
        room -= sum(map(len, inside or ()))
    check_count(len(events), limits.POSTED_EVENTS)
    check_objects(JsonItems(events, items.single and len(events) == 1))
    return without_key(events, secret)


def _admit_any(request: Request, name: str, keys: Iterable[str]) -> None:
    """Raise unless one of the keys may post. A 403 is of a right key, so it says most."""
    refusals = []
    for key in keys:
        try:
            admit(request, name, key)
        except HttpError as refusal:
            refusals.append(refusal)
        else:
            return
    raise max(reversed(refusals), key=lambda refusal: refusal.status)


def _key_outside_body(request: Request) -> str:
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "basic":
        return given.strip() or request.query_params.get("writeKey", "")
    try:
        return base64.b64decode(given).decode().removesuffix(":")
    except ValueError:
        return given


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


def _complete(event: dict[str, Any], now: int, sent_at: Any) -> None:
    """Fill in what the vendors' own servers do, so that all SDKs' events have the same fields."""
    if "distinct_id" in (properties := fields_of(event.get("properties"))):
        event.setdefault("distinct_id", properties["distinct_id"])
    if not (given := event.get("timestamp") or event.get("originalTimestamp")):
        offset = event.get("offset")  # Its age, from PostHog's older browser SDKs.
        age = offset if isinstance(offset, int) and 0 < offset < _LONGEST_OFFSET_MS else 0
        event["timestamp"] = datetime_of(now - 1_000 * age)
        return
    event["timestamp"] = given
    time, sent = _moment(given), _moment(sent_at or event.get("sentAt"))
    # The difference includes the time on the way, which must not put an order before its exposure.
    if time and sent and abs(error := datetime_of(now) - sent) >= _MINUTE:
        with suppress(OverflowError):
            event["timestamp"] = time + round(error / _MINUTE) * _MINUTE
            event.setdefault("originalTimestamp", given)


def _moment(given: Any) -> datetime | None:
    """From ISO 8601 with a zone, as SDKs write it, or from milliseconds in a URL."""
    with suppress(TypeError, ValueError, OverflowError):
        if isinstance(given, str) and given.isdigit() and len(given) == _MILLISECOND_DIGITS:
            return datetime_of(1_000 * int(given))
        if (time := datetime.fromisoformat(given)).tzinfo:
            return time
    return None
