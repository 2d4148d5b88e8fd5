"""The prediction for one event."""

from collections.abc import Sequence

import msgspec
import numpy as np

from stream_bayes.models.classifier.costs import Costs, cost_matrix
from stream_bayes.models.classifier.replica import ClassifierReplica
from stream_bayes.models.classifier.schema import FeatureSchema
from stream_bayes.models.classifier.scoring import OUTCOMES, best_temperature, labels_by_odds
from stream_bayes.stats import calibration
from stream_bayes.stats import naive_bayes as nb
from stream_bayes.stats.priors import Floats
from stream_bayes.stats.running import Indices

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
    """The class whose expected cost is least, or null before anything is learned."""
    probabilities: dict[str, float]
    """Calibrated."""
    map: dict[str, float]
    mle: dict[str, float] | None
    """Null when every class is vetoed by a value that it has never been seen with."""
    reasons: list[Reason]


class Predictor:
    """Caches the terms that all events share. Valid until the counts change."""

    def __init__(
        self, schema: FeatureSchema, replica: ClassifierReplica, smoothing: float, costs: Costs
    ) -> None:
        self._schema, self._replica, self._smoothing = schema, replica, smoothing
        self._columns = np.flatnonzero(replica.class_counts > 0)
        self._classes = replica.active_classes()
        # Arrays are class × estimator × entry, with the MAP before the MLE.
        self._both = np.array([[smoothing], [0]])
        self._totals = replica.totals.T[self._columns, None]
        self._log_totals = nb.log_total(self._totals, replica.sizes, self._both)
        self._log_prior = nb.log_prior(replica.class_counts[self._columns, None], self._both.T)
        outcomes = replica.sums[OUTCOMES]
        self._temperature = best_temperature(outcomes)
        self._labels = labels_by_odds(outcomes, self._classes)
        self._costs = cost_matrix(costs, self._classes)

    def predict(self, entries: Sequence[str]) -> Prediction:
        if not self._classes:
            return Prediction(None, {}, {}, None, [])
        replica = self._replica
        rows = replica.find(entries)
        rows = rows[replica.seen[rows] > 0]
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
        map_, mle = nb.probabilities(odds).T.tolist()
        served = self._served(odds[:, 0])
        decision = int(nb.least_risk(served, self._costs))
        return Prediction(
            self._classes[decision],
            dict(zip(self._classes, served.tolist(), strict=True)),
            dict(zip(self._classes, map_, strict=True)),
            dict(zip(self._classes, mle, strict=True)) if any(mle) else None,
            self._reasons(rows, terms[:, 0], decision, odds[:, 0].copy()),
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

    def _served(self, odds: Floats) -> Floats:
        served = calibration.tempered(odds, self._temperature)
        if len(odds) != 2:
            return served
        return calibration.corrected(
            served, self._labels[:, calibration.odds_bin(odds[1] - odds[0])]
        )

    def _reasons(self, rows: Indices, terms: Floats, decision: int, odds: Floats) -> list[Reason]:
        odds[decision] = -np.inf
        weights = (terms[decision] - terms[odds.argmax()]).round(6)
        strongest = (-abs(weights)).argsort(kind="stable")[:_MOST_REASONS]
        names, describe = self._replica.names, self._schema.describe
        return [
            Reason(*describe(names[row]), weight)
            for row, weight in zip(
                rows[strongest].tolist(), weights[strongest].tolist(), strict=True
            )
            if weight
        ]
