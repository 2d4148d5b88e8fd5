"""A classifier's routes: predict, learn and unlearn."""

from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from stream_bayes import limits
from stream_bayes.config import ARRIVAL_TIME
from stream_bayes.errors import InputError, LimitError, UnavailableError, prefixed
from stream_bayes.models.classifier import scoring
from stream_bayes.models.classifier.features import name_read
from stream_bayes.models.classifier.prediction import Prediction, first_classes, in_chunks
from stream_bayes.models.classifier.runtime import ClassifierRuntime
from stream_bayes.server.bodies import (
    HttpError,
    body_of,
    check_objects,
    decoded,
    items_of,
    json_response,
)
from stream_bayes.server.events import IdempotencyKey, Stored
from stream_bayes.server.openapi import described
from stream_bayes.server.service import Service, inline_if, service_of
from stream_bayes.settings import datetime_of
from stream_bayes.sources.inbox import inbox_partition
from stream_bayes.store.checkpoints import Checkpoints
from stream_bayes.store.inbox import Inbox, Post

routes = APIRouter()

_Name = str | int | float | bool | None

_INLINE_BYTES = 2_048
_TOP = "Give only so many of the likeliest classes, best first"


class Unlearned(msgspec.Struct):
    unlearned: int
    """How many labelled events were taken back."""


class Unmatched(Stored):
    warning: Annotated[str, msgspec.Meta(description="Why some of the labels teach nothing yet")]
    unmatched: Annotated[list[_Name], msgspec.Meta(description="Their ids")]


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
    service, classifier = service_of(request), classifier_of(request, name)
    body = await body_of(request)
    response, events = await inline_if(
        _is_short(body), lambda: _predicted(service, classifier, body, top)
    )
    if events:
        # The two routes share an inbox, and a caller may well use a ticket's id as both keys.
        own_key = f"predict {key}" if key else None
        await service.post(Post(_inbox(classifier), events, own_key, body))
    return response


@routes.post(
    "/v1/models/{name}/learn",
    **described(
        Stored, takes=LearnRequest | _LearnRequests, names="classifiers", errors=[429, 503]
    ),
)
async def learn(name: str, request: Request, key: IdempotencyKey = None) -> Response:
    """Store a label with its features or their id, or a list of them: all of it, or none."""
    service, classifier = service_of(request), classifier_of(request, name)
    body = await body_of(request)
    events, ids = await inline_if(
        _is_short(body), lambda: _training_records(service, classifier, body)
    )
    own_key = f"learn {key}" if key else None
    is_new = await service.post(Post(_inbox(classifier), events, own_key, body))
    if ids and (unmatched := await run_in_threadpool(_unmatched, classifier, ids)):
        warning = (
            f"No features are kept under {len(unmatched):,} of these ids, so their labels wait. "
            f"The features have yet to come, or expired after {classifier.operator.retention}."
        )
        return json_response(Unmatched(len(events), not is_new, warning, unmatched))
    return json_response(Stored(len(events), repeated=not is_new))


@routes.post(
    "/v1/models/{name}/unlearn",
    **described(Unlearned, takes=UnlearnRequest, names="classifiers", errors=[503]),
)
async def unlearn(name: str, request: Request) -> Response:
    """Take back the labelled events that meet all that is given, as if they had never come."""
    service, classifier = service_of(request), classifier_of(request, name)
    items = items_of(await body_of(request), 1)
    check_objects(items)
    if not items.single:
        raise InputError("give one object, not a list. Its id and its label may be lists.")
    choice = msgspec.structs.asdict(decoded(items.texts[0], UnlearnRequest))
    service.check_store_answers()
    count = await run_in_threadpool(classifier.unlearn, **choice)
    await run_in_threadpool(service.reporter.refresh)  # So that predictions follow it at once.
    return json_response(Unlearned(count))


def classifier_of(request: Request, name: str) -> ClassifierRuntime:
    return service_of(request).runtime(name, ClassifierRuntime)


