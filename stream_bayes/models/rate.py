"""A rate: every event is a trial."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Annotated, ClassVar

import msgspec
import polars as pl

from stream_bayes.errors import ConfigError
from stream_bayes.events.conditions import Condition
from stream_bayes.events.events import Events
from stream_bayes.events.records import Fault
from stream_bayes.models.keys import group_key, group_of, key_faults, key_of
from stream_bayes.models.model import (
    PATTERN_EVENTS,
    Cap,
    Counts,
    FieldUse,
    Mistake,
    Model,
    Past,
    Tally,
    View,
    all_hold,
    conditions,
    fields_in,
    group_fields,
    misread_as_yes_or_no,
)
from stream_bayes.models.rate_rows import RateRow, floats, rate_curve, rate_rows, rate_warnings
from stream_bayes.report import Curve, Group, ModelReport, Table, figure
from stream_bayes.settings import (
    MICROSECONDS,
    Names,
    about,
    datetime_of,
    listed,
    parse_duration,
    setting_named,
)
from stream_bayes.stats.priors import (
    UNINFORMED_PRIOR,
    BetaPrior,
    DiscretePrior,
    groups_prior,
    parse_prior,
    settled,
)


class Window(msgspec.Struct):
    start: datetime
    end: datetime


class RateReport(ModelReport, kw_only=True):
    rows: Sequence[RateRow] = ()
    window: Annotated[
        Window | None, figure("The `start` and `end` of the times counted", metric=False)
    ] = None

    def tables(self) -> list[Table]:
        span = self.window and f"{self.window.start:%F %T} to {self.window.end:%F %T} UTC"
        return [Table(self.rows, RateRow.shown, title=span or "")]


@dataclass(frozen=True, kw_only=True)
class Rate(Model):
    """The share of events that succeed, by group."""

    _kind: ClassVar = "rate"
    _report_type: ClassVar = RateReport

    success: Names | None = field(
        default=None, metadata=about("Conditions that make a trial a success", shapes_counts=True)
    )
    by: Names | None = field(default=None, metadata=about("Fields to group by", shapes_counts=True))
    prior: str | None = field(
        default=None,
        metadata=about(
            "The prior. By default worth 2 trials, about the rate of all groups; 50% without `by`"
        ),
    )
    window: str | None = field(
        default=None, metadata=about("Report only this much of the recent past, 1m or more")
    )
    trials: str | None = field(
        default=None,
        metadata=about("For rows that are counts: the field of trials", shapes_counts=True),
    )
    successes: str | None = field(
        default=None,
        metadata=about(
            "With `trials`, in place of `success`: the field of successes", shapes_counts=True
        ),
    )
    max_groups: Annotated[int, msgspec.Meta(ge=1)] = field(
        default=100_000, metadata=about("The model stops rather than hold more groups")
    )

    def _check(self) -> None:
        super()._check()
        given = (bool(self.success), bool(self.trials), bool(self.successes))
        if given not in ((True, False, False), (False, True, True)):
            raise ConfigError(
                "success: give a condition or, for rows that are counts already, "
                "give trials and successes instead."
            )
        with setting_named("prior"):
            if self.prior is not None:
                parse_prior(self.prior)
        with setting_named("window"):
            if self.window is not None and parse_duration(self.window) < 60 * MICROSECONDS:
                raise ConfigError(f'"{self.window}" is too short. The shortest is 1m.')

    def _fields(self) -> list[FieldUse]:
        counted = {"trials": self.trials, "successes": self.successes}
        return [
            *super()._fields(),
            *fields_in(self._success, "success"),
            *group_fields(self.by),
            *(FieldUse(name, setting) for setting, name in counted.items() if name),
        ]

    def _conditions(self) -> dict[str, list[Condition]]:
        return super()._conditions() | {"success": self._success}

    def _needs_time(self) -> str | None:
        return "window" if self.window else super()._needs_time()

    def _has_window(self) -> bool:
        return self.window is not None

    def _faults(self, events: Events) -> Iterator[Fault]:
        for condition in self._success:
            yield from condition.faults(events)
        if self.trials and self.successes:
            yield from events.count_faults(self.trials) + events.count_faults(self.successes)
            over = events.count(self.successes) > events.count(self.trials)
            yield Fault(f"{self.successes} is over {self.trials}", over.fill_null(False).to_numpy())
        yield from key_faults(events, listed(self.by))

    def _tally(self, events: Events, past: Past) -> Tally:
        rows = pl.DataFrame([key_of(events, listed(self.by)), past.moments(events)])
        if self.trials and self.successes:
            rows = rows.with_columns(
                n=events.count(self.trials), total=events.count(self.successes)
            )
        else:
            rows = rows.with_columns(n=1, total=pl.Series(all_hold(self._success, events)))
        return Tally({"groups": rows})

    def _cap(self) -> Cap:
        fields = ", ".join(listed(self.by))
        return Cap(
            "groups", self.max_groups, f"groups of {fields}. Group by a field with fewer values"
        )

    def _report(self, counts: Counts, view: View) -> RateReport:
        totals, window = self._totals(counts, view)
        groups = [group_of(listed(self.by), key) for key in totals["key"]]
        rows = rate_rows(groups, totals["total"], totals["n"], self._prior(view, totals))
        return RateReport(rows=rows, window=window, warnings=rate_warnings(rows, listed(self.by)))

    def _history(self, counts: Counts, view: View, groups: Sequence[Group]) -> list[Curve]:
        totals, window = self._totals(counts, view)
        prior = self._prior(view, totals)
        keys = [group_key([group.get(name) for name in listed(self.by)]) for group in groups]
        buckets = counts.history("groups", keys)
        if window and "time" in buckets:
            start, end = (int(one.timestamp()) * MICROSECONDS for one in (window.start, window.end))
            buckets = buckets.filter(pl.col("time").is_between(start, end + MICROSECONDS - 1))
        return [
            Curve(group=group, columns=rate_curve(buckets.filter(key=key), prior))
            for group, key in zip(groups, keys, strict=True)
        ]

    def _totals(self, counts: Counts, view: View) -> tuple[pl.DataFrame, Window | None]:
        """A row for every group ever seen, even if the window holds nothing of it."""
        totals = counts.totals("groups")
        if totals.is_empty() and not self.by:
            totals = pl.DataFrame({"key": [""], "n": [0], "total": [0]})
        if self.window is None:
            return totals, None
        recent, start, end = counts.window("groups", view.end, parse_duration(self.window))
        totals = totals.select("key").join(recent, on="key", how="left", maintain_order="left")
        return totals.fill_null(0), Window(datetime_of(start), datetime_of(end))

    def _prior(self, view: View, totals: pl.DataFrame) -> BetaPrior | DiscretePrior:
        counts = floats(totals["total"]), floats(totals["n"])
        if given := view.prior or (self.prior and parse_prior(self.prior)):
            return settled(given, *counts)
        return groups_prior(*counts) if self.by else UNINFORMED_PRIOR

    def _mistakes(self, counts: Counts, events: int, rejects: Mapping[str, int]) -> list[Mistake]:
        if not rejects:
            return []
        totals = counts.totals("groups")
        never_fails = events > 0 and totals["n"].sum() == totals["total"].sum()
        mistakes = misread_as_yes_or_no(
            self._success, "success", rejects, 0 if never_fails else events
        )
        for one in self._success if never_fails else ():
            if (blanks := rejects.get(f"{one.field} is missing", 0)) >= PATTERN_EVENTS:
                known = f"not(missing({one.field}))"
                message = (
                    f'{blanks:,} events have no "{one.field}" and all others succeed, so 100% '
                    f'would mislead. If a blank is a failure, write "{known}" as the success. '
                    "If it is no trial, write that as `where`."
                )
                mistakes.append(Mistake("success", message, certain=True))
        return mistakes

    @cached_property
    def _success(self) -> list[Condition]:
        return conditions(self.success, "success")
