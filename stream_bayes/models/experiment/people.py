"""Which ids are one person, whose counts a change to some facts affects, and which facts expire.

An id that some link points to is a login, and links from a login are ignored. Any other id belongs
to the login of its earliest link. An alias makes one person of two, logins included. These rules
read only the set of facts, so order can't matter.

A very active person has a summary, so that a batch need not read all of their facts. Outcomes only
ask what happened between a few times: the edges of runs and of the person's windows. A summary
lists those times as cuts, and merges the facts between two cuts into one, with their first time,
their number and their amount. It is exact for as long as no other time is asked about. When one
is, as after an earlier exposure or a change of settings, the facts are read whole again.

A summary lies under the person's own id, and covers all of their ids. A very active id that
belongs to a login has one too, with nothing but the link that says whose it is. A person with an
alias has none.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Collection
from functools import partial

import numpy as np
import polars as pl

from stream_bayes.models.experiment.facts import (
    ALIAS,
    BACKLINK,
    EXCLUDE,
    EXPOSURE,
    FIRST_STREAM,
    HAS_KEY,
    IS_ALIAS,
    IS_LINK,
    KIND,
    LINK,
    LONGEST_READ,
    FactStore,
    facts_of,
)
from stream_bayes.models.experiment.outcomes import Outcomes
from stream_bayes.models.experiment.rules import Rules
from stream_bayes.models.experiment.state import ExperimentState
from stream_bayes.models.keys import split_key
from stream_bayes.settings import EARLIEST
from stream_bayes.stats.arrays import Integers

# Every summary has a header, but for format 2's, which covered single ids and are ignored.
_CUT, _HEADER, _COVERED = -2, -3, -4
_ID = pl.col("id")
_IS_ACTIVITY = (KIND >= 0) & ~IS_LINK

Change = Callable[[pl.DataFrame], pl.DataFrame]
"""From the facts of some ids to the same facts after a commit."""


class People:
    """The facts of whole people, read as they are needed. Some of other ids' come along."""

    def __init__(self, read: Callable[[pl.Series], pl.DataFrame], facts: pl.DataFrame) -> None:
        """`facts` are all that there are of their ids."""
        self._read, self.facts, self.ids = read, facts, facts["id"].unique()
        self.people = self.ids
        """Those who were asked for. A person's number is their place here."""

    @classmethod
    def of_page(cls, facts: pl.DataFrame, read: Callable[[pl.Series], pl.DataFrame]) -> "People":
        """Those whose own id is among these facts', so that over all pages each comes once."""
        loaded = cls(read, facts)
        own = loaded.ids
        loaded.people = own.filter(_owners(own, facts) == own)
        loaded.load_members(loaded.people)
        if len(loaded.load_aliased()):
            loaded.people = own.filter(_owners(own, loaded.facts) == own)
        return loaded

    @classmethod
    def of_id(cls, id_: str, read: Callable[[pl.Series], pl.DataFrame]) -> "People":
        loaded = cls(read, read(given := pl.Series("id", [id_])))
        loaded.load(person := _owners(given, loaded.facts))
        loaded.load_members(person)
        loaded.load_aliased()
        loaded.people = _owners(given, loaded.facts)
        return loaded

    def load(self, ids: pl.Series) -> None:
        if len(missing := ids.filter(~ids.is_in(self.ids.implode())).unique()):
            self.ids = pl.concat([self.ids, missing])
            self.facts = pl.concat([self.facts, self._read(missing)])

    def replace(self, ids: pl.Series, facts: pl.DataFrame) -> None:
        self.facts = pl.concat([self.facts.filter(~_ID.is_in(ids.implode())), facts])
        self.ids = pl.concat([self.ids, ids]).unique()

    def load_members(self, people: pl.Series) -> None:
        """The people's own ids must be loaded."""
        if len(backlinks := self.facts.filter(KIND == BACKLINK)):
            self.load(backlinks.filter(_ID.is_in(people.implode()))["detail"])

    def load_aliased(
        self, change: Change | None = None, load: Callable[[pl.Series], None] | None = None
    ) -> pl.Series:
        """Load and return all ids of whoever has an alias here, before the change or after it."""
        found = self.ids.clear()
        while True:
            sides = [self.facts, *([change(self.facts)] if change else [])]
            aliases = pl.concat(side.filter(IS_ALIAS) for side in sides)
            if aliases.is_empty():
                return found
            ids = pl.concat([found, aliases["id"], aliases["detail"]]).unique()
            for side in sides:
                logins = _logins(side)
                people = _owners(ids, side).implode()
                members = logins.filter(pl.col("detail").is_in(people))["id"]
                ids = pl.concat([ids, people.explode(), members]).unique()
            # Whether these are theirs shows only once they are read.
            claimed = self.facts.filter(KIND == BACKLINK, _ID.is_in(ids.implode()))["detail"]
            if len(ids) == len(found) and claimed.is_in(self.ids.implode()).all():
                return found
            (load or self.load)(found := ids)
            self.load(claimed)

    def own_facts(self) -> pl.DataFrame:
        """With a column for the `person`."""
        named = self.facts.with_columns(person=_owners(self.facts["id"], self.facts))
        return named.filter(pl.col("person").is_in(self.people.implode()))

    def outcomes(self, rules: Rules, frozen: Collection[str]) -> Outcomes:
        return Outcomes(_numbered([self.facts], self.people, rules), rules, frozen)

    def with_expiry(self, state: ExperimentState, horizon: int) -> pl.DataFrame:
        """Their own facts, each with whether `lateness` has `expired` it."""
        rules, facts = state.active, self.own_facts()
        exposed = self.people.gather(self.outcomes(rules, state.frozen).person)
        lookback = state.target.longest_lookback
        is_in_a_run = pl.col("person").is_in(exposed.implode())
        expired = (KIND >= FIRST_STREAM) & (pl.col("time") < horizon - lookback) & ~is_in_a_run
        details = facts.filter(KIND == EXPOSURE)["detail"].unique().to_list()
        for name in state.frozen:
            run = rules.run(name)
            own = [one for one in details if (split_key(one)[0] or rules.name) == (run.of or name)]
            in_run = pl.col("time").is_between(run.start, run.end, closed="left")
            expired |= (KIND == EXPOSURE) & pl.col("detail").is_in(own) & in_run
        return facts.with_columns(expired=expired)


