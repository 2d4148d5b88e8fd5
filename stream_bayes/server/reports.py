"""The routes that read any kind of model: reports, history, changes, rejects, metrics, probes."""

from typing import Annotated, Literal

import msgspec
from fastapi import APIRouter, Query, Request, Response
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from stream_bayes import limits
from stream_bayes.engine.overview import AllRejects, ModelDescription, all_rejects, describe_models
from stream_bayes.errors import ConfigError, UnavailableError
from stream_bayes.models.experiment.report import one_experiment
from stream_bayes.publishing.announcer import Changes, read_changes
from stream_bayes.report import Curve, Group, Health, Report, StateType
from stream_bayes.selection import PeriodSelection, RowSelection
from stream_bayes.server.bodies import (
    NO_SNIFFING,
    RETRY_SOON,
    HttpError,
    body_of,
    decoded,
    json_response,
)
from stream_bayes.server.openapi import described
from stream_bayes.server.service import service_of
from stream_bayes.settings import listed
from stream_bayes.store import catalog

routes = APIRouter()

_PRIOR = "A prior to try in place of each model's own, such as `5%:100`. Nothing is changed"
_ROWS = "Only this many rows of each model: those with most trials, and whole experiments"
_SORT = "Rank by this figure, highest first, or by this field of the group, from A to Z"
_TOP = "Only the first so many by `sort`, which is `map` by default"
_SEARCH = "Only the rows with all these words in their group, in any letter case"
_SINCE = "For rates: count from this time on, in place of any window"
_UNTIL = "For rates: count up to this time, which is not included"
_STEP = "For rates: a row for each period of this length, such as `1h` or `1d`"
_GROUP = 'With `model`: only the rows with these values in their group, as `{"item": "i7"}`'
_EXPERIMENT = "With `model`: only this experiment, with its decision and all its rows"


class HistoryRequest(msgspec.Struct, forbid_unknown_fields=True):
    groups: Annotated[
        list[Group],
        msgspec.Meta(max_length=limits.HISTORY_GROUPS, description="Each as a row's `group`"),
    ]
    prior: Annotated[str | None, msgspec.Meta(description=_PRIOR)] = None
    since: Annotated[str | None, msgspec.Meta(description=_SINCE)] = None
    until: Annotated[str | None, msgspec.Meta(description=_UNTIL)] = None


class ProbeStatus(msgspec.Struct):
    status: Literal["ok"]


@routes.get("/v1/report", **described(Report, errors=[404, 422, 503]))
async def report(
    request: Request,
    model: Annotated[str | None, Query(description="Only this model")] = None,
    prior: Annotated[str | None, Query(description=_PRIOR)] = None,
    rows: Annotated[int | None, Query(ge=0, description=_ROWS)] = None,
    sort: Annotated[str | None, Query(description=_SORT)] = None,
    top: Annotated[int | None, Query(ge=1, description=_TOP)] = None,
    bottom: Annotated[int | None, Query(ge=1, description="Only the last so many")] = None,
    search: Annotated[str | None, Query(max_length=1_000, description=_SEARCH)] = None,
    since: Annotated[str | None, Query(max_length=100, description=_SINCE)] = None,
    until: Annotated[str | None, Query(max_length=100, description=_UNTIL)] = None,
    step: Annotated[str | None, Query(max_length=100, description=_STEP)] = None,
    group: Annotated[str | None, Query(description=_GROUP)] = None,
    experiment: Annotated[str | None, Query(description=_EXPERIMENT)] = None,
) -> Response:
    """Every model's figures, as `show --json` prints them."""
    service = service_of(request)
    service.check_model(model)
    if model is None and (group is not None or experiment is not None):
        raise ConfigError("model: name the one that the group or experiment belongs to.")
    try:
        values = msgspec.json.decode(group, type=Group) if group else {}
    except msgspec.DecodeError:
        raise ConfigError('group: write it as a row has it, such as {"item": "i7"}.') from None
    if experiment is not None:
        values["experiment"] = experiment
    chosen = RowSelection(
        group=tuple(values.items()),
        search=search or None,
        sort=sort or None,
        top=top,
        bottom=bottom,
        most=rows,
    )
    prior, period = prior or None, PeriodSelection(since, until, step)

    def read() -> Report:
        found = service.reporter.report(prior, chosen, period, listed(model))
        return found if experiment is None else Report(one_experiment(found.models, experiment))

    return await service.answer(read)


