"""An experiment's count tables: what people's outcomes add to them, and the sums read back.

Every key starts with the run. Each generation of counts has tables of its own.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from stream_bayes.buckets import DAY, order_buckets, time_buckets
from stream_bayes.models.experiment.facts import DATED, EXPOSURE, FIRST_STREAM, KIND
from stream_bayes.models.experiment.measures import (
    BASE,
    SUM_NAMES,
    Digits,
    Measure,
    Sums,
    measure_of,
)
from stream_bayes.models.experiment.outcomes import (
    DELAY_EDGES,
    LEFT_OUT,
    REASONS,
    GoalOutcome,
    Outcomes,
)
from stream_bayes.models.experiment.rules import Rules
from stream_bayes.models.keys import coded, group_key
from stream_bayes.settings import MICROSECONDS
from stream_bayes.stats.arrays import Integers
from stream_bayes.stats.experiment.keyed import LINEAR, ONCE, Keyed

ARMS = "arms"
"""People, and those with a goal event, by run, goal, variant, phase and segment. With history."""
SUMS = "sums"
"""For goals that need them: Σy, Σy², Σx, Σx² and Σxy, under an arm's key. See `sum_of`.
On a dirty log also what counting twins once would add to each, and the numbers of bad amounts."""
KEYED = "keyed"
"""For measures that need them: sums under an arm's key, a cluster and a bin. With history."""
CLUSTERS = "clusters"
"""People by run, cluster, UTC day of exposure, variant and segment."""
USERS = "users"
"""People by run, variant, phase and segment."""
DAYS = "days"
"""People by run, variant, phase and UTC day of exposure."""
DELAYS = "delays"
"""Conversions, or all events of a count or a sum, by run, goal, variant and edge of delay."""
CONVERSIONS = "conversions"
"""People by run, goal and variant, with a history of when they converted."""
TALLIES = "tallies"
"""By run, goal, variant, phase and tally, the sum and the sum of squares over people. A flaw has
a second row, with `*` after its name: the sum of its products with what it is a share of."""
SIZES = "sizes"
"""People by run, goal, variant and the power of two of their mean amount, unless that is zero."""
EARLY = "early"
"""A row of TALLIES: people with an event just before their exposure, and with one then or after."""
FLAWS = {"bad": "events", "unreadable": "events", "twins": "events", "per_twins": "per"}
"""What each is a share of. An amount is bad if it is missing or unreadable."""
VARIANTS = "variants"
"""Exposures by run and variant, also of people who don't count."""
EXCLUDED = "excluded"
"""People who don't count, by run and reason, and under SAW_TWO all who saw two variants."""
SAW_TWO = "saw two"
TABLES = (
    ARMS,
    SUMS,
    KEYED,
    CLUSTERS,
    USERS,
    DAYS,
    DELAYS,
    CONVERSIONS,
    TALLIES,
    SIZES,
    VARIANTS,
    EXCLUDED,
)

MATCHED = "matched"
"""Goal events by stream and source. Facts don't hold their source, so no recount touches it."""
DATES = "dates"
"""By kind of fact, the events that had a date and no time. No recount touches this either."""

_ONCE = [ONCE + name for name in SUM_NAMES]
PLACES = {name: at for at, name in enumerate((*SUM_NAMES, *_ONCE, "bad", "unreadable"), start=2)}
"""On the first axis of `Sums`."""
_MOST_PARTS = 3
"""A product has six digits, and a stored row holds two."""


def table_in(generation: int, table: str) -> str:
    return f"{table}@{generation}"


def sum_of(key: str, n: int, total: int) -> tuple[str, str, int]:
    """A row of SUMS as the arm's key, the sum's name (`y`, `yy`, `x`, `xx`, `xy`) and its part.

    A row holds two digits. `y` and `x` are in millionths, and the products in their squares.
    """
    arm, _, name = key.rpartition("\t")
    return arm, name[:-1], (n + total * BASE) * BASE ** (2 * int(name[-1]))


