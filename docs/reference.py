"""Writes reference.md from the declarations in the code: `make reference`."""

import dataclasses
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, get_args, get_type_hints

import msgspec
from fastapi.openapi.utils import get_openapi

from stream_bayes import limits
from stream_bayes.config import DEFAULT_LISTEN
from stream_bayes.models.experiment.settings import Goal, Plan
from stream_bayes.models.kinds import KINDS
from stream_bayes.models.rate.figures import AlarmReport, RateReport, StepRow, WaitingRow
from stream_bayes.models.rate_rows import RateRow
from stream_bayes.outputs.metrics import COMMON, PREFIX, metric_of
from stream_bayes.publishing.settings import PublishSettings
from stream_bayes.report import Figure, Label, ModelReport, Part, declarations
from stream_bayes.server.app import ROUTERS
from stream_bayes.server.metrics import OWN
from stream_bayes.settings import Settings, help_of, shapes_counts
from stream_bayes.sources.kafka.options import KafkaOptions
from stream_bayes.sources.settings import SourceSettings

SECTIONS: dict[str, type[Settings]] = {
    "sources.NAME": SourceSettings,
    "sources.NAME.kafka": KafkaOptions,
    **{f"{section}.NAME": kind.settings for section, kind in KINDS.items()},
    "publish.NAME": PublishSettings,
    "experiments.NAME.goals.NAME": Goal,
    "experiments.NAME.plans.NAME": Plan,
}

_CONFIG = f"""\
A flag, a TOML key and a Python keyword share one name: `--max-groups` is `max_groups`. In a config,
`${{NAME}}` reads the environment, and relative paths start at the config's folder. A setting marked
● shapes counts, as a goal's conditions and fields do, so a change needs a `reset` or a new name.

| Key | Default | Meaning |
|---|---|---|
| `store` | the config's name, with `.db` | A SQLite file, or a `postgresql://` URL |
| `listen` | `"{DEFAULT_LISTEN}"` | Where `run` serves |

Every model also takes `source`: a source's name, or a list. With one source, it may be left out."""

_REPORT = f"""\
A report is `{{"models": {{NAME: …}}}}`. A model has its `kind` and its `rows`, and a row has its
`group`. A figure that doesn't exist is null, and its metric is absent.

Metrics start with `{PREFIX}` and carry `model`. Counts can fall, so figures are gauges. A
row's metrics also carry `group`, its values joined with `/`, and `by_FIELD` for each `by` field,
with `_` for what Prometheus doesn't allow. An experiment's carry `experiment`, `goal` and
`variant`, and a classifier's `class`. A word, such as a verdict, is a label on the value 1."""


def reference() -> str:
    parts = ["# Reference", "Generated from the code by `make reference`.", "## Config", _CONFIG]
    for section, settings in SECTIONS.items():
        parts += [f"### `[{section}]`", _table("Key | Default | Meaning", _settings(settings))]
    parts += ["## Report", _REPORT]
    for title, part, kind in (("Every model", ModelReport, ""), ("Every row", RateRow, "KIND")):
        parts += [f"### {title}", _figure_table(report_fields(part, kind))]
    shared = {*declarations(ModelReport), *(f"rows.{name}" for name in declarations(RateRow))}
    for _, model, _ in KINDS.values():
        fields = report_fields(model.report_type, model.kind)
        own = (one for one in fields if one[0] not in shared and not one[0].startswith("overall."))
        parts += [f"### The kind `{model.kind}`", _figure_table(own)]
    plain = {path for path, _, _ in report_fields(RateReport, "rate")}
    alarms = (one for one in report_fields(AlarmReport, "rate") if one[0] not in plain)
    parts += ['### A rate with `prior = "past"`', _figure_table(alarms)]
    for setting, row in (("step", StepRow), ("within", WaitingRow)):
        added = (one for one in report_fields(row, "rate", "rows.") if one[0] not in plain)
        parts += [f"### A rate with `{setting}`", _figure_table(added)]
    common = ((f"`{PREFIX}{name}`", meaning) for name, meaning in (COMMON | OWN).items())
    parts += ["## Other metrics", _table("Metric | Meaning", common)]
    parts += ["## Routes", "[HTTP](http.md) says how to use them."]
    parts += [_table("Route | Job", ((f"`{route}`", job) for route, job in routes()))]
    parts += ["## Limits", _table("Limit | Value", _limits())]
    return "\n\n".join(parts) + "\n"


def report_fields(part: type[Part], kind: str, path: str = "") -> Iterator[tuple[str, str, str]]:
    """The path, the meaning and the metric of each declared field, nested ones included."""
    declared = declarations(part)
    for name, hint in get_type_hints(part).items():
        if name not in part.__struct_fields__:
            continue
        field, inner = declared.get(name), _part_in(hint)
        if isinstance(field, Figure) and field.metric and not inner:
            labels = ",".join(f'{label}="{value}"' for label, value in field.labels.items())
            yield (
                path + name,
                field.meaning,
                metric_of(kind, name, field) + (labels and f"{{{labels}}}"),
            )
        elif field:
            yield (
                path + name,
                field.meaning,
                f"label {field.name}" if isinstance(field, Label) else "",
            )
        if inner:
            yield from report_fields(inner, kind, f"{path}{name}.")


def routes() -> Iterator[tuple[str, str]]:
    yield "GET /", "The live page."
    yield "GET /openapi.json", "The routes below, with their bodies."
    every = [route for router in ROUTERS for route in router.routes]
    for path, operations in get_openapi(title="-", version="-", routes=every)["paths"].items():
        for method, operation in operations.items():
            job = operation.get("description", operation["summary"]).split("\n\n")[0]
            yield f"{method.upper()} {path}", " ".join(job.split())


def _part_in(hint: Any) -> type[Part] | None:
    if isinstance(hint, type) and issubclass(hint, Part):
        return hint
    return next(filter(None, map(_part_in, get_args(hint))), None)


def _settings(settings: type[Settings]) -> Iterator[tuple[str, ...]]:
    for field in dataclasses.fields(settings):
        if field.default is field.default_factory is dataclasses.MISSING:
            default = "required"
        elif field.default in (None, dataclasses.MISSING):
            default = ""
        else:
            default = f"`{msgspec.json.encode(field.default).decode()}`"
        mark = " ●" if shapes_counts(settings, field.name) else ""
        yield f"`{field.name}`{mark}", default, help_of(settings, field.name).removesuffix(".")


def _limits() -> Iterator[tuple[str, str]]:
    for name, hint in get_type_hints(limits, include_extras=True).items():
        value, unit = getattr(limits, name), name.rpartition("_")[2].lower()
        if unit == "bytes" and value % 2**20 == 0:
            value, unit = value // 2**20, "MiB"
        yield (
            get_args(hint)[1],
            f"{value:,} {unit}" if unit in ("MiB", "bytes", "seconds") else f"{value:,}",
        )


def _figure_table(fields: Iterable[tuple[str, str, str]]) -> str:
    rows = ((f"`{path}`", meaning, metric and f"`{metric}`") for path, meaning, metric in fields)
    return _table("Field | Meaning | Metric", rows)


def _table(heading: str, rows: Iterable[tuple[str, ...]]) -> str:
    lines = [" | ".join(cell.replace("|", "\\|") for cell in row) for row in rows]
    rule = "|---" * (heading.count("|") + 1) + "|"
    return "\n".join([f"| {heading} |", rule, *(f"| {line} |" for line in lines)])


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(reference(), encoding="utf-8")