class OutcomeDiff:
    """The outcomes of the people that a change affects, before it and after it."""

    def __init__(self, store: FactStore, state: ExperimentState) -> None:
        self._store, self._rules, self._frozen = store, state.active, state.frozen

    def add(self, new: pl.DataFrame, *, linked: bool) -> tuple[Outcomes, Integers]:
        """Store new facts. Returns the outcomes, and each person's sign: −1 before, +1 after."""
        loaded = People(partial(_facts_or_summaries, self._store), new.clear())
        locked = touched = new["id"].unique()
        has_marks = linked or (new["kind"] == EXCLUDE).any()
        if has_marks and self._store.locks_rows:
            known = _facts_or_summaries(self._store, touched, (LINK, EXCLUDE))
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

    def apply(self, touched: pl.Series, change: Change) -> tuple[Outcomes, Integers]:
        """The same for any change to these ids' facts. The caller locks and stores them."""
        loaded = People(self._store.read, facts_of(touched.clear(), LINK))
        people = self._load(loaded, touched, change, locked=touched)
        facts = _numbered([loaded.facts, change(loaded.facts)], people, self._rules)
        self._store.replace_summaries(people, loaded.facts.clear())
        return Outcomes(facts, self._rules, self._frozen), np.repeat([-1, 1], len(people))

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
        aliased = loaded.load_aliased(change, partial(self._load_whole, loaded))
        return pl.concat([people, aliased]).unique() if len(aliased) else people

    def _load_whole(self, loaded: People, ids: pl.Series) -> None:
        """Lock these ids, and read their facts in place of any summary."""
        self._store.lock(ids)
        self._store.replace_summaries(ids, loaded.facts.clear())
        loaded.replace(ids, self._store.read(ids))

    def _summarizing(self, loaded: People, people: pl.Series, new: pl.DataFrame) -> Outcomes:
        """The outcomes, from summaries where those are exact. It brings them up to date."""
        while True:
            stored, stale = _usable(loaded.facts, new, people)
            if stale.is_empty():
                facts = _numbered([stored, pl.concat([stored, new])], people, self._rules)
                outcomes = Outcomes(facts, self._rules, self._frozen)
                person = facts["person"].to_numpy()
                is_large = len(facts) > LONGEST_READ and np.bincount(person).max() > LONGEST_READ
                if not is_large and _with_summary(facts).is_empty():
                    return outcomes
                facts = facts.with_columns(owner=people[person % len(people)])
                stale = _cuts_missing(facts, boundaries := outcomes.boundaries())
                if stale.is_empty():
                    after = facts.filter(person >= len(people))
                    self._store.replace_summaries(*_summarized(after, boundaries))
                    return outcomes
            self._store.replace_summaries(stale, new.clear())
            loaded.replace(stale, self._store.read(stale))
            loaded.load_members(people)


