"""Predictions: for one event, and for each unlabelled event of a stream at its place in a batch."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import compress, islice
from typing import Any

import msgspec
import numpy as np
import polars as pl

from stream_bayes.errors import InputError, prefixed
from stream_bayes.events.frames import table_of
from stream_bayes.models.classifier.replica import (
    WEIGHTS,
    ClassifierReplica,
    LoadedWeights,
    sums_of,
)
from stream_bayes.models.classifier.schema import EXACT, OWN_WIDTH, bin_centres, bins_of
from stream_bayes.models.classifier.scoring import CLASSES_KEPT
from stream_bayes.models.classifier.serving import ABSTAINED, Calibrator, Decider
from stream_bayes.models.classifier.settings import Classifier, is_weighted
from stream_bayes.models.classifier.training import PrequentialScores, vocabulary_limit
from stream_bayes.stats.arrays import Floats, Indices
from stream_bayes.stats.classifier import naive_bayes as nb
from stream_bayes.stats.classifier.evidence import EvidenceBuilder, value_scale
from stream_bayes.stats.classifier.weighted import UNIT, gain_slots

_MOST_REASONS = 5


class Reason(msgspec.Struct):
    """A value that moved the odds."""

    feature: str
    value: str
    weight: float
    """What it adds to the log odds of the decision against its nearest rival."""
    favours: str = msgspec.field(name="class")
    """Of those two, the class that it speaks for. In JSON it is `class`."""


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
    """The class whose expected cost is least. Null if abstained, or with nothing to go by."""
    probabilities: dict[str, float]
    """The weighted model's or, without one, the MAP's after calibration."""
    map: dict[str, float]
    mle: dict[str, float] | None
    """Null when every class is vetoed by a value that it has never been seen with."""
    reasons: list[Reason]
    abstained: bool = False
    """Whether handing the event to a person is expected to cost less than any class."""
    costs: dict[str, float] = {}
    """Each decision's expected cost."""


class StreamPrediction(msgspec.Struct):
    """A `Prediction` without reasons, and with the likeliest classes only, best first."""

    decision: str | None
    probabilities: dict[str, float]
    map: dict[str, float]
    mle: dict[str, float] | None
    abstained: bool


def predicted_for(features: Any, predict: Callable[[Any], Prediction]) -> Any:
    """One prediction for a dict, a list for a list, and for a frame one of the same kind."""
    if isinstance(features, Mapping):
        return predict(features)
    is_polars, is_pandas = (
        isinstance(features, pl.DataFrame | pl.LazyFrame),
        hasattr(features, "iloc"),
    )
    if not (is_polars or (is_pandas and features.ndim == 2) or isinstance(features, list | tuple)):
        kind = type(features).__name__
        raise InputError(f"features: give a dict, a list of them or a frame, not {kind}.")
    table, predictions = table_of(features), []
    rows = table.fill_nan(None).iter_rows(named=True) if isinstance(table, pl.DataFrame) else table
    for index, row in enumerate(rows):
        with prefixed(f"item {index}: ", InputError):
            predictions.append(predict(row))
    if not (is_polars or is_pandas):
        return predictions
    columns: dict[str, list[Any]] = {
        name: [getattr(one, name) for one in predictions] for name in ("decision", "abstained")
    }
    for name in sorted({name for one in predictions for name in one.probabilities}):
        columns[f"probabilities.{name}"] = [one.probabilities.get(name) for one in predictions]
    if is_pandas:
        return features.iloc[:, :0].assign(**columns)
    types = {"decision": pl.String, "abstained": pl.Boolean}
    return pl.DataFrame(columns, {name: types.get(name, pl.Float64) for name in columns})


def first_classes(prediction: Prediction, top: int | None) -> Prediction:
    """From a prediction whose classes are in order already."""
    if top is None:
        return prediction
    parts = {name: getattr(prediction, name) for name in ("probabilities", "map", "mle", "costs")}
    cut = {name: part and dict(islice(part.items(), top)) for name, part in parts.items()}
    return msgspec.structs.replace(prediction, **cut)


