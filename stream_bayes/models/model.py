"""What every model is: `_tally` turns events into counts, and `_report` counts into figures.

A model's public face is its settings. Its methods are for this package, hence the underscores.

Counts live in named tables. A row has a text `key` and two whole numbers that only ever add:
`n`, how many, and `total`, the sum of whatever was measured. For a rate, these are the trials
and the successes.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
import polars as pl

from stream_bayes.errors import ConfigError
from stream_bayes.events.conditions import Condition, parse_condition
from stream_bayes.events.events import Events
from stream_bayes.events.paths import check_field
from stream_bayes.events.records import Fault, Mask
from stream_bayes.report import Curve, Group, ModelReport
from stream_bayes.settings import (
    Names,
    Settings,
    about,
    listed,
    parse_duration,
    setting_named,
    shaping,
)
from stream_bayes.stats.priors import Prior

PATTERN_EVENTS = 5
"""Fewer rejects than this may be accidents."""


class FieldUse(NamedTuple):
    field: str
    setting: str
    required: bool = True
    """Whether a source that never has this field must be a mistake."""


class Mistake(NamedTuple):
    """A setting that the events don't bear out."""

    setting: str
    message: str
    certain: bool
    """Whether it can't be explained by a rare event that is yet to come."""


class Mirror(Protocol):
    """A model's counts in memory, for one that needs them to tally or to predict."""

    def adding(self, table: str, rows: pl.DataFrame) -> Callable[[], None]:
        """Gives the step that adds signed counts: `key`, `n` and `total`, a row per key.

        Predictions wait for that step, so all that can be worked out without a change comes
        before it. Only steps for other tables may run in between.
        """


@dataclass(frozen=True)
class Past:
    """What came before a batch."""

    seen: int
    """Events that the model has counted."""
    now: int
    """The clock, in microseconds, for ageing events that have no time of their own."""
    source: str
    recall: Callable[[pl.Series], pl.DataFrame]
    """The stored state of some keys; see `keyed`. Call it at most once a batch."""
    mirror: Any = None
    """What `_mirror` made, up to date. Read it only: a tally may yet be dropped."""

    def moments(self, events: Events) -> pl.Series:
        """Where each event falls in history: its `time`, or else that it is the `nth`."""
        if events.times is not None:
            return events.times.alias("time")
        return pl.Series("nth", np.arange(self.seen + 1, self.seen + 1 + len(events)))


@dataclass(frozen=True)
class Tally:
    """What a batch changes."""

    counts: Mapping[str, pl.DataFrame]
    """By table: `key`, `n` and `total`, signed, with keys free to repeat. A further column,
    `time` (microseconds) or `nth` (from 1), keeps the table's history too."""
    states: pl.DataFrame | None = None
    """The per-key state that changed, from `keyed.advance`."""
    refused: Sequence[Fault] = ()
    """Events left out for a reason that only the past could show."""


class Counts(Protocol):
    """One snapshot of a model's counts. Frames come sorted, and without rows of zeros."""

    def totals(self, table: str) -> pl.DataFrame:
        """`key`, `n` and `total`, over all time."""

    def window(self, table: str, end: int, length: int) -> tuple[pl.DataFrame, int, int]:
        """The same for the whole buckets within `length` before `end`, and their true ends."""

    def after(self, table: str, time: int) -> pl.DataFrame:
        """The same for the buckets that reach past a time."""

    def history(self, table: str, keys: Sequence[str]) -> pl.DataFrame:
        """`key`, `time` (a bucket's end) or `nth` (its start), and the bucket's `n` and `total`."""


@dataclass(frozen=True)
class View:
    """How someone is looking at the counts."""

    name: str
    end: int
    """Where a window ends, in microseconds: `as_of`, now, or the newest event."""
    watermarks: Mapping[str, int | None]
    """By source, the time up to which its events are complete. Empty without event times."""
    prior: Prior | None = None
    """A prior to try in place of the model's own."""
    mirror: Any = None


class Cap(NamedTuple):
    """The most keys that a table may hold. The model stops at the batch that would pass it."""

    table: str
    most: int
    advice: str
    """Follows "more than 100 " in the error: what the keys are, and how to have fewer."""


