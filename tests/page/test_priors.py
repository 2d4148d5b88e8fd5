"""A prior is shown as it is, and one that has no weight takes no room."""

import pytest
from playwright.sync_api import expect

from tests.page.locators import card, tile, traces
from tests.page.shop import orders

pytestmark = pytest.mark.slow


def peaks(page):
    shapes = traces(page, "Prior, likelihood and posterior")
    return {name: max(zip(one["y"], one["x"], strict=True))[1] for name, one in shapes.items()}


def test_a_prior_is_shown_as_typed_and_a_refused_one_draws_nothing_new(serve, visit):
    server = serve('rates.paid = { success = "paid", prior = "99.95%:1000" }')
    server.send("events", [one | {"time": 1} for one in orders("visa", 1, 10)])
    page = visit(server.url, refused=["status of 422"])
    prior, typed = tile(page, "before any data"), page.get_by_role("textbox", name="Prior")
    expect(prior).to_have_text("99.95%")
    expect(card(page, "The prior fades")).to_contain_text("Prior 99.95%")
    expect(page.get_by_role("slider", name="Rate")).to_have_attribute("aria-valuetext", "99.95%")
    page.get_by_role("slider", name="Worth").press("ArrowRight")
    expect(typed).to_have_value("99.95%:2000")

    typed.fill("0.004%:0.5")
    expect(page.locator(".tile").first).to_contain_text("0.004%worth 0.5 trials")
    typed.clear()
    typed.press_sequentially("50%:1")
    expect(prior).to_have_text("50.0%")
    typed.press_sequentially(",000")
    expect(page.get_by_role("alert")).to_contain_text('"50%:1,000" is not a prior')
    expect(page.get_by_role("alert")).to_contain_text("The page shows the prior as set.")
    expect(prior).to_have_text("99.95%")


def test_nothing_fades_under_a_flat_prior_and_a_fitted_one_peaks_at_its_rate(serve, visit):
    server = serve('rates.paid = { success = "paid", by = "provider", prior = "flat" }')
    events = [one for at, paid in enumerate((1, 2, 9, 30)) for one in orders(f"p{at}", paid, 60)]
    server.send("events", [one | {"time": 1} for one in events])
    page = visit(f"{server.url}/#group=p1")
    expect(card(page, "The estimate as trials grow")).to_contain_text("MLE 3.3%")
    expect(card(page, "Groups").locator("tbody tr")).to_have_count(4)
    expect(card(page, "Groups").locator("thead")).not_to_contain_text("prior")
    expect(page.get_by_role("img", name="The prior's weight")).to_have_count(0)
    expect(page.get_by_role("main")).not_to_contain_text("fades")

    page.get_by_role("button", name="Pooled").click()
    expect(card(page, "The prior fades")).to_be_visible()
    expect(card(page, "Groups").locator("thead")).to_contain_text("prior's weight")
    _, row, *_ = server.get("/v1/report?prior=pooled").json()["models"]["paid"]["rows"]
    figures = {"Prior": row["prior_rate"], "Likelihood": row["mle"], "Posterior": row["map"]}
    assert peaks(page) == pytest.approx(figures, abs=0.003)
