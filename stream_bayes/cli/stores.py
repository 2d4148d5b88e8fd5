"""Opening the store that a command names, and keeping its output away from that store."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from stream_bayes.cli.flags import STDOUT
from stream_bayes.cli.logs import say
from stream_bayes.cli.signals import temporary_folder
from stream_bayes.config import Config, load_config
from stream_bayes.errors import ConfigError
from stream_bayes.sources import is_path
from stream_bayes.sources.file.listing import Pattern
from stream_bayes.store.database import IN_MEMORY, Database
from stream_bayes.store.sqlite import SUFFIXES, is_sqlite


@contextmanager
def open_to_count(store: str | None) -> Iterator[Database]:
    """Without a store, the counts go to a temporary file, so that memory stays flat."""
    if store is not None:
        with closing(Database(store)) as database:
            yield database
        return
    with (
        temporary_folder() as folder,
        closing(Database(f"{folder}/store.db", durable=False)) as database,
    ):
        yield database


@contextmanager
def open_config(
    path: Path, store: str | None, *, may_be_absent: bool = False
) -> Iterator[tuple[Config, Database]]:
    """A config, and its store or the one that `--store` gives in its place."""
    config = load_config(path)
    config = replace(config, store=store or config.store)
    database = open_to_read(config.store) if may_be_absent else open_existing(config.store)
    with closing(database):
        yield config, database


def open_to_read(store: str | None) -> Database:
    """A store that doesn't exist yet reads as empty, and is not created."""
    if store is not None and _exists(store):
        return Database(store)
    say(f"There is no store at {store} yet, so nothing has been counted.")
    return Database(IN_MEMORY)


def open_existing(store: str | None) -> Database:
    if store is None or not _exists(store):
        raise ConfigError(f"there is no store at {store}.")
    return Database(store)


def config_at(place: str) -> Config:
    """Load a config file or, given a store, make a config with only that store."""
    if "://" in place or is_sqlite(Path(place)):
        return Config(sources={}, models={}, store=place)
    return load_config(Path(place))


def check_not_store_or_input(flag: str, path: Path | None, config: Config) -> None:
    """Refuse to write to the config's store or input, even if that file does not exist yet."""
    if path is None or path == STDOUT:
        return
    real = os.path.realpath(path)
    if config.store and "://" not in config.store:
        store = os.path.realpath(config.store)
        if real in [store + suffix for suffix in (*SUFFIXES, "-journal")]:
            raise ConfigError(f"{flag}: {path} is a file of the store. Name another.")
    for url in (source.url for source in config.sources.values() if is_path(source.url)):
        pattern = Pattern(url)
        is_read = path.exists() and any(path.samefile(file.path) for file in pattern.files())
        if is_read or pattern.covers(real):
            raise ConfigError(f"{flag}: {path} is input, as {url} names it. Name another file.")


def _exists(store: str) -> bool:
    """An empty file doesn't count: opening it would hide that a store was truncated."""
    return "://" in store or (Path(store).exists() and Path(store).stat().st_size > 0)
