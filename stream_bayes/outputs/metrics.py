"""A report as Prometheus metrics, read at scrape time."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from stream_bayes import limits
from stream_bayes.errors import StreamBayesError
from stream_bayes.report import (
    NO_VALUE,
    Figure,
    Health,
    Label,
    ModelReport,
    Part,
    Report,
    Row,
    declarations,
)

PREFIX = "stream_bayes_"
COMMON = {
    "events_total": "Events counted",
    "rejected_total": "Events set aside, by `reason`",
    "skipped_total": "Events that are not for this model",
    "duplicates_total": "Events whose id had been seen",
    "late_total": "Events later than `lateness`",
    "model_up": "1 while the model counts, and 0 once it has stopped",
    "series_left_out": "Series that are not exported, since the model is at its limit",
    "source_lag": "Records of a `source`, or bytes of files, that this worker has yet to read",
    "source_up": "1 while this worker reads the `source`, and 0 while it waits or has stopped",
    "store_up": "1 if the store answered this scrape. At 0, no estimate is exported",
    "store_bytes": "The size of the store",
}
"""The metrics that don't come from a kind's own figures."""

Labels = dict[str, str]


class Series(NamedTuple):
    name: str
    meaning: str
    labels: Labels
    value: float


class ReportCollector(Collector):
    def __init__(
        self,
        report: Callable[[], Report],
        size: Callable[[], int],
        health: Callable[[], Health] | None = None,
    ) -> None:
        self._report, self._size, self._health = report, size, health
        self._latest: dict[str, tuple[ModelReport, list[Series]]] = {}

    def describe(self) -> Iterable[Metric]:
        """Keeps a registry from reading the store just to learn the names."""
        return []

    def collect(self) -> Iterable[Metric]:
        families: dict[str, Metric] = {}
        for name, meaning, labels, value in self._all_series():
            if name not in families:
                stem = name.removesuffix("_total")
                kind = "gauge" if stem == name else "counter"
                families[name] = Metric(PREFIX + stem, meaning, kind)
            families[name].add_sample(PREFIX + name, labels, value)
        return families.values()

    def _all_series(self) -> Iterator[Series]:
        try:
            models = self._report().models
            yield _common("store_bytes", self._size())
        except StreamBayesError:
            models = None
        yield _common("store_up", models is not None)
        for name, report in (models or {}).items():
            if name not in self._latest or self._latest[name][0] is not report:
                self._latest[name] = report, list(_model_series(name, report))
            yield from self._latest[name][1]
        for source, health in (self._health().sources if self._health else {}).items():
            for model in health.models:
                yield _common("source_up", not health.problem, model=model, source=source)
                if health.lag is not None:
                    yield _common("source_lag", health.lag, model=model, source=source)


def metric_of(kind: str, field: str, figure: Figure) -> str:
    return f"{kind}_{field if figure.metric is True else figure.metric}"


def _model_series(model: str, report: ModelReport) -> Iterator[Series]:
    for outcome in ("events", "skipped", "duplicates", "late"):
        yield _common(f"{outcome}_total", getattr(report, outcome), model=model)
    yield _common("model_up", not report.stopped, model=model)
    for reason, count in report.rejects.items():
        yield _common("rejected_total", count, model=model, reason=reason)
    exported, left_out, seen = 0, 0, set()
    for part, labels in _parts(report, {"model": model}):
        figures = _figures(part)
        if left_out or exported + len(figures) > limits.SERIES:
            left_out += len(figures)
            continue
        labels |= _labels(part)
        identity = (type(part), *labels.items())
        if identity not in seen:
            seen.add(identity)
            exported += len(figures)
            for field, figure, value in figures:
                word = {field: value} if isinstance(value, str) else {}
                name, own = metric_of(report.kind, field, figure), labels | dict(figure.labels)
                yield Series(name, figure.meaning, own | word, 1 if word else float(value))
    yield _common("series_left_out", left_out, model=model)


def _parts(part: Part, labels: Labels) -> Iterator[tuple[Part, Labels]]:
    """A part and those inside it, each with the labels that it inherits. Rows come last."""
    yield part, dict(labels)
    if isinstance(part, Row):
        return
    declared, inherited = declarations(type(part)), labels | _labels(part)
    for field in sorted(part.__struct_fields__, key=lambda field: field == "rows"):
        value, declaration = getattr(part, field), declared.get(field)
        if isinstance(declaration, Figure) and not declaration.metric:
            continue
        if isinstance(value, Mapping) and isinstance(declaration, Label):
            for key, inner in value.items():
                yield from _parts(inner, inherited | {declaration.name: key})
        elif isinstance(value, Part):
            yield from _parts(value, inherited)
        elif isinstance(value, Sequence) and value and isinstance(value[0], Part):
            for inner in sorted(value, key=lambda inner: -inner.size):
                yield from _parts(inner, inherited)


def _figures(part: Part) -> list[tuple[str, Figure, Any]]:
    return [
        (field, figure, value)
        for field, figure in declarations(type(part)).items()
        if isinstance(figure, Figure)
        and figure.metric
        and isinstance(value := getattr(part, field), int | float | str)
    ]


def _labels(part: Part) -> Labels:
    labels = {}
    for field, label in declarations(type(part)).items():
        if isinstance(label, Label) and isinstance(
            value := getattr(part, field), str | list | tuple
        ):
            labels[label.name] = value if isinstance(value, str) else "/".join(value)
    if isinstance(part, Row):
        labels["group"] = "/".join(NO_VALUE if v is None else v for v in part.group.values())
        for field, text in part.group.items():
            name = (
                field if field in part.own_labels else "by_" + re.sub(r"[^a-zA-Z0-9_]", "_", field)
            )
            while name in labels:  # "a.b" and "a_b" would be one label.
                name += "_"
            labels[name] = text or ""
    return labels


def _common(name: str, value: float, **labels: str) -> Series:
    return Series(name, COMMON[name], labels, float(value))
