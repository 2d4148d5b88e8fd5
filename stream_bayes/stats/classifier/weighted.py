"""Weighted naive Bayes: start from naive Bayes, and learn how far to trust each count.

A class's score is the sum, over an event's values, of (the feature's gain + the value's weight)
times the value's log ratio, plus the class's own straight line through the event's numbers. AdaGrad
moves gains, weights and lines. Classes run along the first axis.

To follow concept drift, `RecentCounts` adds the terms of two short memories.

Parameters and slopes are whole numbers of `UNIT`ths, so they add up alike however a stream is
cut into batches, and are stored as counts are.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_bayes.stats.arrays import Floats, Indices
from stream_bayes.stats.classifier.evidence import (
    MOST_DEVIATIONS,
    PRIOR,
    LogRatios,
    RecentCounts,
    moments_of,
)

STEP, _EARLY_STEP, _EARLY_EVENTS = 32, 4, 256
"""The parameters move at every so many events, and more often in the first few."""
UNIT = 2.0**20
KINDS = 5
"""A table's gains: for all events' counts, then for each of `RecentCounts.terms`."""
SHARED = -1
"""In place of a table: gains that, with forgetting, add to those of every table."""
_GAIN_RATE, _WEIGHT_RATE, _BIAS_RATE, _LINE_RATE = 0.1, 1.0, 0.3, 0.15
_LONGEST = np.array([16.0, 2.0])
"""The longest step of a gain and of a weight, in their rates. See `_slowed`."""
_PARTS = 32
"""A standardised number is a whole multiple of 1 / this, so that its sums are exact."""
_FADING = 1 / 32
"""With forgetting, the share that a step takes off a weight, and off a gain's AdaGrad sum."""
_RULED_OUT = -1e300


def gain_slots(tables: Indices, kinds: int = KINDS) -> Indices:
    """Kind × table. Gains have the even slots, and weights the odd."""
    return 2 * ((tables - SHARED) * KINDS + np.arange(kinds)[:, None])


def weight_slots(entries: Indices) -> Indices:
    return 2 * entries + 1


_SHARED_SLOTS = gain_slots(np.array([SHARED]))


class Answers(NamedTuple):
    chances: Floats
    """Class × event."""
    scores: Floats
    """The log of `chances`, up to a constant for each event."""
    plain: Floats
    """The scores before anything was learned beside the counts."""


class LinearTerms:
    """Logistic regression on standardised numbers. Number 0 is a constant: each class's bias."""

    def __init__(self) -> None:
        self.parameters: Floats = np.zeros((3, 0, 0))
        """The weights, AdaGrad's sums and the slopes since the last step: each class × number."""
        self.moments: Floats = np.zeros((3, 0))
        """Each number's count, sum and sum of squares."""

    def make_room(self, numbers: int, classes: int) -> None:
        missing = 1 + numbers - self.moments.shape[1], classes - self.parameters.shape[1]
        if any(missing):
            self.parameters = np.pad(self.parameters, [(0, 0), (0, missing[1]), (0, missing[0])])
            self.moments = np.pad(self.moments, [(0, 0), (0, missing[0])])
            self._rates = np.array([_BIAS_RATE] + [_LINE_RATE] * numbers) * UNIT**0.5

    def standardised(self, numbers: Floats, learned: NDArray[np.bool_] | None = None) -> Floats:
        """Number × event, each by the `learned` events before it. A missing one is at the mean."""
        parts = np.full((1 + len(numbers), numbers.shape[1]), float(_PARTS))
        if len(numbers):
            steps, moments = moments_of(numbers).T[1:], self.moments[:, 1:, None]
            if learned is not None:
                # Added one by one, floats round alike however the stream is cut.
                running = np.concatenate([moments, steps * learned], axis=2).cumsum(axis=2)
                moments, self.moments[:, 1:] = running[..., :-1], running[..., -1]
            mean, square = moments[1:] / moments[0].clip(1)
            spread = np.sqrt(np.maximum(square - mean**2, 1e-14 * square) + 1e-100)
            deviations = ((steps[1] - mean) / spread).clip(-MOST_DEVIATIONS, MOST_DEVIATIONS)
            parts[1:] = np.rint(_PARTS * deviations) * steps[0] * (moments[0] > 1)
        return parts

    def terms(self, numbers: Floats) -> Floats:
        """Class × number, for one event."""
        parts = self.standardised(numbers[:, None])[:, 0]
        terms: Floats = self.parameters[0] * parts / (UNIT * _PARTS)
        return terms

    def add(self, parts: Floats, errors: Floats) -> None:
        self.parameters[1] += np.rint(errors * errors * (1 / UNIT)) @ (parts * parts).T
        self.parameters[2] += np.rint(errors) @ parts.T

    def step(self, forgetting: bool) -> None:
        moved, squares, slopes = self.parameters
        squares[:] = _slowed(squares, slopes, STEP**0.5)
        moved += np.rint(self._rates * slopes / np.sqrt(squares + UNIT * _PARTS**2))
        slopes[:] = 0
        if forgetting:
            squares -= np.rint(squares * _FADING)


