"""An experiment's count tables: what people's outcomes add to them, and the sums read back.

Each generation of counts has tables of its own.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from stream_bayes.buckets import DAY, order_buckets, time_buckets
from stream_bayes.models.experiment.facts import DATED, EXPOSURE, FIRST_STREAM, KIND
from stream_bayes.models.experiment.measures import BASE, SUM_NAMES, Digits, Measure, Sums
from stream_bayes.models.experiment.outcomes import (
    DELAY_EDGES,
    LEFT_OUT,
    REASONS,
    GoalOutcome,
    Outcomes,
)
from stream_bayes.models.keys import coded, group_key
from stream_bayes.settings import LATEST, MICROSECONDS
from stream_bayes.stats.arrays import Integers
from stream_bayes.stats.experiment.keyed import LINEAR, ONCE, Keyed

TABLES = {
    # People, and those with a goal event.
    "arms": "run goal variant phase segment",
    # Σy, Σy², Σx, Σx² and Σxy, what counting twins once would add to each, and the bad amounts.
    "sums": "run goal variant phase segment part",
    "keyed": "run goal variant phase segment cluster bin part",
    # People, by when they converted.
    "conversions": "run goal variant",
    # People. A day is that of the exposure, in UTC.
    "users": "run variant phase segment",
    "days": "run variant phase day",
    "clusters": "run cluster day variant segment",
    # Conversions, or all events of a count or a sum.
    "delays": "run goal variant edge",
    # People, by the power of two of their mean amount, unless that is zero.
    "sizes": "run goal variant size",
    # Sums over people: see `_tallies`.
    "tallies": "run goal variant phase tally",
    # Exposures, also of people who don't count.
    "variants": "run variant",
    # People who don't count, and under SAW_TWO all who saw two variants.
    "excluded": "run reason",
}
"""The parts of each table's keys."""
SUM_TABLES = "arms", "sums", "keyed"
_WITH_HISTORY = *SUM_TABLES, "conversions"
SAW_TWO = "saw two"
FLAWS = {"bad": "events", "unreadable": "events", "twins": "events", "per_twins": "per"}
"""What each is a share of. An amount is bad if it is missing or unreadable."""

MATCHED = "matched"
"""Goal events by stream and source. Facts don't hold their source, so no recount touches it."""
DATES = "dates"
"""By kind of fact, the events that had a date and no time. No recount touches this either."""
LOST = "lost"
"""Nor this: by stream, its events that were rejected, or spelled a value in another way."""

_NAMES = *SUM_NAMES, *(ONCE + name for name in SUM_NAMES), "bad", "unreadable"
PLACES = {name: at for at, name in enumerate(_NAMES, start=2)}
"""On the first axis of `Sums`."""
LOGGED, TWINS, DIRT = slice(2, 7), slice(7, 12), slice(7, -1)
"""There: the sums as they were logged, what counting twins once adds, and that with bad amounts."""
_DAY, _QUARTER = DAY * MICROSECONDS, 900 * MICROSECONDS
_MOST_PARTS = 3
"""A product has six digits, and a stored row holds two."""


def table_in(generation: int, table: str) -> str:
    return f"{table}@{generation}"


def sum_of(key: str, n: int, total: int) -> tuple[str, str, int]:
    """A row of sums as the arm's key, the sum's name (`y`, `yy`, `x`, `xx`, `xy`) and its part.

    A row holds two digits. `y` and `x` are in millionths, and the products in their squares.
    """
    arm, _, name = key.rpartition("\t")
    return arm, name[:-1], (n + total * BASE) * BASE ** (2 * int(name[-1]))


