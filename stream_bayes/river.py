"""The classifier's naive Bayes as a river estimator, for one event at a time."""

import math
import sys
from bisect import insort
from collections.abc import Hashable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from river import base

from stream_bayes.errors import ConfigError, InputError
from stream_bayes.models.classifier.schema import OWN_WIDTH, WIDTHS, bin_centres, bins_of, tokens_of
from stream_bayes.stats.arrays import Floats, Indices, grown
from stream_bayes.stats.classifier import naive_bayes as nb
from stream_bayes.stats.classifier.evidence import EvidenceBuilder, ValueEvidence
from stream_bayes.stats.classifier.weighted import WeightedModel

__all__ = ["NaiveBayes"]

_Table = tuple[Hashable, int | None]
"""A feature, and for a number one width of its bins."""
_PRIOR: _Table = (None, -1)


class _Event(NamedTuple):
    values: dict[_Table, Sequence[Hashable]]
    """The prior's one value, then tokens and categories, then the numbers' own bins."""
    numbers: dict[Hashable, float]
    bins: dict[_Table, int]
    """By width, and then by number."""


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
        self._tables: dict[_Table, int] = {}
        self._rows: list[dict[Hashable, int]] = []
        """By table, each value's row of `_counts`."""
        self._values = 0
        # These two have spare rows, all zero. The first of those stands for all that is unknown.
        self._counts: Floats = np.zeros((1, 0))
        self._totals: Floats = np.zeros((1, 0))
        self._seen_bins: dict[_Table, list[int]] = {}
        self._runs: Floats = np.zeros((2, 0))
        self._lines: dict[Hashable, int] = {}
        self._model = WeightedModel(forgetting) if weighted or forgetting else None

    def learn_one(self, x: dict[Any, Any], y: Any) -> None:
        """Count one labelled event.

        >>> model = NaiveBayes()
        >>> model.learn_one({"plan": "pro"}, "stays")
        >>> model.predict_one({"plan": "pro"})
        'stays'
        """
        event = self._event(x)
        if y is None or not isinstance(y, Hashable) or y != y:
            raise InputError(f"y: {y!r} is no label.")
        column = self._columns.setdefault(y, len(self._columns))
        counted = event.values | {table: [bin_] for table, bin_ in event.bins.items()}
        rows = [row for table, values in counted.items() for row in self._placed(table, values)]
        if self._model:
            for name in event.numbers:
                self._lines.setdefault(name, len(self._lines))
            room = len(self._totals), len(self._counts), len(self._lines), len(self._columns)
            self._model.make_room(*room)
            self._runs = grown(self._runs, 2, len(self._columns))
            truth, yes, none = np.array([column]), np.array([True]), np.array([-1])
            is_sorted = nb.in_sorted_run(self._runs, truth, yes, ~yes)
            self._model.test_then_train(*self._evidence(event), truth, yes, none, is_sorted)
        for table, bin_ in event.bins.items():
            if bin_ != nb.nearest(seen := self._seen_bins.setdefault(table, []), bin_):
                insort(seen, bin_)
        self._counts[:, column][np.array(rows)] += 1
        for table, values in counted.items():
            self._totals[self._tables[table], column] += len(values)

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
            scores = self._model.score(*self._evidence(event))[0][:, 0]
        else:
            held, values, _, _ = self._counted(event)
            terms = nb.Scorer(held, self.smoothing).terms(values.counts, values.tables)
            scores = terms[:, nb.MAP].sum(axis=1)
        return dict(zip(self._columns, nb.probabilities(nb.log_odds(scores)).tolist(), strict=True))

    def _placed(self, table: _Table, values: Sequence[Hashable]) -> list[int]:
        """The values' rows, which are made if they are new."""
        if self._tables.setdefault(table, len(self._tables)) == len(self._rows):
            self._rows.append({})
        rows = self._rows[self._tables[table]]
        for value in values:
            if value not in rows:
                rows[value], self._values = self._values, self._values + 1
        is_full = self._values >= len(self._counts) or len(self._rows) >= len(self._totals)
        if is_full or len(self._columns) > self._counts.shape[1]:
            self._counts = grown(self._counts, 2 * self._values, len(self._columns))
            self._totals = grown(self._totals, 2 * len(self._rows), len(self._columns))
        return [rows[value] for value in values]

    def _counted(self, event: _Event) -> tuple[nb.TableCounts, nb.ValueCounts, Indices, Indices]:
        """With tables numbered as in the event. Also the model's number for each, and the rows."""
        tables = np.array([self._tables.get(table, len(self._rows)) for table in event.values])
        known = [self._rows_of(table) for table in event.values]
        pairs = list(zip(known, event.values.values(), strict=True))
        rows = np.array([own.get(value, self._values) for own, values in pairs for value in values])
        counts, sizes = self._counts[rows].T, np.array([len(own) for own in known], float)
        if event.numbers:
            nearest = [
                self._rows_of(table).get(nb.nearest(self._seen_bins.get(table, ()), bin_), -1)
                for table, bin_ in event.bins.items()
            ]
            by_width = self._counts[nearest].reshape(len(WIDTHS), len(event.numbers), -1)
            counts[:, -len(event.numbers) :] = nb.blended(by_width.swapaxes(1, 2))
        places = np.arange(len(tables)).repeat([len(values) for _, values in pairs])
        held = nb.TableCounts(self._totals[tables].T[..., None], sizes[:, None])
        return held, nb.ValueCounts(counts, places, len(tables)), tables, rows

    def _rows_of(self, table: _Table) -> dict[Hashable, int]:
        return self._rows[self._tables[table]] if table in self._tables else {}

    def _evidence(self, event: _Event) -> tuple[ValueEvidence, Floats]:
        """Also the numbers, by line."""
        held, values, tables, rows = self._counted(event)
        centres, numbers = np.full(len(rows), np.nan), np.full((len(self._lines), 1), np.nan)
        if event.numbers:
            bins = [event.bins[name, OWN_WIDTH] for name in event.numbers]
            centres[-len(bins) :] = bin_centres(np.array(bins))
        for name in event.numbers.keys() & self._lines.keys():
            numbers[self._lines[name]] = event.numbers[name]
        is_whole = [table != _PRIOR and table[0] not in self._texts for table in event.values]
        evidence = EvidenceBuilder(held.totals, np.array(is_whole)).evidence(values, rows, centres)
        return evidence._replace(tables=tables[evidence.tables]), numbers

    @property
    def _multiclass(self) -> bool:
        return True

    @property
    def _mutable_attributes(self) -> set[str]:
        return {"smoothing"}

    def _event(self, x: Mapping[Any, Any]) -> _Event:
        if not isinstance(x, Mapping):
            raise InputError('x must be a dict of features. For a text, pass {"body": text}.')
        event = _Event({_PRIOR: [None]}, {}, {})
        for name, value in x.items():
            is_number = isinstance(value, Real) and not isinstance(value, bool)
            if value is None or (is_number and not abs(value) <= sys.float_info.max):
                continue
            if name in self._texts:
                event.values[name, None] = sorted(tokens_of(str(value)))
            elif is_number:
                event.numbers[name] = float(value)
            elif isinstance(value, Hashable):
                event.values[name, None] = [value]
            else:
                raise InputError(f"{name}: a {type(value).__name__} is no category.")
        all_bins = bins_of(np.array([*event.numbers.values()])).tolist() if event.numbers else []
        for width, bins in enumerate(all_bins):
            for name, bin_ in zip(event.numbers, bins, strict=True):
                event.bins[name, width] = int(bin_)
        for name in event.numbers:
            event.values[name, OWN_WIDTH] = [event.bins[name, OWN_WIDTH]]
        return event
