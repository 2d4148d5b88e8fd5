"""Keeping a store bounded: old history grows coarser, and old state, rejects and posts go."""

from collections.abc import Iterator, Set

import polars as pl

from stream_bayes.engine.classifiers.unlearning import expire_events
from stream_bayes.engine.committer import Committer
from stream_bayes.engine.deltas import apply_delta
from stream_bayes.engine.experiments.backfills import drop_retired_streams
from stream_bayes.engine.progress import progress_of
from stream_bayes.engine.snapshot import Snapshot
from stream_bayes.engine.tables import KEYS, id_space
from stream_bayes.models.buckets import WIDTHS, coarser_spans
from stream_bayes.models.classifier.keyed import unpack
from stream_bayes.models.classifier.operator import ClassifierOperator
from stream_bayes.models.experiment.counting.expiry import with_expiry
from stream_bayes.models.experiment.counting.generations import Generations
from stream_bayes.models.experiment.counting.people import people_of
from stream_bayes.models.experiment.counting.tables import VARIANTS, table_in
from stream_bayes.models.keys import split_key
from stream_bayes.models.operator import Expiring, Replicated
from stream_bayes.models.rate.operator import RateOperator
from stream_bayes.settings import parse_duration
from stream_bayes.sources import HTTP
from stream_bayes.sources.inbox import inbox_partition
from stream_bayes.store import catalog
from stream_bayes.store.checkpoints import NO_TIME, CheckpointMovedError, Checkpoints
from stream_bayes.store.connection import Connection
from stream_bayes.store.counts import StoredCounts
from stream_bayes.store.facts import StoredFacts
from stream_bayes.store.inbox import Inbox
from stream_bayes.store.rejects import Rejects
from stream_bayes.store.states import States


class Maintenance:
    def __init__(self, committer: Committer) -> None:
        self._committer = committer
        self._expired_at: dict[str, int] = {}

    def run(self, behind: Set[str] = frozenset()) -> None:
        """Nothing expires for the models of a source that is `behind`: a backlog isn't late."""
        committer, now = self._committer, self._committer.clock()
        for name, (_, sources) in committer.config.models.items():
            operator = committer.config.operator(name)
            _compact(committer, name)
            lifetime = operator.lateness
            if isinstance(operator, ClassifierOperator):
                lifetime = operator.log_lifetime
            if not lifetime:
                continue
            # Expiring reads every key, so it runs only as often as it can matter.
            due = self._expired_at.get(name, 0) + parse_duration(lifetime) // 100
            if now >= due and behind.isdisjoint(sources) and name not in committer.stopped:
                _expire(committer, name, parse_duration(lifetime))
                self._expired_at[name] = now
        for source, settings in committer.config.sources.items():
            # A model that has stopped will need its posts when it starts again.
            is_needed = committer.stopped.keys() & committer.config.models_of(source)
            if settings.url == HTTP and not is_needed:
                offset_range = committer.offset_ranges(source).get(inbox_partition(source))
                Inbox(committer.database).prune(
                    source, offset_range.min if offset_range else 0, now
                )
        with committer.database.writing() as connection:
            catalog.sweep(connection)


def _expire(committer: Committer, name: str, lifetime: int) -> None:
    """Delete a model's old unjoined events and, if it has a `lateness`, its old ids and facts."""
    operator, model = committer.config.operator(name), committer.ids[name]
    with committer.database.reading() as connection:
        reached = progress_of(connection, model, committer.config.is_timed(name), committer.clock())
    horizon, sources = reached - lifetime, committer.registrations[name].sources
    if isinstance(operator, ClassifierOperator):
        expire_events(committer.database, model, horizon)
    if name in committer.generations:
        state = committer.generations[name]
        if state.backfilling() or state.needs_recount():
            return
        _expire_facts(committer, model, horizon)
    for reader in committer.readers_of(name) if operator.lateness else ():
        for key in sources.values():
            for _ in _deleted(committer, reader, id_space(key), horizon):
                pass
    if isinstance(operator, Expiring) and operator.state_lifetime:
        for connection, gone in _deleted(committer, model, KEYS, horizon):
            counts, replicated = StoredCounts(connection, model), isinstance(operator, Replicated)
            apply_delta(counts, operator.expired(unpack(gone)), horizon, replicated=replicated)


def _deleted(
    committer: Committer, model: int, space: str, horizon: int
) -> Iterator[tuple[Connection, pl.DataFrame]]:
    """Delete old states a page at a time. Each page is given within its transaction."""
    after = ""
    while True:
        with committer.database.reading() as connection:
            keys = States(connection, model, space).older_than(horizon, after)
        if not keys:
            return
        with committer.database.writing() as connection:
            if len(gone := States(connection, model, space).delete(keys, horizon)):
                yield connection, gone
        after = keys[-1]


def _expire_facts(committer: Committer, model: int, horizon: int) -> None:
    with committer.database.writing() as connection:
        state = Generations.decode(catalog.generations_for_update(connection, model))
        if state.needs_recount():
            return
        seen = StoredCounts(connection, model).totals(table_in(state.generation, VARIANTS))["key"]
        for run in sorted({str(split_key(key)[0]) for key in seen}.difference(state.frozen)):
            if state.served.run(run).end + state.served.longest_window < horizon:
                state.frozen.append(run)
        catalog.set_generations(connection, model, stored := state.encode())
    after = ""
    while True:
        with committer.database.reading() as connection:
            facts = StoredFacts(connection, model)
            if (page := facts.page(after)).is_empty():
                return
            found = with_expiry(*people_of(page, facts.read), state, horizon)
        after, found = page["id"][-1], found.filter(pl.col("expired").any().over("person"))
        people = found["person"].unique()
        if people.is_empty():
            continue
        with committer.database.writing() as connection:
            facts = StoredFacts(connection, model)
            # Lock all of their ids, as a batch does. Read again, for an exposure may have come.
            facts.lock(pl.concat([people, found["id"]]).unique())
            found = with_expiry(*people_of(facts.read(people), facts.read), state, horizon)
            changed = found.filter(pl.col("expired").any().over("id"))
            facts.replace(changed["id"].unique(), changed.filter(~pl.col("expired")))
            if catalog.generations_for_update(connection, model) != stored:
                raise CheckpointMovedError


def _compact(committer: Committer, name: str) -> None:
    operator, number, now = committer.config.operator(name), committer.ids[name], committer.clock()
    replicated = isinstance(operator, Replicated)
    with committer.database.writing() as connection:
        counts = StoredCounts(connection, number)
        counts.lock()
        newest = min(Checkpoints(connection, number).max_event_time(), now)
        if isinstance(operator, Replicated) and (
            outdated := operator.outdated(Snapshot(counts, newest))
        ):
            taken_out = {
                table: rows.with_columns(-pl.col("n", "total")) for table, rows in outdated.items()
            }
            apply_delta(counts, taken_out, newest, replicated=replicated)
        if newest != NO_TIME:
            snapshot = Snapshot(counts, newest)
            fine = operator.fine_buckets(snapshot) if isinstance(operator, RateOperator) else None
            counts.coarsen(coarser_spans(newest, fine), WIDTHS)
        counts.drop_zeros()
        Rejects(connection, number).prune(now)
        if name in committer.generations:
            drop_retired_streams(connection, number, now)
