"""The routes that analytics SDKs call when their host is an `http` source."""

import base64
from collections.abc import Callable, Coroutine, Iterable
from itertools import chain
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute
from starlette.convertors import PathConvertor, register_url_convertor

from stream_bayes.errors import StreamBayesError
from stream_bayes.server.bodies import coding_of
from stream_bayes.server.events import admit
from stream_bayes.server.responses import NO_SNIFFING, HttpError, http_error_of, json_response
from stream_bayes.server.sdk_bodies import SdkBody, possible_keys, without_key
from stream_bayes.server.service import service_of
from stream_bayes.store.inbox import Post

_SEGMENT = r"(?:beacon/)?v1/(?:batch|import|track|identify|page|screen|group|alias|[btipsga])"
_POSTHOG = r"batch|capture|e|i/v0/e|i/v1/analytics/events"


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


routes = APIRouter(include_in_schema=False, route_class=_SdkRoute)


@routes.post("/v1/sources/{name}/{path:events}")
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

    await service.post(await request.app.state.sdk_parser.post_of(request, as_post))
    # Segment's SDKs look for `success`, and PostHog's for `status`, or `results` with failures.
    return json_response({"success": True, "status": 1, "results": {}})


@routes.post("/v1/sources/{name}/{path:flags}")
async def posthog_flags() -> Response:
    # After an answer with errors, the SDK keeps the flags that it was started with.
    return json_response({"featureFlags": {}, "flags": {}, "errorsWhileComputingFlags": True})


@routes.get("/v1/sources/{name}/array/{key}/config")
async def posthog_settings(name: str, key: str, request: Request) -> Response:
    admit(request, name, key)
    return json_response({"supportedCompression": ["gzip-js"], "autocapture_opt_out": False})


@routes.get("/v1/sources/{name}/array/{key}/config.js")
async def posthog_settings_script() -> Response:
    # Finding nothing here, the SDK asks for the JSON.
    return Response(b"", headers=NO_SNIFFING, media_type="text/javascript")


@routes.get("/v1/sources/{name}/v1/projects/{key}/settings")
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


@routes.get("/v1/sources/{name}/sourceConfig/")
async def rudderstack_settings(name: str, request: Request) -> Response:
    admit(request, name, _key_outside_body(request))
    return json_response(
        {"source": {"id": name, "enabled": True, "config": {}, "destinations": []}}
    )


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