def tables_of(
    outcomes: Outcomes, signs: Integers, rules: Rules, newest: int, generation: int
) -> dict[str, pl.DataFrame]:
    """The signed counts. `signs` is +1 or −1 for each person, and `newest` sets the buckets."""
    arms, tables = outcomes.arms, defaultdict(list)
    if not arms:
        return {}
    runs = pl.Series([group_key([arm.name]) + "\t" for arm in arms])
    variants = pl.Series([group_key([arm.variant]) + "\t" for arm in arms])
    segments = pl.Series([group_key(["", *arm.segment]) for arm in arms])
    person, arm, events = outcomes.exposures
    seen = np.bincount(arm, signs[person] * events, len(arms)).astype(np.int64)
    tables[VARIANTS].append(_rows((runs + variants).str.strip_suffix("\t"), seen))
    sign = signs[outcomes.person]
    for code, reason in REASONS.items():
        excluded = np.bincount(outcomes.arm, sign * (outcomes.excluded == code), len(arms))
        tables[EXCLUDED].append(_rows(runs + reason, excluded.astype(np.int64)))
    saw_two = np.bincount(
        outcomes.arm, sign * outcomes.saw_two * (outcomes.excluded != LEFT_OUT), len(arms)
    )
    tables[EXCLUDED].append(_rows(runs + SAW_TWO, saw_two.astype(np.int64)))
    sign *= outcomes.excluded == 0

    cells = _Cells(outcomes.arm, outcomes.phases(), _buckets(outcomes.time, rules.timed, newest))
    arm, phase, bucket = cells.keys
    run, stratum = runs.gather(arm), variants.gather(arm) + pl.Series(phase).cast(pl.String)
    history = pl.Series("time" if rules.timed else "nth", bucket)
    tables[USERS].append(_rows(run + stratum + segments.gather(arm), cells.sum(sign)))
    if rules.timed:
        day = pl.Series(bucket // (DAY * MICROSECONDS)).cast(pl.String)
        tables[DAYS].append(_rows(run + stratum + "\t" + day, cells.sum(sign)))
    if rules.cluster_kind:
        names, codes = coded(outcomes.clusters)
        own = _Cells(outcomes.arm, codes, outcomes.time // (DAY * MICROSECONDS) * rules.timed)
        of, day = own.keys[0], pl.Series(own.keys[2]).cast(pl.String)
        key = runs.gather(of) + names.gather(own.keys[1]) + "\t" + day + "\t"
        key += (variants.str.strip_suffix("\t") + segments).gather(of)
        tables[CLUSTERS].append(_rows(key, own.sum(sign)))
    for name, goal in rules.goals.items():
        outcome, counted = outcomes.goals[name], sign * (outcomes.time >= goal.since)
        label = group_key([name]) + "\t"
        key = run + label + stratum + segments.gather(arm)
        converted = counted * outcome.converted
        tables[ARMS].append(_rows(key, cells.sum(counted), cells.sum(converted), history))
        for part, even, odd in _digit_pairs(_sums(measure_of(goal), outcome)):
            sums = cells.sum(counted * even), cells.sum(counted * odd)
            tables[SUMS].append(_rows(key + f"\t{part}", *sums, history))
        if measure_of(goal).is_keyed:
            clusters = outcomes.clusters if goal.cluster else pl.repeat("", len(sign), eager=True)
            tables[KEYED] += _keyed(
                measure_of(goal), outcome, counted, clusters, cells, key, history
            )
        tables[TALLIES] += _tallies(outcome, counted, cells, run + label + stratum)
        if outcome.typical is not None and len(some := np.flatnonzero(outcome.typical)):
            sizes = _Cells(outcomes.arm[some], np.frexp(outcome.typical[some])[1])
            key = (runs + label + variants).gather(sizes.keys[0])
            key += pl.Series(sizes.keys[1]).cast(pl.String)
            tables[SIZES].append(_rows(key, sizes.sum(counted[some])))
        if rules.timed and len(some := np.flatnonzero(converted)):
            keys, (who, delay, events) = runs + label + variants, outcome.delays
            delays = _Cells(outcomes.arm[who], _delay_edges(delay))
            key = keys.gather(delays.keys[0]) + pl.Series(delays.keys[1]).cast(pl.String)
            tables[DELAYS].append(_rows(key, delays.sum(counted[who] * events)))
            when = _Cells(
                outcomes.arm[some], _buckets(_quarter_hours(outcome.first[some]), True, newest)
            )
            key, time = (
                keys.str.strip_suffix("\t").gather(when.keys[0]),
                pl.Series("time", when.keys[1]),
            )
            tables[CONVERSIONS].append(_rows(key, when.sum(converted[some]), history=time))
    return {
        table_in(generation, table): pl.concat(parts) for table, parts in tables.items() if parts
    }


def matched_in(facts: pl.DataFrame, source: str) -> pl.DataFrame:
    """What one source's new facts add to MATCHED."""
    matched = facts.filter(KIND >= FIRST_STREAM).group_by("kind").len("n")
    key = pl.format("{}\t{}", "kind", pl.lit(group_key([source])))
    return matched.select(key.alias("key"), "n", total=0)


def dates_in(facts: pl.DataFrame, exposures: int) -> pl.DataFrame:
    """What new facts add to DATES, of which so many are exposures with no time."""
    is_dated = (KIND >= FIRST_STREAM) & pl.col("detail").str.contains(f"^[^\t]*{DATED}")
    kinds = dict(facts.filter(is_dated).group_by("kind").len().rows()) | {EXPOSURE: exposures}
    return _rows(pl.Series([*map(str, kinds)]), np.array([*kinds.values()]))


def no_sums(*shape: int) -> Sums:
    return np.zeros((3 + len(PLACES), *shape), object)


def sum_keys(arm_keys: Iterable[str]) -> list[str]:
    """Every key that these arms' own sums may have."""
    parts = [f"{name}{part}" for name in SUM_NAMES for part in range(_MOST_PARTS)]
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


class _Cells:
    """Rows grouped by equal keys, for exact sums."""

    def __init__(self, *keys: Integers) -> None:
        self._order = np.lexsort(keys)
        ordered = np.array(keys)[:, self._order]
        is_first = np.append(True, np.diff(ordered).any(axis=0))[: len(self._order)]
        self._firsts = np.flatnonzero(is_first)
        self.keys = ordered[:, self._firsts]

    def places(self) -> Integers:
        """Each row's cell."""
        places = np.empty_like(self._order)
        places[self._order] = self._firsts.searchsorted(np.arange(len(places)), "right") - 1
        return places

    def sum(self, values: Integers) -> Integers:
        return np.add.reduceat(values[self._order], self._firsts)


def _buckets(times: Integers, timed: bool, newest: int) -> Integers:
    """One time that stands for each bucket, so that rows are summed before their keys are built."""
    if not timed:
        return order_buckets(times)
    starts, widths = time_buckets(times, newest)
    return starts * MICROSECONDS + (widths > 0)


def _delay_edges(delays: Integers) -> Integers:
    edges: Integers = DELAY_EDGES[DELAY_EDGES.searchsorted(-(-delays // MICROSECONDS))]
    return edges


def _quarter_hours(times: Integers) -> Integers:
    """A time early in each one's quarter of an hour. Finer steps would only cost rows."""
    return times - times % (900 * MICROSECONDS) + 1


def _tallies(
    outcome: GoalOutcome, sign: Integers, cells: _Cells, keys: pl.Series
) -> Iterator[pl.DataFrame]:
    early, either = outcome.early, outcome.early | outcome.converted
    yield _rows(keys + f"\t{EARLY}", cells.sum(sign * early), cells.sum(sign * either))
    for tally, own in outcome.tallies.items():
        sums = {tally: (own, own**2)}
        if tally in FLAWS:
            sums[f"{tally}*"] = own * outcome.tallies[FLAWS[tally]], 0 * own
        for name, pair in sums.items():
            yield _rows(keys + f"\t{name}", cells.sum(sign * pair[0]), cells.sum(sign * pair[1]))


def _keyed(
    measure: Measure,
    outcome: GoalOutcome,
    sign: Integers,
    clusters: pl.Series,
    cells: _Cells,
    keys: pl.Series,
    history: pl.Series,
) -> Iterator[pl.DataFrame]:
    """`keys` and `history` are the cells'."""
    versions = [("", outcome.measured, sign)]
    if outcome.without_twins:
        versions += [(ONCE, outcome.without_twins, sign), (ONCE, outcome.measured, -sign)]
    (names, codes), places, is_alone = coded(clusters), cells.places(), (clusters == "").to_numpy()
    for prefix, measured, signs in versions:
        who, bins, sums = measure.binned(measured)
        if not len(who):
            continue
        own = _Cells(places[who], codes[who], bins)
        cell, cluster, bin_ = own.keys
        key = (
            keys.gather(cell)
            + "\t"
            + names.gather(cluster)
            + "\t"
            + pl.Series(bin_).cast(pl.String)
        )
        for part, even, odd in _digit_pairs(sums):
            weight = (signs if part[:-1] in LINEAR else signs * is_alone)[who]
            pair = own.sum(weight * even), own.sum(weight * odd)
            rows = _rows(key + f"\t{prefix}{part}", *pair, history.gather(cell))
            yield rows.filter((pair[0] != 0) | (pair[1] != 0))


def _sums(measure: Measure, outcome: GoalOutcome) -> dict[str, Digits]:
    sums = measure.sums(*outcome.measured[:2])
    if outcome.without_twins:
        for name, once in measure.sums(*outcome.without_twins[:2]).items():
            sums[ONCE + name] = [a - b for a, b in zip(once, sums[name], strict=True)]
    return sums | {name: [own] for name, own in outcome.tallies.items() if name in PLACES}


def _digit_pairs(sums: dict[str, Digits]) -> Iterator[tuple[str, Integers, Integers]]:
    for name, digits in sums.items():
        padded: Sequence[Integers] = [*digits, 0 * digits[0]]
        for place, (even, odd) in enumerate(zip(padded[::2], padded[1::2], strict=False)):
            if even.any() or odd.any():
                yield f"{name}{place}", even, odd


def _rows(
    key: pl.Series, n: Integers, total: Integers | None = None, history: pl.Series | None = None
) -> pl.DataFrame:
    columns = {"key": key, "n": n, "total": 0 * n if total is None else total}
    return pl.DataFrame(columns if history is None else columns | {history.name: history})
