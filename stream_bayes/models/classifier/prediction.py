"""From the counts to an answer: probabilities, their calibration, and the cheapest decision."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import compress, islice, pairwise
from typing import Any

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_bayes.errors import InputError, prefixed
from stream_bayes.events.frames import table_of
from stream_bayes.models.classifier.replica import (
    CALIBRATION,
    WEIGHTS,
    ClassifierReplica,
    LoadedWeights,
    sums_of,
)
from stream_bayes.models.classifier.schema import EXACT, OWN_WIDTH, bin_centres, bins_of
from stream_bayes.models.classifier.settings import Classifier, is_weighted
from stream_bayes.models.keys import group_key
from stream_bayes.stats.arrays import Floats, Indices, running_counts, running_sums
from stream_bayes.stats.classifier import naive_bayes as nb
from stream_bayes.stats.classifier.evidence import EvidenceBuilder

ABSTAINED = -1
EPOCH_EVENTS, EPOCHS_KEPT = 500, 16
MILLIONTHS = 1_000_000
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


def predicted_for(features: Any, predict: Callable[[Any], Prediction]) -> Any:
    """One prediction for a dict, a list for a list, and for a frame one of the same kind."""
    if isinstance(features, Mapping):
        return predict(features)
    is_polars = isinstance(features, pl.DataFrame | pl.LazyFrame)
    is_pandas = hasattr(features, "iloc")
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


class Decider:
    def __init__(self, settings: Classifier, classes: Sequence[str]) -> None:
        self.abstain = settings.abstain
        self.costs: Floats | None = None
        """Truth × decision, or None when every mistake costs the same."""
        if given := settings.costs:
            self.costs = 1 - np.eye(len(classes))
            place = {name: index for index, name in enumerate(classes)}
            for truth in given.keys() & place.keys():
                for decision in given[truth].keys() & place.keys():
                    self.costs[place[truth], place[decision]] = given[truth][decision]

    def decide(self, chances: Floats, known: NDArray[np.bool_] | bool = True) -> Indices:
        """The class of least expected cost, or ABSTAINED where asking a person costs less."""
        if self.costs is None and self.abstain is None:
            return nb.first_best(chances)
        gains = np.where(known, -self.risks(chances), -np.inf)
        if self.abstain is None:
            return nb.first_best(gains)
        return np.where(self.abstain < -gains.max(axis=0).round(9), ABSTAINED, nb.first_best(gains))

    def risks(self, chances: Floats) -> Floats:
        """Each decision's expected cost."""
        return 1 - chances if self.costs is None else self.costs.T @ chances