class Predictor:
    """Caches the terms that all events share. Valid until the counts change."""

    def __init__(
        self,
        replica: ClassifierReplica,
        settings: Classifier,
        hashed: Callable[[str], str] | None = None,
        even: bool = False,
    ) -> None:
        """`hashed` gives an entry's name in a replica that holds no values as text.

        `even` keeps the answers of files that were frozen in formats 1 and 2: classes of all sizes
        are smoothed alike, and a number has no neighbours.
        """
        self._even, self._decides = even, not replica.lacks_other_labels()
        self._schema, self._replica, self._hashed = replica.schema, replica, hashed
        self._columns = np.flatnonzero(replica.class_counts > 0)
        self._classes = replica.active_classes()
        self._tables = {str(number): table for table, number in enumerate(replica.schema.stored)}
        smoothings, paired = (settings.smoothing, 0), replica.schema.paired
        self._scorer = nb.Scorer(replica.gathered(), smoothings, paired, even)
        self._is_full = replica.sizes.sum() >= vocabulary_limit(
            settings.max_values, len(self._classes)
        )
        self._decider = Decider(settings, self._classes)
        self._served: _WeightedPredictor | Calibrator = (
            _WeightedPredictor(replica, settings, even)
            if is_weighted(settings)
            else Calibrator(replica, self._classes)
        )

    def predict(self, values: Sequence[str | None], top: int | None = None) -> Prediction:
        """With `top`, only so many of the likeliest classes, best first."""
        if top is not None and not (type(top) is int and top >= 1):
            raise InputError(f"top: give a whole number from 1 up, not {top!r}.")
        if not self._classes:
            return Prediction(None, {}, {}, None, [], self._decider.abstain is not None)
        entries, tables, counts, numbers = self._counted(values)
        names = list(map(self._hashed, entries)) if self._hashed else entries
        places = np.flatnonzero(counts.any(axis=0))  # Of the entries that have a term.
        odds, terms = self._scorer.score_one(counts[:, places], tables[places])
        if isinstance(self._served, Calibrator):
            scores, terms = odds[:, nb.MAP], terms[:, nb.MAP]
            served = self._served.served(scores, self._scorer.log_prior[:, 0] * (not self._even))
        else:
            places = np.arange(len(names))
            terms, scores = self._served.score(names, counts, tables, numbers)
            served = nb.probabilities(scores)
        decision = int(self._decider.decide(served))
        abstained = decision == ABSTAINED
        explained = int(nb.least_risk(served, self._decider.costs)) if abstained else decision
        chances, classes = nb.probabilities(odds), self._classes
        has_mle, costs = chances[:, nb.MLE].any(), self._decider.risks(served)
        if top is not None:
            likeliest = (-served).argsort(kind="stable")[:top]
            served, chances, costs = served[likeliest], chances[likeliest], costs[likeliest]
            classes = [classes[place] for place in likeliest.tolist()]
        map_, mle = chances.T.tolist()
        return Prediction(
            self._classes[decision] if self._decides and not abstained else None,
            dict(zip(classes, served.tolist(), strict=True)),
            dict(zip(classes, map_, strict=True)),
            dict(zip(classes, mle, strict=True)) if has_mle else None,
            self._reasons(entries, places, terms, explained, scores.copy()),
            abstained,
            dict(zip(classes, costs.tolist(), strict=True)),
        )

    def _counted(self, values: Sequence[str | None]) -> tuple[list[str], Indices, Floats, Floats]:
        """The event's entries, their tables, their counts by class, and its numbers."""
        schema, replica, first = self._schema, self._replica, self._schema.first_number
        numbers = np.array([value and value.removeprefix(EXACT) for value in values[first:]], float)
        bins = bins_of(numbers) if len(numbers) else np.zeros((OWN_WIDTH + 1, 0))
        own = [None if one != one else str(int(one)) for one in bins[OWN_WIDTH].tolist()]
        entries = schema.entries_of([*values[:first], *own])
        rows = replica.find(list(map(self._hashed, entries)) if self._hashed else entries)
        if self._is_full:  # Training leaves out new values too.
            known = replica.seen[rows] > 0
            entries, rows = list(compress(entries, known)), rows[known]
        tables = np.array([self._tables[name.partition("\t")[0]] for name in entries], np.intp)
        counts = replica.counts(rows).T[self._columns]
        if len(numbers) and not self._even:
            places = np.flatnonzero((tables >= first) & (tables < len(schema.features)))
            features = tables[places] - first
            by_width = schema.bin_tables[:, features], bins[:, features].astype(int)
            rows = np.array([*map(self._bin_row, *(one.ravel().tolist() for one in by_width))], int)
            of_bins = replica.counts(rows.reshape(by_width[0].shape))[..., self._columns]
            counts[:, places] = nb.blended(of_bins.swapaxes(1, 2))
        return entries, tables, counts, numbers

    def _bin_row(self, table: int, bin_: int) -> int:
        """That of the nearest bin, if this one was never seen."""
        replica, stored = self._replica, self._schema.stored[table]
        row = replica.rows.get(f"{stored}\t{bin_}", -1)
        if replica.seen[row] > 0 or self._is_full:
            return row
        return replica.rows.get(f"{stored}\t{nb.nearest(self._seen_bins[table], bin_)}", -1)

    @cached_property
    def _seen_bins(self) -> dict[int, list[int]]:
        return self._replica.seen_bins()

    def _reasons(
        self, entries: list[str], places: Indices, terms: Floats, chosen: int, odds: Floats
    ) -> list[Reason]:
        odds[chosen] = -np.inf
        weights = (terms[chosen] - terms[odds.argmax()]).round(6)
        sides = self._classes[int(odds.argmax())], self._classes[chosen]
        strongest = (-abs(weights)).argsort(kind="stable")[:_MOST_REASONS]
        return [
            Reason(*self._schema.describe(entries[place]), weight, sides[weight > 0])
            for place, weight in zip(
                places[strongest].tolist(), weights[strongest].tolist(), strict=True
            )
            if weight
        ]


