"""The library's entry point: the service's committer and reporter, fed from Python."""

import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, overload

import numpy as np
import polars as pl

from stream_bayes.config import Binding, Config
from stream_bayes.engine.committer import Committer
from stream_bayes.engine.maintenance import Maintenance
from stream_bayes.engine.overview import describe_models
from stream_bayes.engine.reporter import Reporter
from stream_bayes.errors import ConfigError, InputError, did_you_mean
from stream_bayes.events.frames import FrameRecords, table_of
from stream_bayes.events.json_records import JsonRecords, json_lines
from stream_bayes.events.records import Records
from stream_bayes.frozen import frozen
from stream_bayes.models.classifier.prediction import Prediction, predicted_for
from stream_bayes.models.classifier.runtime import ClassifierRuntime
from stream_bayes.models.experiment.settings import Experiment
from stream_bayes.models.rate.figures import DrawnRow
from stream_bayes.models.rate.runtime import RateRuntime
from stream_bayes.models.rate_rows import RateRow
from stream_bayes.models.settings import Model
from stream_bayes.outputs.metrics import ReportCollector
from stream_bayes.outputs.notebook import NotebookReport, history_frame
from stream_bayes.outputs.page import Origin
from stream_bayes.selection import FOR_METRICS, PeriodSelection, RowSelection
from stream_bayes.sources.settings import SourceSettings
from stream_bayes.sources.source import BEGINNING, Batch
from stream_bayes.store.checkpoints import WriteConflictError
from stream_bayes.store.database import IN_MEMORY, Database
from stream_bayes.store.rewriting import retried
from stream_bayes.store.sqlite import create_private

if TYPE_CHECKING:
    from prometheus_client.registry import Collector

_SOURCE, _PARTITION = "events", "python:"
_MAINTENANCE_SECONDS = 60
_STALE_SECONDS = 0.25
_MOST_HELD = 5_000


