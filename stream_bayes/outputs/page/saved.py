"""What a saved page holds in place of a server: a report, and curves of a size fit to send."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stream_bayes import limits
from stream_bayes.report import Curve, Group, Report

History = Callable[[str, Sequence[Group]], list[Curve]]

_POINTS_A_MODEL = 50_000
_MOST_POINTS_A_CURVE = 600
_CURVES_IN_FULL = 20


def saved(report: Report, history: History) -> dict[str, Any]:
    curves = {}
    for name, model in report.models.items():
        largest = sorted(model.rows, key=lambda row: -row.size)
        rows = [*getattr(model, "overall", ()), *largest][: limits.HISTORY_GROUPS]
        found = history(name, [row.group for row in rows])
        points = min(_POINTS_A_MODEL // max(len(found), 1), _MOST_POINTS_A_CURVE)
        curves[name] = [
            thinned(curve, _MOST_POINTS_A_CURVE if place < _CURVES_IN_FULL else points)
            for place, curve in enumerate(found)
        ]
    return {"report": report, "curves": curves}


def thinned(curve: Curve, points: int) -> Curve:
    """At most that many points, spread to suit both a log axis and an even one."""
    length = max(map(len, curve.columns.values()), default=0)
    places: Sequence[int] = range(length)
    if length > points:
        spreads = [spread(1, length, points // 2) for spread in (np.geomspace, np.linspace)]
        places = np.unique(np.round(spreads).astype(int) - 1).tolist()
    columns = {
        name: [_short(values[place]) for place in places] for name, values in curve.columns.items()
    }
    return Curve(group=curve.group, columns=columns)


def _short(value: Any) -> Any:
    return float(f"{value:.7g}") if isinstance(value, float) else value
