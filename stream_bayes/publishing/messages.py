"""What is published, and the interface of whatever takes it."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Protocol
from uuid import uuid4

import msgspec

from stream_bayes.errors import UnavailableError
from stream_bayes.report import Group
from stream_bayes.store.outbox import Record


def new_id() -> str:
    """Random, so that a store that is restored from a backup never gives one out again."""
    return f"msg_{uuid4().hex}"


class Message(msgspec.Struct, kw_only=True):
    id: str = msgspec.field(default_factory=new_id)
    type: str
    time: datetime
    model: str | None
    group: Group
    state: str | None
    text: str
    figures: Any

    def record(self, key: str | None = None) -> Record:
        return Record(self.id, key or key_of(self.model, self.group), msgspec.json.encode(self))


def key_of(model: str | None, group: Group) -> str:
    return msgspec.json.encode({"model": model, "group": group}, order="sorted").decode()


class DeliveryError(UnavailableError):
    """Its message never holds the destination's URL or secret."""

    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Destination(Protocol):
    """One thread uses it. Every failure is a DeliveryError."""

    most: int
    """The records in one call of `send`."""

    def send(self, records: Sequence[Record]) -> dict[Record, str]:
        """Return only once the receiver has all but those that it never takes, given with why."""

    def check(self, examples: Sequence[Record] = ()) -> str:
        """Try the settings, and judge `examples` without sending them. Gives what was found."""

    def close(self) -> None: ...
