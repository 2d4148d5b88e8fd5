"""Finding things on the page as a reader does."""

import re


def tab(page, name):
    page.get_by_role("navigation").get_by_role("link", name=name).click()


def tile(page, label):
    return page.locator(".tile", has=page.locator(".label", has_text=label)).locator(".value")


def card(page, title):
    return page.locator(".card", has=page.get_by_role("heading", name=title))


def row(table, *names):
    found = table.locator("tbody tr")
    for name in names:
        found = found.filter(has_text=re.compile(re.escape(name)))
    return found


def traces(page, description):
    """The named lines of a chart, as plotly.js holds them."""
    chart = page.get_by_role("img", name=description)
    drawn = chart.evaluate("plot => plot.data.map(({name, x, y}) => ({name, x, y}))")
    return {trace["name"]: trace for trace in drawn if trace["name"]}
