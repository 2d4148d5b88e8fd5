"""Prequential training: score each example, then learn it, for a whole batch at once."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_bayes import limits
from stream_bayes.models.classifier.replica import CLASSES, ENTRIES, ClassifierReplica
from stream_bayes.models.classifier.schema import FeatureSchema, Occurrences
from stream_bayes.models.classifier.settings import Classifier, is_weighted
from stream_bayes.models.classifier.weights import LoadedWeights, recent_classes
from stream_bayes.models.keys import join_key
from stream_bayes.stats import naive_bayes as nb
from stream_bayes.stats.arrays import Floats, Indices, radix_order, running_counts, running_sums
from stream_bayes.stats.weighted import LogRatios, log_ratios, naive_bayes_shares, size_corrections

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
    """The prediction that was given for it, if any; see `live`."""


class PrequentialScores(NamedTuple):
    """Each event's scores from just before it was learned. Arrays are class × event."""

    truths: Indices
    labelled: NDArray[np.bool_]
    known: NDArray[np.bool_]
    mle: Floats
    map: Floats
    """Log odds, as `mle` is."""
    weighted: tuple[Floats, Floats] | None
    """The weighted model's probabilities, and how much of each answer was naive Bayes."""


class PrequentialTrainer:
    """Trains on a copy of the counts that a batch touches. The replica is left unchanged."""

    def __init__(
        self,
        schema: FeatureSchema,
        replica: ClassifierReplica,
        training: TrainingBatch,
        settings: Classifier,
    ) -> None:
        self._schema, self._training, self._smoothing = schema, training, settings.smoothing
        self.classes = sorted(
            {*replica.classes, *recent_classes(replica), *training.labels.unique()}
        )
        labels = training.labels.cast(pl.Enum(self.classes)).to_physical()
        self._truths = labels.to_numpy().astype(np.intp)
        found = schema.entries_in(training.features)
        rows = replica.find(names := found.names.to_list())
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
            self._weights = LoadedWeights(schema, replica, self.classes, names, settings.forgetting)
            self._numbers = schema.tables_and_numbers(found.names)[1]

    def test_then_train(self) -> Iterator[PrequentialScores]:
        """Learn every example, and yield the scores that each had just before."""
        found, count = self._found, len(self._truths)
        cells = len(self.classes) * max(len(found.entries) // count, self._schema.tables)
        length = max(_CELLS_PER_CHUNK // cells, 1)
        # Sorting packed keys is much faster than an argsort.
        event_bits, entry_bits = length.bit_length(), len(found.names).bit_length()
        chunks = found.events // length
        keys = (chunks << entry_bits | found.entries) << event_bits | found.events - chunks * length
        keys.sort()
        keys = keys[np.diff(keys, prepend=-1) != 0]  # A token counts once in a text.
        starts = range(0, count, length)
        cuts = keys.searchsorted(np.arange(1, len(starts)) << entry_bits + event_bits)
        for start, part in zip(starts, np.split(keys, cuts), strict=True):
            entries, events = part >> event_bits & 2**entry_bits - 1, part & 2**event_bits - 1
            yield self._train_chunk(slice(start, start + length), entries, events)

    def counts(self) -> dict[str, pl.DataFrame]:
        """The signed counts that the batch adds. Call it after `test_then_train`."""
        keys = join_key([pl.Series(self.classes)], len(self.classes))
        gained = self._counts - self._start
        classes, entries = np.nonzero(gained)
        by_class = np.bincount(self._truths, self._training.signs, len(self.classes))
        entry_keys = self._found.names.gather(entries) + "\t" + keys.gather(classes)
        return {
            ENTRIES: _plain_counts(entry_keys, gained[classes, entries]),
            CLASSES: _plain_counts(keys.filter(by_class != 0), by_class[by_class != 0]),
            **(self._weights.counts() if self._weights else {}),
        }

    def _train_chunk(self, chunk: slice, entries: Indices, events: Indices) -> PrequentialScores:
        truths, signs = self._truths[chunk], self._training.signs[chunk]
        classes, count, schema = len(self.classes), len(truths), self._schema
        features, alone = len(schema.features), schema.independent
        tables, steps = self._found.tables[entries], signs[events]
        if (signs < 0).any():
            held = self._counts[truths[events], entries]
            steps = _never_below_zero(steps, held, entries * classes + truths[events])
        counts = running_counts(self._counts, truths[events], entries, steps)
        # Counting went by entry, and scoring goes by event.
        order = radix_order(events)
        counts, entries, events = counts.take(order, axis=1), entries[order], events[order]
        tables, steps, seen = tables[order], steps[order], counts.sum(axis=0)
        cells = tables * count + events

        def by_feature(weights: Floats | NDArray[np.bool_]) -> Floats:
            sums = np.bincount(cells, weights, features * count)[: features * count]
            return sums.reshape(features, count).astype(np.float64, copy=False)

        is_truth = np.arange(classes)[:, None] == truths
        class_counts = running_sums(self._class_counts, is_truth * signs)
        totals = running_sums(self._totals, is_truth[:, None] * by_feature(steps))
        sizes = running_sums(self._sizes, by_feature(1.0 * (seen + steps > 0) - (seen > 0)))
        known_values = by_feature(seen > 0)[:alone]
        single = tables < alone if schema.pairs else slice(None)

        def odds(a: float) -> Floats:
            # An entry that no class has seen is skipped by giving each class the same term.
            pseudo_counts = a or 1.0 * (seen[single] == 0)
            joint = nb.log_prior(class_counts, a)
            joint += nb.summed_log_counts(counts[:, single], pseudo_counts, events[single], count)
            joint -= (known_values * nb.log_total(totals[:, :alone], sizes[:alone], a)).sum(axis=1)
            if schema.pairs:
                paired, rest = np.zeros((classes, schema.tables - alone, count)), tables >= alone
                paired[:, tables[rest] - alone, events[rest]] = counts[:, rest]
                singles, pairs = np.split(paired, [features - alone], axis=1)
                joint += nb.log_one_dependence(singles, pairs, totals[:, alone:], sizes[alone:], a)
            return nb.log_odds(joint.compress(tested, axis=1))

        tested, weighted = self._training.tested[chunk], None
        labelled = signs[tested] > 0
        if self._weights and tested.any():
            corrections = size_corrections(totals, (class_counts > 0).sum(axis=0))
            ratios = log_ratios(counts, corrections.reshape(classes, -1).take(cells, axis=1))
            # A correction moves the counts, but the weights have learned from its event already.
            own = slice(None) if tested.all() else tested[events]
            evidence = LogRatios.of(
                (tested.cumsum() - 1)[events[own]],
                tables[own] + 1,
                entries[own] + 1,
                self._numbers[entries[own]],
                ratios[:, own],
                class_counts[:, tested],
            )
            answers = self._weights.model.test_then_train(evidence, truths[tested], labelled)
            weighted = answers.chances, naive_bayes_shares(answers, evidence.known)
        known = class_counts[:, tested] > 0
        return PrequentialScores(
            truths[tested], labelled, known, odds(0), odds(self._smoothing), weighted
        )

    def _admitted(
        self, found: Occurrences, replica: ClassifierReplica, new: NDArray[np.bool_], most: int
    ) -> NDArray[np.bool_]:
        """The entries that the vocabulary has room for, first come first served."""
        held = int(replica.sizes.sum())
        if held + new.sum() <= vocabulary_limit(most, len(self.classes)):
            return np.ones(len(new), dtype=np.bool_)
        firsts, learned = np.full(len(new), len(self._truths)), self._training.signs != 0
        own = learned[found.events]
        np.minimum.at(firsts, found.entries[own], found.events[own])
        queue = (
            pl.DataFrame({"event": firsts, "table": found.tables, "name": found.names})
            .with_row_index("entry")
            .filter(new & (firsts < len(learned)))
            .sort("event", "table", "name")
        )
        labels, known = self._training.labels, replica.active_classes()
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
