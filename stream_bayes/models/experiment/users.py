"""What is remembered of a user, and how that becomes counts.

A user has two sorts of fact. An exposure is `e`, the experiment, the variant and the segment,
with the earliest time for each experiment and variant. A conversion is `g` and the goal.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from stream_bayes.models.buckets import DAY
from stream_bayes.settings import MICROSECONDS

ARMS, VARIANTS, EXCLUDED = "arms", "variants", "excluded"
DAYS = "days"
"""Users by experiment, variant and UTC day of exposure."""
DELAYS = "delays"
"""Conversions by goal, experiment, variant and delay: the next power of two, in seconds, or 0."""
EXPOSURE, CONVERSION = "e\t", "g\t"

_IS_EXPOSURE = pl.col("fact").str.starts_with(EXPOSURE)
_TIME = pl.col("time")
_SECONDS = (pl.col("delay") + MICROSECONDS - 1) // MICROSECONDS
_DELAY_BUCKET = (
    2 ** (64 - (_SECONDS - 1).bitwise_leading_zeros().cast(pl.Int64))
) * _SECONDS.sign()


@dataclass(frozen=True)
class Users:
    windows: Mapping[str, int | None]
    """Each goal's `within`, by the goal's name as a key."""
    timed: bool
    """Without times, an exposure's time is its place in the stream, which only history uses."""
    keeps_first: bool
    segmented: bool

    def merge(self, facts: pl.DataFrame) -> pl.DataFrame:
        """The few of these facts that can ever matter."""
        given = facts.lazy()
        exposures = given.filter(_IS_EXPOSURE)
        if self.segmented:
            arm = pl.col("fact").str.extract(r"^(e\t[^\t]*\t[^\t]*)").alias("arm")
            earliest = pl.col("fact").sort_by(self._order("fact")).first()
            exposures = exposures.group_by("key", arm).agg(_TIME.min(), earliest)
        else:
            exposures = exposures.group_by("key", "fact").agg(_TIME.min())
        kept = [exposures]
        for goal, window in self.windows.items():
            conversions = given.filter(pl.col("fact") == CONVERSION + goal)
            if window is None:
                # With no deadline, the latest is after every exposure that any of them is after.
                kept.append(conversions.group_by("key", "fact").agg(_TIME.max()))
            else:
                # A window covers the end of one such stretch and the start of the next.
                stretches = conversions.group_by("key", "fact", stretch=_TIME // window)
                ends = stretches.agg(first=_TIME.min(), last=_TIME.max())
                kept.append(ends.rename({"first": "time"}))
                kept.append(ends.filter(pl.col("first") < pl.col("last")).rename({"last": "time"}))
        return pl.concat([part.select(facts.columns) for part in kept]).collect()

    def count(self, facts: pl.DataFrame) -> dict[str, pl.DataFrame]:
        """The counts of the users whose merged facts these are."""
        if facts.is_empty():
            return {}
        parts = pl.col("fact").str.splitn("\t", 4).struct
        exposures = facts.filter(_IS_EXPOSURE).select(
            "key", "time", "fact", experiment=parts[1], variant=parts[2]
        )
        counted, excluded = self._without_crossovers(exposures)
        by_goal = {
            goal: self._with_delays(counted, facts, goal, window)
            for goal, window in self.windows.items()
        }
        arms = [
            users.select(
                "time",
                key=pl.lit(goal) + pl.col("fact").str.slice(1),
                n=pl.lit(1, pl.Int64),
                total=pl.col("delay").is_not_null().cast(pl.Int64),
            )
            for goal, users in by_goal.items()
        ]
        tables = {
            ARMS: pl.concat(arms).rename({} if self.timed else {"time": "nth"}),
            VARIANTS: _rows_by(exposures, "experiment", "variant"),
            EXCLUDED: _rows_by(excluded, "experiment"),
        }
        if self.timed:
            tables[DAYS] = _rows_by(counted, "experiment", "variant", _TIME // (DAY * MICROSECONDS))
            tables[DELAYS] = pl.concat(
                _rows_by(
                    users.drop_nulls("delay"), "experiment", "variant", _DELAY_BUCKET
                ).with_columns(key=pl.lit(f"{goal}\t") + pl.col("key"))
                for goal, users in by_goal.items()
            )
        return tables

    def since(self, now: int) -> pl.Expr:
        """A user who was never exposed ages. One who was is kept, so as to count only once."""
        return pl.when(~_IS_EXPOSURE.any()).then(_TIME.max() if self.timed else now)

    def _without_crossovers(self, exposures: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The exposure that counts for each user and experiment, and one of each excluded."""
        user = ("key", "experiment")
        if exposures["key"].n_unique() == len(exposures):
            return exposures, exposures.clear()
        crossed = pl.len().over(user) > 1
        single, several = exposures.filter(~crossed), exposures.filter(crossed)
        first = several.sort(self._order("variant")).unique(user, keep="first")
        return (pl.concat([single, first]), first.clear()) if self.keeps_first else (single, first)

    def _with_delays(
        self, exposures: pl.DataFrame, facts: pl.DataFrame, goal: str, window: int | None
    ) -> pl.DataFrame:
        """Each exposure with its `delay` to the first conversion that counts, or null."""
        conversions = facts.lazy().filter(pl.col("fact") == CONVERSION + goal)
        conversions = conversions.select("key", converted="time")
        numbered = exposures.lazy().with_row_index("row")
        delay = pl.col("converted") - _TIME
        in_time = delay >= 0 if window is None else delay.is_between(0, window)
        delays = numbered.join(conversions, "key").filter(in_time if self.timed else True)
        firsts = delays.group_by("row").agg(delay=delay.min()).collect()
        unconverted = pl.repeat(None, len(exposures), dtype=pl.Int64, eager=True)
        return exposures.with_columns(delay=unconverted.scatter(firsts["row"], firsts["delay"]))

    def _order(self, tie_break: str) -> list[str]:
        return ["time", tie_break] if self.timed else [tie_break]


def _rows_by(rows: pl.DataFrame, *parts: str | pl.Expr) -> pl.DataFrame:
    """How many rows share each key that these parts make."""
    groups = rows.lazy().group_by(parts).agg(n=pl.len().cast(pl.Int64))
    key = pl.concat_str(pl.exclude("n"), separator="\t")
    return groups.select(key.alias("key"), "n", total=pl.lit(0, pl.Int64)).collect()
