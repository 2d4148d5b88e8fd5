"""One run of a config: count, serve and show progress, reload on SIGHUP, and then report."""

import errno
import logging
from collections.abc import Callable, Iterator, Set
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from stream_bayes.cli.flags import PERIOD, OutputFlags, PeriodFlags, given
from stream_bayes.cli.logs import say
from stream_bayes.cli.output import rejects_of
from stream_bayes.cli.progress import showing_progress
from stream_bayes.cli.report import rows_of, write_report
from stream_bayes.cli.signals import Hangups, stopping_on_signals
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
from stream_bayes.store.database import Database
from stream_bayes.waiting import microseconds_now

if TYPE_CHECKING:
    from stream_bayes.server import Listener

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.25


def run_config(
    path: Path,
    output: OutputFlags,
    hangups: Hangups | None,
    *,
    store: str | None,
    listen: str | None,
    as_of: str | None,
) -> None:
    """With `hangups`, follow the sources and reload at each. Without, read to the end."""

    def load() -> Config:
        config = load_config(path).complete_up_to(as_of)
        config = replace(config, **given(store=store, listen=listen))
        return config if hangups else replace(config, listen=listen)

    reloader = _Reloader(load, hangups) if hangups else None
    run_session(load(), output, follow=hangups is not None, reloader=reloader)


def config_of(
    sources: dict[str, SourceSettings],
    models: dict[str, Model],
    store: str | None,
    listen: str | None,
) -> Config:
    """For a command without a config file. Every model reads every source."""
    bindings = {name: Binding(model, tuple(sources)) for name, model in models.items()}
    return Config(sources=sources, models=bindings, store=store, listen=listen).with_label_inboxes()


def run_session(
    config: Config,
    output: OutputFlags,
    *,
    follow: bool,
    reloader: "_Reloader | None" = None,
    period: PeriodFlags = PERIOD,
) -> None:
    selection = PeriodSelection(**asdict(period))
    check_not_store_or_input("html", output.html, config)
    posted = any(source.url == HTTP for source in config.event_sources.values())
    if posted and config.store is None:
        raise ConfigError("the source http needs --store FILE, or its posts would be lost at exit.")
    with ExitStack() as stack:
        database = stack.enter_context(open_to_count(config.store))
        listener = None
        if config.listen:
            from stream_bayes.server import Listener

            listener = stack.enter_context(closing(Listener(config.listen)))
        _Session(database, listener, output, follow, reloader, selection).run(config)


@dataclass
class _Session:
    database: Database
    listener: "Listener | None"
    output: OutputFlags
    follow: bool
    reloader: "_Reloader | None"
    period: PeriodSelection
    fallback: Config | None = None
    """The config before a reload, until every source of the new one is being read."""
    failed_before: Set[str] = frozenset()

    def run(self, config: Config | None) -> None:
        while config:
            try:
                config = self._run(config)
            except StreamBayesError as error:
                if self.fallback is None:
                    raise
                _log_refused(error)
                config, self.fallback = self.fallback, None

    def _run(self, config: Config) -> Config | None:
        """Returns the config that is to follow this one, if any."""
        follow, output, period = self.follow, self.output, self.period
        worker = Worker(Committer(config, self.database), follow=follow)
        reporter = Reporter(config, self.database, following=follow, committer=worker.committer)
        rows = rows_of(output)
        if rows.sorted_by or period:  # A mistake is refused before a long read.
            reporter.report(rows=rows, period=period)
        with stopping_on_signals(worker.stopping) as signals:
            with closing(Publisher(worker, reporter)) as publisher:
                successor = self._work(worker, reporter, publisher)
                publisher.finish(interrupted=lambda: bool(signals or successor))
            if successor and not signals:
                log.info("Starting again with the new config.")
                self.fallback = self.fallback or config
                self.failed_before = worker.failed
                return successor
            # Ctrl-C ends a pipe's writer too, perhaps in the middle of an event.
            if worker.failure and not signals:
                raise worker.failure
            self.fallback = None
            if not follow and (signals or not worker.has_read_all()):
                say("Stopped before the end. The report is of what was read.")
            elif not follow:
                _fail_on_mistakes(worker, reporter)
                if config.store:
                    worker.maintain()
            write_report(reporter, output, period=period)
        if worker.failure:
            raise worker.failure
        return None

    def _work(self, worker: Worker, reporter: Reporter, publisher: Publisher) -> Config | None:
        listener = self.listener
        stays_up = listener is not None and self.follow
        with ExitStack() as stack:
            if listener:
                stack.enter_context(listener.serving(reporter, worker))
                log.info("Serving at %s", listener.url)
            stack.enter_context(closing(worker))
            stack.enter_context(_until_terminal_closes())
            address = listener.url if listener else None
            tick = stack.enter_context(
                showing_progress(worker, reporter, address, tables=self.output.is_table)
            )
            worker.start()
            publisher.start()
            while _goes_on(worker, stays_up=stays_up):
                if not stays_up:  # A server's probes say what is wrong.
                    self.database.check_files()
                tick()
                if successor := self._successor(worker):
                    return successor
            if listener and not (self.fallback and worker.failure):
                listener.close()
        return None

    def _successor(self, worker: Worker) -> Config | None:
        if self.reloader is None or worker.stopping.is_set():
            return None
        if self.fallback:
            for runner in worker.runners:
                if runner.name in worker.failed - self.failed_before:
                    raise SourceError(f"{runner.name}: {runner.problem}")
            if worker.health().ready:
                self.fallback = None
                log.info("The new config is in use.")
        return self.reloader.new_config(worker.committer.config, self.database)


@dataclass
class _Reloader:
    load: Callable[[], Config]
    hangups: Hangups

    def new_config(self, running: Config, database: Database) -> Config | None:
        """After a SIGHUP, the config as it now is, unless that can already be seen to be wrong."""
        if not self.hangups.take():
            return None
        try:
            config = self.load()
            _check_can_follow(running, config)
            runtimes = open_runtimes(config, database, microseconds_now)
            with database.reading() as connection:
                for runtime in runtimes.values():
                    runtime.record(connection)
        except StreamBayesError as error:
            _log_refused(error)
            return None
        return config


def _log_refused(error: BaseException) -> None:
    log.error("The new config is refused, and the old one goes on: %s", error)


def _check_can_follow(running: Config, config: Config) -> None:
    for setting in ("store", "listen"):
        if getattr(config, setting) != getattr(running, setting):
            raise ConfigError(f"{config.path}: {setting}: changing it takes a restart.")
    for name, source in running.sources.items():
        if source.url == "-" or Path(source.url).is_fifo():
            raise ConfigError(f'the source "{name}" is a pipe, which can be opened only once.')


def _goes_on(worker: Worker, *, stays_up: bool) -> bool:
    """Wait for a tick, and say whether the run goes on."""
    if not worker.wait(_TICK_SECONDS):
        return True
    # A pipe may have closed, and someone still want the page.
    return stays_up and not worker.stopping.wait(_TICK_SECONDS)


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


@contextmanager
def _until_terminal_closes() -> Iterator[None]:
    """Ignore the error of drawing on a closed terminal, so that the report is still written."""
    try:
        yield
    except OSError as error:
        if error.errno != errno.EIO:
            raise
