"""Which prior each group of a rate has: one for all, or one fitted to its pool."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from stream_bayes.models.keys import coded, group_of
from stream_bayes.models.rate.figures import ALL_GROUPS, FittedPrior
from stream_bayes.models.rate.period import FEW_KEYS, GROUP, VALUE, GroupCounts
from stream_bayes.models.rate_rows import conflict_worth_a_warning
from stream_bayes.report import Group, group_name
from stream_bayes.stats import posterior
from stream_bayes.stats.arrays import Floats, Indices
from stream_bayes.stats.priors import (
    UNINFORMED_PRIOR,
    BetaPrior,
    KnownPrior,
    arms_prior,
    fit_concentration,
    fit_pooled,
    fit_shapes,
    overall_rate,
)

_FEWEST_GROUPS = 10
# With fewer successes or failures, the likeliest prior is a near certainty of 0% or 100%.
_FEWEST_OF_EACH_OUTCOME = 5
_NO_OTHER_VALUE = 1e-9


@dataclass(frozen=True)
class GroupPriors:
    """The prior of any group, seen or not."""

    overall: KnownPrior
    fitted: Sequence[FittedPrior] = ()
    pool_fields: Sequence[int] = ()
    """The places of `pool_by` in `by`."""
    shapes: dict[str, tuple[float, float]] = field(default_factory=dict)
    """α and β by pool, for those that have a prior of their own."""
    is_default: bool = False
    yields_at: float = 0
    """Of a default prior: the conflict under which it gives way, and warns of nothing."""

    def as_default(self, groups: int) -> "GroupPriors":
        return replace(self, is_default=True, yields_at=conflict_worth_a_warning(groups))

    def of(self, keys: pl.Series) -> KnownPrior:
        if not (self.shapes and isinstance(self.overall, BetaPrior)):
            return self.overall
        pools, places = _pools_of(keys, self.pool_fields)
        overall = (self.overall.alpha, self.overall.beta)
        alpha, beta = np.array([self.shapes.get(pool, overall) for pool in pools]).reshape(-1, 2).T
        return replace(self.overall, alpha=alpha[places], beta=beta[places])

    def yielding(self, prior: KnownPrior, k: Floats, n: Floats) -> KnownPrior:
        """The groups' `prior`, but at most a flat one for those that are plainly unlike the rest.

        It takes several events to show that, since one person may click twice.
        """
        if not (self.yields_at and isinstance(prior, BetaPrior) and prior.fitted):
            return prior
        expected = n * prior.alpha / (prior.alpha + prior.beta)
        odd = np.flatnonzero(abs(k - expected) >= _FEWEST_OF_EACH_OUTCOME)
        if len(odd):
            conflict = posterior.screened_conflict(prior.at(odd), k[odd], n[odd], self.yields_at)
            odd = odd[conflict < self.yields_at]
        if not len(odd):
            return prior
        most = np.full_like(n, np.inf)
        most[odd] = 1
        return replace(prior, alpha=np.fmin(prior.alpha, most), beta=np.fmin(prior.beta, most))


def default_priors(counts: GroupCounts, by: Sequence[str], pool_by: Sequence[str]) -> GroupPriors:
    """`pooled` once there is enough to fit. Until then it is that of an experiment's arms, made
    as strong as the groups have shown themselves alike."""
    k, n, _ = _effective(counts)
    if pool_by or _is_enough(len(n), counts.successes.sum(), counts.trials.sum()):
        return pooled_priors(counts, by, pool_by)
    rate = overall_rate(counts.successes, counts.trials)
    least = float(arms_prior(counts.successes, counts.trials).strength)
    shares = np.repeat([rate, 1 - rate], len(n))
    size = _of_a_few(np.append(k, n - k), np.append(n, n), shares, least)
    if len(n):  # Their rate is that of so many groups, and is itself off by their spread.
        behind_rate = float(n.sum() ** 2 / (n @ n))
        size *= behind_rate / (behind_rate + 1)
    return GroupPriors(BetaPrior(size * rate, size * (1 - rate), fitted=True))


def pooled_priors(counts: GroupCounts, by: Sequence[str], pool_by: Sequence[str]) -> GroupPriors:
    """A prior fitted to all groups, and one for each pool that has enough to go by."""
    k, n, weights = _effective(counts)
    overall = fit_pooled(k, n, weights)
    if not overall.fitted:
        return GroupPriors(overall)
    fitted, shapes = [_described({}, float(overall.alpha), float(overall.beta), len(n))], {}
    if not (fields := [by.index(name) for name in pool_by]):
        return GroupPriors(overall, fitted)
    pools, places = _pools_of(counts.keys.filter(counts.trials > 0), fields)
    sizes = np.bincount(places)
    enough = _is_enough(sizes, np.bincount(places, k * weights), np.bincount(places, n * weights))
    if (kept := enough[places]).any():
        renumbered = (np.cumsum(enough) - 1)[places[kept]]
        alphas, betas = fit_shapes(k[kept], n[kept], renumbered, weights[kept])
        found = zip(np.flatnonzero(enough), alphas.tolist(), betas.tolist(), strict=True)
        for place, alpha, beta in sorted(found, key=lambda one: pools[one[0]]):
            shapes[pools[place]] = alpha, beta
            pool = group_of(pool_by, pools[place])
            fitted.append(_described(pool, alpha, beta, int(sizes[place])))
    return GroupPriors(overall, fitted, fields, shapes)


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
    strength, fitted = float(given.strength if given else len(values)), []
    if not given and len(values) > 1:
        tried, (k, n, _) = counts.trials > 0, _effective(counts)
        groups = len(np.unique(group[tried]))
        if _is_enough(groups, sums.max(), sums.sum()):
            strength = fit_concentration(k, n, shares[value[tried]])
            alpha = strength * float(shares.max())
            fitted = [_described({}, alpha, strength - alpha, groups)]
        else:
            strength = _of_a_few(k, n, shares[value[tried]], max(strength, 1 / (1 - shares.max())))
    # Written as `5%:100` is, a given prior has its mode at the shares, and so one more of each.
    alphas = strength * shares + bool(given)
    betas = np.maximum(alphas[:-1].sum() - alphas, _NO_OTHER_VALUE)
    shapes = dict(zip(values, zip(alphas.tolist(), betas.tolist(), strict=True), strict=False))
    unseen = BetaPrior(float(alphas[-1]), float(betas[-1]), not given, len(values))
    return GroupPriors(unseen, fitted, [len(by) - 1], shapes, is_default=not given)


def shows_spread(k: Floats, n: Floats) -> bool:
    """Whether enough groups have a rate of their own to tell how much groups differ.

    Until then no prior about their rate can hold a lucky one back: beside 1,000 of 5,000 alone,
    one of one has a MAP over 20%, however strong the prior.
    """
    return bool((np.minimum(k, n - k) >= _FEWEST_OF_EACH_OUTCOME).sum() >= _FEWEST_GROUPS)


def _of_a_few(k: Floats, n: Floats, shares: Floats, least: float) -> float:
    """Half of the fitted strength. At the whole, a small group's interval misses too often."""
    return fit_concentration(k, n, shares, 2 * least) / 2


