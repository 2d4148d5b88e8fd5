"""A rate's groups as arrays. Rows are chosen here, and only the chosen ones are built."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
import polars as pl

from stream_bayes import limits
from stream_bayes.errors import InputError, LimitError, did_you_mean
from stream_bayes.events.json_records import as_json
from stream_bayes.events.records import Mask
from stream_bayes.events.values import text_of
from stream_bayes.models.keys import group_key, group_of, split_keys
from stream_bayes.models.rate.figures import DrawnRow, WaitingRow
from stream_bayes.models.rate.period import GroupCounts
from stream_bayes.models.rate_rows import (
    RateRow,
    case_twins,
    conflict_worth_a_warning,
    distinct_cases,
    nullable,
    prior_warnings,
    rate_figures,
)
from stream_bayes.report import NO_VALUE, Figure, declarations
from stream_bayes.selection import RowSelection
from stream_bayes.stats import beta, discrete
from stream_bayes.stats.arrays import Floats, Indices
from stream_bayes.stats.priors import BetaPrior, DiscretePrior

IN_CONFLICT = 0.01
"""A group whose `prior_conflict` is under this is exported before the busiest."""
# Text that `text_of` would leave as it is. Calling that takes longer than a lookup may.
_PLAIN = re.compile(r"[\w/:@#-]+(?: [\w/:@#-]+)*", re.ASCII)


class Groups:
    row_type: type[RateRow] = RateRow
    waiting_row_type: type[RateRow] = WaitingRow

    def __init__(
        self,
        by: Sequence[str],
        counts: GroupCounts,
        prior: BetaPrior | DiscretePrior,
        *,
        fades: bool,
    ) -> None:
        """Where old trials lose weight, the prior never `fades`."""
        self._by, self._prior, self._fades = by, prior, fades
        self._keys, self._k, self._n = counts.keys, counts.successes, counts.trials
        self._waiting = counts.waiting
        if self._waiting is not None:
            self.row_type = self.waiting_row_type

    def __len__(self) -> int:
        return len(self._keys)

    def rows(self, places: Indices) -> list[RateRow]:
        rows = self._fields(places)
        for name, values in self._own_figures(places).items():
            for row, value in zip(rows, values, strict=True):
                row[name] = value
        return [self.row_type(**fields) for fields in rows]

    def chosen(self, selection: RowSelection, max_series: int) -> Indices:
        if selection.for_metrics:
            declared = declarations(self.row_type).values()
            series = sum(isinstance(one, Figure) and bool(one.metric) for one in declared)
            return self._most_urgent(max_series // series)
        places = selection.places(self.row_type, self._names, self._sizes(), self._figure)
        return np.array(places, dtype=np.intp)

    def drawn(self, top: int, random: np.random.Generator) -> list[DrawnRow]:
        """The groups with the highest draws. Ties, which a discrete prior makes, go by chance."""
        draws = self._draws(random)
        best = np.lexsort((random.random(len(self)), -draws))[:top]
        rows = zip(self._fields(best), nullable({"draw": draws[best]})["draw"], strict=True)
        return [DrawnRow(**fields, draw=draw) for fields, draw in rows]

    def summary(self) -> dict[str, Any]:
        """The fields of a RateReport that describe all groups."""
        if not isinstance(self._prior, BetaPrior):
            return {"groups": len(self)}
        weights = beta.prior_weight(self._prior.strength, self._n)
        if not len(weights := weights[~np.isnan(weights)]):
            return {"groups": len(self)}
        low, median, high = np.quantile(weights, [0.1, 0.5, 0.9]).tolist()
        return {
            "groups": len(self),
            "prior_weight_mean": float(weights.mean()),
            "prior_weight_p10": low,
            "prior_weight_median": median,
            "prior_weight_p90": high,
            "faded_share": float((weights <= beta.FADED_WEIGHT + 1e-12).mean()),
        }

    @property
    def warnings(self) -> list[str]:
        """About all groups, whichever rows are chosen."""
        return [*self._conflicts, *self._twins]

    def _own_figures(self, places: Indices) -> dict[str, list[Any]]:
        """The fields that `row_type` adds to a RateRow's."""
        if self._waiting is None:
            return {}
        return {"waiting": self._waiting[places].astype(int).tolist()}

    def _sizes(self) -> pl.Series:
        return pl.Series(self._n)

    @cached_property
    def _conflicts(self) -> list[str]:
        threshold, conflict = conflict_worth_a_warning(len(self)), self._rough_conflict
        if isinstance(self._prior, BetaPrior):
            ruled_out = np.zeros(len(self), dtype=np.bool_)
            conflict = beta.refined_near(threshold, conflict, self._prior, self._k, self._n)
        else:
            ruled_out = np.isnan(self._computed("mean", np.arange(len(self))))
        return prior_warnings(
            self._labels(ruled_out),
            self._labels(~ruled_out & (conflict < threshold)),
            any_success=bool(self._k.any()),
        )

    @cached_property
    def _twins(self) -> list[str]:
        warnings = []
        for column in self._names:
            values = column.drop_nulls().unique()
            folded = values.str.normalize("NFKC").str.to_uppercase()
            warnings += case_twins(values.filter(folded.is_duplicated()))
        return warnings

    def _urgency(self) -> Floats:
        """The one ranking for export, highest first: any conflict outranks any number of trials."""
        conflict = self._rough_conflict
        surprise = -np.log(np.maximum(conflict, np.finfo(np.float64).tiny))
        return np.where(conflict < IN_CONFLICT, surprise, -1 / (1 + self._n))

    def _most_urgent(self, count: int) -> Indices:
        """Ties go by key, so that workers, and one scrape and the next, choose the same groups."""
        urgency, among = self._urgency(), np.arange(len(self))
        if 0 < count < len(self):  # Only these need sorting.
            among = np.flatnonzero(urgency >= np.partition(urgency, -count)[-count])
        return among[np.lexsort((-self._n[among], -urgency[among]))][:count]

    @cached_property
    def _names(self) -> pl.DataFrame:
        return split_keys(self._keys, self._by)

    @cached_property
    def _rough_conflict(self) -> Floats:
        if isinstance(self._prior, BetaPrior):
            return beta.rough_conflict(self._prior, self._k, self._n)
        return self._computed("prior_conflict", np.arange(len(self)))

    def _fields(self, places: Indices) -> list[dict[str, Any]]:
        """The fields of these groups' rows."""
        figures = rate_figures(self._k[places], self._n[places], self._prior_at(places))
        keys = self._keys.to_list()
        never = {} if self._fades else {"trials_to_fade": None}
        return [
            {**row, **never, "group": group_of(self._by, keys[place])}
            for place, row in zip(places.tolist(), figures, strict=True)
        ]

    def _draws(self, random: np.random.Generator) -> Floats:
        """One rate from each group's posterior, or NaN where it has none."""
        prior = self._prior
        if isinstance(prior, BetaPrior):
            return random.beta(*beta.posterior(prior, self._k, self._n))
        below = np.cumsum(discrete.posterior(prior, self._k, self._n), axis=1)
        points = (below[:, :-1] <= random.random((len(self), 1))).sum(axis=1)
        return np.where(np.isnan(below[:, -1]), np.nan, np.array(prior.rates)[points])

    def _labels(self, among: Mask) -> list[str]:
        if not (self._by and among.any()):
            return [""] * int(among.sum())
        names = self._names.filter(among).fill_null(NO_VALUE)
        return names.select(pl.concat_str(list(names), separator="/")).to_series().to_list()

    def _prior_at(self, places: Indices) -> BetaPrior | DiscretePrior:
        return self._prior.at(places) if isinstance(self._prior, BetaPrior) else self._prior

    def _figure(self, name: str) -> pl.Series:
        if name not in declarations(RateRow):
            return pl.Series(self._own_figures(np.arange(len(self)))[name])
        if name == "trials_to_fade" and not self._fades:
            return pl.Series(np.full(len(self), np.nan))
        return pl.Series(self._computed(name, np.arange(len(self))))

    def _computed(self, name: str, places: Indices) -> Floats:
        """One figure, without the costly ones that it doesn't need."""
        k, n = self._k[places], self._n[places]
        if name in ("successes", "trials"):
            return k if name == "successes" else n
        prior, k, n, cases = distinct_cases(self._prior_at(places), k, n)
        if isinstance(prior, BetaPrior):
            return beta.FIGURES[name](prior, k, n)[cases]
        found = discrete.estimates(prior, k, n)
        figures = found._asdict() | discrete.influence(prior, k, n, found)._asdict()
        return np.asarray(figures.get(name, np.full_like(n, np.nan))[cases])


