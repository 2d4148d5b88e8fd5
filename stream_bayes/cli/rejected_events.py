"""The rejected events that a store keeps: by reason, as JSON Lines, or as a table."""

import codecs
import csv
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import BinaryIO

from msgspec.structs import asdict

from stream_bayes.cli.listing import listing
from stream_bayes.cli.terminal import print_json, results
from stream_bayes.engine.overview import RejectSummary, summarize_rejects
from stream_bayes.errors import excerpt
from stream_bayes.outputs.csv import as_cell
from stream_bayes.store.connection import Connection
from stream_bayes.store.rejects import Reject, Rejects

_ON_ONE_LINE = bytes.maketrans(b"\r\n", b"  ")
_EXAMPLE_LETTERS = 200


class RejectExample(RejectSummary):
    example: str | None = None


@dataclass(frozen=True)
class RejectedEvents:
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
        for name, one in self._kept():
            table.writerow(map(as_cell, (name, one.reason, one.partition, one.position, one.text)))
            written += 1
        return written

    def _kept(self) -> Iterator[tuple[str, Reject]]:
        for name, number in self.models.items():
            kept = Rejects(self.connection, number)
            yield from ((name, reject) for reject in kept if self.reason in reject.reason)


def print_reasons(reasons: list[RejectExample], *, as_json: bool) -> None:
    if as_json:
        print_json({"rejects": reasons})
    elif reasons:
        rows = (
            (r.model, r.reason, r.events, r.kept, excerpt(r.example or "", 70)) for r in reasons
        )
        results().print(listing(["model", "reason", "events", "kept", "such as"], rows))
    else:
        print("There are no rejected events.")
