"""Weighted naive Bayes: start from naive Bayes, and learn how far to trust each count.

A class's score is the sum, over an event's values, of (the feature's gain + the value's weight)
times the value's log ratio, plus the class's bias and a straight line through the event's numbers.
AdaGrad moves them all. To follow concept drift, `RecentCounts` adds two short memories' terms.

Parameters and slopes are whole numbers of `UNIT`ths, so they add up alike however a stream is
cut into batches, and are stored as counts are. Classes run along the first axis.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from stream_bayes.stats.arrays import Floats, Indices, Mask, grown
from stream_bayes.stats.classifier.evidence import (
    EPOCHS,
    MOST_DEVIATIONS,
    RecentCounts,
    ValueEvidence,
    moments_of,
)
from stream_bayes.stats.classifier.naive_bayes import PRIOR, WHOLESALE

UNIT = 2.0**20
_EARLY_EVENTS, _EARLY_STEP, _LONGEST_STEP = 256, 4, 512
_SHARED = 0
"""Before the tables' gains come those that, with forgetting, add to every table's."""
_GAIN_RATE, _WEIGHT_RATE, _BIAS_RATE, _LINE_RATE = 0.1, 1.0, 0.3, 0.1
_BINS_RATE = 0.3
_FURTHEST = 0.1
"""How far a lump of corrections may move a parameter, beyond undoing what it had learned."""
_RELEARNING = 48
"""Over the events so far, the rate at which gains and lines learn a corrected event anew."""
_PARTS = 32
"""A standardised number is a whole multiple of 1 / this, so that its sums are exact."""
_FADING = 1 / 32
"""With forgetting, the share that a step takes off a weight, and off a gain's AdaGrad sum."""
_MOST_DISCRIMINATED, _LEAST_VARIANCE, _DISCRIMINANTS_SHARE = 100, 0.2, 0.5
_ROWS, _LINE_MOMENTS = 6, 5
_SAMPLED, _FEWEST_FOR_LIMITS = 32, 5
_FAR = 7
"""In median distances from the median: nearly 5 deviations of a normal."""
_STAND_IN_RATE = 2.0
_RULED_OUT = -1e300
_NO_LABELS = np.zeros(0, np.intp), np.zeros(0, np.bool_)


class AdaGrad:
    """An array of parameters. Its methods take places in the flattened array."""

    def __init__(self, rate: float, dimensions: int) -> None:
        self._rate = rate * UNIT**0.5
        self.state: Floats = np.zeros((_ROWS, *[0] * dimensions))
        """How far each has moved, and its sum of squared slopes. Since the last step, the sum of
        the events' slopes, and that of the corrections': a lump. Last, its largest `_braking`,
        and where it stood before the lump."""

    def add(self, slopes: Floats, places: Indices | None) -> None:
        """Without places, `slopes` has one for each parameter, and then for each event."""
        flat, slopes = self.state.reshape(_ROWS, -1), np.rint(slopes)
        for row, amounts in (flat[1], _squared(slopes)), (flat[2], slopes):
            if places is None:
                row += amounts.sum(axis=-1).ravel()
            else:
                np.add.at(row, places, amounts)

    def step(self, fading: int | None = None) -> None:
        """`fading` is the row of `state` that fades."""
        flat = self.state.reshape(_ROWS, -1)
        if len(own := (flat[3] != 0).nonzero()[0]):
            # Between lumps it would learn from labels that won't last. So if they recur, slow down.
            braking = self._braking(flat[3, own])
            flat[1, own] += np.minimum(braking, flat[4, own])
            flat[3, own], flat[4, own], flat[5, own] = 0, np.maximum(braking, flat[4, own]), 0
        moved, squares, slopes = flat[:3]
        own = (slopes != 0).nonzero()[0]
        moves = np.rint(self._rate * slopes[own] / np.sqrt(squares[own] + UNIT))
        if fading is not None:
            flat[fading, own] -= np.rint(flat[fading, own] * _FADING)
        moved[own] += moves
        slopes[own] = 0

    def correct(self, slopes: Floats, places: Indices | None) -> None:
        """Apply one correction at once: in full as far as its lump undoes what was learned.

        Further than that a lump would overshoot, as the model has adapted to the former labels.
        """
        flat, slopes = self.state.reshape(_ROWS, -1), np.rint(slopes).ravel()
        own = slice(None) if places is None else places
        moved, squares, _, before, _, learned = flat[:, own]
        learned, lumps = np.where(before, learned, moved), np.array([before, before + slopes])
        undone = self._rate * lumps / np.sqrt(squares + UNIT)
        undone = undone.clip(np.minimum(-learned, 0), np.maximum(-learned, 0))
        braked = self._rate * lumps / np.sqrt(squares + UNIT + self._braking(lumps))
        start, end = np.rint(np.where(abs(undone) > abs(braked), undone, braked))
        flat[0, own] += end - start
        flat[3, own], flat[5, own] = lumps[1], learned * (lumps[1] != 0)

    def _braking(self, lumps: Floats) -> Floats:
        """The sum of squares under which a lump moves its parameter by `_FURTHEST`."""
        return _squared(lumps * (self._rate / UNIT**0.5 / _FURTHEST))


