"""A first config for sampled events. It runs as it is, and says where it has guessed."""

from collections.abc import Iterator, Mapping

from stream_bayes.cli.init.experiments import (
    UNIT_NAME,
    VARIANT_NAME,
    table_experiment,
    tracked_experiments,
)
from stream_bayes.cli.init.fields import Field, Sample, condition, first
from stream_bayes.cli.init.goals import GUESS, likeliest, status, yes_or_no
from stream_bayes.cli.init.toml import Section, Setting, is_writable
from stream_bayes.errors import ConfigError, InputError, some_of

_TIME_NAMES = (r"timestamp|eventtime|time|ts", r"originaltimestamp|createdat|date", r"[^$].*")
_ID_NAME = r"messageid|eventid|uuid|eventuuid|\$?insertid"
_LABEL_NAME = r"label|class|category|type|intent|topic|team|target|sentiment"
_TRIALS_NAME = r"trials|visitors|visits|users|impressions|sessions|sent|attempts"
_SUCCESSES_NAME = r"successes|conversions|clicks|orders|signups|purchases"
_FEW_VALUES, _MANY_FIELDS = 20, 6


def draft(sample: Sample, url: str, flags: Mapping[str, str]) -> list[Section]:
    """`flags` are the reading settings that the user gave."""
    if not is_writable(url):
        raise ConfigError(f"a config can't name {url!a}. Rename it.")
    source = [Setting("url", url), *_given(flags), *_stamps(sample, flags)]
    models = (
        tracked_experiments(sample)
        or _counted_rate(sample)
        or table_experiment(sample)
        or _classifier(sample)
        or _rate(sample)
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
    if "time" not in flags and (time := first(times, *_TIME_NAMES, ".*")):
        if time.needs_date_order:
            comment = "Its dates may be day-first or month-first. Say which, and use both lines."
            yield Setting("time", time.name, comment, is_on=False)
            yield Setting("date_order", "day-first", is_on=False)
        else:
            zone = "" if "timezone" in flags else " A time that names no zone is in UTC."
            yield Setting("time", time.name, f"When each event happened.{zone}")
    elif "time" not in flags and (time := first(sample.usable("number", "name"), _TIME_NAMES[0])):
        comment = "Its values don't read as times. Use this line, and `check` says why."
        yield Setting("time", time.name, comment, is_on=False)
    names = (field for field in sample.usable("name", "number", "category") if field.is_usual)
    if "id" not in flags and (event_id := first(names, _ID_NAME)):
        # Events with no id would be rejected, and a much-repeated id may name, say, a concert.
        is_own = event_id.share > 0.99 and 2 * len(event_id.values) > event_id.values.total()
        yield Setting("id", event_id.name, "An event whose id was seen before counts once.", is_own)


def _counted_rate(sample: Sample) -> list[Section]:
    trials = first(sample.usable("number"), _TRIALS_NAME)
    successes = first(sample.usable("number", "yes or no"), _SUCCESSES_NAME)
    if not (trials and successes):
        return []
    settings = [Setting("trials", trials.name), Setting("successes", successes.name)]
    return [_rate_section("Each row is a count of trials.", settings, sample, None)]


def _rate(sample: Sample) -> list[Section]:
    used = status(sample)
    if success := yes_or_no(sample, other_than=VARIANT_NAME, named=used is not None):
        used = None
    elif used:
        success = condition(used.name, "=", likeliest(used.values)[:1])
    if success is None:
        raise InputError(
            f"no field looks like an outcome. There are: {some_of(list(sample.fields))}. "
            "Name one yourself, as in `stream-bayes rate SOURCE --success FIELD=VALUE`."
        )
    settings = [Setting("success", success, f"What makes it a success. {GUESS}")]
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
    if by := first(groups, VARIANT_NAME) or next(categories, None):
        settings.append(Setting("by", [by.name], "A row for each value."))
    prior = Setting("prior", "5%:100", "A belief to start from: about 5%, worth 100 trials.", False)
    return Section("rates.main", comment, [*settings, prior])


def _classifier(sample: Sample) -> list[Section]:
    categories = list(sample.usable("category", "yes or no"))
    labels = [field for field in categories if field.is_usual and len(field.values) > 1]
    if not (label := first(labels, _LABEL_NAME, rf".*({_LABEL_NAME})")):
        return []
    has_outcome = status(sample) or yes_or_no(sample, other_than=VARIANT_NAME, named=True)
    if texts := [field.name for field in sample.usable("text") if field.is_usual]:
        features = Setting("text", texts)
    elif len(categories) == len(sample.fields) >= _MANY_FIELDS and not has_outcome:
        features = Setting("category", [field.name for field in categories if field is not label])
    else:
        return []
    settings = [
        Setting("label", label.name, f"The true class. {GUESS}"),
        features,
        Setting("weighted", True, "Learns how far to trust each feature."),
    ]
    return [Section("classifiers.main", "Learns each event's class.", settings)]
