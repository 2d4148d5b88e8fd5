"""Which models a store holds, and under which settings they were counted."""

from typing import NamedTuple

from stream_bayes.store.connection import Connection
from stream_bayes.store.schema import PRIMARY_KEYS


class ModelRecord(NamedTuple):
    id: int
    """Never used again after a reset, so a worker that missed the reset can't add to the new."""
    fingerprint: str
    version: int
    """Rises with every commit that changes the model's counts."""
    stopped: str
    """Why it no longer counts, or empty."""


def store_id(connection: Connection) -> str:
    return str(connection.run("SELECT id FROM stream_bayes")[0][0])


def records(connection: Connection) -> dict[str, ModelRecord]:
    found = connection.run("SELECT name, id, fingerprint, version, stopped FROM models")
    return {name: ModelRecord(*record) for name, *record in found}


def lock(connection: Connection) -> None:
    """Keep other workers from changing the list of models until this transaction ends."""
    connection.run("UPDATE stream_bayes SET models = models")


def add(connection: Connection, name: str, fingerprint: str) -> int:
    [(number,)] = connection.run("UPDATE stream_bayes SET models = models + 1 RETURNING models")
    connection.run("INSERT INTO models VALUES (?, ?, ?, 0, '')", name, number, fingerprint)
    return int(number)


def amend(connection: Connection, name: str, fingerprint: str) -> None:
    connection.run("UPDATE models SET fingerprint = ? WHERE name = ?", fingerprint, name)


def set_stopped(connection: Connection, name: str, reason: str) -> None:
    connection.run("UPDATE models SET stopped = ? WHERE name = ?", reason, name)


def remove(connection: Connection, name: str) -> None:
    """Forget a model. Its rows are for `sweep`, in a later transaction, which can't deadlock."""
    connection.run("DELETE FROM models WHERE name = ?", name)


def sweep(connection: Connection) -> None:
    """Delete the rows of models that were removed."""
    # A model that has any rows has positions.
    gone = connection.run(
        "SELECT DISTINCT model FROM positions WHERE model NOT IN (SELECT id FROM models)"
    )
    for (model,) in sorted(gone):
        for table, key in PRIMARY_KEYS.items():
            if key[0] == "model":
                connection.run(f"DELETE FROM {table} WHERE model = ?", model)
