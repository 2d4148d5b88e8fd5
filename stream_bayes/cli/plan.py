"""`plan`: how large and how long an experiment should be."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from stream_bayes.buckets import DAY
from stream_bayes.cli.flags import given
from stream_bayes.cli.logs import say
from stream_bayes.cli.output import counted, print_json, print_line
from stream_bayes.cli.stores import open_config
from stream_bayes.engine.reporter import Reporter
from stream_bayes.errors import ConfigError
from stream_bayes.models.experiment.duration import (
    Baseline,
    SampleSize,
    measured_baseline,
    size_for,
)
from stream_bayes.models.experiment.report import ExperimentReport, one_experiment
from stream_bayes.models.experiment.settings import parse_share, parse_splits
from stream_bayes.settings import MICROSECONDS, format_duration, parse_duration, setting_named

_MOST_VARIANTS = 1_000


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
        wait = None if within is None else parse_duration(within) / MICROSECONDS / DAY
    known = given(level=level, shares=shares, users_a_day=users_a_day, wait_days=wait)
    return known if level is None else known | {"sd": None, "variance_left": 1}


def _measured(
    config: Path, model: str, experiment: str | None, store: str | None
) -> dict[str, tuple[Baseline, float]]:
    """By experiment, its baseline and the lift that it expects."""
    found = {}
    with open_config(config, store) as (loaded, database):
        reporter = Reporter(loaded, database)
        report = reporter.model_report(model)
        if experiment is not None:
            report = one_experiment({model: report}, experiment)[model]
        if not isinstance(report, ExperimentReport):
            raise ConfigError(f'"{model}" is no experiment. Give --rate and --lift alone.')
        for status in report.experiments:
            goal = report.settings["goals"][status.primary]
            lift = goal["expected_lift"] * (1 if goal["better"] == "higher" else -1)
            if baseline := measured_baseline(report, status, partial(reporter.history, model)):
                found[status.experiment] = baseline, lift
            else:
                say(f"{status.experiment}: its control has too few mature conversions to go by.")
    if not found:
        raise ConfigError(
            f"{model}: there is nothing to plan from yet. Give --rate and --lift alone."
        )
    return found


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