def _with_owners(ids: pl.Series, facts: pl.DataFrame) -> pl.DataFrame:
    """Each id's `owner`, and when it was `joined` to them. `facts` must hold these ids' links."""
    own = ids.to_frame("id")
    if (logins := _logins(facts)).is_empty():
        return own.select(owner="id", joined=pl.lit(EARLIEST, pl.Int64))
    found = own.join(logins, on="id", how="left", maintain_order="left")
    return found.select(
        owner=pl.coalesce("detail", "id"), joined=pl.col("time").fill_null(EARLIEST)
    )


def _owners(ids: pl.Series, facts: pl.DataFrame) -> pl.Series:
    return _with_owners(ids, facts)["owner"].alias("id")


def _logins(facts: pl.DataFrame) -> pl.DataFrame:
    """Each `id` that belongs to another, which is its `detail`, with the `time` of the join."""
    links = facts.filter(KIND == LINK)
    if links.is_empty():
        return links.select("id", "detail", "time")
    aliases, backlinks = links.clear(), facts.filter(KIND == BACKLINK)
    if (links["amount"] == ALIAS).any() or (backlinks["amount"] == ALIAS).any():
        aliases, links = links.filter(IS_ALIAS), links.filter(~IS_ALIAS)
        backlinks = backlinks.filter(~IS_ALIAS)
    links = links.filter(~_ID.is_in(backlinks["id"].implode()))
    if links["id"].n_unique() < len(links):
        links = links.sort("time", "detail").unique("id", keep="first")
    links = links.select("id", "detail", "time")
    return _through_aliases(links, aliases.select(links.columns)) if len(aliases) else links


def _through_aliases(links: pl.DataFrame, aliases: pl.DataFrame) -> pl.DataFrame:
    """The same where aliases join ids further. A person goes by the id that they lead to."""
    has_alias = _ID.is_in(pl.concat([aliases["id"], aliases["detail"]]).implode())
    neighbours = defaultdict(list)
    for one, other, time in pl.concat([aliases, links.filter(has_alias)]).rows():
        neighbours[one].append((time, other))
        neighbours[other].append((time, one))
    visitors, former = set(links.filter(has_alias)["id"]), set(aliases["id"])
    joined: dict[str, tuple[str, str, int]] = {}
    for person in sorted(neighbours, key=lambda one: (one in visitors, one in former, one)):
        reached = [(EARLIEST, person)]
        while reached:
            since, one = heapq.heappop(reached)
            if one not in joined:
                joined[one] = one, person, since
                for time, other in neighbours[one]:
                    heapq.heappush(reached, (max(since, time), other))
    merged = pl.DataFrame([*joined.values()], links.schema, orient="row")
    others = links.filter(~has_alias).join(merged, left_on="detail", right_on="id", how="left")
    others = others.select(
        "id",
        detail=pl.coalesce("detail_right", "detail"),
        time=pl.max_horizontal("time", "time_right"),
    )
    return pl.concat([merged.filter(pl.col("detail") != _ID), others])


