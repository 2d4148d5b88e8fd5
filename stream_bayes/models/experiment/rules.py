"""The settings that turn facts into counts. They are stored, and a change means a recount."""

import json
from collections.abc import Mapping
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import msgspec
from msgspec.structs import replace

from stream_bayes.errors import ConfigError
from stream_bayes.models.settings import meaning_of
from stream_bayes.settings import EARLIEST, LATEST, Names, listed

if TYPE_CHECKING:
    from stream_bayes.events.conditions import Condition

MILLIONTHS = 1_000_000
EDITION = 1
ARM_FIELDS = ("experiment", "goal", "variant")
"""Every row's group has these, and then the `by` fields."""

Weights = dict[str, float]


class Selection(NamedTuple):
    """The events of one stream."""

    conditions: list["Condition"]
    source: str | None = None
    amount: Names | None = None
    """The fields to add up, of which the first that is present counts."""
    once_per: str | None = None
    is_binned: bool = False
    """Whether each fact names its amount's bin, so that a summary keeps them apart."""

    @property
    def definition(self) -> str:
        """Equal for two that mean the same. It is stored."""
        amounts = listed(self.amount)
        amount = amounts[0] if len(amounts) == 1 else amounts or None
        rest = [*listed(self.once_per), *([True] if self.is_binned else [])]
        return json.dumps([meaning_of(self.conditions), self.source, amount, *rest])


class GoalRule(msgspec.Struct, frozen=True, kw_only=True):
    """Times are in microseconds, and `cap` is in millionths."""

    measure: str
    """`rate`, `count`, `sum`, `ratio` or `quantile`."""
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
    cap_share: float | None = None
    """In place of `cap`: the percentile, as a share."""
    quantile: float | None = None
    cluster: str | None = None
    """The definition of the stream whose facts name each person's cluster."""
    kinds: dict[str, int] = {}
    """By definition, the kind that the stream's facts have in this store."""
    since: int = EARLIEST
    """Users exposed earlier don't count, since their events could no longer be read."""

    @property
    def definitions(self) -> list[str]:
        streams = (*self.steps, self.per, self.adjust_by, self.cluster)
        return list(dict.fromkeys(filter(None, streams)))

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
    def has_keys(self) -> bool:
        return any(goal.once_per or goal.cluster for goal in self.goals.values())

    @property
    def cluster_kind(self) -> int | None:
        return next((one.kinds[one.cluster] for one in self.goals.values() if one.cluster), None)

    @property
    def longest_window(self) -> int:
        return max((goal.within or 0 for goal in self.goals.values()), default=0)

    @property
    def longest_lookback(self) -> int:
        return max((goal.adjust or 0 for goal in self.goals.values()), default=0)


def without_overlaps(runs: Mapping[str, Run]) -> dict[str, Run]:
    """A run with no `end` stops where the next run of its experiment starts."""
    ended = dict(runs)
    ordered = sorted(
        runs, key=lambda name: (runs[name].of, runs[name].start, name != runs[name].of)
    )
    for name, following in pairwise(ordered):
        run, later = runs[name], runs[following]
        if run.of == later.of:
            if later.start == run.start or later.start < run.end < LATEST:
                raise ConfigError(
                    f'plans.{following}.start: it overlaps "{name}". Give it a start after that '
                    "run's end."
                )
            ended[name] = replace(run, end=min(run.end, later.start))
    return ended
