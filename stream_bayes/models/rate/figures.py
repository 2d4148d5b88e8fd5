"""What a rate reports beside its rows: summaries over all groups, and the fitted priors."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Annotated, ClassVar, Literal

import msgspec

from stream_bayes.models.rate_rows import RateRow
from stream_bayes.report import Columns, Group, ModelReport, Part, Row, Table, figure, label

ALL_GROUPS = "(all)"


class Window(msgspec.Struct):
    start: datetime
    end: datetime


class DrawnRow(RateRow, kw_only=True):
    draw: Annotated[float | None, figure("The rate drawn from its posterior", "rate", metric=False)]


class StepRow(RateRow, kw_only=True):
    shown: ClassVar[Columns] = ("start", *RateRow.shown)

    start: Annotated[
        datetime, figure("With `step`: the start of the row's period", "word", metric=False)
    ]
    end: Annotated[datetime, figure("Its end, which it doesn't include", "word", metric=False)]


def _band(meaning: str, bound: str) -> msgspec.Meta:
    return figure(meaning, "rate", heading="usual band", metric="usual_band", bound=bound)


class AlarmRow(RateRow, kw_only=True):
    """Its history has a point for each whole window with trials or in alarm. The columns are
    `time` (the window's last microsecond), `trials`, `successes`, `mle`, `map`, `mean`, `low`,
    `high`, `prior_weight`, `usual`, `usual_low`, `usual_high` and `alarm`, all of that window."""

    shown: ClassVar[Columns] = (
        "trials",
        "mle",
        "map",
        "usual",
        ("usual_low", "usual_high"),
        "alarm",
    )

    usual: Annotated[
        float | None, figure("The mean of the prior `past`; null before 20 windows", "rate")
    ]
    usual_low: Annotated[
        float | None, _band("The lowest MLE that raises no alarm, at this many trials", "low")
    ]
    usual_high: Annotated[float | None, _band("The highest such MLE", "high")]
    alarm: Annotated[
        Literal["low", "high", "silent"] | None, figure("`low`, `high`, `silent` or null", "word")
    ]
    alarm_since: Annotated[
        datetime | None,
        figure(
            "The start of the alarm's first window", "word", metric="alarm_since_timestamp_seconds"
        ),
    ]

    @property
    def flag(self) -> str | None:
        return self.alarm and self.alarm.upper()

    @property
    def size(self) -> int:
        """Wherever only some rows fit, those in alarm do."""
        return super().size + (self.alarm is not None) * 2**53


_Waiting = Annotated[int, figure("With `within`: units that don't count yet", "count")]


class WaitingRow(RateRow, kw_only=True):
    shown: ClassVar[Columns] = (*RateRow.shown, "waiting")

    waiting: _Waiting


class WaitingAlarmRow(AlarmRow, kw_only=True):
    waiting: _Waiting


class Alarm(Row, kw_only=True):
    alarm: Annotated[str, figure("`low`, `high` or `silent`", "word", metric=False)]
    start: Annotated[datetime, figure("The start of its first window", "word", metric=False)]
    end: Annotated[
        datetime | None,
        figure("The end of its last window; null while it is on", "word", metric=False),
    ]

    @property
    def size(self) -> int:
        return int(self.start.timestamp())


class FittedPrior(Part, kw_only=True):
    name: Annotated[str, label(f"The pool's values, or `{ALL_GROUPS}`", "pool")]
    pool: Annotated[
        Group, figure("Its values of `pool_by`; empty for the prior fitted to all", metric=False)
    ]
    mean: Annotated[float, figure("A fitted prior's rate", "rate", metric="fitted_prior_mean")]
    strength: Annotated[
        float, figure("The trials that a fitted prior is worth", metric="fitted_prior_strength")
    ]
    groups: Annotated[
        int, figure("The groups that it was fitted to", "count", metric="fitted_prior_groups")
    ]

    @property
    def size(self) -> int:
        return self.groups


def _weight(meaning: str, statistic: str) -> msgspec.Meta:
    return figure(meaning, "weight", metric="groups_prior_weight", statistic=statistic)


class RateReport(ModelReport, kw_only=True):
    rows: Sequence[RateRow] = ()
    window: Annotated[
        Window | None, figure("The `start` and `end` of the times counted", metric=False)
    ] = None
    half_life: Annotated[
        str | None, figure("The age at which a trial counts half", metric=False)
    ] = None
    groups: Annotated[int, figure("Groups, whether or not their rows are given", "count")] = 0
    prior_weight_mean: Annotated[
        float | None, _weight("The prior's weight over all groups: its mean", "mean")
    ] = None
    prior_weight_p10: Annotated[float | None, _weight("Its 10th percentile", "p10")] = None
    prior_weight_median: Annotated[float | None, _weight("Its median", "median")] = None
    prior_weight_p90: Annotated[float | None, _weight("Its 90th percentile", "p90")] = None
    faded_share: Annotated[
        float | None, figure("Share of all groups whose prior's weight is 5% or less", "rate")
    ] = None
    priors: Sequence[FittedPrior] = ()

    def tables(self) -> list[Table]:
        priors = Table(self.priors, ("name", "mean", "strength", "groups"), title="Fitted priors")
        return [self.ranking(), priors] if self.priors else [self.ranking()]

    def ranking(self) -> Table:
        titles = [
            f"{span.start:%F %T} to {span.end:%F %T} UTC" if (span := self.window) else None,
            self.half_life and f"Trials count half after {self.half_life}",
        ]
        return replace(super().ranking(), title=". ".join(filter(None, titles)))


class AlarmReport(RateReport, kw_only=True):
    """A rate's report under `prior = "past"`."""

    rows: Sequence[AlarmRow] = ()
    groups_in_alarm: Annotated[int, figure("Groups whose `alarm` is on", "count")] = 0
    stale_after: Annotated[
        datetime | None,
        figure(
            "From then on, these alarms are too old to page anyone",
            metric="stale_after_timestamp_seconds",
        ),
    ] = None
    alarms: Annotated[
        Sequence[Alarm], figure("Past and present alarms, oldest first", metric=False)
    ] = ()

    def tables(self) -> list[Table]:
        title = "Alarms, in UTC" if self.alarms else "No alarms"
        return [self.ranking(), Table(self.alarms, ("alarm", "start", "end"), title=title)]
