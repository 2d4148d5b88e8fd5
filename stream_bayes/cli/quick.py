"""The commands that need no config: one source and one model, whose settings are the flags."""

import inspect
from collections.abc import Callable
from dataclasses import asdict, fields
from typing import Annotated, Any

from cyclopts import Parameter

from stream_bayes.cli.flags import (
    LOGS,
    OUTPUT,
    PERIOD,
    READING,
    RUNNING,
    LogFlags,
    OutputFlags,
    PeriodFlags,
    ReadingFlags,
    RunningFlags,
    SourceArgument,
    flags_of,
    given,
    source_settings,
)
from stream_bayes.errors import ConfigError
from stream_bayes.models.classifier.settings import Classifier
from stream_bayes.models.experiment.settings import Experiment
from stream_bayes.models.rate.settings import Rate
from stream_bayes.models.settings import Model


def _command(name: str, settings: type[Model], flags: Any) -> Callable[..., None]:
    # Without a default, the parser asks for the required flags.
    default = (
        flags() if all(one.default is None for one in fields(flags)) else inspect.Parameter.empty
    )

    period_flags: Any = PeriodFlags
    if settings is not Rate:
        period_flags = Annotated[PeriodFlags, Parameter(show=False)]

    def command(
        source: SourceArgument,
        /,
        *,
        model: flags = default,
        reading: ReadingFlags = READING,
        running: RunningFlags = RUNNING,
        period: period_flags = PERIOD,
        output: OutputFlags = OUTPUT,
        logs: LogFlags = LOGS,
    ) -> None:
        from stream_bayes.cli.session import config_of, run_session
        from stream_bayes.sources import HTTP

        logs.apply()
        if source.startswith("--"):
            raise ConfigError(f"{source} is no flag of this command. See --help.")
        if source == HTTP and not (running.follow and running.listen):
            raise ConfigError(
                "the source http takes posts only with --follow and --listen HOST:PORT."
            )
        sources = {"events": source_settings(source, reading)}
        models = {name: settings(**given(**asdict(model)))}
        config = config_of(sources, models, running.store, running.listen)
        run_session(config, output, follow=running.follow, period=period)

    return command


rate = _command("rate", Rate, flags_of(Rate))
experiment = _command(
    "experiment", Experiment, flags_of(Experiment, required=["control"], omit=["phases"])
)
classify = _command("classify", Classifier, flags_of(Classifier, omit=["as_of", "max_values"]))
