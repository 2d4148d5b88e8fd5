"""A goal's measure: a person's outcome, the sums that an arm keeps of it, and the estimate.

Sums of squares must be exact, so that taking a person back leaves nothing behind. SQLite turns an
overflow into a float and polars wraps it, both in silence. So outcomes are `Digits`, which only
add and need no carry.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_bayes.models.experiment.rules import MILLIONTHS, GoalRule
from stream_bayes.models.rate_rows import by_row, nullable, rate_figures
from stream_bayes.stats.arrays import Floats, Integers, ratio
from stream_bayes.stats.experiment import evidence, keyed
from stream_bayes.stats.experiment.evidence import Contrast, MeanPrior, Moments
from stream_bayes.stats.experiment.keyed import Distributions, Histogram, Keyed
from stream_bayes.stats.priors import Prior

BASE = 10**9

Digits = list[Integers]
"""Whole numbers too large for 64 bits, in base 10⁹, with the least significant digit first."""
Sums = NDArray[Any]
"""Python's whole numbers, which can't overflow. The first axis is n, successes and SUM_NAMES,
and has at its end the sums by cluster and bin, as `Keyed` or 0."""
SUM_NAMES = ("y", "yy", "x", "xx", "xy")


class Span(NamedTuple):
    """A stream's events in each participant's window. Their amount is high · BASE + low."""

    events: Integers
    high: Integers
    low: Integers
    first: Integers


class Values(NamedTuple):
    """For each fact of a binned stream in a window: whose it is, its bin, events and amount."""

    who: Integers
    bins: Integers
    events: Integers
    amounts: Integers


class Measured(NamedTuple):
    """What each participant gave a goal. `y` and `x` are in millionths."""

    y: Digits
    x: Digits | None
    """The count of `per` events, or the covariate for CUPED."""
    values: Values | None = None

    def is_negative(self) -> NDArray[np.bool_]:
        """Their y, or for a quantile any of their values."""
        if self.values:
            return np.isin(np.arange(len(self.y[0])), self.values.who[self.values.bins < 0])
        return self.y[-1] < 0


class Measure:
    """Each person has an outcome y and perhaps a second number x, both in millionths.

    | Measure    | y                        | An arm's level                  | Its posterior |
    |------------|--------------------------|---------------------------------|---------------|
    | rate       | whether they have events | the mean                        | Beta          |
    | count, sum | their events, or amounts | the mean                        | normal        |
    | ratio      | either                   | Σy over Σx, the `per` events    | normal        |
    | quantile   | their events             | that quantile of events' values | normal        |

    With a cap at a percentile, sums are kept by the bin of y, and capped when someone looks.
    """

    def __init__(self, rule: GoalRule) -> None:
        self.rule = rule
        self.is_share = rule.measure == "rate"
        """Whether an outcome is yes or no, so that an event sent twice does no harm."""
        self.adds_amounts = rule.sums and not rule.quantile
        self.has_sums = not self.is_share or rule.is_adjusted
        """A plain rate's sums follow from its counts, and are not stored."""
        self.is_keyed = bool(rule.quantile or rule.cap_share or rule.cluster)
        """Whether an arm also keeps sums by bin or by cluster."""

    def outcome(self, span: Span) -> Digits:
        """y, from the goal's events in each person's window."""
        events = np.minimum(span.events, 1) if self.is_share else span.events
        high, low = (
            (span.high, span.low) if self.adds_amounts else (0 * events, events * MILLIONTHS)
        )
        return _capped(digits_of(high, low), self.rule.cap)

    def divisor(self, span: Span, per: Span) -> Digits:
        """A cap cuts it by as much as y, so that the person keeps their ratio and weighs less."""
        x, cap = per.events * MILLIONTHS, self.rule.cap
        if cap is not None and cap > 0:
            high, low = span.high + span.low // BASE, span.low % BASE
            y = high * float(BASE) + low if self.rule.sums else span.events * float(MILLIONTHS)
            x = np.rint(x * (cap / np.maximum(y, cap))).astype(np.int64)
        return digits_of(0 * x, x)

    def sums(self, own: Measured) -> dict[str, Digits]:
        """What each person adds to their arm, by the sum's name."""
        return _sums_of(own.y, own.x) if self.has_sums else {}

    def binned(self, own: Measured) -> tuple[Integers, Integers, dict[str, Digits]]:
        """Participants, a bin of each, and what they add to it."""
        if own.values:
            who, bins, steps = keyed.steps_of(own.values.who, own.values.bins, own.values.events)
            return who, bins, {name: [step] for name, step in steps.items()}
        who = np.arange(len(own.y[0]))
        bins = keyed.bins_of(as_floats(own.y)) if self.rule.cap_share else 0 * who
        return who, bins, {"n": [np.ones_like(who)]} | _sums_of(own.y, own.x)

    def moments(self, sums: Sums) -> Moments:
        plain = Moments.of_rate(sums[1], sums[0])
        if self.has_sums:
            plain = Moments.of_sums(sums[: 2 + len(SUM_NAMES)], MILLIONTHS)
        if self.rule.quantile:
            each = np.frompyfunc(lambda one: Histogram.of(one or Keyed()), 1, 1)
            return Distributions.of(plain, each(sums[-1]), self.rule.quantile, MILLIONTHS)
        columns = np.array(plain)
        # A run whose facts have expired keeps the sums that it had, which may be plain.
        for at in np.ndindex(sums.shape[1:]) if self.is_keyed else ():
            if sums[-1][at]:
                columns[:, *at] = sums[-1][at].moments(sums[1][at], MILLIONTHS)
        return Moments(*columns)

    def contrast(self, control: Moments, arm: Moments) -> Contrast:
        if isinstance(control, Distributions) and isinstance(arm, Distributions):
            return keyed.quantile_contrast(control, arm)
        is_mean = self.is_share and self.rule.cluster
        return evidence.contrast(control, arm, "mean" if is_mean else self.rule.measure)

    def figures(
        self, arms: Moments, prior: MeanPrior | Prior, lowest: Floats
    ) -> list[dict[str, Any]]:
        """Each arm's own. A mean's have the names that a rate's have."""
        if isinstance(prior, MeanPrior):
            found = evidence.mean_posterior(prior, *arms.level(self.rule.measure), arms.n, lowest)
            fade = found["trials_to_fade"].astype(int).tolist()
            figures = by_row(nullable(found) | {"trials_to_fade": fade})
        else:
            figures = rate_figures(*self.as_independent(arms), prior)
        counts = zip(figures, arms.n.tolist(), arms.successes.tolist(), strict=True)
        return [one | {"trials": int(n), "successes": int(k)} for one, n, k in counts]

    def as_independent(self, arms: Moments) -> tuple[Floats, Floats]:
        """A rate's successes and trials. Clustered people tell as much as fewer others would."""
        if not self.rule.cluster:
            return arms.successes, arms.n
        worth = np.fmin(ratio(arms.mean_y * (1 - arms.mean_y), arms.var_y), 1)
        worth = np.where(np.isnan(arms.var_y), 1 / np.maximum(arms.n, 1), worth)
        return arms.successes * worth, arms.n * worth


