"""From events to what is kept of a user: facts, shaped by no setting but their own conditions.

A fact has an `id`, a `kind`, a `time`, a text `detail` and an `amount` in millionths. Its `n` is
the number of events behind it, which is 1 but in a summary.

| Kind       | `id`                | `detail`                                   |
|------------|---------------------|--------------------------------------------|
| EXPOSURE   | the user            | experiment, variant and segment, as a key  |
| LINK       | an anonymous id     | the login that it was seen with            |
| BACKLINK   | that login          | the anonymous id                           |
| EXCLUDE    | the user            |                                            |
| a stream's | the user            | its marks, any bin, a tab and `once_per`   |

A stream is the events that meet some conditions, with the amount in one field. Goals read streams.
A link and its backlink have the amount ALIAS if they say that two ids are one person for certain.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import reduce
from hashlib import blake2b
from typing import Protocol

import numpy as np
import polars as pl

from stream_bayes import limits
from stream_bayes.events.events import Events
from stream_bayes.events.records import Mask, Rejection
from stream_bayes.models.experiment.rules import MILLIONTHS, Selection
from stream_bayes.models.experiment.settings import Experiment, Goal
from stream_bayes.models.keys import join_key, key_of, key_rejections
from stream_bayes.models.operator import BatchContext, all_hold, unclear
from stream_bayes.models.settings import conditions
from stream_bayes.settings import listed
from stream_bayes.stats.arrays import Floats
from stream_bayes.stats.experiment.keyed import bins_of

EXPOSURE, LINK, BACKLINK, EXCLUDE, FIRST_STREAM = range(5)
ALIAS = 1
MISSING, UNREADABLE, DATED = "mud"
"""The marks: no amount, one that is no number, and a date with no time."""
LONGEST_READ = 500
"""A person or an id with more facts gets a summary. It merges the streams that have more."""
_ALIAS_FIELDS = ("alias", "previousId", "previous_id")
"""As PostHog, Segment and RudderStack name them."""
_PART = 30_000

KIND = pl.col("kind")
IS_LINK = KIND.is_between(LINK, BACKLINK)
IS_ALIAS = IS_LINK & (pl.col("amount") == ALIAS)
HAS_KEY = (KIND >= FIRST_STREAM) & pl.col("detail").str.contains("\t", literal=True)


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
        self._unit, self._anonymous = settings.unit, listed(settings.anonymous)
        self._variant, self._experiment = settings.variant, listed(settings.experiment)
        self._by = listed(settings.by)
        self._arm = [*self._experiment, settings.variant, *self._by]
        self.exposure = conditions(settings.exposure, "exposure")
        self.exclude = conditions(settings.exclude, "exclude")
        self._streams = {one.definition: one for goal in goals for one in goal.selections.values()}
        self.clusters: Selection | None = None
        """The exposures once more, as a stream, so that `cluster` can be backfilled."""
        if settings.cluster:
            named = [f'not(missing("{one}"))' for one in (settings.variant, settings.cluster)]
            own = [*self.exposure, *conditions(named, "cluster")]
            self.clusters = Selection(own, once_per=settings.cluster)
            self._streams[self.clusters.definition] = self.clusters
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
            *others, last = self.id_fields
            reason = f"{', '.join(others)} and {last} are {'all' if others[1:] else 'both'} missing"
            yield Rejection(reason, self.ids(events).is_null().to_numpy())
            yield from (one for name in self.id_fields for one in events.name_rejections(name))
        elif self._unit:
            yield from events.identifier_rejections(self._unit)
        exposed, names = self._exposed(events, source), [self._variant, *self._experiment]
        of_arms = [*key_rejections(events, [*names, *self._by])]
        of_arms += [one for name in names for one in events.missing_rejections(name)]
        yield from (Rejection(reason, mask & exposed) for reason, mask in of_arms)
        yield from self._unclear(events, source)

    def ids(self, events: Events) -> pl.Series:
        """Each event's `unit`, or failing that its first `anonymous`. There must be a `unit`."""
        return reduce(pl.Series.fill_null, map(events.identifier, self.id_fields))

    def dated_exposures(self, events: Events, source: str) -> int:
        """How many have a date and no time."""
        dated = events.day_ends
        return 0 if dated is None else dated.filter(self._exposed(events, source)).count()

    def lost(self, events: Events, unused: Mask, source: str, definition: str) -> int:
        """How many of the unused events are meant for this stream."""
        stream = self._streams[definition]
        if not self._unit or stream.source not in (None, source):  # A row takes its user along.
            return 0
        for condition in stream.conditions:
            unused = unused & condition.nearly_holds(events)
        return int(unused.sum())

    def facts(
        self, events: Events, context: BatchContext, streams: Mapping[int, str], *, main: bool
    ) -> pl.DataFrame:
        """Of these streams, by kind. The `main` reader also takes exposures, links and marks."""
        ids = self.ids(events) if self._unit else _row_ids(events, context.partition)
        times = events.times
        if times is None:  # Goal events then age by the clock.
            times = pl.repeat(context.now, len(events), dtype=pl.Int64, eager=True)
        found, goal_times, marks = [], times, {}
        if (day_ends := events.day_ends) is not None:
            # It may have come after that day's exposure, unless it is that exposure.
            is_exposure = pl.Series(self._exposed(events, context.source))
            goal_times = day_ends.set(is_exposure, None).fill_null(times)
            marks[DATED] = day_ends.is_not_null().to_numpy()
        for kind, definition in streams.items():
            stream = self._streams[definition]
            rows = np.flatnonzero(matches := _matches(stream, events, context.source))
            own = {mark: mask[rows] for mark, mask in marks.items()}
            amounts, details = _values(stream, events.filter(matches), own)
            found.append(facts_of(ids[rows], kind, goal_times[rows], details, amounts))
        if main:
            rows = np.flatnonzero(exposed := self._exposed(events, context.source))
            arms = key_of(events.filter(exposed), self._arm)
            if not self._experiment:
                arms = "\t" + arms
            found.append(facts_of(ids[rows], EXPOSURE, context.moments(events)[rows], arms))
            found.append(facts_of(ids.filter(self._excluded(events)), EXCLUDE))
            for field, linking in self._links(events):
                rows = np.flatnonzero(linking)
                other, time = events.identifier(field)[rows], times[rows] if context.timed else 0
                strength = ALIAS if _is_alias(field) else 0
                found.append(facts_of(other, LINK, time, ids[rows], strength))
                found.append(facts_of(ids[rows], BACKLINK, 0, other, strength))
        return pl.concat(found, rechunk=True)

    def _exposed(self, events: Events, source: str) -> Mask:
        if self.exposure:
            return all_hold(self.exposure, events)
        return events.has(self._variant) | ~self._says_more(events, source)

    def _says_more(self, events: Events, source: str) -> Mask:
        """The events that give a fact other than an exposure."""
        says_more = self._excluded(events)
        for stream in self._streams.values():
            says_more |= _matches(stream, events, source)
        for _, linking in self._links(events):
            says_more |= linking
        return says_more

    def _excluded(self, events: Events) -> Mask:
        excluded = np.zeros(len(events), np.bool_)
        for condition in self.exclude:
            excluded |= condition.holds(events)
        return excluded

    def _links(self, events: Events) -> Iterator[tuple[str, Mask]]:
        """For each field of `anonymous`, the events in which it joins another id to the `unit`.

        An alias that only repeats the visitor's id says no more than that does.
        """
        known = [events.identifier(name) for name in self.id_fields[:1]]
        for field in sorted(self._anonymous, key=_is_alias):
            own = events.identifier(field)
            is_new = (own != known[0]).fill_null(False)
            for other in known[1:]:
                is_new &= own.ne_missing(other)
            known.append(own)
            yield field, is_new.to_numpy()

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


