"""The command that shows the product at work, with nothing to set up."""

import socket
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from stream_bayes.cli.options import OUTPUT, OutputFlags
from stream_bayes.cli.signals import temporary_folder
from stream_bayes.demo import truth
from stream_bayes.errors import ConfigError

_WHAT_TO_WATCH = "Watch the MLE jump about, and the MAP leave the prior as its weight fades."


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
    if produce is not None:
        if listen or output != OUTPUT:
            raise ConfigError("produce: it counts nothing, so drop --listen, --json and --html.")
        _produce(produce)
        return
    live = bool(listen) or (sys.stdout.isatty() and output == OUTPUT)
    if live:
        print(truth.in_words(), _WHAT_TO_WATCH, sep="\n", file=sys.stderr)
    with temporary_folder() as folder:
        events = Path(folder, "shop.jsonl")
        if live:
            _follow(events, listen or _free_address(), output)
        else:
            _count_at_once(events, output)
    print(f"\n{truth.in_words()}", file=sys.stderr if output.json else sys.stdout)


def _follow(events: Path, listen: str, output: OutputFlags) -> None:
    from stream_bayes.cli.session import run_session
    from stream_bayes.demo.models import config_for
    from stream_bayes.demo.pacing import growing

    # The first events are the ones to watch, so what is slow to load comes before them.
    import_module("stream_bayes.server")
    with growing(events):
        run_session(config_for(events, listen), output, follow=True)


def _count_at_once(events: Path, output: OutputFlags) -> None:
    from stream_bayes.cli.session import run_session
    from stream_bayes.demo.models import config_for
    from stream_bayes.demo.pacing import write_at_once

    write_at_once(events)
    run_session(config_for(events, None), output, follow=False)


def _produce(url: str) -> None:
    from stream_bayes.demo.producer import produce

    with suppress(KeyboardInterrupt):
        produce(url)


def _free_address() -> str:
    """The default address, or another port if that one is busy."""
    from stream_bayes.config import DEFAULT_LISTEN

    host, _, port = DEFAULT_LISTEN.partition(":")
    with suppress(OSError), socket.create_server((host, int(port))):
        return DEFAULT_LISTEN
    with socket.create_server((host, 0)) as probe:
        return f"{host}:{probe.getsockname()[1]}"
