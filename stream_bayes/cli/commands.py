"""Every command's flags and help, in the order that `--help` lists them.

Nothing that is slow to import is loaded here. A command's work is done by the function of the same
name in the module that `@_command` names, which is imported only when the command runs.
"""

from collections.abc import Callable
from functools import wraps
from importlib import import_module
from importlib.metadata import version
from inspect import signature
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Group, Parameter

from stream_bayes.cli import flags
from stream_bayes.cli.flags import DASH, OUTPUT, STDOUT, OutputFlags, SourceArgument
from stream_bayes.cli.signals import signals
from stream_bayes.errors import ConfigError
from stream_bayes.report import StateType

ConfigArgument = Annotated[Path, Parameter(help="The TOML config.")]
StoreArgument = Annotated[str, Parameter(help="A TOML config, or the store itself.")]
ClassifierName = Annotated[str, Parameter(help="The name of one of the config's classifiers.")]
ExperimentName = Annotated[str, Parameter(help="The name of one of the config's experiments.")]
StoreFlag = Annotated[str | None, Parameter(help="Use this store in place of the config's.")]
JsonFlag = Annotated[bool, Parameter(help="Print it as JSON.")]
NewFile = Annotated[Path, DASH, Parameter(help="A new file, or `-`.")]
AsOfFlag = Annotated[
    str | None, Parameter(help="The events are complete up to this time, so that windows close.")
]


def _check_unit(_: object, unit: str) -> None:
    if not unit.strip():
        raise ConfigError("unit: it is empty. Give one of the person's ids.")


UnitFlag = Annotated[str, Parameter(help="Any of the person's ids.", validator=_check_unit)]

app = App(
    name="stream-bayes",
    help="Running MLE and MAP estimates over event streams, counted exactly once.",
    version=lambda: version("stream-bayes"),
    default_parameter=Parameter(negative=()),
)
_QUICK = Group.create_ordered("Without a config")
_CONFIGURED = Group.create_ordered("With a config")
_ADMIN = Group.create_ordered("Looking after a store")
_MODEL_COMMANDS = {
    "rate": "Estimate the share of events that succeed.\n\n"
    "A condition is `converted`, `status=ok` or `latency_ms<300`. The prior `5%:100` is about 5%, "
    "worth 100 trials; others are `beta:2,38`, `flat`, `jeffreys`, `pooled` and "
    "`discrete:0.1=0.5,0.2=0.5`. `--window` needs `--time`. Repeat a flag for more values.",
    "experiment": "Judge an A/B test, counting each user once.\n\n"
    "A condition is `converted` or `event=Order Completed`, and a duration is `7d`. The prior "
    "`5%:100` is about 5%, worth 100 users. Set `--expected-lift` before the test starts.\n\n"
    "Give `--goal` for a rate, and add `--count` or `--sum` for a mean. For a file with a row per "
    "user, leave out `--unit`, as in `--sum spend --adjust-by spend_before`.",
    "classify": "Learn a naive-Bayes classifier, scoring each event before learning it.\n\n"
    "Repeat `--text`, `--category` or `--number` for more fields.",
}


def _command(group: Group, module: str) -> Callable[[Callable[..., None]], None]:
    def register(declared: Callable[..., None]) -> None:
        @wraps(declared)
        def command(*arguments: Any, **given: Any) -> None:
            call = signature(declared).bind(*arguments, **given)
            call.apply_defaults()
            work = getattr(import_module(f"stream_bayes.cli.{module}"), declared.__name__)
            work(**call.arguments)

        app.command(command, group=group)

    return register


@_command(_QUICK, "demo")
def demo(
    *, listen: str | None = None, produce: str | None = None, output: OutputFlags = OUTPUT
) -> None:
    """Watch priors fade, an outage get found and an A/B test get decided, in a simulated shop.

    On a terminal it goes on until stopped, with a live table and page. Otherwise, or with
    `--json` or `--html`, it counts two minutes of events at once and prints the report.

    Args:
        listen: Serve at this HOST:PORT, and go on until stopped.
        produce: Only write the events to this `kafka://host:port/topic`, until stopped.
    """


# By name, since their flags come from the models, which are slow to import.
for _name, _help in _MODEL_COMMANDS.items():
    app.command(f"stream_bayes.cli.quick:{_name}", name=_name, help=_help, group=_QUICK)


