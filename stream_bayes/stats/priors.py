"""Priors over a rate, and how people write them."""

import math
from dataclasses import dataclass, replace

import numpy as np

from stream_bayes.errors import ConfigError
from stream_bayes.settings import number_or_percent
from stream_bayes.stats.arrays import Floats, Indices
from stream_bayes.stats.beta_binomial import fit_shapes

_SMALLEST_SHAPE, _LARGEST_SHAPE = 1e-3, 1e12
_MOST_POINTS = 1_001
_FORMS = "5%:100, beta:2,38, flat, jeffreys, pooled, past or discrete:0.1=0.5,0.2=0.5"


@dataclass(frozen=True)
class BetaPrior:
    """Its shapes are numbers, or arrays with a value for each group."""

    alpha: float | Floats
    beta: float | Floats
    fitted: bool = False
    """A fitted prior's MAP is the mode in log odds, since the plain mode is 0 for rare rates."""
    outcomes: int = 2
    """If more, it is the marginal of a Dirichlet, and its MAP is part of their joint mode."""

    @property
    def pseudo_counts(self) -> tuple[float | Floats, float | Floats]:
        """The successes and failures that it adds to the data's in the MAP."""
        if self.fitted:
            return self.alpha, self.beta
        return self.alpha - 1, self.beta - (self.outcomes - 1)

    @property
    def strength(self) -> Floats:
        """How many trials the prior is worth."""
        # Rounded, so that "5%:100" is worth 100 trials and not 100.00000000000001.
        strength: Floats = np.maximum(np.round(np.add(*self.pseudo_counts), 9), 0.0)
        return strength

    def at(self, places: Indices) -> "BetaPrior":
        """The prior of some of the groups."""
        if isinstance(self.alpha, np.ndarray) and isinstance(self.beta, np.ndarray):
            return replace(self, alpha=self.alpha[places], beta=self.beta[places])
        return self


@dataclass(frozen=True)
class DiscretePrior:
    rates: tuple[float, ...]
    """Ascending."""
    probabilities: tuple[float, ...]


@dataclass(frozen=True)
class PooledPrior:
    """A Beta prior that is yet to be fitted to the groups."""


Prior = BetaPrior | DiscretePrior | PooledPrior
UNINFORMED_PRIOR = BetaPrior(2, 2)
_NAMED: dict[str, Prior] = {
    "flat": BetaPrior(1, 1),
    "jeffreys": BetaPrior(0.5, 0.5),
    "pooled": PooledPrior(),
}


def is_past(text: str | None) -> bool:
    return text is not None and text.strip().lower() == "past"


def parse_prior(text: str) -> Prior:
    spelled = "".join(text.lower().split())
    if spelled in _NAMED:
        return _NAMED[spelled]
    if is_past(text):
        raise ConfigError(
            '"past" is only for a rate with a `window`, and must be in its settings, since it '
            "needs counts per window to be kept."
        )
    form, _, rest = spelled.partition(":")
    try:
        if form == "beta":
            alpha, beta = map(float, rest.split(","))
            return _beta(text, alpha, beta)
        if form == "discrete":
            points = [point.split("=") for point in rest.split(",")]
            return _discrete(
                text,
                [(number_or_percent(rate), number_or_percent(weight)) for rate, weight in points],
            )
        rate, strength = number_or_percent(form), float(rest)
    except ConfigError:
        raise
    except ValueError:
        raise ConfigError(f'"{text}" is not a prior. Write {_FORMS}.') from None
    if not (0 <= rate <= 1 and strength >= 0):
        raise ConfigError(
            f'"{text}" needs a rate from 0% to 100% and a strength of 0 or more. '
            "Write it as 5%:100 or 0.05:100."
        )
    return _beta(text, 1 + strength * rate, 1 + strength * (1 - rate))


def _beta(text: str, alpha: float, beta: float) -> BetaPrior:
    if not all(_SMALLEST_SHAPE <= shape <= _LARGEST_SHAPE for shape in (alpha, beta)):
        raise ConfigError(f'"{text}" needs α and β from {_SMALLEST_SHAPE} to {_LARGEST_SHAPE:g}.')
    return BetaPrior(alpha, beta)


def _discrete(text: str, points: list[tuple[float, float]]) -> DiscretePrior:
    rates, weights = zip(*sorted(points), strict=True)
    if not all(0 <= rate <= 1 for rate in rates) or len(set(rates)) < len(rates):
        raise ConfigError(f'"{text}" needs rates from 0 to 1, each given once.')
    if len(rates) > _MOST_POINTS:
        raise ConfigError(f"a discrete prior has at most {_MOST_POINTS:,} points.")
    if not (all(weight >= 0 for weight in weights) and 0 < sum(weights) < math.inf):
        raise ConfigError(f'"{text}" needs probabilities of 0 or more, and one above 0.')
    return DiscretePrior(rates, tuple(weight / math.fsum(weights) for weight in weights))


def overall_rate(successes: Floats, trials: Floats) -> float:
    """The centre that default priors borrow. It is never 0 or 1."""
    return float((successes.sum() + 1) / (trials.sum() + 2))


def arms_prior(successes: Floats, trials: Floats) -> BetaPrior:
    """The default for arms and a few groups: their overall rate, worth one of the rarer outcome."""
    rate = overall_rate(successes, trials)
    strength = 1 / min(rate, 1 - rate)
    return BetaPrior(strength * rate, strength * (1 - rate), fitted=True)


def resolve_prior(prior: Prior, successes: Floats, trials: Floats) -> BetaPrior | DiscretePrior:
    """The prior to use for these groups."""
    return fit_pooled(successes, trials) if isinstance(prior, PooledPrior) else prior


def fit_pooled(successes: Floats, trials: Floats, weights: Floats | None = None) -> BetaPrior:
    """The Beta prior under which the groups' counts are most likely."""
    if not trials.any():
        return UNINFORMED_PRIOR
    alpha, beta = fit_shapes(successes, trials, np.zeros(len(trials), dtype=np.intp), weights)
    return BetaPrior(float(alpha[0]), float(beta[0]), fitted=True)
