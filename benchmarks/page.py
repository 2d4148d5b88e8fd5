"""How long Chromium takes to open the page on one experiment, and on a hundred."""

import time
from contextlib import ExitStack
from functools import partial

import numpy as np
from playwright.sync_api import sync_playwright

from benchmarks.figures import figure, heading
from tests.page.shop import Shop, visits
from tests.services import eventually, require

_MANY, _OPENINGS = 100, 5
_ARMS, _COUNTRIES, _USERS = ("old", "b", "c", "d"), 9, 10


def run(bench):
    sizes = (1, max(bench.size(_MANY), 2))
    with ExitStack() as stack:
        playwright = stack.enter_context(sync_playwright())
        browser = playwright.chromium.launch(executable_path=require("chromium"))
        shops = [stack.enter_context(_filled(bench.folder, size)) for size in sizes]
        for title, is_moving in (("Counts at rest", False), ("A count has just changed", True)):
            openings = {
                size: partial(_median_opening, browser, shop, is_moving)
                for size, shop in zip(sizes, shops, strict=True)
            }
            one, many = map(np.array, bench.race(openings).values())
            heading(f"{title}; each experiment has 4 variants, 2 goals and 9 segments")
            figure("One experiment, ms", one)
            figure(f"{sizes[1]} experiments, ms", many)
            figure(f"{sizes[1]} ÷ one", many / one, "under", 2)


def _filled(parent, experiments):
    (folder := parent / str(experiments)).mkdir()
    random, shop = np.random.default_rng(3), Shop(folder).ready()
    events = [
        event
        for test in range(experiments)
        for arm in _ARMS
        for country in range(_COUNTRIES)
        for bought, refunded in [random.binomial(_USERS, [0.3, 0.1]).tolist()]
        for event in visits(f"t{test}", arm, bought, _USERS, refunded=refunded, country=country)
    ]
    for start in range(0, len(events), 10_000):
        shop.send("visits", events[start : start + 10_000])
    _wait_until_counted(shop)
    return shop


def _wait_until_counted(shop):
    """Without asking for a report, which the server would then have ready."""
    time.sleep(0.3)
    eventually(lambda: shop.get("/v1/health").json()["sources"]["visits"]["lag"] == 0)


def _median_opening(browser, shop, is_moving):
    """From an empty cache until the first decision is on the screen."""
    times = []
    for _ in range(_OPENINGS):
        with browser.new_context() as context:
            page = context.new_page()
            if is_moving:
                user = {"user": time.time_ns(), "test": "t0", "arm": "old", "country": 0}
                shop.send("visits", [user])
                _wait_until_counted(shop)
            page.goto(f"{shop.url}/#model=tests", wait_until="commit")
            shown = "document.querySelector('.badge') && performance.now()"
            times.append(page.wait_for_function(f"() => {shown}").json_value())
    return np.median(times)
