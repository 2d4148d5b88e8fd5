"""An arm's own figures for a count, a sum or a ratio. They have the names that a rate's have."""

from typing import Any

import numpy as np

from stream_bayes.models.experiment.rules import Measure
from stream_bayes.models.rate_rows import nullable
from stream_bayes.stats import normal
from stream_bayes.stats.moments import Moments
from stream_bayes.stats.normal import MeanPrior

_WHOLE_NUMBERS = ("trials", "successes", "trials_to_fade")


def mean_columns(arms: Moments, measure: Measure, prior: MeanPrior) -> dict[str, list[Any]]:
    mle, variance = arms.measured(measure)
    found = normal.estimates(prior, mle, variance, arms.n)
    if measure == "count":
        found = found._replace(low=np.maximum(found.low, 0))
    influence = normal.influence(prior, variance, arms.n, found)
    counts = {"trials": arms.n, "successes": arms.successes}
    columns = nullable(counts | found._asdict() | influence._asdict())
    return columns | {name: [*map(int, columns[name])] for name in _WHOLE_NUMBERS}
