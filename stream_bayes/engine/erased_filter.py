"""Keeping erased ids out of a batch, so that reading a source again doesn't bring them back."""

from collections.abc import Iterable
from typing import cast

import numpy as np
import polars as pl

from stream_bayes.events.events import Events
from stream_bayes.events.records import Mask
from stream_bayes.models.classifier.operator import ClassifierOperator
from stream_bayes.models.experiment.counting.facts import IS_LINK
from stream_bayes.models.experiment.operator import ExperimentOperator
from stream_bayes.models.operator import Operator
from stream_bayes.store.connection import Connection
from stream_bayes.store.facts import ErasedIds


class ErasedFilter:
    def __init__(self, connection: Connection, operator: Operator) -> None:
        self._operator, self._erased = operator, ErasedIds(connection)
        has_ids = isinstance(operator, ExperimentOperator | ClassifierOperator)
        self._applies = has_ids and self._erased.any()

    def matches(self, events: Events) -> Mask:
        found = np.zeros(len(events), np.bool_)
        for ids in self._id_columns(events) if self._applies else ():
            found |= ids.is_in(self._erased.among(ids)).fill_null(False).to_numpy()
        return found

    def without_erased(self, facts: pl.DataFrame) -> pl.DataFrame:
        """Another's event may still link to an erased id."""
        if not self._applies:
            return facts
        erased = self._erased.among(facts["id"])
        return facts.filter(
            ~pl.col("id").is_in(erased), ~(IS_LINK & pl.col("detail").is_in(erased))
        )

    def _id_columns(self, events: Events) -> Iterable[pl.Series]:
        if isinstance(self._operator, ClassifierOperator):
            return self._operator.ids(events)
        extraction = cast(ExperimentOperator, self._operator).extraction
        return [extraction.ids(events)] if extraction.id_fields else []
