"""The routes, put together."""

from functools import cache

from fastapi import FastAPI
from starlette.responses import Response
from starlette.types import ASGIApp

from stream_bayes.server import events, inference, page, predictions, probes, reports
from stream_bayes.server.access import Access, guarded
from stream_bayes.server.answers import EXPECTED_ERRORS, answer_error
from stream_bayes.server.openapi import document
from stream_bayes.server.service import Service

ROUTERS = [part.routes for part in (predictions, events, reports, probes, inference, page)]


def app_of(service: Service, access: Access) -> ASGIApp:
    app = FastAPI(
        docs_url=None,  # FastAPI's two pages load their scripts from other sites.
        redoc_url=None,
        redirect_slashes=False,
        default_response_class=Response,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=dict.fromkeys([*EXPECTED_ERRORS, Exception], answer_error),
    )
    app.state.service = service
    for router in ROUTERS:
        app.include_router(router)
    names = {
        "models": list(service.config.models),
        "classifiers": list(service.classifiers),
        "sources": events.posted_sources(service.config),
    }
    app.openapi = cache(lambda: document(app, names, token=bool(access.token)))  # type: ignore[method-assign]
    return guarded(app, access)
