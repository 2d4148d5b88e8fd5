"""A first config for sampled events. It runs as it is, and says where it has guessed."""

from collections.abc import Iterable, Iterator, Mapping

from stream_bayes.cli.init.experiments import (
    UNIT_NAME,
    VARIANT_NAME,
    table_experiment,
    tracked_experiments,
)
from stream_bayes.cli.init.fields import Field, Sample, condition
from stream_bayes.cli.init.toml import Section, Setting, is_writable
from stream_bayes.errors import ConfigError, InputError

_TIME_NAMES = (r"timestamp|eventtime|time|ts", r"originaltimestamp|createdat|date", r"[^$].*")
_ID_NAME = r"messageid|eventid|uuid|eventuuid|\$?insertid"
_OUTCOME_NAME = r"(is|has|did)?(conver|success|succeeded|ok|click|purchase|paid|sign|retention).*"
_LABEL_NAME = r"label|class|category|type|intent|topic|team|target|sentiment"
_TRIALS_NAME = r"trials|visitors|visits|users|impressions|sessions|sent|attempts"
_SUCCESSES_NAME = r"successes|conversions|clicks|orders|signups|purchases"
_FEW_VALUES = 20


def draft(sample: Sample, url: str, flags: Mapping[str, str]) -> list[Section]:
    """`flags` are the reading settings that the user gave."""
    if not is_writable(url):
        raise ConfigError(f"a config can't name {url!a}. Rename it.")
    source = [Setting("url", url), *_given(flags), *_stamps(sample, flags)]
    outcome = _first(_outcomes(sample), _OUTCOME_NAME, ".*")
    success = condition(outcome.name) if outcome else None
    models = (
        tracked_experiments(sample)
        or _counted_rate(sample)
        or table_experiment(sample, success)
        or _classifier(sample)
        or _rate(sample, success)
    )
    store = Setting(
        "store", "counts.db", "The store is named after this file by default.", is_on=False
    )
    opening = f"Drafted from {len(sample.events):,} events. Try it with `check`, then `run` it."
    return [Section("", opening, [store]), Section("sources.events", "", source), *models]


def _given(flags: Mapping[str, str]) -> Iterator[Setting]:
    for key, value in flags.items():
        if key == "registry" and "@" in value:
            yield Setting(key, "${REGISTRY_URL}", "Set this variable to the URL with its login.")
        else:
            yield Setting(key, value)


def _stamps(sample: Sample, flags: Mapping[str, str]) -> Iterator[Setting]:
    times = (field for field in sample.usable("time") if field.is_usual)
    if "time" not in flags and (time := _first(times, *_TIME_NAMES, ".*")):
        if time.needs_date_order:
            comment = "Its dates may be day-first or month-first. Say which, and use both lines."
            yield Setting("time", time.name, comment, is_on=False)
            yield Setting("date_order", "day-first", is_on=False)
        else:
            zone = "" if "timezone" in flags else " A time that names no zone is in UTC."
            yield Setting("time", time.name, f"When each event happened.{zone}")
    names = (field for field in sample.usable("name", "number", "category") if field.is_usual)
    if "id" not in flags and (event_id := _first(names, _ID_NAME)):
        # Events with no id would be rejected, and a much-repeated id may name, say, a concert.
        is_own = event_id.share > 0.99 and 2 * len(event_id.values) > event_id.values.total()
        yield Setting("id", event_id.name, "An event whose id was seen before counts once.", is_own)


def _outcomes(sample: Sample) -> list[Field]:
    fields = (field for field in sample.usable("yes or no") if not field.is_called(VARIANT_NAME))
    return [field for field in fields if field.is_usual or field.is_called(_OUTCOME_NAME)]


def _counted_rate(sample: Sample) -> list[Section]:
    trials = _first(sample.usable("number"), _TRIALS_NAME)
    successes = _first(sample.usable("number", "yes or no"), _SUCCESSES_NAME)
    if not (trials and successes):
        return []
    settings = [Setting("trials", trials.name), Setting("successes", successes.name)]
    return [_rate_section("Each row is a count of trials.", settings, sample, None)]


def _rate(sample: Sample, success: str | None) -> list[Section]:
    used = None
    if success is None:
        fields = [
            *sample.usable("category"),
            *sample.usable("yes or no", "number", "name", "time", "text"),
        ]
        guesses = ((f, condition(f.name, "=", f.commonest(1))) for f in fields)
        used, success = next((guess for guess in guesses if guess[1]), (None, None))
    if success is None:
        raise InputError("no field of these events holds a value that could be counted.")
    settings = [Setting("success", success, "What makes it a success. This is a guess: check it.")]
    return [_rate_section("Each event is a trial.", settings, sample, used)]


def _rate_section(
    comment: str, settings: list[Setting], sample: Sample, used: Field | None
) -> Section:
    groups = [
        field
        for field in sample.usable("category", "name")
        if field is not used and field.is_usual and 2 <= len(field.values) <= _FEW_VALUES
    ]
    categories = (f for f in groups if f.kind == "category" and not f.is_called(UNIT_NAME))
    if by := _first(groups, VARIANT_NAME) or next(categories, None):
        settings.append(Setting("by", [by.name], "A row for each value."))
    prior = Setting("prior", "5%:100", "A belief to start from: about 5%, worth 100 trials.", False)
    return Section("rates.main", comment, [*settings, prior])


def _classifier(sample: Sample) -> list[Section]:
    texts = [field.name for field in sample.usable("text") if field.is_usual]
    labels = (f for f in sample.usable("category", "yes or no") if f.is_usual and len(f.values) > 1)
    label = _first(labels, _LABEL_NAME)
    if not (texts and label):
        return []
    settings = [
        Setting("label", label.name, "The true class. This is a guess: check it."),
        Setting("text", texts),
    ]
    return [Section("classifiers.main", "Learns each event's class from its text.", settings)]


def _first(fields: Iterable[Field], *patterns: str) -> Field | None:
    """The first field that is called by the earliest pattern, outer fields before inner ones."""
    fields = sorted(fields, key=lambda field: field.name.count("."))
    return next((f for pattern in patterns for f in fields if f.is_called(pattern)), None)
