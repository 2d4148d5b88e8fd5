"""The groups that a caller asks for, as keys."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import polars as pl

from stream_bayes import limits
from stream_bayes.errors import InputError, LimitError, did_you_mean
from stream_bayes.events.dicts import as_json
from stream_bayes.events.values import text_of
from stream_bayes.models.keys import group_key

# Text that `text_of` would leave as it is. Calling that takes longer than a lookup may.
_PLAIN = re.compile(r"[\w/:@#-]+(?: [\w/:@#-]+)*", re.ASCII)


def keys_of(groups: Any, by: Sequence[str], decimal: str | None) -> list[str]:
    """Values are read as an event's are, so 7, 7.0 and " 7" name one group."""
    example = dict.fromkeys(by, "…")
    if isinstance(groups, str | bytes) or not isinstance(groups, Sequence):
        raise InputError(f"groups: give a list, such as [{example}].")
    if len(groups) > limits.LOOKUP_GROUPS:
        raise LimitError(f"groups: ask for at most {limits.LOOKUP_GROUPS:,} at a time.")
    texts, fields = [], set(by)
    for place, group in enumerate(groups):
        if not isinstance(group, Mapping):
            raise InputError(f"groups[{place}]: give each as {example}.")
        if group.keys() != fields:
            raise InputError(f"groups[{place}]: {_wrong_fields(group, by)}")
        texts += [_text(group[field], place, field) for field in by]
    odd = [at for at, text in enumerate(texts) if text is not None and not _PLAIN.fullmatch(text)]
    if odd:
        spelled = text_of(pl.Series([texts[at] for at in odd], dtype=pl.String), decimal)
        for at, text in zip(odd, spelled, strict=True):
            texts[at] = text
    return [group_key(texts[at * len(by) : (at + 1) * len(by)]) for at in range(len(groups))]


def _wrong_fields(group: Mapping[Any, Any], by: Sequence[str]) -> str:
    for field in group:
        if field not in by:
            hint = did_you_mean(str(field)[:100], by) or " The model has no `by`, so ask for {}."
            return f'"{str(field)[:100]}" is not a field of the groups.{hint}'
    absent = next(field for field in by if field not in group)
    return f'"{absent}" is missing. Give null for the group that has no value there.'


def _text(value: Any, place: int, field: str) -> str | None:
    try:
        if type(value) is not str:
            value = msgspec.json.decode(as_json(value))
        if value is None:
            return None
        if isinstance(value, str | int | float):
            text = value if isinstance(value, str) else as_json(value).decode()
            if len(text.encode()) <= limits.NAME_BYTES:
                return text
    except (TypeError, ValueError, OverflowError, RecursionError):
        pass
    raise InputError(
        f"groups[{place}].{field}: give a number, null, or text of up to "
        f"{limits.NAME_BYTES:,} bytes."
    )
