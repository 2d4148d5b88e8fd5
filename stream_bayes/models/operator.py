"""What a kind of model does without a store: the fields it reads, what it rejects and counts."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, ClassVar, NamedTuple

import numpy as np
import polars as pl

from stream_bayes import limits
from stream_bayes.events.conditions import Condition
from stream_bayes.events.events import Events
from stream_bayes.events.records import Mask, Rejection
from stream_bayes.models.settings import Model, conditions
from stream_bayes.report import Group, ModelReport, StateType, group_phrases
from stream_bayes.settings import Names, fingerprint, listed
from stream_bayes.stats.priors import Prior
from stream_bayes.store.snapshot import Counts

PATTERN_EVENTS = 5
"""So many rejects for one reason suggest a wrong setting, and not a few bad events."""
OK = "ok"
"""The state of everything until another has been announced."""
WITHDRAWN = "withdrawn"
"""What a decision has in place of OK."""


class FieldUse(NamedTuple):
    field: str
    setting: str
    required: bool = True
    """Whether a source that never has this field must be a mistake."""


class Mistake(NamedTuple):
    """A setting that seems wrong, given the events."""

    setting: str
    message: str
    certain: bool
    """Whether it can't be explained by a rare event that is yet to come."""


def fields_named(**by_setting: Names | None) -> list[FieldUse]:
    return [FieldUse(name, key) for key, names in by_setting.items() for name in listed(names)]


def fields_in(parsed: Sequence[Condition], setting: str, required: bool = True) -> list[FieldUse]:
    return [FieldUse(one.field, setting, required and one.needs_field) for one in parsed]


def all_hold(parsed: Sequence[Condition], events: Events) -> Mask:
    holds = np.ones(len(events), dtype=np.bool_)
    for condition in parsed:
        holds &= condition.holds(events)
    return holds


def unclear(parsed: Sequence[Condition], events: Events) -> list[Rejection]:
    """The events that might meet every condition, if only their values could be read."""
    rejections = [rejection for condition in parsed for rejection in condition.unread(events)]
    for condition in parsed if rejections else ():
        unread = (rejection.mask for rejection in condition.unread(events))
        may_hold = np.logical_or.reduce([condition.holds(events), *unread])
        rejections = [Rejection(reason, mask & may_hold) for reason, mask in rejections]
    return rejections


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


class State(NamedTuple):
    """What holds now for one type and group. Give none, and the last one announced stands."""

    type: StateType
    group: Group
    state: str
    text: str
    """A sentence that says it all, the model's name included."""
    figures: object = None
    """A row, or another part of the report. If that is costly, a function that gives it."""
    about: tuple[str | None, ...] = ()
    """What tells it from the others of its type and group, such as which decision it is."""
    hold: float = 0
    """Seconds for which no worker must have seen trouble, before OK is announced. Give the same
    with the trouble and with OK."""
    stale: datetime | None = None
    """From then on, it is too old for a following worker to announce."""


def subject_of(model: str, group: Group) -> str:
    """For the start of a sentence: `payments, provider acme`."""
    return ", ".join([model, *group_phrases(group)])


@dataclass(frozen=True)
class BatchContext:
    """What an operator may know of the stream while it handles a batch."""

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
    """The first one's, where batches come together."""
    timed: bool
    is_live: bool
    """Whether the source is followed and caught up, so that its events come as they arrive."""
    is_label_inbox: bool
    """Whether the events were posted to the model's own `learn` route."""
    erased_among: Callable[[pl.Series], list[str]]
    """Those of some people's ids that were erased. Their own events never get this far."""

    def moments(self, events: Events) -> pl.Series:
        """Where each event falls in history: its `time`, or else that it is the `nth`."""
        if events.times is not None:
            return events.times.alias("time")
        return pl.Series("nth", np.arange(self.seen + 1, self.seen + 1 + len(events)))


@dataclass(frozen=True)
class ReportOptions:
    """What every report depends on beside the counts."""

    name: str
    end: int
    """Where a window ends, in microseconds: `as_of`, now, or the newest event."""
    watermarks: Mapping[str, int | None]
    """By source, the time up to which its events are complete. Empty without event times."""
    prior: Prior | None
    """A prior to try in place of the model's own."""


class GroupLimit(NamedTuple):
    """The most keys that a table may hold. The model stops at the batch that would pass it."""

    table: str
    most: int
    advice: str
    """Follows "more than 100 " in the error: what the keys are, and how to have fewer."""
    setting: str = "max_groups"


class Wiring(NamedTuple):
    """How a config connects a model."""

    name: str
    sources: Sequence[str]
    timed: bool
    parse_time: Callable[[Any], int]
    publishes_predictions: bool


class Operator:
    """A model's behaviour, built once from its settings. It does no I/O."""

    kind: ClassVar[str]
    report_type: ClassVar[type[ModelReport]]
    predicts: ClassVar[bool] = False
    """If so, it has an inbox for the labels that are posted to it, and trusts no write key."""
    inbox_fields: ClassVar[Sequence[str]] = ()
    """The further fields to decode there."""

    def __init__(self, settings: Model) -> None:
        self.lateness = self.retention = settings.lateness
        """`retention` is how long it keeps anything of an event, but its counts. None for good."""
        self.state_lifetime: str | None = None
        """How long an event waits for another that it may be joined with. None for good."""
        self.where = conditions(settings.where, "where")
        self.conditions = {"where": self.where}
        """By setting, so that `check` can say how many events meet each."""
        self.fields = fields_in(self.where, "where")
        """The fields to decode."""
        self.fingerprint = fingerprint(settings)
        """The settings that must not change while the counts are kept."""
        self.assignment = ""
        """Workers share out a topic's partitions only if they agree on this."""
        self.needs_time = None if settings.as_of is None else "as_of"
        """A setting that is in use and needs event times."""
        self.moves_with_time = False
        """Whether the report changes with time though the counts stand still."""
        self.needs_partition = False
        """Whether it tells events apart by their offsets, so that each batch must come alone."""
        self.keeps_event_ids = False
        """Whether it keeps something of each event under the event's id."""
        self.group_limit: GroupLimit | None = None
        self.value_limit: GroupLimit | None = None
        self.max_series = limits.SERIES

    def connect(self, wiring: Wiring) -> None:
        """Raise ConfigError for settings that make no sense with these sources."""

    def prepared(self, events: Events) -> Events:
        """A batch as this model sees it, row for row."""
        return events

    def contents(self, events: Events) -> pl.Series | int:
        """16 bits for what each valid event counts as, to keep with its id. 0 says nothing."""
        return 0

    def challenged_by(self, other: "Operator") -> None:
        """Another model of the config learns from what is posted to this one."""

    def select(self, events: Events, source: str) -> Mask:
        """The events that are meant for this model, or may be."""
        selected = all_hold(self.where, events)
        for _, mask in unclear(self.where, events):
            selected |= mask
        return selected

    def validate(self, events: Events, source: str) -> Iterable[Rejection]:
        """Why selected events must be rejected. An event gets the first reason that fits it."""
        return ()

    def count(self, events: Events, context: BatchContext) -> Mapping[str, pl.DataFrame]:
        """By table, what valid events add; see `StoredCounts.apply`. There is at least one.

        A kind whose counts depend on stored state has a `Writer` of its own instead.
        """
        return {}

    def fine_buckets(self, counts: Counts) -> tuple[int, int] | None:
        """A second, and a width that buckets from then on must not pass."""
        return None
