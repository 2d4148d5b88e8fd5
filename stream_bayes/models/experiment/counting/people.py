"""Which ids are one person, and whose counts a change to some facts affects.

An id that some link points to is a login, and links from a login are ignored. Any other id belongs
to the login of its earliest link. These rules read only the set of facts, so order can't matter.
"""

from collections.abc import Callable, Collection
from functools import partial

import numpy as np
import polars as pl

from stream_bayes.models.experiment.counting.facts import (
    BACKLINK,
    EXCLUDE,
    KIND,
    LINK,
    FactStore,
    facts_of,
)
from stream_bayes.models.experiment.counting.outcomes import Outcomes
from stream_bayes.models.experiment.counting.summaries import (
    LONGEST_READ,
    covered,
    cuts_missing,
    facts_or_summaries,
    summarized,
    with_summary,
)
from stream_bayes.models.experiment.rules import Rules
from stream_bayes.models.keys import coded
from stream_bayes.stats.arrays import Integers

Change = Callable[[pl.DataFrame], pl.DataFrame]
"""From the facts of some ids to the same facts after a commit."""

_ID = pl.col("id")


def owners(ids: pl.Series, facts: pl.DataFrame) -> pl.Series:
    """The person that each id belongs to. `facts` must hold these ids' links."""
    if (logins := _logins(facts)).is_empty():
        return ids
    found = ids.to_frame("id").join(logins, on="id", how="left", maintain_order="left")
    return found["detail"].fill_null(ids).alias("id")


class People:
    """The facts of whole people, read as they are needed. Some of other ids' come along."""

    def __init__(self, read: Callable[[pl.Series], pl.DataFrame], facts: pl.DataFrame) -> None:
        """`facts` are all that there are of their ids."""
        self._read, self.facts, self.ids = read, facts, facts["id"].unique()

    def load(self, ids: pl.Series) -> None:
        if len(missing := ids.filter(~ids.is_in(self.ids.implode())).unique()):
            self.ids = pl.concat([self.ids, missing])
            self.facts = pl.concat([self.facts, self._read(missing)])

    def replace(self, ids: pl.Series, facts: pl.DataFrame) -> None:
        self.facts = pl.concat([self.facts.filter(~_ID.is_in(ids.implode())), facts])

    def load_members(self, people: pl.Series) -> None:
        """The people's own ids must be loaded."""
        if len(backlinks := self.facts.filter(KIND == BACKLINK)):
            self.load(backlinks.filter(_ID.is_in(people.implode()))["detail"])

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
    loaded = People(read, facts)
    people = loaded.ids.filter(owners(loaded.ids, facts) == loaded.ids)
    loaded.load_members(people)
    return loaded, people


class Fold:
    """The outcomes of the people that a change affects, before it and after it."""

    def __init__(self, store: FactStore, rules: Rules, frozen: Collection[str]) -> None:
        self._store, self._rules, self._frozen = store, rules, frozen

    def add(self, new: pl.DataFrame, *, linked: bool) -> tuple[Outcomes, Integers]:
        """Store new facts. Returns the outcomes, and each person's sign: −1 before, +1 after."""
        loaded = People(partial(facts_or_summaries, self._store), new.clear())
        locked = touched = new["id"].unique()
        has_marks = linked or (new["kind"] == EXCLUDE).any()
        if has_marks and self._store.locks_rows:
            known = facts_or_summaries(self._store, touched, (LINK, EXCLUDE))
            touched = (new := _without_known(new, known))["id"].unique()
            # Locking everyone at once, in order, avoids a deadlock.
            locked = _affected(touched, known, pl.concat([known, new]))
        elif has_marks:
            loaded.load(touched)
            touched = (new := _without_known(new, loaded.facts))["id"].unique()
        self._store.lock(locked)
        people = self._load(loaded, touched, lambda facts: pl.concat([facts, new]), locked)
        outcomes = self._summarizing(loaded, people, new)
        self._store.add(new)
        return outcomes, np.repeat([-1, 1], len(people))

    def apply(
        self, touched: pl.Series, change: Change, locked: pl.Series
    ) -> tuple[Outcomes, Integers]:
        """The same for any change to the facts of the `touched` ids, which the caller stores."""
        loaded = People(self._store.read, facts_of(touched.clear(), LINK))
        people = self._load(loaded, touched, change, locked)
        facts, person, _ = _numbered([loaded.facts, change(loaded.facts)], people)
        self._store.replace_summaries(people, facts.clear())
        return Outcomes(facts, person, self._rules, self._frozen), np.repeat([-1, 1], len(people))

    def _load(
        self, loaded: People, touched: pl.Series, change: Change, locked: pl.Series
    ) -> pl.Series:
        """Lock and load the people that the change affects, and return them."""
        loaded.load(locked)
        people = _affected(touched, loaded.facts, change(loaded.facts))
        if people is not touched:
            self._store.lock(logins := people.filter(~people.is_in(locked.implode())))
            loaded.load(logins)
        loaded.load_members(people)
        return people

    def _summarizing(self, loaded: People, people: pl.Series, new: pl.DataFrame) -> Outcomes:
        """The outcomes, from summaries where those are exact. It brings them up to date."""
        while True:
            stored, stale = _usable(loaded.facts, new, people)
            if stale.is_empty():
                facts, person, _ = _numbered([stored, pl.concat([stored, new])], people)
                outcomes = Outcomes(facts, person, self._rules, self._frozen)
                is_large = len(facts) > LONGEST_READ and np.bincount(person).max() > LONGEST_READ
                if not is_large and with_summary(facts).is_empty():
                    return outcomes
                facts = facts.with_columns(person=person, owner=people[person % len(people)])
                stale = cuts_missing(facts, boundaries := outcomes.boundaries())
                if stale.is_empty():
                    after = facts.filter(person >= len(people))
                    self._store.replace_summaries(*summarized(after, boundaries))
                    return outcomes
            self._store.replace_summaries(stale, new.clear())
            loaded.replace(stale, self._store.read(stale))
            loaded.load_members(people)


