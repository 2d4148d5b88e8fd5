"""The classifier's naive Bayes as a river estimator, for one event at a time."""

import math
import sys
from bisect import insort
from collections.abc import Collection, Hashable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from river import base

from stream_bayes.errors import ConfigError, InputError
from stream_bayes.models.classifier.schema import OWN_WIDTH, WIDTHS, bin_centres, bins_of, tokens_of
from stream_bayes.stats.arrays import Floats, Indices
from stream_bayes.stats.classifier import naive_bayes as nb
from stream_bayes.stats.classifier.evidence import PRIOR, EvidenceBuilder, LogRatios
from stream_bayes.stats.classifier.weighted import WeightedModel

__all__ = ["NaiveBayes"]


class _Number(NamedTuple):
    """Stands for a feature where its value is a number, and for one width of its bins."""

    name: Hashable
    width: int


class _Event(NamedTuple):
    values: list[tuple[Hashable, Collection[Hashable]]]
    """Each feature's tokens, category or own bin."""
    numbers: dict[_Number, float]
    bins: dict[_Number, int]
    """At every width."""


class NaiveBayes(base.Classifier):
    """Naive Bayes over texts, categories and numbers at once.

    It gives the weighted model's probabilities, or without `weighted` the MAP's.

    An int or a float is a number. Anything else is a category, unless `text` names it.
    None and NaN are missing, and a value that no class has seen is ignored.

    Parameters
    ----------
    text
        The feature, or the features, to split into tokens.
    smoothing
        The prior: a pseudo-count for each value in a class of mean size. Weights ignore it.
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
        weighted: bool = True,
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
        self._seen_bins: dict[_Number, list[int]] = {}
        self._model = WeightedModel(forgetting) if weighted or forgetting else None
        # The weighted model's numbers for features and their values.
        self._tables: dict[Hashable, int] = {}
        self._entries: dict[tuple[Hashable, Hashable], int] = {}
        self._lines: dict[_Number, int] = {}

    def learn_one(self, x: dict[Any, Any], y: Any) -> None:
        """Count one labelled event.

        >>> model = NaiveBayes()
        >>> model.learn_one({"plan": "pro"}, "stays")
        >>> model.predict_one({"plan": "pro"})
        'stays'
        """
        event = self._event(x)
        column = self._column(y)
        if self._model:
            self._weigh(self._model, event, column)
        self._class_counts[column] += 1
        for number, bin_ in event.bins.items():
            if bin_ not in self._counts.get(number, ()):
                insort(self._seen_bins.setdefault(number, []), bin_)
        others = [(name, [bin_]) for name, bin_ in event.bins.items() if name.width != OWN_WIDTH]
        for name, values in [*event.values, *others]:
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

        >>> model = NaiveBayes(smoothing=1, weighted=False)
        >>> model.learn_one({"plan": "pro"}, "stays")
        >>> model.learn_one({"plan": "free"}, "leaves")
        >>> round(model.predict_proba_one({"plan": "pro"})["stays"], 3)
        0.667
        """
        event = self._event(x)
        if not self._columns:
            return {}
        if self._model:
            terms = self._model.contributions(self._evidence(event))
            lines = self._model.lines.terms(self._numbers(event))
            odds = nb.log_odds(terms.sum(axis=1) + lines.sum(axis=1))
        else:
            gathered, counts, places = self._gathered(event)
            seen, scorer = counts.any(axis=0), nb.Scorer(gathered, [self.smoothing])
            odds = scorer.score_one(counts[:, seen], places[seen])[0][:, nb.MAP]
        return dict(zip(self._columns, nb.probabilities(odds).tolist(), strict=True))

    def _weigh(self, model: WeightedModel, event: _Event, column: int) -> None:
        for name, values in event.values:
            self._tables.setdefault(name, len(self._tables) + 1)
            for value in values:
                self._entries.setdefault((name, value), len(self._entries) + 1)
        for name in event.numbers:
            self._lines.setdefault(name, len(self._lines))
        # With room for one more of each, which stands for all that were never seen.
        tables, entries = len(self._tables) + 1, len(self._entries) + 1
        model.make_room(tables, entries, len(self._lines), len(self._columns))
        evidence, numbers = self._evidence(event), self._numbers(event)[:, None]
        model.test_then_train(
            evidence, numbers, np.array([column]), np.ones(1, bool), np.array([-1])
        )

    def _gathered(self, event: _Event) -> tuple[nb.GatheredCounts, Floats, Indices]:
        """Also each value's counts, and its feature's place in the event."""
        never = [0] * len(self._columns)
        counts, places, totals, sizes, is_number = [], [], [], [], []
        for place, (name, values) in enumerate(event.values):
            table = self._counts.get(name, {})
            totals += self._totals.get(name, never)
            sizes.append(float(len(table)))
            for value in values:
                counts += table.get(value, never)
                places.append(place)
                is_number.append(name in event.numbers)
        rows = np.array(self._class_counts + totals + counts, float).reshape(-1, len(never)).T
        end = 1 + len(event.values)
        gathered = nb.GatheredCounts(rows[:, :1], rows[:, 1:end, None], np.array(sizes)[:, None])
        if event.numbers:
            nearest = [
                self._counts.get(name, {}).get(
                    nb.nearest(self._seen_bins.get(name, ()), bin_), never
                )
                for name, bin_ in event.bins.items()
            ]
            by_width = np.array(nearest, float).reshape(len(WIDTHS), -1, len(never))
            rows[:, end + np.flatnonzero(is_number)] = nb.blended(by_width.swapaxes(1, 2))
        return gathered, rows[:, end:], np.array(places, np.intp)

    def _evidence(self, event: _Event) -> LogRatios:
        gathered, counts, places = self._gathered(event)
        entries, bins = [], []
        for name, values in event.values:
            for value in values:
                entries.append(self._entries.get((name, value), len(self._entries) + 1))
                bins.append(value if name in event.numbers else math.nan)
        names = [name for name, _ in event.values]
        builder = EvidenceBuilder(gathered, np.array([name not in self._texts for name in names]))
        events, centres = np.zeros(len(places), np.intp), bin_centres(np.array(bins, float))
        evidence = builder.evidence(counts, places, events, np.array(entries, np.intp), centres)
        tables = [PRIOR, *(self._tables.get(name, len(self._tables) + 1) for name in names)]
        return evidence._replace(tables=np.array(tables)[evidence.tables])

    def _numbers(self, event: _Event) -> Floats:
        numbers = np.full(len(self._lines), np.nan)
        for name in event.numbers.keys() & self._lines.keys():
            numbers[self._lines[name]] = event.numbers[name]
        return numbers

    @property
    def _multiclass(self) -> bool:
        return True

    @property
    def _mutable_attributes(self) -> set[str]:
        return {"smoothing"}

    def _event(self, x: Mapping[Any, Any]) -> _Event:
        if not isinstance(x, Mapping):
            raise InputError('x must be a dict of features. For a text, pass {"body": text}.')
        event = _Event([], {}, {})
        for name, value in x.items():
            is_number = isinstance(value, Real) and not isinstance(value, bool)
            if value is None or (is_number and not abs(value) <= sys.float_info.max):
                continue
            if name in self._texts:
                event.values.append((name, sorted(tokens_of(str(value)))))
            elif is_number:
                event.numbers[_Number(name, OWN_WIDTH)] = float(value)
            elif isinstance(value, Hashable):
                event.values.append((name, [value]))
            else:
                raise InputError(f"{name}: a {type(value).__name__} is no category.")
        for width, bins in enumerate(bins_of(np.array([*event.numbers.values()])).tolist()):
            for own, bin_ in zip(event.numbers, bins, strict=True):
                event.bins[_Number(own.name, width)] = int(bin_)
        event.values.extend((name, [event.bins[name]]) for name in event.numbers)
        return event

    def _column(self, label: Any) -> int:
        if label is None or not isinstance(label, Hashable) or label != label:
            raise InputError(f"y: {label!r} is no label.")
        if label not in self._columns:
            self._columns[label] = len(self._columns)
            rows = (row for table in self._counts.values() for row in table.values())
            for row in (self._class_counts, *self._totals.values(), *rows):
                row.append(0)
        return self._columns[label]
