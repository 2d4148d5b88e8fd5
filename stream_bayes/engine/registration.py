"""Tying a config's models to a store's, and refusing counts that were made under other settings."""

import json
import logging
from collections.abc import Iterable
from typing import Any, NamedTuple

from stream_bayes.config import Config
from stream_bayes.engine.experiments.backfills import take_up_settings
from stream_bayes.engine.tables import COUNTED, EVENTS
from stream_bayes.errors import ConfigError, some_of
from stream_bayes.models.settings import conditions, meaning_of
from stream_bayes.store import catalog
from stream_bayes.store.catalog import ModelRecord
from stream_bayes.store.checkpoints import merge_old_checkpoints
from stream_bayes.store.connection import Connection
from stream_bayes.store.counts import StoredCounts
from stream_bayes.store.database import Database

log = logging.getLogger(__name__)

_STDIN_RUNS_KEPT = 10


class Registration(NamedTuple):
    id: int
    sources: dict[str, str]
    """By name, each source's key in the store: the name that it had when it was first read."""


def register_models(
    database: Database, config: Config, models: Iterable[str], now: int
) -> dict[str, Registration]:
    """Each model's number in the store. Those that it lacks are added."""
    registration = {}
    with database.writing() as connection:
        catalog.lock(connection)
        # Each run on stdin is a partition. One that is still open would begin another.
        merge_old_checkpoints(connection, "stdin:", _STDIN_RUNS_KEPT)
        for name in sorted(models):
            record = record_of(connection, config, name)
            stored = json.loads(record.fingerprint) if record else {"sources": {}, "origins": {}}
            keys = source_keys(config, name, record)
            _warn_of_new_ids(config, name, stored["sources"], keys)
            stored["model"] = config.fingerprint(name)
            for source, key in keys.items():
                stored["sources"][key] = config.source_fingerprint(source)
                stored["origins"][key] = [source, config.sources[source].location]
            if record:
                catalog.amend(connection, name, json.dumps(stored))
                catalog.set_stopped(connection, name, "")
                registration[name] = Registration(record.id, keys)
            else:
                catalog.remove(connection, name)
                registration[name] = Registration(
                    catalog.add(connection, name, json.dumps(stored)), keys
                )
            if name in config.rules:
                take_up_settings(connection, config, name, registration[name].id, now)
    return registration


def source_keys(config: Config, name: str, record: ModelRecord | None) -> dict[str, str]:
    """A source keeps its ids and its watermark while either its name or its location stays."""
    origins = json.loads(record.fingerprint).get("origins", {}) if record else {}
    given = {source: config.sources[source].location for source in config.models[name].sources}
    keys: dict[str, str] = {}
    for same_name, same_location in ((True, True), (False, True), (True, False)):
        for source, location in given.items():
            for key, (old_name, old_location) in origins.items():
                fits = (old_name == source, location is not None and old_location == location)
                if fits == (same_name, same_location) and key not in keys.values():
                    keys.setdefault(source, key)
    for source in given:
        key = source
        while key in origins or key in keys.values():
            key += "+"
        keys.setdefault(source, key)
    return keys


def record_of(connection: Connection, config: Config, name: str) -> ModelRecord | None:
    """A model's record, or None if it has yet to count anything under these settings."""
    record = catalog.records(connection).get(name)
    if record is None:
        return None
    change = first_change(config, name, record)
    if change is None:
        return record
    if not StoredCounts(connection, record.id).plain(EVENTS).get(COUNTED):
        return None
    setting, was, now = change
    way_out = "give the model a new name" if config.path else "use another store"
    raise ConfigError(
        f'{config.place_of(name, setting)}: "{name}" was counted with {setting} {_shown(was)}, '
        f"and now has it {_shown(now)}. Change it back, {way_out}, or count afresh after "
        f"`stream-bayes reset {config.path or 'STORE'} {name}`."
    )


def names(database: Database) -> list[str]:
    with database.reading() as connection:
        return list(catalog.records(connection))


def reset(database: Database, name: str) -> None:
    """Forget a model, so that it reads its sources again from the start."""
    with database.writing() as connection:
        catalog.remove(connection, name)
    with database.writing() as connection:
        catalog.sweep(connection)


def _warn_of_new_ids(
    config: Config, model: str, stored: dict[str, Any], keys: dict[str, str]
) -> None:
    """With another name and another location, it may as well hold other events."""
    gone = sorted(key for key in stored.keys() - keys.values() if "id" in stored[key])
    new = sorted(
        name for name, key in keys.items() if key not in stored and config.sources[name].id
    )
    if gone and new:
        log.warning(
            "%s: the ids that came from %s are not known under %s, so a repeat of one counts "
            "again. If it is the same source, change its name and its url one at a time.",
            *(model, some_of(gone), some_of(new)),
        )


def first_change(config: Config, name: str, record: ModelRecord) -> tuple[str, Any, Any] | None:
    stored = json.loads(record.fingerprint)
    pairs = [
        (stored["sources"][key], config.source_fingerprint(source))
        for source, key in sorted(source_keys(config, name, record).items())
        if key in stored["sources"]
    ]
    was, now = stored["model"], config.fingerprint(name)
    old_goals, new_goals = was.pop("goals", {}), now.pop("goals", {})
    # Goals may come and go, but one that stays must mean the same.
    goals = [(old_goals[goal], new_goals[goal]) for goal in new_goals if goal in old_goals]
    for old, new in [*pairs, (was, now), *goals]:
        for setting in old | new:
            values = [old.get(setting), new.get(setting)]
            if setting in config.operator(name).conditions:
                values = [meaning_of(conditions(texts, setting)) for texts in values]
            if values[0] != values[1]:
                return setting, old.get(setting), new.get(setting)
    return None


def _shown(value: Any) -> str:
    if isinstance(value, bool) or value is None:
        return "set" if value else "unset"
    plain = value[0] if isinstance(value, list) and len(value) == 1 else value
    return f"= {json.dumps(plain, ensure_ascii=False)}"
