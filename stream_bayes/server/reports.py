"""Looking at the models: the report, a group's history, and the metrics."""

from collections import defaultdict
from typing import Annotated

import msgspec
from fastapi import APIRouter, Query, Request, Response
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from stream_bayes import limits
from stream_bayes.report import Curve, Group, ModelReport, Report
from stream_bayes.server.answers import NO_SNIFFING, answer
from stream_bayes.server.bodies import body_of, decoded
from stream_bayes.server.openapi import described
from stream_bayes.server.service import service_of

routes = APIRouter()

_PRIOR = "A prior to try in place of each model's own, such as `5%:100`. Nothing is changed"
_ROWS = "Only this many rows of each model: those with most trials, and whole experiments"


class HistoryRequest(msgspec.Struct, forbid_unknown_fields=True):
    groups: Annotated[
        list[Group],
        msgspec.Meta(max_length=limits.HISTORY_GROUPS, description="Each as a row's `group`"),
    ]
    prior: Annotated[str | None, msgspec.Meta(description=_PRIOR)] = None


@routes.get("/v1/report", **described(Report, errors=[422, 503]))
async def report(
    request: Request,
    prior: Annotated[str | None, Query(description=_PRIOR)] = None,
    rows: Annotated[int | None, Query(ge=0, description=_ROWS)] = None,
) -> Response:
    """Every model's figures, as `show --json` prints them."""
    service = service_of(request)

    def look() -> Response:
        models = service.report(prior or None).models
        if rows is not None:
            models = {name: _shortened(model, rows) for name, model in models.items()}
        return answer(Report(models))

    return await service.look(look)


@routes.post(
    "/v1/models/{name}/history",
    **described(list[Curve], takes=HistoryRequest, names="models", errors=[503]),
)
async def history(name: str, request: Request) -> Response:
    """How the figures of some rows came to be. A classifier gives its learning curves."""
    service = service_of(request)
    service.check_model(name)
    body = await body_of(request)

    def look() -> Response:
        asked = decoded(body, HistoryRequest)
        service.check_store_answers()
        return answer(service.reporter.history(name, asked.groups, asked.prior or None))

    return await service.look(look)


@routes.get("/metrics", **described(str, media="text/plain"))
async def metrics(request: Request) -> Response:
    """The report for Prometheus. While the store is down, it has no estimates."""
    service = service_of(request)
    text = await service.look(lambda: generate_latest(service.collector))
    return Response(text, headers=NO_SNIFFING, media_type=CONTENT_TYPE_PLAIN_0_0_4)


def _shortened(model: ModelReport, most: int) -> ModelReport:
    """The rows with most trials, in their order. An experiment's rows stay together."""
    together: defaultdict[object, list[int]] = defaultdict(list)
    for place, row in enumerate(model.rows):
        together[row.group["experiment"] if "experiment" in row.own_labels else place].append(place)
    trials = [getattr(row, "trials", 0) for row in model.rows]
    kept: list[int] = []
    for places in sorted(together.values(), key=lambda places: -sum(trials[at] for at in places)):
        if len(kept) < most:
            kept += places
    if len(kept) == len(model.rows):
        return model
    warning = f"Of {len(model.rows):,} rows, these are the {len(kept):,} with most trials."
    rows = [model.rows[place] for place in sorted(kept)]
    return msgspec.structs.replace(model, rows=rows, warnings=[*model.warnings, warning])