class Updater:
    """Keeps models up to date with the events that you hand it. Threads may share one.

    >>> from stream_bayes import Rate
    >>> with Updater({"signup": Rate(success="converted")}, id="id") as updater:
    ...     updater.update([{"id": 1, "converted": True}, {"id": 2, "converted": False}])
    ...     updater.update({"id": 1, "converted": True})
    ...     updater.report()["signup"].rows[0].trials
    2

    Args:
        models: `Rate`, `Experiment` and `Classifier` objects, by name.
        store: A SQLite file or a `postgresql://` URL. Without one, counts stay in memory.
        time: The field with each event's time.
        id: The field with each event's id. A repeated id counts once.
        timezone: The zone of times that name none.
        date_order: `day-first` or `month-first`, for a date such as 01/02/2025.
        decimal: The decimal mark, for a number such as 1,234.
        envelope: `debezium`, if each event is a change to a row.
        delay: How long after its time an event may still arrive.
    """

    def __init__(
        self,
        models: Mapping[str, Model],
        store: str | PathLike[str] | None = None,
        *,
        time: str | None = None,
        id: str | None = None,
        timezone: str = "UTC",
        date_order: Literal["day-first", "month-first"] | None = None,
        decimal: Literal[".", ","] | None = None,
        envelope: Literal["debezium"] | None = None,
        delay: str | None = None,
    ) -> None:
        if not (
            isinstance(models, Mapping)
            and models
            and all(isinstance(one, Model) for one in models.values())
        ):
            raise ConfigError(
                'models: give them by name, as {"signup": Rate(success="converted")}.'
            )
        if not isinstance(store, str | PathLike | None):
            raise ConfigError("store: give a path or a postgresql:// URL.")
        self._source = SourceSettings(
            url="-",
            time=time,
            id=id,
            envelope=envelope,
            timezone=timezone,
            date_order=date_order,
            decimal=decimal,
            delay=delay,
        )
        bindings = {name: Binding(model, _sources_of(model)) for name, model in models.items()}
        sources = {name: self._source for bound in bindings.values() for name in bound.sources}
        config = Config(sources=sources, models=bindings)
        self._database = Database(IN_MEMORY if store is None else fspath(store))
        try:
            self._committer = Committer(config, self._database)
            while self._committer.background_step(_SOURCE):
                pass
        except BaseException:
            self._database.close()
            raise
        self._reporter = Reporter(config, self._database, committer=self._committer)
        self._maintenance = Maintenance(self._committer)
        self._held: list[bytes] = []
        """In memory, the single events that came in a row. They will share a transaction."""
        self._is_in_a_run = False
        self._update_lock = threading.Lock()
        self._maintenance_due = self._refresh_due = 0.0

    def update(self, events: Any, *, source: str = _SOURCE) -> None:
        """Count a dict, an iterable of dicts, or a polars or pandas frame, in one transaction.

        >>> from stream_bayes import Rate
        >>> updater = Updater({"signup": Rate(success="converted")})
        >>> updater.update([{"converted": "yes"}, {"converted": "maybe"}])
        >>> updater.report()["signup"].rejects
        {'converted is not yes or no': 1}

        A bad event is rejected, and the rest are counted. If this raises, nothing was counted,
        except that after UnavailableError a PostgreSQL commit may have gone through.
        `source` marks the events for the goals that name it.

        Without a store, single dicts that come in a row are counted together, at the latest when
        something is read. If one of those fails, the call that counts it raises.
        """
        if source not in (known := self._committer.config.sources):
            raise ConfigError(f'source: no goal names "{source}".{did_you_mean(source, known)}')
        is_single = type(events) is dict and source == _SOURCE and self._database.url == IN_MEMORY
        table = [events] if is_single else table_of(events)
        lines, unread = ([], {}) if isinstance(table, pl.DataFrame) else json_lines(table)
        with self._update_lock:
            if is_single and self._is_in_a_run and not unread and len(self._held) < _MOST_HELD:
                self._held += lines
                return
            self._count_held()
            if len(table):
                self._count(table if isinstance(table, pl.DataFrame) else lines, unread, source)
            self._is_in_a_run = is_single

    def report(
        self,
        prior: str | None = None,
        *,
        sort: str | None = None,
        top: int | None = None,
        bottom: int | None = None,
        search: str | None = None,
        since: str | date | None = None,
        until: str | date | None = None,
        step: str | None = None,
    ) -> NotebookReport:
        """Every model's figures. `prior` tries another prior, and changes nothing.

        `sort` ranks the rows by a figure, and `top` and `bottom` keep only that many. `search`
        keeps those with its words in their group. `since` and `until` give a rate over a past
        period, and `step` a row for each part of it.

        >>> from stream_bayes import Rate
        >>> updater = Updater({"signup": Rate(success="converted")})
        >>> updater.update([{"converted": True}] * 2)
        >>> updater.report()["signup"].rows[0].map
        0.75
        >>> updater.report(prior="10%:10")["signup"].rows[0].map
        0.25
        """
        rows = RowSelection(sort=sort, top=top, bottom=bottom, search=search)
        period = PeriodSelection(since, until, step)
        return NotebookReport.of(
            self._current().report(prior, rows, period),
            Origin(
                lambda name, groups: self._reporter.history(name, groups, prior, period),
                describe_models(self._reporter.config),
                prior,
            ),
        )

    def estimate(self, model: str, groups: Sequence[Mapping[str, Any]]) -> list[RateRow]:
        """A rate's row for each of these groups, in order. One never seen has its prior.

        >>> from stream_bayes import Rate
        >>> updater = Updater({"clicks": Rate(success="clicked", by="ad", prior="10%:10")})
        >>> updater.update([{"ad": "a", "clicked": True}] * 10)
        >>> rows = updater.estimate("clicks", [{"ad": "a"}, {"ad": "new"}])
        >>> [(row.map, row.prior_weight) for row in rows]
        [(0.55, 0.5), (0.1, 1.0)]
        """
        return self._rate(model).estimate(groups)

    def choose(
        self,
        model: str,
        groups: Sequence[Mapping[str, Any]],
        top: int = 1,
        *,
        seed: int | np.random.Generator | None = None,
    ) -> list[DrawnRow]:
        """Thompson sampling: the `top` groups by one `draw` from each posterior, best first.

        >>> from stream_bayes import Rate
        >>> updater = Updater({"clicks": Rate(success="clicked", by="ad")})
        >>> updater.update([{"ad": "a", "clicked": False}, {"ad": "b", "clicked": True}] * 50)
        >>> updater.choose("clicks", [{"ad": "a"}, {"ad": "b"}])[0].group
        {'ad': 'b'}
        """
        random = None if seed is None else np.random.default_rng(seed)
        return self._rate(model).choose(groups, top, random)

    def history(self, model: str, prior: str | None = None) -> pl.DataFrame:
        """A model's figures over time: a row per group and step, the largest group first.

        >>> from stream_bayes import Rate
        >>> updater = Updater({"signup": Rate(success="converted")})
        >>> updater.update([{"converted": True}, {"converted": False}])
        >>> updater.history("signup").select("trials", "mle").rows()
        [(1, 1.0), (2, 0.5)]
        """
        rows = self._current().model_report(model, prior).rows
        largest = sorted(rows, key=lambda row: -row.size)
        return history_frame(self._reporter.history(model, [row.group for row in largest], prior))

    @overload
    def predict(
        self, model: str, features: Mapping[str, Any], top: int | None = None
    ) -> Prediction: ...
    @overload
    def predict(
        self, model: str, features: Sequence[Mapping[str, Any]], top: int | None = None
    ) -> list[Prediction]: ...
    @overload
    def predict(self, model: str, features: Any, top: int | None = None) -> Any: ...
    def predict(self, model: str, features: Any, top: int | None = None) -> Any:
        """A classifier's decision on one event, or a list for a list. It learns nothing.

        A polars or pandas frame gives one: `decision`, `abstained` and `probabilities.CLASS`.
        `top` keeps only that many of the likeliest classes, best first.

        >>> from stream_bayes import Classifier
        >>> updater = Updater({"kind": Classifier(label="kind", text="body")})
        >>> updater.update([{"body": "prize", "kind": "spam"}, {"body": "lunch", "kind": "ham"}])
        >>> updater.predict("kind", {"body": "Lunch today?"}).decision
        'ham'
        """
        self._current()
        if (now := time.monotonic()) >= self._refresh_due:
            self._refresh_due = now + _STALE_SECONDS
            self._reporter.refresh()
        classifier = self._reporter.runtime(model, ClassifierRuntime, "it doesn't predict")
        return predicted_for(features, classifier.read, classifier.predict, top)

    def unlearn(
        self, model: str, *, since: Any = None, until: Any = None, id: Any = None, label: Any = None
    ) -> int:
        """Take back the labelled events that meet all that is given, and say how many there were.

        `until` is not included. `id` is a key or an event's id, and it and `label` may be lists.

        >>> from stream_bayes import Classifier
        >>> updater = Updater({"kind": Classifier(label="kind", text="body")})
        >>> updater.update([{"body": "prize", "kind": "spam"}, {"body": "prize", "kind": "spma"}])
        >>> updater.unlearn("kind", label="spma")
        1
        >>> updater.predict("kind", {"body": "prize"}).probabilities
        {'spam': 1.0}
        """
        classifier = self._current().runtime(
            model, ClassifierRuntime, "it has no labels to take back"
        )
        count = classifier.unlearn(since=since, until=until, id=id, label=label)
        self._refresh_due = 0
        return count

    def freeze(self, model: str, file: str | PathLike[str]) -> None:
        """Write a classifier to a new file, which `stream_bayes.load` reads.

        >>> from tempfile import TemporaryDirectory
        >>> from stream_bayes import Classifier, load
        >>> updater = Updater({"kind": Classifier(label="kind", text="body")})
        >>> updater.update({"body": "prize", "kind": "spam"})
        >>> with TemporaryDirectory() as folder:
        ...     updater.freeze("kind", f"{folder}/kind.model")
        ...     load(f"{folder}/kind.model").classes
        ['spam']
        """
        contents = frozen(self._current(), model)
        with create_private(Path(file)) as opened:
            opened.write(contents)

    def collector(self) -> "Collector":
        """The metrics, for your own Prometheus registry.

        >>> from prometheus_client import CollectorRegistry
        >>> from stream_bayes import Rate
        >>> updater = Updater({"signup": Rate(success="converted")})
        >>> updater.update({"converted": True})
        >>> registry = CollectorRegistry()
        >>> registry.register(updater.collector())
        >>> registry.get_sample_value("stream_bayes_events_total", {"model": "signup"})
        1.0
        """
        models = self._reporter.config.bound
        return ReportCollector(
            lambda: self._current().report(rows=FOR_METRICS),
            self._database.size,
            {name: model.operator.max_series for name, model in models.items()},
        )

    def close(self) -> None:
        """Close the store, as leaving a `with` block does. Counts only in memory are lost.

        >>> from stream_bayes import Rate
        >>> updater = Updater({"signup": Rate(success="converted")})
        >>> updater.close()
        >>> updater.report()
        Traceback (most recent call last):
        stream_bayes.errors.StoreError: ... is closed...
        """
        self._held.clear()
        self._is_in_a_run = False
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _rate(self, model: str) -> RateRuntime:
        return self._current().runtime(model, RateRuntime, "its figures are in the report")

    def _current(self) -> Reporter:
        """The reporter, once all that was handed in is counted."""
        if self._is_in_a_run:
            with self._update_lock:
                self._count_held()
        return self._reporter

    def _count_held(self) -> None:
        held, self._held = self._held, []
        try:
            if held:
                self._count(held, {}, _SOURCE)
        except InputError:
            for line in held:  # Only those at fault go uncounted.
                with suppress(InputError):
                    self._count([line], {}, _SOURCE)
            raise
        finally:
            self._is_in_a_run = False

    def _count(
        self, table: pl.DataFrame | Sequence[bytes], unread: Mapping[int, str], source: str
    ) -> None:
        def commit() -> None:
            self._committer.refresh()
            self._committer.check_none_stopped()
            offset_range = self._committer.offset_ranges(source).get(_PARTITION)
            start = offset_range.max if offset_range else BEGINNING
            offsets = np.arange(len(table)) + max(start, 0)
            records: Records = (
                FrameRecords(table, offsets, self._source)
                if isinstance(table, pl.DataFrame)
                else JsonRecords(table, offsets, self._source, unread)
            )
            batch = Batch(_PARTITION, start, int(offsets[-1]) + 1, records)
            self._committer.commit(source, batch, replayable=False)

        self._maintain_if_due()
        retried(commit)
        self._refresh_due = 0

    def _maintain_if_due(self) -> None:
        if (now := time.monotonic()) >= self._maintenance_due:
            self._maintenance_due = now + _MAINTENANCE_SECONDS
            with suppress(WriteConflictError):  # Another process changed a model meanwhile.
                self._maintenance.run()


def _sources_of(model: Model) -> tuple[str, ...]:
    goals = model.all_goals.values() if isinstance(model, Experiment) else ()
    return tuple(dict.fromkeys([_SOURCE, *(goal.source for goal in goals if goal.source)]))
