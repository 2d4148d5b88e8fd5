"""What a saved page holds in place of a server: a report, and curves of a size fit to send."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import msgspec
import numpy as np

from stream_bayes.report import Curve, Group, ModelReport, Report, Row

History = Callable[[str, Sequence[Group]], list[Curve]]

MOST_CURVES = 300
_VALUES_A_MODEL = 80_000
_FEWEST_POINTS, _MOST_POINTS = 20, 600
_CURVES_IN_FULL = 12
_NOT_DRAWN = (
    "mean",
    "log_evidence",
    "log_threshold",
    "lift",
    "nth",
    "recent_accuracy",
    "recent_log_loss",
)
# The page finds a prior by taking the counts from these.
_EXACT = ("alpha", "beta", "trials", "successes")


@dataclass(frozen=True)
class Origin:
    """Where a report comes from."""

    history: History
    models: Mapping[str, Any]
    """Each model's kind, sources and settings."""
    prior: str | None = None
    """One that was tried in place of the models' own."""
    at: datetime = field(default_factory=lambda: datetime.now(UTC))


def saved(report: Report, origin: Origin) -> dict[str, Any]:
    models = {}
    for name, model in report.models.items():
        # An experiment's report has the settings in force, without those of any left out.
        described = msgspec.to_builtins(origin.models[name])
        models[name] = described | {"settings": getattr(model, "settings", described["settings"])}
    return {
        "at": origin.at,
        "prior": origin.prior,
        "models": models,
        "figures": {name: _figures(model) for name, model in report.models.items()},
        "curves": {name: _curves(name, one, origin.history) for name, one in report.models.items()},
    }


def _figures(model: ModelReport) -> dict[str, Any]:
    figures = msgspec.structs.asdict(model)
    return figures | {key: _packed(figures[key]) for key in ("rows", "overall") if key in figures}


def _packed(rows: Sequence[Row]) -> dict[str, Any]:
    """The names of the fields once, and not in every row."""
    fields = rows[0].__struct_fields__ if rows else ()
    values = [[_short(name, getattr(row, name)) for name in fields] for row in rows]
    return {"fields": fields, "values": values}


def _curves(name: str, model: ModelReport, history: History) -> list[Curve]:
    """The first few are detailed, and the others share what room is left."""
    largest = sorted(model.rows, key=lambda row: -row.size)
    rows = [*getattr(model, "overall", ()), *largest][:MOST_CURVES]
    found, curves, room = history(name, [row.group for row in rows]), [], _VALUES_A_MODEL
    for place, curve in enumerate(found):
        columns = {key: values for key, values in curve.columns.items() if key not in _NOT_DRAWN}
        sharing = len(found) - place
        if place < _CURVES_IN_FULL:
            sharing = min(sharing, 2 * _CURVES_IN_FULL)
        points = room // sharing // max(len(columns), 1)
        columns = _thinned(columns, min(max(points, _FEWEST_POINTS), _MOST_POINTS))
        room -= sum(map(len, columns.values()))
        curves.append(Curve(group=curve.group, columns=columns))
    return curves


def _thinned(columns: dict[str, list[Any]], points: int) -> dict[str, list[Any]]:
    """About that many points, spread to suit both a log axis and an even one. Alarms stay."""
    length = max(map(len, columns.values()), default=0)
    places: Sequence[int] = range(length)
    if length > points:
        spreads = [spread(1, length, points // 2) for spread in (np.geomspace, np.linspace)]
        alarms = [place for place, alarm in enumerate(columns.get("alarm", ())) if alarm]
        places = sorted({*(np.round(spreads).astype(int) - 1).ravel().tolist(), *alarms[-points:]})
    return {name: [_short(name, values[at]) for at in places] for name, values in columns.items()}


def _short(name: str, value: Any) -> Any:
    if not isinstance(value, float) or name in _EXACT or abs(value) >= 1e5:
        return value
    return float(f"{value:.7g}")