class Calibrator:
    """Learns by epoch, and goes by the one under way and those before it that are like the last."""

    def __init__(self, replica: ClassifierReplica, classes: Sequence[str]) -> None:
        self._keys, self._tested = [group_key([name]) for name in classes], replica.tested
        places = {key: place for place, key in enumerate(self._keys)}
        self._losses = defaultdict[int, Floats](lambda: np.zeros(len(nb.TEMPERATURES)))
        self._labels = defaultdict[int, Indices](lambda: np.zeros((nb.BINS, len(classes)), int))
        for key, (n, total) in replica.sums[CALIBRATION].items():
            epoch, kind, place, *name = key.split("\t")
            if kind == "temperature":
                self._losses[int(epoch)][int(place)] = total
            elif name[0] in places:
                self._labels[int(epoch)][int(place), places[name[0]]] = n
        self._added: dict[int, tuple[int, Floats, Indices]] = {}
        self._open_epoch()

    @property
    def temperature(self) -> float:
        return float(nb.TEMPERATURES[self._recent_losses.argmin()])

    def served(self, odds: Floats, prior: Floats) -> Floats:
        """For one event, from its MAP's log odds."""
        served = nb.tempered(odds, prior, self.temperature)
        if len(odds) != 2:
            return served
        return nb.corrected(served, 1.0 * self._recent_labels[nb.odds_bin(odds[1] - odds[0])])

    def test_then_train(
        self,
        odds: Floats,
        prior: Floats,
        truths: Indices,
        signs: Floats,
        labelled: NDArray[np.bool_],
    ) -> Floats:
        """Class × event: what each would have been served, before its label was seen.

        A correction has a sign, but is not `labelled`.
        """
        parts = []
        closing = labelled[:-1].nonzero()[0][(-self._tested - 1) % EPOCH_EVENTS :: EPOCH_EVENTS]
        for start, end in pairwise([0, *(closing + 1).tolist(), len(labelled)]):
            own = slice(start, end)
            count = int(np.count_nonzero(labelled[own]))
            losses, labels = self._recent_losses.copy(), self._recent_labels.copy()
            parts.append(self._train(odds[:, own], prior[:, own], truths[own], signs[own]))
            epoch = self._tested // EPOCH_EVENTS
            losses, labels = self._recent_losses - losses, self._recent_labels - labels
            self._losses[epoch] += losses
            self._labels[epoch] += labels
            events, more_losses, more_labels = self._added.get(epoch, (0, 0, 0))
            self._added[epoch] = events + count, losses + more_losses, labels + more_labels
            self._tested += count
            if self._tested % EPOCH_EVENTS == 0:
                self._open_epoch()
        return np.concatenate(parts, axis=1)

    def counts(self) -> Iterator[tuple[str, int, int]]:
        for epoch, (events, losses, labels) in self._added.items():
            for place, loss in enumerate(losses):
                yield f"{epoch}\ttemperature\t{place}", events, int(loss)
            for bin_, place in np.argwhere(labels).tolist():
                yield f"{epoch}\todds\t{bin_}\t{self._keys[place]}", int(labels[bin_, place]), 0

    def _open_epoch(self) -> None:
        # With several workers, some epochs have no events.
        epoch = self._tested // EPOCH_EVENTS
        earlier = sorted((past for past in self._losses if past < epoch), reverse=True)
        for old in earlier[EPOCHS_KEPT:]:
            for by_epoch in (self._losses, self._labels, self._added):
                by_epoch.pop(old, None)
        alike = nb.alike([self._losses[past] / MILLIONTHS for past in earlier[:EPOCHS_KEPT]])
        used = [epoch, *earlier[:alike]]
        self._recent_losses = np.sum([self._losses[kept] for kept in used], axis=0)
        self._recent_labels = np.sum([self._labels[kept] for kept in used], axis=0)

    def _train(self, odds: Floats, prior: Floats, truths: Indices, signs: Floats) -> Floats:
        losses = np.rint(nb.temperature_losses(odds, prior, truths) * MILLIONTHS) * signs
        best = running_sums(self._recent_losses, losses).argmin(axis=0)
        served, known = nb.tempered(odds, prior, nb.TEMPERATURES[best]), prior > 0
        if len(events := np.flatnonzero(known.sum(axis=0) == 2)):
            two = np.nonzero(known[:, events].T)[1].reshape(-1, 2).T
            bins = nb.odds_bin(odds[two[1], events] - odds[two[0], events])
            steps = signs[events].astype(np.int64)
            labels = running_counts(self._recent_labels, truths[events], bins, steps)
            labels = np.take_along_axis(labels, two, axis=0)
            served[two, events] = nb.corrected(served[two, events], labels)
        return served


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
        schema, held, classes = replica.schema, replica.table_counts(), replica.active_classes()
        self._schema, self._replica, self._classes = schema, replica, classes
        self._hashed, self._even, self._decides = hashed, even, not replica.lacks_other_labels()
        self._columns = np.flatnonzero(replica.class_counts > 0)
        self._tables = {number: table for table, number in enumerate(schema.stored)}
        self._scorer = nb.Scorer(held, settings.smoothing, schema.paired, even)
        self._is_full = replica.is_full(settings.max_values)
        self._decider, self._calibrator = Decider(settings, classes), None
        if is_weighted(settings):
            self._builder = EvidenceBuilder(held.totals, schema.is_whole & (not even))
            loaded = LoadedWeights(replica, classes, (), settings.forgetting)
            self._model, self._recent = loaded.model, {k: n for n, k in enumerate(loaded.names)}
        else:
            self._calibrator = Calibrator(replica, classes)
            self._prior = nb.class_shares(held.totals[:, nb.PRIOR, 0]) * (not even)

    def predict(self, values: Sequence[str | None], top: int | None = None) -> Prediction:
        """With `top`, only so many of the likeliest classes, best first."""
        if top is not None and not (type(top) is int and top >= 1):
            raise InputError(f"top: give a whole number from 1 up, not {top!r}.")
        if not self._classes:
            return Prediction(None, {}, {}, None, [], self._decider.abstain is not None)
        first = self._schema.first_number
        numbers = np.array([value and value.removeprefix(EXACT) for value in values[first:]], float)
        entries, names, counted, centres = self._counted(values[:first], numbers)
        odds = self._scorer.odds(counted)[..., 0]
        if self._calibrator:
            single = counted.tables < self._schema.scored
            terms = self._scorer.terms(counted.counts[:, single], counted.tables[single])
            scores = odds[:, nb.MAP].copy()
            served = self._calibrator.served(scores, self._prior)
        else:
            recent = np.array([self._recent.get(name, len(self._recent)) for name in names])
            evidence = self._builder.evidence(counted, recent, centres)
            weights = sums_of(self._replica.sums[WEIGHTS], names)[0]
            scores, terms, lines = self._model.score(evidence, numbers, weights)
            if len(numbers):
                places = (counted.tables > first).nonzero()[0]
                terms[:, places] += lines[:, counted.tables[places] - first - 1]
            served = nb.probabilities(scores)
        classes, costs, chances = self._classes, self._decider.risks(served), nb.probabilities(odds)
        decision, has_mle = int(self._decider.decide(served)), chances[:, nb.MLE].any()
        abstained = decision == ABSTAINED
        explained = int(nb.first_best(-costs)) if abstained else decision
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
            self._reasons(entries[1:], terms[:, 1:], explained, scores),
            abstained,
            dict(zip(classes, costs.tolist(), strict=True)),
        )

    def _counted(
        self, values: Sequence[str | None], numbers: Floats
    ) -> tuple[list[str], list[str], nb.ValueCounts, Floats]:
        """The event's entries, their names in the replica, their counts and their bins' centres."""
        schema, replica = self._schema, self._replica
        bins = bins_of(numbers) if len(numbers) else np.zeros((OWN_WIDTH + 1, 0))
        own = [None if one != one else str(int(one)) for one in bins[OWN_WIDTH].tolist()]
        entries = schema.entries_of([*values, *own])
        names = list(map(self._hashed, entries)) if self._hashed else entries
        rows = replica.find(names)
        if self._is_full:  # Training leaves out new values too.
            known = replica.seen[rows] > 0
            entries = [*compress(entries, known)]
            names = [*compress(names, known)]
            rows = rows[known]
        tables = np.array([self._tables[name.partition("\t")[0]] for name in entries], np.intp)
        counts, centres = replica.counts(rows).T[self._columns], np.full(len(rows), np.nan)
        if len(numbers):
            places = np.flatnonzero((tables > schema.first_number) & (tables < schema.scored))
            features = tables[places] - schema.first_number - 1
            centres[places] = bin_centres(bins[OWN_WIDTH, features])
        if len(numbers) and not self._even:
            by_width = schema.bin_tables[:, features], bins[:, features].astype(int)
            rows = np.array([*map(self._bin_row, *(one.ravel().tolist() for one in by_width))], int)
            of_bins = replica.counts(rows.reshape(by_width[0].shape))[..., self._columns]
            counts[:, places] = nb.blended(of_bins.swapaxes(1, 2))
        return (
            entries,
            names,
            nb.ValueCounts(counts, tables, schema.scored + len(schema.pairs)),
            centres,
        )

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
        self, entries: list[str], terms: Floats, chosen: int, odds: Floats
    ) -> list[Reason]:
        odds[chosen] = -np.inf
        rival = int(odds.argmax())
        weights = (terms[chosen] - terms[rival]).round(6)
        sides = self._classes[rival], self._classes[chosen]
        strongest = (-abs(weights)).argsort(kind="stable")[:_MOST_REASONS]
        return [
            Reason(*self._schema.describe(entries[place]), weight, sides[weight > 0])
            for place, weight in zip(strongest.tolist(), weights[strongest].tolist(), strict=True)
            if weight
        ]
