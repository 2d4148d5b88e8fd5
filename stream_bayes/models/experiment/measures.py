"""A goal's measure: a person's outcome, the sums that an arm keeps of it, and the estimate.

Sums of squares must be exact, so that taking a person back leaves nothing behind. SQLite turns an
overflow into a float and polars wraps it, both in silence. So outcomes are `Digits`, which only
add and need no carry.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_bayes.models.experiment.rules import MILLIONTHS, GoalRule
from stream_bayes.models.rate_rows import by_row, nullable, rate_figures, running_curve
from stream_bayes.stats.arrays import Floats, Integers, ratio
from stream_bayes.stats.beta import Estimates
from stream_bayes.stats.experiment import normal
from stream_bayes.stats.experiment.evidence import (
    Contrast,
    Moments,
    mean_contrast,
    rate_contrast,
    ratio_contrast,
)
from stream_bayes.stats.experiment.keyed import (
    Distributions,
    Histogram,
    Keyed,
    bins_of,
    quantile_contrast,
    steps_of,
)
from stream_bayes.stats.experiment.normal import MeanPrior
from stream_bayes.stats.priors import BetaPrior, DiscretePrior, Prior

if TYPE_CHECKING:
    from stream_bayes.models.experiment.figures import ExperimentRow

BASE = 10**9
SAME_OUTCOME = "the mature users all have the same outcome."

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


Binned = tuple[Integers, Integers, dict[str, Digits]]
"""Participants, a bin of each, and what they add to it, by the sum's name."""


class Measure(ABC):
    """A mean over people, with a normal posterior, unless a subclass says otherwise.

    Each person has an outcome y and perhaps a second number x, both in millionths.
    """

    is_share = False
    """Whether an outcome is yes or no, so that an event sent twice does no harm."""
    limits: tuple[float, float] = -np.inf, np.inf
    """The lowest and the highest level that an arm can have."""
    unit = " per user"
    """What follows a difference in a sentence."""
    x_suffix = "before"
    """What an export calls x."""
    why_no_difference = "they have mature users in no phase together."
    why_no_interval = SAME_OUTCOME
    has_bins = False

    def __init__(self, rule: GoalRule) -> None:
        self.rule = rule

    @abstractmethod
    def outcome(self, span: Span) -> Digits:
        """y, from the goal's events in each person's window."""

    def divisor(self, span: Span, span_of: Callable[[str], Span]) -> Digits | None:
        """x, unless that is CUPED's. `span_of` reads another stream over the same windows."""
        return None

    @property
    def has_sums(self) -> bool:
        """Whether an arm needs more than its numbers of people and of conversions."""
        return True

    @property
    def is_keyed(self) -> bool:
        """Whether an arm also keeps sums by bin or by cluster."""
        return self.has_bins or bool(self.rule.cluster)

    def binned(self, own: Measured) -> Binned:
        who = np.arange(len(own.y[0]))
        bins = bins_of(as_floats(own.y)) if self.has_bins else 0 * who
        return who, bins, {"n": [np.ones_like(who)]} | Measure.sums(self, own.y, own.x)

    @property
    def has_fractions(self) -> tuple[bool, bool]:
        """Whether y can have them, and x."""
        return self.rule.sums, self.rule.sums or bool(self.rule.adjust_by)

    def sums(self, y: Digits, x: Digits | None) -> dict[str, Digits]:
        """What each person adds to their arm, by the sum's name."""
        sums = {"y": y, "yy": _product(y, y)}
        if x is not None:
            sums |= {"x": x, "xx": _product(x, x), "xy": _product(x, y)}
        return sums

    def moments(self, sums: Sums) -> Moments:
        columns = np.array(self._plain_moments(sums))
        # A run whose facts have expired keeps the sums that it had, which may be plain.
        for at in np.ndindex(sums.shape[1:]) if self.is_keyed else ():
            if keyed := sums[-1][at]:
                columns[:, *at] = keyed.moments(sums[1][at], MILLIONTHS)
        return Moments(*columns)

    def _plain_moments(self, sums: Sums) -> Moments:
        return Moments.of_sums(sums[: 2 + len(SUM_NAMES)], MILLIONTHS)

    def level(self, arms: Moments) -> tuple[Floats, Floats]:
        """Each arm's MLE, and its variance for one person."""
        return arms.mean_level()

    def contrast(self, control: Moments, arm: Moments) -> Contrast:
        return mean_contrast(control, arm)

    def figures(
        self, arms: Moments, mean_prior: MeanPrior, rate_prior: Callable[[], Prior]
    ) -> list[dict[str, Any]]:
        """Each arm's own. A rate's prior takes time to fit, so only a rate asks for it."""
        return by_row(self._columns(arms, mean_prior))

    def curve(
        self,
        steps: pl.Series,
        running: Moments,
        mean_prior: MeanPrior,
        prior: BetaPrior | DiscretePrior,
    ) -> dict[str, list[Any]]:
        """One arm's estimates at each step. `prior` is for a rate."""
        columns = self._columns(running, mean_prior)
        shown = ("trials", "successes", *Estimates._fields)
        return {steps.name: steps.to_list()} | {name: columns[name] for name in shown}

    @staticmethod
    def level_in(row: "ExperimentRow") -> float | None:
        """The level to plan a test's size by."""
        return row.mature_total / row.mature_trials

    @staticmethod
    def in_words(outcome: float) -> str:
        return f"{outcome:,.10g}"

    def _columns(self, arms: Moments, prior: MeanPrior) -> dict[str, list[Any]]:
        """They have the names that a rate's have."""
        mle, variance = self.level(arms)
        found = normal.estimates(prior, mle, variance, arms.n)
        found = found._replace(low=np.maximum(found.low, self.limits[0]))
        influence = normal.influence(prior, variance, arms.n, found)
        counts = {"trials": arms.n, "successes": arms.successes}
        columns = nullable(counts | found._asdict() | influence._asdict())
        return columns | {name: [*map(int, columns[name])] for name in (*counts, "trials_to_fade")}


