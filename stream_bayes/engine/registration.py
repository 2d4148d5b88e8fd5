"""Tying a config's models to a store's: opening, upgrading, registering and resetting them."""

import json
import logging
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import PurePath
from typing import Any

from stream_bayes.config import Config
from stream_bayes.errors import some_of
from stream_bayes.models.binding import BoundModel
from stream_bayes.models.kinds import KINDS, runtime_type
from stream_bayes.models.runtime import Runtime
from stream_bayes.store import catalog
from stream_bayes.store.catalog import ModelRecord
from stream_bayes.store.checkpoints import NO_TIME, Checkpoints, merge_old_checkpoints
from stream_bayes.store.connection import Connection
from stream_bayes.store.counts import StoredCounts
from stream_bayes.store.database import Database
from stream_bayes.store.watermarks import Watermarks
from stream_bayes.waiting import Clock

log = logging.getLogger(__name__)

_STDIN_RUNS_KEPT = 10


def open_runtimes(config: Config, database: Database, clock: Clock) -> dict[str, Runtime[Any]]:
    """One for each of the config's models. First it upgrades every model that the store has."""
    with database.reading() as connection:
        is_outdated = bool(_of_format_1(connection))
    if is_outdated:
        with database.writing() as connection:  # One transaction, so a kill loses nothing.
            catalog.lock(connection)
            for name, record in _of_format_1(connection).items():
                _upgrade(connection, name, record, config.bound.get(name), clock())
    return {
        name: KINDS[model.section].runtime(model, model.operator, database, clock)
        for name, model in config.bound.items()
    }


def register(database: Database, runtimes: Sequence[Runtime[Any]]) -> dict[str, dict[str, str]]:
    """Give each its number in the store, adding those that it lacks. Returns their source keys."""
    source_keys = {}
    with database.writing() as connection:
        catalog.lock(connection)
        # Each run on stdin is a partition. One that is still open would begin another.
        merge_old_checkpoints(connection, "stdin:", _STDIN_RUNS_KEPT)
        registered = {}
        for runtime in sorted(runtimes, key=lambda runtime: runtime.model.name):
            model, record = runtime.model, runtime.record(connection)
            stored = record.settings
            keys = source_keys[model.name] = model.source_keys(stored)
            _warn_of_new_ids(model, stored["sources"], keys)
            stored["model"] = model.fingerprint()
            for source, key in keys.items():
                stored["sources"][key] = model.source_fingerprint(source)
                stored["origins"][key] = [source, model.sources[source].location]
            if number := record.id:
                catalog.amend(connection, model.name, json.dumps(stored))
                catalog.set_stopped(connection, model.name, "")
            else:
                catalog.remove(connection, model.name)
                number = catalog.add(connection, model.name, json.dumps(stored))
            runtime.open(connection, number)
            registered[runtime] = number
    for runtime, number in registered.items():
        runtime.id, runtime.stored_state = number, ""
    return source_keys


def names(database: Database) -> list[str]:
    with database.reading() as connection:
        return list(catalog.records(connection))


def reset(database: Database, name: str) -> None:
    """Forget a model, so that it reads its sources again from the start."""
    with database.writing() as connection:
        catalog.remove(connection, name)
    with database.writing() as connection:
        catalog.sweep(connection)


def _warn_of_new_ids(model: BoundModel, stored: dict[str, Any], keys: dict[str, str]) -> None:
    """With another name and another location, it may as well hold other events."""
    gone = sorted(key for key in stored.keys() - keys.values() if "id" in stored[key])
    new = sorted(name for name, key in keys.items() if key not in stored and model.sources[name].id)
    if gone and new:
        log.warning(
            "%s: the ids that came from %s are not known under %s, so a repeat of one counts "
            "again. If it is the same source, change its name and its url one at a time.",
            model.name,
            some_of(gone),
            some_of(new),
        )


def _of_format_1(connection: Connection) -> dict[str, ModelRecord]:
    records = sorted(catalog.records(connection).items())
    return {name: record for name, record in records if "origins" not in record.settings}


def _upgrade(
    connection: Connection, name: str, record: ModelRecord, model: BoundModel | None, now: int
) -> None:
    """Format 1 kept no watermarks, nor where a source was. The config's `model` knows, if any."""
    stored, checkpoints = record.settings, Checkpoints(connection, record.id).all()
    sources = model.sources if model else {}
    times = {
        source: [
            checkpoint.max_event_time
            for partition, checkpoint in checkpoints.items()
            if _is_of(partition, settings.location or f"http:{source}")
        ]
        for source, settings in sources.items()
    }
    stored["origins"] = {key: [key, None] for key in stored["sources"]}
    # A source was renamed just now if what it names has been read before.
    gone = [key for key in stored["sources"] if key not in sources]
    for source, settings in sources.items():
        if len(gone) == 1 and source not in stored["sources"] and times[source]:
            stored["origins"][gone[0]][1] = settings.location
    StoredCounts(connection, record.id).lock()
    reached = [one.max_event_time for one in checkpoints.values() if one.max_event_time > NO_TIME]
    # Without a config, nobody knows which partitions are whose. All have reached the earliest.
    everywhere = (max if len(stored["sources"]) == 1 else min)(reached, default=NO_TIME)
    watermarks = dict.fromkeys(stored["sources"], everywhere)
    if model and len(sources) > 1:
        keys = model.source_keys(stored).items()
        watermarks = {key: max(times[source], default=NO_TIME) for source, key in keys}
    for key, watermark in watermarks.items():
        Watermarks(connection, record.id).put(key, watermark)
    runtime_type(stored["model"]["kind"]).upgrade(connection, name, record.id, stored["model"], now)
    catalog.amend(connection, name, json.dumps(stored))


def _is_of(partition: str, location: str) -> bool:
    if location.startswith("file:"):  # Its folder may have moved.
        return fnmatch(PurePath(partition.partition("#")[0]).name, PurePath(location).name)
    return location in (partition, partition.rpartition("/")[0])
