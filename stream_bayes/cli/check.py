"""The command that tries a config on some events, and keeps nothing."""

from stream_bayes.cli.options import ConfigArgument
from stream_bayes.cli.terminal import print_json
from stream_bayes.errors import ConfigError, InputError


def check(config: ConfigArgument, /, *, sample: int = 20_000, json: bool = False) -> None:
    """Try a config on each source's first events, and its destinations. Nothing is kept.

    Args:
        sample: Read at least this many events of each source, if it has them.
        json: Print the findings as JSON.
    """

    from stream_bayes.cli.dry_run import dry_run, print_findings
    from stream_bayes.config import load_config

    findings = dry_run(load_config(config), sample)
    if json:
        print_json(findings)
    else:
        print_findings(findings)
    for name, model in findings.models.items():
        if model.errors:
            raise ConfigError(model.errors[0])
        if model.rejects and not model.events:
            raise InputError(f"{name}: every event that is meant for it would be rejected.")
    for name, destination in findings.publish.items():
        if not destination.ok:
            raise ConfigError(f"{config}: publish.{name}: {destination.found}.")