def _is_alias(field: str) -> bool:
    return field.rpartition(".")[2] in _ALIAS_FIELDS


def _values(
    stream: Selection, events: Events, marks: dict[str, Mask]
) -> tuple[pl.Series | int, pl.Series | str]:
    """The amounts and the details of a stream's facts. A bad amount is 0, and has a mark."""
    amounts: pl.Series | int = 0
    if stream.amount:
        numbers, missing = np.zeros(len(events)), np.ones(len(events), np.bool_)
        for field in listed(stream.amount):
            own = events.number(field).to_numpy()
            unread = events.except_nulls(field, events.number_rejections(field))
            is_present = np.logical_or.reduce([~np.isnan(own), *(mask for _, mask in unread)])
            numbers, missing = np.where(missing & is_present, own, numbers), missing & ~is_present
        is_readable = np.abs(numbers) <= limits.AMOUNT
        amounts = _millionths(np.where(is_readable, numbers, 0))
        marks = marks | {MISSING: missing, UNREADABLE: ~is_readable}
    details: pl.Series | str = ""
    for mark, mask in marks.items():
        if mask.any():
            details = details + pl.Series(["", mark]).gather(mask.astype(np.int8))
    if stream.is_binned:
        bins = pl.Series(bins_of(np.asarray(amounts, np.float64))).cast(pl.String)
        details = details + bins.set(pl.Series(marks[UNREADABLE]), "")
    if stream.once_per:
        keys = events.identifier(stream.once_per)
        for _, unusable in events.name_rejections(stream.once_per):
            keys = keys.set(pl.Series(unusable), None)
        escaped = "\t" + join_key([keys], len(keys))
        details = details + escaped.set(keys.is_null(), "")
    return amounts, details


def _millionths(numbers: Floats) -> pl.Series:
    # The whole part goes apart, since a float can't hold the millionths of a large number.
    whole, fraction = np.divmod(numbers, 1)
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
