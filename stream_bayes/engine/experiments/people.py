"""Questions about single people, answered from the facts: explain and export."""

from collections.abc import Iterator

import polars as pl

from stream_bayes.config import Config
from stream_bayes.engine.registration import record_of
from stream_bayes.engine.upgrade import upgrade_models
from stream_bayes.errors import ConfigError
from stream_bayes.events.values import name_of
from stream_bayes.models.experiment.counting.explanation import (
    Explanation,
    explained,
    participant_rows,
)
from stream_bayes.models.experiment.counting.generations import Generations
from stream_bayes.models.experiment.counting.people import People, owners, people_of
from stream_bayes.models.experiment.operator import ExperimentOperator
from stream_bayes.settings import listed
from stream_bayes.store.connection import Connection
from stream_bayes.store.database import Database
from stream_bayes.store.facts import StoredFacts


def explain(config: Config, database: Database, name: str, unit: str, now: int) -> Explanation:
    upgrade_models(database, config, now)
    with database.reading() as connection:
        facts, state = _opened(connection, config, name)
        loaded, person = load_person(facts, name_of(unit))
        return explained(loaded, person, state, _segments(config, name))


def export(config: Config, database: Database, name: str, now: int) -> Iterator[pl.DataFrame]:
    """A row per person and run, a page at a time, all from one snapshot. There is at least one."""
    upgrade_models(database, config, now)
    with database.reading() as connection:
        (facts, state), after = _opened(connection, config, name), ""
        while len(page := facts.page(after)) or not after:
            yield participant_rows(*people_of(page, facts.read), state, _segments(config, name))
            if page.is_empty():
                return
            after = page["id"][-1]


def _opened(connection: Connection, config: Config, name: str) -> tuple[StoredFacts, Generations]:
    if not isinstance(config.operator(name), ExperimentOperator):
        raise ConfigError(f'"{name}" is no experiment, so it keeps no facts of users.')
    if record := record_of(connection, config, name):
        return StoredFacts(connection, record.id), Generations.decode(record.generations)
    return StoredFacts(connection, 0), Generations.first(config.rules[name])


def _segments(config: Config, name: str) -> list[str]:
    return listed(config.fingerprint(name).get("by"))


def load_person(facts: StoredFacts, unit: str) -> tuple[People, pl.Series]:
    loaded = People(facts.read, facts.read(given := pl.Series("id", [unit])))
    loaded.load(person := owners(given, loaded.facts))
    loaded.load_members(person)
    return loaded, person
