"""The classifier's naive Bayes as a river estimator, for one event at a time."""

import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from river import base

from stream_bayes.errors import ConfigError, InputError
from stream_bayes.models.classifier.schema import bin_centres, bin_of, tokens_of
from stream_bayes.stats import naive_bayes as nb
from stream_bayes.stats.arrays import Floats
from stream_bayes.stats.weighted import LogRatios, WeightedModel, log_ratios, size_corrections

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
            scores = self._model.contributions(self._evidence(features)).sum(axis=1)
        else:
            scores = self._log_joint(features)
        return dict(zip(self._columns, nb.probabilities(nb.log_odds(scores)).tolist(), strict=True))

    def _evidence(self, features: _Features) -> LogRatios:
        never, new_table = [0] * len(self._columns), len(self._tables) + 1
        counts, totals, places, bins = [], [], [], []
        for name, values in features:
            table, place = self._counts.get(name, {}), self._tables.get(name, new_table)
            for value in values:
                counts += table.get(value, never)
                totals += self._totals.get(name, never)
                places.append((place, self._entries.get((name, value), len(self._entries) + 1)))
                bins.append(value.number if isinstance(value, _Bin) else math.nan)
        seen, of = np.array([counts, totals], np.float64).reshape(2, -1, len(never)).swapaxes(1, 2)
        events = np.array(self._class_counts, np.float64)[:, None]
        ratios = log_ratios(seen, size_corrections(of, int(np.count_nonzero(events))))
        tables, entries = np.array(places, np.intp).reshape(-1, 2).T
        return LogRatios.of(
            0 * tables, tables, entries, bin_centres(np.array(bins)), ratios, events
        )

    def _log_joint(self, features: _Features) -> Floats:
        counts, totals, sizes = [], [], []
        for name, values in features:
            table = self._counts.get(name, {})
            for value in values:
                if value in table:
                    counts += table[value]
                    totals += self._totals[name]
                    sizes.append(len(table))
        seen, of = np.array([counts, totals], np.float64).reshape(2, -1, len(self._columns))
        terms = nb.log_chance(seen, of, np.array(sizes)[:, None], self.smoothing)
        prior = nb.log_prior(np.array(self._class_counts, np.float64), self.smoothing)
        joint: Floats = prior + terms.sum(axis=0)
        return joint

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
