"""The commands that need no config: one source, one model, named after the command."""

from typing import Any, Literal

from stream_bayes.cli.options import (
    OUTPUT,
    READING,
    RUNNING,
    OutputFlags,
    ReadingFlags,
    RunningFlags,
    SourceArgument,
    given,
)
from stream_bayes.errors import ConfigError

SOURCE = "events"


def rate(
    source: SourceArgument,
    /,
    *,
    success: list[str] | None = None,
    by: list[str] | None = None,
    prior: str | None = None,
    window: str | None = None,
    where: list[str] | None = None,
    trials: str | None = None,
    successes: str | None = None,
    lateness: str | None = None,
    as_of: str | None = None,
    max_groups: int | None = None,
    reading: ReadingFlags = READING,
    running: RunningFlags = RUNNING,
    output: OutputFlags = OUTPUT,
) -> None:
    """Estimate the share of events that succeed.

    Args:
        success: What makes an event a success: `converted`, `status=ok`, `latency_ms<300`.
        by: A field to group by. Repeat it for more.
        prior: `5%:100` is about 5%, worth 100 trials. Also `beta:2,38`, `flat`, `jeffreys`,
            `pooled` and `discrete:0.1=0.5,0.2=0.5`.
        window: Report only this much of the recent past, such as `1h`. Needs `--time`.
        where: Count only the events that meet this condition.
        trials: For rows that are counts already: the field of trials.
        successes: With `--trials`: the field of successes.
        lateness: Forget ids this long behind the newest event. By default, never.
        as_of: The time at which the window ends.
        max_groups: Stop rather than hold more groups than this.
    """
    _count("rate", "rates", **locals())


def experiment(
    source: SourceArgument,
    /,
    *,
    unit: str,
    variant: str,
    control: str,
    goal: list[str],
    exposure: list[str] | None = None,
    experiment: str | None = None,
    within: str | None = None,
    better: Literal["higher", "lower"] | None = None,
    crossover: Literal["exclude", "first"] | None = None,
    split: str | None = None,
    by: list[str] | None = None,
    prior: str | None = None,
    expected_lift: float | None = None,
    where: list[str] | None = None,
    lateness: str | None = None,
    as_of: str | None = None,
    max_groups: int | None = None,
    reading: ReadingFlags = READING,
    running: RunningFlags = RUNNING,
    output: OutputFlags = OUTPUT,
) -> None:
    """Judge an A/B test, counting each user once.

    Args:
        unit: The field that names the user.
        variant: The field with the user's variant.
        control: The variant that the others are judged by.
        goal: What makes an event a conversion: `converted`, `event=Order Completed`.
        exposure: What makes an event an exposure. By default, having a variant does.
        experiment: The field that names the experiment, where several share the events.
        within: How soon after the exposure a conversion must happen, such as `7d`.
        better: `lower` for a guardrail, such as refunds.
        crossover: Whether a user seen in two variants is excluded, or stays with the first.
        split: The planned weights, such as `A=90,B=10`. By default, even.
        by: A field of the exposure to segment by.
        prior: Each arm's prior: `5%:100` is about 5%, worth 100 users.
        expected_lift: The effect that verdicts are quickest for. Set it before the test starts.
        where: Count only the events that meet this condition.
        lateness: How long a conversion waits for its exposure. By default, for good.
        as_of: The events are complete up to this time, so that users' windows close.
        max_groups: Stop rather than hold more rows than this.
    """
    _count("experiment", "experiments", **locals())


def classify(
    source: SourceArgument,
    /,
    *,
    label: str,
    text: list[str] | None = None,
    category: list[str] | None = None,
    number: list[str] | None = None,
    smoothing: float | None = None,
    pairs: bool | None = None,
    key: str | None = None,
    where: list[str] | None = None,
    lateness: str | None = None,
    reading: ReadingFlags = READING,
    running: RunningFlags = RUNNING,
    output: OutputFlags = OUTPUT,
) -> None:
    """Learn a naive-Bayes classifier, scoring each event before learning it.

    Args:
        label: The field with the true class.
        text: A field of free text. Repeat it for more, as for the next two.
        category: A field with one of a set of values.
        number: A field with a number.
        smoothing: The prior's pseudo-count for each value. By default, 0.1.
        pairs: Count pairs of features too, to find and repair dependence.
        key: The field that joins a late label to its features.
        where: Learn only from the events that meet this condition.
        lateness: How long features wait for their label. By default, `30d`.
    """
    _count("classify", "classifiers", **locals())


def _count(
    name: str,
    kind: str,
    /,
    source: str,
    reading: ReadingFlags,
    running: RunningFlags,
    output: OutputFlags,
    **settings: Any,
) -> None:
    from stream_bayes.cli.session import run_session
    from stream_bayes.config import Binding, Config
    from stream_bayes.models import KINDS
    from stream_bayes.sources import HTTP

    if source.startswith("--"):
        raise ConfigError(f"{source} is no flag of this command. See --help.")
    if source == HTTP and not (running.follow and running.listen):
        raise ConfigError("the source http takes posts only with --follow and --listen HOST:PORT.")
    config = Config(
        sources={SOURCE: reading.settings(source)},
        models={name: Binding(KINDS[kind].settings(**given(**settings)), (SOURCE,))},
        store=running.store,
        listen=running.listen,
    )
    run_session(config.with_label_inboxes(), output, follow=running.follow)