class WeightedModel:
    """What is learned beside the counts. Callers number the tables and the entries, from 1."""

    def __init__(self, forgetting: bool) -> None:
        self.moved: Floats = np.zeros(0)
        """By slot, how far a parameter is from where it started."""
        self.squares: Floats = np.zeros(0)
        """AdaGrad's sums of squared slopes."""
        self.slopes: Floats = np.zeros(0)
        """The sums of slopes since the last step."""
        self.pending: list[Indices] = []
        """The slots that may have such a sum."""
        self.events = 0
        self.recent = RecentCounts() if forgetting else None
        self.lines = LinearTerms()

    def make_room(self, tables: int, entries: int, numbers: int, classes: int) -> None:
        self.lines.make_room(numbers, classes)
        if (missing := 2 * max((tables + 1 - SHARED) * KINDS, entries + 1) - len(self.moved)) > 0:
            spare = np.zeros(max(missing, len(self.moved)))
            self.moved, self.squares, self.slopes = (
                np.concatenate([one, spare]) for one in (self.moved, self.squares, self.slopes)
            )
            self._rates = np.tile([_GAIN_RATE, _WEIGHT_RATE], len(self.moved) // 2) * UNIT**0.5
            # A gain below zero would favour whichever class is the smaller, even one that is gone.
            self._rates[[weight_slots(np.array(PRIOR)), gain_slots(np.array(PRIOR))[0, 0]]] = 0
        if self.recent:
            self.recent.make_room(tables + 1, entries + 1, classes)

    def contributions(self, evidence: LogRatios, weights: Floats | None = None) -> Floats:
        """Class × occurrence: what each adds to the scores. `weights` replaces the model's."""
        if weights is None:
            weights = self.moved[weight_slots(evidence.entries)]
        gains = self.moved[gain_slots(evidence.tables, KINDS if self.recent else 1)]
        if self.recent:
            gains += self.moved[_SHARED_SLOTS]
        terms: Floats = evidence.ratios * (1 + (gains[0] + weights) / UNIT)
        if self.recent:
            terms += np.einsum("mko,mo->ko", self.recent.terms(evidence), gains[1:] / UNIT)
        return terms * evidence.scales

    def test_then_train(
        self,
        evidence: LogRatios,
        numbers: Floats,
        truths: Indices,
        labelled: NDArray[np.bool_],
        formers: Indices,
    ) -> Answers:
        """Learn from the labelled events, and give the answer that each event had before.

        An event with a former label, and not −1, is a correction. It is not `labelled`, and its
        slope is that under its label less that under the former one.
        """
        known, starts, sizes = evidence.known, evidence.starts, np.diff(evidence.starts)
        # All that doesn't depend on the parameters is done once, ahead of the steps.
        classes = np.arange(len(known))[:, None]
        targets = 1.0 * (classes == truths) * (labelled | (formers >= 0)) - (classes == formers)
        # The first event of a class says nothing about the weights, as it had no chance.
        targets *= known * UNIT
        pulls, parts = targets.sum(axis=0), self.lines.standardised(numbers, labelled)
        terms = evidence.ratios * evidence.scales
        plain = np.add.reduceat(terms, starts[:-1], axis=1)
        scores, chances = np.where(known, plain, _RULED_OUT), np.empty(known.shape)
        opens = np.ones(len(evidence.tables), np.bool_)
        np.not_equal(evidence.tables[1:], evidence.tables[:-1], out=opens[1:])
        opens[starts[:-1]] = True
        groups = np.flatnonzero(opens)  # An event's values of one table.
        gains, weights = gain_slots(evidence.tables, 1)[0], weight_slots(evidence.entries)
        steps = np.flatnonzero((labelled & _ends_step(self.events + labelled.cumsum()))[:-1]) + 1
        cuts = np.concatenate([[0], steps, [len(truths)]])
        edges = np.array([cuts, starts[cuts], groups.searchsorted(starts[cuts])]).T.tolist()
        for (first, start, first_group), (last, end, last_group) in pairwise(edges):
            events, part = slice(first, last), slice(start, end)
            firsts, own_groups = starts[events] - start, groups[first_group:last_group] - start
            own, own_gains, own_weights = terms[:, part], gains[part], weights[part]
            if self.recent:
                step = evidence.part(first, last)
                recent = self.recent.learn(step, truths[events], labelled[events], self.events)
                own, own_gains = np.array([own, *recent * step.scales]), gain_slots(step.tables)
                factors = self.moved[own_gains] + self.moved[_SHARED_SLOTS]
                factors[0] += self.moved[own_weights]
                learned = np.einsum("mko,mo->ko", own, factors)
            else:
                learned = own * (self.moved[own_gains] + self.moved[own_weights])
            own_scores = scores[:, events]
            lines = self.lines.parameters[0] @ parts[:, events] / _PARTS
            own_scores += (np.add.reduceat(learned, firsts, axis=1) + lines) / UNIT
            odds = np.exp(own_scores - np.maximum.reduce(own_scores))
            odds = np.divide(odds, np.add.reduce(odds), out=chances[:, events])
            errors = targets[:, events] - odds * pulls[events]
            self.lines.add(parts[:, events], errors)
            slopes = np.einsum("...ko,ko->...o", own, errors.repeat(sizes[events], axis=1))
            by_group = np.add.reduceat(slopes, own_groups, axis=-1)
            if self.recent:
                slots = [*own_gains[:, own_groups], _SHARED_SLOTS.repeat(len(firsts)), own_weights]
                sums = [*by_group, *np.add.reduceat(slopes, firsts, axis=1), slopes[0]]
            else:
                slots, sums = [own_gains[own_groups], own_weights], [by_group, slopes]
            count = int(np.count_nonzero(labelled[events]))
            self._descend(np.concatenate(slots), np.rint(np.concatenate(sums)), count)
        return Answers(chances * known, scores, plain)

    def _descend(self, slots: Indices, slopes: Floats, events: int) -> None:
        np.add.at(self.slopes, slots, slopes)
        np.add.at(self.squares, slots, np.rint(slopes * slopes * (1 / UNIT)))
        self.pending.append(slots)
        self.events += events
        if not (events and _ends_step(self.events)):
            return
        self.lines.step(forgetting=bool(self.recent))
        slots = slots if len(self.pending) == 1 else np.concatenate(self.pending)
        slopes = self.slopes[slots]
        self.squares[slots] = squares = _slowed(self.squares[slots], slopes, _LONGEST[slots & 1])
        moves = self._rates[slots] * slopes / np.sqrt(squares + UNIT)
        if self.recent:
            # Which slots without a slope are pending depends on the batches, so those don't fade.
            sloped = slots[self.slopes[slots] != 0]
            for faded, own in (self.squares, sloped % 2 == 0), (self.moved, sloped % 2 == 1):
                faded[sloped[own]] -= np.rint(faded[sloped[own]] * _FADING)
        self.moved[slots] += np.rint(moves)
        self.slopes[slots], self.pending = 0, []


def _slowed(squares: Floats, slopes: Floats, longest: Floats | float) -> Floats:
    """AdaGrad's sums, raised until no step is longer than `longest`.

    Many corrections at once would overshoot, as the model has adapted to their former labels.
    Cutting only that step short would favour those labels, so the later steps are as much shorter.
    """
    slowed: Floats = np.maximum(squares, np.rint((slopes / longest) ** 2 * (1 / UNIT)))
    return slowed


def _ends_step(events: Any) -> Any:
    return (events % STEP == 0) | ((events < _EARLY_EVENTS) & (events % _EARLY_STEP == 0))
