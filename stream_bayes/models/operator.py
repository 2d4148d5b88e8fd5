"""The seam between models and the engine. Every kind of model has one operator:

    extract(events)         -> facts           what these events say; no state
    fold(facts, state)      -> signed counts   after minus before, for the keys touched
    report(counts, options) -> figures

Counts live in named tables. A row has a text `key` and two whole numbers that only ever add:
`n`, how many, and `total`, the sum of whatever was measured. For a rate, these are the trials
and the successes.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol, runtime_checkable

import numpy as np
import polars as pl

from stream_bayes import limits
from stream_bayes.events.events import Events
from stream_bayes.events.records import Mask, Rejection
from stream_bayes.models.counts import Counts
from stream_bayes.models.fields import Mistake, all_hold, fields_in, unclear
from stream_bayes.models.person import IdFields
from stream_bayes.models.settings import Model, conditions
from stream_bayes.report import Curve, Group, ModelReport
from stream_bayes.selection import ALL_ROWS, RowSelection
from stream_bayes.settings import fingerprint
from stream_bayes.stats.priors import Prior


class Replica(Protocol):
    """A model's counts in memory, for one that needs them to learn or to predict."""

    def adding(self, table: str, rows: pl.DataFrame) -> Callable[[], None]:
        """Prepare to add signed counts, a row per key, and return the step that adds them.

        Predictions wait for that step, so slow work belongs before it. Only steps for other
        tables may run in between.
        """


@dataclass(frozen=True)
class BatchContext:
    """What an operator may know of the stream and the store while it handles a batch."""

    seen: int
    """Events that the model has counted."""
    now: int
    """The clock, in microseconds, for ageing events that have no time of their own."""
    newest: int
    """The time from which buckets are aged."""
    source: str
    source_key: str
    """What the store calls the source, which stays when it is renamed."""
    partition: str
    timed: bool
    get_for_update: Callable[[pl.Series], pl.DataFrame]
    """The stored state of some keys; see `keyed`. Call it at most once a batch."""
    replica: Any = None
    """The model's replica, up to date. Read it only: the batch may yet be rolled back."""
    facts: Any = None
    """An experiment's `FactStore`."""
    generations: Any = None
    """An experiment's `Generations`."""
    is_label_inbox: bool = False
    """Whether the events were posted to a classifier's own routes."""

    def moments(self, events: Events) -> pl.Series:
        """Where each event falls in history: its `time`, or else that it is the `nth`."""
        if events.times is not None:
            return events.times.alias("time")
        return pl.Series("nth", np.arange(self.seen + 1, self.seen + 1 + len(events)))


@dataclass(frozen=True)
class Delta:
    """What a batch changes."""

    counts: Mapping[str, pl.DataFrame]
    """By table: `key`, `n` and `total`, signed, with keys free to repeat. A further column,
    `time` (microseconds) or `nth` (from 1), keeps the table's history too. So do `start` and
    `width`, for an operator that chooses its own time buckets."""
    states: pl.DataFrame | None = None
    """The per-key state that changed; see `keyed`."""
    refused: Sequence[Rejection] = ()
    """Events rejected because of the stored state, such as one class too many."""
    logged: tuple[int, bytes] | None = None
    """A classifier's block for its event log, after the time of its newest event."""
    predicted: Sequence[Any] = ()
    """A classifier's `Predicted`, for each unlabelled event."""


@dataclass(frozen=True)
class ReportOptions:
    """What a report depends on beside the counts."""

    name: str
    end: int
    """Where a window ends, in microseconds: `as_of`, now, or the newest event."""
    watermarks: Mapping[str, int | None]
    """By source, the time up to which its events are complete. Empty without event times."""
    prior: Prior | None = None
    """A prior to try in place of the model's own."""
    replica: Any = None
    generations: Any = None
    """An experiment's `Generations`."""
    recounting: bool = False
    """Whether its counts follow other settings than this process has."""
    past: Any = None
    """A rate's `Past`, kept from one report to the next."""
    rows: RowSelection = ALL_ROWS
    """The rows that will be asked for. An experiment model computes no others."""


class GroupLimit(NamedTuple):
    """The most keys that a table may hold. The model stops at the batch that would pass it."""

    table: str
    most: int
    advice: str
    """Follows "more than 100 " in the error: what the keys are, and how to have fewer."""


class Operator(ABC):
    """A model's behaviour, built once from its settings. It does no I/O."""

    kind: ClassVar[str]
    report_type: ClassVar[type[ModelReport]]

    def __init__(self, settings: Model) -> None:
        self.lateness = settings.lateness
        self.where = conditions(settings.where, "where")
        self.conditions = {"where": self.where}
        """By setting, so that `check` can say how many events meet each."""
        self.fields = fields_in(self.where, "where")
        """The fields to decode."""
        self.fingerprint = fingerprint(settings)
        """The settings that must not change while the counts are kept."""
        self.needs_time = None if settings.as_of is None else "as_of"
        """A setting that is in use and needs event times."""
        self.max_series = limits.SERIES
        self.keeps_event_ids = False
        """Whether it keeps something of each event under the event's id."""

    @staticmethod
    def id_fields(fingerprint: Mapping[str, Any]) -> IdFields:
        """The fields by which it tells people apart."""
        return {}

    def select(self, events: Events, source: str) -> Mask:
        """The events that are meant for this model, or may be."""
        selected = all_hold(self.where, events)
        for _, mask in unclear(self.where, events):
            selected |= mask
        return selected

    @abstractmethod
    def validate(self, events: Events, source: str) -> Iterable[Rejection]:
        """Why selected events must be rejected. An event gets the first reason that fits it."""

    @abstractmethod
    def extract(self, events: Events, context: BatchContext) -> pl.DataFrame:
        """The facts in events that are selected, valid and no duplicates. There is at least one."""

    @abstractmethod
    def fold(self, facts: pl.DataFrame, context: BatchContext) -> Delta: ...

    @abstractmethod
    def report(self, counts: Counts, options: ReportOptions) -> ModelReport: ...

    @abstractmethod
    def history(
        self, counts: Counts, options: ReportOptions, groups: Sequence[Group]
    ) -> list[Curve]:
        """The figures of these report rows over time."""


@runtime_checkable
class Diagnosing(Protocol):
    def mistakes(
        self, counts: Counts, options: ReportOptions, events: int, rejects: Mapping[str, int]
    ) -> list[Mistake]:
        """What the counts and the rejects suggest was mistyped. It fails a read to the end."""


@runtime_checkable
class Windowed(Protocol):
    moves_with_time: bool
    """Whether the report changes with time though the counts stand still."""


@runtime_checkable
class Limited(Protocol):
    group_limit: GroupLimit


@runtime_checkable
class Replicated(Protocol):
    takes_turns: bool
    """Whether the order of events matters, so that workers must learn one after another."""

    def new_replica(self) -> Replica: ...

    def outdated(self, counts: Counts) -> Mapping[str, pl.DataFrame]:
        """Rows of `counts.totals` that nothing will read again, to be taken out."""


@runtime_checkable
class Expiring(Protocol):
    state_lifetime: str | None
    """How long per-key state that has not been joined is kept. None for good."""

    def expired(self, facts: pl.DataFrame) -> Mapping[str, pl.DataFrame]:
        """The counts to add when these facts are dropped."""


def state_lifetime(operator: Operator) -> str | None:
    return operator.state_lifetime if isinstance(operator, Expiring) else None
