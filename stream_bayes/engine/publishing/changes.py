"""Reading the log of changes."""

import msgspec

from stream_bayes import limits
from stream_bayes.config import Config
from stream_bayes.errors import ConfigError
from stream_bayes.publishing.messages import Message
from stream_bayes.settings import setting_named
from stream_bayes.store.announcements import Announcements
from stream_bayes.store.database import Database


class Changes(msgspec.Struct):
    changes: list[Message]
    """Oldest first."""
    more: bool
    """Whether older ones were left out."""


def read_changes(
    config: Config,
    database: Database,
    last: int,
    *,
    model: str | None = None,
    kind: str | None = None,
    since: str | None = None,
    until: str | None = None,
) -> Changes:
    if not 1 <= last <= limits.CHANGES_KEPT:
        raise ConfigError(f"last: give a number from 1 to {limits.CHANGES_KEPT:,}.")
    if model is not None:
        config.model(model)
    period = {}
    for name, text in {"since": since, "until": until}.items():
        with setting_named(name):
            period[name] = config.parse_time(model or min(config.models), text) if text else None
    with database.reading() as connection:
        found = Announcements(connection).newest(last + 1, model=model, kind=kind, **period)
    decode = msgspec.json.Decoder(Message).decode
    return Changes([decode(message) for message in found[-last:]], more=len(found) > last)
