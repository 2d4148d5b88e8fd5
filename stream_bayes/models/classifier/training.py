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
from stream_bayes.models.classifier.replica import (
    CLASSES,
    ENTRIES,
    ClassifierReplica,
    LoadedWeights,
    recent_classes,
)
from stream_bayes.models.classifier.schema import OWN_WIDTH, Occurrences, bin_centres
from stream_bayes.models.classifier.serving import Calibrator, Decider
from stream_bayes.models.classifier.settings import Classifier, is_weighted
from stream_bayes.models.keys import join_key
from stream_bayes.stats.arrays import Floats, Indices, radix_order, running_counts, running_sums
from stream_bayes.stats.classifier import naive_bayes as nb
from stream_bayes.stats.classifier.drift import naive_bayes_shares
from stream_bayes.stats.classifier.evidence import EvidenceBuilder

# A batch is cut into chunks whose arrays, of class × occurrence, fit the processor's cache.
_CELLS_PER_CHUNK = 2**17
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
        self.batch, self._smoothings = batch, (settings.smoothing, 0)
        self._answers, self._nth = answers, replica.tested + batch.tested.cumsum()
        self._given: dict[int, FirstAnswer] = {}
        """By example."""
        self._keys = None if batch.keys is None else batch.keys.to_list()
        self._is_correction = ~batch.tested & (batch.signs > 0)
        corrected = (answers.get(key) for key in compress(self._keys or (), self._is_correction))
        earlier = (own for one in corrected if one for own in one.chances.values())
        named = {name for own in earlier for name in own if name != NO_LABEL}
        named.update(replica.classes, recent_classes(replica), batch.labels.unique())
        self.classes = sorted(named)
        self.calibrator = Calibrator(replica, self.classes)
        self.decider = Decider(settings, self.classes)
        labels = batch.labels.cast(pl.Enum(self.classes)).to_physical()
        self._truths = labels.to_numpy().astype(np.intp)
        found = schema.entries_in(batch.features)
        names = found.names.to_list()
        rows = replica.find(names)
        is_new = replica.seen[rows] == 0
        admitted = self._admitted(found, replica, is_new, settings.max_values)
        if not admitted.all():
            kept = admitted[found.entries]
            found = found._replace(entries=found.entries[kept], events=found.events[kept])
        self._own_occurrences = len(found.entries)
        if schema.numbers:
            found = self._with_neighbours(found, replica, is_new)
            rows = np.append(rows, replica.find(found.names[len(names) :].to_list()))
        columns = np.flatnonzero(pl.Series(self.classes).is_in(replica.classes).to_numpy())

        def widened(counts: Floats) -> Floats:
            # Column-major, because an entry's classes are read together.
            wide = np.zeros((len(self.classes), *counts.shape[:-1]), order="F")
            wide[columns] = counts.T
            return wide

        # The delta is measured from the stored counts, so it also resets a negative one to zero.
        self._start = widened(replica.stored[rows])
        self._counts = np.maximum(self._start, 0)
        self._class_counts = widened(replica.class_counts)
        self._totals = widened(replica.totals[: len(schema.features)])
        self._sizes = replica.sizes[: len(schema.features)].copy()
        self._found, self._weights = found, None
        if is_weighted(settings):
            weighed = names[: np.count_nonzero(found.tables[: len(names)] < len(schema.features))]
            self._weights = LoadedWeights(replica, self.classes, weighed, settings.forgetting)
            self._centres = bin_centres(schema.tables_and_bins(found.names)[1])

    def test_then_train(self) -> Iterator[PrequentialScores]:
        """Learn every example, and yield the scores that each had just before."""
        found, count = self._found, len(self._truths)
        cells = len(self.classes) * max(len(found.entries) // count, self._schema.tables)
        length = max(_CELLS_PER_CHUNK // cells, 1)
        # Sorting packed keys is much faster than an argsort. The last bit marks a neighbour.
        event_bits, entry_bits = length.bit_length() + 1, len(found.names).bit_length()
        chunks = found.events // length
        in_chunk = 2 * (found.events - chunks * length)
        in_chunk[self._own_occurrences :] += 1
        keys = (((chunks << entry_bits) | found.entries) << event_bits) | in_chunk
        keys.sort()
        keys = keys[np.diff(keys, prepend=-1) != 0]  # A token counts once in a text.
        starts = range(0, count, length)
        cuts = keys.searchsorted(np.arange(1, len(starts)) << (entry_bits + event_bits))
        for start, part in zip(starts, np.split(keys, cuts), strict=True):
            entries, events = (part >> event_bits) & (2**entry_bits - 1), part & (2**event_bits - 1)
            examples = np.arange(start, min(start + length, count))
            if scores := self._train_chunk(examples, entries, events >> 1, events & 1 == 0):
                yield scores

    def counts(self) -> dict[str, pl.DataFrame]:
        """The signed counts that the batch adds. Call it after `test_then_train`."""
        keys = join_key([pl.Series(self.classes)], len(self.classes))
        gained = self._counts - self._start
        classes, entries = np.nonzero(gained)
        by_class = np.bincount(self._truths, self.batch.signs, len(self.classes))
        entry_keys = self._found.names.gather(entries) + "\t" + keys.gather(classes)
        return {
            ENTRIES: _plain_counts(entry_keys, gained[classes, entries]),
            CLASSES: _plain_counts(keys.filter(by_class != 0), by_class[by_class != 0]),
            **(self._weights.counts() if self._weights else {}),
        }

    def _train_chunk(
        self, chunk: Indices, entries: Indices, events: Indices, is_own: NDArray[np.bool_]
    ) -> PrequentialScores | None:
        """Count the chunk, and score its events, if any, by the counts before each."""
        truths, signs = self._truths[chunk], self.batch.signs[chunk]
        classes, count, features = len(self.classes), len(truths), len(self._schema.features)
        steps = signs[events] * is_own
        if (signs < 0).any():
            held = self._counts[truths[events], entries]
            steps = _never_below_zero(steps, held, entries * classes + truths[events])
        counts = running_counts(self._counts, truths[events], entries, steps)
        # Counting went by entry, and scoring goes by event.
        order = radix_order(events)
        counts, entries, events = counts.take(order, axis=1), entries[order], events[order]
        steps, seen = steps[order], counts.sum(axis=0)
        cells = self._found.tables[entries] * count + events

        def by_feature(weights: Floats) -> Floats:
            sums = np.bincount(cells, weights, features * count)[: features * count]
            return sums.reshape(features, count).astype(np.float64, copy=False)

        is_truth = np.arange(classes)[:, None] == truths
        class_counts = running_sums(self._class_counts, is_truth * signs)
        totals = running_sums(self._totals, is_truth[:, None] * by_feature(steps))
        sizes = running_sums(self._sizes, by_feature(1.0 * (seen + steps > 0) - (seen > 0)))
        if self._schema.numbers:
            counts, entries, events = self._blended(counts, entries, events, is_own[order], count)
        scored = signs >= 0
        if not scored.any():
            return None
        if not scored.all():
            own = scored[events]
            counts, entries = counts[:, own], entries[own]
            events = (scored.cumsum() - 1)[events[own]]
            class_counts, totals, sizes = (a[..., scored] for a in (class_counts, totals, sizes))
        gathered = nb.GatheredCounts(class_counts, totals, sizes)
        return self._scores(gathered, counts, entries, events, chunk[scored])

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

    def _blended(
        self,
        counts: Floats,
        entries: Indices,
        events: Indices,
        is_own: NDArray[np.bool_],
        size: int,
    ) -> tuple[Floats, Indices, Indices]:
        """Leave one occurrence of each number, with what all its bins and their neighbours say."""
        schema, tables = self._schema, self._found.tables[entries]
        by_table = np.zeros((schema.tables, size, len(counts)))
        by_table[tables[is_own], events[is_own]] = counts.T[is_own]
        by_table[tables[~is_own], events[~is_own]] = counts.T[~is_own]
        kept = is_own & (tables < len(schema.features) + len(schema.pairs))
        counts, tables, events = counts[:, kept], tables[kept], events[kept]
        numbers = np.flatnonzero(np.isin(tables, schema.bin_tables[OWN_WIDTH]))
        widths = schema.bin_tables[:, tables[numbers] - schema.first_number]
        counts[:, numbers] = nb.blended(by_table[widths, events[numbers]].swapaxes(1, 2))
        return counts, entries[kept], events

    def _scores(
        self,
        gathered: nb.GatheredCounts,
        counts: Floats,
        entries: Indices,
        events: Indices,
        examples: Indices,
    ) -> PrequentialScores:
        """The weights, or else the calibration, learn from each event after they have served it."""
        tables, batch = self._found.tables[entries], self.batch
        scorer = nb.Scorer(gathered, self._smoothings, self._schema.paired)
        odds = scorer.score_each(counts, tables, events)
        chances = {
            "baseline": nb.probabilities(nb.log_odds(scorer.log_prior)),
            "mle": nb.probabilities(odds[:, nb.MLE]),
            "map": nb.probabilities(odds[:, nb.MAP]),
        }
        known, shares = gathered.classes > 0, None
        if self._weights:
            builder = EvidenceBuilder(gathered, self._schema.is_whole)
            answers = self._weights.model.test_then_train(
                builder.evidence(counts, tables, events, entries + 1, self._centres[entries]),
                self._found.numbers[:, examples],
                self._truths[examples],
                batch.tested[examples] & (batch.signs[examples] > 0),
                np.where(self._is_correction[examples], self._truths[examples - 1], -1),
            )
            chances["served"] = answers.chances
            shares = naive_bayes_shares(answers.scores, answers.plain, known)
        if self._keys:
            columns, examples = self._with_retractions(examples)
            odds, known = odds[..., columns], known[:, columns]
            shares = None if shares is None else shares[columns]
            for name, own in chances.items():
                chances[name] = self._as_first_given(name, own[:, columns], examples, known)
            known = chances["baseline"] > 0
        truths, signs, tested = (
            self._truths[examples],
            batch.signs[examples],
            batch.tested[examples],
        )
        if not self._weights and len(examples):
            # A correction's odds are those that its event first had.
            earlier = nb.log_count(chances["map"], np.where(known, 1e-300, 0.0))
            first = np.where(tested, odds[:, nb.MAP], earlier)
            log_prior, labelled = nb.log_count(chances["baseline"], 0), tested & (signs > 0)
            served = self.calibrator.test_then_train(first, log_prior, truths, signs, labelled)
            chances["served"] = self._as_first_given("served", served, examples, known)
        decisions = self.decider.decide(chances.setdefault("served", chances["map"]), known)
        nth = self._nth[examples]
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
        firsts, own = (
            np.full(len(found.names), len(self._truths)),
            self.batch.signs[found.events] > 0,
        )
        np.minimum.at(firsts, found.entries[own], found.events[own])
        return firsts

    def _admitted(
        self, found: Occurrences, replica: ClassifierReplica, new: NDArray[np.bool_], most: int
    ) -> NDArray[np.bool_]:
        """The entries that the vocabulary has room for, first come first served."""
        held = int(replica.sizes.sum())
        if held + new.sum() <= vocabulary_limit(most, len(self.classes)):
            return np.ones(len(new), dtype=np.bool_)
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
        return admitted


def past_class_limit(labels: pl.Series, replica: ClassifierReplica) -> NDArray[np.bool_]:
    """The labels that would be one class too many."""
    held = replica.active_classes()
    new = labels.unique(maintain_order=True)
    new = new.filter(~new.is_in(held))
    return np.asarray(labels.is_in(new[max(limits.CLASSES - len(held), 0) :].to_list()).to_numpy())


def vocabulary_limit(max_values: int, classes: int) -> int:
    return min(max_values, limits.CLASSIFIER_COUNTS // max(classes, 1))


def _never_below_zero(steps: Floats, held: Floats, cells: Indices) -> Floats:
    """Drop the retractions of counts that were never added because the vocabulary was full."""
    step = pl.col("step")
    shortfall = (pl.col("held") + step.cum_sum()).cum_min().clip(upper_bound=0)
    frame = pl.DataFrame({"step": steps, "held": held, "cell": cells})
    kept = step - shortfall + shortfall.shift(fill_value=0)
    return frame.select(kept.over("cell")).to_series().to_numpy()


def _plain_counts(keys: pl.Series, counts: NDArray[np.float64 | np.intp]) -> pl.DataFrame:
    whole = counts.astype(np.int64)
    return pl.DataFrame({"key": keys, "n": whole, "total": np.zeros_like(whole)})
