"""From people's facts to what each did in each run: their arm, and a number for every goal."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_bayes.buckets import DAY, MINUTE
from stream_bayes.models.experiment.facts import (
    DATED,
    EXCLUDE,
    EXPOSURE,
    LONGEST_READ,
    MISSING,
    UNREADABLE,
)
from stream_bayes.models.experiment.measures import (
    BASE,
    Digits,
    Measure,
    Measured,
    Span,
    Values,
    digits_of,
)
from stream_bayes.models.experiment.rules import GoalRule, Rules, Run
from stream_bayes.models.keys import coded, split_key
from stream_bayes.settings import EARLIEST, LATEST, MICROSECONDS
from stream_bayes.stats.arrays import Floats, Integers

CROSSOVER, LEFT_OUT = 1, 2
REASONS = {CROSSOVER: "crossover", LEFT_OUT: "exclude"}
DELAY_EDGES = np.append(0, 2 ** np.arange(39))
"""In seconds. A delay is counted at the first of these that it does not pass."""
_ALL, _BAD, _TWINS, _ONCE, _READABLE = "", f"[{MISSING}{UNREADABLE}]", "twins", "once", "readable"
"""Which of a stream's facts to pick. Any other text is a pattern of marks."""
_JUST_BEFORE, _LONG_BEFORE = DAY * MICROSECONDS, 3_650 * DAY * MICROSECONDS
_ONE_VISIT = 30 * MINUTE * MICROSECONDS
_POWERS_OF_TEN = 10 ** np.arange(19)


class RunArm(NamedTuple):
    name: str
    """The run's."""
    variant: str
    segment: tuple[str | None, ...]
    run: Run


class GoalOutcome(NamedTuple):
    """One value for each participant."""

    measured: Measured
    converted: NDArray[np.bool_]
    first: Integers
    """When they converted, and for a ratio had a `per` event too. LATEST if they never did."""
    delays: tuple[Integers, Integers, Integers]
    """Participants, a delay from the opening of their window, and how many events had it."""
    tallies: dict[str, Integers]
    """But for a rate: the events, those with each of `tables.FLAWS`, and who went `negative`."""
    without_twins: Measured | None
    """If anyone here has twins."""
    early: NDArray[np.bool_]
    """Whether they had one of its events in the day before their exposure, or ten years before."""
    typical: Floats | None
    """The mean amount of their events."""


