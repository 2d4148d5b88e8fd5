"""From the counts to an answer: probabilities, their calibration, and the cheapest decision."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from heapq import nlargest
from itertools import compress, pairwise, takewhile
from typing import Any

import msgspec
import numpy as np
import polars as pl

from stream_bayes.errors import InputError, prefixed
from stream_bayes.events.frames import table_of
from stream_bayes.models.classifier.replica import (
    CALIBRATION,
    WEIGHTS,
    ClassifierReplica,
    LoadedWeights,
    sums_of,
)
from stream_bayes.models.classifier.schema import EXACT, OWN_WIDTH, Values, bin_centres, bins_of
from stream_bayes.models.classifier.settings import Classifier, is_weighted
from stream_bayes.models.keys import group_key
from stream_bayes.stats.arrays import Floats, Indices, Mask, running_counts, running_sums
from stream_bayes.stats.classifier import naive_bayes as nb
from stream_bayes.stats.classifier.evidence import EvidenceBuilder
from stream_bayes.stats.classifier.naive_bayes import ValueCounts
from stream_bayes.stats.classifier.weighted import UNIT

ABSTAINED = -1
EPOCH_EVENTS, EPOCHS_KEPT = 500, 16
MILLIONTHS = 1_000_000
_MOST_REASONS = 5
_EVENTS_AT_ONCE = 256  # Meanwhile a replica can't take new counts, and other predictions wait.
_MOST_CELLS = 2**22
"""Of classes × characters in one pass, which bounds its arrays."""
_TABLES_APART = 2.0**22
"""Over twice as far as any two bins, so that the bins of all tables sort as one number."""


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


Predict = Callable[[Sequence[Values]], list[Prediction]]


def predicted_for(
    features: Any, read: Callable[[Any], Values], predict: Predict, top: int | None
) -> Any:
    """One prediction for a dict, a list for a list, and for a frame one of the same kind."""
    if top is not None and not (type(top) is int and top >= 1):
        raise InputError(f"top: give a whole number from 1 up, not {top!r}.")
    if isinstance(features, Mapping):
        return first_classes(predict([read(features)])[0], top)
    is_polars = isinstance(features, pl.DataFrame | pl.LazyFrame)
    is_pandas = hasattr(features, "iloc")
    if not (is_polars or (is_pandas and features.ndim == 2) or isinstance(features, list | tuple)):
        kind = type(features).__name__
        raise InputError(f"features: give a dict, a list of them or a frame, not {kind}.")
    table, rows = table_of(features), []
    given = table.fill_nan(None).iter_rows(named=True) if isinstance(table, pl.DataFrame) else table
    for index, event in enumerate(given):
        with prefixed(f"item {index}: ", InputError):
            rows.append(read(event))
    predictions = [first_classes(one, top) for one in in_chunks(predict, rows)]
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


def in_chunks(predict: Predict, rows: Sequence[Values]) -> Iterator[Prediction]:
    for start in range(0, len(rows), _EVENTS_AT_ONCE):
        yield from predict(rows[start : start + _EVENTS_AT_ONCE])


def first_classes(prediction: Prediction, top: int | None) -> Prediction:
    """With only so many of the likeliest classes, best first."""
    if top is None:
        return prediction
    likeliest = nlargest(top, prediction.probabilities, key=prediction.probabilities.__getitem__)
    parts = {name: getattr(prediction, name) for name in ("probabilities", "map", "mle", "costs")}
    cut = {name: part and {one: part[one] for one in likeliest} for name, part in parts.items()}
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

    def decide(self, risks: Floats) -> Indices:
        """The class of least expected cost, or ABSTAINED where asking a person costs less."""
        best = nb.first_best(-risks)
        if self.abstain is None:
            return best
        return np.where(self.abstain < risks.min(axis=0).round(9), ABSTAINED, best)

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
        self._corrected = Counter[int]()
        for key, (n, total) in replica.sums[CALIBRATION].items():
            epoch, kind, place, *name = key.split("\t")
            if kind == "temperature":
                self._losses[int(epoch)][int(place)] = total
            elif kind == "corrected":
                self._corrected[int(epoch)] = n
            elif name[0] in places:
                self._labels[int(epoch)][int(place), places[name[0]]] = n
        self._added = defaultdict[int, list[tuple[int, int, Floats, Indices]]](list)
        self._open_epoch()

    @property
    def temperature(self) -> float:
        is_void = self._is_void(self._tested // EPOCH_EVENTS)
        return 1.0 if is_void else float(nb.TEMPERATURES[self._recent_losses.argmin()])

    def served(self, odds: Floats, prior: Floats) -> Floats:
        """Class × event, from the MAP's log odds."""
        served = nb.tempered(odds, prior, self.temperature)
        if len(odds) != 2 or self._is_void(self._tested // EPOCH_EVENTS):
            return served
        return nb.corrected(served, 1.0 * self._recent_labels[nb.odds_bin(odds[1] - odds[0])].T)

    def test_then_train(
        self, odds: Floats, prior: Floats, truths: Indices, signs: Floats, labelled: Mask
    ) -> Floats:
        """Class × event: what each would have been served, before its label was seen.

        A correction has a sign, but is not `labelled`.
        """
        parts = []
        closing = labelled[:-1].nonzero()[0][(-self._tested - 1) % EPOCH_EVENTS :: EPOCH_EVENTS]
        for start, end in pairwise([0, *(closing + 1).tolist(), len(labelled)]):
            own, epoch = slice(start, end), self._tested // EPOCH_EVENTS
            count, corrected = int(np.count_nonzero(labelled[own])), (signs[own] < 0).cumsum()
            losses, labels = self._recent_losses.copy(), self._recent_labels.copy()
            served = self._train(odds[:, own], prior[:, own], truths[own], signs[own])
            is_void = self._is_void(epoch, corrected)
            parts.append(np.where(is_void, nb.probabilities(odds[:, own]), served))
            losses, labels = self._recent_losses - losses, self._recent_labels - labels
            self._losses[epoch] += losses
            self._labels[epoch] += labels
            self._corrected[epoch] += corrected[-1]
            self._added[epoch].append((count, int(corrected[-1]), losses, labels))
            self._tested += count
            if self._tested % EPOCH_EVENTS == 0:
                self._open_epoch()
        return np.concatenate(parts, axis=1)

    def counts(self) -> Iterator[tuple[str, int, int]]:
        for epoch, parts in self._added.items():
            events, corrected, losses, labels = (np.sum(one, 0) for one in zip(*parts, strict=True))
            yield f"{epoch}\tcorrected\t0", int(corrected), 0
            for place, loss in enumerate(losses):
                yield f"{epoch}\ttemperature\t{place}", int(events), int(loss)
            for bin_, place in np.argwhere(labels).tolist():
                yield f"{epoch}\todds\t{bin_}\t{self._keys[place]}", int(labels[bin_, place]), 0

    def _is_void(self, epoch: int, more: Any = 0) -> Any:
        """Such an epoch serves the MAP as it is, and the next starts anew."""
        return self._corrected[epoch] + more > nb.WHOLESALE * (epoch + 1) * EPOCH_EVENTS

    def _open_epoch(self) -> None:
        # With several workers, some epochs have no events.
        epoch = self._tested // EPOCH_EVENTS
        earlier = sorted((past for past in self._losses if past < epoch), reverse=True)
        for old in earlier[EPOCHS_KEPT:]:
            for by_epoch in (self._losses, self._labels, self._added):
                by_epoch.pop(old, None)
        sound = takewhile(lambda past: not self._is_void(past), earlier[:EPOCHS_KEPT])
        alike = nb.alike([self._losses[past] / MILLIONTHS for past in sound])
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
        schema, classes = replica.schema, replica.active_classes()
        self._schema, self._replica, self._classes = schema, replica, classes
        self._hashed, self._even, self._decides = hashed, even, not replica.lacks_other_labels()
        self._columns = np.flatnonzero(replica.class_counts > 0)
        totals = replica.totals[: schema.scored].T[self._columns, :, None]
        held = nb.TableCounts(totals, replica.sizes[: schema.scored, None])
        self._scorer = nb.Scorer(held, settings.smoothing, schema.paired, even)
        self._is_full = replica.is_full(settings.max_values)
        self._decider, self._calibrator = Decider(settings, classes), None
        if is_weighted(settings):
            self._builder = EvidenceBuilder(held.totals, schema.is_whole & (not even))
            loaded = LoadedWeights(replica, classes, [], settings.forgetting)
            self._model, self._recent = loaded.model, {k: n for n, k in enumerate(loaded.names)}
        else:
            self._calibrator = Calibrator(replica, classes)
            self._prior = nb.class_shares(held.totals[:, nb.PRIOR]) * (not even)

    def predict(self, rows: Sequence[Values]) -> list[Prediction]:
        classes, schema = self._classes, self._schema
        may_abstain = self._decider.abstain is not None
        if not classes:
            return [Prediction(None, {}, {}, None, [], may_abstain) for _ in rows]
        half = len(rows) // 2
        if half and sum(len(one or "") for row in rows for one in row) * len(classes) > _MOST_CELLS:
            return self.predict(rows[:half]) + self.predict(rows[half:])
        entries, names, values, centres, numbers = self._counted(rows)
        if schema.pairs:
            joint, is_single = self._scorer.odds(values), values.tables < schema.scored
            entries = [*compress(entries, is_single)]
            values = values.where(is_single, schema.scored)
        terms = self._scorer.terms(values.counts, values.tables)
        joint = joint if schema.pairs else np.add.reduceat(terms, values.starts, axis=2)
        if self._calibrator:
            scores, terms = joint[:, nb.MAP], terms[:, nb.MAP]
        else:
            scores, terms = self._weighed(names, values, centres, numbers)
        odds = nb.log_odds(np.concatenate([joint, scores[:, None]], axis=1))
        chances = nb.probabilities(odds)
        if self._calibrator:
            chances[:, nb.SERVED] = self._calibrator.served(odds[:, nb.MAP], self._prior)
        costs = self._decider.risks(chances[:, nb.SERVED])
        decisions = self._decider.decide(costs)
        chosen = nb.first_best(-costs) if may_abstain else decisions
        reasons = self._reasons(entries, values, terms, chosen, odds[:, nb.SERVED])
        return [
            Prediction(
                classes[decision] if self._decides and decision != ABSTAINED else None,
                dict(zip(classes, own, strict=True)),
                dict(zip(classes, map_, strict=True)),
                dict(zip(classes, mle, strict=True)) if any(mle) else None,
                why,
                decision == ABSTAINED,
                dict(zip(classes, cost, strict=True)),
            )
            for decision, (map_, mle, own), cost, why in zip(
                decisions.tolist(), chances.T.tolist(), costs.T.tolist(), reasons, strict=True
            )
        ]

    def _counted(
        self, rows: Sequence[Values]
    ) -> tuple[list[str], list[str], ValueCounts, Floats, Floats]:
        """The entries, their names in the replica, counts and bins' centres, and the numbers."""
        schema, replica, first = self._schema, self._replica, self._schema.first_number
        texts = [[one and one.removeprefix(EXACT) for one in row[first:]] for row in rows]
        numbers = np.array(texts, float)
        bins = bins_of(numbers.ravel()).reshape(-1, *numbers.shape) if schema.numbers else None
        own = numbers if bins is None else bins[OWN_WIDTH]
        entries, tables = schema.entries_of(rows, own.tolist())
        names = list(map(self._hashed, entries)) if self._hashed else entries
        found = replica.find(names)
        if self._is_full:  # Training leaves out new values too.
            known = replica.seen[found] > 0
            entries, names = [*compress(entries, known)], [*compress(names, known)]
            found, tables = found[known], tables[known]
        counts = replica.counts(found).T.take(self._columns, 0)
        centres = np.full(len(found), np.nan)
        if bins is not None:
            places = np.flatnonzero((tables > first) & (tables < schema.scored))
            events, features = (tables == nb.PRIOR).cumsum()[places] - 1, tables[places] - first - 1
            centres[places] = bin_centres(bins[OWN_WIDTH, events, features])
            if not self._even:
                nearest = self._nearest(schema.bin_tables[:, features], bins[:, events, features])
                by_width = replica.counts(nearest)[..., self._columns]
                counts[:, places] = nb.blended(by_width.swapaxes(1, 2))
        values = ValueCounts(counts, tables, schema.scored + len(schema.pairs))
        return entries, names, values, centres, numbers.T

    def _nearest(self, tables: Indices, bins: Floats) -> Indices:
        """The bins' rows. One that was never seen has that of the nearest in its table."""
        (seen, rows), wanted = self._seen_bins, tables * _TABLES_APART + bins
        places = seen.searchsorted(wanted)
        places -= wanted - seen[places - 1] <= seen[places] - wanted
        is_near = abs(seen[places] - wanted) <= (0 if self._is_full else _TABLES_APART / 2)
        return np.where(is_near, rows[places], -1)

    @cached_property
    def _seen_bins(self) -> tuple[Floats, Indices]:
        """In order, between two ends that are near nothing, and their rows."""
        replica = self._replica
        rows = np.flatnonzero((replica.seen > 0) & ~np.isnan(replica.bins))
        seen = replica.tables[rows] * _TABLES_APART + replica.bins[rows]
        order = seen.argsort()
        return np.r_[-np.inf, seen[order], np.inf], np.r_[-1, rows[order], -1]

    def _weighed(
        self, names: list[str], values: ValueCounts, centres: Floats, numbers: Floats
    ) -> tuple[Floats, Floats]:
        """The weighted model's scores, and what each occurrence adds, with its number's line."""
        model, recent = self._model, values.tables  # Only the short memories go by the entry.
        if model.recent:
            recent = np.array([self._recent.get(name, len(self._recent)) for name in names])
        evidence = self._builder.evidence(values, recent, centres)
        weights = sums_of(self._replica.sums[WEIGHTS], names)[0]
        scores, terms, standard = model.score(evidence, numbers, weights)
        if len(numbers):
            places = np.flatnonzero(~np.isnan(centres))
            lines = values.tables[places] - self._schema.first_number - 1
            slopes = model.lines.state[0][:, lines] / UNIT
            terms[:, places] += slopes * standard[lines, values.events[places]]
        return scores, terms

    def _reasons(
        self, entries: list[str], values: ValueCounts, terms: Floats, chosen: Indices, odds: Floats
    ) -> Iterator[list[Reason]]:
        places = np.arange(len(entries))
        odds[chosen, places[: len(chosen)]] = -np.inf
        sides = np.array([odds.argmax(axis=0), chosen])
        against, in_favour = terms[sides.take(values.events, axis=1), places]
        weights = (in_favour - against).round(6).tolist()
        sizes, ends = list(map(abs, weights)), [*values.starts.tolist(), len(entries)]
        describe, classes = self._schema.describe, self._classes
        for (prior, end), pair in zip(pairwise(ends), sides.T.tolist(), strict=True):
            strongest = sorted(range(prior + 1, end), key=sizes.__getitem__, reverse=True)
            yield [
                Reason(*describe(entries[at]), weights[at], classes[pair[weights[at] > 0]])
                for at in strongest[:_MOST_REASONS]
                if weights[at]
            ]