class NumberLines(AdaGrad):
    """Logistic regression on standardised numbers: class × number."""

    def __init__(self) -> None:
        super().__init__(_LINE_RATE, 2)
        self.moments: Floats = np.zeros((_LINE_MOMENTS, 0))
        """Each number's count, sum and sum of squares, and its last step's median and reach."""
        self.sample: Floats = np.zeros((_SAMPLED, 0))
        """A reservoir of each number's values, for those two."""
        self.stand_ins = AdaGrad(_STAND_IN_RATE, 2)
        """Below or above × number: what is added to a value out of reach. It may be a -999 for
        "unknown", or else tell the most."""

    def far(self, numbers: Floats) -> Mask:
        """Below or above × number × event."""
        median, reach = self.moments[3:, :, None]
        return np.where(reach > 0, [numbers < median - reach, numbers > median + reach], False)

    def standardised(self, numbers: Floats, learned: Mask | None = None) -> Floats:
        """Number × event, each by itself and the `learned` events before it. NaN is at the mean."""
        if not len(numbers):
            return numbers
        far, (is_given, values) = self.far(numbers), moments_of(numbers).T[1:3]
        # One far value in the sums would flatten all the others for good.
        own = moments_of(np.where(far.any(axis=0), self.moments[3, :, None], numbers)).T[1:]
        sums = self.moments[:3, :, None]
        if learned is not None:
            # Added one by one, floats round alike however the stream is cut.
            running = np.concatenate([sums, own * learned], axis=2).cumsum(axis=2)
            sums, self.moments[:3] = running[..., :-1], running[..., -1]
            self._keep(values, (running[0, :, 1:] * is_given * learned).astype(np.int64))
        mean, spread = _mean_and_spread(sums + own)
        deviations = (values - mean) / np.maximum(spread, 1e-7 * abs(mean) + 1e-50)
        deviations = deviations.clip(-MOST_DEVIATIONS, MOST_DEVIATIONS)
        deviations += (far * self.stand_ins.state[0, :, :, None]).sum(axis=0) / UNIT
        standardised: Floats = np.rint(deviations * _PARTS) / _PARTS * is_given
        return standardised

    def step(self, fading: int | None = None) -> None:
        super().step(fading)
        self.stand_ins.step(fading)
        count = self.moments[0]
        sample = np.where(np.arange(_SAMPLED)[:, None] < count, self.sample, np.nan)
        sample.sort(axis=0)  # So that the numbers of one event don't stay side by side.
        self.sample[:], median = np.where(np.isnan(sample), 0, sample), _median(sample)
        # Values at the median are left out, or a number that is mostly 0 would have no reach.
        distances = abs(sample - median)
        reach = _FAR * _median(np.where(distances > 0, distances, np.nan))
        self.moments[3:] = median, reach * (count >= _FEWEST_FOR_LIMITS)
        # Far values got into the sums before they were known as such, so start from the sample.
        is_spoilt = (count <= _SAMPLED) | (_mean_and_spread(self.moments[:3])[1] > reach / 2)
        if (is_spoilt := is_spoilt & (self.moments[4] > 0)).any():
            sums = moments_of(np.where(distances > reach, median, sample)).T[1:].sum(axis=1)
            self.moments[1:3, is_spoilt] = (sums[1:] * count / sums[0].clip(1))[:, is_spoilt]

    def _keep(self, values: Floats, nth: Indices) -> None:
        """Reservoir sampling, by a hash of each value's `nth`. That is 0 if it is not learned."""
        slots = np.where(nth <= _SAMPLED, nth - 1, (nth * nth * 2_654_435_761 >> 16) % nth.clip(1))
        kept = ((nth > 0) & (slots < _SAMPLED)).nonzero()
        self.sample[slots[kept], kept[0]] = values[kept]


