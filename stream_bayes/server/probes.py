"""Liveness and readiness probes."""

from typing import Literal

import msgspec
from fastapi import APIRouter, Request, Response

from stream_bayes.report import Health
from stream_bayes.server.openapi import described
from stream_bayes.server.responses import RETRY_SOON, HttpError, json_response
from stream_bayes.server.service import service_of

routes = APIRouter()


class ProbeStatus(msgspec.Struct):
    status: Literal["ok"]


@routes.get("/healthz", **described(ProbeStatus))
async def alive() -> Response:
    """Succeeds while the process answers, whatever the state of its store and sources."""
    return json_response(ProbeStatus("ok"))


@routes.get("/readyz", **described(ProbeStatus, errors=[503]))
async def ready(request: Request) -> Response:
    """Succeeds while the store answers and every source is being read."""
    service = service_of(request)
    if problem := service.store_problem():
        problems = {"the store": problem}
    else:
        sources = service.health().sources.items()
        problems = {f'the source "{name}"': one.problem for name, one in sources if one.problem}
    if not problems:
        return json_response(ProbeStatus("ok"))
    # A reason may name hosts, paths and values, and a probe needs no token.
    trusted = request.scope["trusted"]
    reasons = (f"{what} is not ready{f': {why}' * trusted}" for what, why in problems.items())
    raise HttpError(503, "; ".join(reasons), RETRY_SOON)


@routes.get("/v1/health", **described(Health))
async def health(request: Request) -> Response:
    """This worker's sources: their speed, their lag, and what holds them up."""
    return json_response(service_of(request).health())
