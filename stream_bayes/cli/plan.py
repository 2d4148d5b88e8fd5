"""`plan`: how large and how long an experiment should be."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from stream_bayes.buckets import DAY
from stream_bayes.cli.flags import given
from stream_bayes.cli.logs import say
from stream_bayes.cli.output import counted, print_json, print_line
from stream_bayes.cli.stores import open_config
from stream_bayes.engine.reporter import Reporter
from stream_bayes.errors import ConfigError
from stream_bayes.models.experiment.arms import GoalCounts
from stream_bayes.models.experiment.report import one_experiment
from stream_bayes.models.experiment.runtime import ExperimentRuntime
from stream_bayes.models.experiment.settings import parse_share, parse_splits
from stream_bayes.settings import MICROSECONDS, format_duration, parse_duration, setting_named
from stream_bayes.stats.experiment import evidence

_MOST_VARIANTS, _MOST_USERS, _FEWEST_CONVERSIONS = 1_000, 10**12, 10
_DAY = DAY * MICROSECONDS


class Baseline(msgspec.Struct, frozen=True, kw_only=True):
    """What is known of a test before it runs."""

    level: float
    """The control's rate, mean or ratio."""
    sd: float | None = None
    """One user's standard deviation. A rate's follows from its level."""
    variance_left: float = 1
    shares: Sequence[float] = (0.5, 0.5)
    """Of the users, with the control's first."""
    users_a_day: float | None = None
    wait_days: float = 0
    min_days: float = 0


class SampleSize(msgspec.Struct, kw_only=True):
    planned_users: int
    days: int | None
    """Until the last of those users is mature."""
    lift: float
    power: float = evidence.POWER
    baseline: Baseline


def size_for(baseline: Baseline, lift: float) -> SampleSize:
    """The size at which each variant has 80% power for that relative lift.

    >>> size = size_for(Baseline(level=0.05, users_a_day=5_000, wait_days=7), lift=0.1)
    >>> size.planned_users, size.days
    (71257, 22)
    """
    control, variant = baseline.shares[0], min(baseline.shares[1:])
    difference = abs(baseline.level) * lift
    if not difference:
        raise ConfigError("lift: no test can find a difference of 0.")
    if baseline.sd is not None:
        variance = baseline.sd**2 * (1 / control + 1 / variant)
    elif 0 <= (lifted := baseline.level + difference) <= 1:
        rates, shares = np.array([baseline.level, lifted]), np.array([control, variant])
        pooled = np.average(rates, weights=shares)
        # The verdict takes the larger of the pooled and the unpooled variance.
        variance = max((p * (1 - p) / shares).sum() for p in (pooled, rates))
    else:
        raise ConfigError(f"lift: it would take a rate of {baseline.level:.4g} to {lifted:.4g}.")
    variance *= baseline.variance_left
    if variance > _MOST_USERS * difference**2 / 25:
        raise ConfigError("lift: it is too small for any test to find.")
    users = max(evidence.users_needed(difference, variance, len(baseline.shares) - 1), 2)
    days = None
    if baseline.users_a_day:
        days = math.ceil(max(users / baseline.users_a_day + baseline.wait_days, baseline.min_days))
    return SampleSize(planned_users=users, days=days, lift=lift, baseline=baseline)


def plan(
    config: Path | None,
    model: str | None,
    lift: str | None,
    experiment: str | None,
    store: str | None,
    json: bool,
    **flags: Any,
) -> None:
    known = _known(**flags)
    with setting_named("lift"):
        wanted = None if lift is None else parse_share(lift)
    sizes = {}
    if config and model:
        for name, (baseline, expected) in _measured(config, model, experiment, store).items():
            baseline = msgspec.structs.replace(baseline, **known)
            sizes[name] = size_for(baseline, expected if wanted is None else wanted)
    elif config or experiment or store or "level" not in known or wanted is None:
        raise ConfigError(
            "give --rate and --lift, as in --rate 5% --lift 10%, or CONFIG and MODEL."
        )
    else:
        sizes[""] = size_for(Baseline(**known), wanted)
    if json:
        # The only one is also at the top, so that both forms are read alike.
        printed = msgspec.to_builtins(*sizes.values()) if len(sizes) == 1 else {}
        if config:
            printed["experiments"] = sizes
        print_json(printed)
    else:
        _print(sizes)


