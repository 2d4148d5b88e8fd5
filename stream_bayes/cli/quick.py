"""The commands that need no config: one source and one model, whose settings are the flags."""

import inspect
from collections.abc import Callable
from dataclasses import asdict, fields
from typing import Annotated, Any

from cyclopts import Parameter

from stream_bayes.cli import flags
from stream_bayes.cli.flags import flags_of, given, source_settings
from stream_bayes.errors import ConfigError
from stream_bayes.models.classifier.settings import Classifier
from stream_bayes.models.experiment.settings import Experiment
from stream_bayes.models.rate.settings import Rate
from stream_bayes.models.settings import Model
from stream_bayes.sources import HTTP


def _command(name: str, settings: type[Model], own: Any) -> Callable[..., None]:
    # Without a default, the parser asks for the required flags.
    default = own() if all(one.default is None for one in fields(own)) else inspect.Parameter.empty
    shown_for_rates = Parameter(show=None if settings is Rate else False)

    def command(
        source: flags.SourceArgument,
        /,
        *,
        model: own = default,
        reading: flags.ReadingFlags = flags.READING,
        running: flags.RunningFlags = flags.RUNNING,
        period: Annotated[flags.PeriodFlags, shown_for_rates] = flags.PERIOD,
        output: flags.OutputFlags = flags.OUTPUT,
        logs: flags.LogFlags = flags.LOGS,
    ) -> None:
        from stream_bayes.cli.session import Session, config_of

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
        Session(output, running.follow, period).run(config)

    return command


rate = _command("rate", Rate, flags_of(Rate))
experiment = _command(
    "experiment", Experiment, flags_of(Experiment, required=["control"], omit=["phases"])
)
classify = _command("classify", Classifier, flags_of(Classifier, omit=["as_of", "max_values"]))