def stream_predictions(
    scores: PrequentialScores, classes: Sequence[str], decides_from: int
) -> Iterator[tuple[StreamPrediction, int]]:
    """For each event without a label, in order, with the number of classes known by then.

    With fewer than `decides_from` classes, there is no decision.
    """
    asked, chances = scores.signs == 0, scores.chances
    known, decisions = scores.known[:, asked], scores.decisions[asked].tolist()
    ranked = np.where(known, -chances["served"][:, asked], 1).argsort(axis=0, kind="stable")
    likeliest = ranked[:CLASSES_KEPT]
    names = np.array(classes, object)[likeliest].T.tolist()
    served, map_, mle = (
        np.take_along_axis(chances[name][:, asked], likeliest, 0).T.tolist()
        for name in ("served", "map", "mle")
    )
    has_mle = (chances["mle"][:, asked].max(axis=0) > 0).tolist()
    for at, size in enumerate(known.sum(axis=0).tolist()):
        own, abstained = names[at][:size], decisions[at] == ABSTAINED
        prediction = StreamPrediction(
            classes[decisions[at]] if size >= decides_from and not abstained else None,
            dict(zip(own, served[at], strict=False)),
            dict(zip(own, map_[at], strict=False)),
            dict(zip(own, mle[at], strict=False)) if has_mle[at] else None,
            abstained,
        )
        yield prediction, size


class _WeightedPredictor:
    def __init__(self, replica: ClassifierReplica, settings: Classifier, even: bool) -> None:
        self._schema = schema = replica.schema
        self._stored = replica.sums[WEIGHTS]
        self._builder = EvidenceBuilder(replica.gathered(), schema.is_whole & (not even))
        loaded = LoadedWeights(replica, replica.active_classes(), None, settings.forgetting)
        self._model, self._entries = loaded.model, {name: n for n, name in enumerate(loaded.names)}
        gains = 1 + self._model.moved[gain_slots(np.arange(schema.tables + 1), 1)[0]] / UNIT
        self._prior, self._gains = gains[0] * self._builder.priors[:, 0], gains[1:]

    def score(
        self, names: list[str], counts: Floats, tables: Indices, numbers: Floats
    ) -> tuple[Floats, Floats]:
        """What each entry adds to each class, and the log odds."""
        weights, events = sums_of(self._stored, ["", *names])[0], np.zeros(len(tables), np.intp)
        first = self._schema.first_number
        places = np.flatnonzero(tables >= first)
        if self._model.recent:
            entries = np.array([self._entries.get(name, len(self._entries)) for name in names], int)
            centres = np.full(len(tables), np.nan)
            centres[places] = bin_centres(bins_of(numbers)[OWN_WIDTH, tables[places] - first])
            evidence = self._builder.evidence(counts, tables, events, entries, centres)
            terms = self._model.contributions(evidence, weights)
            prior, terms = terms[:, 0], terms[:, 1:]
        else:  # The same, without the cost of whole evidence.
            prior, terms = self._prior, self._builder.ratios(counts, tables, events)
            terms *= (self._gains[tables] + weights[1:] / UNIT) * value_scale(len(names))
        lines = self._model.lines.terms(numbers)
        odds = nb.log_odds(prior + terms.sum(axis=1) + lines.sum(axis=1))
        terms[:, places] += lines[:, 1 + tables[places] - first]
        return terms, odds
