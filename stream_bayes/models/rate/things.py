"""Trials that are things: a key as its latest event has it, or a unit that may yet succeed.

Events become facts, shaped as an experiment's. A batch adds its things' trials after it, less those
before it. Only the facts that can still matter are kept, and which those are depends on no order.

A unit has facts of the kinds EXPOSURE and SUCCESS, and a key of all but the first. Where a fact
makes a trial, its `detail` is the group. A key's `amount` is the source's own sequence. Without a
time field, `time` is the clock's, for expiry, and `amount` is the place in the stream.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from stream_bayes.events.events import Events
from stream_bayes.events.records import Mask
from stream_bayes.models.experiment.facts import EXPOSURE, facts_of
from stream_bayes.models.operator import BatchContext
from stream_bayes.settings import parse_duration
from stream_bayes.store.snapshot import Counts

# They are stored, and of a key's events at one moment, the last in this order is the latest.
NO_TRIAL, FAILURE, SUCCESS, DELETE, TOMBSTONE = range(4, 9)

SETTLING = "settling"
"""Keys, by the time from their first event to their latest: 0, or else its step."""
JOINED = "_joined"
"""Its one key has the events that met a unit's `success`, and as `total` the units won."""
_STEPS_TO_A_DOUBLING = 4
_SETTLED_SHARE, _MOST_MEDIANS = 0.99, 16

_KIND, _TIME = pl.col("kind"), pl.col("time")
_STARTS_ID, _ENDS_ID = (pl.col("id").ne_missing(pl.col("id").shift(by)) for by in (1, -1))


@dataclass(frozen=True)
class Things:
    field: str
    are_keys: bool
    within: int | None
    timed: bool

    @classmethod
    def of(cls, fingerprint: Mapping[str, Any]) -> "Things | None":
        """From what a store says of a rate, since `erase` may have no config for it."""
        key, unit, within = (fingerprint.get(one, [None])[0] for one in ("key", "unit", "within"))
        if not (key or unit):
            return None
        return cls(key or unit, bool(key), within and parse_duration(within), fingerprint["time"])

    def facts(
        self, events: Events, context: BatchContext, groups: pl.Series, tried: Mask, won: Mask
    ) -> pl.DataFrame:
        """`tried` are the events that meet a key's `where`, or a unit's `exposure`."""
        times: pl.Series | int = context.now
        sequence: pl.Series | int = context.moments(events)
        if events.times is not None:
            times, sequence = events.times, events.sequence if self.are_keys else 0
        facts = facts_of(events.identifier(self.field), EXPOSURE, times, groups, sequence)
        if not self.are_keys:
            successes = facts.filter(won).with_columns(
                kind=pl.lit(SUCCESS, pl.Int64), detail=pl.lit("")
            )
            return pl.concat([facts.filter(tried), successes])
        cases = [events.tombstones, events.deletes, ~tried, won]
        kinds = np.select(cases, [TOMBSTONE, DELETE, NO_TRIAL, SUCCESS], FAILURE)
        group = pl.when(_KIND.is_between(FAILURE, SUCCESS)).then("detail").otherwise(pl.lit(""))
        return facts.with_columns(kind=pl.Series(kinds, dtype=pl.Int64)).with_columns(detail=group)

    def needed(self, facts: pl.DataFrame) -> pl.DataFrame:
        """Those that may matter, whatever comes later, in order. Other columns pass through."""
        moment = ["time", "amount"] if self.timed else ["amount"]
        facts = facts.sort("id", *moment, "kind", "detail", maintain_order=True)
        same = (pl.col(one).eq_missing(pl.col(one).shift()) for one in (*moment, "kind", "detail"))
        facts = facts.filter(_STARTS_ID | ~pl.all_horizontal(same))
        facts = facts.with_columns(thing=_STARTS_ID.cum_sum())
        thing, kind = facts["thing"].to_numpy(), facts["kind"].to_numpy()
        if self.are_keys:
            # Debezium's tombstone repeats a delete, but bears the later time of its sending.
            deletes = _last(thing, kind == DELETE)
            repeats = (kind == TOMBSTONE) & np.isin(thing, thing[deletes])
            latest = _last(thing, ~repeats) | _last(thing, kind != TOMBSTONE)
            kept = _first(thing, kind < DELETE) | latest | deletes
        else:
            # A success before the exposure stays, since an earlier exposure may yet come.
            exposures = _first(thing, kind == EXPOSURE)
            exposed = np.maximum.accumulate(np.where(exposures, thing, 0)) == thing
            won, counts = kind == SUCCESS, exposed | (not self.timed)
            kept = exposures | won & (~counts | _first(thing, counts & won))
        return facts.filter(kept).drop("thing")

    def trials(self, needed: pl.DataFrame) -> pl.DataFrame:
        """A row for each thing that is one: `key`, `time` or `nth`, `total`, and a key's `took`."""
        moment = pl.col("time") if self.timed else pl.col("amount").alias("nth")
        if self.are_keys:
            states = needed.filter((_KIND < DELETE) | _ENDS_ID)
            first = pl.when(_STARTS_ID).then(moment).forward_fill()
            rows = states.select(
                first, key="detail", total=_KIND == SUCCESS, took=moment - first
            ).filter(states.select(_ENDS_ID & _KIND.is_between(FAILURE, SUCCESS)).to_series())
            return rows if self.timed else rows.drop("took")
        # After an exposure comes only its first success. Without times, one before it counts too.
        won = ~_ENDS_ID if self.timed else ~(_ENDS_ID & _STARTS_ID)
        if self.within:
            won &= _TIME.shift(-1) <= _TIME + self.within
        return needed.select(moment, key="detail", total=won).filter(needed["kind"] == EXPOSURE)

    def change(self, before: pl.DataFrame, after: pl.DataFrame) -> pl.DataFrame:
        """Signed trials, from two sets of needed facts."""
        parts = [(self.trials(after), 1), (self.trials(before), -1)]
        return pl.concat(
            rows.with_columns(n=sign, total=pl.col("total").cast(pl.Int64) * sign)
            for rows, sign in parts
        )


def _first(things: np.ndarray[Any, Any], among: Mask) -> Mask:
    """Each thing's first row among these. A thing's rows are together."""
    rows, first = np.flatnonzero(among), np.zeros(len(things), np.bool_)
    first[rows] = np.diff(things[rows].astype(np.int64), prepend=-1) != 0
    return first


def _last(things: np.ndarray[Any, Any], among: Mask) -> Mask:
    return _first(things[::-1], among[::-1])[::-1]


def settling_of(trials: pl.DataFrame) -> pl.DataFrame:
    steps = ((pl.col("took") + 1).log(2) * _STEPS_TO_A_DOUBLING).ceil().cast(pl.Int64)
    sums = trials.group_by(key=steps).agg(pl.col("n").sum())
    return sums.with_columns(pl.col("key").cast(pl.String), total=0)


def time_to_settle(counts: Counts) -> int:
    """Microseconds in which nearly all keys reach their state. A few that change far later than
    the rest, such as refunds, don't hold it up."""
    keys = sorted((int(step), n) for step, n in counts.counters(SETTLING).items())
    steps, sizes = np.array([(0, 0), *keys]).T
    reached, changed = sizes.cumsum(), (sizes * (steps > 0)).cumsum()
    nearly_all = steps[np.searchsorted(reached, _SETTLED_SHARE * reached[-1])]
    median = steps[np.searchsorted(changed, changed[-1] / 2)]
    times = np.exp2(np.array([nearly_all, median]) / _STEPS_TO_A_DOUBLING) - 1
    return int(min(times[0], _MOST_MEDIANS * times[1]))
