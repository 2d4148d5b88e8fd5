"""Taking chosen events out of a classifier's log, as if they had never come."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress

import polars as pl
from msgspec.structs import replace

from stream_bayes.models.classifier import late_labels
from stream_bayes.models.classifier.event_log import Block, anchors, columns_of, digests
from stream_bayes.models.classifier.keyed import states_frame, unpack
from stream_bayes.models.classifier.replay import ModelSnapshot
from stream_bayes.models.keys import group_key
from stream_bayes.models.person import Person
from stream_bayes.settings import EARLIEST, LATEST


@dataclass(frozen=True)
class Selection:
    """The labelled events that meet every part that is given."""

    since: int = EARLIEST
    until: int = LATEST
    """Not included."""
    ids: Sequence[str] = ()
    labels: Sequence[str] = ()
    id_columns: Sequence[str] = ("key", "id")
    """The columns of the log in which an id is looked for."""
    person: Person | None = None
    """To erase them: their features that wait go too, and others' events no longer name them."""

    def meets(self, label: str | None, first: int, last: int) -> bool:
        """Apart from its ids, for events of one label between two times."""
        wanted = label is not None and (not self.labels or label in self.labels)
        return bool(self.person) or (wanted and last >= self.since and first < self.until)


class Removal:
    """Give it each block in order. Later blocks change too, where they have an affected key."""

    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        keys = selection.ids if "key" in selection.id_columns else ()
        self._by_key = {group_key([one]): one for one in keys}
        self._ids = set(selection.ids)
        self.states: dict[str, str | None] = dict.fromkeys(self._by_key if selection.person else ())
        """What each affected key would hold by now."""
        self.removed = 0
        self.changed = False
        """Whether the log must be learned again."""
        self.oldest = LATEST
        """The time of the oldest label that was chosen."""
        self.unfound = set(selection.ids)
        self.marks: list[tuple[int, str]] = []
        """The anchor and the digest of each labelled event that went."""
        self.event_ids: dict[str, list[str]] = {}
        """Their ids, by source."""

    def reaches_into(self, snapshot: ModelSnapshot) -> bool:
        """Whether it may choose events that are no longer in the log. Ask after the last block."""
        return (bool(self.unfound) or not self._ids) and any(
            self._selection.meets(label, *span) for label, span in snapshot.spans.items()
        )

    def rewritten(self, block: Block, *, choosing: bool = True) -> Block | None:
        """None if it stays as it is."""
        keys, person = block.column("key"), self._selection.person
        chosen = list(self._chosen(block)) if choosing or person else [False] * len(block)
        redacted = [False] * len(block)
        if person:
            block, redacted = _redacted(block, person)
        affected, stored = self.states.keys() & keys, dict(block.stored)
        if not (affected or any(chosen) or any(redacted)):
            return None
        self.changed = True
        for key in affected & stored.keys():  # Any other had expired, with or without the events.
            if (state := self.states[key]) is None:
                del stored[key]
            else:
                stored[key] = state
        affected.update(
            filter(None, compress(keys, chosen)), filter(None, compress(keys, redacted))
        )
        facts, mask = block.facts(), pl.Series(chosen)
        kept = facts.filter(~mask)
        self._note(block, facts.filter(mask))
        before = {key: stored[key] for key in affected & stored.keys()}
        self.states |= dict.fromkeys(affected) | before
        if affected and len(own := kept.filter(pl.col("key").is_in(affected))):
            features = facts.columns[: block.features]
            new = late_labels.arrivals(own, features)
            after = late_labels.join(new, states_frame(before), features, block.timed).states
            self.states |= dict(after.select("key", "facts").iter_rows())
        stored = {key: stored[key] for key in stored.keys() & kept["key"].to_list()}
        return replace(block, columns=columns_of(kept), stored=stored)

    def _chosen(self, block: Block) -> Iterator[bool]:
        selection = self._selection
        if states := {key: block.stored[key] for key in block.stored.keys() & self._by_key.keys()}:
            # The key's earlier label may have left the log.
            earlier = late_labels.as_arrivals(unpack(states_frame(states)))
            for label, time in earlier.select("label", "time").iter_rows():
                if selection.meets(label, time, time):
                    self.oldest = min(self.oldest, time)
        others = [name for name in selection.id_columns if name != "key"]
        columns = map(block.column, ("label", "time", "key", *others))
        for label, time, key, *values in zip(*columns, strict=True):
            named = self._ids.intersection([self._by_key.get(key), *values])
            if label is not None:
                self.unfound -= named
            yield bool(named or not self._ids) and selection.meets(label, time, time)

    def _note(self, block: Block, gone: pl.DataFrame) -> None:
        self.removed += len(gone)
        self.oldest = int(gone["time"].to_numpy().min(initial=self.oldest))
        self.event_ids.setdefault(block.source, []).extend(gone["id"].drop_nulls())
        if not self._selection.person:
            found = digests(gone, block.timed, block.partition)
            self.marks += zip(anchors(gone, block.timed), found, strict=True)


def _redacted(block: Block, person: Person) -> tuple[Block, list[bool]]:
    """With stand-ins in its features and event ids, and which events got one."""
    columns, changed = dict(block.columns), [False] * len(block)
    for name in columns.keys() & {"id", *map(str, range(block.features))}:
        if person.is_mentioned("\n".join(filter(None, columns[name]))):
            before, columns[name] = (
                columns[name],
                [one and person.redacted(one) for one in columns[name]],
            )
            for at, (old, new) in enumerate(zip(before, columns[name], strict=True)):
                changed[at] |= old != new
    stored = {key: person.redacted(state) for key, state in block.stored.items()}
    return replace(block, columns=columns, stored=stored), changed
