"""The flags that several commands share. Each has the name of its key in a config."""

from collections.abc import Collection
from dataclasses import MISSING, asdict, dataclass, field, fields, make_dataclass
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from cyclopts import Group, Parameter

from stream_bayes.cli.logs import configure_logs
from stream_bayes.errors import ConfigError
from stream_bayes.models.settings import Model
from stream_bayes.settings import Settings, help_of
from stream_bayes.sources.settings import SourceSettings

STDOUT = Path("-")

DASH = Parameter(allow_leading_hyphen=True)
"""For a value that may be `-`, or start with it."""
SourceArgument = Annotated[
    str, DASH, Parameter(help="A path or glob, `-` for stdin, or `kafka://host:port/topic`.")
]


def flags_of(
    settings: type[Settings], *, required: Collection[str] = (), omit: Collection[str] = ()
) -> Any:
    """A dataclass with a flag for each setting but tables. A flag that isn't given is None."""
    hints = get_type_hints(settings)
    flags: list[tuple[str, Any, Any]] = []
    declared = list(fields(settings))
    if issubclass(settings, Model):  # Its own settings come before those that every model has.
        own, common = settings.__annotations__, Model.__annotations__
        declared.sort(key=lambda setting: (setting.name in common, setting.name not in own))
    for setting in declared:
        if setting.name in omit or get_origin(hints[setting.name]) is dict:
            continue
        hint, meaning = _flag_type(hints[setting.name]), help_of(settings, setting.name)
        if setting.name in required or setting.default is MISSING:
            default: Any = field()
        else:
            meaning += f" By default, {setting.default}." if setting.default else ""
            hint, default = hint | None, field(default=None)
        flags.append((setting.name, Annotated[hint, Parameter(help=meaning)], default))
    # Left in the module `types`, the class would pass with cyclopts for a built-in setting.
    made = make_dataclass("Flags", flags, namespace={"__module__": __name__}, kw_only=True)
    return Parameter(name="*")(made)


def _flag_type(hint: Any) -> Any:
    """A flag that takes a list may be repeated. One that may be text is always text."""
    choices = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    if list[str] in choices:
        return list[str]
    return str if str in choices or hint is Any else hint


ReadingFlags: Any = Parameter(group=Group.create_ordered("Reading events"))(
    flags_of(SourceSettings, omit=["url", "group", "write_key", "origins"])
)


@Parameter(name="*", group=Group.create_ordered("Running"))
@dataclass(frozen=True, kw_only=True)
class RunningFlags:
    store: str | None = None
    """Keep the counts in this SQLite file or `postgresql://` database, and add only what is new."""
    follow: bool = False
    """Wait for more events, until stopped."""
    listen: str | None = None
    """Serve the page, the report and metrics at this HOST:PORT."""


@Parameter(name="*", group=Group.create_ordered("Output"))
@dataclass(frozen=True, kw_only=True)
class OutputFlags:
    json: bool = False
    """Print the report as JSON."""
    csv: bool = False
    """Print the report's rows as CSV."""
    html: Path | None = None
    """Also write the report's page to this file."""
    sort: str | None = None
    """Rank the rows by this figure, highest first, or by a field of their group."""
    top: int | None = None
    """Only the first so many rows, by default by their MAP."""
    bottom: int | None = None
    """Only the last so many rows."""

    def __post_init__(self) -> None:
        if self.json and self.csv:
            raise ConfigError("give --json or --csv, not both.")
        if self.html:
            _check_may_hold_page(self.html)

    @property
    def is_table(self) -> bool:
        return not (self.json or self.csv)


@Parameter(name="*", group=Group.create_ordered("Looking back"))
@dataclass(frozen=True, kw_only=True)
class PeriodFlags:
    since: str | None = None
    """Count a rate from this time on, in place of any window."""
    until: str | None = None
    """Count a rate up to this time, which is not included."""
    step: str | None = None
    """Give a row for each period of this length, such as 1h or 1d."""


@Parameter(name="*", group=Group.create_ordered("Logs"))
@dataclass(frozen=True, kw_only=True)
class LogFlags:
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], Parameter(env_var="STREAM_BAYES_LOG_LEVEL")
    ] = "info"
    """The least that is logged. `debug` adds a line for each HTTP request."""
    log_format: Annotated[Literal["text", "json"], Parameter(env_var="STREAM_BAYES_LOG_FORMAT")] = (
        "text"
    )
    """`json` writes an object on each line."""

    def apply(self) -> None:
        configure_logs(self.log_level, as_json=self.log_format == "json")


READING, RUNNING, OUTPUT, PERIOD = ReadingFlags(), RunningFlags(), OutputFlags(), PeriodFlags()
LOGS = LogFlags()


def source_settings(url: str, reading: ReadingFlags) -> SourceSettings:
    return SourceSettings(url=url, **given(**asdict(reading)))


def given(**flags: Any) -> dict[str, Any]:
    """Drop the flags that were not given, so that the settings' own defaults apply."""
    return {name: value for name, value in flags.items() if value is not None}


def _check_may_hold_page(path: Path) -> None:
    """A page replaces only an earlier page, or an empty file."""
    if path.is_dir() or not path.parent.is_dir():
        raise ConfigError(f"html: {path} must be a file in a folder that exists.")
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as file:
            head = file.read(1_024)
        if not (head.startswith(b"<!doctype html>") and b"<title>stream-bayes</title>" in head):
            raise ConfigError(
                f"html: {path} is there already, and is no saved page. Name another file."
            )