def _affected(touched: pl.Series, before: pl.DataFrame, after: pl.DataFrame) -> pl.Series:
    """These ids, and the logins that they belong to before or after."""
    if (links := pl.concat([_logins(before), _logins(after)])).is_empty():
        return touched
    return pl.concat([touched, links.filter(_ID.is_in(touched.implode()))["detail"]]).unique()


def _numbered(sides: list[pl.DataFrame], people: pl.Series, rules: Rules) -> pl.DataFrame:
    """These people's facts that count, with their `person`. Each side has numbers of its own.

    If any has one, each also has the time at which its id was `joined` to the person.
    """
    owners = pl.concat([_with_owners(side["id"], side) for side in sides])
    numbers = people.to_frame("owner").with_row_index("person")
    person = owners.join(numbers, on="owner", how="left", maintain_order="left")["person"]
    offsets = np.arange(len(sides)).repeat([*map(len, sides)]) * len(people)
    facts = pl.concat(sides).with_columns(owners["joined"], person=person + pl.Series(offsets))
    facts = facts.drop_nulls("person")
    if len(_with_summary(facts)):  # It keeps that time on a second line of the detail.
        lines = pl.col("detail").str.split_exact("\n", 1).struct
        facts = facts.with_columns(
            detail=lines[0], joined=lines[1].cast(int).fill_null(pl.col("joined"))
        )
    if rules.has_keys:
        facts = _once_per_key(facts)
    return facts if (facts["joined"] > EARLIEST).any() else facts.drop("joined")


def _once_per_key(facts: pl.DataFrame) -> pl.DataFrame:
    """Of a person's events with one value of `once_per`, the earliest."""
    key = pl.col("detail").str.split_exact("\t", 1).struct[1]
    keyed = facts.filter(HAS_KEY).sort("time", "detail", "amount", "joined")
    first = keyed.filter(pl.struct("person", "kind", key).is_first_distinct())
    return pl.concat([facts.filter(~HAS_KEY), first])


def _without_known(new: pl.DataFrame, known: pl.DataFrame) -> pl.DataFrame:
    """A link or an `exclude` mark is stored again only if it is earlier."""
    is_mark, same = KIND.is_between(LINK, EXCLUDE), ["id", "kind", "detail", "amount"]
    marks = new.filter(is_mark).sort("time").unique(same, keep="first")
    # A login's summary has no backlinks, but each was stored together with its link.
    links = known.filter(KIND == LINK)
    known = pl.concat([known, facts_of(links["detail"], BACKLINK, 0, links["id"], links["amount"])])
    earliest = known.filter(is_mark).group_by(same).agg(known=pl.col("time").min())
    marks = marks.join(earliest, on=same, how="left")
    earlier = marks.filter((pl.col("time") < pl.col("known")).fill_null(True))
    return pl.concat([new.filter(~is_mark), earlier.drop("known")])


def _facts_or_summaries(
    store: FactStore, ids: pl.Series, kinds: tuple[int, int] = (0, 2**62)
) -> pl.DataFrame:
    """Of the ids that have no summary, only facts of these `kinds` are read."""
    if len(summaries := store.summaries(ids)):
        summaries = summaries.filter((KIND == _HEADER).any().over("id"))
        ids = ids.filter(~ids.is_in(summaries["id"].implode()))
    return pl.concat([summaries, store.read(ids, kinds)])


def _with_summary(facts: pl.DataFrame) -> pl.Series:
    """The ids whose facts here are a summary."""
    return facts["id"].filter(facts["kind"] == _HEADER)


def _cuts_missing(facts: pl.DataFrame, boundaries: pl.DataFrame) -> pl.Series:
    """The ids whose summary lacks a cut that their `person` needs."""
    cuts = facts.filter(KIND == _CUT).rename({"amount": "for_joins"})
    needed = cuts.select("id", "person").unique().join(boundaries, on="person")
    return needed.join(cuts, on=["id", "time", "for_joins"], how="anti")["id"].unique()


