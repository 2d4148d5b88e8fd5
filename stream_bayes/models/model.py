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


class FieldUse(NamedTuple):
    field: str
    setting: str
    required: bool = True
    """Whether a source that never has this field must be a mistake."""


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

    def between(self, table: str, start: int, end: int) -> pl.DataFrame:
        """The same, for times from `start`, a bucket's edge, through `end`."""

    def history(self, table: str, keys: Sequence[str]) -> pl.DataFrame:
        """`key`, `time` or `nth` (where the bucket starts), and the bucket's `n` and `total`."""


@dataclass(frozen=True)
class View:
    """How someone is looking at the counts."""

    name: str
    end: int
    """Where a window ends, in microseconds: now, or the newest event."""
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
    lateness: str = field(
        default="30d",
        metadata=about("How long ids and unjoined events are kept, back from the newest event"),
    )

    def _check(self) -> None:
        for use in self._fields():
            with setting_named(use.setting):
                check_field(use.field)
        with setting_named("lateness"):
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
        return None

    def _has_window(self) -> bool:
        """Whether its report changes with the time of looking, though the counts stand still."""
        return False

    def _has_state(self) -> bool:
        """Whether it keeps per-key state, so that `lateness` matters even without ids."""
        return False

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

    def _mistakes(self, counts: Counts) -> dict[str, str]:
        """By setting, what the counts suggest was mistyped. It fails a read to the end."""
        return {}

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
    return [FieldUse(condition.field, setting, required) for condition in parsed]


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
