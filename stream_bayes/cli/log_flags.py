"""How a command that keeps running logs."""

from dataclasses import dataclass
from typing import Annotated, Literal

from cyclopts import Group, Parameter

from stream_bayes.cli.terminal import configure_logs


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


LOGS = LogFlags()
