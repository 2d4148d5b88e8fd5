"""The command that drafts a config from a source's first events."""

import os
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from stream_bayes.cli.new_files import STDOUT, new_file
from stream_bayes.cli.options import READING, ReadingFlags, SourceArgument, given
from stream_bayes.cli.terminal import say
from stream_bayes.errors import ConfigError, InputError


def init(
    source: SourceArgument,
    /,
    *,
    output: Annotated[Path, Parameter(allow_leading_hyphen=True, show_default=False)] = STDOUT,
    sample: int = 20_000,
    reading: ReadingFlags = READING,
) -> None:
    """Look at a source's first events, and print a commented config for them.

    Args:
        output: Write the config to this new file.
        sample: How many events to look at.
    """
    from rich.console import Console

    from stream_bayes.cli.init.drafting import draft
    from stream_bayes.cli.init.fields import Sample, field_table
    from stream_bayes.cli.init.toml import document
    from stream_bayes.cli.sampling import first_batches
    from stream_bayes.sources import HTTP

    if source == HTTP:
        raise ConfigError("posted events can't be sampled. Save some to a file, and name that.")
    settings = reading.settings(source)
    events: list[dict[str, Any]] = []
    reasons: set[str] = set()
    for batch in first_batches("events", settings, sample):
        events += batch.records.sample(sample - len(events))
        if not events:
            reasons.update(rejection.reason for rejection in batch.records.decode([]).rejections)
    if not events:
        why = f"no event can be read: {'; '.join(sorted(reasons))}" if reasons else "no events yet"
        raise InputError(f"{source}: {why}.")
    seen = Sample.of(events, settings)
    say(f"The fields of the first {len(events):,} events:")
    Console(stderr=True, width=None if sys.stderr.isatty() else 200).print(field_table(seen))
    flags = given(**asdict(reading))
    text = document(draft(seen, _url_from(output, source), flags))
    with new_file(output) as file:
        file.write(text.encode())
    if output == STDOUT:
        say("Save the config with --output NAME.toml, then try `stream-bayes check NAME.toml`.")
    else:
        say(f"Wrote {output}. Read it over, then try `stream-bayes check {output}`.")


def _url_from(config: Path, source: str) -> str:
    """A config's relative paths start at its folder, and a printed one may be saved anywhere."""
    from stream_bayes.sources import is_path

    if not is_path(source):
        return source
    path = Path(os.path.expanduser(source)).absolute()  # noqa: PTH111  Path's raises on ~name.
    folder = config.absolute().parent
    is_beside = config != STDOUT and path.is_relative_to(folder)
    return f"./{path.relative_to(folder)}" if is_beside else str(path)
