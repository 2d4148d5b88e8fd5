"""The commands that look after a store, and that list its past changes and rejected events."""

import codecs
import csv
import time
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, BinaryIO
from uuid import uuid4

from msgspec.structs import asdict

from stream_bayes.cli.flags import STDOUT
from stream_bayes.cli.logs import say
from stream_bayes.cli.output import counted, listing, new_file, print_json, results
from stream_bayes.cli.stores import check_not_store_or_input, open_config
from stream_bayes.engine import erasure, registration
from stream_bayes.engine.committer import Committer
from stream_bayes.engine.overview import summarize_rejects
from stream_bayes.engine.reporter import Reporter
from stream_bayes.engine.worker import Worker
from stream_bayes.errors import ConfigError, StoreError, StreamBayesError, did_you_mean, excerpt
from stream_bayes.models.classifier.runtime import ClassifierRuntime
from stream_bayes.outputs.csv import as_cell
from stream_bayes.publishing.announcer import read_changes
from stream_bayes.publishing.sender import set_aside_id
from stream_bayes.store import catalog
from stream_bayes.store.checkpoints import Checkpoints
from stream_bayes.store.connection import Connection
from stream_bayes.store.database import back_up
from stream_bayes.store.rejects import Reject, Rejects
from stream_bayes.waiting import microseconds_now

# Partitions that can't be replayed. Posted events are kept only for some days.
_NOT_REPLAYABLE = ("stdin", "http", "python")
_ON_ONE_LINE = bytes.maketrans(b"\r\n", b"  ")
_EXAMPLE_LETTERS = 200


def reset(config: str, model: str) -> None:
    with open_config(config) as (loaded, database):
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
    gaps = []
    with open_config(config, store) as (loaded, database):
        if source is not None:
            _check_known("source", source, loaded.sources)
        for runner in Worker(Committer(loaded, database), follow=False).runners:
            if source in (None, runner.name):
                gaps += runner.skip_gaps()
    for gap in gaps:
        say(f"Skipped and recorded: {gap.description}")
    say("Start the worker again." if gaps else "There is no gap, and nothing was changed.")


def backup(config: str, target: str) -> None:
    with open_config(config) as (loaded, database):
        check_not_store_or_input("target", None if "://" in target else Path(target), loaded)
        say(f"Copied to {back_up(database, target)}.")


def unlearn(config: Path, model: str, store: str | None, **chosen: Any) -> None:
    with open_config(config, store) as opened:
        why_not = "it has no labels to take back"
        count = Reporter(*opened).runtime(model, ClassifierRuntime, why_not).unlearn(**chosen)
    if count:
        say(f'"{model}" has unlearned {counted(count, "labelled event")}.')
    else:
        say("No labelled event meets all of that, and nothing was changed.")


def erase(config: Path, unit: str, field: list[str] | None, store: str | None) -> None:
    with open_config(config, store) as (loaded, database):
        gone = erasure.erase(loaded, database, unit, microseconds_now(), field or ())
    if gone.facts or gone.rejects or gone.posted_events:
        found = (
            f"Erased. Ids: {len(gone.ids):,}. Facts: {gone.facts:,}. Rejects: {gone.rejects:,}. "
            f"Posted events: {gone.posted_events:,}."
        )
    else:
        found = "No facts, rejects or posted events had this id. Check its spelling or its --field."
    say(f"{found} Their later events are not stored.")


def changes(
    config: Path, type: str | None, last: int, store: str | None, json: bool, **chosen: str | None
) -> None:
    with open_config(config, store, may_be_absent=True) as (loaded, database):
        found = read_changes(loaded, database, last, kind=type, **chosen)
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
        say("There is no such change." if type or any(chosen.values()) else "No change so far.")
    if found.more:
        say(f"These are the newest {last:,}. --last gives more.")


def rejects(config: str, model: str | None, reason: str, output: Path | None, json: bool) -> None:
    with open_config(config, may_be_absent=True) as (loaded, store), store.reading() as connection:
        check_not_store_or_input("output", output, loaded)
        ids = {name: entry.id for name, entry in sorted(catalog.records(connection).items())}
        if model is not None:
            ids |= {f"publish.{name}": set_aside_id(name) for name in loaded.publish}
            _check_known("model", model, {*ids, *loaded.models})
            ids = {name: number for name, number in ids.items() if name == model}
        if output is not None:
            kept = ((name, one) for name in ids for one in Rejects(connection, ids[name]))
            write = _write_table if output.suffix.lower() == ".csv" else _write_events
            with new_file(output, private=True) as file:
                written = write(((name, one) for name, one in kept if reason in one.reason), file)
            say(f"Wrote {counted(written, 'rejected event')}.")
        if output != STDOUT:
            _print_reasons(connection, ids, reason, as_json=json)


def _write_events(kept: Iterable[tuple[str, Reject]], file: BinaryIO) -> int:
    """An event that several models rejected is written once."""
    written: Counter[int] = Counter()
    met: Counter[tuple[str, int]] = Counter()
    for name, reject in kept:
        # Events of one envelope share a position, and may be equal too.
        event = hash((reject.partition, reject.position, reject.record))
        met[name, event] += 1
        if reject.record.strip() and met[name, event] > written[event]:
            written[event] += 1
            file.write(reject.record.strip().translate(_ON_ONE_LINE) + b"\n")
    return written.total()


def _write_table(kept: Iterable[tuple[str, Reject]], file: BinaryIO) -> int:
    table = csv.writer(codecs.getwriter("utf-8-sig")(file), quoting=csv.QUOTE_NONNUMERIC)
    table.writerow(["model", "reason", "partition", "position", "record"])
    written = 0
    for name, reject in kept:
        cells = (name, reject.reason, reject.partition, reject.position, reject.text)
        table.writerow(map(as_cell, cells))
        written += 1
    return written


def _print_reasons(
    connection: Connection, ids: Mapping[str, int], reason: str, *, as_json: bool
) -> None:
    found = [
        (one, first and excerpt(first.text, _EXAMPLE_LETTERS))
        for one, first in summarize_rejects(connection, ids)
        if reason in one.reason
    ]
    if as_json:
        print_json({"rejects": [asdict(one) | {"example": text} for one, text in found]})
    elif found:
        rows = ((r.model, r.reason, r.events, r.kept, excerpt(text or "", 70)) for r, text in found)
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
