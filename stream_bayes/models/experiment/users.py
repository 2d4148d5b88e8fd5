"""What is remembered of a user, and how that becomes counts.

A user has two sorts of fact. An exposure is `e`, the experiment, the variant and the segment,
with the earliest time for each experiment and variant. A conversion is `g` and the goal.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

ARMS, VARIANTS, EXCLUDED = "arms", "variants", "excluded"
EXPOSURE, CONVERSION = "e\t", "g\t"

_IS_EXPOSURE = pl.col("fact").str.starts_with(EXPOSURE)
_TIME = pl.col("time")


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
        arms = [self._converted(counted, facts, *goal) for goal in self.windows.items()]
        return {
            ARMS: pl.concat(arms).rename({} if self.timed else {"time": "nth"}),
            VARIANTS: _ones(exposures, pl.concat_str("experiment", "variant", separator="\t")),
            EXCLUDED: _ones(excluded, pl.col("experiment")),
        }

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

    def _converted(
        self, exposures: pl.DataFrame, facts: pl.DataFrame, goal: str, window: int | None
    ) -> pl.DataFrame:
        conversions = facts.lazy().filter(pl.col("fact") == CONVERSION + goal)
        delay = pl.col("converted") - _TIME
        in_time = delay >= 0 if window is None else delay.is_between(0, window)
        hit = in_time.fill_null(False) if self.timed else pl.col("converted").is_not_null()
        rows = exposures.lazy().join(conversions.select("key", converted="time"), "key", how="left")
        rows = rows.select("key", "fact", "time", total=hit)
        if window is not None:
            rows = rows.group_by("key", "fact", "time").agg(pl.col("total").any())
        return rows.select(
            "time",
            key=pl.lit(goal) + pl.col("fact").str.slice(1),
            n=pl.lit(1, pl.Int64),
            total=pl.col("total").cast(pl.Int64),
        ).collect()

    def _order(self, tie_break: str) -> list[str]:
        return ["time", tie_break] if self.timed else [tie_break]


def _ones(rows: pl.DataFrame, key: pl.Expr) -> pl.DataFrame:
    return rows.group_by(key=key).agg(n=pl.len().cast(pl.Int64), total=pl.lit(0, pl.Int64))
