"""The prediction for one event."""

from collections.abc import Iterator, Sequence
from itertools import compress, islice
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl

from stream_bayes.models.classifier import scoring
from stream_bayes.models.classifier.replica import ZERO_SUMS, ClassifierReplica
from stream_bayes.models.classifier.schema import FeatureSchema, bin_centres
from stream_bayes.models.classifier.scoring import (
    ABSTAINED,
    CALIBRATION,
    Calibrator,
    cost_matrix,
    decisions_of,
    tested_count,
)
from stream_bayes.models.classifier.settings import Classifier, is_weighted
from stream_bayes.models.classifier.training import (
    NO_LABEL,
    PrequentialTrainer,
    TrainingBatch,
    vocabulary_limit,
)
from stream_bayes.models.classifier.weights import WEIGHTS, LoadedWeights, sums_of
from stream_bayes.stats import naive_bayes as nb
from stream_bayes.stats.arrays import Floats, Indices
from stream_bayes.stats.weighted import UNIT, LogRatios, gain_slots, log_ratios, size_corrections

_MOST_REASONS = 5


class Reason(msgspec.Struct):
    """A value that moved the odds."""

    feature: str
    value: str
    weight: float
    """What it adds to the log odds of the decision against its nearest rival."""


class Prediction(msgspec.Struct):
    """A decision, and the probability of each class.

    >>> from stream_bayes import Classifier, Updater
    >>> updater = Updater({"kind": Classifier(label="kind", text="body", smoothing=1)})
    >>> updater.update([{"body": "prize", "kind": "spam"}, {"body": "lunch", "kind": "ham"}])
    >>> prediction = updater.predict("kind", {"body": "A prize!"})
    >>> prediction.decision, round(prediction.map["spam"], 3), prediction.mle["spam"]
    ('spam', 0.667, 1.0)
    """

    decision: str | None
    """The class whose expected cost is least. Null before anything is learned, or if abstained."""
    probabilities: dict[str, float]
    """The weighted model's or, without one, the MAP's after calibration."""
    map: dict[str, float]
    mle: dict[str, float] | None
    """Null when every class is vetoed by a value that it has never been seen with."""
    reasons: list[Reason]
    abstained: bool = False
    """Whether handing the event to a person is expected to cost less than any class."""


def first_classes(prediction: Prediction, top: int | None) -> Prediction:
    """From a prediction whose classes are in order already."""
    if top is None:
        return prediction
    parts = {name: getattr(prediction, name) for name in ("probabilities", "map", "mle")}
    cut = {name: part and dict(islice(part.items(), top)) for name, part in parts.items()}
    return msgspec.structs.replace(prediction, **cut)


