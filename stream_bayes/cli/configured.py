"""The commands that run a config, and show what it has counted."""

from contextlib import closing, nullcontext
from dataclasses import replace

from stream_bayes.cli.log_flags import LOGS, LogFlags
from stream_bayes.cli.new_files import check_not_store_or_input
from stream_bayes.cli.options import (
    OUTPUT,
    PERIOD,
    ConfigArgument,
    OutputFlags,
    PeriodFlags,
    StoreFlag,
    given,
)
from stream_bayes.cli.signals import Hangups


def run(
    config: ConfigArgument,
    /,
    *,
    until_end: bool = False,
    store: StoreFlag = None,
    listen: str | None = None,
    as_of: str | None = None,
    output: OutputFlags = OUTPUT,
    logs: LogFlags = LOGS,
) -> None:
    """Follow a config's sources and serve its models, until stopped.

    SIGHUP makes it read the config again.

    Args:
        until_end: Read what there is now, print the report and exit.
        listen: Serve at this HOST:PORT in place of the config's.
        as_of: The events are complete up to this time, so that windows close.
    """
    logs.apply()
    with nullcontext() if until_end else Hangups() as hangups:
        from stream_bayes.cli.reloading import Reloader
        from stream_bayes.cli.session import run_session
        from stream_bayes.config import Config, load_config

        def load() -> Config:
            loaded = load_config(config).complete_up_to(as_of)
            loaded = replace(loaded, **given(store=store, listen=listen))
            return replace(loaded, listen=listen) if until_end else loaded

        reloader = Reloader(load, hangups) if hangups else None
        run_session(load(), output, follow=not until_end, reloader=reloader)


def show(
    config: ConfigArgument,
    model: str | None = None,
    /,
    *,
    experiment: str | None = None,
    prior: str | None = None,
    as_of: str | None = None,
    store: StoreFlag = None,
    period: PeriodFlags = PERIOD,
    output: OutputFlags = OUTPUT,
) -> None:
    """Print what a config's store holds, even while it runs.

    Args:
        model: Only this one of the config's models.
        experiment: Only this experiment, as a write-up that says what was counted.
        prior: Try this prior in place of each model's own. Nothing is read again or changed.
        as_of: The events are complete up to this time, so that windows close.
    """
    from stream_bayes.cli.report_output import write_report
    from stream_bayes.cli.stores import open_to_read
    from stream_bayes.config import load_config
    from stream_bayes.engine.reporter import Reporter

    loaded = load_config(config).complete_up_to(as_of)
    loaded = replace(loaded, store=store or loaded.store)
    check_not_store_or_input("html", output.html, loaded)
    with closing(open_to_read(loaded.store)) as database:
        write_report(Reporter(loaded, database), output, prior, model, experiment, period.selection)
