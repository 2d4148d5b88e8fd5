"""Each experiment's plan: its control, when it runs, and how users are meant to be split."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Annotated, Any

import msgspec
from msgspec.structs import replace

from stream_bayes.errors import ConfigError
from stream_bayes.models.experiment.rules import Run, Weights
from stream_bayes.models.settings import as_in_events, duration
from stream_bayes.settings import (
    EARLIEST,
    LATEST,
    Settings,
    from_table,
    parse_duration,
    setting_named,
)

ParseTime = Callable[[Any], int]


@dataclass(frozen=True, kw_only=True)
class Phase(Settings):
    start: Any
    """When this split began."""
    split: str | dict[str, Any]
    """Its weights, such as `A=90,B=10`."""

    def _check(self) -> None:
        with setting_named("split"):
            _shares(self.split)


@dataclass(frozen=True, kw_only=True)
class PlanOptions(Settings):
    """What a plan takes, and an experiment too, for all of its plans."""

    control: str | bool | int | None = None
    """The variant that the others are judged by."""
    start: Any = None
    """Exposures before this time don't count."""
    end: Any = None
    """Nor do those from this time on."""
    split: str | dict[str, Any] | None = None
    """The planned weights, `A=90,B=10`, or a table of those by experiment."""
    phases: list[dict[str, Any]] = field(default_factory=list)
    """A declared ramp: each phase's `start` and `split`."""
    primary: str | None = None
    """The goal that decides. By default, the first."""
    planned_users: Annotated[int, msgspec.Meta(ge=2, le=10**12)] | None = None
    """The test's size over all variants, fixed before its start. See `plan`."""
    min_duration: str | None = None
    """How long it must run before a decision, other than to stop."""

    def _check(self) -> None:
        super()._check()
        with setting_named("split"):
            parse_splits(self.split)
        _phases(self)
        duration(self.min_duration, "min_duration")


@dataclass(frozen=True, kw_only=True)
class Plan(PlanOptions):
    of: str | int | None = None
    """For a second run: the experiment, as the events name it."""

    @property
    def control_name(self) -> str | None:
        """Spelled as the events' values are."""
        return None if self.control is None else as_in_events(self.control)


def run_of(plan: PlanOptions, of: str, parse_time: ParseTime) -> Run:
    with setting_named("start"):
        start = EARLIEST if plan.start is None else parse_time(plan.start)
    with setting_named("end"):
        end = LATEST if plan.end is None else parse_time(plan.end)
        if end <= start:
            raise ConfigError("it must be after `start`.")
    if plan.min_duration and start + parse_duration(plan.min_duration) > end:
        raise ConfigError("min_duration: it is longer than the time from `start` to `end`.")
    with setting_named("phases"):
        phases = tuple((parse_time(one.start), _shares(one.split)) for one in _phases(plan))
        starts = [phase_start for phase_start, _ in phases]
        if starts != sorted(set(starts)):
            raise ConfigError("list them in order of time, each with a start of its own.")
        if not all(start < one < end for one in starts[1:]) or any(one >= end for one in starts):
            raise ConfigError("each must lie between `start` and `end`.")
    return Run(of=of, start=start, end=end, phases=phases)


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


def _phases(plan: PlanOptions) -> list[Phase]:
    with setting_named("phases", joint="."):
        return [from_table(Phase, table) for table in plan.phases]


def parse_splits(split: str | Mapping[str, Any] | None) -> dict[str | None, Weights]:
    """Shares by experiment. Under None are those for every experiment."""
    if not split:
        return {}
    if isinstance(split, str) or not any(isinstance(one, str | dict) for one in split.values()):
        return {None: _shares(split)}
    return {as_in_events(experiment): _shares(weights) for experiment, weights in split.items()}


def _shares(split: str | Mapping[str, Any]) -> Weights:
    try:
        if isinstance(split, str):
            pairs = [part.rsplit("=", 1) for part in split.split(",")]
            given = [(name, weight.strip().removesuffix("%")) for name, weight in pairs]
        else:
            given = list(split.items())
        weights = {as_in_events(name): float(weight) for name, weight in given}
    except (ValueError, TypeError, AttributeError):
        raise ConfigError(f'"{split}" is not a split. Write it as A=50,B=50.') from None
    usable = all(weight > 0 for weight in weights.values()) and sum(weights.values()) < math.inf
    if len(weights) < max(len(given), 2) or not usable:
        raise ConfigError(
            f'"{split}" needs two or more variants, each once, with a weight above 0.'
        )
    return {name: weight / math.fsum(weights.values()) for name, weight in weights.items()}
