"""From events to what is kept of a user: facts, shaped by no setting but their own conditions.

A fact has an `id`, a `kind`, a `time`, a text `detail` and an `amount` in millionths. Its `n` is
the number of events behind it, which is 1 but in a summary.

| Kind       | `id`                | `detail`                                   |
|------------|---------------------|--------------------------------------------|
| EXPOSURE   | the user            | experiment, variant and segment, as a key  |
| LINK       | an anonymous id     | the login that it was seen with            |
| BACKLINK   | that login          | the anonymous id                           |
| EXCLUDE    | the user            |                                            |
| a stream's | the user            |                                            |

A stream is the events that meet some conditions, with the amount in one field. Goals read streams.
"""

from collections.abc import Iterable, Iterator, Mapping
from hashlib import blake2b
from typing import Protocol

import numpy as np
import polars as pl

from stream_bayes import limits
from stream_bayes.events.events import Events
from stream_bayes.events.records import Mask, Rejection
from stream_bayes.models.experiment.rules import MILLIONTHS
from stream_bayes.models.experiment.settings import Experiment, Goal, Selection
from stream_bayes.models.keys import key_of, key_rejections
from stream_bayes.models.operator import BatchContext, all_hold, unclear
from stream_bayes.models.settings import conditions
from stream_bayes.settings import listed

EXPOSURE, LINK, BACKLINK, EXCLUDE, FIRST_STREAM = range(5)
_PART = 30_000

KIND = pl.col("kind")
IS_LINK = KIND.is_between(LINK, BACKLINK)


class FactStore(Protocol):
    """One model's facts, within a transaction."""

    locks_rows: bool
    """Whether other workers may write meanwhile."""

    def lock(self, ids: pl.Series) -> None:
        """Make other workers that lock any of these ids wait until the transaction ends."""

    def read(self, ids: pl.Series, kinds: tuple[int, int] = ...) -> pl.DataFrame:
        """The facts of distinct ids, of the kinds from one number through another."""

    def add(self, facts: pl.DataFrame) -> None: ...

    def summaries(self, ids: pl.Series) -> pl.DataFrame: ...

    def replace_summaries(self, ids: pl.Series, summaries: pl.DataFrame) -> None: ...


def facts_of(
    ids: pl.Series,
    kind: int,
    time: pl.Series | int = 0,
    detail: pl.Series | str = "",
    amount: pl.Series | int = 0,
) -> pl.DataFrame:
    return pl.DataFrame({"id": ids}).with_columns(
        kind=pl.lit(kind, pl.Int64),
        time=pl.lit(time, pl.Int64),
        detail=pl.lit(detail, pl.String),
        amount=pl.lit(amount, pl.Int64),
        n=pl.lit(1, pl.Int64),
    )


