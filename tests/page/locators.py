"""Finding things on the page as a reader does."""

import re


def tab(page, name):
    page.get_by_role("navigation").get_by_role("link", name=name).click()


def tile(page, label):
    return page.locator(".tile", has=page.locator(".label", has_text=label)).locator(".value")


def card(page, title):
    return page.locator(".card").filter(has=page.get_by_role("heading", name=title))


def title(page):
    return page.locator(".title h1")


def row(table, *names):
    found = table.locator("tbody tr")
    for name in names:
        found = found.filter(has_text=re.compile(re.escape(name)))
    return found


def traces(page, description):
    """The named lines of a chart, with the points that they were drawn from."""
    chart = page.get_by_role("img", name=description)
    marks = chart.evaluate("chart => chart.figure.marks.filter(mark => mark?.name)")
    return {mark["name"]: mark for mark in marks}
