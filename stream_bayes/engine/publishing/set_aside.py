"""The messages that a destination will never take. They are kept as rejected events are."""

from collections import Counter
from collections.abc import Mapping
from hashlib import sha256

from stream_bayes.engine.tables import REJECTS
from stream_bayes.store.connection import Connection
from stream_bayes.store.counts import StoredCounts
from stream_bayes.store.outbox import Record
from stream_bayes.store.rejects import Reject, Rejects


def set_aside_id(destination: str) -> int:
    """What stands for a model's id. It is negative, and so is no model's."""
    return -1 - int.from_bytes(sha256(destination.encode()).digest()[:7])


class SetAside:
    def __init__(self, connection: Connection, destination: str) -> None:
        self._rejects = Rejects(connection, set_aside_id(destination))
        self._counts = StoredCounts(connection, set_aside_id(destination))

    def add(self, refused: Mapping[Record, str], now: int) -> None:
        """Call under the outbox's lock. A message's key is kept as its partition."""
        self._rejects.add([Reject(one.key, 0, why, one.body, now) for one, why in refused.items()])
        self._counts.add_plain(REJECTS, Counter(refused.values()))

    def count(self) -> int:
        return sum(self._counts.plain(REJECTS).values())

    def prune(self, now: int) -> None:
        self._rejects.prune(now)
