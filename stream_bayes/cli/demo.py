"""`demo`: the product at work in a simulated shop, with nothing to set up.

`--produce` needs no engine, so that is imported on use.
"""

import socket
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from stream_bayes.cli.flags import OUTPUT, OutputFlags
from stream_bayes.cli.signals import signals
from stream_bayes.demo import shop
from stream_bayes.errors import ConfigError
from stream_bayes.sources.settings import SourceSettings

_WHAT_TO_WATCH = "Watch the MLE jump about, and the MAP leave the prior as its weight fades."


def demo(listen: str | None, produce: str | None, output: OutputFlags) -> None:
    if produce is not None:
        if listen or output != OUTPUT:
            raise ConfigError("produce: it counts nothing, so drop --listen, --json and --html.")
        with suppress(KeyboardInterrupt):
            shop.produce(produce)
        return
    from stream_bayes.cli.session import Session, config_of

    live = bool(listen) or (sys.stdout.isatty() and output == OUTPUT)
    if live:
        print(shop.in_words(), _WHAT_TO_WATCH, sep="\n", file=sys.stderr)
    events = Path(signals.temporary_folder(), "shop.jsonl")
    sources = {"shop": SourceSettings(url=str(events), time="time", id="id")}
    if live:
        config = config_of(sources, shop.models(), None, listen or _free_address())
        # The first events are the ones to watch, so what is slow to load comes before them.
        import_module("stream_bayes.server")
        with shop.growing(events):
            Session(output, follow=True).run(config)
    else:
        shop.write_at_once(events)
        Session(output, follow=False).run(config_of(sources, shop.models(), None, None))
    print(f"\n{shop.in_words()}", file=sys.stderr if output.json else sys.stdout)


def _free_address() -> str:
    """The default address, or another port if that one is busy."""
    from stream_bayes.config import DEFAULT_LISTEN

    host, _, port = DEFAULT_LISTEN.partition(":")
    with suppress(OSError), socket.create_server((host, int(port))):
        return DEFAULT_LISTEN
    with socket.create_server((host, 0)) as probe:
        return f"{host}:{probe.getsockname()[1]}"
