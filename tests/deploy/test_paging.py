"""The demo's outage, from two workers through Prometheus and Alertmanager to the receiver."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager
from itertools import takewhile

import pytest
import yaml

from stream_bayes.demo import shop
from tests.deploy.stack import ALERTMANAGER_CONFIG, ROOT, RULES, RULES_FILE, scraping
from tests.services import eventually, free_port, require
from tests.services.programs import running

pytestmark = pytest.mark.slow

TOKEN = "a-token-for-prometheus"
STORY_SECONDS, SPEED = 200, 10


@contextmanager
def alertmanager(folder):
    """Its address. Its waits are cut to seconds, and Compose's receiver prints to a log."""
    address, receiver = (f"127.0.0.1:{free_port()}" for _ in range(2))
    config = yaml.safe_load(ALERTMANAGER_CONFIG.read_text().replace("receiver:8080", receiver))
    config["route"] |= {"group_wait": "1s", "group_interval": "1s"}
    (folder / "alertmanager.yml").write_text(yaml.safe_dump(config))
    command = [
        require("prometheus-alertmanager"),
        "--config.file=alertmanager.yml",
        "--storage.path=silences",
        "--cluster.listen-address=",
        f"--web.listen-address={address}",
    ]
    printer = [sys.executable, ALERTMANAGER_CONFIG.with_name("receiver.py"), receiver]
    with running(command, folder), running(printer, folder, log="receiver.log"):
        yield address


def test_the_demos_outage_is_one_page_and_resolves(product, tmp_path):
    events = tmp_path / "shop.jsonl"
    began = time.time() - STORY_SECONDS
    story = list(takewhile(lambda due: due.second < STORY_SECONDS, shop.events()))

    def write(since, until):
        due_now = (due for due in story if since <= due.second < until)
        with events.open("a") as file:
            file.writelines(json.dumps(due.stamped(began)) + "\n" for due in due_now)

    def received():
        return (tmp_path / "receiver.log").read_text().splitlines()

    write(-shop.PAST_SECONDS, 0)
    names = {"STORE": str(tmp_path / "shop.db"), "EVENTS": str(events), "STREAM_BAYES_TOKEN": TOKEN}
    command = ("run", ROOT / "deploy/stream-bayes.toml", "--listen", "{listen}")
    workers = [product(*command, env=names) for _ in range(2)]
    rules = RULES_FILE.read_text().replace("keep_firing_for: 10m", "keep_firing_for: 5s")
    with (
        alertmanager(tmp_path) as address,
        scraping(workers, TOKEN, tmp_path, alertmanager=address, rules=rules) as prometheus,
    ):
        eventually(lambda: len(prometheus.query("stream_bayes_store_up == 1")) == 2, every=0.5)
        for second in range(0, STORY_SECONDS, SPEED):
            write(second, second + SPEED)
            time.sleep(1)
            if second == shop.OUTAGE_END:  # A busy machine must not skip the outage.
                eventually(received)
        eventually(lambda: "resolved" in received()[-1])
        assert not prometheus.query('ALERTS{alertstate="firing"}')
    assert received() == [
        "page, firing: payments: card is low.",
        "page, resolved: payments: card is low.",
    ]


@pytest.mark.parametrize("severity", sorted({one["labels"]["severity"] for one in RULES.values()}))
def test_only_what_is_critical_pages(severity, tmp_path):
    command = [require("amtool"), "config", "routes", "test", "--config.file", ALERTMANAGER_CONFIG]
    home = {"HOME": str(tmp_path)}
    receiver = subprocess.check_output([*command, f"severity={severity}"], env=home, text=True)
    assert receiver.strip() == {"critical": "page", "warning": "ticket"}[severity]