@_command(_QUICK, "plan")
def plan(
    config: Path | None = None,
    model: str | None = None,
    /,
    *,
    rate: str | None = None,
    lift: Annotated[str | None, DASH] = None,
    variants: int | None = None,
    split: str | None = None,
    users_a_day: float | None = None,
    within: str | None = None,
    experiment: str | None = None,
    store: StoreFlag = None,
    json: JsonFlag = False,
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
    """


@_command(_CONFIGURED, "init")
def init(
    source: SourceArgument,
    /,
    *,
    output: Annotated[Path, DASH, Parameter(show_default=False)] = STDOUT,
    sample: int = 20_000,
    reading: flags.ReadingFlags = flags.READING,
) -> None:
    """Look at a source's first events, and print a commented config for them.

    Args:
        output: Write the config to this new file.
        sample: How many events to look at.
    """


@_command(_CONFIGURED, "check")
def check(config: ConfigArgument, /, *, sample: int = 20_000, json: JsonFlag = False) -> None:
    """Try a config on each source's first events, and its destinations. Nothing is kept.

    Args:
        sample: Read at least this many events of each source, if it has them.
    """


@app.command(group=_CONFIGURED)
def run(
    config: ConfigArgument,
    /,
    *,
    until_end: bool = False,
    store: StoreFlag = None,
    listen: str | None = None,
    as_of: AsOfFlag = None,
    output: OutputFlags = OUTPUT,
    logs: flags.LogFlags = flags.LOGS,
) -> None:
    """Follow a config's sources and serve its models, until stopped.

    SIGHUP makes it read the config again.

    Args:
        until_end: Read what there is now, print the report and exit.
        listen: Serve at this HOST:PORT in place of the config's.
    """
    logs.apply()
    signals.reloads = not until_end  # Before the slow import, which a SIGHUP would end.
    from stream_bayes.cli.session import run_config

    run_config(config, output, as_of, not until_end, store=store, listen=listen)


@_command(_CONFIGURED, "queries")
def show(
    config: ConfigArgument,
    model: str | None = None,
    /,
    *,
    experiment: str | None = None,
    prior: str | None = None,
    as_of: AsOfFlag = None,
    store: StoreFlag = None,
    period: flags.PeriodFlags = flags.PERIOD,
    output: OutputFlags = OUTPUT,
) -> None:
    """Print what a config's store holds, even while it runs.

    Args:
        model: Only this one of the config's models.
        experiment: Only this experiment, as a write-up that says what was counted.
        prior: Try this prior in place of each model's own. Nothing is read again or changed.
    """


@_command(_CONFIGURED, "admin")
def changes(
    config: ConfigArgument,
    model: str | None = None,
    /,
    *,
    type: StateType | None = None,
    since: str | None = None,
    until: str | None = None,
    last: int = 1_000,
    store: StoreFlag = None,
    json: JsonFlag = False,
) -> None:
    """List past decisions, alarms, broken splits, drift and outages, oldest first.

    Args:
        model: Only this model's.
        type: Only those of this type.
        since: Only those announced at this time or later.
        until: Only those announced before this time.
        last: At most this many: the newest.
    """


@_command(_CONFIGURED, "queries")
def predict(
    config: ConfigArgument,
    model: ClassifierName,
    source: SourceArgument,
    /,
    *,
    top: int | None = None,
    store: StoreFlag = None,
    reading: flags.ReadingFlags = flags.READING,
) -> None:
    """Print a line of JSON for each event: a classifier's prediction, or why there is none.

    Nothing is learned. With --id, each line has its event's id too.

    Args:
        top: Give only so many of the likeliest classes, best first.
    """


@_command(_CONFIGURED, "queries")
def freeze(
    config: ConfigArgument, model: ClassifierName, /, *, output: NewFile, store: StoreFlag = None
) -> None:
    """Write a classifier to one file, which `stream_bayes.load` reads to predict with."""


@_command(_CONFIGURED, "queries")
def explain(
    config: ConfigArgument,
    model: ExperimentName,
    /,
    *,
    unit: UnitFlag,
    json: JsonFlag = False,
    store: StoreFlag = None,
) -> None:
    """Show one person's ids, exposures and goal events, and how and why they count."""


@_command(_CONFIGURED, "queries")
def export(
    config: ConfigArgument, model: ExperimentName, /, *, output: NewFile, store: StoreFlag = None
) -> None:
    """Write a row for each person and experiment, with a column for each goal.

    The output is Parquet if its name ends in `.parquet`, and else CSV.
    """


@_command(_ADMIN, "admin")
def unlearn(
    config: ConfigArgument,
    model: ClassifierName,
    /,
    *,
    since: str | None = None,
    until: str | None = None,
    id: list[str] | None = None,
    label: list[str] | None = None,
    store: StoreFlag = None,
) -> None:
    """Take back the labelled events that meet all the flags, as if they had never come.

    Workers may go on running. The events stay out after a restart or a reset.

    Args:
        since: From this time on. Without a time field, events go by when they were counted.
        until: Up to this time, which is not included.
        id: A key, or an event's id. Repeat the flag for more.
        label: A label. Repeat the flag for more.
    """


@_command(_ADMIN, "admin")
def erase(
    config: ConfigArgument,
    /,
    *,
    unit: UnitFlag,
    field: list[str] | None = None,
    store: StoreFlag = None,
) -> None:
    """Take one person's counts back, and remove their ids from the store for good.

    Args:
        field: A field that holds it. By default, each `unit`, `anonymous` and `key`.
    """


@_command(_ADMIN, "admin")
def rejects(
    config: StoreArgument,
    model: str | None = None,
    /,
    *,
    reason: str = "",
    output: Annotated[Path | None, DASH] = None,
    json: JsonFlag = False,
) -> None:
    """List the events that were rejected, by reason.

    Args:
        model: Only this model's, or with `publish.NAME` the messages that it refused.
        reason: Only those whose reason holds this text.
        output: Write the events to this new file, or `-`, as JSON Lines to mend and send again.
            A name that ends in `.csv` gets a table of them with their reasons.
    """


@_command(_ADMIN, "admin")
def reset(config: StoreArgument, model: str, /) -> None:
    """Forget a model's counts, so that it reads its sources again from the start.

    If it counted events from stdin, HTTP or the library, the store is backed up first.

    Args:
        model: The model's name. It may be one that the config no longer has.
    """


@_command(_ADMIN, "admin")
def skip_gap(
    config: ConfigArgument, source: str | None = None, /, *, store: StoreFlag = None
) -> None:
    """Accept that some events are gone for good, record that, and let reading go on.

    Args:
        source: The source that has stopped. By default, all that have a gap.
    """


@_command(_ADMIN, "admin")
def backup(config: StoreArgument, target: str, /) -> None:
    """Copy a store, even while it runs: to a file, or between SQLite and PostgreSQL.

    Args:
        target: A file that is not there yet, or an empty `postgresql://` database.
    """


app.register_install_completion_command()