def _usable(
    stored: pl.DataFrame, new: pl.DataFrame, people: pl.Series
) -> tuple[pl.DataFrame, pl.Series]:
    """The stored facts with none counted twice, and the ids whose summary won't do."""
    if (summaries := with_summary(stored)).is_empty():
        return stored, summaries
    ids = stored["id"].unique()
    before, after = owners(ids, stored), owners(ids, pl.concat([stored, new]))
    moves, is_member = before != after, before != ids
    is_covered = is_member & before.is_in(summaries.implode())
    # A summary can't give up one of its ids, and a member's holds none of its activity.
    lacks_activity = is_member & ~is_covered & before.is_in(people.implode())
    needed = pl.concat([before.filter(moves), ids.filter(lacks_activity)])
    stale = summaries.filter(summaries.is_in(needed.implode()))
    return covered(stored, ids.filter(is_covered)), stale


def _logins(facts: pl.DataFrame) -> pl.DataFrame:
    """Each `id` that belongs to another, which is its `detail`."""
    links = facts.filter(KIND == LINK)
    if len(links):
        links = links.filter(~_ID.is_in(facts.filter(KIND == BACKLINK)["id"].implode()))
    if links["id"].n_unique() < len(links):
        links = links.sort("time", "detail").unique("id", keep="first")
    return links.select("id", "detail")


def _affected(touched: pl.Series, before: pl.DataFrame, after: pl.DataFrame) -> pl.Series:
    """These ids, and the logins that they belong to before or after."""
    if (links := pl.concat([_logins(before), _logins(after)])).is_empty():
        return touched
    return pl.concat([touched, links.filter(_ID.is_in(touched.implode()))["detail"]]).unique()


def _numbered(
    sides: list[pl.DataFrame], people: pl.Series
) -> tuple[pl.DataFrame, Integers, pl.Series]:
    """These people's facts, and each fact's person. Each side has numbers of its own."""
    columns = [one for side in sides for one in (side["id"], *_logins(side))]
    names, codes = coded(pl.concat([people, *columns]))
    own, *parts = np.split(codes, np.cumsum([len(one) for one in (people, *columns[:-1])]))
    numbers = np.full(len(names), -1)
    numbers[own] = np.arange(len(people))
    found = []
    for side in range(len(sides)):
        ids, linked, logins = parts[3 * side : 3 * side + 3]
        owner = np.where(numbers < 0, -1, numbers + side * len(people))
        owner[linked] = owner[logins]
        found.append(owner[ids])
    facts, person = pl.concat(sides), np.concatenate(found)
    kept = person >= 0
    return (facts, person, people) if kept.all() else (facts.filter(kept), person[kept], people)


def _without_known(new: pl.DataFrame, known: pl.DataFrame) -> pl.DataFrame:
    """A link or an `exclude` mark is stored again only if it is earlier."""
    is_mark, same = KIND.is_between(LINK, EXCLUDE), ["id", "kind", "detail"]
    marks = new.filter(is_mark).sort("time").unique(same, keep="first")
    # A login's summary has no backlinks, but each was stored together with its link.
    links = known.filter(KIND == LINK)
    known = pl.concat([known, facts_of(links["detail"], BACKLINK, detail=links["id"])])
    earliest = known.filter(is_mark).group_by(same).agg(known=pl.col("time").min())
    marks = marks.join(earliest, on=same, how="left")
    earlier = marks.filter((pl.col("time") < pl.col("known")).fill_null(True))
    return pl.concat([new.filter(~is_mark), earlier.drop("known")])
