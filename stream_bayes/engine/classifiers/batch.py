"""What only a classifier needs of a batch's transaction."""

from collections.abc import Iterable, Sequence
from typing import cast

import msgspec
import numpy as np
import polars as pl

from stream_bayes import limits
from stream_bayes.config import Config
from stream_bayes.engine.tables import EXCLUSIVE
from stream_bayes.errors import UnavailableError
from stream_bayes.events.events import Events
from stream_bayes.events.records import Mask
from stream_bayes.models.classifier.event_log import are_marked
from stream_bayes.models.classifier.operator import ClassifierOperator
from stream_bayes.models.classifier.unlabelled import Predicted, StreamPrediction
from stream_bayes.models.operator import BatchContext
from stream_bayes.models.states import subject_of
from stream_bayes.publishing.messages import Message
from stream_bayes.publishing.settings import PREDICTIONS
from stream_bayes.report import Group
from stream_bayes.settings import datetime_of
from stream_bayes.store.connection import Connection
from stream_bayes.store.event_log import UnlearnedEvents
from stream_bayes.store.outbox import Outbox, Record
from stream_bayes.store.states import States

# The other half is room for workers that add at the same moment, and for other messages.
_MOST_WAITING = limits.OUTBOX_MESSAGES // 2


def lock_exclusively(connection: Connection, models: Iterable[int]) -> None:
    """Keep other workers from these models until the commit. Take it before any other lock."""
    for model in sorted(models):
        States(connection, model, EXCLUSIVE).get_for_update(pl.Series([EXCLUSIVE]))


def are_unlearned(
    marks: UnlearnedEvents,
    operator: ClassifierOperator,
    events: Events,
    valid: Mask,
    context: BatchContext,
) -> Mask:
    """The valid events that were taken back before, and are now being read again."""
    found = np.zeros(len(events), np.bool_)
    if valid.any() and marks.any():
        facts = operator.extract(events.filter(valid), context)
        found[valid] = are_marked(facts, context, marks.between)
    return found


def prediction_records(
    config: Config, name: str, predicted: Iterable[Predicted], context: BatchContext
) -> list[Record]:
    """Keyed as the events are, so that the two topics can be joined."""
    key_field = cast(ClassifierOperator, config.operator(name)).key
    fields, time = (key_field, config.sources[context.source].id), datetime_of(context.now)
    records = []
    for key, id_, offset, prediction in predicted:
        group: Group = {
            field: one for field, one in zip(fields, (key, id_), strict=True) if field and one
        }
        group = group or {"partition": context.partition, "offset": str(offset)}
        message = Message(
            type=PREDICTIONS,
            time=time,
            model=name,
            group=group,
            state=prediction.decision,
            text=f"{subject_of(name, group)}: {_in_words(prediction)}.",
            figures=prediction,
        )
        records.append(Record(message.id, key or id_ or "", msgspec.json.encode(message)))
    return records


def queue_predictions(connection: Connection, config: Config, records: Sequence[Record]) -> None:
    """A full outbox would drop its oldest, so the source waits for room instead."""
    for name in config.prediction_destinations if records else ():
        outbox = Outbox(connection, name)
        if (waiting := outbox.state().waiting) and waiting + len(records) > _MOST_WAITING:
            raise UnavailableError(f"publish.{name} has {waiting:,} messages yet to be sent")
        outbox.add(records)


def _in_words(prediction: StreamPrediction) -> str:
    if prediction.decision is None:
        return "a person should decide" if prediction.abstained else "nothing is learned yet"
    return prediction.decision
