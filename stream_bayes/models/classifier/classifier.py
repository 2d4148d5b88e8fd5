"""A classifier: its settings, and how it answers what is asked of every model."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, ClassVar

import msgspec
import numpy as np
import polars as pl

from stream_bayes import limits
from stream_bayes.errors import ConfigError, InputError
from stream_bayes.events.events import Events
from stream_bayes.events.paths import check_field, flattened, value_at
from stream_bayes.events.records import Fault
from stream_bayes.models.classifier import late_labels, performance
from stream_bayes.models.classifier.features import (
    Decimals,
    check_name,
    feature_faults,
    features_in,
    features_of,
)
from stream_bayes.models.classifier.figures import ClassifierReport
from stream_bayes.models.classifier.layout import Layout
from stream_bayes.models.classifier.learning import Learning, Lessons, past_class_limit
from stream_bayes.models.classifier.mirror import ClassifierMirror
from stream_bayes.models.classifier.misspellings import Misspelling, misspelling
from stream_bayes.models.classifier.prediction import Prediction, Predictor
from stream_bayes.models.classifier.reporting import report_of
from stream_bayes.models.classifier.scoring import BLOCKS, ESTIMATORS, OUTCOMES, SCORES, scored
from stream_bayes.models.keys import join_key
from stream_bayes.models.model import Counts, FieldUse, Model, Past, Tally, View
from stream_bayes.report import Curve, Group
from stream_bayes.settings import Names, about, listed, setting_named

_TOO_MANY_CLASSES = f"a new label, past the limit of {limits.CLASSES:,} classes"

Cost = Annotated[float, msgspec.Meta(ge=0, le=1e6)]


@dataclass(frozen=True, kw_only=True)
class Classifier(Model):
    """Naive Bayes over texts, categories and numbers, which keeps learning."""

    _kind: ClassVar = "classifier"
    _report_type: ClassVar = ClassifierReport

    label: str = field(metadata=about("The field with the true class", shapes_counts=True))
    text: Names | None = field(
        default=None, metadata=about("Fields to split into tokens", shapes_counts=True)
    )
    category: Names | None = field(
        default=None, metadata=about("Fields whose whole value counts", shapes_counts=True)
    )
    number: Names | None = field(
        default=None, metadata=about("Fields with numbers, to be binned", shapes_counts=True)
    )
    smoothing: float = field(
        default=0.1, metadata=about("The prior: a pseudo-count for each value in each class")
    )
    pairs: bool = field(
        default=False,
        metadata=about("Count pairs of categories and numbers too", shapes_counts=True),
    )
    key: str | None = field(
        default=None,
        metadata=about("The field that joins a late label to its features", shapes_counts=True),
    )
    costs: dict[str, dict[str, Cost]] = field(
        default_factory=dict,
        metadata=about("What a mistake costs, by truth and then by decision; others cost 1"),
    )
    max_values: Annotated[int, msgspec.Meta(ge=1)] = field(
        default=1_000_000, metadata=about("The vocabulary stops growing at this many values")
    )

    def _check(self) -> None:
        super()._check()
        if not self._layout.features:
            raise ConfigError("text: name at least one field as text, category or number.")
        uses = self._own_fields()
        times_named = Counter(use.field for use in uses)
        for use in reversed(uses):
            with setting_named(use.setting):
                check_field(use.field)
                if times_named[use.field] > 1:
                    raise ConfigError(f'"{use.field}" is named twice. Give each field one job.')
        if not 1e-9 <= self.smoothing <= 1e9:
            raise ConfigError(
                "smoothing: give a number from 1e-9 to 1e9. The MLE, which has none, "
                "is always reported too."
            )
        paired = len(self._layout.categories) + len(self._layout.numbers)
        if self.pairs and not 2 <= paired <= limits.PAIRED_FEATURES:
            raise ConfigError(
                f"pairs: needs 2 to {limits.PAIRED_FEATURES} category or number fields, "
                f"and has {paired}."
            )

    def _fields(self) -> list[FieldUse]:
        return [*super()._fields(), *self._own_fields()]

    def _state_lifetime(self) -> str | None:
        # What waits holds users' text, so it doesn't stay for good.
        return self.key and (self.lateness or "30d")

    def _faults(self, events: Events) -> Iterator[Fault]:
        if self.key is None:
            yield from events.missing_faults(self.label)
        else:
            neither = ~events.has(self.label) & events.identifier(self.key).is_null().to_numpy()
            yield Fault(f"{self.label} and {self.key} are both missing", neither)
            yield from events.name_faults(self.key)
        yield from events.name_faults(self.label)
        yield from self._feature_faults(events)

    def _feature_faults(self, events: Events) -> Iterator[Fault]:
        """Why events can't be predicted."""
        return feature_faults(self._layout, events)

    def _mirror(self) -> ClassifierMirror:
        return ClassifierMirror(self._layout.tables)

    def _tally(self, events: Events, past: Past) -> Tally:
        lessons, waiting = self._lessons(events, past)
        counts = dict(waiting.counts)
        if len(lessons.labels):
            learning = Learning(self._layout, past.mirror, lessons, self.max_values)
            tests = learning.tests(self.smoothing)
            for table, rows in scored(tests, past.mirror, learning.classes, self.costs).items():
                counts[table] = pl.concat([counts[table], rows]) if table in counts else rows
            counts |= learning.counts()
        return Tally(counts, waiting.states, waiting.refused)

    def _forgotten(self, facts: pl.DataFrame) -> dict[str, pl.DataFrame]:
        return {OUTCOMES: late_labels.expired(facts)}

    def _outdated(self, counts: Counts) -> dict[str, pl.DataFrame]:
        tested = max(counts.totals(SCORES)["n"], default=0)
        outdated = performance.outdated_blocks(counts.totals(BLOCKS), tested)
        return {BLOCKS: outdated} if len(outdated) else {}

    def _report(self, counts: Counts, view: View) -> ClassifierReport:
        return report_of(
            self._layout,
            view.mirror,
            smoothing=self.smoothing,
            costs=self.costs,
            max_values=self.max_values,
            keyed=self.key is not None,
        )

    def _history(self, counts: Counts, view: View, groups: Sequence[Group]) -> list[Curve]:
        """The learning curves, whichever rows are asked for."""
        keys = [f"{name}\t{score}" for name in ESTIMATORS for score in ("hits", "loss")]
        return performance.learning_curves(counts.history(SCORES, keys))

    def _values(self, features: Mapping[str, Any], decimals: Decimals) -> Sequence[str | None]:
        """One event's features. Raises InputError for a wrong value or a misspelt name."""
        if not isinstance(features, Mapping):
            raise InputError("features must be an object, with a value for each field.")
        values = [value_at(features, name) for name in self._layout.features]
        is_partial = any(value is None for value in values)
        if is_partial and (misspelt := self._misspelling(flattened(features))):
            raise InputError(f"features: {misspelt}.")
        return features_of(self._layout, values, decimals)

    def _misspelling(self, given: Collection[str]) -> Misspelling | None:
        return misspelling(given, tuple(self._layout.features), self._field_names)

    def _predict_many(self, mirror: ClassifierMirror, events: Events) -> list[Prediction]:
        """For events without `_feature_faults`."""
        rows = features_in(self._layout, events).iter_rows()
        return [self._prediction(mirror, row) for row in rows]

    def _event(
        self,
        features: Mapping[str, Any] | None,
        label: Any = None,
        id: Any = None,
        decimals: Decimals = (None,),
    ) -> dict[str, Any]:
        """What is posted to `learn`, or to `predict` with an id, as an ordinary event.

        Raises InputError, which names the field, if the event would be rejected.
        """
        event: dict[str, Any] = {}
        if features is not None:
            self._values(features, decimals)
            event |= {name: value_at(features, name) for name in self._layout.features}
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

    def _prediction(self, mirror: ClassifierMirror, values: Sequence[str | None]) -> Prediction:
        if mirror.predictor is None:
            mirror.predictor = Predictor(self._layout, mirror, self.smoothing, self.costs)
        predictor: Predictor = mirror.predictor
        return predictor.predict(self._layout.entries_of(values))

    def _lessons(self, events: Events, past: Past) -> tuple[Lessons, Tally]:
        """What the events teach, and what else they change."""
        features, labels = features_in(self._layout, events), events.text(self.label)
        if self.key is None:
            refused = past_class_limit(labels, past.mirror)
            kept = np.flatnonzero(~refused)
            if refused.any():
                features, labels = features[kept], labels[kept]
            ones = np.ones(len(kept))
            lessons = Lessons(features, labels, ones, ones > 0, kept)
            return lessons, Tally({}, None, [Fault(_TOO_MANY_CLASSES, refused)])
        given = events.identifier(self.key)
        keys = join_key([given], len(events)).set(given.is_null(), None)
        times = events.times
        if times is None:
            times = pl.repeat(past.now, len(events), dtype=pl.Int64, eager=True)
        new = late_labels.arrivals(keys, times, features, labels)
        stored, refused = past.recall(keys.drop_nulls().unique()), np.zeros(len(events), np.bool_)
        while True:
            lessons, states, counts = late_labels.joined(
                new.filter(~refused), stored, features.schema, timed=events.times is not None
            )
            if not (over := past_class_limit(lessons.labels, past.mirror)).any():
                return lessons, Tally(
                    {OUTCOMES: counts}, states, [Fault(_TOO_MANY_CLASSES, refused)]
                )
            refused[lessons.events[over]] = True

    def _own_fields(self) -> list[FieldUse]:
        named = {"label": self.label, "key": self.key}
        features = {"text": self.text, "category": self.category, "number": self.number}
        # With a key, the labels and the features may come from different sources.
        return [
            FieldUse(name, setting, required=self.key is None or setting == "key")
            for setting, names in (named | features).items()
            for name in listed(names)
        ]

    @cached_property
    def _field_names(self) -> list[str]:
        return [use.field for use in self._fields()]

    @cached_property
    def _layout(self) -> Layout:
        return Layout(listed(self.text), listed(self.category), listed(self.number), self.pairs)
