"""A report as Prometheus metrics, read at scrape time."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from itertools import chain
from typing import NamedTuple

import msgspec
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from stream_bayes.errors import StreamBayesError
from stream_bayes.report import (
    DestinationHealth,
    Figure,
    Health,
    Label,
    ModelReport,
    Part,
    Report,
    Row,
    declarations,
    group_name,
)
from stream_bayes.selection import row_type_of

PREFIX = "stream_bayes_"
COMMON = {
    "events_total": "Events counted",
    "rejected_total": "Events set aside, by `reason`",
    "skipped_total": "Events that are not for this model",
    "duplicates_total": "Events whose id had been seen",
    "late_total": "Events later than `lateness`",
    "model_up": "1 while the model counts, and 0 once it has stopped",
    "series_left_out": "Series that are not exported, for want of room under `max_series`",
    "source_lag": "Records of a `source`, or bytes of files, that this worker has yet to read",
    "source_up": "1 while this worker reads the `source`, and 0 while it waits or has stopped",
    "source_newest_event_timestamp_seconds": "The time of a `source`'s newest event",
    "store_up": "1 if the store answered this scrape. At 0, no estimate is exported",
    "store_bytes": "The size of the store",
    "outbox_messages": "Messages that wait for a `destination`",
    "outbox_dropped_total": "Messages that were dropped, since its outbox was full",
    "outbox_set_aside_total": "Messages that were set aside, since it will never take them",
    "destination_up": "0 while this worker's attempts to send to a `destination` fail",
}
"""The metrics that don't come from a kind's own figures."""

_NUMBERS = (float, int)
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})

Labels = dict[str, str]


class _Family(NamedTuple):
    name: str
    meaning: str


_Pairs = tuple[tuple[str, str], ...]
_Sample = tuple[_Family, _Pairs, float]
"""With the labels that tell it from the other samples of its part."""
_Exported = tuple[Labels, list[_Sample]]
"""One part's samples, and the labels that they share."""
Lines = dict[_Family, bytes]
"""Samples in Prometheus's text format, by family."""


@dataclass(frozen=True, eq=False)
class ReportCollector(Collector):
    """For a registry of the user's own. The server writes the text itself, which is faster."""

    report: Callable[[], Report]
    size: Callable[[], int]
    max_series: Mapping[str, int]

    def describe(self) -> Iterable[Metric]:
        """Keeps a registry from reading the store just to learn the names."""
        return []

    def collect(self) -> Iterable[Metric]:
        try:
            models, parts = self.report().models, _store_samples(self.size())
        except StreamBayesError:
            models, parts = {}, _store_samples(None)
        for model, report in models.items():
            parts += _model_samples(model, report, self.max_series[model])
        families: dict[str, Metric] = {}
        for labels, samples in parts:
            for (name, meaning), own, value in samples:
                if name not in families:
                    families[name] = Metric(name.removesuffix("_total"), meaning, _type_of(name))
                families[name].add_sample(name, labels | dict(own), value)
        return families.values()


def model_lines(model: str, report: ModelReport, max_series: int) -> Lines:
    return _lines(_model_samples(model, report, max_series))


def worker_lines(
    store_bytes: int | None, health: Health, destinations: Mapping[str, DestinationHealth]
) -> Lines:
    """`store_bytes` is None if the store did not answer."""
    parts = _store_samples(store_bytes)
    for name, source in health.sources.items():
        for model in source.models:
            parts.append(_common("source_up", not source.problem, model=model, source=name))
            if source.lag is not None:
                parts.append(_common("source_lag", source.lag, model=model, source=name))
    for name, outbox in destinations.items():
        parts += [
            _common("outbox_messages", outbox.waiting, destination=name),
            _common("outbox_dropped_total", outbox.dropped, destination=name),
            _common("outbox_set_aside_total", outbox.set_aside, destination=name),
            _common("destination_up", not outbox.problem, destination=name),
        ]
    return _lines(parts)


def exposition(all_lines: Iterable[Lines]) -> bytes:
    """The format wants each family in one piece."""
    families: dict[str, list[bytes]] = {}
    for (name, meaning), lines in chain.from_iterable(map(dict.items, all_lines)):
        head = f"# HELP {name} {meaning}\n# TYPE {name} {_type_of(name)}\n"
        families.setdefault(name, [head.encode()]).append(lines)
    return b"".join(chain.from_iterable(families.values()))


def metric_of(kind: str, field: str, figure: Figure) -> str:
    return f"{kind}_{field if figure.metric is True else figure.metric}"


def _store_samples(size: int | None) -> list[_Exported]:
    up = _common("store_up", size is not None)
    return [up] if size is None else [up, _common("store_bytes", size)]


