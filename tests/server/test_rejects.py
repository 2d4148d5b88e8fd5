"""Only the `rejects` command shows what a rejected event holds."""

import json

from tests.services import eventually

SECRET = "hunter2"
CONFIG = """
sources.tickets = { url = "http", time = "at" }
rates.solved = { success = "solved", by = "queue", where = "minutes<60" }
classifiers.routing = { label = "team", text = "subject", number = "order.total" }
"""
GOOD = {"at": 1_700_000_000, "solved": True, "queue": "a", "minutes": 5, "team": "billing"}
FAULTS = [
    ("solved", {"solved": SECRET}),
    ("minutes", {"minutes": SECRET}),
    ("queue", {"queue": {"name": SECRET}}),
    ("queue", {"queue": SECRET * 200}),
    ("at", {"at": SECRET}),
    ("order.total", {"order": {"total": SECRET}}),
    ("subject", {"subject": SECRET * 200_000}),
]


def test_no_route_or_saved_page_has_a_rejected_events_text(serve, cli, tmp_path):
    server = serve(CONFIG)
    tickets = [GOOD | {"body": f"my password is {SECRET}"} | fault for _, fault in FAULTS]
    server.post_events("tickets", json=[GOOD | {"subject": "hi"}, *tickets]).raise_for_status()
    assert [server.counted(name)["rejected"] for name in ("solved", "routing")] == [5, 3]

    answer = server.get("/v1/rejects").json()
    found = {(one["position"], one["field"]) for one in answer["reasons"]}
    assert found == {(at, field) for at, (field, _) in enumerate(FAULTS, 1)}
    assert answer["events"] == len(FAULTS)
    assert all("tickets" in one["partition"] for one in answer["reasons"])
    for path in server.get("/openapi.json").json()["paths"]:
        assert SECRET not in server.get(path).text, path
    assert cli("show", tmp_path / "shop.toml", "--html", tmp_path / "page.html").code == 0
    page = (tmp_path / "page.html").read_text()
    assert "solved is not yes or no" in page and SECRET not in page

    cli("rejects", tmp_path / "shop.toml", "--output", tmp_path / "mend.jsonl")
    written = map(json.loads, (tmp_path / "mend.jsonl").read_text().splitlines())
    assert sorted(written, key=tickets.index) == tickets


def test_a_record_that_is_unreadable_as_a_whole_has_no_field_at_fault(serve, tmp_path):
    (tmp_path / "log.jsonl").write_text(f'{{"ok": true}}\n{{"ok": {SECRET}\n')
    server = serve('sources.log.url = "log.jsonl"\nrates.r.success = "ok"')
    (one,) = eventually(lambda: server.get("/v1/rejects").json()["reasons"])
    assert (one["reason"], one["field"], one["position"]) == ("not valid JSON", None, 13)
    assert SECRET not in json.dumps(one)
