"""What a rate reports beside its rows: summaries over all groups, and the fitted priors."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Annotated, ClassVar, Literal

import msgspec

from stream_bayes.models.rate_rows import RateRow
from stream_bayes.report import (
    Columns,
    Group,
    ModelReport,
    Part,
    Row,
    Table,
    figure,
    group_name,
    label,
)

ALL_GROUPS = "(all)"
_KINDS = "`low`, `high`, `volume` or `silent`"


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
    `high`, `prior_weight`, `usual`, `usual_low`, `usual_high`, `usual_trials` and `alarm`."""

    shown: ClassVar[Columns] = (
        "trials",
        "mle",
        "map",
        "usual",
        ("usual_low", "usual_high"),
        "alarm",
    )

    usual: Annotated[
        float | None, figure("The rate that is usual at this time; null before 20 windows", "rate")
    ]
    usual_low: Annotated[
        float | None, _band("The lowest MLE that raises no alarm, at this many trials", "low")
    ]
    usual_high: Annotated[float | None, _band("The highest such MLE", "high")]
    usual_trials: Annotated[int | None, figure("The trials that are usual at this time", "count")]
    alarm: Annotated[
        Literal["low", "high", "volume", "silent"] | None, figure(f"{_KINDS}; or null", "word")
    ]
    recovering: Annotated[
        bool, figure("Whether it is back to normal, and its alarm waits to end", metric=False)
    ]
    alarm_since: Annotated[
        datetime | None,
        figure(
            "The start of the window that raised it", "word", metric="alarm_since_timestamp_seconds"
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


_End = Annotated[
    datetime | None,
    figure("The start of the first normal window; null while it is on", "word", metric=False),
]
_EndedAs = Annotated[
    Literal["ok", "new_normal", "superseded"] | None,
    figure(
        "`ok`, `new_normal`, or `superseded` by a drop in trials; null if on", "word", metric=False
    ),
]


class Alarm(Row, kw_only=True):
    alarm: Annotated[str, figure(_KINDS, "word", metric=False)]
    start: Annotated[
        datetime, figure("The start of the window that raised it", "word", metric=False)
    ]
    end: _End
    ended_as: _EndedAs


class Incident(Row, kw_only=True):
    """Its `group` has only the fields that name its slice. Metrics have those that page."""

    alarm: Annotated[str, figure(_KINDS, "word", metric="incident")]
    start: Annotated[
        datetime,
        figure("That of its first alarm", "word", metric="incident_start_timestamp_seconds"),
    ]
    end: _End
    ended_as: _EndedAs
    groups: Annotated[int, figure("The groups in its slice", "count", metric="incident_groups")] = 0
    lost: Annotated[int, figure("Successes under the usual", "count", metric="incident_lost")] = 0
    mle: Annotated[
        float | None, figure("Its rate now, or else while it lasted", "rate", metric=False)
    ] = None
    usual: Annotated[float | None, figure("The usual rate then", "rate", metric=False)] = None
    trials: Annotated[int, figure("Its trials then", "count", metric=False)] = 0
    usual_trials: Annotated[int, figure("The usual trials then", "count", metric=False)] = 0
    recovering: Annotated[
        bool, figure("Whether it is back to normal, and waits to end", metric=False)
    ] = False
    pages: Annotated[bool, figure("False for good news, by `better`", metric=False)] = True

    @property
    def size(self) -> int:
        """Wherever only some fit, the newest do."""
        return int(self.start.timestamp()) + (self.end is None) * 2**53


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
        Sequence[Alarm], figure("The groups' past and present alarms, oldest first", metric=False)
    ] = ()
    incidents: Sequence[Incident] = ()

    def tables(self) -> list[Table]:
        title = "Incidents, in UTC" if self.incidents else "No incidents"
        fields = dict.fromkeys(
            field for one in (*self.rows[:1], *self.incidents) for field in one.group
        )
        incidents = [
            msgspec.structs.replace(one, group=dict.fromkeys(fields, ALL_GROUPS) | one.group)
            for one in self.incidents
        ]
        columns = "alarm", "start", "end", "groups", "lost"
        ended = [one for one in incidents if one.ended_as == "new_normal"]
        notes = [f"{group_name(one.group)} lasted a week, and is the new normal." for one in ended]
        return [self.ranking(), Table(incidents, columns, title=title, notes=notes)]