@dataclass(frozen=True, kw_only=True)
class Model(Settings):
    _kind: ClassVar[str]
    _report_type: ClassVar[type[ModelReport]]

    where: Names | None = field(
        default=None, metadata=about("Conditions that an event must meet", shapes_counts=True)
    )
    lateness: str | None = field(
        default=None,
        metadata=about(
            "Forget ids and unjoined events this long behind the newest event. By default they "
            "stay for good, but a classifier's waiting text only for 30 days"
        ),
    )
    as_of: Any = field(
        default=None, metadata=about("A time up to which the events are complete, so windows close")
    )

    def _check(self) -> None:
        for use in self._fields():
            with setting_named(use.setting):
                check_field(use.field)
        with setting_named("lateness"):
            if self.lateness is not None:
                parse_duration(self.lateness)

    def _fields(self) -> list[FieldUse]:
        """The fields to decode."""
        return fields_in(self._where, "where")

    def _conditions(self) -> dict[str, list[Condition]]:
        """The conditions by setting, so that `check` can say how many events meet each."""
        return {"where": self._where}

    def _shaping(self) -> dict[str, Any]:
        """The settings that must not change while the counts are kept."""
        return shaping(self)

    def _needs_time(self) -> str | None:
        """The setting that makes no sense without event times, if one is set."""
        return None if self.as_of is None else "as_of"

    def _has_window(self) -> bool:
        """Whether its report changes with the time of looking, though the counts stand still."""
        return False

    def _state_lifetime(self) -> str | None:
        """How long unjoined per-key state is kept. None for good, or if there is no such state."""
        return None

    def _wanted(self, events: Events) -> Mask:
        """The events that are meant for this model, or may be."""
        wanted = all_hold(self._where, events)
        for _, mask in unclear(self._where, events):
            wanted |= mask
        return wanted

    def _faults(self, events: Events) -> Iterable[Fault]:
        """Why wanted events must be rejected. An event gets the first reason that fits it."""
        raise NotImplementedError

    def _tally(self, events: Events, past: Past) -> Tally:
        """Count events that are wanted, sound and no repeats. There is at least one."""
        raise NotImplementedError

    def _report(self, counts: Counts, view: View) -> ModelReport:
        raise NotImplementedError

    def _mistakes(self, counts: Counts, events: int, rejects: Mapping[str, int]) -> list[Mistake]:
        """What the counts and the rejects suggest was mistyped. It fails a read to the end."""
        return []

    def _history(self, counts: Counts, view: View, groups: Sequence[Group]) -> list[Curve]:
        """How the figures of these report rows came to be."""
        return []

    def _cap(self) -> Cap | None:
        return None

    def _mirror(self) -> Mirror | None:
        """An empty mirror, if this kind needs one."""
        return None

    def _forgotten(self, facts: pl.DataFrame) -> Mapping[str, pl.DataFrame]:
        """The counts to add when these keys' facts pass `lateness` and are dropped."""
        return {}

    def _outdated(self, counts: Counts) -> Mapping[str, pl.DataFrame]:
        """Rows of `counts.totals` that no report will read again, to be taken out."""
        return {}

    @cached_property
    def _where(self) -> list[Condition]:
        return conditions(self.where, "where")


def conditions(texts: Names | None, setting: str) -> list[Condition]:
    with setting_named(setting):
        return [parse_condition(text) for text in listed(texts)]


def group_fields(by: Names | None) -> list[FieldUse]:
    if len(set(listed(by))) < len(listed(by)):
        raise ConfigError("by: it names one field twice.")
    return [FieldUse(name, "by") for name in listed(by)]


def fields_in(parsed: Sequence[Condition], setting: str, required: bool = True) -> list[FieldUse]:
    return [FieldUse(one.field, setting, required and one.needs_field) for one in parsed]


def all_hold(parsed: Sequence[Condition], events: Events) -> Mask:
    holds = np.ones(len(events), dtype=np.bool_)
    for condition in parsed:
        holds &= condition.holds(events)
    return holds


def unclear(parsed: Sequence[Condition], events: Events) -> list[Fault]:
    """The events that might meet every condition, if only their values could be read."""
    faults = [fault for condition in parsed for fault in condition.unread(events)]
    for condition in parsed if faults else ():
        unread = (fault.mask for fault in condition.unread(events))
        may_hold = np.logical_or.reduce([condition.holds(events), *unread])
        faults = [Fault(reason, mask & may_hold) for reason, mask in faults]
    return faults


def misread_as_yes_or_no(
    parsed: Sequence[Condition], setting: str, rejects: Mapping[str, int], tolerated: int
) -> list[Mistake]:
    """The fields that were taken for yes or no, and too often hold something else."""
    return [
        Mistake(
            setting,
            f'{others:,} values of "{one.field}" are neither yes nor no, so a rate of the rest '
            f'would mislead. Write a condition, such as "{one.field}>=4" or "{one.field}=VALUE".',
            certain=True,
        )
        for one in parsed
        if (others := rejects.get(f"{one.field} is not yes or no", 0)) > tolerated
        and others >= PATTERN_EVENTS
    ]
