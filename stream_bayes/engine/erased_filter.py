"""Keeping erased people out of the store, when they post again or a source is read again."""

from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

from stream_bayes.config import Config
from stream_bayes.events.events import Events, read_events
from stream_bayes.events.json_records import JsonRecords
from stream_bayes.events.records import Mask
from stream_bayes.models.experiment.counting.facts import IS_LINK
from stream_bayes.models.person import events_of
from stream_bayes.store.connection import Connection
from stream_bayes.store.erased import ANY_ID_FIELD, ERASED_POST, ErasedIds


class ErasedFilter:
    """For some models of one source."""

    def __init__(
        self, connection: Connection, config: Config, source: str, models: Iterable[str]
    ) -> None:
        self._erased, self._event_id = ErasedIds(connection), config.sources[source].id
        self._erased_under = self._erased.fields()
        self.fields: dict[str, str | None] = {}
        """Those that may hold an erased id."""
        self._id_fields: set[str] = set()
        if not self._erased_under:
            return
        for operator in map(config.operator, models):
            own = operator.id_fields(operator.fingerprint)
            if operator.keeps_event_ids and self._event_id:
                own = {self._event_id: None, **own}
            read = [use.field for use in operator.fields]
            named = {field: None for field in read if field.lower() in self._erased_under}
            self._id_fields.update(own)
            for field, overruling in {**named, **own}.items():
                self.fields[field] = self.fields.get(field) or overruling

    def matches(self, events: Events) -> Mask:
        return events_of(events, self.fields, self._among)

    def without_links(self, facts: pl.DataFrame) -> pl.DataFrame:
        """Someone else may still sign in on an erased person's device."""
        if not any(self.fields.values()):
            return facts
        linked = facts.filter(IS_LINK)["id"]
        erased = [one for field in self._id_fields for one in self._among(field, linked)]
        is_erased = pl.col("id").is_in(erased) | pl.col("detail").is_in(erased)
        return facts.filter(~(IS_LINK & is_erased))

    def _among(self, field: str, ids: pl.Series) -> list[str]:
        scopes = {field.lower(), ANY_ID_FIELD} if field in self._id_fields else {field.lower()}
        return [
            one for scope in scopes & self._erased_under for one in self._erased.among(scope, ids)
        ]


def screened(
    config: Config, connection: Connection, source: str, posts: Sequence[bytes]
) -> Sequence[bytes]:
    """The posts as they may be stored: blank, where they are an erased person's."""
    erased = ErasedFilter(connection, config, source, config.models_of(source))
    if not erased.fields:
        return posts
    settings = config.sources[source]
    records = JsonRecords(posts, np.arange(len(posts)), settings)
    events = read_events(records, list(erased.fields), settings)
    theirs = set(events.offsets[erased.matches(events)].tolist())
    return [ERASED_POST if at in theirs else post for at, post in enumerate(posts)]
