"""Readers that fill a running experiment's new streams from the start of its sources."""

from collections.abc import Collection
from functools import cache

import polars as pl

from stream_bayes import limits
from stream_bayes.config import Config
from stream_bayes.engine.tables import COUNTED, EVENTS, id_space
from stream_bayes.models.buckets import DAY
from stream_bayes.models.experiment.counting.generations import MAIN_READER, Generations
from stream_bayes.models.experiment.rules import Rules
from stream_bayes.settings import EARLIEST, MICROSECONDS, setting_named
from stream_bayes.sources.source import BEGINNING, Gap
from stream_bayes.store import catalog
from stream_bayes.store.checkpoints import Checkpoint, Checkpoints
from stream_bayes.store.connection import Connection
from stream_bayes.store.counts import StoredCounts
from stream_bayes.store.states import States

_HELD_SINCE = "held since"
"""A reader's space: for each partition that it is behind on, the time that it is complete from."""
_UNREAD = "unread"


def take_up_settings(
    connection: Connection, config: Config, name: str, model: int, now: int
) -> None:
    """The worker that started last decides the settings."""
    stored, rules = catalog.generations_for_update(connection, model), config.rules[name]
    state = Generations.decode(stored) if stored else Generations.first(rules)
    backfilling = {stream.reader for stream in state.backfilling()}
    has_read = bool(Checkpoints(connection, model).all())
    new_reader = cache(lambda: catalog.add_reader(connection, name) if has_read else MAIN_READER)
    with setting_named(config.place_of(name, ""), joint=""):
        state.change(rules, new_reader)
    for reader in {stream.reader for stream in state.backfilling()} - backfilling:
        _note_what_is_unread(connection, model, reader, rules.timed)
    if config.operator(name).lateness:
        state.limit_lookback()
    retire_unused_streams(connection, model, state, now)
    catalog.set_generations(connection, model, state.encode())


def retire_unused_streams(connection: Connection, model: int, state: Generations, now: int) -> None:
    """A removed goal keeps its facts, checkpoints and ids for a while, in case it comes back."""
    in_use = state.in_use()
    unused = [one for one in state.streams if one not in in_use and one.removed_at is None]
    for reader in {stream.reader for stream in unused}:
        for stream in (one for one in unused if one.reader == reader):
            stream.reader, stream.removed_at = (
                catalog.add_reader(connection, state.served.name),
                now,
            )
            Checkpoints(connection, reader or model).copy_to(stream.reader)
            for space in States(connection, reader or model, "").spaces():
                if space.startswith(id_space("")) or space == _HELD_SINCE:
                    States(connection, reader or model, space).copy_to(stream.reader)
        if reader != MAIN_READER and all(one.reader != reader for one in state.streams):
            catalog.remove_reader(connection, reader)


def drop_retired_streams(connection: Connection, model: int, now: int) -> None:
    state = Generations.decode(catalog.generations_for_update(connection, model))
    oldest = now - limits.REMOVED_GOAL_DAYS * DAY * MICROSECONDS
    for stream in [one for one in state.streams if (one.removed_at or now) < oldest]:
        state.streams.remove(stream)
        catalog.remove_reader(connection, stream.reader)
        for owner in (model, -model):
            connection.run("DELETE FROM facts WHERE model = ? AND kind = ?", owner, stream.kind)
        catalog.set_generations(connection, model, state.encode())


def note_first_batch(
    connection: Connection, reader: int, partition: str, since: int | None
) -> None:
    """A partition can be read again from `since`. None: its start is gone, and so are the times."""
    held = States(connection, reader, _HELD_SINCE)
    if since is not None and _UNREAD in held.get_for_update(pl.Series([partition]))["facts"]:
        held.put(pl.DataFrame({"key": [partition], "facts": str(since), "since": since}))


def finish_backfills(connection: Connection, model: int, shared: Collection[str]) -> None:
    """Call when the sources have been read. Other workers may still be reading `shared` topics."""
    state = Generations.decode(catalog.generations_for_update(connection, model))
    main = Checkpoints(connection, model).all()
    for stream in state.backfilling():
        own = Checkpoints(connection, stream.reader).all()
        if all(
            not _is_behind(own.get(partition), checkpoint)
            for partition, checkpoint in main.items()
            if partition.rpartition("/")[0] in shared
        ):
            held = States(connection, stream.reader, _HELD_SINCE).latest()
            stream.backfilled, stream.since = True, max(stream.since, held or EARLIEST)
            catalog.set_generations(connection, model, state.encode())


def restart_partition(
    connection: Connection, model: int, reader: int, gap: Gap, rules: Rules
) -> None:
    """What a backfill was to read next is gone, so it goes on as one that begins now would."""
    own = Checkpoints(connection, reader)
    own.compare_and_set(
        gap.partition, own.all()[gap.partition].offset, Checkpoint(BEGINNING, gap.source_id)
    )
    _note_what_is_unread(connection, model, reader, rules.timed, gap.partition)


def _is_behind(own: Checkpoint | None, main: Checkpoint) -> bool:
    return max(own.offset if own else 0, 0) < main.offset


def _note_what_is_unread(
    connection: Connection, model: int, reader: int, timed: bool, only: str | None = None
) -> None:
    """Until the reader gets a batch of a partition, all that it missed there is taken as gone."""
    own = Checkpoints(connection, reader).all()
    events = StoredCounts(connection, model).plain(EVENTS).get(COUNTED, 0)
    since = {
        partition: (checkpoint.max_event_time if timed else events) + 1
        for partition, checkpoint in Checkpoints(connection, model).all().items()
        if _is_behind(own.get(partition), checkpoint) and only in (None, partition)
    }
    columns = {
        "key": list(since),
        "since": [time if time > EARLIEST + 1 else EARLIEST for time in since.values()],
    }
    rows = pl.DataFrame(columns, {"key": pl.String, "since": pl.Int64})
    States(connection, reader, _HELD_SINCE).put(rows.with_columns(facts=pl.lit(_UNREAD)))
