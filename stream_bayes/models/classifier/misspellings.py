"""Telling a misspelt feature or label from one that is merely new."""

import re
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from itertools import takewhile
from operator import eq
from typing import NamedTuple

from stream_bayes import limits

_SEPARATORS = re.compile(r"[\s_-]")
_LETTERED = re.compile(r"(?<=[\s_-])\w$")
# In a shorter name, another first letter makes another word: `age` and `page`.
_SHORTEST_WITH_ANY_EDIT = 5
_SHORTEST_WITH_AN_EDIT = 3
_MOST_LABELS_NAMED = 10
_TIMES_AS_COMMON = 5


class Misspelling(NamedTuple):
    given: str
    feature: str

    def __str__(self) -> str:
        return (
            f'"{self.given}" is not a feature. Did you mean "{self.feature}"? '
            f'If not, give "{self.feature}" too, as null'
        )


def misspelling(
    given: Collection[str], features: tuple[str, ...], known: Iterable[str]
) -> Misspelling | None:
    """The first name that isn't `known`, and looks like a feature that isn't given."""
    for name in given:
        if name not in features and len(name) <= limits.NAME_BYTES:
            for feature in _resembled(name, features):
                named = {other.strip().lower() for other in given}
                if feature.lower() not in named and name.lower() not in map(str.lower, known):
                    return Misspelling(name, feature)
    return None


def misspelt_labels(events: Mapping[str, float]) -> list[str]:
    """Warnings of the classes that are one typo away from a far commoner one."""
    alike = _alike(tuple(name for name, count in events.items() if count > 0))
    return [
        f'The label "{typed}" looks like a misspelling of "{meant}", and is a class of its own. '
        "If it is wrong, `unlearn` it by its label."
        for typed, meant in alike
        if events[meant] >= _TIMES_AS_COMMON * events[typed]
    ][:_MOST_LABELS_NAMED]


@lru_cache(maxsize=16)
def _alike(labels: tuple[str, ...]) -> list[tuple[str, str]]:
    """Labels that differ only in case have a warning of their own."""
    plain = {label: _SEPARATORS.sub("", label.casefold()) for label in labels}
    return [
        (typed, meant)
        for meant, own in plain.items()
        if len(own) >= _SHORTEST_WITH_ANY_EDIT - 1
        for typed, other in plain.items()
        if (own[:2] == other[:2] or own[-1:] == other[-1:])
        and typed.casefold() != meant.casefold()
        # `tier_a` and `tier_b` are lettered, as `line1` and `line2` are numbered.
        and _LETTERED.sub("", typed) != _LETTERED.sub("", meant)
        and _is_within_one_edit(other, own)
    ]


@lru_cache(maxsize=4_096)
def _resembled(name: str, features: tuple[str, ...]) -> list[str]:
    parts = _parts(name)
    return [
        feature
        for feature, own in zip(features, map(_parts, features), strict=True)
        if "".join(parts) == "".join(own)
        or (len(parts) == len(own) and all(map(_is_within_one_edit, parts, own)))
    ]


@lru_cache(maxsize=4_096)
def _parts(name: str) -> list[str]:
    return _SEPARATORS.sub("", name.casefold()).split(".")


def _is_within_one_edit(typed: str, meant: str) -> bool:
    """Equal, or a letter is added, dropped, changed, or swapped with the next."""
    if typed == meant:
        return True
    if abs(len(typed) - len(meant)) > 1 or len(meant) < _SHORTEST_WITH_AN_EDIT:
        return False
    same = sum(takewhile(bool, map(eq, typed, meant)))
    one, other = typed[same:], meant[same:]
    if one[:2] == other[1::-1] and one[2:] == other[2:]:
        return True
    if not same and len(meant) < _SHORTEST_WITH_ANY_EDIT:
        return False
    # A digit numbers a field, as in `line1` and `line2`.
    edits = ((one[:a] + other[:b], one[a:] == other[b:]) for a, b in ((1, 0), (0, 1), (1, 1)))
    return any(rest_is_equal and not edit.isdigit() for edit, rest_is_equal in edits)
