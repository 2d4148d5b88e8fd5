"""Posting events to an `http` source: as plain JSON, or from an analytics SDK whose host it is."""

import base64
from collections.abc import Callable, Coroutine, Iterable
from itertools import chain
from typing import Annotated, Any

import msgspec
from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, Header, Request, Response
from fastapi.routing import APIRoute
from starlette.convertors import PathConvertor, register_url_convertor

from stream_bayes import limits
from stream_bayes.config import Config
from stream_bayes.errors import StreamBayesError, did_you_mean
from stream_bayes.events.envelopes import unwrap
from stream_bayes.server.access import AccessPolicy, bearer_of
from stream_bayes.server.bodies import (
    JsonItems,
    body_of,
    check_count,
    check_objects,
    chunks_of,
    coding_of,
    items_of,
)
from stream_bayes.server.openapi import described
from stream_bayes.server.responses import (
    NO_SNIFFING,
    RETRY_SOON,
    HttpError,
    http_error_of,
    json_response,
)
from stream_bayes.server.sdk_bodies import SdkBody, possible_keys, without_key
from stream_bayes.server.service import inline_if, service_of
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
        records, ids = sent.records(service.arrival_times(1)[0])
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
