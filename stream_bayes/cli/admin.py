"""The commands that look after a store."""

import time
from contextlib import closing
from pathlib import Path
from uuid import uuid4

from stream_bayes.cli.new_files import check_not_store_or_input
from stream_bayes.cli.options import ConfigArgument, StoreArgument, StoreFlag
from stream_bayes.cli.terminal import say
from stream_bayes.errors import ConfigError, StoreError, StreamBayesError, did_you_mean

# Partitions that can't be replayed. Posted events are kept only for some days.
_NOT_REPLAYABLE = ("stdin", "http", "python")


def reset(config: StoreArgument, model: str, /) -> None:
    """Forget a model's counts, so that it reads its sources again from the start.

    If it counted events from stdin, HTTP or the library, the store is backed up first.

    Args:
        model: The model's name. It may be one that the config no longer has.
    """
    from stream_bayes.cli.stores import config_at, open_existing
    from stream_bayes.engine import registration
    from stream_bayes.store import catalog
    from stream_bayes.store.checkpoints import Checkpoints
    from stream_bayes.store.database import back_up

    loaded = config_at(config)
    with closing(open_existing(loaded.store)) as database:
        if model not in (known := {*loaded.models, *registration.names(database)}):
            raise ConfigError(f'there is no model "{model}".{did_you_mean(model, known)}')
        with database.reading() as connection:
            record = catalog.records(connection).get(model)
            partitions = Checkpoints(connection, record.id).all() if record else {}
        if any(partition.partition(":")[0] in _NOT_REPLAYABLE for partition in partitions):
            target = _backup_beside(str(loaded.store))
            try:
                back_up(database, target)
            except StreamBayesError as error:
                raise StoreError(f"nothing was reset, since the backup failed: {error}") from error
            say(f"Some of its events can't be read again, so the store is backed up to {target}")
        registration.reset(database, model)
    say(f'"{model}" is reset. It will count what its sources still hold.')


def skip_gap(
    config: ConfigArgument, source: str | None = None, /, *, store: StoreFlag = None
) -> None:
    """Accept that some events are gone for good, record that, and let reading go on.

    Args:
        source: The source that has stopped. By default, all that have a gap.
    """
    from stream_bayes.cli.stores import open_existing
    from stream_bayes.config import load_config
    from stream_bayes.engine.committer import Committer
    from stream_bayes.engine.worker import Worker

    loaded = load_config(config)
    if source is not None and source not in loaded.sources:
        raise ConfigError(f'there is no source "{source}".{did_you_mean(source, loaded.sources)}')
    with closing(open_existing(store or loaded.store)) as database:
        runners = Worker(Committer(loaded, database), follow=False).runners
        gaps = [
            gap for runner in runners if source in (None, runner.name) for gap in runner.skip_gaps()
        ]
    for gap in gaps:
        say(f"Skipped and recorded: {gap.description}")
    say("Start the worker again." if gaps else "There is no gap, and nothing was changed.")


def backup(config: StoreArgument, target: str, /) -> None:
    """Copy a store, even while it runs: to a file, or between SQLite and PostgreSQL.

    Args:
        target: A file that is not there yet, or an empty `postgresql://` database.
    """
    from stream_bayes.cli.stores import config_at, open_existing
    from stream_bayes.store.database import back_up

    loaded = config_at(config)
    check_not_store_or_input("target", None if "://" in target else Path(target), loaded)
    with closing(open_existing(loaded.store)) as source:
        say(f"Copied to {back_up(source, target)}.")


def _backup_beside(store: str) -> str:
    """A new file beside a SQLite store, or for PostgreSQL in the current folder."""
    path = Path("stream-bayes" if "://" in store else store).absolute()
    when = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    return str(path.with_name(f"{path.stem}.before-reset-{when}-{uuid4().hex[:4]}.db"))
