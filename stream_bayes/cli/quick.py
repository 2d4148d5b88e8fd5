"""The commands that need no config: one source and one model, whose settings are the flags."""

import inspect
from collections.abc import Callable, Collection
from dataclasses import MISSING, asdict, field, fields, make_dataclass
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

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
    given,
)
from stream_bayes.errors import ConfigError
from stream_bayes.models.classifier.settings import Classifier
from stream_bayes.models.experiment.settings import Experiment
from stream_bayes.models.rate.settings import Rate
from stream_bayes.models.settings import Model
from stream_bayes.settings import Settings, help_of


def flags_of(
    settings: type[Settings], *, required: Collection[str] = (), omit: Collection[str] = ()
) -> Any:
    """A dataclass with a flag for each setting but tables. A flag that isn't given is None."""
    hints = get_type_hints(settings)
    flags: list[tuple[str, Any, Any]] = []
    # A model's own settings come before those that every model has.
    own, common = settings.__annotations__, Model.__annotations__
    for one in sorted(fields(settings), key=lambda one: (one.name in common, one.name not in own)):
        if one.name in omit or get_origin(hints[one.name]) is dict:
            continue
        hint, meaning = _flag_type(hints[one.name]), help_of(settings, one.name)
        if one.name in required or one.default is MISSING:
            default: Any = field()
        else:
            meaning += f" By default, {one.default}." if one.default else ""
            hint, default = hint | None, field(default=None)
        flags.append((one.name, Annotated[hint, Parameter(help=meaning)], default))
    # Left in the module `types`, the class would pass with cyclopts for a built-in one.
    made = make_dataclass("Flags", flags, namespace={"__module__": __name__}, kw_only=True)
    return Parameter(name="*")(made)


def _flag_type(hint: Any) -> Any:
    """A flag that takes a list may be repeated. One that may be text is always text."""
    choices = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    if list[str] in choices:
        return list[str]
    return str if str in choices or hint is Any else hint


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
        sources = {"events": reading.settings(source)}
        models = {name: settings(**given(**asdict(model)))}
        config = config_of(sources, models, running.store, running.listen)
        run_session(config, output, follow=running.follow, period=period)

    return command


rate = _command("rate", Rate, flags_of(Rate))
experiment = _command(
    "experiment", Experiment, flags_of(Experiment, required=["control"], omit=["phases"])
)
classify = _command("classify", Classifier, flags_of(Classifier, omit=["as_of", "max_values"]))
