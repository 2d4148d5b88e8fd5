"""The commands that look after a store."""

from contextlib import closing

from stream_bayes.cli.options import ConfigArgument, StoreArgument
from stream_bayes.cli.terminal import say
from stream_bayes.errors import ConfigError, did_you_mean


def reset(config: StoreArgument, model: str, /) -> None:
    """Forget a model's counts, so that it reads its sources again from the start.

    Args:
        model: The model's name. It may be one that the config no longer has.
    """
    from stream_bayes.cli.stores import open_existing, store_and_models
    from stream_bayes.ledger import accounts

    store, configured = store_and_models(config)
    with closing(open_existing(store)) as database:
        if model not in (known := {*configured, *accounts.names(database)}):
            raise ConfigError(f'there is no model "{model}".{did_you_mean(model, known)}')
        accounts.reset(database, model)
    say(f'"{model}" is reset. It will count what its sources still hold.')


def skip_gap(
    config: ConfigArgument, source: str | None = None, /, *, store: str | None = None
) -> None:
    """Accept that some events are gone for good, record that, and let reading go on.

    Args:
        source: The source that has stopped. By default, all that have a gap.
        store: Use this store in place of the config's.
    """
    from stream_bayes.cli.stores import open_existing
    from stream_bayes.config import load_config
    from stream_bayes.ledger.ledger import Ledger
    from stream_bayes.worker import Worker

    loaded = load_config(config)
    if source is not None and source not in loaded.sources:
        raise ConfigError(f'there is no source "{source}".{did_you_mean(source, loaded.sources)}')
    with closing(open_existing(store or loaded.store)) as database:
        feeds = Worker(Ledger(loaded, database), follow=False).feeds
        gaps = [gap for feed in feeds if source in (None, feed.name) for gap in feed.skip_gaps()]
    for gap in gaps:
        say(f"Skipped and recorded: {gap.description}")
    say("Start the worker again." if gaps else "There is no gap, and nothing was changed.")


def backup(config: StoreArgument, target: str, /) -> None:
    """Copy a store, even while it runs: to a file, or between SQLite and PostgreSQL.

    Args:
        target: A file that is not there yet, or an empty `postgresql://` database.
    """
    from stream_bayes.cli.stores import open_existing, store_and_models
    from stream_bayes.store.copying import copy_store
    from stream_bayes.store.database import Database

    store, _ = store_and_models(config)
    with closing(open_existing(store)) as source, closing(Database(target)) as copy:
        copy_store(source, copy)
    say(f"Copied to {copy.name}.")
