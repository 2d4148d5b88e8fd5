"""Prequential training: score each example, then learn it, for a whole batch at once."""

from bisect import insort
from collections.abc import Iterator
from itertools import compress
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_bayes import limits
from stream_bayes.models.classifier.prediction import Calibrator, Decider
from stream_bayes.models.classifier.replica import (
    CLASSES,
    ENTRIES,
    RECENT,
    RUNS,
    ClassifierReplica,
    LoadedWeights,
    class_of,
    count_frame,
    sums_of,
)
from stream_bayes.models.classifier.schema import OWN_WIDTH, Occurrences, bin_centres, places_in
from stream_bayes.models.classifier.settings import Classifier, is_weighted
from stream_bayes.models.keys import group_key
from stream_bayes.stats.arrays import (
    Floats,
    Indices,
    grown,
    radix_order,
    running_counts,
    running_sums,
)
from stream_bayes.stats.classifier import naive_bayes as nb
from stream_bayes.stats.classifier.drift import naive_bayes_shares
from stream_bayes.stats.classifier.evidence import EvidenceBuilder

# A batch is cut into chunks whose arrays, of class × occurrence, fit the processor's cache.
_CELLS_PER_CHUNK = 2**19
NO_LABEL = ""
"""No class has this name."""
_CLASSES_REMEMBERED = 5


class FirstAnswer(msgspec.Struct, array_like=True):
    """How a key's event was scored, so that a correction can move its scores. It is stored."""

    nth: int
    chances: dict[str, dict[str, float]]
    """By estimator: the likeliest classes and the label, and under `NO_LABEL` each other class."""


class TrainingBatch(NamedTuple):
    """Labelled events, in the order in which they are learned."""

    features: pl.DataFrame
    labels: pl.Series
    signs: Floats
    """+1 learns an example, −1 retracts it, and 0 only scores one, whose label is `NO_LABEL`."""
    tested: NDArray[np.bool_]
    """False for a correction, whose event has been scored already."""
    events: Indices
    """For each example, the index of the event that produced it."""
    served: pl.Series | None = None
    """The prediction that was given for it, if any."""
    keys: pl.Series | None = None
    """With keys, a correction is two examples: the old one is retracted, and the new learned."""


class PrequentialScores(NamedTuple):
    """Each event's scores from just before it was learned. Arrays are class × event.

    A correction is there twice with the scores that it first had: under its former label with a
    sign of −1, and under its new one.
    """

    examples: Indices
    truths: Indices
    signs: Floats
    nth: Indices
    """Its place among the model's tested events."""
    known: NDArray[np.bool_]
    chances: dict[str, Floats]
    """By estimator."""
    decisions: Indices
    shares: Floats | None
    """For a weighted model, how much of each answer was naive Bayes."""