class RateMeasure(Measure):
    """Whether a person has an event."""

    is_share = True
    unit = " percentage points"
    limits = 0, 1

    def outcome(self, span: Span) -> Digits:
        return _millionths_of(np.minimum(span.events, 1))

    @property
    def has_sums(self) -> bool:
        """A plain rate's sums follow from its counts, and are not stored."""
        return self.rule.is_adjusted

    def sums(self, y: Digits, x: Digits | None) -> dict[str, Digits]:
        return super().sums(y, x) if self.has_sums else {}

    def _plain_moments(self, sums: Sums) -> Moments:
        return super()._plain_moments(sums) if self.has_sums else Moments.of_rate(sums[1], sums[0])

    def contrast(self, control: Moments, arm: Moments) -> Contrast:
        return rate_contrast(control, arm)

    def figures(
        self, arms: Moments, mean_prior: MeanPrior, rate_prior: Callable[[], Prior]
    ) -> list[dict[str, Any]]:
        return rate_figures(arms.successes, arms.n, rate_prior())

    def curve(
        self,
        steps: pl.Series,
        running: Moments,
        mean_prior: MeanPrior,
        prior: BetaPrior | DiscretePrior,
    ) -> dict[str, list[Any]]:
        n, total = np.array([running.n, running.successes], np.int64)
        counts = pl.DataFrame({steps.name: steps, "n": n, "total": total})
        return running_curve(counts, prior)

    @staticmethod
    def in_words(outcome: float) -> str:
        return "yes" if outcome else "no"


class ClusteredRate(RateMeasure):
    """A rate whose people tell as much as a smaller number of independent ones would."""

    def contrast(self, control: Moments, arm: Moments) -> Contrast:
        return mean_contrast(control, arm)

    def figures(
        self, arms: Moments, mean_prior: MeanPrior, rate_prior: Callable[[], Prior]
    ) -> list[dict[str, Any]]:
        worth = np.minimum(ratio(arms.mean_y * (1 - arms.mean_y), arms.var_y), 1)
        worth = np.where(
            np.isnan(arms.var_y), 1 / np.maximum(arms.n, 1), np.nan_to_num(worth, nan=1)
        )
        found = rate_figures(arms.successes * worth, arms.n * worth, rate_prior())
        return [
            one | {"trials": int(n), "successes": int(k)}
            for one, n, k in zip(found, arms.n, arms.successes, strict=True)
        ]


class CountMeasure(Measure):
    """A person's number of events."""

    limits = 0, np.inf

    def outcome(self, span: Span) -> Digits:
        return _capped(_millionths_of(span.events), self.rule.cap)


