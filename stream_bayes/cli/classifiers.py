"""The commands for a classifier: predict, freeze and unlearn."""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from stream_bayes.cli.flags import ReadingFlags, source_settings
from stream_bayes.cli.logs import say
from stream_bayes.cli.output import by_frequency, counted, new_file
from stream_bayes.cli.stores import (
    check_not_store_or_input,
    first_batches,
    open_config,
    open_to_read,
)
from stream_bayes.config import load_config
from stream_bayes.engine.reporter import Reporter
from stream_bayes.errors import ConfigError, InputError, did_you_mean
from stream_bayes.events.events import Events, read_events
from stream_bayes.events.records import Records, Rejection
from stream_bayes.frozen import frozen
from stream_bayes.models.classifier.operator import ClassifierOperator
from stream_bayes.models.classifier.runtime import ClassifierRuntime
from stream_bayes.sources import HTTP
from stream_bayes.sources.settings import SourceSettings

_EVENTS_PER_WRITE = 1_000
_SAMPLED = 500


def predict(
    config: Path, model: str, source: str, top: int | None, store: str | None, reading: ReadingFlags
) -> None:
    loaded, settings = load_config(config), source_settings(source, reading)
    classifier = loaded[model].operator
    if not isinstance(classifier, ClassifierOperator):
        raise ConfigError(f'"{model}" is not one of the [classifiers], so it doesn\'t predict.')
    if top is not None and top < 1:
        raise ConfigError(f"top: give a whole number from 1 up, not {top}.")
    if settings.url == HTTP:
        raise ConfigError("over HTTP, `run` the config and post to /v1/models/MODEL/predict.")
    if settings.decimal is None:
        decimal, *others = loaded[model].decimals
        if others:
            raise ConfigError(f'the sources of "{model}" differ in `decimal`, so give --decimal.')
        settings = replace(settings, decimal=decimal)
    with closing(open_to_read(store or loaded.store)) as database:
        reporter = Reporter(loaded, database)
        reporter.refresh()
        runtime = reporter.runtime(model, ClassifierRuntime, "it doesn't predict")
        writer = _PredictionWriter(runtime, model, classifier, settings, top)
        for batch in first_batches("predict", settings, sys.maxsize):
            writer.write(batch.records)
    writer.report_problems()


def freeze(config: Path, model: str, output: Path, store: str | None) -> None:
    with open_config(config, store) as (loaded, database):
        check_not_store_or_input("output", output, loaded)
        contents = frozen(Reporter(loaded, database), model)
    with new_file(output, private=True) as file:
        file.write(contents)
    say(f'Wrote "{model}", {len(contents):,} bytes. Read it with stream_bayes.load.')


def unlearn(
    config: Path,
    model: str,
    since: str | None,
    until: str | None,
    id: list[str] | None,
    label: list[str] | None,
    store: str | None,
) -> None:
    with open_config(config, store) as (loaded, database):
        reporter = Reporter(loaded, database)
        classifier = reporter.runtime(model, ClassifierRuntime, "it has no labels to take back")
        count = classifier.unlearn(since=since, until=until, id=id, label=label)
    if count:
        say(f'"{model}" has unlearned {counted(count, "labelled event")}.')
    else:
        say("No labelled event meets all of that, and nothing was changed.")


@dataclass
class _PredictionWriter:
    runtime: ClassifierRuntime
    name: str
    model: ClassifierOperator
    settings: SourceSettings
    top: int | None

    def __post_init__(self) -> None:
        self._absent_features = list(self.model.schema.features)
        self._fields_seen: set[str] = set()
        self._predicted = 0
        self._reasons: Counter[str] = Counter()

    def write(self, records: Records) -> None:

        events = read_events(records, self.model.schema.features, self.settings)
        reasons = np.full(len(events), "", dtype=object)
        rejections = [*events.rejections, *self._misspelt(records, events)]
        rejections += self.model.feature_rejections(events)
        for reason, mask in reversed(rejections):  # So that an event keeps its first reason.
            reasons[mask] = reason
        self._absent_features = [
            field for field in self._absent_features if not events.has(field).any()
        ]
        if self._absent_features and not self._fields_seen:
            self._fields_seen = {field for event in records.sample(_SAMPLED) for field in event}

        ids, places = events.ids, np.arange(len(events))
        for start in range(0, len(events), _EVENTS_PER_WRITE):
            part = places // _EVENTS_PER_WRITE == start // _EVENTS_PER_WRITE
            valid = events.filter(part & (reasons == ""))
            predictions = iter(self.runtime.predict_many(valid, self.top))
            lines: list[dict[str, Any]] = [
                {"error": reason} if reason else msgspec.structs.asdict(next(predictions))
                for reason in reasons[part]
            ]
            if ids is not None:
                lines = [
                    {"id": id_} | line for id_, line in zip(ids.filter(part), lines, strict=True)
                ]
            sys.stdout.buffer.write(msgspec.json.Encoder().encode_lines(lines))
            sys.stdout.buffer.flush()
            self._predicted += len(valid)
        self._reasons.update(filter(None, reasons))

    def _misspelt(self, records: Records, events: Events) -> Iterator[Rejection]:
        if all(events.has(field).all() for field in self.model.schema.features):
            return
        shapes = {tuple(event) for event in records.sample(len(events))}
        found = sorted(set(filter(None, map(self.model.misspelling, shapes))))
        if found:
            others = read_events(records, [typo.given for typo in found], self.settings)
            for typo in found:
                yield Rejection(str(typo), others.has(typo.given) & ~events.has(typo.feature))

    def report_problems(self) -> None:
        """Say what went wrong, and fail if no line can be of use."""
        if self._reasons:
            reasons = by_frequency(self._reasons)
            if not self._predicted:
                raise InputError(f"nothing could be predicted: {reasons}")
            say(f"{self.name}: no prediction for {self._reasons.total():,}: {reasons}")
        if not self._predicted:
            return
        for field in self._absent_features:
            hint = did_you_mean(field, self._fields_seen - {field})
            message = f'{self.name}: no event has a field "{field}".{hint}'
            if self._absent_features == self.model.schema.features:
                raise InputError(f"{message} With no features, each line is only the prior.")
            say(message)
