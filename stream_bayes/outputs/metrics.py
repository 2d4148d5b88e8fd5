"""A report as Prometheus metrics, read at scrape time."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain, starmap
from typing import NamedTuple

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

_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})

Labels = dict[str, str]


class _Family(NamedTuple):
    name: str
    meaning: str


_Sample = tuple[_Family, Mapping[str, str], float]
"""With the labels that tell it from the other samples of its part."""
_Exported = tuple[Labels, list[_Sample]]
"""One part's samples, and the labels that they share."""


class ReportCollector(Collector):
    def __init__(
        self,
        report: Callable[[], Report],
        size: Callable[[], int],
        health: Callable[[], Health] | None = None,
    ) -> None:
        self._report, self._size, self._health = report, size, health
        self._texts: dict[str, tuple[ModelReport, dict[_Family, str]]] = {}

    def describe(self) -> Iterable[Metric]:
        """Keeps a registry from reading the store just to learn the names."""
        return []

    def collect(self) -> Iterable[Metric]:
        models, others = self._read()
        families: dict[str, Metric] = {}
        for labels, samples in chain(others, *starmap(_model_samples, models.items())):
            for (name, meaning), own, value in samples:
                if name not in families:
                    families[name] = Metric(name.removesuffix("_total"), meaning, _type_of(name))
                families[name].add_sample(name, labels | dict(own), value)
        return families.values()

    def text(self) -> bytes:
        """What `generate_latest` makes of `collect`. It escapes each row's labels only once."""
        models, others = self._read()
        texts = [_texts(others)]
        for name, report in models.items():
            kept = self._texts.get(name)
            if kept is None or kept[0] is not report:
                kept = self._texts[name] = report, _texts(_model_samples(name, report))
            texts.append(kept[1])
        families: dict[str, list[str]] = {}
        for (name, meaning), lines in chain.from_iterable(map(dict.items, texts)):
            head = f"# HELP {name} {meaning}\n# TYPE {name} {_type_of(name)}\n"
            families.setdefault(name, [head]).append(lines)
        return "".join(chain.from_iterable(families.values())).encode()

    def _read(self) -> tuple[dict[str, ModelReport], list[_Exported]]:
        """The models' reports, and the samples that are in no report."""
        try:
            models = self._report().models
            others = [_common("store_bytes", self._size()), _common("store_up", True)]
        except StreamBayesError:
            models, others = {}, [_common("store_up", False)]
        for source, health in (self._health().sources if self._health else {}).items():
            for model in health.models:
                others.append(_common("source_up", not health.problem, model=model, source=source))
                if health.lag is not None:
                    others.append(_common("source_lag", health.lag, model=model, source=source))
        return models, others


def metric_of(kind: str, field: str, figure: Figure) -> str:
    return f"{kind}_{field if figure.metric is True else figure.metric}"


def _model_samples(model: str, report: ModelReport) -> Iterator[_Exported]:
    for outcome in ("events", "skipped", "duplicates", "late"):
        yield _common(f"{outcome}_total", getattr(report, outcome), model=model)
    yield _common("model_up", not report.stopped, model=model)
    for reason, count in report.rejects.items():
        yield _common("rejected_total", count, model=model, reason=reason)
    exported: dict[object, _Exported] = {}
    room, left_out = limits.SERIES, 0
    for part, labels in _parts(report, {"model": model}):
        samples = _samples(report.kind, part)
        if left_out or len(samples) > room:
            left_out += len(samples)
            continue
        labels |= _labels(part)
        exported.setdefault((type(part), *labels.items()), (labels, samples))
        room -= len(samples)
    _tell_groups_apart([labels for labels, _ in exported.values() if "group" in labels])
    yield from exported.values()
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


def _samples(kind: str, part: Part) -> list[_Sample]:
    samples: list[_Sample] = []
    for field, family, own in _figures(kind, type(part)):
        value = getattr(part, field)
        if isinstance(value, float | int):
            samples.append((family, own, float(value)))
        elif isinstance(value, str):
            samples.append((family, {**own, field: value}, 1.0))
    return samples


@cache
def _figures(kind: str, part: type[Part]) -> list[tuple[str, _Family, Mapping[str, str]]]:
    """Figures that share a metric share the first one's meaning."""
    families: dict[str, _Family] = {}
    figures = []
    for field, figure in declarations(part).items():
        if isinstance(figure, Figure) and figure.metric:
            name = PREFIX + metric_of(kind, field, figure)
            family = families.setdefault(name, _Family(name, figure.meaning))
            figures.append((field, family, figure.labels))
    return figures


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


def _tell_groups_apart(rows: Sequence[Labels]) -> None:
    """Queries go by `group`, which would be "a/b/c" for both ("a/b", "c") and ("a", "b/c")."""
    alike = Counter(labels["group"] for labels in rows)
    for labels in rows:
        if alike[labels["group"]] > 1:
            values = [value for name, value in labels.items() if name not in ("model", "group")]
            labels["group"] = json.dumps(values, ensure_ascii=False)


def _common(name: str, value: float, **labels: str) -> _Exported:
    return labels, [(_Family(PREFIX + name, COMMON[name]), {}, float(value))]


def _type_of(name: str) -> str:
    return "counter" if name.endswith("_total") else "gauge"


def _texts(parts: Iterable[_Exported]) -> dict[_Family, str]:
    """Each family's lines, in Prometheus's text format."""
    lines = defaultdict(list)
    for labels, samples in parts:
        pairs = _pairs(labels)
        shared = f"{{{','.join(sorted(pairs))}}}" if pairs else ""
        for family, own, value in samples:
            braces = f"{{{','.join(sorted(pairs + _pairs(own)))}}}" if own else shared
            lines[family].append(f"{family.name}{braces} {value!r}\n")
    return {family: "".join(some) for family, some in lines.items()}


def _pairs(labels: Mapping[str, str]) -> list[str]:
    return [f'{name}="{value.translate(_ESCAPES)}"' for name, value in labels.items()]