def _summarized(facts: pl.DataFrame, boundaries: pl.DataFrame) -> tuple[pl.Series, pl.DataFrame]:
    """The ids that have a summary or need one, and their new summaries.

    Each fact has its `person`, which is a number, and that person's id as its `owner`.
    """
    is_long = (KIND == _HEADER).any() | (pl.len() > LONGEST_READ)
    facts = facts.filter((is_long & ~IS_ALIAS.any()).over("person"))
    own = facts.filter(is_long.over("id") | (pl.col("owner") == _ID))
    ids = own["id"].unique()
    headers = facts_of(ids, _HEADER)
    # An id's earliest link says whose it is, and any backlink says that it is a login.
    links = own.filter(KIND == LINK).sort("time", "detail").unique("id", keep="first")
    backlinks = facts_of(own.filter(KIND == BACKLINK)["id"].unique(), BACKLINK)

    cuts = facts.select("owner", "person").unique().join(boundaries, on="person")
    cuts = cuts.select("for_joins", "time", id="owner", cut="time").unique().sort("time")
    # Another id's mark must not pass for the person's own, which would then not be stored.
    is_borrowed = (KIND == EXCLUDE) & (pl.col("owner") != _ID)
    detail = pl.when(is_borrowed).then(pl.lit("member")).otherwise("detail")
    activity = facts.filter(_IS_ACTIVITY)
    if "joined" in facts.columns:
        # A time between two cuts stands for all others there.
        own = cuts.filter(for_joins=1).select(owner="id", joined="time", last="time")
        activity = activity.sort("joined").join_asof(
            own, on="joined", by="owner", check_sortedness=False
        )
        joined = pl.col("last") + (pl.col("joined") > pl.col("last"))
        detail = (
            pl.when(joined > EARLIEST).then(pl.format("{}\n{}", detail, joined)).otherwise(detail)
        )
    # A short stream's events stay apart, so that its twins can be found.
    is_short = (KIND >= FIRST_STREAM) & (pl.col("n").sum().over("owner", "kind") <= LONGEST_READ)
    merged = (
        activity.with_columns(
            id="owner", detail=detail, apart=pl.when(is_short).then(pl.row_index())
        )
        .sort("time")
        .join_asof(cuts, on="time", by="id", check_sortedness=False)
        .group_by("id", "kind", "detail", "apart", pl.col("cut").fill_null(EARLIEST))
        .agg(pl.col("time").min(), pl.col("amount").cast(pl.Int128).sum(), pl.col("n").sum())
        .with_columns(pl.col("amount").cast(pl.Int64, strict=False))
    )
    cuts = facts_of(cuts["id"], _CUT, cuts["time"], amount=cuts["for_joins"])
    parts = headers, links, backlinks, cuts, merged
    summaries = pl.concat(part.select(headers.columns) for part in parts)
    # A person whose amounts overflow is left without one.
    return ids, summaries.filter(pl.col("amount").is_not_null().all().over("id"))


def _usable(
    stored: pl.DataFrame, new: pl.DataFrame, people: pl.Series
) -> tuple[pl.DataFrame, pl.Series]:
    """The stored facts with none counted twice, and the ids whose summary won't do."""
    if (summaries := _with_summary(stored)).is_empty():
        return stored, summaries
    ids = stored["id"].unique()
    before, after = _owners(ids, stored), _owners(ids, pl.concat([stored, new]))
    moves, is_member = before != after, before != ids
    is_covered = is_member & before.is_in(summaries.implode())
    # A summary can't give up one of its ids, and a member's holds none of its activity.
    lacks_activity = is_member & ~is_covered & before.is_in(people.implode())
    # Nor can it change the time at which one of them was joined.
    relinked = new.filter(KIND == LINK).join(_logins(stored), on=["id", "detail"])["detail"]
    needed = pl.concat([before.filter(moves), ids.filter(lacks_activity), relinked])
    stale = summaries.filter(summaries.is_in(needed.implode()))
    # Mute the activity that a person's summary has counted already.
    is_counted = _ID.is_in(ids.filter(is_covered).implode()) & _IS_ACTIVITY
    return stored.with_columns(kind=pl.when(is_counted).then(_COVERED).otherwise(KIND)), stale
