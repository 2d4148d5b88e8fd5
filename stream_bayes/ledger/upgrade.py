"""The part of the migration from format 1 that needs a model's settings."""

import json
from fnmatch import fnmatch
from pathlib import PurePath

from stream_bayes.config import Config
from stream_bayes.ledger.accounts import source_keys
from stream_bayes.ledger.entry import KEYS
from stream_bayes.ledger.posting import post
from stream_bayes.models.experiment import Experiment
from stream_bayes.models.experiment.users import ARMS, EXCLUDED, VARIANTS
from stream_bayes.models.keyed import unpack
from stream_bayes.store import catalog
from stream_bayes.store.catalog import Account
from stream_bayes.store.connection import Connection
from stream_bayes.store.counts import StoredCounts
from stream_bayes.store.database import Database
from stream_bayes.store.positions import NO_TIME, Positions
from stream_bayes.store.states import States
from stream_bayes.store.watermarks import Watermarks


def upgrade_models(database: Database, config: Config) -> None:
    """Give format 1's models their watermarks, and its experiments their delays and days."""
    with database.reading() as connection:
        if not _outdated(connection, config):
            return
    with database.writing() as connection:
        catalog.lock(connection)
        for name, account in _outdated(connection, config).items():
            _upgrade(connection, config, name, account)


def _outdated(connection: Connection, config: Config) -> dict[str, Account]:
    return {
        name: account
        for name, account in sorted(catalog.entries(connection).items())
        if name in config.models and "origins" not in json.loads(account.fingerprint)
    }


def _upgrade(connection: Connection, config: Config, name: str, account: Account) -> None:
    stored, (model, sources) = json.loads(account.fingerprint), config.models[name]
    positions = Positions(connection, account.id).all()
    locations = {source: config.sources[source]._location() for source in sources}
    newest = {
        source: [
            position.newest
            for partition, position in positions.items()
            if len(sources) == 1 or _is_of(partition, locations[source] or f"http:{source}")
        ]
        for source in sources
    }
    stored["origins"] = {key: [key, None] for key in stored["sources"]}
    # A source was renamed just now if what it names has been read before.
    gone = [key for key in stored["sources"] if key not in sources]
    for source, location in locations.items():
        is_read = location and any(_is_of(partition, location) for partition in positions)
        if len(gone) == 1 and source not in stored["sources"] and is_read:
            stored["origins"][gone[0]][1] = location
    account = account._replace(fingerprint=json.dumps(stored))
    counts = StoredCounts(connection, account.id)
    counts.lock()
    if stored["model"] != config.fingerprint(name):
        return  # It is refused, or starts afresh.
    catalog.amend(connection, name, account.fingerprint)
    for source, key in source_keys(config, name, account).items():
        Watermarks(connection, account.id).advance(key, max(newest[source], default=NO_TIME), None)
    if isinstance(model, Experiment) and config.is_timed(name):
        latest = Positions(connection, account.id).newest()
        for table in (ARMS, VARIANTS, EXCLUDED):
            counts.clear(table)
        for states in States(connection, account.id, KEYS).pages():
            post(counts, model._rules(timed=True).count(unpack(states)), latest, mirrored=False)


def _is_of(partition: str, location: str) -> bool:
    if location.startswith("file:"):  # Its folder may have moved.
        return fnmatch(PurePath(partition.partition("#")[0]).name, PurePath(location).name)
    return location in (partition, partition.rpartition("/")[0])
