"""The parts that every dashboard is made of."""

from typing import NamedTuple

from grafana_foundation_sdk.builders import bargauge, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.builders import common as options
from grafana_foundation_sdk.models import common as kinds
from grafana_foundation_sdk.models import dashboard as schema

SHARE, COUNT, NUMBER, PER_SECOND, BYTES = "percentunit", "locale", "short", "suffix:/s", "bytes"
DASHED, DOTTED = [10, 10], [0, 10]
SECONDS, POINTS, DATE = "s", "suffix: points", "dateTimeAsIso"
MLE, MAP, PRIOR = "#e8791e", "#2f8fe0", "#8a94a3"
"""The live page's colours, between those of its light and its dark theme."""
ALARM = "#e02f44"
FEW = 6

# With FEW lines a query, this bounds a refresh over any range of time.
_POINTS = 200
_TAG = "stream-bayes"
_DATASOURCE = kinds.DataSourceRef(type_val="prometheus", uid="${datasource}")
_LAST = ["lastNotNull"]


class Query(NamedTuple):
    expression: str
    legend: str
    dashes: list[int] | None = None
    colour: str | None = None


class Series:
    """Selects the metrics of one prefix by a dashboard's variables."""

    def __init__(self, prefix, *variables, keep=()):
        """`keep` names the labels, beside the variables, that tell its series apart."""
        self.prefix, self.variables = f"stream_bayes_{prefix}", ("job", *variables)
        self._identity = (*self.variables, *keep)

    def raw(self, metric, **labels):
        fixed = [f'{name}="{value}"' for name, value in labels.items()]
        return f"{self.prefix}{metric}{{{', '.join(_chosen(self.variables) + fixed)}}}"

    def latest(self, metric, **labels):
        return self.once(f"last_over_time({self.raw(metric, **labels)}[$__range] @ end())")

    def __call__(self, metric, *keep, **labels):
        return self.once(self.raw(metric, **labels), *keep)

    def per_second(self, metric, *keep):
        return self.once(f"rate({self.raw(metric)}[$__rate_interval])", *keep)

    def once(self, expression, *keep):
        """Workers that share a store export one value, under whatever labels a scrape adds."""
        return f"max by ({', '.join([*self._identity, *keep])}) ({expression})"


class Few:
    """Like a Series, for only the rows that lead in one metric, however many rows there are."""

    def __init__(self, series, metric, pick="topk", among=""):
        # Ranked once, at the end of the range: a `topk` at each step gives any number of lines.
        self._series, self._leading = series, f"{pick}({FEW}, {series.latest(metric)}{among})"

    def __call__(self, metric, **labels):
        return f"{self._series(metric, **labels)} and {self._leading}"


def board(uid, title, variables, panels):
    links = dashboard.DashboardLink("Dashboards").type(schema.DashboardLinkType.DASHBOARDS)
    built = (
        dashboard.Dashboard(title)
        .uid(f"{_TAG}-{uid}")
        .tags([_TAG])
        .link(links.tags([_TAG]).keep_time(True))
        .time("now-15m", "now")
        .refresh("5s")
        .tooltip(schema.DashboardCursorSync.CROSSHAIR)
        .with_variable(dashboard.DatasourceVariable("datasource").type("prometheus"))
    )
    for one in variables:
        built.with_variable(one)
    for number, panel in enumerate(panels, start=1):
        built.with_panel(panel.id(number))
    finished = built.build()
    finished.links[0].placement = None  # The default hides the links in a menu.
    return finished


