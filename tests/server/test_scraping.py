"""A rate with many groups is scraped by a second process, which nobody should notice."""

import multiprocessing
from contextlib import suppress
from pathlib import Path

from stream_bayes.server import scraping
from stream_bayes.store.database import IN_MEMORY
from tests.services import eventually

TRIALS = 'stream_bayes_rate_trials{by_provider="a",group="a",model="payments"}'
PRELUDE = "from stream_bayes.server import scraping; scraping._MANY_GROUPS = 0"


def figures(server):
    own = ("process_", "python_", "stream_bayes_http_", "stream_bayes_s", "#")
    return [line for line in server.get("/metrics").text.splitlines() if not line.startswith(own)]


def pay(server):
    server.post_events("orders", json=[{"provider": name, "paid": True} for name in "ab"])
    server.counted("payments")


def test_it_gives_the_same_fresh_figures_and_its_death_costs_no_scrape(
    serve, store_url, monkeypatch
):
    monkeypatch.setattr(scraping, "_MANY_GROUPS", 2)
    server, others = serve(store=store_url), set(multiprocessing.active_children())
    figures(server)
    assert set(multiprocessing.active_children()) == others
    pay(server)
    first = figures(server)
    (process,) = set(multiprocessing.active_children()) - others
    with monkeypatch.context() as patch:
        patch.setattr(scraping, "model_lines", None)  # This process can't render any more.
        assert figures(server) == first
        pay(server)
        assert f"{TRIALS} 2.0" in figures(server)
    process.kill()
    pay(server)
    assert f"{TRIALS} 3.0" in figures(server)
    assert len(set(multiprocessing.active_children()) - others - {process}) == 1
    server.worker.committer.stopped["payments"] = "Another worker has other settings."
    assert 'stream_bayes_model_up{model="payments"} 0.0' in figures(server)


def test_a_store_in_memory_is_scraped_by_its_own_process(serve, monkeypatch):
    monkeypatch.setattr(scraping, "_MANY_GROUPS", 0)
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
