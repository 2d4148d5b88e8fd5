"""From a classifier's events to its report and its predictions."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from stream_bayes import limits
from stream_bayes.errors import InputError
from stream_bayes.events.events import Events
from stream_bayes.events.paths import flattened, value_at
from stream_bayes.events.records import Rejection
from stream_bayes.models.classifier import evaluation, late_labels
from stream_bayes.models.classifier.features import (
    Decimals,
    check_name,
    feature_rejections,
    features_in,
    features_of,
)
from stream_bayes.models.classifier.figures import ClassifierReport
from stream_bayes.models.classifier.misspellings import Misspelling, misspelling
from stream_bayes.models.classifier.prediction import Prediction, Predictor
from stream_bayes.models.classifier.replica import ClassifierReplica
from stream_bayes.models.classifier.reporting import report_of
from stream_bayes.models.classifier.schema import FeatureSchema
from stream_bayes.models.classifier.scoring import (
    BLOCKS,
    ESTIMATORS,
    OUTCOMES,
    SCORES,
    score_counts,
)
from stream_bayes.models.classifier.settings import Classifier, fields_by_setting
from stream_bayes.models.classifier.training import (
    PrequentialTrainer,
    TrainingBatch,
    past_class_limit,
)
from stream_bayes.models.keys import join_key
from stream_bayes.models.operator import (
    BatchContext,
    Counts,
    Delta,
    FieldUse,
    Operator,
    ReportOptions,
)
from stream_bayes.report import Curve, Group
from stream_bayes.settings import listed

_TOO_MANY_CLASSES = f"a new label, past the limit of {limits.CLASSES:,} classes"


class ClassifierOperator(Operator):
    kind, report_type = "classifier", ClassifierReport

    def __init__(self, settings: Classifier) -> None:
        super().__init__(settings)
        self.settings, self.label, self.key = settings, settings.label, settings.key
        self.schema = FeatureSchema(
            listed(settings.text),
            listed(settings.category),
            listed(settings.number),
            settings.pairs,
        )
        # With a key, the labels and the features may come from different sources.
        self.fields += [
            FieldUse(name, setting, required=self.key is None or setting == "key")
            for setting, names in fields_by_setting(settings).items()
            for name in listed(names)
        ]
        self._field_names = [use.field for use in self.fields]
        # Features that await a label hold users' text, so they expire by default.
        self.state_lifetime = self.key and (settings.lateness or "30d")

    def validate(self, events: Events, source: str) -> Iterator[Rejection]:
        if self.key is None:
            yield from events.missing_rejections(self.label)
        else:
            neither = ~events.has(self.label) & events.identifier(self.key).is_null().to_numpy()
            yield Rejection(f"{self.label} and {self.key} are both missing", neither)
            yield from events.name_rejections(self.key)
        yield from events.name_rejections(self.label)
        yield from self.feature_rejections(events)

    def feature_rejections(self, events: Events) -> Iterator[Rejection]:
        """The events whose features are invalid, with the reasons."""
        return feature_rejections(self.schema, events)

    def new_replica(self) -> ClassifierReplica:
        return ClassifierReplica(self.schema.tables)

    def extract(self, events: Events, context: BatchContext) -> pl.DataFrame:
        """A column for each feature, the `label` and, for late labels, the `key` and `time`."""
        facts = features_in(self.schema, events).with_columns(label=events.text(self.label))
        if self.key is None:
            return facts
        given = events.identifier(self.key)
        return facts.with_columns(
            key=join_key([given], len(events)).set(given.is_null(), None),
            time=pl.lit(context.now, pl.Int64) if events.times is None else events.times,
        )

    def fold(self, facts: pl.DataFrame, context: BatchContext) -> Delta:
        training, join = self._training(facts, context)
        counts = dict(join.counts)
        if len(training.labels):
            trainer = PrequentialTrainer(
                self.schema, context.replica, training, self.settings.max_values
            )
            scores = trainer.test_then_train(self.settings.smoothing)
            for table, rows in score_counts(
                scores, context.replica, trainer.classes, self.settings.costs
            ).items():
                counts[table] = pl.concat([counts[table], rows]) if table in counts else rows
            counts |= trainer.counts()
        return Delta(counts, join.states, join.refused)

    def expired(self, facts: pl.DataFrame) -> dict[str, pl.DataFrame]:
        return {OUTCOMES: late_labels.expired(facts)}

    def outdated(self, counts: Counts) -> dict[str, pl.DataFrame]:
        tested = max(counts.totals(SCORES)["n"], default=0)
        outdated = evaluation.outdated_blocks(counts.totals(BLOCKS), tested)
        return {BLOCKS: outdated} if len(outdated) else {}

    def report(self, counts: Counts, options: ReportOptions) -> ClassifierReport:
        return report_of(
            self.schema,
            options.replica,
            smoothing=self.settings.smoothing,
            costs=self.settings.costs,
            max_values=self.settings.max_values,
            keyed=self.key is not None,
        )

    def history(
        self, counts: Counts, options: ReportOptions, groups: Sequence[Group]
    ) -> list[Curve]:
        """The learning curves, whichever rows are asked for."""
        keys = [f"{name}\t{score}" for name in ESTIMATORS for score in ("hits", "loss")]
        return evaluation.learning_curves(counts.history(SCORES, keys))

    def feature_values(
        self, features: Mapping[str, Any], decimals: Decimals
    ) -> Sequence[str | None]:
        """One event's features. Raises InputError for a wrong value or a misspelt name."""
        if not isinstance(features, Mapping):
            raise InputError("features must be an object, with a value for each field.")
        values = [value_at(features, name) for name in self.schema.features]
        is_partial = any(value is None for value in values)
        if is_partial and (misspelt := self.misspelling(flattened(features))):
            raise InputError(f"features: {misspelt}.")
        return features_of(self.schema, values, decimals)

    def misspelling(self, given: Collection[str]) -> Misspelling | None:
        return misspelling(given, tuple(self.schema.features), self._field_names)

    def predict_many(self, replica: ClassifierReplica, events: Events) -> list[Prediction]:
        """For events without `feature_rejections`."""
        rows = features_in(self.schema, events).iter_rows()
        return [self.predict(replica, row) for row in rows]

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
            event |= {name: value_at(features, name) for name in self.schema.features}
        if id is not None:
            if self.key is None:
                raise InputError('id: this classifier has no key. Give it one: key = "FIELD".')
            event[self.key] = check_name("id", id)
        elif features is None:
            raise InputError("features: missing. Give the features, or the id that they came with.")
        if label is not None:
            event[self.label] = check_name("label", label)
        elif id is None or features is None:
            raise InputError("label is missing.")
        return event

    def predict(self, replica: ClassifierReplica, values: Sequence[str | None]) -> Prediction:
        if replica.predictor is None:
            replica.predictor = Predictor(
                self.schema, replica, self.settings.smoothing, self.settings.costs
            )
        predictor: Predictor = replica.predictor
        return predictor.predict(self.schema.entries_of(values))

    def _training(self, facts: pl.DataFrame, context: BatchContext) -> tuple[TrainingBatch, Delta]:
        """The labelled examples that these facts complete, and the change in the join's state."""
        features, labels = facts.drop("label", "key", "time", strict=False), facts["label"]
        if self.key is None:
            refused = past_class_limit(labels, context.replica)
            kept = np.flatnonzero(~refused)
            if refused.any():
                features, labels = features[kept], labels[kept]
            ones = np.ones(len(kept))
            training = TrainingBatch(features, labels, ones, ones > 0, kept)
            return training, Delta({}, None, [Rejection(_TOO_MANY_CLASSES, refused)])
        keys = facts["key"]
        new = late_labels.arrivals(keys, facts["time"], features, labels)
        stored, refused = (
            context.get_for_update(keys.drop_nulls().unique()),
            np.zeros(len(facts), np.bool_),
        )
        while True:
            training, states, counts = late_labels.join(
                new.filter(~refused), stored, features.schema, timed=context.timed
            )
            if not (over := past_class_limit(training.labels, context.replica)).any():
                return training, Delta(
                    {OUTCOMES: counts}, states, [Rejection(_TOO_MANY_CLASSES, refused)]
                )
            refused[training.events[over]] = True