def tables_of(
    outcomes: Outcomes, signs: Integers, newest: int, generation: int
) -> dict[str, pl.DataFrame]:
    """The signed counts. `signs` is +1 or −1 for each person, and `newest` sets the buckets."""
    rules, tables = outcomes.rules, _Tables(outcomes)
    person, arm, events = outcomes.exposures
    _Cells(tables, arm).add("variants", signs[person] * events)

    sign, arm, phase = signs[outcomes.person], outcomes.arm, outcomes.phases()
    when = _buckets(outcomes.time, newest) if rules.timed else order_buckets(outcomes.time)
    cells = _Cells(tables, arm, phase=phase, when=when)
    for code, reason in REASONS.items():
        cells.add("excluded", sign * (outcomes.excluded == code), reason=reason)
    cells.add("excluded", sign * outcomes.saw_two * (outcomes.excluded != LEFT_OUT), reason=SAW_TWO)
    sign *= outcomes.excluded == 0
    cells.add("users", sign)
    if rules.timed:
        cells.add("days", sign, day=pl.col("when") // _DAY)
    if rules.cluster_kind:
        day = outcomes.time // _DAY * rules.timed
        _Cells(tables, arm, cluster=outcomes.clusters, day=day).add("clusters", sign)

    for name, rule in rules.goals.items():
        outcome, counted = outcomes.goals[name], sign * (outcomes.time >= rule.since)
        measure, goal = Measure(rule), group_key([name])
        cells.add("arms", counted, counted * outcome.converted, goal=goal)
        for part, even, odd in _digit_pairs(_sums(measure, outcome)):
            cells.add("sums", counted * even, counted * odd, goal=goal, part=part)
        for tally, first, second in _tallies(outcome):
            cells.add("tallies", counted * first, counted * second, goal=goal, tally=tally)
        if measure.is_keyed:
            _add_keyed(tables, outcomes, name, counted, phase=phase, when=when)
        if outcome.typical is not None:
            who = np.flatnonzero(outcome.typical)
            sizes = _Cells(tables, arm[who], size=np.frexp(outcome.typical[who])[1])
            sizes.add("sizes", counted[who], goal=goal)
        if rules.timed:
            who, delay, events = outcome.delays
            edges = DELAY_EDGES[DELAY_EDGES.searchsorted(-(-delay // MICROSECONDS))]
            _Cells(tables, arm[who], edge=edges).add("delays", counted[who] * events, goal=goal)
            who = np.flatnonzero(outcome.first < LATEST)
            # Steps under a quarter of an hour would only cost rows.
            quarters = _buckets(outcome.first[who] // _QUARTER * _QUARTER + 1, newest)
            _Cells(tables, arm[who], when=quarters).add("conversions", counted[who], goal=goal)
    return {table_in(generation, table): pl.concat(parts) for table, parts in tables.rows.items()}


def matched_in(facts: pl.DataFrame, source: str) -> pl.DataFrame:
    """What one source's new facts add to MATCHED."""
    matched = facts.filter(KIND >= FIRST_STREAM).group_by("kind").len("n")
    key = pl.format("{}\t{}", "kind", pl.lit(group_key([source])))
    return matched.select(key.alias("key"), "n", total=0)


def dates_in(facts: pl.DataFrame, exposures: int) -> pl.DataFrame:
    """What new facts add to DATES, of which so many are exposures with no time."""
    is_dated = (KIND >= FIRST_STREAM) & pl.col("detail").str.contains(f"^[^\t]*{DATED}")
    kinds = dict(facts.filter(is_dated).group_by("kind").len().rows()) | {EXPOSURE: exposures}
    return pl.DataFrame({"key": [*map(str, kinds)], "n": [*kinds.values()], "total": 0})


def no_sums(*shape: int) -> Sums:
    return np.zeros((3 + len(PLACES), *shape), object)


def sum_keys(arm_keys: Iterable[str]) -> list[str]:
    """Every key that these arms' own sums may have."""
    parts = [f"{name}{part}" for name in PLACES for part in range(_MOST_PARTS)]
    return [f"{key}\t{part}" for key in arm_keys for part in parts]


def terms(
    arms: pl.DataFrame, sums: pl.DataFrame, keyed: pl.DataFrame
) -> Iterator[tuple[str, int, Any, Any]]:
    """What the three tables' rows add: an arm's key, which of its sums, how much, and when."""
    columns = ["key", "n", "total", "^(time|nth)$"]
    for key, n, total, *when in arms.select(columns).rows():
        yield key, 0, n, when
        yield key, 1, total, when
    for key, n, total, *when in sums.select(columns).rows():
        arm, name, part = sum_of(key, n, total)
        yield arm, PLACES[name], part, when
    for key, n, total, *when in keyed.select(columns).rows():
        rest, name, part = sum_of(key, n, total)
        arm, cluster, bin_ = rest.rsplit("\t", 2)
        yield arm, -1, Keyed({(cluster, int(bin_), name): part}), when


def by_key(*frames: pl.DataFrame) -> dict[str, Sequence[Any]]:
    found: dict[str, list[Any]] = defaultdict(lambda: [0] * (3 + len(PLACES)))
    for key, place, amount, _ in terms(*frames):
        found[key][place] += amount
    return dict(found)


class _Tables:
    def __init__(self, outcomes: Outcomes) -> None:
        self.axis = "time" if outcomes.rules.timed else "nth"
        self.rows: dict[str, list[pl.DataFrame]] = defaultdict(list)
        parts = [([arm.name], [arm.variant], arm.segment) for arm in outcomes.arms]
        keys = [[group_key(part) if part else None for part in own] for own in parts]
        schema = dict.fromkeys(("run", "variant", "segment"), pl.String)
        self.arms = pl.DataFrame(keys, schema, orient="row")


class _Cells:
    """People grouped by their arm and further parts of a key, for exact sums."""

    def __init__(self, tables: _Tables, arm: Integers, **parts: Any) -> None:
        numbers = [coded(one)[1] if isinstance(one, pl.Series) else one for one in parts.values()]
        order = np.lexsort([arm, *numbers])
        is_first = np.append(True, np.diff([one[order] for one in (arm, *numbers)]).any(axis=0))
        self._tables = tables
        self._order = order
        self._firsts = np.flatnonzero(is_first[: len(arm)])
        examples = order[self._firsts]
        own = {name: pl.Series(part[examples]) for name, part in parts.items()}
        self._cells = tables.arms[arm[examples]].with_columns(**own)

    def add(self, table: str, n: Integers, total: Integers | None = None, **parts: Any) -> None:
        """`n` and `total` are each person's, and `parts` the rest of the key."""
        total = 0 * n if total is None else total
        if not (n.any() or total.any()):
            return
        n, total = (np.add.reduceat(one[self._order], self._firsts) for one in (n, total))
        if not len(some := np.flatnonzero(n | total)):
            return
        given = {name: pl.lit(one) if isinstance(one, str) else one for name, one in parts.items()}
        named = [given.get(name, name) for name in TABLES[table].split()]
        when = [pl.col("when").alias(self._tables.axis)] if table in _WITH_HISTORY else []
        key = pl.concat_str(named, separator="\t", ignore_nulls=True)
        rows = self._cells[some].select(*when, key=key, n=n[some], total=total[some])
        self._tables.rows[table].append(rows)


def _add_keyed(
    tables: _Tables, outcomes: Outcomes, name: str, sign: Integers, **parts: Any
) -> None:
    measure, outcome = Measure(outcomes.rules.goals[name]), outcomes.goals[name]
    clusters = outcomes.clusters if measure.rule.cluster else pl.repeat("", len(sign), eager=True)
    goal, is_alone = group_key([name]), (clusters == "").to_numpy()
    versions = [("", outcome.measured, sign)]
    if outcome.without_twins:
        versions += [(ONCE, outcome.without_twins, sign), (ONCE, outcome.measured, -sign)]
    for prefix, measured, signs in versions:
        who, bins, sums = measure.binned(measured)
        own = {key: part[who] for key, part in parts.items()}
        cells = _Cells(tables, outcomes.arm[who], **own, cluster=clusters[who], bin=bins)
        for part, even, odd in _digit_pairs(sums):
            weight = (signs if part[:-1] in LINEAR else signs * is_alone)[who]
            cells.add("keyed", weight * even, weight * odd, goal=goal, part=prefix + part)


def _buckets(times: Integers, newest: int) -> Integers:
    """One time that stands for each bucket, so that rows are summed before their keys are built."""
    starts, widths = time_buckets(times, newest)
    return starts * MICROSECONDS + (widths > 0)


def _tallies(outcome: GoalOutcome) -> Iterator[tuple[str, Any, Any]]:
    """Each count of events with its square, and under `*` a flaw's product with its whole."""
    yield "early", outcome.early, outcome.early | outcome.converted
    for name, events in outcome.tallies.items():
        yield name, events, events**2
        if name in FLAWS:
            yield f"{name}*", events * outcome.tallies[FLAWS[name]], 0


def _sums(measure: Measure, outcome: GoalOutcome) -> dict[str, Digits]:
    sums = measure.sums(outcome.measured)
    if outcome.without_twins:
        for name, once in measure.sums(outcome.without_twins).items():
            sums[ONCE + name] = [a - b for a, b in zip(once, sums[name], strict=True)]
    return sums | {name: [own] for name, own in outcome.tallies.items() if name in PLACES}


def _digit_pairs(sums: dict[str, Digits]) -> Iterator[tuple[str, Integers, Integers]]:
    for name, digits in sums.items():
        padded: Sequence[Integers] = [*digits, 0 * digits[0]]
        for place, (even, odd) in enumerate(zip(padded[::2], padded[1::2], strict=False)):
            if even.any() or odd.any():
                yield f"{name}{place}", even, odd
