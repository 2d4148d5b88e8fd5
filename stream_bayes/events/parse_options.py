"""The settings that say how a source's events are read."""

import re
from dataclasses import dataclass
from itertools import filterfalse
from typing import Literal
from zoneinfo import available_timezones

from stream_bayes.errors import ConfigError, did_you_mean
from stream_bayes.settings import Settings, ShapesCounts, setting_named

CHANGE_TIME = "$changed"
"""The field with the time of a Debezium change."""

_OFFSET = re.compile(r"(?:UTC|GMT)? ?([-+−]) ?(0?[0-9]|1[0-4])(?::?([0-5][0-9]))?", re.IGNORECASE)
# In these names the sign means the opposite of the usual, so none is ever suggested.
_REVERSED = re.compile(r"Etc/GMT[-+]0?[1-9].*", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class ParseOptions(Settings):
    time: ShapesCounts[str | None] = None
    """The field with the event's time."""
    id: ShapesCounts[str | None] = None
    """The field with the event's id; a repeat counts once."""
    envelope: ShapesCounts[Literal["debezium"] | None] = None
    """`debezium`, if each record is a change to a row. Fields are then the row's own, and `time` is
    by default the change's."""
    timezone: ShapesCounts[str] = "UTC"
    """The zone of times that name none, as Europe/Paris."""
    date_order: ShapesCounts[Literal["day-first", "month-first"] | None] = None
    """How to read a date such as 01/02/2025."""
    decimal: ShapesCounts[Literal[".", ","] | None] = None
    """The decimal mark, for a number such as 1,234."""
    format: Literal["jsonl", "json", "csv", "tsv", "parquet", "xlsx"] | None = None
    """A file's format, where its name doesn't say."""
    encoding: str = "utf-8"
    """A text file's encoding."""
    separator: str | None = None
    """The character between the cells of a CSV file."""
    sheet: str | None = None
    """The sheet of an .xlsx file."""

    def _check(self) -> None:
        from stream_bayes.events.paths import check_field  # Too slow to import for `--help`.

        if self.envelope and self.time is None:
            object.__setattr__(self, "time", CHANGE_TIME)
        for setting, name in {"time": self.time, "id": self.id}.items():
            if name is not None:
                with setting_named(setting):
                    check_field(name)
        with setting_named("timezone"):
            _check_timezone(self.timezone)
        with setting_named("encoding"):
            _check_encoding(self.encoding)
        if self.separator in ("\\t", "tab"):
            object.__setattr__(self, "separator", "\t")
        if self.separator is not None and (
            len(self.separator.encode(errors="replace")) != 1 or self.separator in '"\r\n'
        ):
            raise ConfigError('separator: give one ASCII character, such as ";", or "tab".')

    @property
    def is_stream(self) -> bool:
        """Whether many producers write here, so that one's odd value must not stop the rest."""
        return False


def utc_offset(zone: str) -> int | None:
    """Seconds east of Greenwich for `UTC+2`, `GMT-5` or `+05:30`. None for a zone's name."""
    if not (found := _OFFSET.fullmatch(zone.strip())):
        return None
    return (int(found[2]) * 60 + int(found[3] or 0)) * (60 if found[1] == "+" else -60)


def _check_timezone(name: str) -> None:
    if name == "UTC" or utc_offset(name) is not None:
        return
    zones = {zone for zone in available_timezones() if zone not in ("localtime", "Factory")}
    if name not in zones and re.search(r"[-+−] ?[0-9]", name):
        raise ConfigError(f'"{name}" is not a zone such as Europe/Paris, nor an offset as ±HH:MM.')
    if name not in zones:
        cities = [zone for zone in zones if zone.casefold().endswith(f"/{name.casefold()}")]
        hint = did_you_mean(min(cities, default=name), filterfalse(_REVERSED.fullmatch, zones))
        raise ConfigError(f'"{name}" is not a zone such as Europe/Paris.{hint}')


def _check_encoding(name: str) -> None:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise ConfigError(f'"{name}" is not an encoding such as cp1252 or utf-16.') from None
