import json
import signal
import threading

import pytest

from tests.services import eventually

CONFIG = """
listen = "${LISTEN}"
[sources.orders]
url = "http"
[rates.paid]
source = "orders"
success = "paid"
"""
SECOND = '[rates.by_plan]\nsource = "orders"\nsuccess = "paid"\nby = "plan"\n'
NOHUP = "import signal; signal.signal(signal.SIGHUP, signal.SIG_IGN)"


@pytest.fixture
def config(tmp_path):
    (path := tmp_path / "shop.toml").write_text(CONFIG)
    return path


def reload(running, config, text, awaited):
    before = running.err.count(awaited)
    config.write_text(text)
    running.process.send_signal(signal.SIGHUP)
    eventually(lambda: running.err.count(awaited) > before or not running.running)
    assert running.running, running.err


def events_of(report):
    return {name: model["events"] for name, model in report["models"].items()}


@pytest.mark.parametrize("prelude", ["", NOHUP], ids=["plain", "nohup"])
def test_sighup_takes_a_new_config_and_no_post_is_lost_or_refused(product, config, prelude):
    running = product("run", config, "--json", prelude=prelude).ready()
    done, answers = threading.Event(), []

    def post():
        while not done.wait(0.01):
            headers = {"Connection": "close", "Idempotency-Key": str(len(answers))}
            try:
                order = {"paid": True, "plan": "pro"}
                answer = running.post("/v1/sources/orders/events", json=order, headers=headers)
                answers.append(answer.status_code)
            except ConnectionError as error:  # One that the old server had accepted may be closed.
                if "refused" in str(error):
                    answers.append(error)

    (poster := threading.Thread(target=post, daemon=True)).start()
    eventually(lambda: answers)
    reload(running, config, CONFIG + SECOND, "The new config is in use")
    done.set()
    poster.join()
    assert set(answers) == {200}
    assert running.stop() == 0
    assert events_of(running.json) == {"paid": len(answers), "by_plan": len(answers)}


def test_a_wrong_config_leaves_the_old_one_running(product, config, tmp_path):
    running = product("run", config, "--json", "--log-format", "json").ready()
    (tmp_path / "dates.csv").write_text("day,ok\n01/02/2025,1\n")
    other = '[rates.other]\nsource = "other"\nsuccess = "ok"\n[sources.other]\n'
    wrong = {
        "not TOML": CONFIG + "[",
        "Did you mean": CONFIG.replace("success", "sucess"),
        "was counted with": CONFIG.replace('"paid"', '"refunded"'),
        "takes a restart": 'store = "another.db"' + CONFIG,
        "is no source": CONFIG + other + 'url = "ftp://files"',
        "can also read": CONFIG + other + 'url = "http"\nwrite_key = "k"',
        "day-first": CONFIG + other + 'url = "dates.csv"\ntime = "day"',
    }
    for posted, (cause, text) in enumerate(wrong.items(), 1):
        running.post("/v1/sources/orders/events", json={"paid": True}).raise_for_status()
        expected = {"paid": posted}
        eventually(lambda: events_of(running.get("/v1/report").json()) == expected)  # noqa: B023
        reload(running, config, text, "the old one goes on")
        assert cause in [line for line in running.err.splitlines() if "old one" in line][-1]
        running.ready()
    assert running.stop() == 0
    assert events_of(running.json) == {"paid": len(wrong)}
    lines = [json.loads(line) for line in running.err.splitlines()]
    assert {line["level"] for line in lines if "old one" in line["message"]} == {"error"}
