"""One person who is to be erased: which events are theirs, and where else their ids stand."""

import json
import re
import secrets
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from stream_bayes.events.events import Events
from stream_bayes.events.records import Mask

IdFields = Mapping[str, str | None]
"""The fields that say whose an event is, each with the field that overrules it, if any. An event
on someone's device is not theirs while another is signed in."""

_DISTINCTIVE_LENGTH = 8


def is_distinctive(id_: str) -> bool:
    """A shorter id, such as 12, may be any other field's value by chance."""
    return len(id_) >= _DISTINCTIVE_LENGTH


def is_unique(id_: str) -> bool:
    """Whether it names the same person in every field. Digits may number something else too."""
    return is_distinctive(id_) and not id_.isdigit()


def event_id_fields(stored: Mapping[str, Any]) -> IdFields:
    """From a model's fingerprint."""
    return {field: None for source in stored["sources"].values() for field in source.get("id", ())}


def merged(several: Iterable[IdFields]) -> IdFields:
    fields: dict[str, str | None] = {}
    for field, overruling in (pair for one in several for pair in one.items()):
        fields[field] = fields.get(field) or overruling
    return fields


def events_of(
    events: Events, fields: IdFields, among: Callable[[str, pl.Series], list[str]]
) -> Mask:
    """The events of some people. `among` picks their ids from a field's values."""
    found = np.zeros(len(events), np.bool_)
    for field, overruling in fields.items():
        ids = events.identifier(field)
        named = ids.is_in(among(field, ids)).fill_null(False)
        if overruling:
            named &= events.identifier(overruling).is_null()
        found |= named.to_numpy()
    return found


class Person:
    def __init__(self, ids: Iterable[str], fields: IdFields) -> None:
        self.ids, self.fields = sorted(ids), fields
        # Others' events keep a value where they named the person, so their counts stay whole.
        self._stand_ins = {one: f"erased{secrets.token_hex(6)}" for one in self.ids}

    def is_named_by(self, field: str) -> bool:
        return field.lower() in map(str.lower, self.fields)

    def owns(self, events: Events) -> Mask:
        return events_of(events, self.fields, lambda _field, _values: self.ids)

    def is_mentioned(self, text: str) -> bool:
        return any(pattern.search(text) for pattern, _ in self._mentions)

    def redacted(self, text: str) -> str:
        """With a stand-in wherever it is clear that the text names the person."""
        for pattern, replacement in self._mentions:
            text = pattern.sub(replacement, text)
        return text

    def redacted_json(self, text: str) -> str:
        """The same, where a stand-in for a number needs quotes."""
        for one in filter(str.isdigit, filter(is_distinctive, self.ids)):
            as_value = re.compile(rf'"(?:[^"\\]|\\.)*"|(?<![\w.-])({one})(?![\w.])')
            quoted = f'"{self._stand_ins[one]}"'
            text = as_value.sub(lambda found: quoted if found[1] else found[0], text)  # noqa: B023
        return self.redacted(text)

    @cached_property
    def _mentions(self) -> list[tuple[re.Pattern[str], str]]:
        names = "|".join(re.escape(field.rpartition(".")[2]) for field in self.fields)
        mentions = []
        for one, stand_in in self._stand_ins.items():
            spelled = "".join(map(_any_spelling, one))
            if is_distinctive(one):
                # A percent or backslash escape before it ends in a letter or a digit.
                start = r"(?:(?<![^\W_])|(?<=%[0-9A-F]{2})|(?<=\\[nt]))"
                mentions.append((re.compile(rf"{start}{spelled}(?![^\W_])"), stand_in))
            elif names:
                in_id_field = rf'("(?i:{names})"\s*:\s*)(?:"{spelled}"|{spelled}(?![\w.]))'
                mentions.append((re.compile(in_id_field), rf'\1"{stand_in}"'))
        return mentions


def _any_spelling(letter: str) -> str:
    """As it is, as JSON may escape it, and as a URL does."""
    if letter.isascii() and letter.isalnum():
        return letter
    escaped = json.dumps(letter)[1:-1] if ord(letter) > 127 else f"\\u{ord(letter):04x}"
    in_url = "".join(f"%{byte:02x}" for byte in letter.encode())
    others = "|".join(map(re.escape, (escaped, in_url, f"\\{letter}")))
    return f"(?:{re.escape(letter)}|(?i:{others}))"
