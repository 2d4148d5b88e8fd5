"""Which models a store holds, and under which settings they were counted."""

import json
from typing import Any, NamedTuple
from uuid import uuid4

from stream_bayes.store.checkpoints import WriteConflictError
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
    state: str
    """Its runtime's own, such as the rules that an experiment's counts follow."""
    timeline: str
    """After a failover a version may be given out again, so compare versions only within one."""

    @property
    def settings(self) -> dict[str, Any]:
        """The fingerprint: what shapes the counts, of the `model` and of each of its `sources`."""
        settings: dict[str, Any] = json.loads(self.fingerprint)
        return settings


NO_RECORD = ModelRecord(0, '{"sources": {}, "origins": {}}', 0, "", "", "")
"""For a model that the store lacks. No model has its id, so it has no rows."""


def store_id(connection: Connection) -> str:
    return str(connection.run("SELECT id FROM stream_bayes")[0][0])


def records(connection: Connection) -> dict[str, ModelRecord]:
    found = connection.run(
        f"""SELECT name, id, fingerprint, version, stopped, generations, {connection.timeline}
        FROM models WHERE fingerprint <> ''"""
    )
    return {name: ModelRecord(*record) for name, *record in found}


def states(connection: Connection) -> dict[int, str]:
    """By the model's id."""
    return dict(connection.run("SELECT id, generations FROM models"))


def lock_model(connection: Connection, model: int) -> str:
    """Gives its state. Raises WriteConflictError if the model has been reset."""
    found = connection.run(
        "UPDATE models SET version = version WHERE id = ? RETURNING generations", model
    )
    if not found:
        raise WriteConflictError
    return str(found[0][0])


def set_state(connection: Connection, model: int, state: str) -> None:
    connection.run("UPDATE models SET generations = ? WHERE id = ?", state, model)


def lock(connection: Connection) -> None:
    """Keep other workers from changing the list of models until this transaction ends."""
    connection.run("UPDATE stream_bayes SET models = models")


def add(connection: Connection, name: str, fingerprint: str) -> int:
    [(number,)] = connection.run("UPDATE stream_bayes SET models = models + 1 RETURNING models")
    connection.run("INSERT INTO models VALUES (?, ?, ?, 0, '', '')", name, number, fingerprint)
    return int(number)


def add_reader(connection: Connection, name: str) -> int:
    """A further set of checkpoints and event ids for a model. It goes when the model does."""
    return add(connection, f"{name}/{uuid4().hex}", "")


def remove_reader(connection: Connection, reader: int) -> None:
    connection.run("DELETE FROM models WHERE id = ?", reader)


def amend(connection: Connection, name: str, fingerprint: str) -> None:
    connection.run("UPDATE models SET fingerprint = ? WHERE name = ?", fingerprint, name)


def set_stopped(connection: Connection, name: str, reason: str) -> None:
    connection.run("UPDATE models SET stopped = ? WHERE name = ?", reason, name)


def remove(connection: Connection, name: str) -> None:
    """Forget a model. Its rows are for `sweep`, in a later transaction, which can't deadlock."""
    # The names of its readers go on with "/", and "0" comes next in sort order.
    connection.run(
        "DELETE FROM models WHERE name = ? OR (name > ? AND name < ?)", name, f"{name}/", f"{name}0"
    )


def sweep(connection: Connection) -> None:
    """Delete the rows of models that were removed."""
    # A model that has any rows has checkpoints.
    gone = connection.run(
        "SELECT DISTINCT model FROM checkpoints WHERE model NOT IN (SELECT id FROM models)"
    )
    for (model,) in sorted(gone):
        for table, key in PRIMARY_KEYS.items():
            if key[0] == "model":
                connection.run(f"DELETE FROM {table} WHERE model IN (?, ?)", model, -model)
