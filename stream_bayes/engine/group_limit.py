"""Keeping a model within `max_groups`."""

from collections.abc import Mapping

import polars as pl

from stream_bayes.config import Config
from stream_bayes.engine.tables import GROUPS
from stream_bayes.errors import LimitError
from stream_bayes.models.operator import Limited
from stream_bayes.store.counts import StoredCounts


class ModelFullError(LimitError):
    """A batch would take a model past `max_groups`."""

    def __init__(self, model: str, message: str) -> None:
        super().__init__(message)
        self.model = model


def check_group_limit(
    config: Config, name: str, counts: StoredCounts, added: Mapping[str, pl.DataFrame]
) -> None:
    """Call it under the model's lock, so that it sees every other worker's groups."""
    if not isinstance(operator := config.operator(name), Limited):
        return
    limit = operator.group_limit
    for table in (one for one in added if one.partition("@")[0] == limit.table):
        # Counting the keys reads them all, so it waits until there could be too many.
        stored = counts.plain(GROUPS).get(table)
        bound = (limit.most if stored is None else stored) + len(added[table])
        if bound > limit.most and (bound := counts.size(table)) > limit.most:
            raise ModelFullError(
                name,
                f"{config.place_of(name, 'max_groups')}: more than {limit.most:,} "
                f"{limit.advice}, or raise this limit.",
            )
        counts.add_plain(GROUPS, {table: bound - (stored or 0)})
