"""Changing a running experiment: which streams are kept, and which rules the counts follow.

A new stream is backfilled by a reader with checkpoints of its own, while the rest go on. Then, as
after any change of rules, a new generation of counts is built from the facts, beside the old.
"""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import msgspec
import polars as pl
from msgspec.structs import replace

from stream_bayes.errors import ConfigError
from stream_bayes.models.experiment.facts import EXPOSURE, FIRST_STREAM, facts_of
from stream_bayes.models.experiment.rules import GoalRule, Rules
from stream_bayes.models.experiment.settings import Goal
from stream_bayes.settings import EARLIEST, LATEST

MAIN_READER = 0
"""Stands for the model's own checkpoints."""


class GoalEvents(msgspec.Struct, kw_only=True):
    kind: int
    definition: str
    reader: int = MAIN_READER
    backfilled: bool = True
    since: int = EARLIEST
    """Its facts are complete from this time on."""
    lookback: int = LATEST
    """How long before an exposure its facts are sure to be kept. Only `lateness` limits that."""
    format_1: GoalRule | None = None
    """The only goal that it can serve, if format 1 dropped what that goal didn't need."""
    removed_at: int | None = None
    edition: int = 0
    """Of the rules that its facts were made by. An older stream is backfilled anew."""
    is_partly_old: bool = False
    """Whether that failed, since the events were gone."""

    def can_serve(self, goal: GoalRule) -> bool:
        if self.format_1:
            return goal == self.format_1
        return (goal.adjust or 0) <= self.lookback


