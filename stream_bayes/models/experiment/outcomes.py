"""From people's facts to what each did in each run: their arm, and a number for every goal."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_bayes.models.experiment.facts import EXCLUDE, EXPOSURE
from stream_bayes.models.experiment.measures import BASE, Digits, Span, digits_of, measure_of
from stream_bayes.models.experiment.rules import GoalRule, Rules, Run
from stream_bayes.models.keys import coded, split_key
from stream_bayes.settings import EARLIEST, LATEST
from stream_bayes.stats.arrays import Integers

CROSSOVER, LEFT_OUT = 1, 2
REASONS = {CROSSOVER: "crossover", LEFT_OUT: "exclude"}


class RunArm(NamedTuple):
    name: str
    """The run's."""
    variant: str
    segment: tuple[str | None, ...]
    run: Run

    @property
    def sort_key(self) -> tuple[str, ...]:
        return self.name, self.variant, *(value or "" for value in self.segment)


class GoalOutcome(NamedTuple):
    """One value for each participant. `y` and `x` are in millionths."""

    y: Digits
    x: Digits | None
    """The count of `per` events, or the covariate for CUPED."""
    converted: NDArray[np.bool_]
    delay: Integers
    """For those who converted: from the opening of their window to their first conversion."""


class Outcomes:
    """A row for each participant: one person in one run, from their earliest exposure in it."""

    def __init__(
        self, facts: pl.DataFrame, person: Integers, rules: Rules, frozen: Collection[str]
    ) -> None:
        """`person` numbers each fact's owner."""
        self._rules, self._people = rules, int(person.max(initial=-1)) + 1
        self._facts = {name: facts[name].to_numpy() for name in ("kind", "time", "amount", "n")}
        self._facts["person"] = person
        self._timelines: dict[int, _Timeline] = {}
        self.arms, rows, arm = self._exposures_in_runs(facts["detail"], frozen)
        person, time = person[rows], self._facts["time"][rows]
        self.exposures = person, arm, self._facts["n"][rows]
        """The person, arm and number of events of every exposure that falls in a run."""

        runs = np.unique([own.name for own in self.arms], return_inverse=True)[1]
        variants = np.unique([own.variant for own in self.arms], return_inverse=True)[1]
        participant = person * len(self.arms) + runs[arm]
        order = np.lexsort((arm, time, participant) if rules.timed else (arm, participant))
        firsts = np.flatnonzero(np.diff(participant[order], prepend=-1))
        self.person, self.arm = person[order[firsts]], arm[order[firsts]]
        self.time = np.minimum.reduceat(time[order], firsts)

        self.excluded = np.zeros(len(firsts), np.int64)
        """0 for those who count, or else a key of REASONS."""
        if not rules.keeps_first:
            last = np.maximum.reduceat(variants[arm[order]], firsts)
            self.excluded[last != np.minimum.reduceat(variants[arm[order]], firsts)] = CROSSOVER
        marked = self._facts["person"][self._facts["kind"] == EXCLUDE]
        self.excluded[np.isin(self.person, marked)] = LEFT_OUT
        self.goals = {name: self._goal(goal) for name, goal in rules.goals.items()}

    def boundaries(self) -> pl.DataFrame:
        """Each `person` and `time` at which it mattered whether a fact came before or after."""
        runs = [self._rules.default, *self._rules.runs.values()]
        edges = np.unique([EARLIEST, *(edge for run in runs for edge in (run.start, run.end))])
        pairs = [(np.arange(self._people).repeat(len(edges)), np.tile(edges, self._people))]
        pairs += [pair for timeline in self._timelines.values() for pair in timeline.searched]
        people, times = zip(*pairs, strict=True)
        return pl.DataFrame({"person": np.concatenate(people), "time": np.concatenate(times)})

    def _exposures_in_runs(
        self, details: pl.Series, frozen: Collection[str]
    ) -> tuple[list[RunArm], Integers, Integers]:
        """The arms in sort order, and each exposure's row among the facts with its arm."""
        rows = np.flatnonzero(self._facts["kind"] == EXPOSURE)
        distinct, codes = coded(details.gather(rows))
        found = []
        for code, (experiment, variant, *segment) in enumerate(map(split_key, distinct)):
            runs = self._rules.runs_of(experiment or self._rules.name).items()
            for nth, (name, run) in enumerate(runs):
                if name not in frozen:
                    found.append((RunArm(name, str(variant), tuple(segment), run), nth, code))
        found.sort(key=lambda entry: entry[0].sort_key)
        arms = [arm for arm, _, _ in found]
        places = np.full((max((nth for _, nth, _ in found), default=0) + 1, len(distinct)), -1)
        for place, (_, nth, code) in enumerate(found):
            places[nth, code] = place
        # Place −1 gets a run that holds no time.
        starts, ends = np.array([*((arm.run.start, arm.run.end) for arm in arms), (0, 0)]).T
        candidates, time = places[:, codes], self._facts["time"][rows]
        nths, kept = np.nonzero((time >= starts[candidates]) & (time < ends[candidates]))
        return arms, rows[kept], candidates[nths, kept]

    def _goal(self, goal: GoalRule) -> GoalOutcome:
        opens, closes = np.full_like(self.time, EARLIEST), np.full_like(self.time, LATEST)
        if self._rules.timed:
            ends = np.array([arm.run.end for arm in self.arms], np.int64)[self.arm]
            opens = self.time + goal.after
            closes = ends if goal.within is None else self.time + goal.within + 1
        measure, span = measure_of(goal), self._last_step(goal, opens, closes)
        if goal.adjust:
            before = self._last_step(goal, self.time - goal.adjust, self.time)
            x: Digits | None = measure.outcome(before)
        elif goal.adjust_by:
            x = self._covariate(goal.kinds[goal.adjust_by])
        else:
            x = measure.divisor(lambda stream: self._span(goal.kinds[stream], opens, closes))
        converted = span.events > 0
        delay = np.where(converted, span.first - opens, 0)
        return GoalOutcome(measure.outcome(span), x, converted, delay)

    def _last_step(self, goal: GoalRule, opens: Integers, closes: Integers) -> Span:
        """In a funnel, each step's window opens with the first event of the step before."""
        for step in goal.steps:
            span = self._span(goal.kinds[step], opens, closes)
            opens = np.where(span.events > 0, span.first, closes)
        return span

    def _covariate(self, kind: int) -> Digits:
        """Several exposures may each carry it, so it is their mean."""
        span = self._span(kind, np.full_like(self.time, EARLIEST), np.full_like(self.time, LATEST))
        high, rest = np.divmod(span.high, np.maximum(span.events, 1))
        return digits_of(high, (rest * BASE + span.low) // np.maximum(span.events, 1))

    def _span(self, kind: int, opens: Integers, closes: Integers) -> Span:
        if kind not in self._timelines:
            rows = np.flatnonzero(self._facts["kind"] == kind)
            columns = (self._facts[name][rows] for name in ("person", "time", "amount", "n"))
            self._timelines[kind] = _Timeline(self._people, *columns)
        return self._timelines[kind].between(self.person, opens, closes)


class _Timeline:
    """One stream's facts by person and time, with running sums, so a window costs two searches."""

    def __init__(
        self, people: int, person: Integers, time: Integers, amount: Integers, n: Integers
    ) -> None:
        order = np.lexsort((time, person))
        self._has_events = np.bincount(person, minlength=people) > 0
        self._distinct_times, self._times = np.unique(time), np.append(time[order], LATEST)
        self._keys = self._key(person[order], time[order])
        running = (column[order].cumsum() for column in (n, *np.divmod(amount, BASE)))
        self._running = [np.append(0, sums) for sums in running]
        self.searched: list[tuple[Integers, Integers]] = []

    def between(self, person: Integers, opens: Integers, closes: Integers) -> Span:
        """`opens` is included, and `closes` is not."""
        self.searched += [(person, opens), (person, closes)]
        some = np.flatnonzero(self._has_events[person])
        start, end = np.zeros((2, len(person)), np.int64)
        start[some] = np.searchsorted(self._keys, self._key(person[some], opens[some]))
        end[some] = np.searchsorted(self._keys, self._key(person[some], closes[some]))
        end = np.maximum(start, end)
        events, high, low = (sums[end] - sums[start] for sums in self._running)
        return Span(events, high, low, self._times[start])

    def _key(self, person: Integers, time: Integers) -> Integers:
        return person * (len(self._distinct_times) + 1) + self._distinct_times.searchsorted(time)
