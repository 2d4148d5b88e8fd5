"""Which prior each group of a rate has: one for all, or one fitted to its pool."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from stream_bayes.models.keys import coded, group_of
from stream_bayes.models.rate.figures import ALL_GROUPS, FittedPrior
from stream_bayes.models.rate.period import GROUP, VALUE, GroupCounts
from stream_bayes.report import Group, group_name
from stream_bayes.stats.arrays import Indices
from stream_bayes.stats.beta_binomial import fit_concentration, fit_shapes
from stream_bayes.stats.priors import (
    UNINFORMED_PRIOR,
    BetaPrior,
    DiscretePrior,
    arms_prior,
    fit_pooled,
)

FEWEST_GROUPS = 10
# With fewer successes or failures, the likeliest prior is a near certainty of 0% or 100%.
FEWEST_OF_EACH_OUTCOME = 5
_KEYS_WORTH_A_FRAME = 500
_NO_OTHER_VALUE = 1e-9


@dataclass(frozen=True)
class GroupPriors:
    """The prior of any group, seen or not."""

    overall: BetaPrior | DiscretePrior
    fitted: Sequence[FittedPrior] = ()
    pool_fields: Sequence[int] = ()
    """The places of `pool_by` in `by`."""
    shapes: dict[str, tuple[float, float]] = field(default_factory=dict)
    """α and β by pool, for those that have a prior of their own."""

    def of(self, keys: pl.Series) -> BetaPrior | DiscretePrior:
        if not (self.shapes and isinstance(self.overall, BetaPrior)):
            return self.overall
        pools, places = _pools_of(keys, self.pool_fields)
        overall = (self.overall.alpha, self.overall.beta)
        alpha, beta = np.array([self.shapes.get(pool, overall) for pool in pools]).reshape(-1, 2).T
        return replace(self.overall, alpha=alpha[places], beta=beta[places])


def default_priors(counts: GroupCounts, by: Sequence[str]) -> GroupPriors:
    """`pooled` once there is enough to fit, and until then that of an experiment's arms."""
    if _is_enough(np.count_nonzero(counts.trials), counts.successes.sum(), counts.trials.sum()):
        return fit_pools(counts, by, ())
    return GroupPriors(arms_prior(counts.successes, counts.trials))


def outcome_priors(counts: GroupCounts, by: Sequence[str], given: BetaPrior | None) -> GroupPriors:
    """The marginals of a Dirichlet about the shares over all groups. The last of `by` is the
    outcome. A prior that is `given` says only how many trials it is worth."""
    keys = counts.keys.to_frame("key")
    (values, value), (_, group) = (coded(keys.select(one).to_series()) for one in (VALUE, GROUP))
    if not len(values):
        return GroupPriors(given or UNINFORMED_PRIOR)
    sums = np.bincount(value, counts.successes)
    # The last is for a value that a lookup asks for, and no event has had.
    shares = (np.append(sums, 0) + 1) / (sums.sum() + len(values))
    tried = counts.trials > 0
    strength, groups, fitted = float(len(values)), len(np.unique(group[tried])), []
    if given:
        strength = float(given.strength)
    elif _is_enough(groups, sums.max(), sums.sum()):
        k, n = counts.successes[tried], counts.trials[tried]
        weights = 1 if counts.squares is None else counts.squares[tried] / n
        strength = fit_concentration(k / weights, n / weights, shares[value[tried]])
        alpha = strength * float(shares.max())
        fitted = [_described({}, alpha, strength - alpha, groups)]
    # Written as `5%:100` is, a given prior has its mode at the shares, and so one more of each.
    alphas = strength * shares + bool(given)
    betas = np.maximum(alphas[:-1].sum() - alphas, _NO_OTHER_VALUE)
    shapes = dict(zip(values, zip(alphas.tolist(), betas.tolist(), strict=True), strict=False))
    unseen = BetaPrior(float(alphas[-1]), float(betas[-1]), not given, len(values))
    return GroupPriors(unseen, fitted, [len(by) - 1], shapes)


def _is_enough(groups: Any, successes: Any, trials: Any) -> Any:
    rarer = np.minimum(successes, trials - successes)
    return (groups >= FEWEST_GROUPS) & (rarer >= FEWEST_OF_EACH_OUTCOME)


def fit_pools(counts: GroupCounts, by: Sequence[str], pool_by: Sequence[str]) -> GroupPriors:
    """A prior fitted to all groups, and one for each pool that has enough to go by."""
    tried = counts.trials > 0
    k, n = counts.successes[tried], counts.trials[tried]
    # A weighted rate varies as one of n² / Σw² trials would (Kish's effective sample size).
    # Fitted as if it were of n, the groups would seem too alike, and the prior too strong.
    weights = np.ones_like(n) if counts.squares is None else counts.squares[tried] / n
    overall = fit_pooled(k / weights, n / weights, weights)
    if not overall.fitted:
        return GroupPriors(overall)
    fitted = [_described({}, float(overall.alpha), float(overall.beta), len(n))]
    if not pool_by:
        return GroupPriors(overall, fitted)
    fields = [by.index(name) for name in pool_by]
    pools, places = _pools_of(counts.keys.filter(tried), fields)
    sizes = np.bincount(places)
    enough = _is_enough(sizes, np.bincount(places, k), np.bincount(places, n))
    shapes = {}
    if (kept := enough[places]).any():
        k, n, weights = (k / weights)[kept], (n / weights)[kept], weights[kept]
        alphas, betas = fit_shapes(k, n, (np.cumsum(enough) - 1)[places[kept]], weights)
        found = zip(np.flatnonzero(enough), alphas.tolist(), betas.tolist(), strict=True)
        for place, alpha, beta in sorted(found, key=lambda one: pools[one[0]]):
            shapes[pools[place]] = alpha, beta
            pool = group_of(pool_by, pools[place])
            fitted.append(_described(pool, alpha, beta, int(sizes[place])))
    return GroupPriors(overall, fitted, fields, shapes)


def _pools_of(keys: pl.Series, fields: Sequence[int]) -> tuple[list[str], Indices]:
    """The keys of the pools, and each group's place among them."""
    if len(keys) < _KEYS_WORTH_A_FRAME:  # A query takes longer to start than a lookup may.
        seen: dict[str, int] = {}
        parts = (key.split("\t") for key in keys.to_list())
        found = [seen.setdefault("\t".join(one[at] for at in fields), len(seen)) for one in parts]
        return list(seen), np.array(found, dtype=np.intp)
    values = keys.str.split("\t").list.gather(list(fields)).list.join("\t")
    pools, places = coded(values)
    return pools.to_list(), places


def _described(pool: Group, alpha: float, beta: float, groups: int) -> FittedPrior:
    strength = round(alpha + beta, 9)
    return FittedPrior(
        name=group_name(pool) if pool else ALL_GROUPS,
        pool=pool,
        mean=alpha / (alpha + beta),
        strength=strength,
        groups=groups,
    )
