"""The part of the migration from format 1 that needs a model's settings."""

import json
from fnmatch import fnmatch
from pathlib import PurePath

from stream_bayes.config import Config
from stream_bayes.engine.deltas import apply_delta
from stream_bayes.engine.model_batch import KEYS
from stream_bayes.engine.registration import source_keys
from stream_bayes.models.experiment.operator import ExperimentOperator
from stream_bayes.models.experiment.users import ARMS, EXCLUDED, VARIANTS
from stream_bayes.models.keyed import unpack
from stream_bayes.store import catalog
from stream_bayes.store.catalog import ModelRecord
from stream_bayes.store.checkpoints import NO_TIME, Checkpoints
from stream_bayes.store.connection import Connection
from stream_bayes.store.counts import StoredCounts
from stream_bayes.store.database import Database
from stream_bayes.store.states import States
from stream_bayes.store.watermarks import Watermarks


def upgrade_models(database: Database, config: Config) -> None:
    """Give format 1's models their watermarks, and its experiments their delays and days."""
    with database.reading() as connection:
        if not _outdated(connection, config):
            return
    with database.writing() as connection:
        catalog.lock(connection)
        for name, record in _outdated(connection, config).items():
            _upgrade(connection, config, name, record)


def _outdated(connection: Connection, config: Config) -> dict[str, ModelRecord]:
    return {
        name: record
        for name, record in sorted(catalog.records(connection).items())
        if name in config.models and "origins" not in json.loads(record.fingerprint)
    }


def _upgrade(connection: Connection, config: Config, name: str, record: ModelRecord) -> None:
    stored, sources = json.loads(record.fingerprint), config.models[name].sources
    checkpoints = Checkpoints(connection, record.id).all()
    locations = {source: config.sources[source].location for source in sources}
    newest = {
        source: [
            checkpoint.max_event_time
            for partition, checkpoint in checkpoints.items()
            if len(sources) == 1 or _is_of(partition, locations[source] or f"http:{source}")
        ]
        for source in sources
    }
    stored["origins"] = {key: [key, None] for key in stored["sources"]}
    # A source was renamed just now if what it names has been read before.
    gone = [key for key in stored["sources"] if key not in sources]
    for source, location in locations.items():
        is_read = location and any(_is_of(partition, location) for partition in checkpoints)
        if len(gone) == 1 and source not in stored["sources"] and is_read:
            stored["origins"][gone[0]][1] = location
    record = record._replace(fingerprint=json.dumps(stored))
    counts = StoredCounts(connection, record.id)
    counts.lock()
    if stored["model"] != config.fingerprint(name):
        return  # It is refused, or starts afresh.
    catalog.amend(connection, name, record.fingerprint)
    for source, key in source_keys(config, name, record).items():
        Watermarks(connection, record.id).advance(key, max(newest[source], default=NO_TIME), None)
    if isinstance(operator := config.operator(name), ExperimentOperator) and config.is_timed(name):
        latest = Checkpoints(connection, record.id).max_event_time()
        for table in (ARMS, VARIANTS, EXCLUDED):
            counts.clear(table)
        for states in States(connection, record.id, KEYS).pages():
            apply_delta(
                counts, operator.rules(timed=True).count(unpack(states)), latest, replicated=False
            )


def _is_of(partition: str, location: str) -> bool:
    if location.startswith("file:"):  # Its folder may have moved.
        return fnmatch(PurePath(partition.partition("#")[0]).name, PurePath(location).name)
    return location in (partition, partition.rpartition("/")[0])
