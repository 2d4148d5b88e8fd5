"""Tying a config's models to a store's, and refusing counts that were made under other settings."""

import json
import logging
from typing import Any

from stream_bayes.config import Config
from stream_bayes.errors import ConfigError, some_of
from stream_bayes.store import catalog
from stream_bayes.store.catalog import Account
from stream_bayes.store.connection import Connection
from stream_bayes.store.counts import StoredCounts
from stream_bayes.store.database import Database

log = logging.getLogger(__name__)

# The tables that every model has beside its own.
EVENTS, REJECTS, FIELDS, GAPS = "_events", "_rejects", "_fields", "_gaps"
COUNTED = "events"


def open_accounts(database: Database, config: Config) -> dict[str, int]:
    """Each model's id in the store, which gains those that it lacks."""
    ids = {}
    with database.writing() as connection:
        catalog.lock(connection)
        for name in sorted(config.models):
            fingerprint = config.fingerprint(name)
            if account := account_of(connection, config, name):
                known = json.loads(account.fingerprint)["sources"]
                _warn_of_renaming(name, known, fingerprint["sources"])
                fingerprint["sources"] = known | fingerprint["sources"]
                catalog.amend(connection, name, json.dumps(fingerprint))
                ids[name] = account.id
            else:
                catalog.remove(connection, name)
                ids[name] = catalog.add(connection, name, json.dumps(fingerprint))
    return ids


def account_of(connection: Connection, config: Config, name: str) -> Account | None:
    """A model's account, or None if it has yet to count anything under these settings."""
    account = catalog.entries(connection).get(name)
    if account is None:
        return None
    change = _first_change(json.loads(account.fingerprint), config.fingerprint(name))
    if change is None:
        return account
    if not StoredCounts(connection, account.id).plain(EVENTS).get(COUNTED):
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
        return list(catalog.entries(connection))


def reset(database: Database, name: str) -> None:
    """Forget a model, so that it reads its sources again from the start."""
    with database.writing() as connection:
        catalog.remove(connection, name)
    with database.writing() as connection:
        catalog.sweep(connection)


def _warn_of_renaming(model: str, stored: dict[str, Any], given: dict[str, Any]) -> None:
    """Only a warning, since the new source may as well hold other events."""
    gone = sorted(name for name in stored.keys() - given.keys() if "id" in stored[name])
    new = sorted(name for name in given.keys() - stored.keys() if "id" in given[name])
    if gone and new:
        log.warning(
            "%s: the ids that came from %s are not known under %s, so a repeat of one counts "
            "again. If the source was only renamed, give it its old name back.",
            *(model, some_of(gone), some_of(new)),
        )


def _first_change(stored: dict[str, Any], given: dict[str, Any]) -> tuple[str, Any, Any] | None:
    shared = sorted(stored["sources"].keys() & given["sources"].keys())
    pairs = [(stored["sources"][name], given["sources"][name]) for name in shared]
    for was, now in [*pairs, (stored["model"], given["model"])]:
        for setting in was | now:
            if was.get(setting) != now.get(setting):
                return setting, was.get(setting), now.get(setting)
    return None


def _shown(value: Any) -> str:
    if isinstance(value, bool) or value is None:
        return "set" if value else "unset"
    plain = value[0] if isinstance(value, list) and len(value) == 1 else value
    return f"= {json.dumps(plain, ensure_ascii=False)}"
