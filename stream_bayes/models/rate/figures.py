"""What a rate reports beside its rows: summaries over all groups, and the fitted priors."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Annotated

import msgspec

from stream_bayes.models.rate_rows import RateRow
from stream_bayes.report import Group, ModelReport, Part, Table, figure, label

ALL_GROUPS = "(all)"


class Window(msgspec.Struct):
    start: datetime
    end: datetime


class DrawnRow(RateRow, kw_only=True):
    draw: Annotated[float | None, figure("The rate drawn from its posterior", "rate", metric=False)]


class FittedPrior(Part, kw_only=True):
    name: Annotated[str, label(f"The pool's values, or `{ALL_GROUPS}`", "pool")]
    pool: Annotated[
        Group, figure("Its values of `pool_by`; empty for the prior fitted to all", metric=False)
    ]
    mean: Annotated[float, figure("A fitted prior's rate", "rate", metric="fitted_prior_mean")]
    strength: Annotated[
        float, figure("The trials that a fitted prior is worth", metric="fitted_prior_strength")
    ]
    groups: Annotated[
        int, figure("The groups that it was fitted to", "count", metric="fitted_prior_groups")
    ]

    @property
    def size(self) -> int:
        return self.groups


def _weight(meaning: str, statistic: str) -> msgspec.Meta:
    return figure(meaning, "weight", metric="groups_prior_weight", statistic=statistic)


class RateReport(ModelReport, kw_only=True):
    rows: Sequence[RateRow] = ()
    window: Annotated[
        Window | None, figure("The `start` and `end` of the times counted", metric=False)
    ] = None
    half_life: Annotated[
        str | None, figure("The age at which a trial counts half", metric=False)
    ] = None
    groups: Annotated[int, figure("Groups, whether or not their rows are given", "count")] = 0
    prior_weight_mean: Annotated[
        float | None, _weight("The prior's weight over all groups: its mean", "mean")
    ] = None
    prior_weight_p10: Annotated[float | None, _weight("Its 10th percentile", "p10")] = None
    prior_weight_median: Annotated[float | None, _weight("Its median", "median")] = None
    prior_weight_p90: Annotated[float | None, _weight("Its 90th percentile", "p90")] = None
    faded_share: Annotated[
        float | None, figure("Share of all groups whose prior's weight is 5% or less", "rate")
    ] = None
    priors: Sequence[FittedPrior] = ()

    def tables(self) -> list[Table]:
        priors = Table(self.priors, ("name", "mean", "strength", "groups"), title="Fitted priors")
        return [self.ranking(), *[priors] * bool(self.priors)]

    def ranking(self) -> Table:
        titles = [
            f"{span.start:%F %T} to {span.end:%F %T} UTC" if (span := self.window) else None,
            self.half_life and f"Trials count half after {self.half_life}",
        ]
        return replace(super().ranking(), title=". ".join(filter(None, titles)))
