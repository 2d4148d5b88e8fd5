"""The commands that need no config: one source and one model, whose settings are the flags."""

from collections.abc import Callable
from dataclasses import asdict, fields
from inspect import Parameter
from typing import Annotated, Any

import cyclopts

from stream_bayes.cli.log_flags import LOGS, LogFlags
from stream_bayes.cli.options import (
    OUTPUT,
    PERIOD,
    READING,
    RUNNING,
    OutputFlags,
    PeriodFlags,
    ReadingFlags,
    RunningFlags,
    SourceArgument,
    given,
)
from stream_bayes.cli.setting_flags import flags_of
from stream_bayes.errors import ConfigError
from stream_bayes.models.classifier.settings import Classifier
from stream_bayes.models.experiment.settings import Experiment
from stream_bayes.models.rate.settings import Rate
from stream_bayes.models.settings import Model

SOURCE = "events"


def _command(name: str, settings: type[Model], flags: Any) -> Callable[..., None]:
    # Without a default, the parser asks for the required flags.
    default = flags() if all(one.default is None for one in fields(flags)) else Parameter.empty

    period_flags: Any = PeriodFlags
    if settings is not Rate:
        period_flags = Annotated[PeriodFlags, cyclopts.Parameter(show=False)]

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
        from stream_bayes.cli.session import run_session
        from stream_bayes.config import Binding, Config
        from stream_bayes.sources import HTTP

        logs.apply()
        if source.startswith("--"):
            raise ConfigError(f"{source} is no flag of this command. See --help.")
        if source == HTTP and not (running.follow and running.listen):
            raise ConfigError(
                "the source http takes posts only with --follow and --listen HOST:PORT."
            )
        config = Config(
            sources={SOURCE: reading.settings(source)},
            models={name: Binding(settings(**given(**asdict(model))), (SOURCE,))},
            store=running.store,
            listen=running.listen,
        )
        run_session(
            config.with_label_inboxes(), output, follow=running.follow, period=period.selection
        )

    return command


rate = _command("rate", Rate, flags_of(Rate))
experiment = _command(
    "experiment", Experiment, flags_of(Experiment, required=["control"], omit=["phases"])
)
classify = _command("classify", Classifier, flags_of(Classifier, omit=["as_of", "max_values"]))
