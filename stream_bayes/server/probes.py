"""Whether the process lives, and whether it is counting."""

from typing import Literal

import msgspec
from fastapi import APIRouter, Request, Response

from stream_bayes.report import Health
from stream_bayes.server.answers import RETRY_SOON, RefusalError, answer
from stream_bayes.server.openapi import described
from stream_bayes.server.service import service_of

routes = APIRouter()


class Fine(msgspec.Struct):
    status: Literal["ok"]


@routes.get("/healthz", **described(Fine))
async def alive() -> Response:
    """Succeeds while the process answers, whatever the state of its store and sources."""
    return answer(Fine("ok"))


@routes.get("/readyz", **described(Fine, errors=[503]))
async def ready(request: Request) -> Response:
    """Succeeds while the store answers and every source is being read."""
    service = service_of(request)
    if problem := service.store_problem():
        problems = {"the store": problem}
    else:
        sources = service.health().sources.items()
        problems = {f'the source "{name}"': one.problem for name, one in sources if one.problem}
    if not problems:
        return answer(Fine("ok"))
    # A reason may name hosts, paths and values, and a probe needs no token.
    trusted = request.scope["trusted"]
    reasons = (f"{what} is not ready{f': {why}' * trusted}" for what, why in problems.items())
    raise RefusalError(503, "; ".join(reasons), RETRY_SOON)


@routes.get("/v1/health", **described(Health))
async def health(request: Request) -> Response:
    """This worker's sources: their speed, their lag, and what holds them up."""
    return answer(service_of(request).health())