class Predictor:
    """Caches the terms that all events share. Valid until the counts change."""

    def __init__(
        self, schema: FeatureSchema, replica: ClassifierReplica, settings: Classifier
    ) -> None:
        self._schema, self._replica, self._smoothing = schema, replica, settings.smoothing
        self._columns = np.flatnonzero(replica.class_counts > 0)
        self._classes = replica.active_classes()
        # Arrays are class × estimator × entry, with the MAP before the MLE.
        self._both = np.array([[settings.smoothing], [0]])
        self._totals = replica.totals.T[self._columns, None]
        self._log_totals = nb.log_total(self._totals, replica.sizes, self._both)
        self._log_prior = nb.log_prior(replica.class_counts[self._columns, None], self._both.T)
        self._costs, self._abstain = cost_matrix(settings.costs, self._classes), settings.abstain
        self._served: _WeightedScorer | Calibrator = (
            _WeightedScorer(schema, replica, settings)
            if is_weighted(settings)
            else Calibrator(replica.sums[CALIBRATION], self._classes, tested_count(replica))
        )

    def predict(self, entries: Sequence[str], top: int | None = None) -> Prediction:
        if not self._classes:
            return Prediction(None, {}, {}, None, [], self._abstain is not None)
        replica = self._replica
        found = replica.find(entries)
        rows = found[replica.seen[found] > 0]
        counts, tables = replica.counts(rows).T[self._columns], replica.tables[rows]
        terms = nb.log_count(counts[:, None], self._both) - self._log_totals.take(tables, axis=2)
        if self._schema.pairs:
            joint = terms[..., tables < self._schema.independent].sum(axis=2)
            joint += self._paired(counts, tables)
            single = tables < len(self._schema.features)
            rows, terms = rows[single], terms[..., single]
        else:
            joint = terms.sum(axis=2)
        odds = nb.log_odds(joint + self._log_prior)
        if isinstance(self._served, Calibrator):
            scores, terms = odds[:, 0], terms[:, 0]
            served, names = self._served.served(scores), [replica.names[r] for r in rows.tolist()]
        else:
            if self._served.forgets:
                names, terms, scores = self._served.with_recent(entries, found)
            else:
                names = [replica.names[row] for row in rows.tolist()]
                terms, scores = self._served.score(names, tables, counts, len(entries))
            served = nb.probabilities(scores)
        decision = int(decisions_of(served, self._costs, self._abstain))
        abstained = decision == ABSTAINED
        explained = int(nb.least_risk(served, self._costs)) if abstained else decision
        chances, classes = nb.probabilities(odds), self._classes
        has_mle = chances[:, 1].any()
        if top is not None:
            likeliest = (-served).argsort(kind="stable")[:top]
            served, chances = served[likeliest], chances[likeliest]
            classes = [classes[place] for place in likeliest.tolist()]
        map_, mle = chances.T.tolist()
        return Prediction(
            None if abstained else self._classes[decision],
            dict(zip(classes, served.tolist(), strict=True)),
            dict(zip(classes, map_, strict=True)),
            dict(zip(classes, mle, strict=True)) if has_mle else None,
            self._reasons(names, terms, explained, scores.copy()),
            abstained,
        )

    def _paired(self, counts: Floats, tables: Indices) -> Floats:
        schema = self._schema
        by_table = np.zeros((len(counts), schema.tables, 1))
        by_table[:, tables, 0] = counts
        part = slice(schema.independent, len(schema.features))
        singles, pairs = by_table[:, part], by_table[:, part.stop :]
        totals, sizes = self._totals[:, 0, part, None], self._replica.sizes[part, None]
        return np.hstack(
            [nb.log_one_dependence(singles, pairs, totals, sizes, a) for a in (self._smoothing, 0)]
        )

    def _reasons(self, names: list[str], terms: Floats, chosen: int, odds: Floats) -> list[Reason]:
        odds[chosen] = -np.inf
        weights = (terms[chosen] - terms[odds.argmax()]).round(6)
        strongest = (-abs(weights)).argsort(kind="stable")[:_MOST_REASONS]
        return [
            Reason(*self._schema.describe(names[place]), weight)
            for place, weight in zip(strongest.tolist(), weights[strongest].tolist(), strict=True)
            if weight
        ]


class _WeightedScorer:
    def __init__(
        self, schema: FeatureSchema, replica: ClassifierReplica, settings: Classifier
    ) -> None:
        classes = replica.active_classes()
        self._schema, self._replica, self._columns = schema, replica, replica.class_counts > 0
        self._class_counts = replica.class_counts[self._columns, None]
        self._corrections = size_corrections(replica.totals.T[self._columns], len(classes))
        self._is_full = replica.sizes.sum() >= vocabulary_limit(settings.max_values, len(classes))
        loaded = LoadedWeights(schema, replica, classes, None, settings.forgetting)
        self._model, self._places = loaded.model, {name: n for n, name in enumerate(loaded.names)}
        self.forgets = settings.forgetting
        gains = 1 + self._model.moved[gain_slots(np.arange(schema.tables + 1), 1)[0]] / UNIT
        self._prior, self._gains = gains[0] * np.log(self._class_counts[:, 0] + 1), gains[1:]

    def score(
        self, names: list[str], tables: Indices, counts: Floats, values: int
    ) -> tuple[Floats, Floats]:
        """What each known entry adds to each class, and the log odds.

        It is `with_recent` less the short memories, without the cost of building evidence.
        """
        stored = self._replica.sums[WEIGHTS]
        weights = np.array([stored.get(name, ZERO_SUMS)[0] / UNIT for name in names])
        scale = max(len(names) if self._is_full else values, 1) ** -0.5
        terms = log_ratios(counts, self._corrections.take(tables, axis=1))
        terms *= (self._gains[tables] + weights) * scale
        return terms, nb.log_odds(self._prior + terms.sum(axis=1))

    def with_recent(
        self, entries: Sequence[str], rows: Indices
    ) -> tuple[list[str], Floats, Floats]:
        """The entries that count, what each adds to each class, and the log odds."""
        replica, names = self._replica, list(entries)
        if self._is_full:  # Training leaves out new values too.
            held = replica.seen[rows] > 0
            names, rows = list(compress(names, held)), rows[held]
        tables = np.array([name.partition("\t")[0] for name in names], np.intp)
        places = np.array([self._places.get(name, len(self._places)) for name in names], int)
        numbers = np.full(len(tables), np.nan)
        for at in np.flatnonzero(tables >= self._schema.first_number):
            numbers[at] = bin_centres(int(names[at].partition("\t")[2]))
        ratios = log_ratios(replica.counts(rows).T[self._columns], self._corrections[:, tables])
        evidence = LogRatios.of(0 * tables, tables + 1, places, numbers, ratios, self._class_counts)
        weights = sums_of(replica.sums[WEIGHTS], ["", *names])[0]
        terms = self._model.contributions(evidence, weights)
        return names, terms[:, 1:], nb.log_odds(terms.sum(axis=1))


