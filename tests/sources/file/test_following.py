"""A real process that follows a log."""

import shutil
from pathlib import Path

import pytest

from tests.services import eventually

pytestmark = pytest.mark.slow


def lines(start, end):
    return "".join(f'{{"n":{n},"ok":true}}\n' for n in range(start, end))


def test_each_line_counts_once_through_half_lines_rotation_truncation_and_a_kill(product, tmp_path):
    log = tmp_path / "e.jsonl"

    def append(text):
        with log.open("a") as file:
            file.write(text)

    def follow():
        flags = ["--success", "ok", "--by", "n", "--store", tmp_path / "s.db", "--follow"]
        return product("rate", log, *flags, "--listen", "{listen}").ready()

    def has_counted(process, end):
        model = process.get("/v1/report").json()["models"]["rate"]
        counts = {int(row["group"]["n"]): row["trials"] for row in model["rows"]}
        assert (counts, model["rejected"]) == (dict.fromkeys(range(end), 1), 0)
        return True

    append(lines(0, 10) + '{"n":1')
    first = follow()
    eventually(lambda: has_counted(first, 10))

    append('0,"ok":true}\n' + lines(11, 15))
    log.rename(tmp_path / "e.jsonl.1")
    append(lines(15, 25))
    eventually(lambda: has_counted(first, 25))

    log.write_text(lines(25, 32))
    eventually(lambda: has_counted(first, 32))
    assert "truncated or replaced" in first.err

    first.kill()
    append(lines(32, 35))
    shutil.copy(log, tmp_path / "e.jsonl.2")
    log.write_text(lines(35, 45) + '{"n":45')
    second = follow()
    eventually(lambda: has_counted(second, 45))
    assert second.stop() == 0


@pytest.mark.parametrize("lose", [Path.unlink, lambda log: log.rename(f"{log}.1")])
def test_a_missing_file_shows_in_health_until_it_is_back(product, tmp_path, lose):
    def problems():
        return [one["problem"] for one in server.get("/v1/health").json()["sources"].values()]

    log = tmp_path / "e.jsonl"
    log.write_text(lines(0, 10))
    flags = ["--success", "ok", "--store", "s.db", "--follow", "--listen", "{listen}"]
    server = product("rate", "e.jsonl", *flags).ready()
    lose(log)
    eventually(lambda: problems() == ["e.jsonl is missing."])
    assert server.get("/readyz").status_code == 503
    log.write_text(lines(10, 15))
    eventually(lambda: server.get("/v1/report").json()["models"]["rate"]["events"] == 15)
    eventually(lambda: problems() == [None])
    assert server.err.count("is missing") == 1
