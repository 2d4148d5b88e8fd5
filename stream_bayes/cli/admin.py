"""The commands that look after a store, and that list its past changes and rejected events."""

import codecs
import csv
import time
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

from msgspec.structs import asdict

from stream_bayes.cli.flags import STDOUT
from stream_bayes.cli.logs import say
from stream_bayes.cli.output import counted, listing, new_file, print_json, results
from stream_bayes.cli.stores import (
    check_not_store_or_input,
    config_at,
    open_config,
    open_existing,
    open_to_read,
)
from stream_bayes.config import load_config
from stream_bayes.engine import registration
from stream_bayes.engine.committer import Committer
from stream_bayes.engine.overview import RejectSummary, summarize_rejects
from stream_bayes.engine.worker import Worker
from stream_bayes.errors import ConfigError, StoreError, StreamBayesError, did_you_mean, excerpt
from stream_bayes.outputs.csv import as_cell
from stream_bayes.publishing.announcer import read_changes
from stream_bayes.publishing.sender import set_aside_id
from stream_bayes.store import catalog
from stream_bayes.store.checkpoints import Checkpoints
from stream_bayes.store.connection import Connection
from stream_bayes.store.database import back_up
from stream_bayes.store.rejects import Reject, Rejects

# Partitions that can't be replayed. Posted events are kept only for some days.
_NOT_REPLAYABLE = ("stdin", "http", "python")
_ON_ONE_LINE = bytes.maketrans(b"\r\n", b"  ")
_EXAMPLE_LETTERS = 200


def reset(config: str, model: str) -> None:
    loaded = config_at(config)
    with closing(open_existing(loaded.store)) as database:
        _check_known("model", model, {*loaded.models, *registration.names(database)})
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


def skip_gap(config: Path, source: str | None, store: str | None) -> None:
    loaded = load_config(config)
    if source is not None:
        _check_known("source", source, loaded.sources)
    gaps = []
    with closing(open_existing(store or loaded.store)) as database:
        for runner in Worker(Committer(loaded, database), follow=False).runners:
            if source in (None, runner.name):
                gaps += runner.skip_gaps()
    for gap in gaps:
        say(f"Skipped and recorded: {gap.description}")
    say("Start the worker again." if gaps else "There is no gap, and nothing was changed.")


def backup(config: str, target: str) -> None:
    loaded = config_at(config)
    check_not_store_or_input("target", None if "://" in target else Path(target), loaded)
    with closing(open_existing(loaded.store)) as source:
        say(f"Copied to {back_up(source, target)}.")


def changes(
    config: Path,
    model: str | None,
    type: str | None,
    since: str | None,
    until: str | None,
    last: int,
    store: str | None,
    json: bool,
) -> None:
    with open_config(config, store, may_be_absent=True) as (loaded, database):
        found = read_changes(
            loaded, database, last, model=model, kind=type, since=since, until=until
        )
    if json:
        print_json(found)
    elif found.changes:
        rows = (
            (f"{change.time:%Y-%m-%d %H:%M:%S}", change.type, change.state or "", change.text)
            for change in found.changes
        )
        table = listing(["time (UTC)", "type", "state", "what"], rows)
        for column in table.columns[:-1]:
            column.no_wrap = True
        results().print(table)
    else:
        say("There is no such change." if model or type or since or until else "No change so far.")
    if found.more:
        say(f"These are the newest {last:,}. --last gives more.")


def rejects(config: str, model: str | None, reason: str, output: Path | None, json: bool) -> None:
    loaded = config_at(config)
    check_not_store_or_input("output", output, loaded)
    with closing(open_to_read(loaded.store)) as database, database.reading() as connection:
        ids = {name: entry.id for name, entry in sorted(catalog.records(connection).items())}
        for destination in loaded.publish:
            if model == f"publish.{destination}":
                ids[model] = set_aside_id(destination)
        if model is not None:
            _check_known("model", model, {*ids, *loaded.models})
        chosen = {name: number for name, number in ids.items() if model in (None, name)}
        found = _RejectedEvents(connection, chosen, reason)
        if output is not None:
            is_table = output.suffix.lower() == ".csv"
            with new_file(output, private=True) as file:
                written = found.write_table(file) if is_table else found.write_events(file)
            say(f"Wrote {counted(written, 'rejected event')}.")
        if output != STDOUT:
            _print_reasons(found.reasons(), as_json=json)


class RejectExample(RejectSummary):
    example: str | None = None


@dataclass(frozen=True)
class _RejectedEvents:
    connection: Connection
    models: Mapping[str, int]
    """Each model's id in the store."""
    reason: str
    """Text that a reason must hold."""

    def reasons(self) -> list[RejectExample]:
        examples = {
            (name, reason): excerpt(first.text, _EXAMPLE_LETTERS)
            for name, number in self.models.items()
            for reason, (first, _) in Rejects(self.connection, number).first_by_reason().items()
        }
        return [
            RejectExample(**asdict(one), example=examples.get((one.model, one.reason)))
            for one in summarize_rejects(self.connection, self.models)
            if self.reason in one.reason
        ]

    def write_events(self, file: BinaryIO) -> int:
        """An event that several models rejected is written once."""
        written: Counter[int] = Counter()
        met: Counter[tuple[str, int]] = Counter()
        for name, reject in self._kept():
            # Events of one envelope share a position, and may be equal too.
            event = hash((reject.partition, reject.position, reject.record))
            met[name, event] += 1
            if reject.record.strip() and met[name, event] > written[event]:
                written[event] += 1
                file.write(reject.record.strip().translate(_ON_ONE_LINE) + b"\n")
        return written.total()

    def write_table(self, file: BinaryIO) -> int:
        table = csv.writer(codecs.getwriter("utf-8-sig")(file), quoting=csv.QUOTE_NONNUMERIC)
        table.writerow(["model", "reason", "partition", "position", "record"])
        written = 0
        for name, reject in self._kept():
            cells = (name, reject.reason, reject.partition, reject.position, reject.text)
            table.writerow(map(as_cell, cells))
            written += 1
        return written

    def _kept(self) -> Iterator[tuple[str, Reject]]:
        for name, number in self.models.items():
            kept = Rejects(self.connection, number)
            yield from ((name, reject) for reject in kept if self.reason in reject.reason)


def _print_reasons(reasons: list[RejectExample], *, as_json: bool) -> None:
    if as_json:
        print_json({"rejects": reasons})
    elif reasons:
        rows = (
            (r.model, r.reason, r.events, r.kept, excerpt(r.example or "", 70)) for r in reasons
        )
        results().print(listing(["model", "reason", "events", "kept", "such as"], rows))
    else:
        print("There are no rejected events.")


def _check_known(what: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        raise ConfigError(f'there is no {what} "{name}".{did_you_mean(name, known)}')


def _backup_beside(store: str) -> str:
    """A new file beside a SQLite store, or for PostgreSQL in the current folder."""
    path = Path("stream-bayes" if "://" in store else store).absolute()
    when = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    return str(path.with_name(f"{path.stem}.before-reset-{when}-{uuid4().hex[:4]}.db"))
