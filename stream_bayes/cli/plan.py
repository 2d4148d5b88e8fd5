"""The command that says how large and how long an experiment should be."""

import math
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from stream_bayes.cli.options import StoreFlag, given
from stream_bayes.cli.terminal import print_json, results, say
from stream_bayes.errors import ConfigError

if TYPE_CHECKING:
    from stream_bayes.models.experiment.sizing import Baseline, SampleSize

_MOST_VARIANTS = 1_000


def plan(
    config: Path | None = None,
    model: str | None = None,
    /,
    *,
    rate: str | None = None,
    lift: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    variants: int | None = None,
    split: str | None = None,
    users_a_day: float | None = None,
    within: str | None = None,
    experiment: str | None = None,
    store: StoreFlag = None,
    json: bool = False,
) -> None:
    """Say how many users and days a test needs: `planned_users`, for 80% power.

    Give --rate and --lift, or a config and a model to go by its counts so far.

    Args:
        config: The TOML config.
        model: The name of one of the config's experiments.
        rate: The control's rate, such as 5%.
        lift: The relative change to find, such as 10% or -10%. By default, `expected_lift`.
        variants: How many, the control included. By default, 2.
        split: Uneven weights, with the control's first: old=90,new=10.
        users_a_day: New users a day, over all variants.
        within: The goal's window, such as 7d, which the last user must wait out.
        experiment: Only this one of the model's experiments.
        json: Print it as JSON.
    """
    import msgspec

    from stream_bayes.models.experiment.settings import parse_share
    from stream_bayes.models.experiment.sizing import Baseline, size_for
    from stream_bayes.settings import setting_named

    known = _known(rate, variants, split, users_a_day, within)
    with setting_named("lift"):
        wanted = None if lift is None else parse_share(lift)
    if config and model:
        sizes = {
            name: size_for(
                msgspec.structs.replace(baseline, **known), expected if wanted is None else wanted
            )
            for name, (baseline, expected) in _measured(config, model, experiment, store).items()
        }
    elif config or experiment or store or rate is None or wanted is None:
        raise ConfigError(
            "give --rate and --lift, as in --rate 5% --lift 10%, or CONFIG and MODEL."
        )
    else:
        sizes = {"": size_for(Baseline(**known), wanted)}
    if json:
        # The only one is also at the top, so that both forms are read alike.
        only = msgspec.to_builtins(*sizes.values()) if len(sizes) == 1 else {}
        printed = only | ({"experiments": sizes} if config else {})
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
    from stream_bayes.buckets import DAY
    from stream_bayes.models.experiment.settings import parse_share, parse_splits
    from stream_bayes.settings import MICROSECONDS, parse_duration, setting_named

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
) -> dict[str, tuple["Baseline", float]]:
    """By experiment, its baseline and the lift that it expects."""
    from stream_bayes.cli.stores import open_config
    from stream_bayes.engine.reporter import Reporter
    from stream_bayes.models.experiment.report import ExperimentReport, one_experiment
    from stream_bayes.models.experiment.sizing import measured_baseline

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


def _print(sizes: dict[str, "SampleSize"]) -> None:
    from rich.text import Text

    from stream_bayes.outputs.table import printable

    console = results()
    for name, size in sizes.items():
        known = size.baseline
        ends = (known.level, known.level + abs(known.level) * size.lift)
        before, after = (f"{100 * x:.4g}%" if known.sd is None else f"{x:,.5g}" for x in ends)
        split = "/".join(f"{100 * share:.3g}" for share in known.shares)
        lines = [
            f"That is for all variants together, split {split}. It gives {size.power:.0%} power to "
            f"find a lift of {100 * size.lift:+.4g}%, from {before} to {after}.",
            _duration(size),
        ]
        title = f"{name}: " * bool(name) + f"planned_users = {size.planned_users}"
        console.print(Text(printable(title), "bold"))
        console.print(Text("\n".join(lines) + "\n" * (len(sizes) > 1)))
    console.print("That power is for acting on the first verdict. One look at the end has 75%.")
    console.print("Set it before the test starts, and not by how the result looks.")


def _duration(size: "SampleSize") -> str:
    from stream_bayes.buckets import DAY
    from stream_bayes.settings import format_duration

    known = size.baseline
    if size.days is None:
        return "For the days that it takes, give --users-a-day."
    pace = known.users_a_day or 0
    text = f"At {pace:{',.0f' if pace >= 10 else '.2g'}} users a day it takes {size.days:,} day"
    text += "s" * (size.days != 1)
    if known.wait_days:
        text += f", with {format_duration(known.wait_days * DAY)} for the last user to mature"
    return f"{text}."
