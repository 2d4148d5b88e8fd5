"""From a classifier's events to what they teach it."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from stream_bayes.errors import ConfigError, InputError, did_you_mean
from stream_bayes.events.events import Events
from stream_bayes.events.paths import flattened, value_at
from stream_bayes.events.records import Mask, Rejection
from stream_bayes.models.classifier import scoring
from stream_bayes.models.classifier.features import (
    Decimals,
    Misspelling,
    feature_rejections,
    features_in,
    features_of,
    misspelling,
    name_read,
)
from stream_bayes.models.classifier.figures import ClassifierReport
from stream_bayes.models.classifier.labels import States, answers_in, arrivals, join, waiting
from stream_bayes.models.classifier.prediction import Prediction
from stream_bayes.models.classifier.replica import OUTCOMES, ClassifierReplica, count_rows
from stream_bayes.models.classifier.schema import FeatureSchema, Values
from stream_bayes.models.classifier.settings import Classifier, Lineage, is_weighted, named_fields
from stream_bayes.models.classifier.training import (
    NO_LABEL,
    FirstAnswer,
    PrequentialTrainer,
    TrainingBatch,
    past_class_limit,
)
from stream_bayes.models.keys import join_key
from stream_bayes.models.operator import BatchContext, FieldUse, Operator, Wiring
from stream_bayes.models.settings import duration
from stream_bayes.settings import listed


class Lesson(NamedTuple):
    """What some events change."""

    counts: dict[str, pl.DataFrame]
    states: States
    """Of the facts' keys, without their new answers."""
    refused: Mask
    """The events whose label would be one class too many."""
    losses: pl.DataFrame | None = None
    """Each scored event's place among the facts, `nth`, `sign` and served log `loss`."""