def keys_of(groups: Any, by: Sequence[str], decimal: str | None) -> list[str]:
    """Of the groups that a caller asks for. As in an event, 7, 7.0 and " 7" name one group."""
    example = dict.fromkeys(by, "…")
    if isinstance(groups, str | bytes) or not isinstance(groups, Sequence):
        raise InputError(f"groups: give a list, such as [{example}].")
    if len(groups) > limits.LOOKUP_GROUPS:
        raise LimitError(f"groups: ask for at most {limits.LOOKUP_GROUPS:,} at a time.")
    texts, fields = [], set(by)
    for place, group in enumerate(groups):
        if not isinstance(group, Mapping):
            raise InputError(f"groups[{place}]: give each as {example}.")
        if group.keys() != fields:
            raise InputError(f"groups[{place}]: {_wrong_fields(group, by)}")
        texts += [_text(group[field], place, field) for field in by]
    odd = [at for at, text in enumerate(texts) if text is not None and not _PLAIN.fullmatch(text)]
    if odd:
        spelled = text_of(pl.Series([texts[at] for at in odd], dtype=pl.String), decimal)
        for at, text in zip(odd, spelled, strict=True):
            texts[at] = text
    return [group_key(texts[at * len(by) : (at + 1) * len(by)]) for at in range(len(groups))]


def _wrong_fields(group: Mapping[Any, Any], by: Sequence[str]) -> str:
    for field in group:
        if field not in by:
            hint = did_you_mean(str(field)[:100], by) or " The model has no `by`, so ask for {}."
            return f'"{str(field)[:100]}" is not a field of the groups.{hint}'
    absent = next(field for field in by if field not in group)
    return f'"{absent}" is missing. Give null for the group that has no value there.'


def _text(value: Any, place: int, field: str) -> str | None:
    try:
        if type(value) is not str:
            value = msgspec.json.decode(as_json(value))
        if value is None:
            return None
        if isinstance(value, str | int | float):
            text = value if isinstance(value, str) else as_json(value).decode()
            if len(text.encode()) <= limits.NAME_BYTES:
                return text
    except (TypeError, ValueError, OverflowError, RecursionError):
        pass
    raise InputError(
        f"groups[{place}].{field}: give a number, null, or text of up to "
        f"{limits.NAME_BYTES:,} bytes."
    )