class Discriminant:
    """Shrunk linear discriminant analysis. It needs far fewer events than a gradient does."""

    def __init__(self) -> None:
        self.sums: Floats = np.zeros((0, 0))
        """Class × (1, then each number), in `UNIT`ths."""
        self.products: Floats = np.zeros((0, 0))
        """Number × number."""

    def learn(self, numbers: Floats, labels: Floats) -> Floats:
        """Gives how far that moves each class's bias, and then its lines."""
        before = self._solved()
        self.sums += UNIT * labels @ np.vstack([np.ones(labels.shape[1]), numbers]).T
        self.products += UNIT * labels.sum(axis=0) * numbers @ numbers.T
        return self._solved() - before

    def _solved(self) -> Floats:
        sizes, sums = self.sums[:, :1].clip(0) / UNIT, self.sums[:, 1:] / UNIT
        events, ridge = max(sizes.sum(), 1), len(self.products) / 2
        mean = sums.sum(axis=0) / events
        shifts = (sums - sizes * mean) / (sizes + 1)
        scatter = self.products / UNIT - events * np.outer(mean, mean)
        variances, axes = np.linalg.eigh(scatter - shifts.T @ (sizes * shifts))
        variances = np.maximum((variances + ridge) / (events + ridge), _LEAST_VARIANCE)
        lines = shifts @ axes / variances @ axes.T
        biases = -(lines * shifts).sum(axis=1) / 2
        solved: Floats = np.rint(np.vstack([biases, lines.T]) * (_DISCRIMINANTS_SHARE * UNIT))
        return solved


