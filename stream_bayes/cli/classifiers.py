"""The commands that take a classifier's labels back, and that write it to a file."""

from pathlib import Path

from stream_bayes.cli.new_files import check_not_store_or_input, new_file
from stream_bayes.cli.options import ConfigArgument, StoreFlag
from stream_bayes.cli.terminal import say


def unlearn(
    config: ConfigArgument,
    model: str,
    /,
    *,
    since: str | None = None,
    until: str | None = None,
    id: list[str] | None = None,
    label: list[str] | None = None,
    store: StoreFlag = None,
) -> None:
    """Take back the labelled events that meet all the flags, as if they had never come.

    Workers may go on running. The events stay out after a restart or a reset.

    Args:
        model: The name of one of the config's classifiers.
        since: From this time on. Without a time field, events go by when they were counted.
        until: Up to this time, which is not included.
        id: A key, or an event's id. Repeat the flag for more.
        label: A label. Repeat the flag for more.
    """
    from stream_bayes.cli.stores import open_config
    from stream_bayes.engine.reporter import Reporter
    from stream_bayes.models.classifier.runtime import ClassifierRuntime

    with open_config(config, store) as (loaded, database):
        reporter = Reporter(loaded, database)
        classifier = reporter.runtime(model, ClassifierRuntime, "it has no labels to take back")
        count = classifier.unlearn(since=since, until=until, id=id, label=label)
    if count:
        say(f'"{model}" has unlearned {count:,} labelled event{"s" * (count != 1)}.')
    else:
        say("No labelled event meets all of that, and nothing was changed.")


def freeze(config: ConfigArgument, model: str, /, *, output: Path, store: StoreFlag = None) -> None:
    """Write a classifier to one file, which `stream_bayes.load` reads to predict with.

    Args:
        model: The name of one of the config's classifiers.
        output: A new file, or `-`.
    """
    from stream_bayes.cli.stores import open_config
    from stream_bayes.engine.reporter import Reporter
    from stream_bayes.frozen import frozen

    with open_config(config, store) as (loaded, database):
        check_not_store_or_input("output", output, loaded)
        contents = frozen(Reporter(loaded, database), model)
    with new_file(output, private=True) as file:
        file.write(contents)
    say(f'Wrote "{model}", {len(contents):,} bytes. Read it with stream_bayes.load.')