@routes.post(
    "/v1/models/{name}/history",
    **described(list[Curve], takes=HistoryRequest, names="models", errors=[503]),
)
async def history(name: str, request: Request) -> Response:
    """How the figures of some rows came to be. A classifier gives its learning curves."""
    service = service_of(request)
    service.check_model(name)
    body = await body_of(request)

    def read() -> list[Curve]:
        asked = decoded(body, HistoryRequest)
        period = PeriodSelection(asked.since, asked.until)
        return service.reporter.history(name, asked.groups, asked.prior or None, period)

    return await service.answer(read)


@routes.get("/v1/changes", **described(Changes, errors=[404, 422, 503]))
async def changes(
    request: Request,
    model: Annotated[str | None, Query(description="Only this model's")] = None,
    type: Annotated[StateType | None, Query(description="Only those of this type")] = None,
    since: Annotated[str | None, Query(description="Announced at this time or later")] = None,
    until: Annotated[str | None, Query(description="Announced before this time")] = None,
    last: Annotated[int, Query(ge=1, le=limits.CHANGES_KEPT, description="The newest")] = 1_000,
) -> Response:
    """Past decisions, alarms and other changes of state, as `changes --json` prints them."""
    service = service_of(request)
    service.check_model(model)
    config, database = service.config, service.reporter.database
    return await service.answer(
        lambda: read_changes(
            config, database, last, model=model, kind=type, since=since, until=until
        )
    )


@routes.get("/metrics", **described(str, media="text/plain"))
async def metrics(request: Request) -> Response:
    """The report for Prometheus. While the store is down, it has no estimates."""
    service = service_of(request)
    try:
        text = await service.read(service.scraper.text)
    except UnavailableError:  # The store hangs.
        text = service.scraper.text_without_store()
    text += generate_latest(service.own_metrics.registry)
    return Response(text, headers=NO_SNIFFING, media_type=CONTENT_TYPE_PLAIN_0_0_4)


@routes.get("/v1/models", **described(dict[str, ModelDescription]))
async def models(request: Request) -> Response:
    """Each model's kind, sources and settings, by its name."""
    return json_response(describe_models(service_of(request).config))


@routes.get("/v1/rejects", **described(AllRejects, errors=[503]))
async def rejects(request: Request) -> Response:
    """How many events were rejected and, for each model and reason, the field and a place."""
    service = service_of(request)

    def read() -> AllRejects:
        with service.reporter.database.reading() as connection:
            records = catalog.records(connection).items()
            ids = {name: record.id for name, record in records if name in service.config.models}
            return all_rejects(connection, service.config, ids)

    return await service.answer(read)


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
        problems = {
            f'the source "{name}"': source.problem
            for name, source in service.health().sources.items()
            if source.problem
        }
    if not problems:
        return json_response(ProbeStatus("ok"))
    # A reason may name hosts, paths and values, and a probe needs no token.
    if request.scope["trusted"]:
        reasons = [f"{what} is not ready: {why}" for what, why in problems.items()]
    else:
        reasons = [f"{what} is not ready" for what in problems]
    raise HttpError(503, "; ".join(reasons), RETRY_SOON)


@routes.get("/v1/health", **described(Health))
async def health(request: Request) -> Response:
    """This worker's sources: their speed, their lag, and what holds them up."""
    return json_response(service_of(request).health())
