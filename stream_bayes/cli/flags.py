"""The flags that several commands share. Each has the name of its key in a config."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Group, Parameter

from stream_bayes.cli.logs import configure_logs
from stream_bayes.errors import ConfigError

if TYPE_CHECKING:
    from stream_bayes.sources.settings import SourceSettings

STDOUT = Path("-")

SourceArgument = Annotated[
    str,
    Parameter(
        allow_leading_hyphen=True,
        help="A path or glob, `-` for stdin, or `kafka://host:port/topic`.",
    ),
]


@Parameter(name="*", group=Group.create_ordered("Reading events"))
@dataclass(frozen=True, kw_only=True)
class ReadingFlags:
    time: str | None = None
    """The field with each event's time."""
    id: str | None = None
    """The field with each event's id. A repeated id counts once."""
    timezone: str | None = None
    """The zone of times that name none. By default, UTC."""
    date_order: Literal["day-first", "month-first"] | None = None
    """How to read a date such as 01/02/2025."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, for a number such as 1,234."""
    format: Literal["jsonl", "json", "csv", "tsv", "parquet", "xlsx"] | None = None
    """A file's format, where its name doesn't say."""
    encoding: str | None = None
    """A text file's encoding. By default, UTF-8."""
    separator: str | None = None
    """The character between the cells of a CSV file."""
    sheet: str | None = None
    """The sheet of an .xlsx file."""
    client: Literal["kafka-python", "confluent"] | None = None
    """The Kafka client. `confluent` is faster."""
    registry: str | None = None
    """The Schema Registry's URL, for Avro records."""

    def settings(self, url: str) -> "SourceSettings":
        from stream_bayes.sources.settings import SourceSettings

        return SourceSettings(url=url, **given(**asdict(self)))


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