# MERGED: Scoring a stream: each unlabelled event, by the model as it is at that place in the
# MERGED: batch.


class StreamPrediction(msgspec.Struct):
    """A `Prediction` without reasons, and with the likeliest classes only, best first."""

    decision: str | None
    probabilities: dict[str, float]
    map: dict[str, float]
    mle: dict[str, float] | None
    abstained: bool


class Predicted(NamedTuple):
    key: str | None
    id: str | None
    offset: int
    prediction: StreamPrediction


def with_unlabelled(training: TrainingBatch, facts: pl.DataFrame) -> TrainingBatch:
    """One that meets a waiting label is scored before it is learned."""
    asked = facts["label"].is_null().arg_true().to_numpy()
    events = np.concatenate([asked, training.events])
    order = events.argsort(kind="stable")
    return TrainingBatch(
        pl.concat([facts.select(training.features.columns)[asked], training.features])[order],
        pl.concat([pl.repeat(NO_LABEL, len(asked), eager=True), training.labels])[order],
        np.concatenate([np.zeros(len(asked)), training.signs])[order],
        np.concatenate([np.ones(len(asked), np.bool_), training.tested])[order],
        events[order],
    )


def predictions_in(
    schema: FeatureSchema, replica: ClassifierReplica, batch: TrainingBatch, settings: Classifier
) -> Iterator[tuple[StreamPrediction, int]]:
    """For each event without a label, in order, with the number of classes known by then."""
    trainer = PrequentialTrainer(schema, replica, batch, settings)
    names, costs = np.array(trainer.classes, object), cost_matrix(settings.costs, trainer.classes)
    calibrator = Calibrator(replica.sums[CALIBRATION], trainer.classes, tested_count(replica))
    for scores in trainer.test_then_train():
        if not len(scores.truths):
            continue
        served = scores.weighted[0] if scores.weighted else calibrator.test_then_train(scores)
        asked = ~scores.labelled
        served, known = served[:, asked], scores.known[:, asked]
        map_, mle = (nb.probabilities(odds[:, asked]) for odds in (scores.map, scores.mle))
        likeliest = np.where(known, -served, 1).argsort(axis=0, kind="stable")[
            : scoring.CLASSES_KEPT
        ]
        chances = (np.take_along_axis(one, likeliest, 0).T.tolist() for one in (served, map_, mle))
        for decision, size, has_mle, classes, *estimates in zip(
            decisions_of(served, costs, settings.abstain, known).tolist(),
            known.sum(axis=0).tolist(),
            (mle.max(axis=0) > 0).tolist(),
            names[likeliest].T.tolist(),
            *chances,
            strict=True,
        ):
            by_class = [dict(zip(classes[:size], one, strict=False)) for one in estimates]
            abstained = decision == ABSTAINED
            name = names[decision] if size and not abstained else None
            given = by_class[0], by_class[1], by_class[2] if has_mle else None
            yield StreamPrediction(name, *given, abstained), size
