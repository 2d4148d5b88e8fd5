"""Drafting a rate: from rows that are counts, from events, or from things that have several."""

import re
from collections import defaultdict

from stream_bayes.cli.init.sample import (
    EVENT_NAME,
    GUESS,
    UNIT_NAME,
    VARIANT_NAME,
    Field,
    Sample,
    Section,
    Setting,
    choices,
    condition,
    first,
    likeliest,
    status,
    yes_or_no,
)
from stream_bayes.errors import InputError, some_of

_TRIALS_NAME = r"trials|visitors|visits|users|impressions|sessions|sent|attempts"
_SUCCESSES_NAME = r"successes|conversions|clicks|orders|signups|purchases"
_THING_NAME = r"(?i:(^|[\W_])(id|key))$|[a-z]Id$"
_UNSETTLED = r"(?i)pending|creat|processing|progress|initiat|request|queued|^(new|open|started)$"
_SHOWN = r"(?i)impress|view|show|serve|sent|deliver"
_FEW_VALUES, _EVENTS_OF_A_THING = 20, 6


def counted_rate(sample: Sample) -> list[Section]:
    trials = first(sample.usable("number"), _TRIALS_NAME)
    successes = first(sample.usable("number", "yes or no"), _SUCCESSES_NAME)
    if not (trials and successes):
        return []
    settings = [Setting("trials", trials.name), Setting("successes", successes.name)]
    return [_rate_section("Each row is a count of trials.", settings, sample)]


def event_rate(sample: Sample) -> list[Section]:
    used = status(sample)
    if successes := yes_or_no(sample, named=used is not None):
        used = None
    elif used and (success := condition(used.name, "=", likeliest(used.values)[:1])):
        successes = [success]
    if not successes:
        raise InputError(
            f"no field looks like an outcome. There are: {some_of(list(sample.fields))}. "
            "Name one yourself, as in `stream-bayes rate SOURCE --success FIELD=VALUE`."
        )
    settings = [Setting("success", successes[0], f"What makes it a success. {GUESS}")]
    if len(successes) > 1:
        settings = choices("success", successes)
    return [
        _of_things(sample, settings, used)
        or _rate_section("Each event is a trial.", settings, sample, used)
    ]


def _of_things(sample: Sample, settings: list[Setting], used: Field | None) -> Section | None:
    """If the events of one id are an impression and its click, or a payment's states."""
    fields = sample.usable("name", "number", "category", "yes or no")
    ids = [one for one in fields if one.is_usual and re.search(_THING_NAME, one.name)]
    ids.sort(key=lambda field: -len(field.values))
    thing = next((one for one in ids if used and _changes(sample, one, used)), None)
    if sample.reading.envelope and ids:
        thing = first(ids, "id") or ids[0]
    if thing is None:
        return None
    others = likeliest(used.values)[1:] if used else []
    shown = [value for value in others if re.search(_SHOWN, value)][:1]
    if (
        used
        and used.is_called(EVENT_NAME)
        and (exposure := shown and condition(used.name, "=", shown))
    ):
        joined = [
            Setting("unit", thing.name, f"What joins the events of one trial. {GUESS}"),
            Setting("exposure", exposure, "The event that makes it a trial."),
            *settings,
            Setting("within", "1h", "How soon after the exposure it must succeed.", is_on=False),
        ]
        exposures = sample.where(used.name, shown)
        return _rate_section("Each unit is a trial.", joined, exposures, used, thing)
    unsettled = [value for value in others if re.search(_UNSETTLED, value)]
    if not (unsettled or sample.reading.envelope or thing.name == sample.reading.id):
        return None
    keyed = [Setting("key", thing.name, f"It counts as its latest event has it. {GUESS}")]
    if used and unsettled and (settled := condition(used.name, "!=", unsettled)):
        keyed.append(Setting("where", settled, "It is no trial until it has settled."))
    return _rate_section("Each key is a trial.", keyed + settings, sample, used, thing)


def _changes(sample: Sample, thing: Field, state: Field) -> bool:
    """Whether each of its values has a few events, and some have several states."""
    if thing.is_called(UNIT_NAME) or thing.values.total() > _EVENTS_OF_A_THING * len(thing.values):
        return False
    states = defaultdict(set)
    for name, value in zip(sample.text(thing.name), sample.text(state.name), strict=True):
        states[name].add(value)
    return any(len(values - {None}) > 1 for name, values in states.items() if name)


def _rate_section(
    comment: str, settings: list[Setting], sample: Sample, *used: Field | None
) -> Section:
    names = [field.name for field in used if field]
    groups = [
        field
        for field in sample.usable("category", "name")
        if field.name not in names and field.is_usual and 2 <= len(field.values) <= _FEW_VALUES
    ]
    categories = (f for f in groups if f.kind == "category" and not f.is_called(UNIT_NAME))
    if by := first(groups, VARIANT_NAME) or next(categories, None):
        settings.append(Setting("by", [by.name], "A row for each value."))
    prior = Setting("prior", "5%:100", "A belief to start from: about 5%, worth 100 trials.", False)
    return Section("rates.main", comment, [*settings, prior])
