"""The part of the migration from format 1 that needs a model's settings."""

import json
from fnmatch import fnmatch
from pathlib import PurePath
from typing import Any

import polars as pl
from msgspec.structs import replace

from stream_bayes.config import Config
from stream_bayes.engine.classifiers.unlearning import start_event_log
from stream_bayes.engine.experiments.recounts import recount_page
from stream_bayes.engine.registration import first_change, source_keys
from stream_bayes.engine.tables import KEYS
from stream_bayes.models.classifier.keyed import unpack
from stream_bayes.models.experiment.counting.facts import EXPOSURE, facts_of
from stream_bayes.models.experiment.counting.generations import MAIN_READER, Generations, Stream
from stream_bayes.models.experiment.counting.tables import MATCHED
from stream_bayes.models.experiment.goals import Goal
from stream_bayes.models.experiment.rules import Rules
from stream_bayes.models.keys import group_key
from stream_bayes.settings import LATEST
from stream_bayes.store import catalog
from stream_bayes.store.catalog import ModelRecord
from stream_bayes.store.checkpoints import NO_TIME, Checkpoints
from stream_bayes.store.connection import Connection
from stream_bayes.store.counts import StoredCounts
from stream_bayes.store.database import Database
from stream_bayes.store.facts import StoredFacts
from stream_bayes.store.states import States
from stream_bayes.store.watermarks import Watermarks


def upgrade_models(database: Database, config: Config, now: int) -> None:
    """Give format 1's models their watermarks, and its experiments their facts.

    It is one transaction, so a kill loses nothing.
    """
    with database.reading() as connection:
        if not _outdated(connection, config):
            return
    with database.writing() as connection:
        catalog.lock(connection)
        for name, record in _outdated(connection, config).items():
            _upgrade(connection, config, name, record, now)


def _outdated(connection: Connection, config: Config) -> dict[str, ModelRecord]:
    return {
        name: record
        for name, record in sorted(catalog.records(connection).items())
        if name in config.models and "origins" not in json.loads(record.fingerprint)
    }


def _upgrade(
    connection: Connection, config: Config, name: str, record: ModelRecord, now: int
) -> None:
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
    is_experiment = stored["model"]["kind"] == "experiment"
    rules = _rules(config, name, stored["model"]) if is_experiment else None
    record = record._replace(fingerprint=json.dumps(stored))
    StoredCounts(connection, record.id).lock()
    change = first_change(config, name, record)
    if change and not rules:
        return  # It is refused, or starts afresh.
    catalog.amend(connection, name, record.fingerprint)
    for source, key in source_keys(config, name, record).items():
        Watermarks(connection, record.id).advance(key, max(newest[source], default=NO_TIME), None)
    if stored["model"]["kind"] == "classifier":
        start_event_log(connection, record.id, stored["model"]["time"], now)
    if rules:
        _lines_to_facts(connection, record.id, rules, now)


def _rules(config: Config, name: str, fingerprint: dict[str, Any]) -> Rules:
    """What format 1 counted by. They are taken out of its fingerprint, since they may change."""
    goals, meanings = {}, {}
    for setting in [key for key in fingerprint if f"{key}.within" in fingerprint]:
        when, within = fingerprint.pop(setting), fingerprint.pop(f"{setting}.within")
        goals[setting.removeprefix("goals.")] = Goal(when=when, within=within).rule
        meanings[setting] = {setting: when}
    if len(meanings) == 1 and "goal" in config.fingerprint(name).get("goals", {}):
        meanings = {"goal": {"goal": when}}
    fingerprint["goals"] = meanings
    keeps_first = fingerprint.pop("crossover", None) == ["first"]
    return Rules(name=name, timed=fingerprint["time"], keeps_first=keeps_first, goals=goals)


def _lines_to_facts(connection: Connection, model: int, rules: Rules, now: int) -> None:
    """Format 1 kept a line for each exposure, `e`, and each conversion, `g`, that it needed."""
    state = Generations.first(replace(rules, goals={}))
    for goal in rules.goals.values():
        state.last_kind += 1
        state.streams.append(Stream(kind=state.last_kind, definition=goal.steps[0], format_1=goal))
    state.change(rules, lambda: MAIN_READER)
    kinds = {
        group_key([name]): goal.kinds[goal.steps[0]] for name, goal in state.wanted.goals.items()
    }
    first, lines = LATEST, States(connection, model, KEYS)
    for page in map(unpack, lines.pages()):
        exposures = page.filter(pl.col("fact").str.starts_with("e\t"))
        details = exposures["fact"].str.slice(2)
        facts = [facts_of(exposures["key"], EXPOSURE, exposures["time"], details)]
        for key, kind in kinds.items():
            own = page.filter(fact=f"g\t{key}")
            facts.append(facts_of(own["key"], kind, own["time"] if rules.timed else now))
        StoredFacts(connection, model).add(pl.concat(facts))
        first = int(exposures["time"].to_numpy().min(initial=first))
    lines.clear()
    counts = StoredCounts(connection, model)
    matched = counts.plain(MATCHED)
    for table in ("arms", "variants", "excluded", MATCHED):
        counts.clear(table)
    counts.add_plain(MATCHED, {str(kind): matched.get(goal, 0) for goal, kind in kinds.items()})
    state.format_1_times = first, Checkpoints(connection, model).max_event_time()
    catalog.set_generations(connection, model, state.encode())
    while recount_page(connection, model, now).needs_recount():
        pass


def _is_of(partition: str, location: str) -> bool:
    if location.startswith("file:"):  # Its folder may have moved.
        return fnmatch(PurePath(partition.partition("#")[0]).name, PurePath(location).name)
    return location in (partition, partition.rpartition("/")[0])
