"""The routes put together, with those of the live page, whose files hold no data."""

import gzip
import zlib
from functools import cache

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from starlette.types import ASGIApp

from stream_bayes.errors import did_you_mean
from stream_bayes.models.kinds import KINDS
from stream_bayes.outputs import page
from stream_bayes.server import classifiers, events, inference, rates, reports
from stream_bayes.server.access import AccessPolicy, guarded
from stream_bayes.server.bodies import ERROR_HANDLERS, NO_SNIFFING, HttpError, json_response
from stream_bayes.server.openapi import document
from stream_bayes.server.service import Service

ROUTERS = [part.routes for part in (classifiers, rates, events, reports, inference)]
_page_routes = APIRouter(include_in_schema=False)


def app_of(service: Service, access: AccessPolicy) -> ASGIApp:
    app = FastAPI(
        openapi_url=None,  # With it come two pages that load their scripts from other sites.
        redirect_slashes=False,
        default_response_class=Response,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=ERROR_HANDLERS,
    )
    app.state.service, app.state.access = service, access
    app.state.sdk_reader = events.SdkReader()
    strict = [Depends(_check_query)]
    for router in ROUTERS:
        app.include_router(router, dependencies=strict)
    app.include_router(_page_routes)  # A link to the page may be given a tracking parameter.
    app.include_router(events.sdk_routes)
    names = {
        "models": list(service.config.models),
        "rates": service.config.of_kind("rate"),
        "classifiers": service.config.of_kind("classifier"),
        "sources": events.posted_sources(service.config),
    }
    described = cache(lambda: document(app, names, token=bool(access.token)))

    @app.get("/openapi.json", include_in_schema=False, dependencies=strict)
    def openapi() -> Response:
        return json_response(described())

    source_routes = [*events.routes.routes, *events.sdk_routes.routes]
    checked = guarded(app, access, service.config.event_sources, source_routes)
    return service.own_metrics.measured(checked, routes_of=app)


@_page_routes.get("/")
def live_page() -> Response:
    kinds = {kind.operator.kind: kind.operator.report_type for kind in KINDS.values()}
    return Response(page.live_page(kinds), headers=NO_SNIFFING, media_type="text/html")


@_page_routes.get("/assets/{name}")
def asset(name: str, request: Request) -> Response:
    if (found := page.asset(name)) is None:
        raise HttpError(404, f'there is no file "{name}".')
    content, media_type = found
    tag = f'W/"{zlib.crc32(content):x}"'
    headers = NO_SNIFFING | {"ETag": tag, "Cache-Control": "no-cache", "Vary": "Accept-Encoding"}
    if request.headers.get("if-none-match") == tag:
        return Response(status_code=304, headers=headers)
    if "gzip" in request.headers.get("accept-encoding", ""):
        content, headers["Content-Encoding"] = _zipped(content), "gzip"
    return Response(content, headers=headers, media_type=media_type)


@cache
def _zipped(content: bytes) -> bytes:
    return gzip.compress(content, compresslevel=1)


async def _check_query(request: Request) -> None:
    """Refuse unknown or repeated query parameters, rather than silently ignore them."""
    if not request.scope["query_string"]:
        return
    declared = {field.alias for field in request.scope["route"].dependant.query_params}
    known = declared - request.path_params.keys()  # A route doesn't know its prefix's parameters.
    for name in request.query_params:
        if name not in known:
            hint = did_you_mean(name[:100], known) or " This route takes none."
            raise HttpError(400, f'there is no query parameter "{name[:100]}".{hint}')
        if len(request.query_params.getlist(name)) > 1:
            raise HttpError(400, f"{name}: give it only once.")
