"""Reading a config again while it runs."""

import logging
from collections.abc import Callable
from pathlib import Path

from stream_bayes.cli.signals import Hangups
from stream_bayes.config import Config
from stream_bayes.engine.registration import open_runtimes
from stream_bayes.errors import ConfigError, StreamBayesError
from stream_bayes.store.database import Database
from stream_bayes.waiting import microseconds_now

log = logging.getLogger(__name__)


class Reloader:
    def __init__(self, load: Callable[[], Config], hangups: Hangups) -> None:
        self._load, self._hangups = load, hangups

    def new_config(self, running: Config, database: Database) -> Config | None:
        """After a SIGHUP, the config as it now is, unless that can already be seen to be wrong."""
        if not self._hangups.take():
            return None
        try:
            config = self._load()
            _check_can_follow(running, config)
            runtimes = open_runtimes(config, database, microseconds_now)
            with database.reading() as connection:
                for runtime in runtimes.values():
                    runtime.record(connection)
        except StreamBayesError as error:
            log_kept(error)
            return None
        return config


def log_kept(error: BaseException) -> None:
    log.error("The new config is refused, and the old one goes on: %s", error)


def _check_can_follow(running: Config, config: Config) -> None:
    for setting in ("store", "listen"):
        if getattr(config, setting) != getattr(running, setting):
            raise ConfigError(f"{config.path}: {setting}: changing it takes a restart.")
    for name, source in running.sources.items():
        if source.url == "-" or Path(source.url).is_fifo():
            raise ConfigError(f'the source "{name}" is a pipe, which can be opened only once.')
