"""The command that asks a classifier about each event of a source."""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from stream_bayes.cli.options import (
    READING,
    ConfigArgument,
    ReadingFlags,
    SourceArgument,
    StoreFlag,
)
from stream_bayes.cli.terminal import say
from stream_bayes.errors import ConfigError, InputError, did_you_mean

if TYPE_CHECKING:
    from stream_bayes.engine.reporter import Reporter
    from stream_bayes.events.events import Events
    from stream_bayes.events.records import Records, Rejection
    from stream_bayes.models.classifier.operator import ClassifierOperator
    from stream_bayes.sources.settings import SourceSettings

_EVENTS_PER_WRITE = 1_000
_SAMPLED = 500


def predict(
    config: ConfigArgument,
    model: str,
    source: SourceArgument,
    /,
    *,
    top: int | None = None,
    store: StoreFlag = None,
    reading: ReadingFlags = READING,
) -> None:
    """Print a line of JSON for each event: a classifier's prediction, or why there is none.

    Nothing is learned. With --id, each line has its event's id too.

    Args:
        model: The name of one of the config's classifiers.
        top: Give only so many of the likeliest classes, best first.
    """
    from stream_bayes.cli.sampling import first_batches
    from stream_bayes.cli.stores import open_to_read
    from stream_bayes.config import load_config
    from stream_bayes.engine.reporter import Reporter
    from stream_bayes.models.classifier.operator import ClassifierOperator
    from stream_bayes.sources import HTTP

    loaded, settings = load_config(config), reading.settings(source)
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
        writer = _PredictionWriter(reporter, model, classifier, settings, top)
        for batch in first_batches("predict", settings, sys.maxsize):
            writer.write(batch.records)
    writer.report_problems()


class _PredictionWriter:
    def __init__(
        self,
        reporter: "Reporter",
        name: str,
        model: "ClassifierOperator",
        settings: "SourceSettings",
        top: int | None,
    ) -> None:
        self._top = top
        self._reporter, self._name, self._model, self._settings = reporter, name, model, settings
        self._absent_features = list(model.schema.features)
        self._fields_seen: set[str] = set()
        self._predicted = 0
        self._reasons: Counter[str] = Counter()

    def write(self, records: "Records") -> None:
        import msgspec
        import numpy as np

        from stream_bayes.events.events import read_events

        events = read_events(records, self._model.schema.features, self._settings)
        reasons = np.full(len(events), "", dtype=object)
        misspelt = self._misspelt(records, events)
        for reason, mask in reversed(
            [*events.rejections, *misspelt, *self._model.feature_rejections(events)]
        ):
            reasons[mask] = reason
        self._absent_features = [
            field for field in self._absent_features if not events.has(field).any()
        ]
        if self._absent_features and not self._fields_seen:
            self._fields_seen = {field for event in records.sample(_SAMPLED) for field in event}
        from stream_bayes.models.classifier.runtime import ClassifierRuntime

        ids, places = events.ids, np.arange(len(events))
        for start in range(0, len(events), _EVENTS_PER_WRITE):
            part = places // _EVENTS_PER_WRITE == start // _EVENTS_PER_WRITE
            valid = events.filter(part & (reasons == ""))
            predictions = iter(
                self._reporter.runtime(
                    self._name, ClassifierRuntime, "it doesn't predict"
                ).predict_many(valid, self._top)
            )
            lines: list[dict[str, Any]] = [
                {"error": reason} if reason else msgspec.structs.asdict(next(predictions))
                for reason in reasons[part]
            ]
            if ids is not None:
                lines = [
                    {"id": id_} | one for id_, one in zip(ids.filter(part), lines, strict=True)
                ]
            sys.stdout.buffer.write(msgspec.json.Encoder().encode_lines(lines))
            sys.stdout.buffer.flush()
            self._predicted += len(valid)
        self._reasons.update(filter(None, reasons))

    def _misspelt(self, records: "Records", events: "Events") -> Iterator["Rejection"]:
        from stream_bayes.events.events import read_events
        from stream_bayes.events.records import Rejection

        if all(events.has(field).all() for field in self._model.schema.features):
            return
        shapes = {tuple(event) for event in records.sample(len(events))}
        found = sorted(set(filter(None, map(self._model.misspelling, shapes))))
        if found:
            others = read_events(records, [one.given for one in found], self._settings)
            for one in found:
                yield Rejection(str(one), others.has(one.given) & ~events.has(one.feature))

    def report_problems(self) -> None:
        """Say what went wrong, and fail if no line can be of use."""
        if self._reasons:
            reasons = "; ".join(f"{why} ({n:,})" for why, n in self._reasons.most_common())
            if not self._predicted:
                raise InputError(f"nothing could be predicted: {reasons}")
            say(f"{self._name}: no prediction for {self._reasons.total():,}: {reasons}")
        for field in self._absent_features if self._predicted else ():
            hint = did_you_mean(field, self._fields_seen - {field})
            message = f'{self._name}: no event has a field "{field}".{hint}'
            if self._absent_features == self._model.schema.features:
                raise InputError(f"{message} With no features, each line is only the prior.")
            say(message)