class SumMeasure(Measure):
    """The amounts of a person's events, added up."""

    def outcome(self, span: Span) -> Digits:
        return _capped(digits_of(span.high, span.low), self.rule.cap)


class RatioMeasure(Measure):
    """An arm's count or sum, over its number of `per` events."""

    unit = ""
    x_suffix = "per"
    why_no_difference = "one arm has nothing to divide by."
    why_no_interval = "too few users make up most of what it is divided by."

    def outcome(self, span: Span) -> Digits:
        numerator = SumMeasure(self.rule) if self.rule.sums else CountMeasure(self.rule)
        return numerator.outcome(span)

    def divisor(self, span: Span, span_of: Callable[[str], Span]) -> Digits:
        """A cap cuts it by as much as y, so that the person keeps their ratio and weighs less."""
        x, cap = span_of(str(self.rule.per)).events * MILLIONTHS, self.rule.cap
        if cap is not None and cap > 0:
            high, low = span.high + span.low // BASE, span.low % BASE
            y = high * float(BASE) + low if self.rule.sums else span.events * float(MILLIONTHS)
            x = np.rint(x * (cap / np.maximum(y, cap))).astype(np.int64)
        return digits_of(0 * x, x)

    @property
    def has_fractions(self) -> tuple[bool, bool]:
        return self.rule.sums, self.rule.cap is not None

    def level(self, arms: Moments) -> tuple[Floats, Floats]:
        return arms.ratio_level()

    def contrast(self, control: Moments, arm: Moments) -> Contrast:
        return ratio_contrast(control, arm)

    @staticmethod
    def level_in(row: "ExperimentRow") -> float | None:
        return row.mle


class PercentileCapped(Measure):
    """A count or a sum, kept by the bin of each person's total, and capped when someone looks."""

    has_bins = True

    def outcome(self, span: Span) -> Digits:
        return MEASURES[self.rule.measure](self.rule).outcome(span)


class QuantileMeasure(Measure):
    """A quantile of the amounts of an arm's events. y is a person's number of those."""

    has_bins, unit = True, ""
    why_no_difference = "too few users have events on both sides of that quantile."

    def outcome(self, span: Span) -> Digits:
        return _millionths_of(span.events)

    @property
    def has_fractions(self) -> tuple[bool, bool]:
        return False, False

    def binned(self, own: Measured) -> Binned:
        assert own.values
        who, bins, steps = steps_of(own.values.who, own.values.bins, own.values.events)
        return who, bins, {name: [step] for name, step in steps.items()}

    def moments(self, sums: Sums) -> Moments:
        each = np.frompyfunc(lambda keyed: Histogram.of(keyed or Keyed()), 1, 1)
        return Distributions.of(self._plain_moments(sums), each(sums[-1]))

    def level(self, arms: Moments) -> tuple[Floats, Floats]:
        return cast(Distributions, arms).level(self.rule.quantile or 0, MILLIONTHS)

    def contrast(self, control: Moments, arm: Moments) -> Contrast:
        sides = cast(tuple[Distributions, Distributions], (control, arm))
        return quantile_contrast(*sides, self.rule.quantile or 0, MILLIONTHS)

    @staticmethod
    def level_in(row: "ExperimentRow") -> float | None:
        return row.mle

    @staticmethod
    def in_words(outcome: float) -> str:
        return f"{outcome:,} value{'' if outcome == 1 else 's'}"


MEASURES: dict[str, type[Measure]] = {
    "rate": RateMeasure,
    "count": CountMeasure,
    "sum": SumMeasure,
    "ratio": RatioMeasure,
    "quantile": QuantileMeasure,
}


def measure_of(rule: GoalRule) -> Measure:
    if rule.cap_share:
        return PercentileCapped(rule)
    if rule.cluster and rule.measure == "rate":
        return ClusteredRate(rule)
    return MEASURES[rule.measure](rule)


def as_floats(number: Digits) -> Floats:
    return (number[2] * BASE + number[1]).astype(np.float64) * BASE + number[0]


def digits_of(high: Integers, low: Integers) -> Digits:
    """Of high · BASE + low. Only the last digit can be negative."""
    carry, first = np.divmod(low, BASE)
    third, second = np.divmod(high + carry, BASE)
    return [first, second, third]


def _millionths_of(events: Integers) -> Digits:
    return digits_of(0 * events, events * MILLIONTHS)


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
