"""One run of a config: count, serve and show progress, reload on SIGHUP, and then report."""

import errno
import logging
from collections.abc import Callable, Set
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

from stream_bayes.cli.flags import PERIOD, OutputFlags, PeriodFlags, given
from stream_bayes.cli.logs import say
from stream_bayes.cli.output import rejects_of, rows_of, write_report
from stream_bayes.cli.progress import showing_progress
from stream_bayes.cli.signals import signals
from stream_bayes.cli.stores import check_not_store_or_input, open_to_count
from stream_bayes.config import Binding, Config, load_config
from stream_bayes.engine.committer import Committer
from stream_bayes.engine.registration import open_runtimes
from stream_bayes.engine.reporter import Reporter
from stream_bayes.engine.worker import Worker
from stream_bayes.errors import ConfigError, InputError, SourceError, StreamBayesError
from stream_bayes.models.settings import Model
from stream_bayes.publishing.announcer import Publisher
from stream_bayes.selection import NO_ROWS, PeriodSelection
from stream_bayes.sources import HTTP
from stream_bayes.sources.settings import SourceSettings
from stream_bayes.waiting import microseconds_now

if TYPE_CHECKING:
    from stream_bayes.server import Listener

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.25
_REFUSED = "The new config is refused, and the old one goes on: %s"


def run_config(
    path: Path, output: OutputFlags, as_of: str | None, follow: bool, **overrides: str | None
) -> None:
    def load() -> Config:
        config = replace(load_config(path).complete_up_to(as_of), **given(**overrides))
        return config if follow else replace(config, listen=overrides["listen"])

    Session(output, follow, reload=load).run(load())


def config_of(
    sources: dict[str, SourceSettings],
    models: dict[str, Model],
    store: str | None,
    listen: str | None,
) -> Config:
    """For a command without a config file. Every model reads every source."""
    bindings = {name: Binding(model, tuple(sources)) for name, model in models.items()}
    return Config(sources=sources, models=bindings, store=store, listen=listen).with_label_inboxes()


class Session:
    def __init__(
        self,
        output: OutputFlags,
        follow: bool,
        period: PeriodFlags = PERIOD,
        reload: Callable[[], Config] | None = None,
    ) -> None:
        self._output, self._follow, self._reload = output, follow, reload
        self._period = PeriodSelection(**asdict(period))
        self._listener: Listener | None = None
        self._fallback: Config | None = None
        """The config before a reload, until every source of the new one is being read."""
        self._failed_before: Set[str] = frozenset()

    def run(self, first: Config) -> None:
        check_not_store_or_input("html", self._output.html, first)
        if first.store is None and any(one.url == HTTP for one in first.event_sources.values()):
            raise ConfigError(
                "the source http needs --store FILE, or its posts would be lost at exit."
            )
        with ExitStack() as stack:
            self._database = stack.enter_context(closing(open_to_count(first.store)))
            if first.listen:
                from stream_bayes.server import Listener

                self._listener = stack.enter_context(closing(Listener(first.listen)))
            config: Config | None = first
            while config:
                try:
                    config = self._run(config)
                except StreamBayesError as error:
                    if self._fallback is None:
                        raise
                    log.error(_REFUSED, error)
                    config, self._fallback = self._fallback, None

    def _run(self, config: Config) -> Config | None:
        """Returns the config that is to follow this one, if any."""
        follow, rows = self._follow, rows_of(self._output)
        worker = Worker(Committer(config, self._database), follow=follow)
        reporter = Reporter(config, self._database, following=follow, committer=worker.committer)
        if rows.sorted_by or self._period:  # A mistake is refused before a long read.
            reporter.report(rows=rows, period=self._period)
        with signals.setting(worker.stopping):
            with closing(Publisher(worker, reporter)) as publisher:
                successor = self._work(worker, reporter, publisher)
                publisher.finish(interrupted=lambda: bool(signals.received or successor))
            if successor and not signals.received:
                log.info("Starting again with the new config.")
                self._fallback, self._failed_before = self._fallback or config, worker.failed
                return successor
            # Ctrl-C ends a pipe's writer too, perhaps in the middle of an event.
            if worker.failure and not signals.received:
                raise worker.failure
            self._fallback = None
            if not follow and (signals.received or not worker.has_read_all()):
                say("Stopped before the end. The report is of what was read.")
            elif not follow:
                _fail_on_mistakes(worker, reporter)
                if config.store:
                    worker.maintain()
            write_report(reporter, self._output, self._period)
        if worker.failure:
            raise worker.failure
        return None

    def _work(self, worker: Worker, reporter: Reporter, publisher: Publisher) -> Config | None:
        listener, tables = self._listener, self._output.is_table
        stays_up = listener is not None and self._follow
        with ExitStack() as stack:
            if listener:
                stack.enter_context(listener.serving(reporter, worker))
                log.info("Serving at %s", listener.url)
            stack.enter_context(closing(worker))
            stack.push(_is_closed_terminal)
            address = listener.url if listener else None
            tick = stack.enter_context(showing_progress(worker, reporter, address, tables=tables))
            worker.start()
            publisher.start()
            # A pipe may have closed, and someone still want the page.
            while not worker.wait(_TICK_SECONDS) or (
                stays_up and not worker.stopping.wait(_TICK_SECONDS)
            ):
                if not stays_up:  # A server's probes say what is wrong.
                    self._database.check_files()
                tick()
                if not worker.stopping.is_set() and (successor := self._successor(worker)):
                    return successor
            if listener and not (self._fallback and worker.failure):
                listener.close()
        return None

    def _successor(self, worker: Worker) -> Config | None:
        """After a SIGHUP, the config as it now is, unless that can already be seen to be wrong."""
        if self._fallback:
            for runner in worker.runners:
                if runner.name in worker.failed - self._failed_before:
                    raise SourceError(f"{runner.name}: {runner.problem}")
            if worker.health().ready:
                self._fallback = None
                log.info("The new config is in use.")
        if not (self._reload and signals.reload_asked):
            return None
        signals.reload_asked = False
        try:
            config = self._reload()
            _check_can_follow(worker.committer.config, config)
            runtimes = open_runtimes(config, self._database, microseconds_now)
            with self._database.reading() as connection:
                for runtime in runtimes.values():
                    runtime.record(connection)
        except StreamBayesError as error:
            log.error(_REFUSED, error)
            return None
        return config


def _check_can_follow(running: Config, config: Config) -> None:
    for setting in ("store", "listen"):
        if getattr(config, setting) != getattr(running, setting):
            raise ConfigError(f"{config.path}: {setting}: changing it takes a restart.")
    for name, source in running.sources.items():
        if source.url == "-" or Path(source.url).is_fifo():
            raise ConfigError(f'the source "{name}" is a pipe, which can be opened only once.')


def _fail_on_mistakes(worker: Worker, reporter: Reporter) -> None:
    """Fail rather than print a report that a misspelt field or value has left empty."""
    config, report = reporter.config, reporter.report(rows=NO_ROWS)
    for name, model in report.models.items():
        if reporter.mistakes(name):
            for setting, message, certain in reporter.mistakes(name, worker.fields_seen(name)):
                # One model of a config may well wait for events that are yet to come.
                if certain or config.path is None:
                    raise ConfigError(f"{config[name].place_of(setting)}: {message}")
        if model.rejected and not model.events:
            raise InputError(f"{name}: nothing could be counted. {rejects_of(model)}")


def _is_closed_terminal(_: object, error: BaseException | None, __: object) -> bool:
    """The error of drawing on one is ignored, so that the report is still written."""
    return isinstance(error, OSError) and error.errno == errno.EIO
