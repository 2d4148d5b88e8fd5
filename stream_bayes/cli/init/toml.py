"""Rendering a commented TOML config. Text from events is always escaped."""

import re
from collections.abc import Iterable, Sequence
from textwrap import wrap
from typing import NamedTuple

from stream_bayes.errors import ConfigError

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
_UNWRITABLE = re.compile(r"\$\{\w+\}|[\ud800-\udfff]")
_WIDTH = 96


class Setting(NamedTuple):
    key: str
    value: str | list[str] | dict[str, str] | bool
    comment: str = ""
    is_on: bool = True
    """A setting that is off is written commented out, as a suggestion."""


class Section(NamedTuple):
    name: str
    comment: str
    settings: Sequence[Setting]


def is_writable(text: str) -> bool:
    """In a config, `${NAME}` would read the environment."""
    return not _UNWRITABLE.search(text)


def key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _value(name)


def document(sections: Iterable[Section]) -> str:
    lines: list[str] = []
    for name, comment, settings in sections:
        lines += [*_comment(comment), *([f"[{name}]"] if name else [])]
        for setting in settings:
            line = f"{setting.key} = {_value(setting.value)}"
            lines += [*_comment(setting.comment), line if setting.is_on else f"# {line}"]
        lines.append("")
    return "\n".join(lines)


def _comment(text: str) -> list[str]:
    return [f"# {line}" for line in wrap(_escaped(text), _WIDTH, break_long_words=False)]


def _value(value: str | list[str] | dict[str, str] | bool) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{name} = {_value(one)}' for name, one in value.items())} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(_value, value))}]"
    if value != value.encode(errors="replace").decode():
        raise ConfigError(f"{value!a} is not UTF-8, so a config can't hold it.")
    quoted = value.replace("\\", "\\\\").replace('"', '\\"')
    return f'"{_escaped(quoted)}"'


def _escaped(text: str) -> str:
    return _CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
