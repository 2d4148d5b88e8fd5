"""A classifier's routes: predict, learn and unlearn."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np
from fastapi import APIRouter, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from stream_bayes import limits
from stream_bayes.config import ARRIVAL_TIME
from stream_bayes.errors import InputError, LimitError, did_you_mean, prefixed
from stream_bayes.events.events import read_events
from stream_bayes.events.json_records import DictRecords
from stream_bayes.events.parse_options import ParseOptions
from stream_bayes.events.paths import flattened
from stream_bayes.models.classifier import scoring
from stream_bayes.models.classifier.prediction import Prediction, first_classes
from stream_bayes.server.bodies import body_of, check_objects, decoded, items_of
from stream_bayes.server.events import IdempotencyKey, Stored
from stream_bayes.server.openapi import described
from stream_bayes.server.responses import HttpError, json_response
from stream_bayes.server.service import Service, service_of
from stream_bayes.store.inbox import Post

routes = APIRouter()

Result = TypeVar("Result")
_Name = str | int | float | bool | None

_SMALL_BODY_BYTES = 2_048
_TOP = "Give only so many of the likeliest classes, best first"
_EPOCH = datetime.fromtimestamp(0, UTC)


class Unlearned(msgspec.Struct):
    unlearned: int
    """How many labelled events were taken back."""


class PredictRequest(msgspec.Struct, forbid_unknown_fields=True):
    features: Annotated[dict[str, Any], msgspec.Meta(description="Values by field")]
    id: Annotated[_Name, msgspec.Meta(description="Keeps the features for a late label")] = None
    top: Annotated[int, msgspec.Meta(ge=1, description=_TOP)] | None = None


class LearnRequest(msgspec.Struct, forbid_unknown_fields=True):
    label: Annotated[str | int | float | bool, msgspec.Meta(description="The true class")]
    features: Annotated[dict[str, Any] | None, msgspec.Meta(description="Values by field")] = None
    id: Annotated[_Name, msgspec.Meta(description="The id that the features came with")] = None


class UnlearnRequest(msgspec.Struct, forbid_unknown_fields=True):
    since: Annotated[str | float | None, msgspec.Meta(description="From this time on")] = None
    until: Annotated[str | float | None, msgspec.Meta(description="Before this time")] = None
    id: Annotated[_Name | list[_Name], msgspec.Meta(description="Keys or event ids")] = None
    label: Annotated[_Name | list[_Name], msgspec.Meta(description="Labels")] = None


_PredictRequests = Annotated[
    list[PredictRequest], msgspec.Meta(max_length=limits.POSTED_PREDICTIONS)
]
_LearnRequests = Annotated[list[LearnRequest], msgspec.Meta(max_length=limits.POSTED_EVENTS)]


@routes.post(
    "/v1/models/{name}/predict",
    **described(
        Prediction | list[Prediction],
        takes=PredictRequest | _PredictRequests,
        names="classifiers",
        errors=[429, 503],
    ),
)
async def predict(
    name: str,
    request: Request,
    key: IdempotencyKey = None,
    top: Annotated[int | None, Query(ge=1, description=_TOP)] = None,
) -> Response:
    """A prediction, or a list for a list. Only one with an id needs the store."""
    service = service_of(request)
    service.classifier(name)
    body = await body_of(request)
    response, events = await _inline_or_in_thread(
        lambda: _predicted(service, name, body, top), body
    )
    if events:
        # The two routes share an inbox, and a caller may well use a ticket's id as both keys.
        own_key = f"predict {key}" if key else None
        await service.post(Post(_inbox(service, name), events, own_key, body))
    return response


@routes.post(
    "/v1/models/{name}/learn",
    **described(
        Stored, takes=LearnRequest | _LearnRequests, names="classifiers", errors=[429, 503]
    ),
)
async def learn(name: str, request: Request, key: IdempotencyKey = None) -> Response:
    """Store a label with its features or their id, or a list of them: all of it, or none."""
    service = service_of(request)
    service.classifier(name)
    body = await body_of(request)
    events = await _inline_or_in_thread(lambda: _training_records(service, name, body), body)
    own_key = f"learn {key}" if key else None
    is_new = await service.post(Post(_inbox(service, name), events, own_key, body))
    return json_response(Stored(len(events), repeated=not is_new))


@routes.post(
    "/v1/models/{name}/unlearn",
    **described(Unlearned, takes=UnlearnRequest, names="classifiers", errors=[503]),
)
async def unlearn(name: str, request: Request) -> Response:
    """Take back the labelled events that meet all that is given, as if they had never come."""
    service = service_of(request)
    service.classifier(name)
    items = items_of(await body_of(request), 1)
    check_objects(items)
    if not items.single:
        raise InputError("give one object, not a list. Its id and its label may be lists.")
    choice = msgspec.structs.asdict(decoded(items.texts[0], UnlearnRequest))
    return json_response(Unlearned(await run_in_threadpool(service.unlearn, name, choice)))


def check_size(probabilities: int, way_out: str) -> None:
    if probabilities > limits.POSTED_PROBABILITIES:
        raise LimitError(
            f"the predictions times their classes are over {limits.POSTED_PROBABILITIES:,}. "
            f"{way_out}"
        )


async def _inline_or_in_thread(work: Callable[[], Result], body: bytes) -> Result:
    """For one short item, handing over to a thread and back would cost more than the work."""
    if len(body) <= _SMALL_BODY_BYTES and body.count(b'"features"') <= 1:
        return work()
    return await run_in_threadpool(work)


def _predicted(
    service: Service, name: str, body: bytes, top: int | None
) -> tuple[Response, list[bytes]]:
    items = items_of(body, limits.POSTED_PREDICTIONS)
    check_objects(items)
    requests, classes = [], len(service.classifier(name).classes())
    for index, text in enumerate(items.texts):
        with prefixed(items.place(index), InputError, HttpError):
            requests.append(decoded(text, PredictRequest))
    check_size(
        sum(min(item.top or top or classes, classes) for item in requests),
        "Ask for only the likeliest with `top`, or send fewer at a time.",
    )
    predictions, events = [], []
    for index, item in enumerate(requests):
        with prefixed(items.place(index), InputError, HttpError):
            wanted = item.top or top
            if item.id is None:
                prediction = service.classifier(name).predict(item.features, wanted)
            else:
                event = _event(service, name, item.features, None, item.id)
                enough = wanted and max(wanted, scoring.CLASSES_KEPT)
                prediction = service.classifier(name).predict(item.features, enough)
                events.append(
                    event | {scoring.SERVED: scoring.kept(prediction.probabilities, classes)}
                )
                prediction = first_classes(prediction, wanted)
            predictions.append(msgspec.Raw(msgspec.json.encode(prediction)))
    records = _records(service, name, events) if events else []
    return json_response(predictions[0] if items.single else predictions), records


def _training_records(service: Service, name: str, body: bytes) -> list[bytes]:
    model, items = service.classifier(name).operator, items_of(body, limits.POSTED_EVENTS)
    check_objects(items)
    events = []
    for index, text in enumerate(items.texts):
        with prefixed(items.place(index), InputError, HttpError):
            item = decoded(text, LearnRequest)
            events.append(_event(service, name, item.features, item.label, item.id))
    options = ParseOptions(decimal=service.config[name].decimals[0])
    known = service.classifier(name).classes()
    _check_classes(known, [event[model.label] for event in events], options)
    return _records(service, name, events)


def _event(
    service: Service, name: str, features: dict[str, Any] | None, label: _Name, id: _Name
) -> dict[str, Any]:
    model, decimals = service.classifier(name).operator, service.config[name].decimals
    event, fields = model.as_event(features, label, id, decimals), model.schema.features
    if features and all(event[field] is None for field in fields):
        given = flattened(features)
        # Learning from none of what was sent would hide a typing error for good.
        if given.keys().isdisjoint(fields):
            hint = did_you_mean(next(iter(given))[:100], fields)
            raise InputError(f"features: none of these is a field of this model.{hint}")
    return event


def _check_classes(known: Sequence[str], labels: list[_Name], options: ParseOptions) -> None:
    distinct = list({(type(label), label): {"label": label} for label in labels}.values())
    if len(known) + len(distinct) > limits.CLASSES:
        records = DictRecords(distinct, np.arange(len(distinct)), options)
        classes = {*known, *read_events(records, ["label"], options).text("label")}
        if len(classes) > max(limits.CLASSES, len(known)):
            raise LimitError(
                f"label: this would make {len(classes):,} classes, "
                f"and the limit is {limits.CLASSES:,}."
            )


def _inbox(service: Service, name: str) -> str:
    if name not in service.config.label_inboxes:
        raise HttpError(404, f'"{name}" only reads its source. `run` a config to teach it.')
    return service.config.label_inboxes[name]


def _records(service: Service, name: str, events: list[dict[str, Any]]) -> list[bytes]:
    if service.config.sources[_inbox(service, name)].time:
        for event, at in zip(events, service.arrival_times(len(events)), strict=True):
            event[ARRIVAL_TIME] = _EPOCH + timedelta(microseconds=at)
    return list(map(msgspec.json.encode, events))
