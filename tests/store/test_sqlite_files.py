import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from stream_bayes import Rate, StoreError, Updater
from stream_bayes.store.database import Database, back_up

MODELS = {"r": Rate(success="ok")}


def overwrite(path, at):
    with path.open("r+b") as file:
        file.seek(at)
        file.write(b"x" * 100)


MISHAPS = {
    "deleted": lambda file, _: file.unlink(),
    "moved over": lambda file, other: other.replace(file),
    "copied over": lambda file, other: shutil.copyfile(other, file),
    "overwritten": lambda file, _: overwrite(file, 0),
    "emptied": lambda file, _: os.truncate(file, 0),
    "halved": lambda file, _: os.truncate(file, file.stat().st_size // 2),
}


@pytest.mark.parametrize("suffix", ["", "-wal"])
@pytest.mark.parametrize("mishap", MISHAPS)
def test_nothing_is_counted_or_reported_from_a_lost_file(tmp_path, mishap, suffix):
    store, older = tmp_path / "s.db", tmp_path / "older.db"
    with Updater(MODELS, store) as updater, closing(Database(str(store))) as reader:
        back_up(reader, str(older))
        updater.update({"ok": 1})
        MISHAPS[mishap](Path(f"{store}{suffix}"), older)
        files = set(tmp_path.iterdir())
        for use in (lambda: updater.update({"ok": 1}), updater.report, reader.reading().__enter__):
            with pytest.raises(StoreError, match=rf"is lost: \S+s\.db{suffix} was"):
                use()
        assert set(tmp_path.iterdir()) == files


def test_a_write_during_which_the_file_goes_is_not_acknowledged(tmp_path):
    with (
        closing(Database(str(tmp_path / "s.db"))) as database,
        pytest.raises(StoreError, match="deleted"),
        database.writing(),
    ):
        (tmp_path / "s.db").unlink()


def test_damage_is_noticed_after_a_crash_too(tmp_path):
    store = tmp_path / "s.db"
    crash = (
        "import os, sys, stream_bayes.store.database as d; s = d.Database(sys.argv[1]); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", crash, store], check=True)
    with Updater(MODELS, store) as updater:
        updater.update({"ok": 1})
        os.truncate(store, 5_000)
        with pytest.raises(StoreError, match="cut short"):
            updater.update({"ok": 1})


CHECKPOINTS = """
import sqlite3, sys
theirs = sqlite3.connect(sys.argv[1], isolation_level=None, timeout=60)
for mode in ["PASSIVE", "TRUNCATE", "RESTART", "FULL"] * 50:
    theirs.execute("INSERT INTO inbox VALUES ('a', random(), zeroblob(50000), 0, 0)")
    theirs.execute(f"PRAGMA wal_checkpoint({mode})").fetchall()
theirs.execute("VACUUM")
"""


def test_another_processs_checkpoints_are_no_damage(tmp_path):
    store = str(tmp_path / "s.db")
    with closing(Database(store)) as database:
        with subprocess.Popen([sys.executable, "-c", CHECKPOINTS, store]) as other:
            while other.poll() is None:
                database.check_files()
        with database.writing() as connection:
            assert connection.run("SELECT COUNT(*) FROM inbox") == [(200,)]


def test_closing_one_user_of_a_store_keeps_the_others_locks_and_leaks_nothing(tmp_path):
    store = str(tmp_path / "s.db")
    write = (
        "import sqlite3, sys; sqlite3.connect(sys.argv[1], timeout=0).execute('BEGIN IMMEDIATE')"
    )
    Database(store).close()
    descriptors = len(list(Path("/dev/fd").iterdir()))
    with closing(Database(store)) as first, first.writing():
        Database(store).close()
        assert (
            b"locked"
            in subprocess.run([sys.executable, "-c", write, store], capture_output=True).stderr
        )
    assert len(list(Path("/dev/fd").iterdir())) <= descriptors


def test_a_store_is_found_through_a_link_an_odd_name_and_a_change_of_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("link.db").symlink_to("a b?#%20.db")
    with Updater(MODELS, "link.db") as updater:
        monkeypatch.chdir(tmp_path.parent)
        updater.update({"ok": 1})
        assert updater.report()["r"].events == 1
        (tmp_path / "a b?#%20.db-wal").unlink()
        with pytest.raises(StoreError, match="deleted"):
            updater.report()


@pytest.mark.parametrize("umask", [0, 0o022, 0o277])
def test_new_files_are_for_their_owner_alone(cli, tmp_path, umask):
    before = os.umask(umask)
    try:
        with Updater(MODELS, "s.db") as updater:
            updater.update({"ok": "perhaps"})
            assert cli("backup", "s.db", "copy.db").code == 0
            assert cli("rejects", "s.db", "--output", "bad.jsonl").code == 0
            modes = {file.name: file.stat().st_mode & 0o777 for file in tmp_path.glob("[!.]*")}
    finally:
        os.umask(before)
    assert modes == dict.fromkeys(["s.db", "s.db-wal", "s.db-shm", "copy.db", "bad.jsonl"], 0o600)


def test_a_store_that_is_there_keeps_its_mode_and_may_come_without_a_log(tmp_path):
    store = tmp_path / "s.db"
    Database(str(store)).close()
    with closing(sqlite3.connect(store)) as theirs:
        theirs.execute("PRAGMA journal_mode = DELETE")
    store.chmod(0o664)
    with Updater(MODELS, store) as updater:
        updater.update({"ok": 1})
    assert store.stat().st_mode & 0o777 == 0o664