def choice(name, metric, *within, among=()):
    """A variable with one value of a metric's label, of those that other variables leave.

    Those `within` have one value, and those `among` any number.
    """
    # Here Grafana may turn backticks into double quotes, where the escapes of `:regex` fail.
    # So this uses its default format, which suits double quotes.
    matchers = [f'{one}="${{{one}}}"' for one in within]
    matchers += [f'{one}=~"${{{one}}}"' for one in among]
    selector = f"{metric}{{{', '.join(matchers)}}}" if within else metric
    return (
        dashboard.QueryVariable(name)
        .datasource(_DATASOURCE)
        .query(f"label_values({selector}, {name})")
        .refresh(schema.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(schema.VariableSort.ALPHABETICAL_ASC)
        # A backtick would end the query's string, so such a name can't be chosen.
        .regex("/^[^`]*$/")
    )


def any_of(name, metric, *among):
    """A variable with any number of values, and at first all."""
    return (
        choice(name, metric, "job", among=among)
        .multi(True)
        .include_all(True)
        .all_value("(?s).*")
        .current(schema.VariableOption(text="All", value="$__all"))
    )


def lines(title, meaning, unit, *queries, width=12):
    panel = (
        _panel(timeseries.Panel(), title, meaning, queries, instant=False)
        .unit(unit)
        .span(width)
        .height(9)
        .line_width(2)
        .max_data_points(_POINTS)
        .legend(
            options.VizLegendOptions()
            .show_legend(True)
            .display_mode(kinds.LegendDisplayMode.LIST)
            .placement(kinds.LegendPlacement.BOTTOM)
        )
        .tooltip(options.VizTooltipOptions().mode(kinds.TooltipDisplayMode.MULTI))
    )
    for place, query in enumerate(queries):
        changes = {}
        if query.dashes:
            style = {"fill": "dot" if query.dashes == DOTTED else "dash", "dash": query.dashes}
            changes |= {"custom.lineStyle": style, "custom.lineWidth": 1}
        if query.colour:
            changes["color"] = {"mode": "fixed", "fixedColor": query.colour}
        if changes:
            panel.override_by_query(_letter(place), _properties(changes))
    return panel


def with_band(panel, low, high):
    """Shade between the lines that have these two legends, and draw neither."""
    edge = {"custom.lineWidth": 0, "custom.showPoints": "never"}
    hidden = {"custom.hideFrom": {"legend": True, "tooltip": False, "viz": False}}
    fill = {"custom.fillBelowTo": low, "custom.fillOpacity": 15}
    panel.override_by_name(low, _properties(edge | hidden))
    return panel.override_by_name(high, _properties(edge | fill))


def with_marks(panel, legend):
    """Draw the line that has this legend as large points."""
    marks = {"custom.drawStyle": "points", "custom.pointSize": 7}
    return panel.override_by_name(legend, _properties(marks))


def bars(title, meaning, unit, query, width=12):
    return (
        _panel(bargauge.Panel(), title, meaning, [query], instant=True)
        .unit(unit)
        .span(width)
        .height(9)
        .min(0)
        .orientation(kinds.VizOrientation.HORIZONTAL)
        .display_mode(kinds.BarGaugeDisplayMode.BASIC)
        .color_scheme(_blue())
    )


def figures(title, meaning, unit, query, width=6):
    return _stat(title, meaning, [query], width).unit(unit).color_scheme(_blue())


def states(title, meaning, queries, words, width=6):
    """`words` gives each value's word and colour."""
    mapping = {
        str(value): schema.ValueMappingResult(text=word, color=colour)
        for value, (word, colour) in words.items()
    }
    return _stat(title, meaning, queries, width).mappings([schema.ValueMap(options=mapping)])


def _stat(title, meaning, queries, width):
    return (
        _panel(stat.Panel(), title, meaning, queries, instant=True)
        .span(width)
        .height(5)
        .graph_mode(kinds.BigValueGraphMode.NONE)
        .text_mode(kinds.BigValueTextMode.VALUE_AND_NAME)
    )


def _panel(panel, title, meaning, queries, *, instant):
    panel.title(title).description(meaning).datasource(_DATASOURCE)
    if instant:
        panel.reduce_options(options.ReduceDataOptions().calcs(_LAST))
    for place, query in enumerate(queries):
        target = prometheus.Dataquery().ref_id(_letter(place)).datasource(_DATASOURCE)
        target.expr(query.expression).legend_format(query.legend)
        panel.with_target(target.instant() if instant else target.range())
    return panel


def _chosen(variables):
    # In backticks, a name's quotes, backslashes and line breaks need no further escaping.
    return [f"{name}=~`${{{name}:regex}}`" for name in variables]


def _properties(changes):
    return [schema.DynamicConfigValue(*change) for change in changes.items()]


def _blue():
    return dashboard.FieldColor().mode(schema.FieldColorModeId.FIXED).fixed_color("blue")


def _letter(place):
    return chr(ord("A") + place)
