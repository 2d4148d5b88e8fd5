"""Predictions: for one event, and for each unlabelled event of a stream at its place in a batch."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import msgspec
import numpy as np

from stream_bayes.errors import InputError
from stream_bayes.models.classifier.replica import (
    WEIGHTS,
    ZERO_SUMS,
    ClassifierReplica,
    LoadedWeights,
    sums_of,
)
from stream_bayes.models.classifier.schema import bin_centres
from stream_bayes.models.classifier.scoring import CLASSES_KEPT
from stream_bayes.models.classifier.serving import ABSTAINED, Calibrator, Decider
from stream_bayes.models.classifier.settings import Classifier, is_weighted
from stream_bayes.models.classifier.training import PrequentialScores, vocabulary_limit
from stream_bayes.stats.arrays import Floats, Indices
from stream_bayes.stats.classifier import naive_bayes as nb
from stream_bayes.stats.classifier.weighted import UNIT, EvidenceBuilder, gain_slots, value_scale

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


class StreamPrediction(msgspec.Struct):
    """A `Prediction` without reasons, and with the likeliest classes only, best first."""

    decision: str | None
    probabilities: dict[str, float]
    map: dict[str, float]
    mle: dict[str, float] | None
    abstained: bool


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
        self,
        replica: ClassifierReplica,
        settings: Classifier,
        hashed: Callable[[str], str] | None = None,
    ) -> None:
        """`hashed` gives an entry's name in a replica that holds no values as text."""
        self._schema, self._replica, self._hashed = replica.schema, replica, hashed
        self._columns = np.flatnonzero(replica.class_counts > 0)
        self._classes = replica.active_classes()
        self._scorer = nb.Scorer(replica.gathered(), (settings.smoothing, 0), replica.schema.paired)
        self._decider = Decider(settings, self._classes)
        self._served: _WeightedPredictor | Calibrator = (
            _WeightedPredictor(replica, settings)
            if is_weighted(settings)
            else Calibrator(replica, self._classes)
        )

    def predict(self, values: Sequence[str | None], top: int | None = None) -> Prediction:
        """With `top`, only so many of the likeliest classes, best first."""
        if top is not None and not (type(top) is int and top >= 1):
            raise InputError(f"top: give a whole number from 1 up, not {top!r}.")
        if not self._classes:
            return Prediction(None, {}, {}, None, [], self._decider.abstain is not None)
        replica, entries = self._replica, self._schema.entries_of(values)
        names = list(map(self._hashed, entries)) if self._hashed else entries
        found = replica.find(names)
        places = (replica.seen[found] > 0).nonzero()[0]  # Of the entries that have a term.
        rows = found[places]
        counts, tables = replica.counts(rows).T[self._columns], replica.tables[rows]
        odds, terms = self._scorer.score_one(counts, tables)
        if isinstance(self._served, Calibrator):
            scores, terms = odds[:, nb.MAP], terms[:, nb.MAP]
            served = self._served.served(scores)
        else:
            places, terms, scores = self._served.score(names, places, counts, tables)
            served = nb.probabilities(scores)
        decision = int(self._decider.decide(served))
        abstained = decision == ABSTAINED
        explained = int(nb.least_risk(served, self._decider.costs)) if abstained else decision
        chances, classes = nb.probabilities(odds), self._classes
        has_mle = chances[:, nb.MLE].any()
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
            self._reasons(entries, places, terms, explained, scores.copy()),
            abstained,
        )

    def _reasons(
        self, entries: list[str], places: Indices, terms: Floats, chosen: int, odds: Floats
    ) -> list[Reason]:
        odds[chosen] = -np.inf
        weights = (terms[chosen] - terms[odds.argmax()]).round(6)
        strongest = (-abs(weights)).argsort(kind="stable")[:_MOST_REASONS]
        return [
            Reason(*self._schema.describe(entries[place]), weight)
            for place, weight in zip(
                places[strongest].tolist(), weights[strongest].tolist(), strict=True
            )
            if weight
        ]