def _is_enough(groups: Any, successes: Any, trials: Any) -> Any:
    rarer = np.minimum(successes, trials - successes)
    return (groups >= _FEWEST_GROUPS) & (rarer >= _FEWEST_OF_EACH_OUTCOME)


def _effective(counts: GroupCounts) -> tuple[Floats, Floats, Floats]:
    """The successes, trials and weight of each group that has trials.

    A weighted rate varies as one of n² / Σw² trials would (Kish's effective sample size). Fitted
    as if it were of n, the groups would seem too alike, and the prior too strong.
    """
    tried = counts.trials > 0
    k, n = counts.successes[tried], counts.trials[tried]
    weights = np.ones_like(n) if counts.squares is None else counts.squares[tried] / n
    return k / weights, n / weights, weights


def _pools_of(keys: pl.Series, fields: Sequence[int]) -> tuple[list[str], Indices]:
    """The keys of the pools, and each group's place among them."""
    if len(keys) < FEW_KEYS:
        seen: dict[str, int] = {}
        parts = (key.split("\t") for key in keys.to_list())
        found = [seen.setdefault("\t".join(one[at] for at in fields), len(seen)) for one in parts]
        return list(seen), np.array(found, dtype=np.intp)
    values = keys.str.split("\t").list.gather(list(fields)).list.join("\t")
    pools, places = coded(values)
    return pools.to_list(), places


def _described(pool: Group, alpha: float, beta: float, groups: int) -> FittedPrior:
    name, size = group_name(pool) if pool else ALL_GROUPS, alpha + beta
    return FittedPrior(
        name=name, pool=pool, mean=alpha / size, strength=round(size, 9), groups=groups
    )
