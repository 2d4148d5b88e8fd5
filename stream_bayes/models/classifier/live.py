"""A prediction that was given with an id, kept with its features until the label comes."""

from collections.abc import Mapping
from heapq import nlargest

import msgspec
import numpy as np
import polars as pl

from stream_bayes.stats.arrays import Floats

SERVED = "$served"
"""The field of a posted event that holds it."""
CLASSES_KEPT = 32
_OTHERS = ""  # No class has this name.


def kept(probabilities: Mapping[str, float], classes: int) -> str:
    """The likeliest classes, best first, and the mean probability of the others."""
    likeliest = nlargest(CLASSES_KEPT, probabilities, key=probabilities.__getitem__)
    chances = {name: probabilities[name] for name in likeliest}
    if classes > len(chances):
        chances[_OTHERS] = max(1 - sum(chances.values()), 0) / (classes - len(chances))
    return msgspec.json.encode([(name, float(f"{p:.7g}")) for name, p in chances.items()]).decode()


def judged(served: pl.Series, labels: pl.Series) -> Floats:
    """Whether each was right, and the probability that it gave its label. NaN if there was none."""
    found = np.full((2, len(served)), np.nan)
    given = served.is_not_null().arg_true()
    for at, text, label in zip(given, served[given], labels[given], strict=True):
        chances = dict(msgspec.json.decode(text))
        found[:, at] = (
            next(iter(chances), None) == label,
            chances.get(label, chances.get(_OTHERS, 0)),
        )
    return found