class PrequentialTrainer:
    """Trains on a copy of the counts that a batch touches. The replica is left unchanged."""

    def __init__(
        self,
        replica: ClassifierReplica,
        batch: TrainingBatch,
        settings: Classifier,
        answers: dict[str, FirstAnswer],
    ):
        """`answers` are by key. It adds those that it gives."""
        self._schema = schema = replica.schema
        self.batch, self._smoothing = batch, settings.smoothing
        self._answers, self._nth = answers, replica.tested + batch.tested.cumsum()
        self._given: dict[int, FirstAnswer] = {}
        """By example."""
        self._keys = None if batch.keys is None else batch.keys.to_list()
        self._is_correction = ~batch.tested & (batch.signs > 0)
        corrected = (answers.get(key) for key in compress(self._keys or (), self._is_correction))
        earlier = (own for one in corrected if one for own in one.chances.values())
        named = {name for own in earlier for name in own if name != NO_LABEL}
        # Corrections may have left a class in the short memories no other counts.
        recent = map(class_of, {key.split("\t", 2)[1] for key in replica.sums[RECENT]})
        named.update(replica.classes, recent, batch.labels.unique())
        self.classes = sorted(named)
        self.class_keys = [group_key([name]) for name in self.classes]
        self._first_runs = sums_of(replica.sums[RUNS], self.class_keys)
        self._runs = self._first_runs.copy()
        self.calibrator = Calibrator(replica, self.classes)
        self.decider = Decider(settings, self.classes)
        self._truths = places_in(self.classes, batch.labels)
        found = schema.entries_in(batch.features)
        names = found.names.to_list()
        rows = replica.find(names)
        is_new = (replica.seen[rows] == 0) & (found.tables != nb.PRIOR)
        found = self._admitted(found, replica, is_new, settings.max_values)
        self._own_occurrences = len(found.entries)
        if schema.numbers:
            found = self._with_neighbours(found, replica, is_new)
            rows = np.append(rows, replica.find(found.names[len(names) :].to_list()))
        columns = places_in(replica.classes, pl.Series(self.classes))

        def widened(counts: Floats) -> Floats:
            """A new class reads the column of zeros that is added."""
            return grown(counts, 0, len(replica.classes) + 1).take(columns, axis=1)

        is_small = replica.class_counts.sum() + len(self._truths) < 2**31  # It is then faster.
        # The delta is measured from the stored counts, so it also resets a negative one to zero.
        self._start = widened(replica.stored[rows]).astype(np.int32 if is_small else np.int64)
        self._counts = np.maximum(self._start, 0)
        self._totals = widened(replica.totals[: schema.scored]).T.copy()
        self._sizes = replica.sizes[: schema.scored].copy()
        self._found, self._weights = found, None
        if is_weighted(settings):
            weighed = names[: np.count_nonzero(found.tables[: len(names)] < schema.scored)]
            self._weights = LoadedWeights(replica, self.classes, weighed, settings.forgetting)
            self._centres = bin_centres(schema.tables_and_bins(found.names)[1])

    def test_then_train(self) -> Iterator[PrequentialScores]:
        """Learn every example, and yield the scores that each had just before."""
        found, count = self._found, len(self._truths)
        cells = len(self.classes) * max(len(found.entries) // count, len(self._schema.stored))
        length = max(_CELLS_PER_CHUNK // cells, 1)
        by_event, starts = found.events.argsort(kind="stable"), range(0, count, length)
        cuts = found.events.searchsorted(starts[1:], sorter=by_event)
        for start, places in zip(starts, np.split(by_event, cuts), strict=True):
            places = places[_are_first(found.entries[places], found.events[places])]
            examples = np.arange(start, min(start + length, count))
            if scores := self._train_chunk(examples, places):
                yield scores

    def counts(self) -> dict[str, pl.DataFrame]:
        """The signed counts that the batch adds. Call it after `test_then_train`."""
        keys = pl.Series(self.class_keys)
        gained = self._counts - self._start
        entries, classes = np.divmod(np.flatnonzero(gained[1:] != 0), len(keys))
        entry_keys = self._found.names.gather(entries + 1) + "\t" + keys.gather(classes)
        return {
            ENTRIES: count_frame(entry_keys, gained[entries + 1, classes]),
            CLASSES: count_frame(keys, gained[nb.PRIOR]).filter(pl.col("n") != 0),
            RUNS: count_frame(keys, *(self._runs - self._first_runs)),
            **(self._weights.counts() if self._weights else {}),
        }

    def _train_chunk(self, examples: Indices, places: Indices) -> PrequentialScores | None:
        """Count these examples' occurrences, and score each example by the counts before it."""
        schema, found, is_own = self._schema, self._found, places < self._own_occurrences
        entries, events = found.entries[places], found.events[places] - examples[0]
        truths, signs = self._truths[examples], self.batch.signs[examples].astype(np.int64)
        classes, steps = truths[events], signs[events] * is_own
        if (signs < 0).any():
            cells = entries * len(self.classes) + classes
            steps = _never_below_zero(steps, self._counts[entries, classes], cells)
        counts = running_counts(self._counts, classes, entries, steps)
        values = nb.ValueCounts(counts, found.tables[entries], len(schema.stored))
        opened = 1.0 * (values.seen + steps > 0) - (values.seen > 0)
        is_truth = np.arange(len(self.classes))[:, None, None] == truths
        held = nb.TableCounts(
            running_sums(self._totals, is_truth * values.by_table(steps)[: schema.scored]),
            running_sums(self._sizes, values.by_table(opened)[: schema.scored]),
        )
        if not (scored := signs >= 0).any():
            return None
        if schema.numbers:
            self._blend(values, is_own)
        if schema.numbers or not scored.all():
            tables = schema.scored + len(schema.pairs)
            kept = scored[events] & is_own & (values.tables < tables)
            values, entries = values.where(kept, tables), entries[kept]
            held = nb.TableCounts(held.totals[..., scored], held.sizes[:, scored])
        return self._scores(held, values, entries, examples[scored])

    def _with_neighbours(
        self, found: Occurrences, replica: ClassifierReplica, is_new: NDArray[np.bool_]
    ) -> Occurrences:
        """Add an occurrence of the nearest bin for each number whose bin nothing has had yet."""
        bins = self._schema.tables_and_bins(found.names)[1]
        firsts = self._first_examples(found)[found.entries]
        unseen = np.flatnonzero(
            (is_new & ~np.isnan(bins))[found.entries] & (found.events <= firsts)
        )
        if not len(unseen):
            return found
        unseen = unseen[found.events[unseen].argsort(kind="stable")]
        seen, stored, entries = replica.seen_bins(), self._schema.stored, found.entries[unseen]
        places = {name: place for place, name in enumerate(found.names)}
        neighbours, events = [], []
        for table, bin_, event, first in np.array(
            [found.tables[entries], bins[entries], found.events[unseen], firsts[unseen]], int
        ).T.tolist():
            if (near := nb.nearest(seen[table], bin_)) is not None:
                neighbours.append(places.setdefault(f"{stored[table]}\t{near}", len(places)))
                events.append(event)
            if event == first:
                insort(seen[table], bin_)
        names = pl.Series(list(places))
        return Occurrences(
            names,
            self._schema.tables_and_bins(names)[0],
            np.append(found.entries, np.array(neighbours, np.intp)),
            np.append(found.events, np.array(events, np.intp)),
            found.numbers,
        )

    def _blend(self, values: nb.ValueCounts, is_own: NDArray[np.bool_]) -> None:
        """Give each number's own bin what all its bins and their neighbours say."""
        schema, counts, tables, events = self._schema, values.counts, values.tables, values.events
        by_table = np.zeros((len(schema.stored), len(values.starts), len(counts)))
        for own in is_own, ~is_own:
            by_table[tables[own], events[own]] = counts.T[own]
        numbers = np.flatnonzero(is_own & np.isin(tables, schema.bin_tables[OWN_WIDTH]))
        widths = schema.bin_tables[:, tables[numbers] - schema.first_number - 1]
        counts[:, numbers] = nb.blended(by_table[widths, events[numbers]].swapaxes(1, 2))

    def _scores(
        self, held: nb.TableCounts, values: nb.ValueCounts, entries: Indices, examples: Indices
    ) -> PrequentialScores | None:
        """The weights, or else the calibration, learn from each event after they have served it."""
        batch = self.batch
        both = nb.Scorer(held, self._smoothing, self._schema.paired).odds(values)
        odds, shares = both[:, nb.MAP], None
        chances = {
            "baseline": nb.class_shares(held.totals[:, nb.PRIOR]),
            "mle": nb.probabilities(both[:, nb.MLE]),
            "map": nb.probabilities(odds),
        }
        known, truths = chances["baseline"] > 0, self._truths[examples]
        labelled = batch.tested[examples] & (batch.signs[examples] > 0)
        is_sorted = nb.in_sorted_run(self._runs, truths, labelled, self._is_correction[examples])
        if self._weights:
            builder = EvidenceBuilder(held.totals, self._schema.is_whole)
            evidence = builder.evidence(values, entries, self._centres[entries])
            formers = np.where(self._is_correction[examples], self._truths[examples - 1], -1)
            chances["served"], scores = self._weights.model.test_then_train(
                evidence, self._found.numbers[:, examples], truths, labelled, formers, is_sorted
            )
            plain = np.add.reduceat(evidence.terms, evidence.starts, axis=1)
            shares = naive_bayes_shares(scores, plain, known)
        if self._keys:
            columns, examples = self._with_retractions(examples)
            odds, known, is_sorted = odds[:, columns], known[:, columns], is_sorted[columns]
            shares = None if shares is None else shares[columns]
            for name, own in chances.items():
                chances[name] = self._as_first_given(name, own[:, columns], examples, known)
            known = chances["baseline"] > 0
        truths, signs = self._truths[examples], batch.signs[examples]
        if not len(examples):
            return None
        if not self._weights:
            # A former label is taken back at its event's first odds. Today's may rule out all.
            tested, first = batch.tested[examples], nb.log_count(chances["map"] + 1e-300 * known)
            odds = np.select([tested, signs < 0], [odds, first], odds.clip(-1e6))
            served = self.calibrator.test_then_train(
                odds, chances["baseline"], truths, signs * ~is_sorted, tested & (signs > 0)
            )
            chances["served"] = self._as_first_given("served", served, examples, known)
        risks = np.where(known, self.decider.risks(chances["served"]), np.inf)
        decisions, nth = self.decider.decide(risks), self._nth[examples]
        return PrequentialScores(examples, truths, signs, nth, known, chances, decisions, shares)

    def _with_retractions(self, examples: Indices) -> tuple[Indices, Indices]:
        """The examples whose scores count, and the place of each one's event among those given."""
        found, keys = [], self._keys or []
        for place, example in enumerate(examples.tolist()):
            key = keys[example]
            if not self._is_correction[example]:
                found.append((place, example))
                if key:
                    self._answers[key] = self._given[example] = FirstAnswer(
                        int(self._nth[example]), {}
                    )
            elif answer := self._answers.get(key):  # Formats 1 and 2 kept none.
                found += [(place, example - 1), (place, example)]
                self._given[example - 1] = self._given[example] = answer
                self._nth[example - 1 : example + 1] = answer.nth
        places, counted = np.array(found, np.intp).reshape(-1, 2).T
        return places, counted

    def _as_first_given(
        self, estimator: str, chances: Floats, examples: Indices, known: NDArray[np.bool_]
    ) -> Floats:
        """Remember each key's probabilities, and put a corrected key's in place of today's."""
        if not self._keys:
            return chances
        likeliest = (-chances).argsort(axis=0, kind="stable")[:_CLASSES_REMEMBERED]
        likeliest = np.vstack([likeliest, self._truths[examples]])
        names = np.array(self.classes, object)[likeliest].T.tolist()
        # Without the last bits, which depend on how the stream was cut into batches.
        fractions, exponents = np.frexp(np.take_along_axis(chances, likeliest, 0))
        kept = np.ldexp(fractions.round(11), exponents).T.tolist()
        sizes = known.sum(axis=0).tolist()
        for place, example in enumerate(examples.tolist()):
            if (answer := self._given.get(example)) is None:
                continue
            if self.batch.tested[example]:
                own = {name: p for name, p in zip(names[place], kept[place], strict=True) if p}
                if sizes[place] > len(own) >= _CLASSES_REMEMBERED:
                    own[NO_LABEL] = max(1 - sum(own.values()), 0) / (sizes[place] - len(own))
                answer.chances[estimator] = own
            else:
                own = answer.chances[estimator]
                others = known[:, place] * own.get(NO_LABEL, 0)
                others[self._truths[example]] = own.get(NO_LABEL, 0)
                chances[:, place] = list(map(own.get, self.classes, others))
        return chances

    def _first_examples(self, found: Occurrences) -> Indices:
        """For each entry, the first example that learns it, or else one past the last."""
        firsts = np.full(len(found.names), len(self._truths))
        own = self.batch.signs[found.events] > 0
        np.minimum.at(firsts, found.entries[own], found.events[own])
        return firsts

    def _admitted(
        self, found: Occurrences, replica: ClassifierReplica, new: NDArray[np.bool_], most: int
    ) -> Occurrences:
        """Of the entries that the vocabulary has room for, first come first served."""
        held = replica.vocabulary
        if held + new.sum() <= min(most, limits.CLASSIFIER_COUNTS // len(self.classes)):
            return found
        firsts = self._first_examples(found)
        queue = (
            pl.DataFrame({"event": firsts, "table": found.tables, "name": found.names})
            .with_row_index("entry")
            .filter(new & (firsts < len(self._truths)))
            .sort("event", "table", "name")
        )
        labels, known = self.batch.labels, replica.active_classes()
        opens_class = labels.is_first_distinct() & ~labels.is_in([*known, NO_LABEL])
        classes = len(known) + opens_class.cum_sum().gather(queue["event"]).to_numpy()
        fits = held + np.arange(len(queue)) < np.minimum(most, limits.CLASSIFIER_COUNTS // classes)
        admitted = ~new
        admitted[queue["entry"].to_numpy()] = fits
        kept = admitted[found.entries]
        return found._replace(entries=found.entries[kept], events=found.events[kept])


def past_class_limit(labels: pl.Series, replica: ClassifierReplica) -> NDArray[np.bool_]:
    """The labels that would be one class too many."""
    held = replica.active_classes()
    new = labels.unique(maintain_order=True)
    new = new.filter(~new.is_in(held))
    return np.asarray(labels.is_in(new[max(limits.CLASSES - len(held), 0) :].to_list()).to_numpy())


def _are_first(entries: Indices, events: Indices) -> NDArray[np.bool_]:
    """A token counts once in a text. `events` ascend."""
    order, firsts = radix_order(entries), np.ones(len(entries), np.bool_)
    firsts[order[1:]] = (np.diff(entries[order]) != 0) | (np.diff(events[order]) != 0)
    return firsts


def _never_below_zero(steps: Indices, held: Indices, cells: Indices) -> Indices:
    """Drop the retractions of counts that were never added because the vocabulary was full."""
    step = pl.col("step")
    shortfall = (pl.col("held") + step.cum_sum()).cum_min().clip(upper_bound=0)
    frame = pl.DataFrame({"step": steps, "held": held, "cell": cells})
    kept = step - shortfall + shortfall.shift(fill_value=0)
    return frame.select(kept.over("cell")).to_series().to_numpy()