def check_size(probabilities: int, way_out: str) -> None:
    if probabilities > limits.POSTED_PROBABILITIES:
        raise LimitError(
            f"the predictions times their classes are over {limits.POSTED_PROBABILITIES:,}. "
            f"{way_out}"
        )


def _is_short(body: bytes) -> bool:
    return len(body) <= _INLINE_BYTES and body.count(b'"features"') <= 1


def _predicted(
    service: Service, classifier: ClassifierRuntime, body: bytes, top: int | None
) -> tuple[Response, list[bytes]]:
    """The answer, and the records to store of the requests that have an id."""
    items = items_of(body, limits.POSTED_PREDICTIONS)
    check_objects(items)
    classes, decimals = len(classifier.classes()), classifier.model.decimals
    tops, rows, events, predictions = [], [], {}, []
    for index, text in enumerate(items.texts):
        with prefixed(items.place(index), InputError, HttpError):
            item = decoded(text, PredictRequest)
            tops.append(item.top or top)
            rows.append(classifier.read(item.features))
            if item.id is not None:
                events[index] = classifier.operator.as_event(item.features, None, item.id, decimals)
    check_size(
        sum(min(wanted or classes, classes) for wanted in tops),
        "Ask for only the likeliest with `top`, or send fewer at a time.",
    )
    for index, prediction in enumerate(in_chunks(classifier.predict, rows)):
        if index in events:
            events[index][scoring.SERVED] = scoring.kept(prediction.probabilities)
        predictions.append(msgspec.Raw(msgspec.json.encode(first_classes(prediction, tops[index]))))
    records = _records(service, classifier, list(events.values())) if events else []
    return json_response(predictions[0] if items.single else predictions), records


def _training_records(
    service: Service, classifier: ClassifierRuntime, body: bytes
) -> tuple[list[bytes], list[_Name]]:
    """Also the ids that came without features."""
    items = items_of(body, limits.POSTED_EVENTS)
    check_objects(items)
    events, ids, known = [], [], classifier.classes()
    classes, decimals = set(known), classifier.model.decimals
    for index, text in enumerate(items.texts):
        with prefixed(items.place(index), InputError, HttpError):
            item = decoded(text, LearnRequest)
            events.append(
                classifier.operator.as_event(item.features, item.label, item.id, decimals)
            )
            classes.add(name_read("label", item.label, decimals[0]))
            if item.features is None:
                ids.append(item.id)
    if len(classes) > max(limits.CLASSES, len(known)):
        raise LimitError(
            f"label: this would make {len(classes):,} classes, and the limit is {limits.CLASSES:,}."
        )
    return _records(service, classifier, events), ids


def _unmatched(classifier: ClassifierRuntime, ids: list[_Name]) -> list[_Name]:
    """Features that were posted just now may still be in the inbox, so that is read first."""
    key, label, inbox = classifier.operator.key, classifier.operator.label, _inbox(classifier)
    try:
        with classifier.database.reading() as connection:
            checkpoints = Checkpoints(connection, classifier.record(connection).id)
            counted = checkpoints.offset(inbox_partition(inbox)) or 0
        records = Inbox(classifier.database).read(inbox, counted, limits.POSTED_EVENTS)
        events = (msgspec.json.decode(record) for _, record in records if record)
        posted = {
            str(event.get(key)) for event in events if event.keys() - {key, label, ARRIVAL_TIME}
        }
        return classifier.unmatched([one for one in ids if str(one) not in posted])
    except UnavailableError:  # The labels are stored, so the caller must not send them again.
        return []


def _inbox(classifier: ClassifierRuntime) -> str:
    model = classifier.model
    if model.label_inbox is None:
        raise HttpError(404, f'"{model.name}" only reads its source. `run` a config to teach it.')
    return model.label_inbox


def _records(
    service: Service, classifier: ClassifierRuntime, events: list[dict[str, Any]]
) -> list[bytes]:
    if service.config.sources[_inbox(classifier)].time:
        for event, at in zip(events, service.arrival_times(len(events)), strict=True):
            event[ARRIVAL_TIME] = datetime_of(at)
    return list(map(msgspec.json.encode, events))
