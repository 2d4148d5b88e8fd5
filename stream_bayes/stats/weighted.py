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
SHARED = -1
"""In place of a table: gains that, with forgetting, add to those of every table."""
_GAIN_RATE, _WEIGHT_RATE = 0.1, 1.0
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
        if (missing := 2 * max((tables + 1 - SHARED) * KINDS, entries + 1) - len(self.moved)) > 0:
            spare = np.zeros(max(missing, len(self.moved)))
            self.moved, self.squares, self.slopes = (
                np.concatenate([one, spare]) for one in (self.moved, self.squares, self.slopes)
            )
            self._rates = np.tile([_GAIN_RATE, _WEIGHT_RATE], len(self.moved) // 2) * UNIT**0.5
            self._rates[2 * PRIOR + 1] = 0  # The class prior has only a gain.
        if self.recent:
            self.recent.make_room(tables + 1, entries + 1, classes)

    def contributions(self, evidence: Evidence, weights: Floats | None = None) -> Floats:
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
        self, evidence: Evidence, truths: Indices, labelled: NDArray[np.bool_]
    ) -> Answers:
        """Learn from the labelled events, and give the answer that each event had before."""
        known, starts, sizes = evidence.known, evidence.starts, np.diff(evidence.starts)
        # All that doesn't depend on the parameters is done once, ahead of the steps.
        targets = 1.0 * (np.arange(len(known))[:, None] == truths)
        # The first event of a class says nothing about the weights, as it had no chance.
        pulls = (targets * known).sum(axis=0) * labelled * UNIT
        terms = evidence.ratios * evidence.scales
        plain = np.add.reduceat(terms, starts[:-1], axis=1)
        scores, chances = np.where(known, plain, _RULED_OUT), np.empty(known.shape)
        opens = np.ones(len(evidence.tables), np.bool_)
        np.not_equal(evidence.tables[1:], evidence.tables[:-1], out=opens[1:])
        opens[starts[:-1]] = True
        groups = np.flatnonzero(opens)  # An event's values of one table.
        gains, weights = gain_slots(evidence.tables, 1)[0], weight_slots(evidence.entries)
        steps = labelled[:-1].nonzero()[0][STEP - 1 - self.events % STEP :: STEP] + 1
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
            own_scores += np.add.reduceat(learned, firsts, axis=1) / UNIT
            odds = np.exp(own_scores - np.maximum.reduce(own_scores))
            odds = np.divide(odds, np.add.reduce(odds), out=chances[:, events])
            errors = ((targets[:, events] - odds) * pulls[events]).repeat(sizes[events], axis=1)
            slopes = np.einsum("...ko,ko->...o", own, errors)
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
        if self.events % STEP:
            return
        slots = slots if len(self.pending) == 1 else np.concatenate(self.pending)
        moves = self._rates[slots] * self.slopes[slots] / np.sqrt(self.squares[slots] + UNIT)
        if self.recent:
            # Which slots without a slope are pending depends on the batches, so those don't fade.
            sloped = slots[self.slopes[slots] != 0]
            for faded, own in (self.squares, sloped % 2 == 0), (self.moved, sloped % 2 == 1):
                faded[sloped[own]] -= np.rint(faded[sloped[own]] * _FADING)
        self.moved[slots] += np.rint(moves)
        self.slopes[slots], self.pending = 0, []


def naive_bayes_shares(answers: Answers, known: NDArray[np.bool_]) -> Floats:
    """For each event, how much of its scores is naive Bayes, and not what was learned on top.

    Each part is measured by its mean absolute deviation over the classes.
    """
    plain, learned = (
        _spread(part, known) for part in (answers.plain, answers.scores - answers.plain)
    )
    return np.divide(plain, plain + learned, out=np.ones(len(plain)), where=learned > 1e-9)


def _spread(scores: Floats, known: NDArray[np.bool_]) -> Floats:
    scores = scores * known
    spread: Floats = (abs(scores - scores.sum(axis=0) / known.sum(axis=0).clip(1)) * known).sum(0)
    return spread
