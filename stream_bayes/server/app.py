"""The routes, put together."""

from functools import cache

from fastapi import Depends, FastAPI, Request
from starlette.responses import Response
from starlette.types import ASGIApp

from stream_bayes.errors import did_you_mean
from stream_bayes.server import (
    estimates,
    events,
    inference,
    overview,
    page,
    predictions,
    probes,
    reports,
    sdks,
)
from stream_bayes.server.access import AccessPolicy, guarded
from stream_bayes.server.openapi import document
from stream_bayes.server.responses import EXPECTED_ERRORS, HttpError, error_response, json_response
from stream_bayes.server.sdk_parser import SdkParser
from stream_bayes.server.service import Service

ROUTERS = [
    part.routes
    for part in (predictions, estimates, events, reports, overview, probes, inference, page)
]


def app_of(service: Service, access: AccessPolicy) -> ASGIApp:
    app = FastAPI(
        openapi_url=None,  # With it come two pages that load their scripts from other sites.
        redirect_slashes=False,
        default_response_class=Response,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=dict.fromkeys([*EXPECTED_ERRORS, Exception], error_response),
    )
    app.state.service, app.state.access = service, access
    app.state.sdk_parser = SdkParser()
    strict = [Depends(_check_query)]
    for router in ROUTERS:
        # A link to the page may have been given a tracking parameter on its way.
        app.include_router(router, dependencies=None if router is page.routes else strict)
    app.include_router(sdks.routes)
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

    source_routes = [*events.routes.routes, *sdks.routes.routes]
    checked = guarded(app, access, service.config.event_sources, source_routes)
    return service.own_metrics.measured(checked, routes_of=app)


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
