"""Erasing a person from an experiment: their facts go, and their counts are taken back."""

import polars as pl

from stream_bayes.engine.experiments.people import load_person
from stream_bayes.engine.experiments.recounts import add_counts, bucket_reference, recount_page
from stream_bayes.engine.tables import id_space
from stream_bayes.models.experiment.counting.facts import EXPOSURE, IS_LINK, KIND
from stream_bayes.models.experiment.counting.generations import Generations
from stream_bayes.models.experiment.counting.people import Fold
from stream_bayes.models.experiment.counting.tables import tables_of
from stream_bayes.models.person import Person, is_unique
from stream_bayes.settings import LATEST
from stream_bayes.store import catalog
from stream_bayes.store.catalog import ModelRecord
from stream_bayes.store.checkpoints import CheckpointMovedError
from stream_bayes.store.connection import Connection
from stream_bayes.store.counts import StoredCounts
from stream_bayes.store.database import Database
from stream_bayes.store.facts import StoredFacts
from stream_bayes.store.retrying import retried
from stream_bayes.store.states import States


def ids_of(connection: Connection, record: ModelRecord, unit: str) -> list[str]:
    # This fails the batches in flight, so no login is committed until the ids are erased.
    state = Generations.decode(catalog.generations_for_update(connection, record.id))
    state.erasures += 1
    catalog.set_generations(connection, record.id, state.encode())
    loaded, person = load_person(StoredFacts(connection, record.id), unit)
    return loaded.facts_of(person)["id"].unique().to_list()


def erase_person(
    database: Database, name: str, record: ModelRecord, person: Person, now: int
) -> int:
    """Returns how many facts went."""
    stored = record.settings
    fields = [*stored["model"].get("unit", ()), *stored["model"].get("anonymous", ())]
    event_ids = {key: one["id"][0] for key, one in stored["sources"].items() if "id" in one}
    is_known = any(map(person.is_named_by, fields or event_ids.values()))
    ids = [one for one in person.ids if is_known or is_unique(one)]
    # An event that is only numbered like the user stays known, or it could count twice.
    spaces = [id_space(key) for key, field in event_ids.items() if person.is_named_by(field)]
    with database.reading() as connection:
        exposures = f"FROM facts WHERE model = ? AND kind = {EXPOSURE}"
        details = connection.run(f"SELECT DISTINCT detail {exposures}", record.id)
        named = [detail for (detail,) in details if person.is_mentioned(detail)]
        others = [
            id_
            for detail in named
            for (id_,) in connection.run(f"SELECT id {exposures} AND detail = ?", record.id, detail)
        ]

    def attempt() -> int:
        while True:
            with database.writing() as connection:
                if not recount_page(connection, record.id, now).needs_recount():
                    break
        with database.writing() as connection:
            renamed = {one: person.redacted(one) for one in named}
            return _take_back(connection, record.id, ids, spaces, others, renamed, now)

    return retried(attempt)


def _take_back(
    connection: Connection,
    model: int,
    ids: list[str],
    id_spaces: list[str],
    others: list[str],
    renamed: dict[str, str],
    now: int,
) -> int:
    """`others` are in segments that are named after the person, and are `renamed`."""
    stored = {one.id: one.generations for one in catalog.records(connection).values()}.get(model)
    if stored is None:
        return 0
    if (state := Generations.decode(stored)).needs_recount():
        raise CheckpointMovedError

    def change(before: pl.DataFrame) -> pl.DataFrame:
        is_theirs = pl.col("id").is_in(ids) | (IS_LINK & pl.col("detail").is_in(ids))
        detail = pl.when(KIND == EXPOSURE).then(pl.col("detail").replace(renamed))
        return before.filter(~is_theirs).with_columns(detail.otherwise("detail"))

    for reader in sorted({model, *(stream.reader or model for stream in state.streams)}):
        for space in id_spaces:
            States(connection, reader, space).delete(ids, LATEST)
    facts, own = StoredFacts(connection, model), pl.Series("id", [*ids, *others], pl.String)
    touched = pl.concat([own, facts.read(own.unique()).filter(IS_LINK)["detail"]]).unique()
    facts.lock(touched)
    outcomes, signs = Fold(facts, state.served, state.frozen).apply(touched, change, touched)
    before = facts.read(touched)
    facts.replace(touched, kept := change(before))
    if catalog.generations_for_update(connection, model) != stored:
        raise CheckpointMovedError
    newest = bucket_reference(connection, model, now)
    tables = tables_of(outcomes, signs, state.served, newest)
    add_counts(StoredCounts(connection, model), state.generation, tables, newest)
    return len(before) - len(kept)
