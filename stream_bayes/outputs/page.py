"""The page, whose code is in assets/: served live, or saved as one file.

In place of a server, a saved page holds a report, and curves of a size fit to send.
"""

import base64
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from importlib.resources import files
from pathlib import PurePath
from string import Template
from typing import Any, get_args, get_type_hints

import msgspec
import numpy as np

from stream_bayes.report import Curve, Figure, Group, ModelReport, Part, Report, Row, declarations

_OURS = files(__package__) / "assets"
_MEDIA_TYPES = {".js": "text/javascript; charset=utf-8", ".css": "text/css; charset=utf-8"}
# Bars and charts are sized by style attributes.
_POLICY = "default-src 'none'; base-uri 'none'; img-src data:; style-src 'self' 'unsafe-inline'"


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

    history: Callable[[str, Sequence[Group]], list[Curve]]
    models: Mapping[str, Any]
    """Each model's kind, sources and settings."""
    prior: str | None = None
    """One that was tried in place of the models' own."""
    at: datetime = field(default_factory=lambda: datetime.now(UTC))
    view: Mapping[str, Any] = field(default_factory=dict)
    """What the page opens on: `sort`, `top`, `bottom` and `step`."""
    steps: Report | None = None
    """With `step`, every group's row for each."""


def live_page(kinds: Mapping[str, type[ModelReport]]) -> str:
    """The page that asks a server for its figures. It holds none itself."""
    return _page(
        policy=f"{_POLICY}; script-src 'self'; connect-src 'self'",
        style='<link rel="stylesheet" href="assets/page.css">',
        scripts='<script type="module" src="assets/main.js"></script>',
        kinds=kinds,
        saved=None,
    )


def static_page(report: Report, origin: Origin) -> str:
    """The page as one file, which asks nothing of any server."""
    # An import map lets the modules find each other with no files to fetch.
    modules = {
        name: "data:text/javascript;base64,"
        + base64.b64encode(code.replace(b'from "./', b'from "')).decode()
        for name, code in _assets().items()
        if name.endswith(".js")
    }
    return _page(
        policy=f"{_POLICY}; script-src 'unsafe-inline' data:",
        style=f"<style>{_assets()['page.css'].decode()}</style>",
        scripts=f'<script type="importmap">{_json({"imports": modules})}</script>\n'
        '<script type="module">import "main.js";</script>',
        kinds={model.kind: type(model) for model in report.models.values()},
        saved=_saved(report, origin),
    )


def asset(name: str) -> tuple[bytes, str] | None:
    """A file that the live page asks for, and its media type."""
    content = _assets().get(name)
    return None if content is None else (content, _MEDIA_TYPES[PurePath(name).suffix])


@cache
def _assets() -> dict[str, bytes]:
    found = (file for file in _OURS.iterdir() if file.name.endswith(tuple(_MEDIA_TYPES)))
    return dict(sorted((file.name, file.read_bytes()) for file in found))


def _page(
    *, policy: str, style: str, scripts: str, kinds: Mapping[str, type[ModelReport]], saved: object
) -> str:
    given = {
        "parts": {part.__name__: _described(part) for part in _subclasses(Part)},
        "kinds": {kind: _layout(report) for kind, report in kinds.items()},
        "saved": saved,
    }
    template = Template((_OURS / "page.html").read_text(encoding="utf-8"))
    return template.substitute(policy=policy, style=style, scripts=scripts, given=_json(given))


def _layout(report: type[ModelReport]) -> dict[str, Any]:
    """What the plain view needs, for a kind that has no view of its own."""
    row = get_args(get_type_hints(report)["rows"])[0]
    return {"report": report.__name__, "row": row.__name__, "shown": row.shown}


def _subclasses(part: type[Part]) -> Iterator[type[Part]]:
    for subclass in part.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)


def _described(part: type[Part]) -> dict[str, dict[str, Any]]:
    return {
        name: {"meaning": figure.meaning, "unit": figure.unit, "heading": figure.heading}
        for name, figure in declarations(part).items()
        if isinstance(figure, Figure)
    }


def _json(value: object) -> str:
    """JSON that can't end the script element that holds it, or open a comment there."""
    return msgspec.json.encode(value).decode().replace("<", "\\u003c")


def _saved(report: Report, origin: Origin) -> dict[str, Any]:
    models = {}
    for name, model in report.models.items():
        # An experiment's report has the settings in force, without those of any left out.
        described = msgspec.to_builtins(origin.models[name])
        models[name] = described | {"settings": getattr(model, "settings", described["settings"])}
    steps = origin.steps.models if origin.steps else {}
    return {
        "at": origin.at,
        "view": origin.view,
        "steps": {name: _packed(model.rows) for name, model in steps.items()},
        "prior": origin.prior,
        "models": models,
        "figures": {name: _figures(model) for name, model in report.models.items()},
        "curves": {name: _curves(name, model, origin) for name, model in report.models.items()},
    }


def _figures(model: ModelReport) -> dict[str, Any]:
    figures = msgspec.structs.asdict(model)
    return figures | {key: _packed(figures[key]) for key in ("rows", "overall") if key in figures}


def _packed(rows: Sequence[Row]) -> dict[str, Any]:
    """The names of the fields once, and not in every row."""
    fields = rows[0].__struct_fields__ if rows else ()
    values = [[_short(name, getattr(row, name)) for name in fields] for row in rows]
    return {"fields": fields, "values": values}


def _curves(name: str, model: ModelReport, origin: Origin) -> list[Curve]:
    """The first few are detailed, and the others share what room is left."""
    largest = sorted(model.rows, key=lambda row: -row.size)
    rows = [*getattr(model, "overall", ()), *largest][:MOST_CURVES]
    found = origin.history(name, [row.group for row in rows])
    curves, room = [], _VALUES_A_MODEL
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
