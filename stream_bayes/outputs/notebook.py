"""The report that the library hands out, and its polars frames, whose group's values come first."""

import html
import io
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Self

import msgspec
import polars as pl
from rich.console import Console

from stream_bayes.errors import ConfigError, StoreError
from stream_bayes.outputs.page import Origin, static_page
from stream_bayes.outputs.table import MOST_ROWS, ReportTables
from stream_bayes.report import Curve, Group, Report

_ROWS_OF_A_LONG_REPORT = 20


class NotebookReport(Report, dict=True):
    """Every model's figures, by the model's name: as objects, dicts, JSON, frames or a page.

    >>> from stream_bayes import Rate, Updater
    >>> updater = Updater({"signup": Rate(success="converted")})
    >>> updater.update([{"converted": True}, {"converted": False}])
    >>> report = updater.report()
    >>> report["signup"].rows[0].mle
    0.5
    >>> report.to_dict()["models"]["signup"]["events"]
    2
    >>> report.to_json()
    '{"models":{"signup":{"kind":"rate","events":2,...}}}'
    """

    @classmethod
    def of(cls, report: Report, origin: Origin) -> Self:
        made = cls(report.models)
        made.__dict__["origin"] = origin
        return made

    def frame(self, model: str | None = None) -> pl.DataFrame:
        """A model's rows. Its name may be left out where there is only one.

        >>> from stream_bayes import Rate, Updater
        >>> updater = Updater({"signup": Rate(success="converted")})
        >>> updater.update([{"converted": True}, {"converted": False}])
        >>> updater.report().frame().select("trials", "mle").row(0)
        (2, 0.5)
        """
        if model is None and len(self.models) > 1:
            raise ConfigError(f"frame: name one of the models: {', '.join(self.models)}.")
        rows = map(msgspec.to_builtins, self[model or next(iter(self.models))].rows)
        flat = [_named(row.pop("group"), row) | row for row in rows]
        return pl.DataFrame(flat, infer_schema_length=None)

    def to_html(self) -> str:
        """The page, with its charts, as one file.

        >>> from stream_bayes import Rate, Updater
        >>> updater = Updater({"signup": Rate(success="converted")})
        >>> updater.update([{"converted": True}, {"converted": False}])
        >>> updater.report().to_html().lower()
        '<!doctype html>...'
        """
        return static_page(self, self.__dict__["origin"])

    def __str__(self) -> str:
        return self._tables(MOST_ROWS)

    def _tables(self, most: int) -> str:
        written = io.StringIO()
        console = Console(file=written, width=1_000, color_system=None, force_jupyter=False)
        console.print(ReportTables(self, most, "which frame() has"))
        return written.getvalue().rstrip()

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        is_long = any(len(model.rows) > MOST_ROWS for model in self.models.values())
        if is_long or any(model.rows_left_out for model in self.models.values()):
            text = self._tables(_ROWS_OF_A_LONG_REPORT if is_long else MOST_ROWS)
            return {"text/plain": text, "text/html": f"<pre>{html.escape(text)}</pre>"}
        try:
            whole = self.to_html()
        except StoreError:  # A report outlives its `with` block, but history stays in the store.
            whole = static_page(self, replace(self.__dict__["origin"], history=lambda *_: []))
        table, page = html.escape(str(self)), html.escape(whole)
        size = 'width="100%" height="780" style="border: 0"'
        frame = f'<iframe srcdoc="{page}" title="stream-bayes" sandbox="allow-scripts" {size}>'
        return {"text/plain": str(self), "text/html": f"<pre>{table}</pre>{frame}</iframe>"}


def history_frame(curves: Sequence[Curve]) -> pl.DataFrame:
    frames = []
    for curve in curves:
        steps = pl.DataFrame(curve.columns, strict=False)
        if "time" in steps.columns:
            steps = steps.with_columns(pl.col("time").cast(pl.Int64).cast(pl.Datetime("us", "UTC")))
        group = _named(curve.group, curve.columns)
        names = (pl.lit(value, pl.String).alias(name) for name, value in group.items())
        frames.append(steps.select(*names, pl.all()))
    filled = [frame for frame in frames if len(frame)]
    return pl.concat(filled, how="diagonal_relaxed") if filled else pl.DataFrame()


def _named(group: Group, taken: Iterable[str]) -> dict[str, Any]:
    """A field that has a figure's name, such as `map`, becomes `by_map`."""
    return {f"by_{field}" if field in taken else field: value for field, value in group.items()}
