"""Drafting a rate: from rows that are counts, or from events that have an outcome."""

from stream_bayes.cli.init.sample import (
    GUESS,
    UNIT_NAME,
    VARIANT_NAME,
    Field,
    Sample,
    Section,
    Setting,
    condition,
    first,
    likeliest,
    status,
    yes_or_no,
)
from stream_bayes.errors import InputError, some_of

_TRIALS_NAME = r"trials|visitors|visits|users|impressions|sessions|sent|attempts"
_SUCCESSES_NAME = r"successes|conversions|clicks|orders|signups|purchases"
_FEW_VALUES = 20


def counted_rate(sample: Sample) -> list[Section]:
    trials = first(sample.usable("number"), _TRIALS_NAME)
    successes = first(sample.usable("number", "yes or no"), _SUCCESSES_NAME)
    if not (trials and successes):
        return []
    settings = [Setting("trials", trials.name), Setting("successes", successes.name)]
    return [_rate_section("Each row is a count of trials.", settings, sample, None)]


def event_rate(sample: Sample) -> list[Section]:
    used = status(sample)
    if success := yes_or_no(sample, named=used is not None):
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
