"""A rate with many groups is scraped by a second process, which nobody should notice."""

import multiprocessing
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from stream_bayes.server import metrics
from stream_bayes.store.database import IN_MEMORY
from tests.services import eventually

TRIALS = 'stream_bayes_rate_trials{by_provider="a",group="a",model="payments"}'
PRELUDE = "from stream_bayes.server import metrics; metrics._MANY_GROUPS = 0"


def figures(server):
    own = ("process_", "python_", "stream_bayes_http_", "stream_bayes_s", "#")
    return [line for line in server.get("/metrics").text.splitlines() if not line.startswith(own)]


def pay(server):
    server.post_events("orders", json=[{"provider": name, "paid": True} for name in "ab"])
    server.counted("payments")


def test_it_gives_the_same_fresh_figures_and_its_death_costs_no_scrape(
    serve, store_url, monkeypatch
):
    monkeypatch.setattr(metrics, "_MANY_GROUPS", 2)
    server, others = serve(store=store_url), set(multiprocessing.active_children())
    figures(server)
    assert set(multiprocessing.active_children()) == others
    pay(server)
    first = figures(server)
    (process,) = set(multiprocessing.active_children()) - others
    monkeypatch.setattr(metrics, "_PATIENCE_SECONDS", 50)  # It has yet to start.
    with monkeypatch.context() as patch:
        patch.setattr(metrics, "model_lines", None)  # This process can't render any more.
        assert figures(server) == first
        pay(server)
        assert f"{TRIALS} 2.0" in figures(server)
    process.kill()
    pay(server)
    assert f"{TRIALS} 3.0" in figures(server)
    assert len(set(multiprocessing.active_children()) - others - {process}) == 1
    server.worker.committer.stopped["payments"] = "Another worker has other settings."
    assert 'stream_bayes_model_up{model="payments"} 0.0' in figures(server)


@pytest.fixture
def with_process(server, monkeypatch):
    """A server, and a function that gives the processes that it has started."""
    monkeypatch.setattr(metrics, "_MANY_GROUPS", 2)
    others = set(multiprocessing.active_children())
    pay(server)
    figures(server)
    return server, lambda: set(multiprocessing.active_children()) - others


def is_scraped_by_the_process(server, monkeypatch):
    with monkeypatch.context() as patch:
        here, real = [], metrics._Renderer.lines
        patch.setattr(
            metrics._Renderer, "lines", lambda own, name: here.append(name) or real(own, name)
        )
        assert f"{TRIALS} 1.0" in figures(server)
        return "payments" not in here


def test_a_process_that_hangs_holds_up_no_scrape_or_report_and_is_replaced(
    with_process, monkeypatch
):
    server, started = with_process
    monkeypatch.setattr(metrics, "_PATIENCE_SECONDS", 0.2)
    monkeypatch.setattr(metrics, "_HUNG_SECONDS", 6)
    (process,) = started()
    os.kill(process.pid, signal.SIGSTOP)
    pay(server)
    with ThreadPoolExecutor(8) as pool:  # More than there are threads to read.
        assert all(f"{TRIALS} 2.0" in lines for lines in pool.map(figures, [server] * 8))
    assert server.get("/v1/report").status_code == 200 and started() == {process}
    eventually(lambda: figures(server) and started() - {process})
    assert process not in started()


def test_one_that_is_only_slow_is_asked_again(with_process, monkeypatch):
    server, started = with_process
    monkeypatch.setattr(metrics, "_PATIENCE_SECONDS", 0.2)
    (process,) = started()
    os.kill(process.pid, signal.SIGSTOP)
    assert not is_scraped_by_the_process(server, monkeypatch)
    os.kill(process.pid, signal.SIGCONT)
    eventually(lambda: is_scraped_by_the_process(server, monkeypatch))
    assert started() == {process}


def test_processes_that_keep_dying_are_not_started_at_every_scrape(with_process):
    server, started = with_process
    for _ in range(2):
        (process,) = started()
        process.kill()
        assert f"{TRIALS} 1.0" in figures(server)
    assert f"{TRIALS} 1.0" in figures(server) and not started()


def test_a_store_in_memory_is_scraped_by_its_own_process(serve, monkeypatch):
    monkeypatch.setattr(metrics, "_MANY_GROUPS", 0)
    server, others = serve(store=IN_MEMORY), multiprocessing.active_children()
    pay(server)
    assert all(f"{TRIALS} 1.0" in figures(server) for _ in range(2))
    assert multiprocessing.active_children() == others


def test_a_killed_server_leaves_no_process_behind(product, tmp_path):
    (tmp_path / "s.toml").write_text(
        'listen = "${LISTEN}"\nsources.s.url = "http"\nrates.r.success = "ok"'
    )
    server = product("run", "s.toml", prelude=PRELUDE).ready()
    assert all("rate_trials" in server.get("/metrics").text for _ in range(2))
    children = [pid for pid, (_, parent) in processes().items() if parent == server.process.pid]
    assert children
    server.kill()
    eventually(lambda: all(processes().get(pid, "Z")[0] == "Z" for pid in children))
    assert "Traceback" not in server.err


def processes():
    """The state and the parent of each."""
    found = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, parent, *_ = path.read_text().rpartition(")")[2].split()
            found[int(path.parent.name)] = state, int(parent)
    return found
