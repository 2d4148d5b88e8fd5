import io
import json
import subprocess
import sys
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import pytest
from cyclopts import App

from stream_bayes import Rate
from stream_bayes.cli import main
from stream_bayes.cli.flags import flags_of
from stream_bayes.settings import Names

EVENTS = "user,variant,status\n1,A,ok\n2,A,failed\n3,B,ok\n4,B,\n"
RATE = ("rate", "events.csv", "--success", "status=ok")
EXPERIMENT = ("experiment", "events.csv", "--unit", "user", "--variant", "variant")


@pytest.fixture(autouse=True)
def events(tmp_path):
    (tmp_path / "events.csv").write_text(EVENTS)


def test_results_go_to_stdout_and_rejects_to_stderr(cli, tmp_path):
    done = cli(*RATE, "--by", "variant", "--json")
    assert [row["mle"] for row in done.json["models"]["rate"]["rows"]] == [0.5, 1]
    assert done.err == "rate: 1 event rejected: status is missing (1)\n"
    assert not list(tmp_path.glob("*.db"))


def test_stdin_is_a_source(cli):
    done = cli("rate", "-", "--success", "c", "--json", stdin='{"c": true}\n{"c": false}\n')
    assert done.json["models"]["rate"]["rows"][0]["trials"] == 2


def test_with_a_store_a_second_run_adds_only_what_is_new(cli, tmp_path, store_url):
    def events_counted():
        return cli(*RATE, "--store", store_url, "--json").json["models"]["rate"]["events"]

    assert events_counted() == events_counted() == 3
    (tmp_path / "events.csv").write_text(EVENTS + "5,B,ok\n")
    assert events_counted() == 4
    assert cli(*RATE, "--by", "variant", "--store", store_url).code == 2
    assert cli("reset", store_url, "rate").code == 0
    assert cli(*RATE, "--by", "variant", "--store", store_url).code == 0


@pytest.mark.parametrize(
    ("call", "code", "complaint"),
    [
        (
            ("rate", "events.csv", "--success", "staus=ok"),
            2,
            'field "staus". Did you mean "status"?',
        ),
        (
            (*RATE, "--by", "varaint"),
            2,
            'by: no event has a field "varaint". Did you mean "variant"?',
        ),
        ((*RATE, "--where", "usr=1"), 2, 'Did you mean "user"?'),
        ((*RATE, "--id", "usr"), 2, 'id: no event has a field "usr". Did you mean "user"?'),
        ((*RATE, "--prior", "5%"), 2, 'prior: "5%" is not a prior'),
        ((*RATE, "--window", "1h"), 2, "--time FIELD"),
        ((*RATE, "--bye", "x"), 2, "--bye"),
        ((*RATE, "--by", "user", "--max-groups", "2"), 1, "more than 2 groups of user"),
        ((*RATE, "--store", "no/such/folder.db"), 1, "Check that its folder exists"),
        ((*RATE, "--store", "events.csv"), 1, "Name a stream-bayes store"),
        ((*RATE, "--html", "no/such/page.html"), 2, "html: "),
        (("rate", "events.csv"), 2, "success: give a condition"),
        (("rate", "events.csv", "--success", "variant"), 1, "nothing could be counted"),
        (("rate", "s3://bucket/x", "--success", "c"), 2, "s3:// is no source"),
        ((*EXPERIMENT, "--control", "C", "--goal", "status=ok"), 2, 'Seen: "A", "B"'),
        ((*EXPERIMENT, "--control", "A", "--goal", "staus=ok"), 2, 'Did you mean "status"?'),
        ((*EXPERIMENT, "--goal", "status=ok"), 2, "--control"),
        ((*RATE, "--by", "r\udce9gion"), 2, "'r\\udce9gion' is not UTF-8"),
        ((*RATE, "--store", ""), 2, "store: it is empty"),
        ((*RATE, "--html", "x" * 300), 1, "File name too long"),
        (("rat",), 2, '"rate"'),
        (("run", "missing.toml"), 2, "missing.toml: No such file"),
    ],
)
def test_a_wrong_call_gets_one_clear_line(cli, call, code, complaint):
    done = cli(*call)
    assert (done.code, done.out, done.err.count("\n")) == (code, "", 1)
    assert complaint in done.err


