"""`check`: count some events into a throwaway store, to see what a config makes of them."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path

import msgspec

from stream_bayes.cli.output import listing, print_json, print_line, results
from stream_bayes.cli.stores import first_batches, open_to_count
from stream_bayes.config import Config, load_config
from stream_bayes.engine.committer import Committer
from stream_bayes.engine.reporter import Reporter
from stream_bayes.errors import ConfigError, InputError, did_you_mean, excerpt, some_of
from stream_bayes.events.conditions import Condition
from stream_bayes.events.events import Events, read_events
from stream_bayes.models.classifier.settings import Classifier
from stream_bayes.publishing.messages import DeliveryError
from stream_bayes.sources import HTTP
from stream_bayes.store.database import Database
from stream_bayes.store.outbox import Outbox, Record

_VALUES_KEPT = 200
_MESSAGES_TRIED = 20_000


class ConditionMatches(msgspec.Struct):
    setting: str
    condition: str
    matches: int


class ModelFindings(msgspec.Struct):
    conditions: list[ConditionMatches]
    events: int
    skipped: int
    duplicates: int
    rejects: dict[str, int]
    warnings: list[str]
    errors: list[str]


class DestinationFindings(msgspec.Struct):
    ok: bool
    found: str


class Findings(msgspec.Struct):
    sources: dict[str, int | None]
    """The events that were read, and None for a source that can't be sampled."""
    models: dict[str, ModelFindings]
    publish: dict[str, DestinationFindings]


class _ConditionStats:
    """How often each condition of a model held, and the values that it was tested on."""

    def __init__(self, conditions: Mapping[str, Sequence[Condition]]) -> None:
        self.matches = {(setting, one): 0 for setting, own in conditions.items() for one in own}
        self.values: defaultdict[str, set[str]] = defaultdict(set)
        self.spellings: defaultdict[Condition, set[str]] = defaultdict(set)
        self.fields: set[str] = set()
        self.is_cut_short = False

    def add(self, events: Events) -> None:
        for setting, condition in self.matches:
            self.matches[setting, condition] += int(condition.holds(events).sum())
            self.spellings[condition] |= {other for _, other in condition.other_spellings(events)}
            values = events.text(condition.field).drop_nulls().unique(maintain_order=True)
            self.values[condition.field].update(excerpt(v, 60) for v in values[:_VALUES_KEPT])


def check(config: Path, sample: int, json: bool) -> None:
    findings = _dry_run(load_config(config), sample)
    if json:
        print_json(findings)
    else:
        _print(findings)
    for name, model in findings.models.items():
        if model.errors:
            raise ConfigError(model.errors[0])
        if model.rejects and not model.events:
            raise InputError(f"{name}: every event that is meant for it would be rejected.")
    for name, destination in findings.publish.items():
        if not destination.ok:
            raise ConfigError(f"{config}: publish.{name}: {destination.found}.")


def _dry_run(config: Config, sample: int) -> Findings:
    seen = {name: _ConditionStats(config[name].operator.conditions) for name in config.models}
    read: Counter[str] = Counter()
    named = [name for name in config.event_sources if config.models_of(name)]
    with closing(open_to_count(None)) as database:
        committer = Committer(config, database)
        for source in named:
            settings = config.sources[source]
            for batch in first_batches(source, settings, sample):
                committer.commit(source, batch)
                events = read_events(batch.records, config.fields_of(source), settings)
                fields = {field for event in batch.records.sample(500) for field in event}
                read[source] += len(events)
                for name in config.models_of(source):
                    seen[name].add(events)
                    seen[name].fields |= fields
                    seen[name].is_cut_short |= read[source] >= sample
        reporter = Reporter(config, database)
        return Findings(
            {name: None if config.sources[name].url == HTTP else read[name] for name in named},
            {name: _findings(reporter, name, seen[name]) for name in config.models},
            {name: _try_destination(config, database, name) for name in config.publish},
        )


def _try_destination(config: Config, database: Database, name: str) -> DestinationFindings:
    with database.reading() as connection:
        examples, _ = Outbox(connection, name).oldest(_MESSAGES_TRIED)
    if name in config.prediction_destinations and _predicts_without_key(config):
        examples.append(Record("", "", b"{}"))  # The sample may have led to no prediction.
    with closing(config.open_destination(name)) as destination:
        try:
            return DestinationFindings(True, destination.check(examples))
        except DeliveryError as error:
            return DestinationFindings(False, str(error))


def _predicts_without_key(config: Config) -> bool:
    return any(
        isinstance(model.settings, Classifier) and not (model.settings.key or source.id)
        for model in config.bound.values()
        for source in model.event_sources.values()
    )


def _findings(reporter: Reporter, name: str, seen: _ConditionStats) -> ModelFindings:
    config, report = reporter.config, reporter.model_report(name)
    warnings, errors = [], []
    for setting, message, certain in reporter.mistakes(name, seen.fields):
        if certain:
            errors.append(f"{config[name].place_of(setting)}: {message}")
        else:
            warnings.append(f"{setting}: {message}")
    matches = []
    for (setting, condition), met in seen.matches.items():
        matches.append(ConditionMatches(setting, condition.text, met))
        if not met and (values := seen.values[condition.field]):
            hint = did_you_mean(condition.values[0], values) if condition.operator == "=" else ""
            if seen.is_cut_short:
                hint += " Later ones may: try a larger --sample."
            warnings.append(f'{setting}: no event meets "{condition.text}".{hint}')
        elif missed := some_of(sorted(seen.spellings[condition])):
            warnings.append(f'{setting}: "{condition.text}" takes {missed} for another value.')
    return ModelFindings(
        matches, report.events, report.skipped, report.duplicates, report.rejects, warnings, errors
    )


def _print(findings: Findings) -> None:
    for name, events in findings.sources.items():
        if events is None:
            print_line(f"Source {name}: takes posts, so there is nothing to read.")
        else:
            print_line(f"Source {name}: {events:,} events read.")
    for name, destination in findings.publish.items():
        print_line(f"Destination {name}: {destination.found}.", "" if destination.ok else "red")
    for name, model in findings.models.items():
        rows = [(met.matches, f"meet {met.setting}: {met.condition}") for met in model.conditions]
        rows.append((model.events, "would count"))
        others = {"are not for it": model.skipped, "repeat an id": model.duplicates}
        others |= {f"would be rejected: {why}": count for why, count in model.rejects.items()}
        rows += [(count, what) for what, count in others.items() if count]
        print_line(f"\n{name}", "bold")
        results().print(listing(["events", ""], rows))
        for warning in model.warnings:
            print_line(f"Warning: {warning}", "yellow")
        for error in model.errors:
            print_line(f"Error: {error}", "red")
