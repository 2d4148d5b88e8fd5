"""The parts that every dashboard is made of."""

from typing import NamedTuple

from grafana_foundation_sdk.builders import bargauge, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.builders import common as options
from grafana_foundation_sdk.models import common as kinds
from grafana_foundation_sdk.models import dashboard as schema

SHARE, COUNT, NUMBER, PER_SECOND, BYTES = "percentunit", "locale", "short", "suffix:/s", "bytes"
DASHED, DOTTED = [10, 10], [0, 10]

_TAG = "stream-bayes"
_DATASOURCE = kinds.DataSourceRef(type_val="prometheus", uid="${datasource}")
_LAST = ["lastNotNull"]


class Query(NamedTuple):
    expression: str
    legend: str
    dashes: list[int] | None = None


class Series:
    """Selects the metrics of one prefix by a dashboard's variables."""

    def __init__(self, prefix, *variables):
        self.prefix, self.variables = f"stream_bayes_{prefix}", variables

    def raw(self, metric, **labels):
        # In backticks, a name's quotes, backslashes and line breaks need no further escaping.
        chosen = [f"{name}=~`${{{name}:regex}}`" for name in self.variables]
        fixed = [f'{name}="{value}"' for name, value in labels.items()]
        return f"{self.prefix}{metric}{{{', '.join(chosen + fixed)}}}"

    def __call__(self, metric, **labels):
        """Workers that share a store export the same value, which must not be added up."""
        return f"max without (instance) ({self.raw(metric, **labels)})"

    def per_second(self, metric):
        return f"max without (instance) (rate({self.raw(metric)}[$__rate_interval]))"


def board(uid, title, series, listed_by, panels):
    """`listed_by` is the metric whose labels fill the variables."""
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
    for name in series.variables:
        built.with_variable(_variable(name, series.prefix + listed_by))
    for number, panel in enumerate(panels, start=1):
        built.with_panel(panel.id(number))
    finished = built.build()
    finished.links[0].placement = None  # The default hides the links in a menu.
    return finished


def lines(title, meaning, unit, *queries, width=12):
    panel = (
        _panel(timeseries.Panel(), title, meaning, queries, instant=False)
        .unit(unit)
        .span(width)
        .height(9)
        .line_width(2)
        .legend(
            options.VizLegendOptions()
            .show_legend(True)
            .display_mode(kinds.LegendDisplayMode.LIST)
            .placement(kinds.LegendPlacement.BOTTOM)
        )
        .tooltip(options.VizTooltipOptions().mode(kinds.TooltipDisplayMode.MULTI))
    )
    for place, query in enumerate(queries):
        if query.dashes:
            style = {"fill": "dot" if query.dashes == DOTTED else "dash", "dash": query.dashes}
            changes = {"custom.lineStyle": style, "custom.lineWidth": 1}
            panel.override_by_query(
                _letter(place), [schema.DynamicConfigValue(*change) for change in changes.items()]
            )
    return panel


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


def _variable(name, metric):
    selector = metric if name == "model" else f'{metric}{{model=~"$model"}}'
    return (
        dashboard.QueryVariable(name)
        .datasource(_DATASOURCE)
        .query(f"label_values({selector}, {name})")
        .refresh(schema.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(schema.VariableSort.ALPHABETICAL_ASC)
        # A backtick would end the query's string, so such a name is shown only under All.
        .regex("/^[^`]*$/")
        .multi(True)
        .include_all(True)
        .all_value("(?s).*")
        .current(schema.VariableOption(text="All", value="$__all"))
    )


def _blue():
    return dashboard.FieldColor().mode(schema.FieldColorModeId.FIXED).fixed_color("blue")


def _letter(place):
    return chr(ord("A") + place)
