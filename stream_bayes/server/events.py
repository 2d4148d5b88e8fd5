"""Posting events to an `http` source."""

from typing import Annotated, Any, cast

import msgspec
from fastapi import APIRouter, Header, Request, Response
from starlette.concurrency import run_in_threadpool

from stream_bayes import limits
from stream_bayes.config import Config
from stream_bayes.errors import did_you_mean
from stream_bayes.events.envelopes import unwrap
from stream_bayes.server.access import AccessPolicy, bearer_of
from stream_bayes.server.bodies import JsonItems, body_of, check_count, check_objects, items_of
from stream_bayes.server.openapi import described
from stream_bayes.server.responses import HttpError, json_response
from stream_bayes.server.sdk_bodies import without_key
from stream_bayes.server.service import service_of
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
_SHORT_BODY_BYTES = 4_096
_Event = dict[str, Any]
_Events = _Event | Annotated[list[_Event], msgspec.Meta(max_length=limits.POSTED_EVENTS)]


class Stored(msgspec.Struct):
    """The request is in the store, and will be counted whatever happens next."""

    stored: Annotated[int, msgspec.Meta(description="The events that it held")]
    repeated: Annotated[
        bool, msgspec.Meta(description="Whether it came before, with this Idempotency-Key")
    ]


def posted_sources(config: Config) -> list[str]:
    return [name for name, one in config.event_sources.items() if one.url == HTTP]


def admit(request: Request, name: str, key: str, *, from_sdk: bool = True) -> bool:
    """Raise unless the caller may post to this source. True if `key` is its write key."""
    config, access = service_of(request).config, cast(AccessPolicy, request.app.state.access)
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
    # For a short body, handing over to a thread and back would cost more than the work.
    is_short = len(body) <= _SHORT_BODY_BYTES
    events = (
        _events_in(body, secret) if is_short else await run_in_threadpool(_events_in, body, secret)
    )
    post = Post(name, events, key or None, body, by_write_key=by_write_key)
    is_new = await service_of(request).post(post)
    return json_response(Stored(len(events), repeated=not is_new))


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