class ClassifierOperator(Operator):
    predicts, inbox_fields = True, (scoring.SERVED,)
    kind, report_type = "classifier", ClassifierReport

    def __init__(self, settings: Classifier) -> None:
        super().__init__(settings)
        self.settings, self.label, self.key = settings, settings.label, settings.key
        self._rename = {
            _class_named("rename", old): _class_named("rename", new)
            for old, new in settings.rename.items()
        }
        self.default_label = None
        if settings.default_label is not None:
            self.default_label = _class_named("default_label", settings.default_label)
        self.label_within = duration(settings.label_within, "label_within") or 0
        self.adopt(self.lineage_after(Lineage.of(vars(settings))))
        # With a key, the labels and the features may come from different sources.
        self.fields += [
            FieldUse(name, setting, required=self.key is None or setting == "key")
            for setting, name in named_fields(settings)
        ]
        self._field_names = [use.field for use in self.fields]
        self.scores_unlabelled = False
        """Whether a destination takes a prediction for each event that has no label."""
        self.keeps_event_ids = True
        self.needs_exclusive_lock = is_weighted(settings) or self.key is not None
        self.posted_fields = list(self.schema.features)
        """What is kept of posted features: its own, and its challengers'."""
        # Labelled events, and features that await a label, hold users' text. So they expire.
        self.retention = (settings.label_within or "") + (settings.lateness or "30d")
        self.state_lifetime = self.key and self.retention

    def lineage_after(self, stored: Lineage) -> Lineage:
        return stored.under(self.settings, self._rename)

    def adopt(self, lineage: Lineage) -> None:
        settings, self.lineage = self.settings, lineage
        numbering = list(map(lineage.tables.index, Lineage.of(vars(settings)).tables))
        fields = listed(settings.text), listed(settings.category), listed(settings.number)
        self.schema = FeatureSchema(*fields, settings.pairs, numbering)

    def challenged_by(self, other: Operator) -> None:
        if isinstance(other, ClassifierOperator):
            self.posted_fields += other.schema.features

    def connect(self, wiring: Wiring) -> None:
        self.scores_unlabelled = wiring.publishes_predictions

    def validate(self, events: Events, source: str) -> Iterator[Rejection]:
        useless = ~events.has(self.label)
        if self.scores_unlabelled:
            useless &= ~np.logical_or.reduce([events.has(name) for name in self.schema.features])
        if self.key is None:
            yield from (
                Rejection(why, mask & useless)
                for why, mask in events.missing_rejections(self.label)
            )
        else:
            useless &= events.identifier(self.key).is_null().to_numpy()
            yield Rejection(f"{self.label} and {self.key} are both missing", useless)
            yield from events.name_rejections(self.key)
        yield from events.name_rejections(self.label)
        yield from feature_rejections(self.schema, events)

    def extract(self, events: Events, context: BatchContext) -> pl.DataFrame:
        """A column for each feature, and the others of `event_log.COLUMNS`."""
        none, keys = pl.lit(None, pl.String), None
        if self.key is not None:
            given = events.identifier(self.key)
            keys = join_key([given], len(events)).set(given.is_null(), None)
        return features_in(self.schema, events).with_columns(
            label=events.text(self.label),
            key=none if keys is None else keys,
            id=none if events.ids is None else events.ids,
            served=events.text(scoring.SERVED) if context.is_label_inbox else none,
            time=pl.lit(context.now, pl.Int64) if events.times is None else events.times,
            offset=events.offsets,
        )

    def learn(
        self,
        facts: pl.DataFrame,
        stored: States,
        replica: ClassifierReplica,
        timed: bool,
        answers: dict[str, FirstAnswer],
    ) -> Lesson:
        """`stored` has the states of the facts' keys. It adds to their `answers`."""
        training, lesson = self._training(facts, stored, replica, timed)
        if not len(training.labels):
            return lesson
        trainer = PrequentialTrainer(replica, training, self.settings, answers)
        scores, losses = scoring.score_counts(trainer, replica)
        counts = lesson.counts | trainer.counts()
        for table, rows in scores.items():
            counts[table] = pl.concat([counts[table], rows]) if table in counts else rows
        return lesson._replace(counts=counts, losses=losses)

    def predict_unlabelled(
        self, facts: pl.DataFrame, stored: States, replica: ClassifierReplica, timed: bool
    ) -> Iterator[Prediction]:
        """Each by the model as it is at that place."""
        useful, asked = can_teach(facts).arg_true(), facts["label"].is_null().arg_true()
        training, _ = self._training(facts[useful], stored, replica, timed)
        # One that meets a waiting label is scored before it is learned.
        events = np.concatenate([asked.to_numpy(), useful.to_numpy()[training.events]])
        order, keys = events.argsort(kind="stable"), training.keys
        batch = TrainingBatch(
            pl.concat([facts.select(self.schema.columns)[asked], training.features])[order],
            pl.concat([pl.repeat(NO_LABEL, len(asked), eager=True), training.labels])[order],
            np.concatenate([np.zeros(len(asked)), training.signs])[order],
            np.concatenate([np.ones(len(asked), np.bool_), training.tested])[order],
            events[order],
            keys=None if keys is None else pl.concat([keys.clear(len(asked)), keys])[order],
        )
        answers = answers_in(stored, self.lineage.rename)
        trainer = PrequentialTrainer(replica, batch, self.settings, answers)
        decides_from = 2 if replica.lacks_other_labels() else 1
        for scores in trainer.test_then_train():
            yield from scoring.stream_predictions(scores, trainer.classes, decides_from)

    def feature_values(self, features: Mapping[str, Any], decimals: Decimals) -> Values:
        """One event's features. Raises InputError for a wrong value or a misspelt name."""
        if not isinstance(features, Mapping):
            raise InputError("features must be an object, with a value for each field.")
        values = [value_at(features, name) for name in self.schema.features]
        is_partial = any(value is None for value in values)
        if is_partial and (misspelt := self.misspelling(given := flattened(features))):
            raise InputError(f"features: {misspelt}.")
        # An answer from none of what was sent would hide a typing error for good.
        if is_partial and given and all(value is None for value in values):
            fields = self.posted_fields
            own = [*fields, *self._field_names]
            if not any(name in given or value_at(features, name) is not None for name in own):
                hint = did_you_mean(next(iter(given))[:100], fields)
                raise InputError(f"features: none of these is a field of this model.{hint}")
        return features_of(self.schema, values, decimals)

    def misspelling(self, given: Collection[str]) -> Misspelling | None:
        return misspelling(
            given, tuple(self.schema.features), [*self._field_names, *self.posted_fields]
        )

    def as_event(
        self,
        features: Mapping[str, Any] | None,
        label: Any = None,
        id: Any = None,
        decimals: Decimals = (None,),
    ) -> dict[str, Any]:
        """Turn a request to `learn`, or to `predict` with an id, into an ordinary event.

        Raises InputError, which names the field, if the event would be rejected.
        """
        event: dict[str, Any] = {}
        if features is not None:
            self.feature_values(features, decimals)
            event |= {name: value_at(features, name) for name in self.posted_fields}
        if id is not None:
            if self.key is None:
                raise InputError('id: this classifier has no key. Give it one: key = "FIELD".')
            name_read("id", id)
            event[self.key] = id
        elif features is None:
            raise InputError("features: missing. Give the features, or the id that they came with.")
        if label is not None:
            name_read("label", label)
            event[self.label] = label
        elif id is None or features is None:
            raise InputError("label is missing.")
        return event

    def _training(
        self, facts: pl.DataFrame, stored: States, replica: ClassifierReplica, timed: bool
    ) -> tuple[TrainingBatch, Lesson]:
        """The labelled examples that these facts complete, and the change in the join's state."""
        features, rename = facts.select(self.schema.columns), self.lineage.rename
        if self.key is None:
            labels = facts["label"].replace(rename)
            refused = past_class_limit(labels, replica)
            rows = np.flatnonzero(~refused)
            if refused.any():
                features, labels = features[rows], labels[rows]
            ones = np.ones(len(rows))
            training = TrainingBatch(features, labels, ones, ones > 0, rows)
            return training, Lesson({}, {}, refused)
        new, refused = arrivals(facts, features.columns), np.zeros(len(facts), np.bool_)
        while True:
            accepted = new.filter(~refused)
            training, states = join(accepted, stored, features.columns, timed, rename)
            if not (over := past_class_limit(training.labels, replica)).any():
                break
            refused[training.events[over]] = True
        corrected = ("corrected", int((training.signs < 0).sum()), 0)
        counts = count_rows([*waiting(states), *waiting(stored, -1), corrected])
        return training, Lesson({OUTCOMES: counts}, states, refused)


def _class_named(setting: str, given: Any) -> str:
    try:
        return name_read(setting, given)
    except InputError as error:
        raise ConfigError(str(error)) from None


def can_teach(facts: pl.DataFrame) -> pl.Series:
    """An event with neither a label nor a key is only there to be scored."""
    return facts["label"].is_not_null() | facts["key"].is_not_null()