def in_parts(facts: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Short runs in the order of the index. A link stays with its backlink."""
    keys = facts.select(pl.when(KIND == LINK).then("detail").otherwise("id")).to_series()
    order, start = keys.arg_sort(), 0
    keys = keys.gather(order)
    while start < len(keys):
        end = keys.search_sorted(keys[min(start + _PART, len(keys)) - 1], side="right")
        yield facts[order[start:end]]
        start = end


class Extraction:
    def __init__(self, settings: Experiment, goals: Iterable[Goal]) -> None:
        self._unit, self._anonymous = settings.unit, settings.anonymous
        self._variant, self._experiment = settings.variant, listed(settings.experiment)
        self._by = listed(settings.by)
        self._arm = [*self._experiment, settings.variant, *self._by]
        self.exposure = conditions(settings.exposure, "exposure")
        self.exclude = conditions(settings.exclude, "exclude")
        self._streams = {one.definition: one for goal in goals for one in goal.selections.values()}
        self.has_links = bool(settings.anonymous)
        self.id_fields = [*listed(settings.unit), *listed(settings.anonymous)]

    def select(self, events: Events, source: str) -> Mask:
        if not self.exposure:
            return np.ones(len(events), np.bool_)
        in_doubt = (rejection.mask for rejection in self._unclear(events, source))
        selected: Mask = np.logical_or.reduce(
            [all_hold(self.exposure, events), self._says_more(events, source), *in_doubt]
        )
        return selected

    def validate(self, events: Events, source: str) -> Iterator[Rejection]:
        if self._unit and self._anonymous:
            neither = self.ids(events).is_null().to_numpy()
            yield Rejection(f"{self._unit} and {self._anonymous} are both missing", neither)
            yield from events.name_rejections(self._unit) + events.name_rejections(self._anonymous)
        elif self._unit:
            yield from events.identifier_rejections(self._unit)
        exposed, names = self._exposed(events, source), [self._variant, *self._experiment]
        of_arms = [*key_rejections(events, [*names, *self._by])]
        of_arms += [one for name in names for one in events.missing_rejections(name)]
        yield from (Rejection(reason, mask & exposed) for reason, mask in of_arms)
        yield from self._unclear(events, source)
        for stream in self._streams.values():
            if stream.amount and (matches := _matches(stream, events, source)).any():
                too_large = (events.number(stream.amount).abs() > limits.AMOUNT).fill_null(False)
                for reason, mask in [
                    *events.except_nulls(stream.amount, events.number_rejections(stream.amount)),
                    (f"{stream.amount} is past ±{limits.AMOUNT:.0e}", too_large.to_numpy()),
                ]:
                    yield Rejection(reason, mask & matches)

    def matching(self, events: Events, source: str, definitions: Iterable[str]) -> Mask:
        """The events that belong to any of these streams."""
        masks = [_matches(self._streams[one], events, source) for one in definitions]
        return np.asarray(np.logical_or.reduce(masks), np.bool_)

    def ids(self, events: Events) -> pl.Series:
        """Each event's `unit`, or failing that its `anonymous`. There must be a `unit`."""
        unit, *anonymous = map(events.identifier, self.id_fields)
        return unit.fill_null(anonymous[0]) if anonymous else unit

    def facts(
        self, events: Events, context: BatchContext, streams: Mapping[int, str], *, main: bool
    ) -> pl.DataFrame:
        """Of these streams, by kind. The `main` reader also takes exposures, links and marks."""
        ids = self.ids(events) if self._unit else _row_ids(events, context.partition)
        times = events.times
        if times is None:  # Goal events then age by the clock.
            times = pl.repeat(context.now, len(events), dtype=pl.Int64, eager=True)
        found = []
        for kind, definition in streams.items():
            stream = self._streams[definition]
            rows = np.flatnonzero(_matches(stream, events, context.source))
            amounts = _millionths(events.number(stream.amount)[rows]) if stream.amount else 0
            found.append(facts_of(ids[rows], kind, times[rows], amount=amounts))
        if main:
            rows = np.flatnonzero(exposed := self._exposed(events, context.source))
            arms = key_of(events.filter(exposed), self._arm)
            if not self._experiment:
                arms = "\t" + arms
            found.append(facts_of(ids[rows], EXPOSURE, context.moments(events)[rows], arms))
            found.append(facts_of(ids.filter(self._excluded(events)), EXCLUDE))
        if main and self._anonymous:
            rows = np.flatnonzero(self._linking(events))
            anonymous = events.identifier(self._anonymous)[rows]
            found.append(facts_of(anonymous, LINK, times[rows] if context.timed else 0, ids[rows]))
            found.append(facts_of(ids[rows], BACKLINK, 0, anonymous))
        return pl.concat(found, rechunk=True)

    def _exposed(self, events: Events, source: str) -> Mask:
        if self.exposure:
            return all_hold(self.exposure, events)
        return events.has(self._variant) | ~self._says_more(events, source)

    def _says_more(self, events: Events, source: str) -> Mask:
        """The events that give a fact other than an exposure."""
        of_goals = self.matching(events, source, self._streams)
        return of_goals | self._excluded(events) | self._linking(events)

    def _excluded(self, events: Events) -> Mask:
        excluded = np.zeros(len(events), np.bool_)
        for condition in self.exclude:
            excluded |= condition.holds(events)
        return excluded

    def _linking(self, events: Events) -> Mask:
        if not self._anonymous:
            return np.zeros(len(events), np.bool_)
        unit, anonymous = map(events.identifier, self.id_fields)
        return np.asarray((unit != anonymous).fill_null(False).to_numpy(), np.bool_)

    def _unclear(self, events: Events, source: str) -> Iterator[Rejection]:
        """Events that might give a fact, if only their values could be read."""
        yield from unclear(self.exposure, events)
        for condition in self.exclude:
            yield from condition.unread(events)
        for stream in self._streams.values():
            if stream.source in (None, source):
                yield from unclear(stream.conditions, events)


def _matches(stream: Selection, events: Events, source: str) -> Mask:
    if stream.source not in (None, source):
        return np.zeros(len(events), np.bool_)
    return all_hold(stream.conditions, events)


def _millionths(numbers: pl.Series) -> pl.Series:
    # The whole part goes apart, since a float can't hold the millionths of a large number.
    whole, fraction = np.divmod(numbers.fill_null(0).to_numpy().astype(np.float64), 1)
    rest = np.rint(fraction * MILLIONTHS).astype(np.int64)
    return pl.Series(whole.astype(np.int64) * MILLIONTHS + rest)


def _row_ids(events: Events, partition: str) -> pl.Series:
    """Where each row is a user: the event's id, or else its place in its source."""
    if events.ids is not None:
        return events.ids
    prefix = blake2b(partition.encode(errors="replace"), digest_size=6).hexdigest()
    # Events that came in one envelope share an offset. Padding keeps the ids in order.
    offsets = pl.Series(events.offsets).cast(pl.String).str.zfill(12)
    return f"{prefix}:" + offsets + "." + pl.Series(events.places_in_record).cast(pl.String)