def stream_predictions(
    scores: PrequentialScores, classes: Sequence[str]
) -> Iterator[tuple[StreamPrediction, int]]:
    """For each event without a label, in order, with the number of classes known by then."""
    asked = ~scores.labelled
    known, decisions = scores.known[:, asked], scores.decisions[asked].tolist()
    ranked = np.where(known, -scores.served[:, asked], 1).argsort(axis=0, kind="stable")
    likeliest = ranked[:CLASSES_KEPT]
    names = np.array(classes, object)[likeliest].T.tolist()
    served, map_, mle = (
        np.take_along_axis(chances[:, asked], likeliest, 0).T.tolist()
        for chances in (scores.served, scores.map, scores.mle)
    )
    has_mle = (scores.mle[:, asked].max(axis=0) > 0).tolist()
    for at, size in enumerate(known.sum(axis=0).tolist()):
        own, abstained = names[at][:size], decisions[at] == ABSTAINED
        prediction = StreamPrediction(
            classes[decisions[at]] if size and not abstained else None,
            dict(zip(own, served[at], strict=False)),
            dict(zip(own, map_[at], strict=False)),
            dict(zip(own, mle[at], strict=False)) if has_mle[at] else None,
            abstained,
        )
        yield prediction, size


class _WeightedPredictor:
    def __init__(self, replica: ClassifierReplica, settings: Classifier) -> None:
        classes = replica.active_classes()
        self._schema, self._stored = replica.schema, replica.sums[WEIGHTS]
        self._builder = EvidenceBuilder(replica.gathered())
        self._is_full = replica.sizes.sum() >= vocabulary_limit(settings.max_values, len(classes))
        loaded = LoadedWeights(replica, classes, None, settings.forgetting)
        self._model, self._entries = loaded.model, {name: n for n, name in enumerate(loaded.names)}
        gains = 1 + self._model.moved[gain_slots(np.arange(self._schema.tables + 1), 1)[0]] / UNIT
        self._prior, self._gains = gains[0] * self._builder.priors[:, 0], gains[1:]

    def score(
        self, names: list[str], seen: Indices, counts: Floats, tables: Indices
    ) -> tuple[Indices, Floats, Floats]:
        """The places of the entries that count, what each adds to each class, and the log odds.

        `counts` and `tables` are those of the entries at `seen`.
        """
        # Once the vocabulary is full, training leaves out new values too.
        if not self._model.recent:
            # `contributions` without the short memories, and without the cost of whole evidence.
            weights = [self._stored.get(names[at], ZERO_SUMS)[0] / UNIT for at in seen.tolist()]
            scale = value_scale(len(seen) if self._is_full else len(names))
            terms = self._builder.ratios(counts, tables)
            terms *= (self._gains[tables] + weights) * scale
            return seen, terms, nb.log_odds(self._prior + terms.sum(axis=1))
        # A value that no class has seen still has a say: a number, by its size.
        with_unseen = np.zeros((len(counts), len(names)))
        with_unseen[:, seen] = counts
        places = seen if self._is_full else np.arange(len(names))
        names, counts = [names[at] for at in places.tolist()], with_unseen[:, places]
        tables = np.array([name.partition("\t")[0] for name in names], np.intp)
        entries = np.array([self._entries.get(name, len(self._entries)) for name in names], int)
        numbers = np.full(len(tables), np.nan)
        for at in np.flatnonzero(tables >= self._schema.first_number):
            numbers[at] = bin_centres(int(names[at].partition("\t")[2]))
        events = np.zeros(len(tables), np.intp)
        evidence = self._builder.evidence(counts, tables, events, entries, numbers)
        terms = self._model.contributions(evidence, sums_of(self._stored, ["", *names])[0])
        return places, terms[:, 1:], nb.log_odds(terms.sum(axis=1))
