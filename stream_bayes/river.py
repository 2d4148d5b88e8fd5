"""The classifier's naive Bayes as a river estimator, for one event at a time."""

import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from river import base

from stream_bayes.errors import ConfigError, InputError
from stream_bayes.models.classifier.schema import bin_centres, bin_of, tokens_of
from stream_bayes.stats.arrays import Floats, Indices
from stream_bayes.stats.classifier import naive_bayes as nb
from stream_bayes.stats.classifier.weighted import PRIOR, EvidenceBuilder, LogRatios, WeightedModel

__all__ = ["NaiveBayes"]

_Features = list[tuple[Hashable, Collection[Hashable]]]


class _Bin(NamedTuple):
    mark: None
    """Keeps it apart from a category that is a tuple of one number."""
    number: int


# Small integers each have their own bin. Keying them by it makes 3 and 3.0 the same value.
_OWN_BINS = {whole: _Bin(None, bin_of(whole)) for whole in range(-16, 17)}


class NaiveBayes(base.Classifier):
    """Naive Bayes over texts, categories and numbers at once.

    It gives the MAP's probabilities, or with `weighted` the weighted model's.

    A float is a number, and is binned. Anything else is a category, unless `text` names it.
    None and NaN are missing, and a value that no class has seen is ignored.

    Parameters
    ----------
    text
        The feature, or the features, to split into tokens.
    smoothing
        The prior: a pseudo-count for each value in each class. It has no effect on weights.
    weighted
        Start as naive Bayes, and learn how far to trust each count.
    forgetting
        Also count recent events apart, to follow drift. It implies `weighted`.

    Examples
    --------
    >>> model = NaiveBayes(text="subject")
    >>> model.learn_one({"subject": "Refund my invoice", "amount": 49.0}, "billing")
    >>> model.learn_one({"subject": "Reset my password", "plan": "pro"}, "security")
    >>> model.predict_one({"subject": "Wrong invoice"})
    'billing'
    """

    def __init__(
        self,
        text: str | Sequence[str] | None = None,
        smoothing: float = 0.1,
        weighted: bool = False,
        forgetting: bool = False,
    ) -> None:
        if not (isinstance(smoothing, int | float) and 0 < smoothing < math.inf):
            raise ConfigError(f"smoothing: give a number above 0, not {smoothing!r}.")
        self.text, self.smoothing = text, smoothing
        self.weighted, self.forgetting = weighted, forgetting
        self._texts = frozenset([text] if isinstance(text, str) else text or ())
        self._columns: dict[Any, int] = {}
        # Each list has a count for every class.
        self._class_counts: list[int] = []
        self._counts: dict[Hashable, dict[Hashable, list[int]]] = {}
        self._totals: dict[Hashable, list[int]] = {}
        self._model = WeightedModel(0, 0, 0, forgetting) if weighted or forgetting else None
        # The weighted model's numbers for features and their values.
        self._tables: dict[Hashable, int] = {}
        self._entries: dict[tuple[Hashable, Hashable], int] = {}

    def learn_one(self, x: dict[Any, Any], y: Any) -> None:
        """Count one labelled event.

        >>> model = NaiveBayes()
        >>> model.learn_one({"plan": "pro"}, "stays")
        >>> model.predict_one({"plan": "pro"})
        'stays'
        """
        features = self._values(x)
        column = self._column(y)
        if self._model:
            for name, values in features:
                self._tables.setdefault(name, len(self._tables) + 1)
                for value in values:
                    self._entries.setdefault((name, value), len(self._entries) + 1)
            # With room for one more of each, which stands for all that were never seen.
            self._model.make_room(len(self._tables) + 1, len(self._entries) + 1, len(self._columns))
            self._model.test_then_train(
                self._evidence(features), np.array([column]), np.ones(1, bool)
            )
        self._class_counts[column] += 1
        for name, values in features:
            if name not in self._counts:
                self._counts[name], self._totals[name] = {}, [0] * len(self._columns)
            table = self._counts[name]
            self._totals[name][column] += len(values)
            for value in values:
                if value not in table:
                    table[value] = [0] * len(self._columns)
                table[value][column] += 1

    def predict_proba_one(self, x: dict[Any, Any], **kwargs: Any) -> dict[Any, float]:
        """Each class's probability.

        >>> model = NaiveBayes(smoothing=1)
        >>> model.learn_one({"plan": "pro"}, "stays")
        >>> model.learn_one({"plan": "free"}, "leaves")
        >>> round(model.predict_proba_one({"plan": "pro"})["stays"], 3)
        0.667
        """
        features = self._values(x)
        if not self._columns:
            return {}
        if self._model:
            odds = nb.log_odds(self._model.contributions(self._evidence(features)).sum(axis=1))
        else:
            gathered, counts, tables = self._gathered(features, with_unseen=False)
            odds = nb.Scorer(gathered, [self.smoothing]).score_one(counts, tables)[0][:, nb.MAP]
        return dict(zip(self._columns, nb.probabilities(odds).tolist(), strict=True))

    def _gathered(
        self, features: _Features, with_unseen: bool
    ) -> tuple[nb.GatheredCounts, Floats, Indices]:
        """Also each value's counts, and its feature's place in the event."""
        never = [0] * len(self._columns)
        unseen = never if with_unseen else None
        counts, places, totals, sizes = [], [], [], []
        for place, (name, values) in enumerate(features):
            table = self._counts.get(name, {})
            totals += self._totals.get(name, never)
            sizes.append(float(len(table)))
            for value in values:
                if row := table.get(value, unseen):
                    counts += row
                    places.append(place)
        rows = np.array(self._class_counts + totals + counts, float).reshape(-1, len(never)).T
        end = 1 + len(features)
        gathered = nb.GatheredCounts(rows[:, :1], rows[:, 1:end, None], np.array(sizes)[:, None])
        return gathered, rows[:, end:], np.array(places, np.intp)

    def _evidence(self, features: _Features) -> LogRatios:
        gathered, counts, places = self._gathered(features, with_unseen=True)
        entries, numbers = [], []
        for name, values in features:
            for value in values:
                entries.append(self._entries.get((name, value), len(self._entries) + 1))
                numbers.append(value.number if isinstance(value, _Bin) else math.nan)
        centres = bin_centres(np.array(numbers))
        evidence = EvidenceBuilder(gathered).evidence(
            counts, places, np.zeros(len(places), np.intp), np.array(entries, np.intp), centres
        )
        tables = [PRIOR, *(self._tables.get(name, len(self._tables) + 1) for name, _ in features)]
        return evidence._replace(tables=np.array(tables)[evidence.tables])

    @property
    def _multiclass(self) -> bool:
        return True

    @property
    def _mutable_attributes(self) -> set[str]:
        return {"smoothing"}

    def _values(self, x: Mapping[Any, Any]) -> _Features:
        if not isinstance(x, Mapping):
            raise InputError('x must be a dict of features. For a text, pass {"body": text}.')
        features: _Features = []
        for name, value in x.items():
            is_number = isinstance(value, (float, np.floating))
            if value is None or (is_number and not math.isfinite(value)):
                continue
            if name in self._texts:
                features.append((name, sorted(tokens_of(str(value)))))
            elif is_number:
                features.append((name, [_Bin(None, bin_of(value))]))
            else:
                try:
                    features.append((name, [_OWN_BINS.get(value, value)]))
                except TypeError:
                    raise InputError(f"{name}: a {type(value).__name__} is no category.") from None
        return features

    def _column(self, label: Any) -> int:
        if label is None or not isinstance(label, Hashable) or label != label:
            raise InputError(f"y: {label!r} is no label.")
        if label not in self._columns:
            self._columns[label] = len(self._columns)
            rows = (row for table in self._counts.values() for row in table.values())
            for row in (self._class_counts, *self._totals.values(), *rows):
                row.append(0)
        return self._columns[label]
