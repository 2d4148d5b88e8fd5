"""Removing one person from every model, and from the rejects and the inbox."""

import json
import re
from contextlib import suppress
from typing import Any

import msgspec
import polars as pl

from stream_bayes.config import Config
from stream_bayes.engine.classifiers.unlearning import erase_events
from stream_bayes.engine.experiments.people import load_person
from stream_bayes.engine.experiments.recounts import add_counts, bucket_reference, recount_page
from stream_bayes.engine.tables import id_space
from stream_bayes.engine.upgrade import upgrade_models
from stream_bayes.events.paths import flattened
from stream_bayes.events.values import name_of
from stream_bayes.models.classifier.operator import ClassifierOperator
from stream_bayes.models.experiment.counting.facts import IS_LINK
from stream_bayes.models.experiment.counting.generations import Generations
from stream_bayes.models.experiment.counting.people import Fold
from stream_bayes.models.experiment.counting.tables import tables_of
from stream_bayes.models.experiment.operator import ExperimentOperator
from stream_bayes.settings import LATEST
from stream_bayes.store import catalog
from stream_bayes.store.checkpoints import CheckpointMovedError
from stream_bayes.store.connection import Connection
from stream_bayes.store.counts import StoredCounts
from stream_bayes.store.database import Database
from stream_bayes.store.facts import ErasedIds, StoredFacts
from stream_bayes.store.paging import pages
from stream_bayes.store.schema import PRIMARY_KEYS
from stream_bayes.store.states import States

# A shorter id, such as 12, may be any other field's value by chance.
_DISTINCTIVE_LENGTH = 8


class Erasure(msgspec.Struct):
    ids: list[str]
    facts: int = 0
    rejects: int = 0
    posted_events: int = 0


def erase(config: Config, database: Database, unit: str, now: int) -> Erasure:
    """The facts go last, so that running it again after a kill still finds all of the ids."""
    upgrade_models(database, config, now)
    ids = {name_of(unit)}
    with database.writing() as connection:
        records = catalog.records(connection)
        models = [one.id for _, one in sorted(records.items()) if one.generations]
        # First, so that no login is committed between finding the ids and erasing them.
        for model in models:
            state = Generations.decode(catalog.generations_for_update(connection, model))
            state.erasures += 1
            catalog.set_generations(connection, model, state.encode())
        for model in models:
            loaded, person = load_person(StoredFacts(connection, model), name_of(unit))
            ids.update(loaded.facts_of(person)["id"])
        ErasedIds(connection).add(sorted(ids))
    erasure = Erasure(sorted(ids))
    with database.writing() as connection:
        fields = [
            field
            for operator in config.operators.values()
            if isinstance(operator, ExperimentOperator)
            for field in operator.extraction.id_fields
        ]
        for name, operator in config.operators.items():
            if isinstance(operator, ClassifierOperator):
                event_ids = (config.sources[source].id for source in config.models[name].sources)
                fields += filter(None, [operator.key, *event_ids])
        erasure.rejects = _delete_records(connection, "rejects", ids, fields)
        erasure.posted_events = _delete_records(connection, "inbox", ids, fields)
    for name, record in sorted(records.items()):
        if json.loads(record.fingerprint)["model"]["kind"] == ClassifierOperator.kind:
            erasure.facts += erase_events(database, name, erasure.ids)
    for name, record in sorted(records.items()):
        deleted = None if record.generations else 0
        as_events = erasure.ids if _event_ids_may_be_users(config, name) else []
        while deleted is None:
            with suppress(CheckpointMovedError), database.writing() as connection:
                deleted = _take_back(connection, record.id, erasure.ids, as_events, now)
        erasure.facts += deleted
    database.wipe_deleted()
    return erasure


def _event_ids_may_be_users(config: Config, name: str) -> bool:
    """If not, an event that is numbered like the user stays known, or it could count twice."""
    if not isinstance(operator := config.operators.get(name), ExperimentOperator):
        return True
    fields = {field.casefold() for field in operator.extraction.id_fields}
    own = (config.sources[source].id or "" for source in config.models[name].sources)
    return not fields or any(field.casefold() in fields for field in own)


def _take_back(
    connection: Connection, model: int, ids: list[str], event_ids: list[str], now: int
) -> int | None:
    """Returns how many facts went, or None if it only went on with a recount that is due."""
    stored = {one.id: one.generations for one in catalog.records(connection).values()}.get(model)
    if stored is None:
        return 0
    if (state := Generations.decode(stored)).needs_recount():
        recount_page(connection, model, now)
        return None
    facts, own = StoredFacts(connection, model), pl.Series("id", ids)
    touched = pl.concat([own, facts.read(own).filter(IS_LINK)["detail"]]).unique()
    is_kept = ~pl.col("id").is_in(ids) & ~(IS_LINK & pl.col("detail").is_in(ids))
    facts.lock(touched)
    fold = Fold(facts, state.served, state.frozen)
    outcomes, signs = fold.apply(touched, lambda before: before.filter(is_kept), touched)
    before = facts.read(touched)
    facts.replace(touched, kept := before.filter(is_kept))
    for reader in {model, *(stream.reader or model for stream in state.streams)}:
        for space in States(connection, reader, "").spaces():
            if event_ids and space.startswith(id_space("")):
                States(connection, reader, space).delete(event_ids, LATEST)
    if catalog.generations_for_update(connection, model) != stored:
        raise CheckpointMovedError
    newest = bucket_reference(connection, model, now)
    tables = tables_of(outcomes, signs, state.served, newest)
    add_counts(StoredCounts(connection, model), state.generation, tables, newest)
    return len(before) - len(kept)


def _delete_records(connection: Connection, table: str, ids: set[str], fields: list[str]) -> int:
    """Delete the rows whose `record` names one of the ids."""
    spellings = {one.encode() for one in ids} | {msgspec.json.encode(one)[1:-1] for one in ids}
    token = re.compile(rb"(?<![\w.@-])(?:%b)(?![\w@-])" % b"|".join(map(re.escape, spellings)))
    columns, deleted = ", ".join(PRIMARY_KEYS[table]), 0
    for page in pages(connection, table, f"{columns}, record"):
        for *place, record in page:
            if (token.search(record) or b"\\u" in record) and _mentions(record, ids, fields, token):
                connection.run(f"DELETE FROM {table} WHERE ({columns}) = (?, ?)", *place)
                deleted += 1
    return deleted


def _mentions(record: bytes, ids: set[str], fields: list[str], token: re.Pattern[bytes]) -> bool:
    try:
        event = msgspec.json.decode(record, type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return bool(token.search(record))
    if any(len(found) >= _DISTINCTIVE_LENGTH for found in token.findall(record)):
        return True
    wanted = {field.casefold() for field in fields}
    values = (value for field, value in flattened(event).items() if field.casefold() in wanted)
    return not ids.isdisjoint(name_of(str(value)) for value in values if value is not None)
