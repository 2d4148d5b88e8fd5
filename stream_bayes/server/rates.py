"""A rate's routes: its rows for the groups asked for, and a choice among them."""

from collections.abc import Sequence
from typing import Annotated

import msgspec
from fastapi import APIRouter, Request, Response

from stream_bayes import limits
from stream_bayes.models.rate.figures import DrawnRow
from stream_bayes.models.rate.runtime import RateRuntime
from stream_bayes.models.rate_rows import RateRow
from stream_bayes.server.bodies import body_of, decoded
from stream_bayes.server.openapi import described
from stream_bayes.server.service import service_of

routes = APIRouter()

_Groups = Annotated[
    list[dict[str, str | int | float | bool | None]],
    msgspec.Meta(description=f"Up to {limits.LOOKUP_GROUPS:,}, each with every field of `by`"),
]


class EstimatesRequest(msgspec.Struct, forbid_unknown_fields=True):
    groups: _Groups
    prior: Annotated[
        str | None, msgspec.Meta(description="A prior to try. `pooled` reads every group")
    ] = None


class ChoiceRequest(msgspec.Struct, forbid_unknown_fields=True):
    groups: _Groups
    top: Annotated[int, msgspec.Meta(ge=1, description="How many to choose")] = 1


class EstimatedRows(msgspec.Struct):
    rows: Sequence[RateRow]


class Choice(msgspec.Struct):
    rows: Sequence[DrawnRow]


@routes.post(
    "/v1/models/{name}/estimates",
    **described(EstimatedRows, takes=EstimatesRequest, names="rates", errors=[503]),
)
async def estimates(name: str, request: Request) -> Response:
    """A rate's row for each of these groups, in order. One never seen has its prior."""
    rate, body = service_of(request).runtime(name, RateRuntime), await body_of(request)

    def rows() -> EstimatedRows:
        asked = decoded(body, EstimatesRequest)
        return EstimatedRows(rate.estimate(asked.groups, asked.prior or None))

    return await service_of(request).answer(rows, is_lookup=True)


@routes.post(
    "/v1/models/{name}/choose",
    **described(Choice, takes=ChoiceRequest, names="rates", errors=[503]),
)
async def choose(name: str, request: Request) -> Response:
    """Thompson sampling: the groups with the highest draws from their posteriors, best first."""
    rate, body = service_of(request).runtime(name, RateRuntime), await body_of(request)

    def choice() -> Choice:
        asked = decoded(body, ChoiceRequest)
        return Choice(rate.choose(asked.groups, asked.top))

    return await service_of(request).answer(choice, is_lookup=True)
