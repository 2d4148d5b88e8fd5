"""Printing figures as Markdown: the median of the rounds, their range, and the verdict."""

import operator
from statistics import median

_BOUNDS = {
    "at least": operator.ge,
    "over": operator.gt,
    "at most": operator.le,
    "under": operator.lt,
}


def heading(title, *columns):
    print(f"\n### {title}\n")
    row(*columns or ("", "Median", "Range", "Target"))
    row(*["---"] * (len(columns) or 4))


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def figure(name, values, bound=None, target=None):
    """A row for one figure. `bound` is "at least", "over", "at most" or "under"."""
    middle = median(values)
    spread = f"{number(min(values))} – {number(max(values))}" if len(values) > 1 else "one run"
    row(name, number(middle), spread, verdict(middle, bound, target) if bound else "")


def verdict(value, bound, target):
    return f"{bound} {target:g}: {'met' if _BOUNDS[bound](value, target) else '**missed**'}"


def speeds(results):
    for name, runs in results.items():
        figure(name, [run.speed for run in runs])


def ratios(above, below, of="speed"):
    """Round by round, so that what slows the machine for a while slows both sides."""
    return [getattr(a, of) / getattr(b, of) for a, b in zip(above, below, strict=True)]


def number(value):
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 or not rounded else f"{value:#.3g}"