def as_floats(number: Digits) -> Floats:
    return (number[2] * BASE + number[1]).astype(np.float64) * BASE + number[0]


def digits_of(high: Integers, low: Integers) -> Digits:
    """Of high · BASE + low. Only the last digit can be negative."""
    carry, first = np.divmod(low, BASE)
    third, second = np.divmod(high + carry, BASE)
    return [first, second, third]


def _sums_of(y: Digits, x: Digits | None) -> dict[str, Digits]:
    sums = {"y": y, "yy": _product(y, y)}
    return sums if x is None else sums | {"x": x, "xx": _product(x, x), "xy": _product(x, y)}


def _capped(number: Digits, cap: int | None) -> Digits:
    if cap is None:
        return number
    high, (cap_high, cap_low) = number[2] * BASE + number[1], divmod(cap, BASE)
    over = (high > cap_high) | ((high == cap_high) & (number[0] > cap_low))
    return digits_of(np.where(over, cap_high, high), np.where(over, cap_low, number[0]))


def _product(a: Digits, b: Digits) -> Digits:
    """Each digit stays under 6 · BASE, so over a billion of them can be added."""
    result = [np.zeros_like(a[0]) for _ in range(len(a) + len(b))]
    for i, one in enumerate(a):
        for j, other in enumerate(b):
            if one.any() and other.any():
                carry, digit = np.divmod(one * other, BASE)
                result[i + j] += digit
                result[i + j + 1] += carry
    return result
