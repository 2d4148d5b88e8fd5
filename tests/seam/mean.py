"""A whole kind of model that the package knows nothing of: the mean of a number, by group."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar

import polars as pl

from stream_bayes.models.keys import group_of, key_of, key_rejections
from stream_bayes.models.kinds import Kind
from stream_bayes.models.operator import Operator, fields_named
from stream_bayes.models.runtime import Runtime, View
from stream_bayes.models.settings import Model
from stream_bayes.report import Columns, ModelReport, Row, figure
from stream_bayes.settings import Names, ShapesCounts, listed

TABLE = "sums"
THOUSANDTHS = 1_000  # A store adds only whole numbers.


@dataclass(frozen=True, kw_only=True)
class Mean(Model):
    of: ShapesCounts[str]
    """The field of the number"""
    by: ShapesCounts[Names | None] = None
    """Fields to group by"""


class MeanRow(Row, kw_only=True):
    shown: ClassVar[Columns] = ("readings", "mean")

    readings: Annotated[int, figure("Numbers counted", "count")]
    mean: Annotated[float, figure("Their mean", "amount")]

    @property
    def size(self):
        return self.readings


class MeanReport(ModelReport, kw_only=True):
    total: Annotated[float, figure("The sum of all numbers", "amount")] = 0
    rows: Sequence[MeanRow] = ()


class MeanOperator(Operator):
    kind, report_type = "mean", MeanReport

    def __init__(self, settings):
        super().__init__(settings)
        self.of, self.by = settings.of, listed(settings.by)
        self.fields += fields_named(of=self.of, by=self.by)

    def validate(self, events, source):
        yield from events.missing_rejections(self.of)
        yield from events.number_rejections(self.of)
        yield from key_rejections(events, self.by)

    def count(self, events, context):
        total = (events.number(self.of) * THOUSANDTHS).round().cast(pl.Int64)
        rows = pl.DataFrame([key_of(events, self.by), context.moments(events)])
        return {TABLE: rows.with_columns(n=1, total=total)}


class MeanRuntime(Runtime):
    def view(self, snapshot, query):
        sums = snapshot.counts.totals(TABLE)
        rows = [
            MeanRow(group=group_of(self.operator.by, key), readings=n, mean=total / THOUSANDTHS / n)
            for key, n, total in sums.rows()
        ]
        return View(MeanReport(total=sums["total"].sum() / THOUSANDTHS, rows=rows))


MEAN = Kind(Mean, MeanOperator, MeanRuntime)
