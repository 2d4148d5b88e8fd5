import io
import json
import os
import signal
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings

os.environ.setdefault("POLARS_MAX_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# Under nohup, commands would inherit an ignored SIGHUP. They don't inherit a handler.
if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)

pytest_plugins = ["tests.services.fixtures"]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=50,
    phases=[Phase.explicit, Phase.generate],  # Shrinking a failure can take minutes.
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

PUBLIC_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

SLOW_FIXTURES = {"broker", "postgres", "product", "browser", "public_data"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test that needs a service is slow without saying so."""
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if SLOW_FIXTURES.intersection(item.fixturenames) or "postgres" in map(
            str, parameters.values()
        ):
            item.add_marker(pytest.mark.slow)


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs a command in this process, in the test's own folder."""
    from stream_bayes.cli import main

    monkeypatch.chdir(tmp_path)

    def run(*arguments, stdin=None):
        capsys.readouterr()
        with monkeypatch.context() as patch, (tmp_path / ".stdin").open("w+b") as file:
            file.write(stdin.encode() if isinstance(stdin, str) else stdin or b"")
            file.seek(0)
            patch.setattr(sys, "stdin", io.TextIOWrapper(file))
            code = main([str(argument) for argument in arguments])
        return Outcome(code, *capsys.readouterr())

    return run


@pytest.fixture(params=["sqlite", "postgres"])
def store_url(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "store.db")
    return request.getfixturevalue("postgres_url")


@pytest.fixture(scope="session")
def public_data():
    if not PUBLIC_DATA.is_dir():
        pytest.skip("needs the public data sets in ../shared/data")
    return PUBLIC_DATA


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _failed_if_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _failed_if_skipped_in_ci((yield))


def _failed_if_skipped_in_ci(report):
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"CI allows no skip: {report.longrepr}"
    return report
