"""The vendors' own browser SDKs, on a page of another origin, in Chromium."""

import json
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.services import eventually
from tests.services.sdks import BROWSER_SDKS, sdk

pytestmark = pytest.mark.slow

SEGMENT, RUDDERSTACK, OLD_POSTHOG, POSTHOG = BROWSER_SDKS
START = {
    "segment": """
        const own = { apiHost: host.replace("http://", "") + "/v1", protocol: "http", ...options };
        const [analytics] = await AnalyticsNext.AnalyticsBrowser.load(
          { writeKey: key, cdnURL: host }, { integrations: { "Segment.io": own } });
        window.track = (...event) => { analytics.track(...event) };""",
    "rudderstack": """
        const analytics = new rudderanalytics.RudderAnalytics();
        const hosts = { configUrl: host, destSDKBaseURL: host, pluginsSDKBaseURL: host };
        analytics.load(key, host, { ...hosts, polyfillIfRequired: false, ...options });
        await new Promise((ready) => analytics.ready(ready));
        window.track = (...event) => analytics.track(...event);""",
    "posthog": """
        const hosts = { api_host: host, ui_host: host, flags_api_host: host, asset_host: host };
        const bootstrap = { featureFlags: { checkout: "new" } };
        posthog.init(key, { ...hosts, bootstrap, opt_out_useragent_filter: true, ...options });
        window.track = (...event) => { posthog.capture(...event) };""",
}
ORDERS = "for (const paid of [true, false, false]) track('Order Completed', { paid })"


class ShopPage(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.send_header("Content-Security-Policy", self.server.policy)
        self.end_headers()
        self.wfile.write(b"<title>Shop</title><body>")

    def log_message(self, *_):
        pass


@pytest.fixture
def shop(site, browser):
    """Gives a server, and a page that can reach nothing but it."""
    blocked = []
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), ShopPage) as pages,
        closing(browser.new_context()) as context,
    ):
        threading.Thread(target=pages.serve_forever, daemon=True).start()
        origin = f"http://127.0.0.1:{pages.server_port}"

        def open_(package, options=None, origins=(origin,)):
            server, page = site(origins), context.new_page()
            pages.policy = f"default-src 'self' 'unsafe-inline' 'unsafe-eval' blob: {server.url}"
            page.on("console", lambda said: "Security Policy" in said.text and blocked.append(said))
            page.goto(origin)
            if package:
                page.add_script_tag(path=sdk(package))
                (start,) = (code for vendor, code in START.items() if vendor in package)
                given = [server.host, server.key, options or {}]
                page.evaluate(f"async ([host, key, options]) => {{ {start} }}", given)
            return server, page

        yield open_
        pages.shutdown()
    assert blocked == []


def orders_in(server):
    return [event for event in server.events() if event.get("event") == "Order Completed"]


BATCHING = {"deliveryStrategy": {"strategy": "batching", "config": {"size": 3}}}


retrying_sdks = pytest.mark.parametrize(
    ("package", "options"),
    [
        *((package, {}) for package in (SEGMENT, RUDDERSTACK, POSTHOG)),
        (SEGMENT, BATCHING),
        (OLD_POSTHOG, {"request_batching": False}),  # It never retries a batch.
    ],
    ids=str,
)


@retrying_sdks
def test_events_that_find_the_server_behind_come_again(shop, fall_behind, package, options):
    server, page = shop(package, options | {"capture_pageview": False})
    backlogs = fall_behind(server)
    page.evaluate(ORDERS)
    eventually(lambda: len(orders_in(server)) >= 3)
    assert not backlogs and server.orders() == ([(3, 1)], 0)


@retrying_sdks
def test_events_that_the_sdk_retries_count_once(shop, lost_answer, package, options):
    server, page = shop(package, options)
    page.evaluate(ORDERS)
    eventually(lambda: sum(post.body.count(b"Order Completed") for post in lost_answer) > 3)
    eventually(lambda: len(orders_in(server)) >= 3)
    first = lost_answer[0].message_ids[-1]
    eventually(lambda: any(first in post.message_ids for post in lost_answer[1:]))
    assert server.orders() == ([(3, 1)], 0)
    if "posthog" in package:
        assert page.evaluate("posthog.getFeatureFlag('checkout')") == "new"
        person = page.evaluate("posthog.get_distinct_id()")
        assert {order["distinct_id"] for order in orders_in(server)} == {person}


@pytest.mark.parametrize(
    ("package", "options"),
    [
        (RUDDERSTACK, {"useBeacon": True}),
        (OLD_POSTHOG, {}),
        (POSTHOG, {}),
        (POSTHOG, {"disable_compression": True}),
    ],
    ids=str,
)
def test_a_beacon_from_a_page_that_is_left_arrives(shop, package, options):
    server, page = shop(package, options)
    page.evaluate(
        """() => {
          const send = navigator.sendBeacon.bind(navigator);
          navigator.sendBeacon = (...beacon) => (sessionStorage.beacon = "sent", send(...beacon));
        }"""
    )
    with page.expect_navigation():
        page.evaluate(f"() => {{ {ORDERS}; setTimeout(() => location.assign('/next')) }}")
    eventually(lambda: len(orders_in(server)) >= 3)
    assert page.evaluate("sessionStorage.beacon") == "sent"
    assert server.orders() == ([(3, 1)], 0)


FETCH = """([url, options]) =>
  fetch(url, options).then((answer) => answer.status, () => "blocked")"""


@pytest.mark.parametrize("is_listed", [True, False])
def test_only_a_listed_page_posts_and_none_reads(shop, is_listed):
    server, page = shop(None) if is_listed else shop(None, origins=["https://shop.example"])
    body = json.dumps({"writeKey": server.key, "batch": [{"event": "Order Completed"}]})
    for kind in ("text/plain", "application/json"):  # Without a preflight, and with one.
        post = {"method": "POST", "body": body, "headers": {"Content-Type": kind}}
        status = page.evaluate(FETCH, [f"{server.host}/v1/batch", post])
        assert status == (200 if is_listed else "blocked")
    assert server.stored() == 2 * is_listed
    read = {"headers": {"Authorization": f"Bearer {server.key}"}}
    assert page.evaluate(FETCH, [f"{server.url}/v1/report", read]) == "blocked"