class Outcomes:
    """A row for each participant: one person in one run, from their earliest exposure in it."""

    def __init__(self, facts: pl.DataFrame, rules: Rules, frozen: Collection[str]) -> None:
        """Each fact has its owner's number as `person`, and perhaps when its id was `joined`."""
        self._facts = {one.name: one.to_numpy() for one in facts if one.dtype == pl.Int64}
        person, self._details = self._facts["person"], facts["detail"]
        self.rules, self._people = rules, int(person.max(initial=-1)) + 1
        self._timelines: dict[tuple[int, str, bool], _Timeline] = {}
        self._picked: dict[tuple[int, str], Integers] = {}
        self._searched: list[Integers] = []
        self._graded: list[tuple[Integers, Integers]] = []
        self.arms, rows, arm = self._exposures_in_runs(facts["detail"], frozen)
        person, time = person[rows], self._facts["time"][rows]
        self.exposures = person, arm, self._facts["n"][rows]
        """The person, arm and number of events of every exposure that falls in a run."""

        runs = np.unique([own.name for own in self.arms], return_inverse=True)[1]
        variants = np.unique([own.variant for own in self.arms], return_inverse=True)[1]
        participant = person * len(self.arms) + runs[arm]
        joined = self._facts.get("joined", np.full_like(self._facts["time"], EARLIEST))[rows]
        keys = {
            "participant": participant,
            "time": time * rules.timed,
            "arm": arm,
            "joined": joined,
        }
        order = pl.DataFrame(keys).select(pl.arg_sort_by(*keys)).to_series().to_numpy().astype(int)
        firsts = np.flatnonzero(np.diff(participant[order], prepend=-1))
        self.person, self.arm = person[order[firsts]], arm[order[firsts]]
        self.time = np.minimum.reduceat(time[order], firsts)
        self._joined = joined[order[firsts]]

        own = np.repeat(np.arange(len(firsts)), np.diff(firsts, append=len(order)))
        is_other = variants[arm[order]] != variants[self.arm][own]
        self.saw_two = np.bincount(own[is_other], minlength=len(firsts)) > 0
        if rules.keeps_first:
            # Format 1 is counted as it was, where a tie went to the first name.
            is_other &= (time[order] == self.time[own]) & bool(rules.timed and rules.edition)
        self.excluded = np.zeros(len(firsts), np.int64)
        """0 for those who count, or else a key of REASONS."""
        self.excluded[own[is_other]] = CROSSOVER
        marked = self._facts["person"][self._facts["kind"] == EXCLUDE]
        self.excluded[np.isin(self.person, marked)] = LEFT_OUT
        self.clusters = self._clusters(rules.cluster_kind)
        """Each one's, as a key. It is "" for whoever stands alone."""
        self.goals = {name: self._goal(goal) for name, goal in rules.goals.items()}

    def phases(self) -> Integers:
        later = [[start for start, _ in arm.run.phases[1:]] for arm in self.arms]
        most = max(map(len, later), default=0)
        starts = np.array([[*own, *[LATEST] * (most - len(own))] for own in later], np.int64)
        phases: Integers = (self.time[:, None] >= starts.reshape(len(later), most)[self.arm]).sum(1)
        return phases

    def boundaries(self) -> pl.DataFrame:
        """Each `person` and `time` at which it mattered whether a fact came before or after.

        Those that are `for_joins` say the same of the time at which its id was joined.
        """
        runs = [self.rules.default, *self.rules.runs.values()]
        edges = np.unique([EARLIEST, *(edge for run in runs for edge in (run.start, run.end))])
        pairs = [(np.arange(self._people).repeat(len(edges)), np.tile(edges, self._people))]
        pairs += [(self.person, times) for times in self._searched]
        for opens, closes in self._graded:
            cuts = np.minimum(opens[:, None] + DELAY_EDGES * MICROSECONDS + 1, closes[:, None])
            pairs.append((self.person.repeat(len(DELAY_EDGES)), cuts.ravel()))
        pairs += [(self.person, self.time), (self.person, self._joined)]
        person, time = np.concatenate(pairs, axis=1)
        for_joins = np.arange(len(person)) >= len(person) - 2 * len(self.person)
        return pl.DataFrame({"person": person, "time": time, "for_joins": for_joins.astype(int)})

    def _exposures_in_runs(
        self, details: pl.Series, frozen: Collection[str]
    ) -> tuple[list[RunArm], Integers, Integers]:
        """The arms in sort order, and each exposure's row among the facts with its arm."""
        rows = np.flatnonzero(self._facts["kind"] == EXPOSURE)
        distinct, codes = coded(details.gather(rows))
        found = []
        for code, (experiment, variant, *segment) in enumerate(map(split_key, distinct)):
            runs = self.rules.runs_of(experiment or self.rules.name).items()
            for nth, (name, run) in enumerate(runs):
                if name not in frozen:
                    found.append((RunArm(name, str(variant), tuple(segment), run), nth, code))
        found.sort(key=lambda one: (*one[0][:2], *(value or "" for value in one[0].segment)))
        arms = [arm for arm, _, _ in found]
        places = np.full((max((nth for _, nth, _ in found), default=0) + 1, len(distinct)), -1)
        for place, (_, nth, code) in enumerate(found):
            places[nth, code] = place
        # Place −1 gets a run that holds no time.
        starts, ends = np.array([*((arm.run.start, arm.run.end) for arm in arms), (0, 0)]).T
        candidates, time = places[:, codes], self._facts["time"][rows]
        nths, kept = np.nonzero((time >= starts[candidates]) & (time < ends[candidates]))
        return arms, rows[kept], candidates[nths, kept]

    def _clusters(self, kind: int | None) -> pl.Series:
        """That of the person's earliest exposure that has one."""
        if kind is None:
            return pl.repeat("", len(self.person), eager=True)
        rows = np.flatnonzero(self._facts["kind"] == kind)
        named = pl.DataFrame({name: self._facts[name][rows] for name in ("person", "time")})
        named = named.with_columns(
            key=self._details.gather(rows).str.extract("\t(.+)")
        ).drop_nulls()
        first = named.sort(["time", "key"] if self.rules.timed else "key").unique(
            "person", keep="first"
        )
        own = pl.DataFrame({"person": self.person})
        return own.join(first, on="person", how="left", maintain_order="left")["key"].fill_null("")

    def _goal(self, goal: GoalRule) -> GoalOutcome:
        opens, closes = np.full_like(self.time, EARLIEST), np.full_like(self.time, LATEST)
        if self.rules.timed:
            ends = np.array([arm.run.end for arm in self.arms], np.int64)[self.arm]
            opens = self.time + goal.after
            closes = ends if goal.within is None else self.time + goal.within + 1
        span, measured = self._measured(goal, opens, closes, _ALL)
        converted, kind = span.events > 0, goal.kinds[goal.steps[-1]]
        some = np.flatnonzero(converted)
        who, times, events = some, span.first[some], np.ones_like(some)
        tallies, without_twins, typical = {}, None, None
        first = np.where(converted, span.first, LATEST)
        early = self._early(kind) if self.rules.timed else converted & False
        if not Measure(goal).is_share:
            if self.rules.timed:
                self._graded.append((opens, closes))
                who, rows = self._timeline(kind).facts(self.person, opens, closes)
                times, events = self._facts["time"][rows], self._facts["n"][rows]
            whole = self._span(kind, opens, closes) if goal.quantile else span
            tallies["events"] = whole.events
            if goal.sums:
                tallies["negative"] = measured.is_negative().astype(int)
                typical = (whole.high * float(BASE) + whole.low) / np.maximum(whole.events, 1)
            flaws = {"bad": (kind, _BAD), "unreadable": (kind, UNREADABLE), "twins": (kind, _TWINS)}
            if goal.per:
                per = self._span(goal.kinds[goal.per], opens, closes)
                tallies["per"] = per.events
                first = np.where(per.events > 0, np.maximum(first, per.first), LATEST)
                flaws["per_twins"] = goal.kinds[goal.per], _TWINS
            for name, (own, marks) in flaws.items():
                if len(self._rows(own, marks)):
                    tallies[name] = self._span(own, opens, closes, marks).events
            if "twins" in tallies or "per_twins" in tallies:
                without_twins = self._measured(goal, opens, closes, _ONCE)[1]
        delays = who, times - opens[who], events
        return GoalOutcome(
            measured, converted, first, delays, tallies, without_twins, early, typical
        )

    def _early(self, kind: int) -> NDArray[np.bool_]:
        before = kind, self.time - _JUST_BEFORE, self.time
        early = self._span(*before).events > 0
        if early.any() and "joined" in self._facts:
            early = self._span(*before, known=True).events > 0
        # A time that was never set reads as 1970.
        times, long_before = self._facts["time"][self._rows(kind, _ALL)], self.time - _LONG_BEFORE
        if times.min(initial=LATEST) < long_before.max(initial=EARLIEST):
            early |= self._span(kind, np.full_like(self.time, EARLIEST), long_before).events > 0
        return early

    def _measured(
        self, goal: GoalRule, opens: Integers, closes: Integers, marks: str
    ) -> tuple[Span, Measured]:
        """The goal's events that have these marks, and the y and x that they give."""
        measure, span = Measure(goal), self._last_step(goal, opens, closes, marks)
        x, values = None, None
        if goal.adjust:
            before = self._last_step(goal, self.time - goal.adjust, self.time, marks, known=True)
            x = measure.outcome(before)
        elif goal.adjust_by:
            x = self._covariate(goal.kinds[goal.adjust_by])
        elif goal.per:
            x = measure.divisor(span, self._span(goal.kinds[goal.per], opens, closes, marks))
        if goal.quantile:  # An event with no amount gives no value.
            values = self._values(goal.kinds[goal.steps[0]], opens, closes, marks)
            events = np.bincount(values.who, values.events, len(opens))
            span = span._replace(events=events.astype(int))
        return span, Measured(measure.outcome(span), x, values)

    def _values(self, kind: int, opens: Integers, closes: Integers, marks: str) -> Values:
        who, rows = self._timeline(kind, marks).facts(self.person, opens, closes)
        bins = self._details.gather(rows).str.extract(r"^[a-z]*(-?\d+)").cast(pl.Int64)
        who, rows = (one[bins.is_not_null().to_numpy()] for one in (who, rows))
        return Values(
            who, bins.drop_nulls().to_numpy(), self._facts["n"][rows], self._facts["amount"][rows]
        )

    def _last_step(
        self, goal: GoalRule, opens: Integers, closes: Integers, marks: str, known: bool = False
    ) -> Span:
        """In a funnel, each step's window opens with the event that filled the step before."""
        kinds = [goal.kinds[step] for step in goal.steps]
        filled_at: list[Integers] = []
        for step, kind in enumerate(kinds):
            if step and (others := goal.overlapping(step)):
                # One event fills one step, so this instant must have one left.
                used = np.array([filled_at[other] == opens for other in others])
                there = [
                    self._span(kinds[one], opens, opens + 1, marks, known).events
                    for one in (step, *others)
                ]
                opens = opens + (
                    np.max([there[0], *(there[1:] * used)], axis=0) <= used.sum(axis=0)
                )
            span = self._span(kind, opens, closes, marks, known)
            filled_at.append(opens := np.where(span.events > 0, span.first, closes))
        return span

    def _covariate(self, kind: int) -> Digits:
        """Several exposures may each carry it, so it is their mean."""
        always = np.full_like(self.time, EARLIEST), np.full_like(self.time, LATEST)
        span = self._span(kind, *always, _READABLE, known=True)
        high, rest = np.divmod(span.high, np.maximum(span.events, 1))
        return digits_of(high, (rest * BASE + span.low) // np.maximum(span.events, 1))

    def _span(
        self, kind: int, opens: Integers, closes: Integers, marks: str = _ALL, known: bool = False
    ) -> Span:
        """With `known`, only of the ids that were known to be theirs at their exposure."""
        self._searched += [opens, closes]
        known = known and "joined" in self._facts
        owner = np.arange(len(self.person)) if known else self.person
        return self._timeline(kind, marks, known).between(owner, opens, closes)

    def _timeline(self, kind: int, marks: str = _ALL, known: bool = False) -> "_Timeline":
        """By person, or with `known` by participant."""
        if (kind, marks, known) not in self._timelines:
            rows = self._rows(kind, marks)
            owner, owners = self._facts["person"][rows], self._people
            if known:
                at, owner = _ranges(*self.person.searchsorted([owner, owner + 1]))
                joined, theirs = self._facts["joined"][rows[at]], self._joined[owner]
                is_known = (joined == theirs) | (np.maximum(joined, theirs) <= self.time[owner])
                rows, owner, owners = rows[at][is_known], owner[is_known], len(self.person)
            self._timelines[kind, marks, known] = _Timeline(owners, owner, rows, self._facts)
        return self._timelines[kind, marks, known]

    def _rows(self, kind: int, marks: str) -> Integers:
        if (kind, marks) not in self._picked:
            self._picked[kind, marks] = self._pick(kind, marks)
        return self._picked[kind, marks]

    def _pick(self, kind: int, marks: str) -> Integers:
        if marks == _ALL:
            return np.flatnonzero(self._facts["kind"] == kind)
        rows = self._rows(kind, _ALL)
        if marks == _TWINS:
            return self._twins(rows) if self.rules.timed else rows[:0]
        if marks in (_ONCE, _READABLE):
            return np.setdiff1d(rows, self._rows(kind, _TWINS if marks == _ONCE else _BAD), True)
        found: Integers = rows[
            self._details.gather(rows).str.contains(f"^[a-z]*{marks}").to_numpy()
        ]
        return found

    def _twins(self, rows: Integers) -> Integers:
        """The events that repeat one of the same person's, with the same amount, within a second.

        An amount of four digits or more seldom comes twice by chance, so there it is enough that
        they are in one visit, as when a receipt is reloaded.
        """
        person = self._facts["person"][rows]
        events = np.bincount(person, self._facts["n"][rows])[person]
        rows = rows[np.flatnonzero((events > 1) & (events <= LONGEST_READ))]
        if not len(rows):
            return rows
        details = self._details.gather(rows)
        person, amount, time = (self._facts[name][rows] for name in ("person", "amount", "time"))
        marks, joined = coded(details)[1], self._facts.get("joined", self._facts["time"])[rows]
        third_digit = _POWERS_OF_TEN[np.maximum(_POWERS_OF_TEN.searchsorted(abs(amount)) - 3, 0)]
        reach = np.where(amount % third_digit, _ONE_VISIT, MICROSECONDS - 1)
        # Two events on one day, with nothing else to tell them by, are most likely two.
        reach[details.str.contains(DATED).to_numpy() & (amount == 0)] = -1
        order = np.lexsort((joined, time, marks, amount, person))
        is_same = ~np.diff([person[order], amount[order], marks[order]]).any(axis=0)
        twins: Integers = rows[order[1:][is_same & (np.diff(time[order]) <= reach[order[1:]])]]
        return twins


class _Timeline:
    """One stream's facts by person and time, with running sums, so a window costs two searches."""

    def __init__(self, people: int, person: Integers, rows: Integers, facts: dict[str, Integers]):
        time, amount, n = (facts[name][rows] for name in ("time", "amount", "n"))
        order = np.lexsort((time, person))
        self._rows = rows[order]
        self._has_events = np.bincount(person, minlength=people) > 0
        self._distinct_times, self._times = np.unique(time), np.append(time[order], LATEST)
        self._keys = self._key(person[order], time[order])
        running = (column[order].cumsum() for column in (n, *np.divmod(amount, BASE)))
        self._running = [np.append(0, sums) for sums in running]

    def between(self, person: Integers, opens: Integers, closes: Integers) -> Span:
        """`opens` is included, and `closes` is not."""
        start, end = self._places(person, opens, closes)
        events, high, low = (sums[end] - sums[start] for sums in self._running)
        return Span(events, high, low, self._times[start])

    def facts(
        self, person: Integers, opens: Integers, closes: Integers
    ) -> tuple[Integers, Integers]:
        """For each fact in a window: which window, and its row."""
        window, place = _ranges(*self._places(person, opens, closes))
        return window, self._rows[place]

    def _places(self, person: Integers, opens: Integers, closes: Integers) -> list[Integers]:
        some = np.flatnonzero(self._has_events[person])
        start, end = np.zeros((2, len(person)), np.int64)
        start[some] = np.searchsorted(self._keys, self._key(person[some], opens[some]))
        end[some] = np.searchsorted(self._keys, self._key(person[some], closes[some]))
        return [start, np.maximum(start, end)]

    def _key(self, person: Integers, time: Integers) -> Integers:
        return person * (len(self._distinct_times) + 1) + self._distinct_times.searchsorted(time)


def _ranges(starts: Integers, ends: Integers) -> tuple[Integers, Integers]:
    """Each number in each of these ranges, after the range's place."""
    sizes = ends - starts
    which = np.repeat(np.arange(len(sizes)), sizes)
    return which, np.arange(len(which)) + (starts + sizes - sizes.cumsum())[which]
