"""The settings that turn facts into counts. They are stored, and a change means a recount."""

import json
from typing import Literal

import msgspec

from stream_bayes.settings import EARLIEST, LATEST

MILLIONTHS = 1_000_000
EDITION = 1
ARM_FIELDS = ("experiment", "goal", "variant")
"""Every row's group has these, and then the `by` fields."""

MeasureName = Literal["rate", "count", "sum", "ratio"]
Weights = dict[str, float]


class GoalRule(msgspec.Struct, frozen=True, kw_only=True):
    """Times are in microseconds, and `cap` is in millionths."""

    measure: MeasureName
    steps: tuple[str, ...]
    """The definitions of its streams. Only a funnel has several."""
    sums: bool = False
    """Whether y adds the events' amounts, and doesn't count them."""
    once_per: bool = False
    per: str | None = None
    adjust_by: str | None = None
    after: int = 0
    within: int | None = None
    adjust: int | None = None
    cap: int | None = None
    kinds: dict[str, int] = {}
    """By definition, the kind that the stream's facts have in this store."""
    since: int = EARLIEST
    """Users exposed earlier don't count, since their events could no longer be read."""

    @property
    def definitions(self) -> list[str]:
        return list(dict.fromkeys(filter(None, (*self.steps, self.per, self.adjust_by))))

    @property
    def is_adjusted(self) -> bool:
        return bool(self.adjust or self.adjust_by)

    def overlapping(self, step: int) -> list[int]:
        """The earlier steps whose conditions include this one's, or are included in them."""
        *earlier, own = (set(json.loads(one)[0]) for one in self.steps[: step + 1])
        return [place for place, other in enumerate(earlier) if other <= own or own <= other]


class Run(msgspec.Struct, frozen=True, kw_only=True):
    """One run of an experiment: the exposures from `start` up to `end`."""

    of: str = ""
    """The experiment, as the events name it."""
    start: int = EARLIEST
    end: int = LATEST
    phases: tuple[tuple[int, Weights], ...] = ()
    """Each one's start and split. The first also takes whoever came before it."""


class Rules(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    """The model's, which stands for the experiment where the events name none."""
    timed: bool
    """Without times, an exposure's time is its place in the stream, which only history uses."""
    keeps_first: bool
    goals: dict[str, GoalRule]
    runs: dict[str, Run] = {}
    default: Run = Run()
    """For an experiment that has no plan."""
    edition: int = 0
    """Raising EDITION has every stored experiment backfilled and recounted."""

    def run(self, name: str) -> Run:
        return self.runs.get(name, self.default)

    def runs_of(self, experiment: str) -> dict[str, Run]:
        planned = {name: run for name, run in self.runs.items() if run.of == experiment}
        return planned or {experiment: self.default}

    @property
    def is_adjusted(self) -> bool:
        return any(goal.is_adjusted for goal in self.goals.values())

    @property
    def has_keys(self) -> bool:
        return any(goal.once_per for goal in self.goals.values())

    @property
    def longest_window(self) -> int:
        return max((goal.within or 0 for goal in self.goals.values()), default=0)

    @property
    def longest_lookback(self) -> int:
        return max((goal.adjust or 0 for goal in self.goals.values()), default=0)
