"""Opening the store that a command names, and the first events of a source."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from stream_bayes.cli.flags import STDOUT
from stream_bayes.cli.logs import say
from stream_bayes.cli.signals import signals
from stream_bayes.config import Config, load_config
from stream_bayes.errors import ConfigError
from stream_bayes.sources import is_path, open_source
from stream_bayes.sources.file.listing import Pattern
from stream_bayes.sources.settings import SourceContext, SourceSettings
from stream_bayes.sources.source import Batch
from stream_bayes.store.database import IN_MEMORY, Database
from stream_bayes.store.inbox import Inbox
from stream_bayes.store.sqlite import SUFFIXES, is_sqlite

_POLL_SECONDS = 0.25


def open_to_count(store: str | None) -> Database:
    """Without a store, the counts go to a temporary file, so that memory stays flat."""
    if store is None:
        return Database(f"{signals.temporary_folder()}/store.db", durable=False)
    return Database(store)


@contextmanager
def open_config(
    place: Path | str, store: str | None = None, *, may_be_absent: bool = False
) -> Iterator[tuple[Config, Database]]:
    """A config, and its store or the one that `--store` gives in its place.

    A `place` that is text may be a store itself. A store that `may_be_absent` then reads as empty,
    and is not created.
    """
    if isinstance(place, str) and ("://" in place or is_sqlite(Path(place))):
        config = Config(sources={}, models={}, store=place)
    else:
        config = load_config(Path(place))
    config = replace(config, store=(store := store or str(config.store)))
    # An empty file doesn't count: opening it would hide that a store was truncated.
    if not ("://" in store or (Path(store).exists() and Path(store).stat().st_size)):
        if not may_be_absent:
            raise ConfigError(f"there is no store at {store}.")
        say(f"There is no store at {store} yet, so nothing has been counted.")
        store = IN_MEMORY
    with closing(Database(store)) as database:
        yield config, database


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


def first_batches(name: str, settings: SourceSettings, most: int) -> Iterator[Batch]:
    """Whole batches, until they hold `most` events or the source ends."""
    if most < 1:
        raise ConfigError("sample: give 1 or more events.")
    with closing(Database(IN_MEMORY)) as scratch:
        context = SourceContext(name=name, follow=False, store_id=str, posted=Inbox(scratch))
        # With a group, a topic's source would publish offsets to it.
        with closing(open_source(replace(settings, group=None), context)) as source:
            while most > 0 and not (source.caught_up or source.exhausted):
                batches = source.poll(dict, _POLL_SECONDS)
                yield from batches
                source.committed(batches)  # A pipe repeats a batch until it is committed.
                most -= sum(len(batch.records.offsets) for batch in batches)