class WeightedModel:
    """What is learned beside the counts. Callers number the tables and the entries."""

    def __init__(self, forgetting: bool) -> None:
        self.gains = AdaGrad(_GAIN_RATE, 2)
        """Kind × table. The kinds are all events' counts, then each of `RecentCounts.terms`."""
        self.weights, self.biases = AdaGrad(_WEIGHT_RATE, 1), AdaGrad(_BIAS_RATE, 1)
        self.bins_gain = AdaGrad(_BINS_RATE, 1)
        """Added to every number's gain. Where lines say it all, the bins' noise soon fades."""
        self.lines, self.discriminant = NumberLines(), Discriminant()
        self.recent = RecentCounts() if forgetting else None
        self.events = self.lump = 0
        """The labelled events, and the corrections since the last step."""

    def make_room(self, tables: int, entries: int, numbers: int, classes: int) -> None:
        kinds = 1 + 2 * len(EPOCHS) if self.recent else 1
        lines, first = self.lines, self.discriminant
        self.gains.state = grown(self.gains.state, _ROWS, kinds, 1 + tables)
        self.weights.state = grown(self.weights.state, _ROWS, entries)
        self.biases.state = grown(self.biases.state, _ROWS, classes)
        self.bins_gain.state = grown(self.bins_gain.state, _ROWS, min(numbers, 1))
        lines.state = grown(lines.state, _ROWS, classes, numbers)
        lines.moments = grown(lines.moments, 0, numbers)
        lines.sample = grown(lines.sample, 0, numbers)
        lines.stand_ins.state = grown(lines.stand_ins.state, _ROWS, 2, numbers)
        if self.recent:
            self.recent.make_room(tables, entries, classes)
        elif self.events < _EARLY_EVENTS and 0 < numbers <= _MOST_DISCRIMINATED:
            first.sums = grown(first.sums, classes, 1 + numbers)
            first.products = grown(first.products, numbers, numbers)
        else:
            self.discriminant = Discriminant()

    def score(
        self, evidence: ValueEvidence, numbers: Floats, weights: Floats | None = None
    ) -> tuple[Floats, Floats, Floats]:
        """Without learning: the scores, what each occurrence adds, and the standardised numbers.

        `weights` are the occurrences', in place of the model's.
        """
        terms = self._weighed(evidence, self._kinds(evidence, *_NO_LABELS), weights)
        standard = self.lines.standardised(numbers)
        return self._summed(terms, evidence.starts, standard), terms, standard

    def test_then_train(
        self,
        evidence: ValueEvidence,
        numbers: Floats,
        truths: Indices,
        labelled: Mask,
        formers: Indices,
        is_sorted: Mask,
    ) -> tuple[Floats, Floats]:
        """Learn from the labelled events. Gives the probabilities that each had before, and scores.

        An event with a former label, and not −1, is a correction. It is not `labelled`, and its
        slope is that under its label less that under the former one. A sorted run has none.
        """
        known, classes = evidence.known, np.arange(len(evidence.known))[:, None]
        is_correction, counted = formers >= 0, self.events + labelled.cumsum()
        labels = 1.0 * ((classes == truths) & (labelled | is_correction)) - (classes == formers)
        targets = labels * known * (UNIT * ~is_sorted)
        pulls = targets.sum(axis=0)
        scores, chances = np.where(known, 0, _RULED_OUT), np.empty(known.shape)
        steps = labelled & self._ends_step(counted)
        cuts = ((steps | is_correction)[:-1] | is_correction[1:]).nonzero()[0] + 1
        for first, last in pairwise([0, *cuts.tolist(), len(truths)]):
            own, events = evidence.part(first, last), slice(first, last)
            kinds = self._kinds(own, truths[events], labelled[events])
            standard = self.lines.standardised(numbers[:, events], labelled[events])
            far = self.lines.far(numbers[:, events])
            part = self._summed(self._weighed(own, kinds), own.starts, standard)
            scores[:, events] = part = part + scores[:, events]
            odds = np.exp(part - part.max(axis=0))
            chances[:, events] = odds = odds / odds.sum(axis=0)
            errors = targets[:, events] - odds * pulls[events]
            for parameters, slopes, places in self._slopes(own, kinds, standard, far, errors):
                (parameters.correct if is_correction[first] else parameters.add)(slopes, places)
            self.lump += int(is_correction[first])
            if is_correction[first] and self.lump > WHOLESALE * self.events:
                errors = (targets[:, events].clip(0) - odds * UNIT) * _RELEARNING
                self._relearn(self._slopes(own, kinds, standard, far, errors))
            if self.recent:
                self.recent.learn(own, truths[events], labelled[events], self.events)
            if self.discriminant.sums.size and self.events < _EARLY_EVENTS:
                moves = self.discriminant.learn(standard * ~far.any(axis=0), labels[:, events])
                self.biases.state[0] += moves[0]
                self.lines.state[0] += moves[1:].T
            self.events = int(counted[last - 1])
            if steps[last - 1]:
                self._step()
        return chances * known, scores

    def _relearn(self, slopes: Iterator[tuple[AdaGrad, Floats, Indices | None]]) -> None:
        """Undoing leaves only naive Bayes, though the right labels would have taught more.

        Biases and weights stay out, since the corrections may be sorted by class.
        """
        for parameters, own, _ in slopes:
            if parameters not in (self.biases, self.weights):
                moved = parameters.state[0]
                moved += np.rint(own / max(self.events, _EARLY_EVENTS)).reshape(moved.shape)

    def _ends_step(self, events: Indices) -> Any:
        """AdaGrad's moves shrink with the root of the events, so its steps may grow as fast."""
        early = 1 if self.discriminant.sums.size else _EARLY_STEP
        roots = 2 << (np.frexp(events)[1] - 1).clip(0) // 2
        later = EPOCHS[0] if self.recent else np.minimum(roots, _LONGEST_STEP)
        return events % np.where(events < _EARLY_EVENTS, early, later) == 0

    def _kinds(self, evidence: ValueEvidence, truths: Indices, labelled: Mask) -> Floats:
        """Kind × class × occurrence."""
        if not self.recent:
            return evidence.terms[None]
        return np.concatenate([evidence.terms[None], self.recent.terms(evidence, truths, labelled)])

    def _weighed(
        self, evidence: ValueEvidence, kinds: Floats, weights: Floats | None = None
    ) -> Floats:
        gains = self.gains.state[0]
        gains = gains[:, 1:] + gains[:, _SHARED, None] if self.recent else gains[:, 1:]
        factors = gains.take(evidence.tables, axis=1)
        factors[0] += UNIT + (
            self.weights.state[0][evidence.entries] if weights is None else weights
        )
        if self.bins_gain.state.size:
            factors[0] += self.bins_gain.state[0] * ~np.isnan(evidence.centres)
        factors *= 1 / UNIT
        terms: Floats = kinds[0] * factors[0]
        return terms + np.einsum("mko,mo->ko", kinds[1:], factors[1:]) if self.recent else terms

    def _summed(self, terms: Floats, starts: Indices, standard: Floats) -> Floats:
        linear: Floats = self.biases.state[0, :, None] + self.lines.state[0] @ standard
        return np.add.reduceat(terms, starts, axis=1) + linear / UNIT

    def _slopes(
        self, evidence: ValueEvidence, kinds: Floats, numbers: Floats, far: Mask, errors: Floats
    ) -> Iterator[tuple[AdaGrad, Floats, Indices | None]]:
        count, tables = len(evidence.starts), self.gains.state.shape[2]
        lengths = np.append(evidence.starts[1:], len(evidence.events)) - evidence.starts
        slopes = np.einsum("mko,ko->mo", kinds, errors.repeat(lengths, axis=1))
        cells = (evidence.tables + 1) * count + evidence.events
        sums = [np.bincount(cells, one, tables * count) for one in slopes]
        by_table = np.array(sums, np.float64).reshape(len(kinds), tables, count)
        if self.recent:
            by_table[:, _SHARED] = by_table.sum(axis=1)
        # The prior's factor stays 1. Below 0, it would favour even a class that is gone.
        by_table[0, 1 + PRIOR] = slopes[0, evidence.starts] = 0
        yield self.gains, by_table, None
        yield self.weights, slopes[0], evidence.entries
        yield self.biases, errors, None
        if len(numbers):
            yield self.lines, errors[:, None] * numbers, None
            yield self.lines.stand_ins, far * (self.lines.state[0].T @ np.rint(errors)) / UNIT, None
        if len(numbers) and not self.recent:  # That has its shared gains.
            of_bins = slopes[0] * ~np.isnan(evidence.centres)
            yield self.bins_gain, np.add.reduceat(of_bins, evidence.starts), None

    def _step(self) -> None:
        fades, self.lump = bool(self.recent), 0
        self.weights.step(0 if fades else None)
        for parameters in self.gains, self.bins_gain, self.biases, self.lines:
            if parameters.state.size:
                parameters.step(1 if fades else None)
        if self.events == _EARLY_EVENTS:
            self.discriminant.sums[:] = self.discriminant.products[:] = 0


def _mean_and_spread(sums: Floats) -> Floats:
    """From a count, a sum and a sum of squares. A spread that may be rounding is none."""
    mean, square = sums[1:] / sums[0].clip(1)
    variance = square - mean**2
    return np.array([mean, np.sqrt(np.where(variance > 1e-14 * square, variance, 0))])


def _median(values: Floats) -> Floats:
    """The lower one of each column, without its NaNs. It is 0 where there is nothing else."""
    middles = ((~np.isnan(values)).sum(axis=0) - 1) // 2
    return np.where(middles < 0, 0, np.sort(values, axis=0)[middles, np.arange(len(middles))])


def _squared(slopes: Floats) -> Floats:
    return np.rint(slopes * slopes * (1 / UNIT))