def _known(
    rate: str | None,
    variants: int | None,
    split: str | None,
    users_a_day: float | None,
    within: str | None,
) -> dict[str, Any]:
    """The fields of a baseline that the flags give."""
    with setting_named("rate"):
        level = None if rate is None else parse_share(rate)
        if level is not None and not 0 < level < 1:
            raise ConfigError("it must be above 0% and under 100%.")
    with setting_named("split"):
        shares = [*parse_splits(split)[None].values()] if split else None
    if variants is not None and not 2 <= variants <= _MOST_VARIANTS:
        raise ConfigError(f"variants: give 2 to {_MOST_VARIANTS:,}, counting the control.")
    if variants and not shares:
        shares = [1 / variants] * variants
    if variants and shares and len(shares) != variants:
        raise ConfigError(f"variants: the split has {len(shares)}, counting the control.")
    if users_a_day is not None and not 1e-6 < users_a_day < math.inf:
        raise ConfigError("users_a_day: give a number above 0.")
    with setting_named("within"):
        wait = None if within is None else parse_duration(within) / _DAY
    known = given(level=level, shares=shares, users_a_day=users_a_day, wait_days=wait)
    return known if level is None else known | {"sd": None, "variance_left": 1}


def _measured(
    config: Path, model: str, experiment: str | None, store: str | None
) -> dict[str, tuple[Baseline, float]]:
    """By experiment, its baseline and the lift that it expects."""
    found = {}
    with open_config(config, store) as (loaded, database):
        reporter = Reporter(loaded, database)
        runtime = reporter.runtime(model, ExperimentRuntime, "give --rate and --lift alone")
        if experiment is not None:  # It names any that is spelt alike.
            one_experiment({model: reporter.model_report(model)}, experiment)
        with runtime.snapshot() as snapshot:
            runs = runtime.arms(snapshot).runs
            for run in runs.values() if experiment is None else [runs[experiment]]:
                goal = run.arms.settings[run.primary]
                lift = goal.expected_lift * (1 if goal.better == "higher" else -1)
                if run.primary in run.goals and (baseline := _baseline(run.goals[run.primary])):
                    found[run.name] = baseline, lift
                else:
                    say(f"{run.name}: its control has too few mature conversions to go by.")
    if not found:
        raise ConfigError(
            f"{model}: there is nothing to plan from yet. Give --rate and --lift alone."
        )
    return found


def _baseline(goal: GoalCounts) -> Baseline | None:
    """From the mature users. None while the control has too few to go by."""
    run, comparison = goal.run, goal.comparison(())
    arms = goal.measure.moments(goal.sums(comparison.groups[: comparison.compared], mature=True))
    whole = arms.merged()
    level, variance = (float(column[0]) for column in whole.level(goal.rule.measure))
    is_enough = whole.successes[0] >= _FEWEST_CONVERSIONS and level and variance > 0
    if not (comparison.is_judged(1) and is_enough):
        return None
    left = goal.measure.contrast(arms.at([0]), arms).variance_left[1:]
    planned, arrivals = run.phases[-1].planned or {}, goal.exposures(run.compared)
    shares = [planned[variant] for variant in run.compared if variant in planned]
    return Baseline(
        level=level,
        sd=None if goal.measure.is_share and not goal.rule.cluster else math.sqrt(variance),
        variance_left=max(left[left > 0].tolist(), default=1),
        shares=shares or [1 / len(run.compared)] * len(run.compared),
        users_a_day=arrivals.per_day(int(arrivals.times.max(initial=0))),
        wait_days=goal.wait / _DAY,
        min_days=parse_duration(run.plan.min_duration) / _DAY if run.plan.min_duration else 0,
    )


def _print(sizes: dict[str, SampleSize]) -> None:
    for name, size in sizes.items():
        known = size.baseline
        ends = (known.level, known.level + abs(known.level) * size.lift)
        before, after = (f"{100 * x:.4g}%" if known.sd is None else f"{x:,.5g}" for x in ends)
        split = "/".join(f"{100 * share:.3g}" for share in known.shares)
        title = f"planned_users = {size.planned_users}"
        print_line(f"{name}: {title}" if name else title, "bold")
        print_line(
            f"That is for all variants together, split {split}. It gives {size.power:.0%} power to "
            f"find a lift of {100 * size.lift:+.4g}%, from {before} to {after}."
        )
        print_line(_duration(size))
        if len(sizes) > 1:
            print_line("")
    print_line("That power is for acting on the first verdict. One look at the end has 75%.")
    print_line("Set it before the test starts, and not by how the result looks.")


def _duration(size: SampleSize) -> str:
    known = size.baseline
    if size.days is None:
        return "For the days that it takes, give --users-a-day."
    users = known.users_a_day or 0
    pace = f"{users:,.0f}" if users >= 10 else f"{users:.2g}"
    text = f"At {pace} users a day it takes {counted(size.days, 'day')}"
    if known.wait_days:
        text += f", with {format_duration(known.wait_days * DAY)} for the last user to mature"
    return f"{text}."