class ExperimentState(msgspec.Struct, kw_only=True):
    """Stored with the model, and changed only under its lock."""

    configured: Rules = msgspec.field(name="settings")
    """As the worker that started last has them."""
    target: Rules = msgspec.field(name="wanted")
    """The same, with the kinds of their streams."""
    active: Rules = msgspec.field(name="served")
    generation: int = 0
    streams: list[GoalEvents] = []
    last_kind: int = FIRST_STREAM - 1
    building: Rules | None = None
    cursor: str = ""
    """The last id that the generation being built has counted."""
    frozen: list[str] = []
    """The runs whose facts have expired. Their counts are copied from generation to generation."""
    erasures: int = 0
    """Raising it fails the batches in flight, which may not know of an erased id."""
    format_1_times: tuple[int, int] | None = None
    """The first exposure and the last event of format 1, which kept no repeated exposure."""
    upgraded_at: int = EARLIEST
    """How far it had read when it was first opened under this edition of the rules."""

    @classmethod
    def first(cls, settings: Rules) -> "ExperimentState":
        state = cls(configured=settings, target=settings, active=settings)
        state.target = state.active = state._with_kinds(settings, lambda: MAIN_READER)
        return state

    @classmethod
    def of_format_1(cls, name: str, fingerprint: dict[str, Any]) -> "ExperimentState":
        """What it counted by. That is taken out of its fingerprint, since it may now change."""
        goals, meanings = {}, {}
        for setting in [key for key in fingerprint if f"{key}.within" in fingerprint]:
            when, within = fingerprint.pop(setting), fingerprint.pop(f"{setting}.within")
            goal = setting.removeprefix("goals.")
            goals[goal] = Goal(when=when, within=within).rule
            own = "goal" if goal == " and ".join(when) else setting
            meanings[own] = {own: when}
        fingerprint["goals"] = meanings
        keeps_first = fingerprint.pop("crossover", None) == ["first"]
        rules = Rules(name=name, timed=fingerprint["time"], keeps_first=keeps_first, goals=goals)
        state = cls.first(replace(rules, goals={}))
        for rule in goals.values():
            state.last_kind += 1
            state.streams.append(
                GoalEvents(kind=state.last_kind, definition=rule.steps[0], format_1=rule)
            )
        state.change(rules, lambda: MAIN_READER)
        return state

    @classmethod
    def decode(cls, text: str) -> "ExperimentState":
        return msgspec.json.decode(text, type=cls)

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()

    def next_rules(self) -> Rules:
        """The rules to count by now. A goal waits for its backfill."""
        goals, streams = {}, {stream.kind: stream for stream in self.streams}
        for name, goal in self.target.goals.items():
            own = [streams[kind] for kind in goal.kinds.values()]
            if all(stream.backfilled for stream in own):
                since = max(stream.since for stream in own)
                if since > EARLIEST:
                    since += goal.adjust or 0
                goals[name] = replace(goal, since=since)
            elif name in self.active.goals:
                goals[name] = self.active.goals[name]
        return replace(self.target, goals=goals)

    def needs_recount(self) -> bool:
        return self.next_rules() != self.active

    def serves(self, settings: Rules) -> bool:
        """Whether the counts follow these settings. A removed goal needs no recount."""
        goals = ((name, goal) for name, goal in self.active.goals.items() if name in settings.goals)
        kept = {name: replace(goal, kinds={}, since=EARLIEST) for name, goal in goals}
        return replace(self.active, goals=kept) == settings

    def in_use(self) -> list[GoalEvents]:
        goals = [*self.target.goals.values(), *self.active.goals.values()]
        kinds = {kind for goal in goals for kind in goal.kinds.values()}
        return [stream for stream in self.streams if stream.kind in kinds]

    def backfilling(self) -> list[GoalEvents]:
        return [stream for stream in self.in_use() if not stream.backfilled]

    def is_backfill(self, reader: int) -> bool:
        return any(stream.reader == reader for stream in self.backfilling())

    def swap(self, rules: Rules) -> None:
        """Serve the generation that has been built under these rules."""
        self.active, self.generation = rules, self.generation + 1
        self.building, self.cursor = None, ""

    def freeze(self, runs: set[str], horizon: int) -> None:
        """Those of the runs whose last window closed before the horizon."""
        for run in sorted(runs.difference(self.frozen)):
            if self.active.run(run).end + self.active.longest_window < horizon:
                self.frozen.append(run)

    def change(self, settings: Rules, new_reader: Callable[[], int]) -> None:
        """Take up a worker's settings. Raises ConfigError if they need facts that are gone."""
        if self.format_1_times and (setting := next(self._beyond_format_1(settings), None)):
            raise ConfigError(
                f"{setting}: this change needs events that store format 1 did not keep. Change it "
                "back, add a goal under a new name, or count afresh with `stream-bayes reset`."
            )
        for name in self.frozen:
            if settings.run(name) != self.active.run(name):
                raise ConfigError(
                    f"plans.{name}: its facts have expired under `lateness`, so its start, end "
                    "and phases can't change. Change them back."
                )
        self.configured, self.target = settings, self._with_kinds(settings, new_reader)
        kept = {name: goal for name, goal in self.active.goals.items() if name in settings.goals}
        self.active = replace(self.active, goals=kept)
        for stream in self.in_use():
            if stream.removed_at is not None:
                stream.removed_at, stream.backfilled = None, False
        if self.building != self.next_rules():
            self.building = None

    def keep_what_is_gone(self) -> None:
        """An older stream stays if it holds more than the backfill that was to replace it."""
        for new, old in product(self.in_use(), repeat=2):
            is_replacement = new.definition == old.definition and new.edition > old.edition
            if is_replacement and new.backfilled and new.since > old.since:
                old.edition, old.is_partly_old = new.edition, True
        self.target = self._with_kinds(self.configured, lambda: MAIN_READER)

    def limit_lookback(self) -> None:
        """With `lateness`, goal events expire unless `adjust` needs them."""
        for stream in self.streams:
            stream.lookback = min(stream.lookback, self.target.longest_lookback)

    def _with_kinds(self, rules: Rules, new_reader: Callable[[], int]) -> Rules:
        def kind_of(definition: str, goal: GoalRule) -> int:
            for stream in self.streams:
                is_same = (stream.definition, stream.edition) == (definition, rules.edition)
                if is_same and stream.can_serve(goal):
                    return stream.kind
            self.last_kind, reader = self.last_kind + 1, new_reader()
            stream = GoalEvents(kind=self.last_kind, definition=definition, reader=reader)
            stream.backfilled, stream.edition = reader == MAIN_READER, rules.edition
            self.streams.append(stream)
            return self.last_kind

        goals = {
            name: replace(goal, kinds={one: kind_of(one, goal) for one in goal.definitions})
            for name, goal in rules.goals.items()
        }
        return replace(rules, goals=goals)

    def _beyond_format_1(self, settings: Rules) -> Iterator[str]:
        assert self.format_1_times
        first, last = self.format_1_times
        has_open_goal = False
        old = {stream.kind: stream for stream in self.streams if stream.format_1}
        for name, goal in settings.goals.items():
            was = self.target.goals.get(name)
            for stream in filter(None, map(old.get, was.kinds.values() if was else ())):
                for key in ("within", "after", "adjust", "measure"):
                    if getattr(goal, key) != getattr(stream.format_1, key):
                        yield f"goals.{name}.{'count' if key == 'measure' else key}"
            has_open_goal |= not goal.within and any(one.can_serve(goal) for one in old.values())
        for run in (settings.default, *settings.runs.values()):
            if first < run.start <= last:
                yield "start"
            if run.end <= last and has_open_goal:
                yield "end"


def format_1_facts(page: pl.DataFrame, kinds: dict[str, int], now: int | None) -> pl.DataFrame:
    """Format 1 kept a line for each exposure, `e`, and each conversion, `g`, that it needed.

    `kinds` are by the goal's key. `now` is for conversions that have no time.
    """
    exposures = page.filter(pl.col("fact").str.starts_with("e\t"))
    details = exposures["fact"].str.slice(2)
    facts = [facts_of(exposures["key"], EXPOSURE, exposures["time"], details)]
    for key, kind in kinds.items():
        own = page.filter(fact=f"g\t{key}")
        facts.append(facts_of(own["key"], kind, own["time"] if now is None else now))
    return pl.concat(facts)