def _model_samples(model: str, report: ModelReport, max_series: int) -> Iterator[_Exported]:
    for outcome in ("events", "skipped", "duplicates", "late"):
        yield _common(f"{outcome}_total", getattr(report, outcome), model=model)
    yield _common("model_up", not report.stopped, model=model)
    for reason, count in report.rejects.items():
        yield _common("rejected_total", count, model=model, reason=reason)
    for source, time in report.newest_events.items():
        name = "source_newest_event_timestamp_seconds"
        yield _common(name, time.timestamp(), model=model, source=source)
    exported: dict[tuple[object, ...], _Exported] = {}
    series, rows_are_full = 0, False
    left_out = report.rows_left_out * len(_figures(report.kind, row_type_of(report)))
    # Rows come last, in their order.
    others = sorted(_parts(report, {"model": model}), key=lambda found: isinstance(found[0], Row))
    for part, inherited in chain(others, ((row, {"model": model}) for row in report.rows)):
        samples, is_row = _samples(report.kind, part), isinstance(part, Row)
        # Other parts, such as thousands of fitted priors, must leave room for rows.
        fits = series + len(samples) <= (max_series if is_row else max_series // 2)
        rows_are_full |= is_row and not fits
        if part is report or (fits and not rows_are_full):
            labels = inherited | _labels(part)
            exported.setdefault((type(part), *labels.items()), (labels, samples))
            series += len(samples)
        else:
            left_out += len(samples)
    _tell_groups_apart([(key[0], labels) for key, (labels, _) in exported.items()])
    yield from exported.values()
    yield _common("series_left_out", left_out, model=model)


def _parts(part: Part, labels: Labels) -> Iterator[tuple[Part, Labels]]:
    """It and the parts within it, but for `rows`, with the labels that each inherits."""
    yield part, labels
    if isinstance(part, Row):
        return
    declared, inherited = declarations(type(part)), labels | _labels(part)
    for field in part.__struct_fields__:
        value, declaration = getattr(part, field), declared.get(field)
        if field == "rows" or (isinstance(declaration, Figure) and not declaration.metric):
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
        if isinstance(value, _NUMBERS):
            samples.append((family, own, float(value)))
        elif isinstance(value, datetime):
            samples.append((family, own, value.timestamp()))
        elif isinstance(value, str):
            samples.append((family, (*own, (field, value)), 1.0))
    return samples


@cache
def _figures(kind: str, part: type[Part]) -> list[tuple[str, _Family, _Pairs]]:
    exported = []
    for field, figure in declarations(part).items():
        if isinstance(figure, Figure) and figure.metric:
            family = _Family(PREFIX + metric_of(kind, field, figure), figure.meaning)
            exported.append((field, family, tuple(figure.labels.items())))
    return exported


def _labels(part: Part) -> Labels:
    labels = {}
    for field, name in _declared_labels(type(part)):
        if isinstance(value := getattr(part, field), str | list | tuple):
            labels[name] = value if isinstance(value, str) else "/".join(value)
    if isinstance(part, Row):
        labels["group"] = group_name(part.group)
        for field, text in part.group.items():
            name = field if field in part.own_labels else _by_label(field)
            while name in labels:  # "a.b" and "a_b" would be one label.
                name += "_"
            labels[name] = text or ""
    return labels


@cache
def _declared_labels(part: type[Part]) -> list[tuple[str, str]]:
    declared = declarations(part).items()
    return [(field, label.name) for field, label in declared if isinstance(label, Label)]


@cache
def _by_label(field: str) -> str:
    return "by_" + re.sub(r"[^a-zA-Z0-9_]", "_", field)


def _tell_groups_apart(parts: Sequence[tuple[object, Labels]]) -> None:
    """Queries go by `group`, which would be "a/b/c" for both ("a/b", "c") and ("a", "b/c")."""
    alike = Counter((kind, labels["group"]) for kind, labels in parts if "group" in labels)
    for kind, labels in parts:
        if "group" in labels and alike[kind, labels["group"]] > 1:
            values = [value for name, value in labels.items() if name not in ("model", "group")]
            labels["group"] = json.dumps(values, ensure_ascii=False)


def _common(name: str, value: float, **labels: str) -> _Exported:
    return labels, [(_Family(PREFIX + name, COMMON[name]), (), float(value))]


def _type_of(name: str) -> str:
    return "counter" if name.endswith("_total") else "gauge"


def _lines(parts: Iterable[_Exported]) -> Lines:
    """The client library takes several times as long: it escapes a row's labels for each sample."""
    names: defaultdict[_Family, list[str]] = defaultdict(list)
    values: defaultdict[_Family, list[float]] = defaultdict(list)
    for labels, samples in parts:
        shared = [_pair(*pair) for pair in labels.items()]
        joined = ",".join(sorted(shared))
        for family, own, value in samples:
            names[family].append(",".join(sorted(shared + _own_pairs(own))) if own else joined)
            values[family].append(value)
    return {family: _family_lines(family.name, names[family], values[family]) for family in names}


def _family_lines(name: str, labels: Sequence[str], values: Sequence[float]) -> bytes:
    numbers = msgspec.json.encode(values).decode()[1:-1].replace("null", "NaN").split(",")
    lines = [
        f"{name}{{{inside}}} {number}\n" if inside else f"{name} {number}\n"
        for inside, number in zip(labels, numbers, strict=True)
    ]
    return "".join(lines).encode()


@cache
def _own_pairs(own: _Pairs) -> list[str]:
    return [_pair(*pair) for pair in own]


def _pair(name: str, value: str) -> str:
    return f'{name}="{value.translate(_ESCAPES)}"'
