"""Tables for spreadsheets, in which users' text must stay text."""

import polars as pl

# A plain negative number is no formula.
_NUMBER, _FORMULA = r"^-[0-9]+(\.[0-9]+)?$", r"^\s*[=+\-@]|^[\t\r]"


def as_text(table: pl.DataFrame) -> pl.DataFrame:
    """With an apostrophe before each cell or heading that a spreadsheet would run as a formula."""
    headings = pl.DataFrame({"name": table.columns}, {"name": pl.String}).select(_guarded("name"))
    texts = (name for name, kind in table.schema.items() if kind == pl.String)
    guarded = table.with_columns(_guarded(table[name]) for name in texts)
    return guarded.rename(dict(zip(table.columns, headings.to_series(), strict=True)))


def _guarded(column: str | pl.Series) -> pl.Expr:
    cells = pl.col(column) if isinstance(column, str) else pl.lit(column)
    is_formula = cells.str.contains(_FORMULA) & ~cells.str.contains(_NUMBER)
    return pl.when(~is_formula).then(cells).otherwise("'" + cells)
