"""Prequential training: score each example, then learn it, for a whole batch at once."""

from collections.abc import Iterator
from typing import NamedTuple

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
from stream_bayes.models.classifier.schema import Occurrences
from stream_bayes.models.classifier.serving import Calibrator, Decider
from stream_bayes.models.classifier.settings import Classifier, is_weighted
from stream_bayes.models.keys import join_key
from stream_bayes.stats.arrays import Floats, Indices, radix_order, running_counts, running_sums
from stream_bayes.stats.classifier import naive_bayes as nb
from stream_bayes.stats.classifier.weighted import EvidenceBuilder, naive_bayes_shares

# A batch is cut into chunks whose arrays, of class × occurrence, fit the processor's cache.
_CELLS_PER_CHUNK = 2**17
NO_LABEL = ""
"""No class has this name."""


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


class PrequentialScores(NamedTuple):
    """Each event's scores from just before it was learned. Arrays are class × event."""

    truths: Indices
    labelled: NDArray[np.bool_]
    known: NDArray[np.bool_]
    mle: Floats
    map: Floats
    served: Floats
    """Probabilities, as `mle` and `map` are."""
    decisions: Indices
    shares: Floats | None
    """For a weighted model, how much of each answer was naive Bayes."""


class PrequentialTrainer:
    """Trains on a copy of the counts that a batch touches. The replica is left unchanged."""

    def __init__(self, replica: ClassifierReplica, batch: TrainingBatch, settings: Classifier):
        self._schema = schema = replica.schema
        self.batch, self._smoothings = batch, (settings.smoothing, 0)
        self.classes = sorted({*replica.classes, *recent_classes(replica), *batch.labels.unique()})
        self.calibrator = Calibrator(replica, self.classes)
        self.decider = Decider(settings, self.classes)
        labels = batch.labels.cast(pl.Enum(self.classes)).to_physical()
        self._truths = labels.to_numpy().astype(np.intp)
        found = schema.entries_in(batch.features)
        names = found.names.to_list()
        rows = replica.find(names)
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
        admitted = self._admitted(found, replica, replica.seen[rows] == 0, settings.max_values)
        if not admitted.all():
            kept = admitted[found.entries]
            found = found._replace(entries=found.entries[kept], events=found.events[kept])
        self._found, self._weights = found, None
        if is_weighted(settings):
            self._weights = LoadedWeights(replica, self.classes, names, settings.forgetting)
            self._numbers = schema.tables_and_numbers(found.names)[1]

    def test_then_train(self) -> Iterator[PrequentialScores]:
        """Learn every example, and yield the scores that each had just before."""
        found, count = self._found, len(self._truths)
        cells = len(self.classes) * max(len(found.entries) // count, self._schema.tables)
        length = max(_CELLS_PER_CHUNK // cells, 1)
        # Sorting packed keys is much faster than an argsort.
        event_bits, entry_bits = length.bit_length(), len(found.names).bit_length()
        chunks = found.events // length
        in_chunk = found.events - chunks * length
        keys = (((chunks << entry_bits) | found.entries) << event_bits) | in_chunk
        keys.sort()
        keys = keys[np.diff(keys, prepend=-1) != 0]  # A token counts once in a text.
        starts = range(0, count, length)
        cuts = keys.searchsorted(np.arange(1, len(starts)) << (entry_bits + event_bits))
        for start, part in zip(starts, np.split(keys, cuts), strict=True):
            entries, events = (part >> event_bits) & (2**entry_bits - 1), part & (2**event_bits - 1)
            if scores := self._train_chunk(slice(start, start + length), entries, events):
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
        self, chunk: slice, entries: Indices, events: Indices
    ) -> PrequentialScores | None:
        """Count the chunk, and score its tested events, if any, by the counts before each."""
        truths, signs = self._truths[chunk], self.batch.signs[chunk]
        classes, count, features = len(self.classes), len(truths), len(self._schema.features)
        steps = signs[events]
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
        # A correction moves the counts, but its event has been scored, and has taught the weights.
        tested = self.batch.tested[chunk]
        if not tested.any():
            return None
        if not tested.all():
            own = tested[events]
            counts, entries = counts[:, own], entries[own]
            events = (tested.cumsum() - 1)[events[own]]
            class_counts, totals, sizes = (a[..., tested] for a in (class_counts, totals, sizes))
        gathered = nb.GatheredCounts(class_counts, totals, sizes)
        return self._scores(gathered, counts, entries, events, truths[tested], signs[tested] > 0)

    def _scores(
        self,
        gathered: nb.GatheredCounts,
        counts: Floats,
        entries: Indices,
        events: Indices,
        truths: Indices,
        labelled: NDArray[np.bool_],
    ) -> PrequentialScores:
        """The weights, or else the calibration, learn from each event after they have served it."""
        tables = self._found.tables[entries]
        scorer = nb.Scorer(gathered, self._smoothings, self._schema.paired)
        odds = scorer.score_each(counts, tables, events)
        known, shares = gathered.classes > 0, None
        if self._weights:
            builder, numbers = EvidenceBuilder(gathered), self._numbers[entries]
            evidence = builder.evidence(counts, tables, events, entries + 1, numbers)
            answers = self._weights.model.test_then_train(evidence, truths, labelled)
            served, shares = answers.chances, naive_bayes_shares(answers, known)
        else:
            served = self.calibrator.test_then_train(odds[:, nb.MAP], truths, known, labelled)
        mle, map_ = nb.probabilities(odds[:, nb.MLE]), nb.probabilities(odds[:, nb.MAP])
        decisions = self.decider.decide(served, known)
        return PrequentialScores(truths, labelled, known, mle, map_, served, decisions, shares)

    def _admitted(
        self, found: Occurrences, replica: ClassifierReplica, new: NDArray[np.bool_], most: int
    ) -> NDArray[np.bool_]:
        """The entries that the vocabulary has room for, first come first served."""
        held = int(replica.sizes.sum())
        if held + new.sum() <= vocabulary_limit(most, len(self.classes)):
            return np.ones(len(new), dtype=np.bool_)
        firsts, learned = np.full(len(new), len(self._truths)), self.batch.signs != 0
        own = learned[found.events]
        np.minimum.at(firsts, found.entries[own], found.events[own])
        queue = (
            pl.DataFrame({"event": firsts, "table": found.tables, "name": found.names})
            .with_row_index("entry")
            .filter(new & (firsts < len(learned)))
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
