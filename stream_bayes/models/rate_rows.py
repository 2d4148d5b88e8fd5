"""The figures of a rate, which every kind of model here reports."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, ClassVar
from unicodedata import normalize

import msgspec
import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from stream_bayes.errors import some_of
from stream_bayes.report import Columns, Row, figure, group_name
from stream_bayes.stats import posterior
from stream_bayes.stats.arrays import Floats
from stream_bayes.stats.priors import DiscretePrior, KnownPrior, Prior, resolve_prior

CONFLICT_WORTH_A_WARNING = 0.001
NO_SUCCESS = "Nothing has counted as a success: check how that is spelt, letter case included."


class PosteriorPoint(msgspec.Struct):
    rate: float
    probability: float


# Rows make no cycles, and the collector would walk a large report's again and again.
class RateRow(Row, kw_only=True, omit_defaults=True, gc=False):
    shown: ClassVar[Columns] = (
        "trials",
        "successes",
        "mle",
        "map",
        ("low", "high"),
        "prior_weight",
    )

    trials: Annotated[int | float, figure("Trials; with `half_life`, weighted by age", "count")]
    successes: Annotated[int | float, figure("Trials that succeeded", "count")]
    mle: Annotated[
        float | None,
        figure(
            "The rate by the data alone", "rate", heading="MLE", metric="estimate", estimator="mle"
        ),
    ]
    map: Annotated[
        float | None,
        figure("The most probable rate", "rate", heading="MAP", metric="estimate", estimator="map"),
    ]
    mean: Annotated[
        float | None, figure("The posterior mean", "rate", metric="estimate", estimator="mean")
    ]
    low: Annotated[
        float | None,
        figure(
            "The equal-tailed 95% interval",
            "rate",
            heading="95% interval",
            metric="interval",
            bound="low",
        ),
    ]
    high: Annotated[
        float | None, figure("The interval's upper end", "rate", metric="interval", bound="high")
    ]
    prior_weight: Annotated[
        float | None,
        figure(
            "Share of the MAP estimate that the prior supplies", "weight", heading="prior's weight"
        ),
    ]
    prior_rate: Annotated[float | None, figure("The MAP before any trial", "rate")]
    prior_pull: Annotated[float | None, figure("MAP less MLE", "difference")]
    trials_to_fade: Annotated[
        int | None, figure("Further trials until the prior's weight is 5% or less", "count")
    ]
    prior_conflict: Annotated[
        float | None, figure("The prior's chance of data this extreme; small if it was wrong")
    ]
    empirical_risk: Annotated[float | None, figure("Mean log loss at the MAP")]
    penalty: Annotated[float | None, figure("Minus the log prior at the MAP, per trial")]
    alpha: Annotated[float | None, figure("α of the Beta posterior", metric=False)] = None
    beta: Annotated[float | None, figure("β of the Beta posterior", metric=False)] = None
    posterior: Annotated[
        list[PosteriorPoint] | None,
        figure("Under a discrete prior, each `rate` with its `probability`", metric=False),
    ] = None

    @property
    def size(self) -> int:
        return math.ceil(self.trials)

    def sentence(self) -> str:
        if self.mle is None or self.map is None:
            return "no estimate yet"
        return f"MLE {self.mle:.4g} and MAP {self.map:.4g}, from {self.trials:,} trials"


def rate_figures(successes: ArrayLike, trials: ArrayLike, prior: Prior) -> list[dict[str, Any]]:
    """The fields of a RateRow for each pair of counts. Equal counts share one dict."""
    k, n = np.array([successes, trials], dtype=np.float64)
    prior, k, n, places = posterior.distinct(resolve_prior(prior, k, n), k, n)
    columns = nullable(posterior.figures(prior, k, n))
    if isinstance(prior, DiscretePrior):
        columns["posterior"] = [_points(prior, row) for row in posterior.points(prior, k, n)]
    columns |= nullable({"trials": n, "successes": k})
    for name in ("trials", "successes", "trials_to_fade"):
        columns[name] = [one if one is None or one % 1 else int(one) for one in columns[name]]
    distinct = by_row(columns)
    return [distinct[place] for place in places.tolist()]


def running_curve(running: pl.DataFrame, prior: KnownPrior) -> dict[str, list[Any]]:
    """The estimates at each step, from the `n` and `total` so far."""
    k, n = floats(running["total"]), floats(running["n"])
    counts = running.rename({"n": "trials", "total": "successes"}).to_dict(as_series=False)
    return counts | nullable(posterior.figures(prior, k, n, posterior.Estimates._fields))


def rate_warnings(rows: Sequence[RateRow]) -> list[str]:
    """Warn of a prior that rules the data out, or conflicts with them."""
    surprising = conflict_worth_a_warning(len(rows))
    possible = (row for row in rows if row.mean is not None)
    return prior_warnings(
        [group_name(row.group) for row in rows if row.mean is None],
        [group_name(row.group) for row in possible if (row.prior_conflict or 0) < surprising],
        any_success=any(row.successes for row in rows),
    )


def conflict_worth_a_warning(groups: int) -> float:
    """With many groups, some look extreme by chance."""
    return CONFLICT_WORTH_A_WARNING / max(groups, 1)


def prior_warnings(ruled_out: list[str], conflicts: list[str], *, any_success: bool) -> list[str]:
    warnings = []
    if ruled_out:
        warnings.append(f"The prior rules the data out{_among(ruled_out)}: there is no posterior.")
    if conflicts:
        way_out = "Try another prior." if any_success else NO_SUCCESS
        warnings.append(f"The data contradict the prior{_among(conflicts)}. {way_out}")
    return warnings


def case_twins(names: Iterable[str]) -> list[str]:
    """A warning, if some names differ only by letter case, width or the kind of space."""
    spellings = defaultdict(list)
    for name in sorted(set(names)):
        spellings[normalize("NFKC", name).casefold()].append(name)
    twins = [name for alike in spellings.values() if len(alike) > 1 for name in alike]
    warning = f"{some_of(twins)} differ only by case or width, and are counted apart."
    return [warning] if twins else []


def floats(column: pl.Series) -> Floats:
    return column.to_numpy().astype(np.float64)


def nullable(columns: Mapping[str, Floats]) -> dict[str, list[Any]]:
    """Arrays as lists, with None for the figures that don't exist."""
    lists = {}
    for name, values in columns.items():
        found = (values + 0.0).tolist()  # Adding 0.0 turns −0.0 into 0.0.
        if not math.isfinite(sum(found)):
            found = [value if math.isfinite(value) else None for value in found]
        lists[name] = found
    return lists


def by_row(columns: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _points(prior: DiscretePrior, chances: Floats) -> list[PosteriorPoint] | None:
    if np.isnan(chances).any():
        return None
    return [PosteriorPoint(*point) for point in zip(prior.rates, chances.tolist(), strict=True)]


def _among(names: list[str]) -> str:
    return f" for {some_of(names, 5)}" if any(names) else ""
