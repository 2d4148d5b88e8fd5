"""The command that lists past decisions, alarms and other changes of state."""

from typing import Literal

from stream_bayes.cli.options import ConfigArgument, StoreFlag
from stream_bayes.cli.terminal import print_json


def changes(
    config: ConfigArgument,
    model: str | None = None,
    /,
    *,
    type: Literal["alarm", "decision", "split", "drift", "source"] | None = None,
    since: str | None = None,
    until: str | None = None,
    last: int = 1_000,
    store: StoreFlag = None,
    json: bool = False,
) -> None:
    """List past decisions, alarms, broken splits, drift and outages, oldest first.

    Args:
        model: Only this model's.
        type: Only those of this type.
        since: Only those announced at this time or later.
        until: Only those announced before this time.
        last: At most this many: the newest.
        json: Print them as JSON, each with its figures at the time.
    """

    from stream_bayes.cli.listing import listing
    from stream_bayes.cli.stores import open_config
    from stream_bayes.cli.terminal import results, say
    from stream_bayes.publishing.announcer import read_changes

    with open_config(config, store, may_be_absent=True) as (loaded, database):
        found = read_changes(
            loaded, database, last, model=model, kind=type, since=since, until=until
        )
    if json:
        print_json(found)
    elif found.changes:
        rows = (
            (f"{one.time:%Y-%m-%d %H:%M:%S}", one.type, one.state or "", one.text)
            for one in found.changes
        )
        table = listing(["time (UTC)", "type", "state", "what"], rows)
        for column in table.columns[:-1]:
            column.no_wrap = True
        results().print(table)
    else:
        say("There is no such change." if model or type or since or until else "No change so far.")
    if found.more:
        say(f"These are the newest {last:,}. --last gives more.")
