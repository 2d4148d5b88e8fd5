"""The command that lists rejected events, and writes them out to be mended."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from stream_bayes.cli.new_files import STDOUT, check_not_store_or_input, new_file
from stream_bayes.cli.options import StoreArgument
from stream_bayes.cli.terminal import say
from stream_bayes.errors import ConfigError, did_you_mean


def rejects(
    config: StoreArgument,
    model: str | None = None,
    /,
    *,
    reason: str = "",
    output: Annotated[Path | None, Parameter(allow_leading_hyphen=True)] = None,
    json: bool = False,
) -> None:
    """List the events that were rejected, by reason.

    Args:
        model: Only this model's, or with `publish.NAME` the messages that it refused.
        reason: Only those whose reason holds this text.
        output: Write the events to this new file, or `-`, as JSON Lines to mend and send again.
            A name that ends in `.csv` gets a table of them with their reasons.
        json: Print the list as JSON.
    """
    from stream_bayes.cli import rejected_events
    from stream_bayes.cli.stores import config_at, open_to_read
    from stream_bayes.publishing.sender import set_aside_id
    from stream_bayes.store import catalog

    loaded = config_at(config)
    check_not_store_or_input("output", output, loaded)
    with closing(open_to_read(loaded.store)) as database, database.reading() as connection:
        ids = {name: entry.id for name, entry in sorted(catalog.records(connection).items())}
        if model in [f"publish.{name}" for name in loaded.publish]:
            ids[str(model)] = set_aside_id(str(model).removeprefix("publish."))
        if model is not None and model not in (known := {*ids, *loaded.models}):
            raise ConfigError(f'there is no model "{model}".{did_you_mean(model, known)}')
        chosen = {name: number for name, number in ids.items() if model in (None, name)}
        found = rejected_events.RejectedEvents(connection, chosen, reason)
        if output is not None:
            is_table = output.suffix.lower() == ".csv"
            with new_file(output, private=True) as file:
                written = found.write_table(file) if is_table else found.write_events(file)
            say(f"Wrote {written:,} rejected event{'s' * (written != 1)}.")
        if output != STDOUT:
            rejected_events.print_reasons(found.reasons(), as_json=json)