def test_a_filter_that_nothing_passes_is_said_so(cli):
    assert "No event has met this model's conditions" in cli(*RATE, "--where", "variant=C").out


def test_the_version_and_shell_completion(cli):
    from stream_bayes.cli.commands import app

    assert cli("--version").out.strip() == version("stream-bayes")
    script = app.generate_completion(shell="bash")
    typed = (
        "COMP_WORDS=(stream-bayes rate x --pri); COMP_CWORD=3; _stream_bayes; echo ${COMPREPLY[@]}"
    )
    function = script.rsplit("complete -F ", 1)[1].split()[0]
    offered = subprocess.check_output(
        ["bash", "-c", script + typed.replace("_stream_bayes", function)]
    )
    assert offered.split() == [b"--prior"]


@pytest.mark.parametrize("command", ["", "rate", "experiment", "classify", "run", "predict"])
def test_help_imports_nothing_slow(command):
    call = [*command.split(), "--help"]
    code = (
        f"import json, sys; from stream_bayes.cli import main; main({call}); "
        "print(json.dumps(list(sys.modules)), file=sys.stderr)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True)
    assert b"Usage" in done.stdout
    assert not {"river", "polars", "scipy", "numpy", "kafka"} & set(json.loads(done.stderr))


def test_a_name_may_start_with_a_tilde(cli, tmp_path):
    (tmp_path / "~events.csv").write_text(EVENTS)
    (tmp_path / "a.toml").write_text(
        'store = "~a.db"\n[sources.s]\nurl = "~events.csv"\n[rates.r]\nsuccess = "status=ok"'
    )
    assert "3 events" in cli("rate", "~events.csv", *RATE[2:]).out
    assert "3 events" in cli("run", "a.toml", "--until-end").out
    assert "~events.csv" in cli("init", "~events.csv").out
    assert "no such file" in cli("rate", "~other.csv", *RATE[2:]).err


def test_a_table_is_printed_where_its_signs_have_no_encoding(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(printed := io.BytesIO(), "latin-1"))
    assert main(RATE) == 0
    assert b"66.7%" in printed.getvalue()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_under_stdout_gets_one_line(tmp_path):
    with Path("/dev/full").open("w") as full:
        call = [sys.executable, "-m", "stream_bayes", *RATE, "--where", "variant=A"]
        done = subprocess.run(call, stdout=full, stderr=subprocess.PIPE, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (1, b"stream-bayes: No space left on device.\n")


def test_fields_joined_by_a_comma_are_told_to_repeat_the_flag(cli):
    outcome = cli("rate", "-", "--success", "ok", "--by", "a,b", stdin='{"ok": 1, "a": 1, "b": 2}')
    assert outcome.code == 2
    assert "repeat the flag" in outcome.err


def test_a_new_setting_is_a_flag(capsys):
    @dataclass(frozen=True, kw_only=True)
    class Tagged(Rate):
        tag: Names | None = None
        """Words to file it under."""

    app, flags = App(result_action="return_value"), flags_of(Tagged)

    @app.default
    def command(*, model: flags = None):
        return model

    parsed = app(["--tag", "a", "--tag", "b", "--max-groups", "7"])
    assert (parsed.tag, parsed.max_groups, parsed.by) == (["a", "b"], 7, None)
    app(["--help"])
    assert "Words to file it under." in capsys.readouterr().out


@pytest.mark.parametrize(("since", "trials"), [("2025", 2), ("2025-02", 1), ("1735689600", 2)])
def test_a_year_or_a_month_is_its_first_moment_and_no_epoch(cli, since, trials):
    events = "t,ok\n2024-06-01,1\n2025-01-01,1\n2025-02-01,1\n"
    flags = ["--success", "ok", "--time", "t", "--since", since, "--json"]
    [row] = cli("rate", "-", *flags, stdin=events).json["models"]["rate"]["rows"]
    assert row["trials"] == trials


def test_groups_that_differ_only_in_width_are_named(cli):
    done = cli("rate", "-", "--success", "ok", "--by", "g", stdin="g,ok\nab,1\nａｂ,1\n")
    assert "differ only by case or width" in done.out
