"""Which ids are one person, and whose counts a change to some facts affects.

An id that some link points to is a login, and links from a login are ignored. Any other id belongs
to the login of its earliest link. These rules read only the set of facts, so order can't matter.
"""

from collections.abc import Callable, Collection

import numpy as np
import polars as pl

from stream_bayes.models.buckets import Integers
from stream_bayes.models.experiment.facts import BACKLINK, EXCLUDE, KIND, LINK, FactStore
from stream_bayes.models.experiment.outcomes import Outcomes
from stream_bayes.models.experiment.rules import Rules
from stream_bayes.models.experiment.summaries import LONGEST_READ, cuts_missing, is_cut, summarized
from stream_bayes.models.keys import coded

Change = Callable[[pl.DataFrame], pl.DataFrame]
"""From the facts of some ids to the same facts after a commit."""

_ID = pl.col("id")


def owners(ids: pl.Series, facts: pl.DataFrame) -> pl.Series:
    """The person that each id belongs to. `facts` must hold these ids' links."""
    links = facts.filter(KIND == LINK)
    if links.is_empty():
        return ids
    links = links.join(facts.filter(KIND == BACKLINK), on="id", how="anti")
    earliest = links.sort("time", "detail").unique("id", keep="first").select("id", "detail")
    found = ids.to_frame("id").join(earliest, on="id", how="left", maintain_order="left")
    return found["detail"].fill_null(ids).alias("id")


class People:
    """The facts of whole people, read as they are needed. Some of other ids' come along."""

    def __init__(self, read: Callable[[pl.Series], pl.DataFrame], facts: pl.DataFrame) -> None:
        """`facts` are all that there are of their ids."""
        self._read, self.facts, self._ids = read, facts, facts["id"].unique()

    def load(self, ids: pl.Series) -> None:
        if len(missing := ids.filter(~ids.is_in(self._ids.implode())).unique()):
            self._ids = pl.concat([self._ids, missing])
            self.facts = pl.concat([self.facts, self._read(missing)])

    def load_members(self, people: pl.Series) -> None:
        """The people's own ids must be loaded."""
        self.load(self.facts.filter(KIND == BACKLINK, _ID.is_in(people.implode()))["detail"])

    def facts_of(self, people: pl.Series) -> pl.DataFrame:
        """With a column for the `person`."""
        named = self.facts.with_columns(person=owners(self.facts["id"], self.facts))
        return named.filter(pl.col("person").is_in(people.implode()))

    def outcomes(
        self, people: pl.Series, rules: Rules, frozen: Collection[str]
    ) -> tuple[Outcomes, pl.Series]:
        """With the name of each person's number."""
        facts, person, names = _numbered([self.facts], people)
        return Outcomes(facts, person, rules, frozen), names


def people_of(
    facts: pl.DataFrame, read: Callable[[pl.Series], pl.DataFrame]
) -> tuple[People, pl.Series]:
    """The people whose own id is among these facts', so that over all pages each comes once."""
    loaded, ids = People(read, facts), facts["id"].unique()
    people = ids.filter(owners(ids, facts) == ids)
    loaded.load_members(people)
    return loaded, people


class Fold:
    """The outcomes of the people that a change affects, before it and after it."""

    def __init__(self, store: FactStore, rules: Rules, frozen: Collection[str]) -> None:
        self._store, self._rules, self._frozen = store, rules, frozen

    def add(self, new: pl.DataFrame, *, linked: bool) -> tuple[Outcomes, Integers]:
        """Store new facts. Returns the outcomes, and each person's sign: −1 before, +1 after."""
        locked = touched = new["id"].unique()
        if linked or (new["kind"] == EXCLUDE).any():
            known = self._store.read(touched, (LINK, EXCLUDE))
            new = _without_known(new, known)
            # Locking everyone at once, in order, avoids a deadlock.
            touched = new["id"].unique()
            locked = _affected(touched, known, pl.concat([known, new]))
            locked = pl.concat([touched, locked]).unique()
        self._store.lock(locked)
        result = self.apply(touched, lambda facts: pl.concat([facts, new]), locked)
        self._store.add(new)
        return result

    def apply(
        self, touched: pl.Series, change: Change, locked: pl.Series
    ) -> tuple[Outcomes, Integers]:
        """The same for any change to the facts of the `touched` ids, which the caller stores."""
        loaded = People(self._read, self._read(touched.clear()))
        loaded.load(locked)
        people = _affected(touched, loaded.facts, change(loaded.facts))
        if len(linked_just_now := people.filter(~people.is_in(locked.implode()))):
            self._store.lock(linked_just_now)
            loaded.load(linked_just_now)
        loaded.load_members(people)
        stored = loaded.facts
        while True:
            facts, person, names = _numbered([stored, change(stored)], people)
            outcomes = Outcomes(facts, person, self._rules, self._frozen)
            is_large = len(facts) > LONGEST_READ and np.bincount(person).max() > LONGEST_READ
            if not (is_large or stored.select(is_cut().any()).item()):
                break
            members = facts.with_columns(person=person, side=person // len(names))
            stale = cuts_missing(members, outcomes.boundaries())
            if stale.is_empty():
                after = members.filter(side=1)
                self._store.replace_summaries(*summarized(after, outcomes.boundaries()))
                break
            fresh = self._store.read(stale)
            stored = pl.concat([stored.filter(~_ID.is_in(stale.implode())), fresh])
            self._store.replace_summaries(stale, stored.clear())
        return outcomes, np.repeat([-1, 1], len(names))

    def _read(self, ids: pl.Series) -> pl.DataFrame:
        summaries = self._store.summaries(ids)
        whole = ids.filter(~ids.is_in(summaries["id"].implode())) if len(summaries) else ids
        return pl.concat([summaries, self._store.read(whole)])


def _affected(touched: pl.Series, before: pl.DataFrame, after: pl.DataFrame) -> pl.Series:
    was, now = owners(touched, before), owners(touched, after)
    return was if was is now else pl.concat([was, now]).unique()


def _numbered(
    sides: list[pl.DataFrame], people: pl.Series
) -> tuple[pl.DataFrame, Integers, pl.Series]:
    """These people's facts, and each fact's person. Each side has numbers of its own."""
    facts, owner = pl.concat(sides), pl.concat([owners(side["id"], side) for side in sides])
    side = np.repeat(np.arange(len(sides)), [len(one) for one in sides])
    names, person = coded(owner)
    if not (wanted := names.is_in(people.implode()).to_numpy()).all():
        kept = wanted[person]
        facts, side, (names, person) = facts.filter(kept), side[kept], coded(owner.filter(kept))
    return facts, person + side * len(names), names


def _without_known(new: pl.DataFrame, known: pl.DataFrame) -> pl.DataFrame:
    """A link or an `exclude` mark is stored again only if it is earlier."""
    is_mark, same = KIND.is_between(LINK, EXCLUDE), ["id", "kind", "detail"]
    marks = new.filter(is_mark).sort("time").unique(same, keep="first")
    earliest = known.group_by(same).agg(known=pl.col("time").min())
    marks = marks.join(earliest, on=same, how="left")
    earlier = marks.filter((pl.col("time") < pl.col("known")).fill_null(True))
    return pl.concat([new.filter(~is_mark), earlier.drop("known")])
