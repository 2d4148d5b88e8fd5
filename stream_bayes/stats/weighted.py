"""Weighted naive Bayes: start from naive Bayes, and learn how far to trust each count.

A class's score is the sum, over an event's values, of (the feature's gain + the value's weight)
times the value's log ratio. AdaGrad moves gains and weights. Classes run along the first axis.

Parameters and slopes are whole numbers of `UNIT`ths, so they add up alike however a stream is
cut into batches, and are stored as counts are.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_bayes.stats.arrays import Floats, Indices
from stream_bayes.stats.forgetting import RecentCounts
from stream_bayes.stats.log_ratios import PRIOR, Evidence

STEP = 32
"""The parameters move at every so many events."""
UNIT = 2.0**20
KINDS = 5
"""A table's gains: for all events' counts, then for each of `RecentCounts.terms`."""
_RATES = np.array([0.1, 1.0])  # Gains have the even slots, and weights the odd.
_RULED_OUT = -1e300


def gain_slots(tables: Indices, kinds: int = KINDS) -> Indices:
    """Kind × table."""
    return 2 * (tables * KINDS + np.arange(kinds)[:, None])


def weight_slots(entries: Indices) -> Indices:
    return 2 * entries + 1


class Answers(NamedTuple):
    chances: Floats
    """Class × event."""
    scores: Floats
    """The log of `chances`, up to a constant for each event."""


class WeightedModel:
    """What is learned beside the counts. Callers number the tables and the entries, from 1."""

    def __init__(self, tables: int, entries: int, classes: int, forgetting: bool) -> None:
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
        self.make_room(tables, entries, classes)

    def make_room(self, tables: int, entries: int, classes: int) -> None:
        if (missing := 2 * max((tables + 1) * KINDS, entries + 1) - len(self.moved)) > 0:
            spare = np.zeros(max(missing, len(self.moved)))
            self.moved, self.squares, self.slopes = (
                np.concatenate([one, spare]) for one in (self.moved, self.squares, self.slopes)
            )
        if self.recent:
            self.recent.make_room(tables + 1, entries + 1, classes)

    def contributions(self, evidence: Evidence, weights: Floats | None = None) -> Floats:
        """Class × occurrence: what each adds to the scores. `weights` replaces the model's."""
        if weights is None:
            weights = self.moved[weight_slots(evidence.entries)]
        gains = self.moved[gain_slots(evidence.tables, KINDS if self.recent else 1)]
        terms: Floats = evidence.ratios * (1 + (gains[0] + weights) / UNIT)
        if self.recent:
            terms += np.einsum("mko,mo->ko", self.recent.terms(evidence), gains[1:] / UNIT)
        return terms * evidence.scales

    def test_then_train(
        self, evidence: Evidence, truths: Indices, labelled: NDArray[np.bool_]
    ) -> Answers:
        """Learn from the labelled events, and give the answer that each event had before."""
        count, known = len(truths), evidence.known
        starts, sizes = evidence.starts, np.diff(evidence.starts)
        is_truth = np.arange(len(known))[:, None] == truths
        # The first event of a class says nothing about the weights, as it had no chance.
        teaches = (is_truth & known).any(axis=0) & labelled
        scores, chances = np.where(known, 0, _RULED_OUT), np.empty(known.shape)
        opens = np.diff(evidence.tables, prepend=-1) != 0
        opens[starts[:-1]] = True
        groups = np.flatnonzero(opens)  # An event's values of one table.
        gains = gain_slots(evidence.tables, KINDS if self.recent else 1)
        weights, group_gains = weight_slots(evidence.entries), gains[:, groups]
        scales, pulls = evidence.scales / UNIT, evidence.scales * UNIT * teaches[evidence.events]
        steps = labelled[:-1].nonzero()[0][STEP - 1 - self.events % STEP :: STEP] + 1
        cuts = [0, *steps.tolist(), count]
        edges = zip(cuts, starts[cuts].tolist(), groups.searchsorted(starts[cuts]), strict=True)
        for (first, start, first_group), (last, end, last_group) in pairwise(edges):
            events, part = slice(first, last), slice(start, end)
            factors = self.moved[gains[:, part]]
            factors[0] += self.moved[weights[part]] + UNIT
            factors *= scales[part]
            terms = evidence.ratios[None, :, part]
            if self.recent:
                labels = truths[events], labelled[events]
                recent = self.recent.learn(evidence.part(first, last), *labels, self.events)
                terms = np.concatenate([terms, recent])
            summed = np.einsum("mko,mo->ko", terms, factors)
            own = scores[:, events]
            own += np.add.reduceat(summed, starts[events] - start, axis=1)
            odds = np.exp(own - own.max(axis=0))
            odds /= odds.sum(axis=0)
            chances[:, events] = odds
            errors = (is_truth[:, events] - odds).repeat(sizes[events], axis=1)
            slopes = np.einsum("mko,ko->mo", terms, errors) * pulls[part]
            by_group = np.add.reduceat(slopes, groups[first_group:last_group] - start, axis=1)
            self._descend(
                np.concatenate([*group_gains[:, first_group:last_group], weights[part]]),
                np.rint(np.concatenate([*by_group, slopes[0]])),
                int(np.count_nonzero(labelled[events])),
            )
        return Answers(chances * known, scores)

    def _descend(self, slots: Indices, slopes: Floats, events: int) -> None:
        np.add.at(self.slopes, slots, slopes)
        np.add.at(self.squares, slots, np.rint(slopes * slopes / UNIT))
        self.pending.append(slots)
        self.events += events
        if self.events % STEP == 0:
            slots = slots if len(self.pending) == 1 else np.concatenate(self.pending)
            rates = _RATES[slots & 1] / np.sqrt(1 + self.squares[slots] / UNIT)
            self.moved[slots] += np.rint(rates * self.slopes[slots])
            self.moved[2 * PRIOR + 1] = 0  # The class prior has only a gain.
            self.slopes[slots], self.pending = 0, []


def naive_bayes_shares(evidence: Evidence, scores: Floats) -> Floats:
    """For each event, how much of its scores is naive Bayes, and not what was learned on top.

    Each part is measured by its mean absolute deviation over the classes.
    """
    starts = evidence.starts[:-1]
    plain = np.add.reduceat(evidence.ratios * evidence.scales, starts, axis=1)
    plain, learned = (_spread(part, evidence.known) for part in (plain, scores - plain))
    return np.divide(plain, plain + learned, out=np.ones(len(plain)), where=learned > 1e-9)


def _spread(scores: Floats, known: NDArray[np.bool_]) -> Floats:
    scores = scores * known
    spread: Floats = (abs(scores - scores.sum(axis=0) / known.sum(axis=0).clip(1)) * known).sum(0)
    return spread
