"""A rate's groups as arrays. Rows are chosen here, and only the chosen ones are built."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

import msgspec
import numpy as np
import polars as pl

from stream_bayes import limits
from stream_bayes.errors import InputError, LimitError, did_you_mean
from stream_bayes.events.json_records import as_json
from stream_bayes.events.values import text_of
from stream_bayes.models.keys import group_key, group_of, split_keys
from stream_bayes.models.rate.figures import DrawnRow, RateReport, WaitingRow
from stream_bayes.models.rate.period import GroupCounts
from stream_bayes.models.rate.pools import GroupPriors, shows_spread
from stream_bayes.models.rate_rows import (
    NO_SUCCESS,
    RateRow,
    case_twins,
    conflict_worth_a_warning,
    nullable,
    prior_warnings,
    rate_figures,
)
from stream_bayes.report import NO_VALUE, Figure, declarations
from stream_bayes.selection import RowSelection
from stream_bayes.stats import posterior
from stream_bayes.stats.arrays import Floats, Indices, Mask
from stream_bayes.stats.priors import BetaPrior

_IN_CONFLICT = 0.01
"""A group whose `prior_conflict` is under this is exported before the busiest."""
_TRIALS_THAT_EXPECT_A_SUCCESS = 100
# Text that `text_of` would leave as it is. Calling that takes longer than a lookup may.
_PLAIN = re.compile(r"[\w/:@#-]+(?: [\w/:@#-]+)*", re.ASCII)
_Row = TypeVar("_Row", bound=RateRow)


class Groups:
    def __init__(
        self,
        by: Sequence[str],
        counts: GroupCounts,
        priors: GroupPriors,
        row_type: type[RateRow] | None = None,
    ) -> None:
        self._by, self._counts, self.priors = by, counts, priors
        self._k, self._n = counts.successes, counts.trials
        self._row_type = row_type or (WaitingRow if counts.own else RateRow)
        self._expected = priors.of(counts.keys)
        """What `prior_conflict` goes by, also where the prior has given way."""
        self.prior = priors.yielding(self._expected, self._k, self._n)

    def __len__(self) -> int:
        return len(self._n)

    def summary(self) -> dict[str, Any]:
        """The fields of a RateReport that describe all groups."""
        found = {"groups": len(self), "window": self._counts.window, "priors": self.priors.fitted}
        if not isinstance(self.prior, BetaPrior):
            return found
        weights = posterior.prior_weight(self.prior.strength, self._n)
        if not len(weights := weights[~np.isnan(weights)]):
            return found
        low, median, high = np.quantile(weights, [0.1, 0.5, 0.9]).tolist()
        return found | {
            "prior_weight_mean": float(weights.mean()),
            "prior_weight_p10": low,
            "prior_weight_median": median,
            "prior_weight_p90": high,
            "faded_share": float((weights <= posterior.FADED_WEIGHT + 1e-12).mean()),
        }

    def choose(self, max_series: int, report: RateReport, selection: RowSelection) -> RateReport:
        """The report with the chosen rows."""
        if selection.for_metrics:  # No metric holds the warnings, and they are slow to find.
            declared = declarations(self._row_type).values()
            series = sum(isinstance(one, Figure) and bool(one.metric) for one in declared)
            return selection.applied(
                report, self.rows(self._most_urgent(max_series // series)), len(self)
            )
        report = msgspec.structs.replace(report, warnings=[*report.warnings, *self.warnings])
        if selection.sorted_by and self.priors.is_default and not shows_spread(self._k, self._n):
            selection = replace(selection, by_interval=True)
        places, matches = selection.places(self._row_type, self._names, self._sizes(), self._figure)
        return selection.applied(report, self.rows(np.array(places, np.intp)), len(self), matches)

    def rows(self, places: Indices) -> list[RateRow]:
        return self._built(self._row_type, places, self._own_figures(places))

    def drawn(self, top: int, random: np.random.Generator) -> list[DrawnRow]:
        """The groups with the highest draws. Ties, which a discrete prior makes, go by chance."""
        draws = posterior.draws(self.prior, self._k, self._n, random)
        best = np.lexsort((random.random(len(self)), -draws))[:top]
        return self._built(DrawnRow, best, nullable({"draw": draws[best]}))

    @cached_property
    def warnings(self) -> list[str]:
        """About all groups, whichever rows are chosen."""
        warnings = self._conflicts()
        for column in self._names:
            values = column.drop_nulls().unique()
            folded = values.str.normalize("NFKC").str.to_uppercase()
            warnings += case_twins(values.filter(folded.is_duplicated()))
        return warnings

    def _conflicts(self) -> list[str]:
        if self.priors.yields_at:
            is_odd = self._n.sum() >= _TRIALS_THAT_EXPECT_A_SUCCESS and not self._k.any()
            return [NO_SUCCESS] if is_odd else []
        ruled_out = np.isnan(posterior.figures(self.prior, self._k, self._n, ["mean"])["mean"])
        conflicts = ~ruled_out & (self._conflict < conflict_worth_a_warning(len(self)))
        return prior_warnings(
            self._labels(ruled_out), self._labels(conflicts), any_success=bool(self._k.any())
        )

    def _labels(self, among: Mask) -> list[str]:
        if not (self._by and among.any()):
            return [""] * int(among.sum())
        names = self._names.filter(among).fill_null(NO_VALUE)
        return names.select(pl.concat_str(list(names), separator="/")).to_series().to_list()

    def _own_figures(self, places: Indices) -> dict[str, list[Any]]:
        """The fields that its type of row adds to a RateRow's, or has otherwise."""
        own = {name: column.gather(places).to_list() for name, column in self._counts.own.items()}
        if self.prior is not self._expected:
            own["prior_conflict"] = self._computed("prior_conflict", places).tolist()
        return own

    def _sizes(self) -> pl.Series:
        return pl.Series(self._n)

    def _urgency(self) -> Floats:
        """The one ranking for export, highest first: any conflict outranks any number of trials."""
        surprise = -np.log(np.maximum(self._conflict, np.finfo(np.float64).tiny))
        return np.where(self._conflict < _IN_CONFLICT, surprise, -1 / (1 + self._n))

    def _most_urgent(self, count: int) -> Indices:
        """Ties go by key, so that workers, and one scrape and the next, choose the same groups."""
        urgency, among = self._urgency(), np.arange(len(self))
        if 0 < count < len(self):  # Only these need sorting.
            among = np.flatnonzero(urgency >= np.partition(urgency, -count)[-count])
        return among[np.lexsort((-self._n[among], -urgency[among]))][:count]

    @cached_property
    def _names(self) -> pl.DataFrame:
        return split_keys(self._counts.keys, self._by)

    @cached_property
    def _conflict(self) -> Floats:
        threshold = conflict_worth_a_warning(len(self))
        return posterior.screened_conflict(self._expected, self._k, self._n, threshold)

    def _built(
        self, row_type: type[_Row], places: Indices, own: dict[str, list[Any]]
    ) -> list[_Row]:
        shared = rate_figures(self._k[places], self._n[places], self.prior.at(places))
        keys = self._counts.keys.gather(places).to_list()
        own["group"] = [group_of(self._by, key) for key in keys]
        if self._counts.squares is not None:  # Where old trials lose weight, the prior never fades.
            own["trials_to_fade"] = [None] * len(places)
        rows = []
        for fields, values in zip(shared, zip(*own.values(), strict=True), strict=True):
            fields.update(zip(own, values, strict=False))
            rows.append(row_type(**fields))
        return rows

    def _figure(self, name: str) -> pl.Series:
        """Of all groups, without the costly ones that it doesn't need."""
        every = np.arange(len(self))
        if name not in declarations(RateRow):
            return pl.Series(self._own_figures(every)[name])
        if name in ("successes", "trials"):
            return pl.Series(self._k if name == "successes" else self._n)
        if name == "trials_to_fade" and self._counts.squares is not None:
            return pl.Series(np.full(len(self), np.nan))
        return pl.Series(self._computed(name, every))

    def _computed(self, name: str, places: Indices) -> Floats:
        prior = self._expected if name == "prior_conflict" else self.prior
        prior, k, n, cases = posterior.distinct(prior.at(places), self._k[places], self._n[places])
        return posterior.figures(prior, k, n, [name])[name][cases]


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
