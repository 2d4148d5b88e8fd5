"""The fields and conditions that settings name: which events meet them, and which seem wrong."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from stream_bayes.events.conditions import Condition
from stream_bayes.events.events import Events
from stream_bayes.events.records import Mask, Rejection
from stream_bayes.settings import Names, listed

PATTERN_EVENTS = 5
"""So many rejects for one reason suggest a wrong setting, and not a few bad events."""


class FieldUse(NamedTuple):
    field: str
    setting: str
    required: bool = True
    """Whether a source that never has this field must be a mistake."""


class Mistake(NamedTuple):
    """A setting that seems wrong, given the events."""

    setting: str
    message: str
    certain: bool
    """Whether it can't be explained by a rare event that is yet to come."""


def fields_named(**by_setting: Names | None) -> list[FieldUse]:
    return [FieldUse(name, key) for key, names in by_setting.items() for name in listed(names)]


def fields_in(parsed: Sequence[Condition], setting: str, required: bool = True) -> list[FieldUse]:
    return [FieldUse(one.field, setting, required and one.needs_field) for one in parsed]


def all_hold(parsed: Sequence[Condition], events: Events) -> Mask:
    holds = np.ones(len(events), dtype=np.bool_)
    for condition in parsed:
        holds &= condition.holds(events)
    return holds


def unclear(parsed: Sequence[Condition], events: Events) -> list[Rejection]:
    """The events that might meet every condition, if only their values could be read."""
    rejections = [rejection for condition in parsed for rejection in condition.unread(events)]
    for condition in parsed if rejections else ():
        unread = (rejection.mask for rejection in condition.unread(events))
        may_hold = np.logical_or.reduce([condition.holds(events), *unread])
        rejections = [Rejection(reason, mask & may_hold) for reason, mask in rejections]
    return rejections


def misread_as_yes_or_no(
    parsed: Sequence[Condition], setting: str, rejects: Mapping[str, int], tolerated: int
) -> list[Mistake]:
    """The fields that were taken for yes or no, and too often hold something else."""
    return [
        Mistake(
            setting,
            f'{others:,} values of "{one.field}" are neither yes nor no, so a rate of the rest '
            f'would mislead. Write a condition, such as "{one.field}>=4" or "{one.field}=VALUE".',
            certain=True,
        )
        for one in parsed
        if (others := rejects.get(f"{one.field} is not yes or no", 0)) > tolerated
        and others >= PATTERN_EVENTS
    ]
