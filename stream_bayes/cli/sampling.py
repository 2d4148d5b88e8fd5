"""The first events of a source, read without committing any offset."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

from stream_bayes.errors import ConfigError
from stream_bayes.sources import open_source
from stream_bayes.sources.settings import SourceContext, SourceSettings
from stream_bayes.sources.source import Batch
from stream_bayes.store.database import IN_MEMORY, Database
from stream_bayes.store.inbox import Inbox

_POLL_SECONDS = 0.25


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
