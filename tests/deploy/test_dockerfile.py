"""The Dockerfile's steps, as far as they go without Docker."""

import json
import os
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.deploy.stack import ROOT

pytestmark = pytest.mark.slow

LINES = (ROOT / "Dockerfile").read_text().splitlines()


def steps(instruction):
    return [line.partition(" ")[2] for line in LINES if line.startswith(f"{instruction} ")]


def test_it_runs_as_a_user_that_it_makes_and_that_is_not_root():
    (user,) = steps("USER")
    number = user.partition(":")[0]
    assert int(number) > 0
    assert any(f"useradd --uid {number} " in step for step in steps("RUN"))


def test_what_it_copies_installs_and_runs_the_demo(tmp_path):
    build, installed = tmp_path / "build", tmp_path / "installed"
    build.mkdir()
    allowed = (ROOT / ".dockerignore").read_text().split()
    for *sources, target in map(str.split, steps("COPY")):
        for source in sources:
            assert f"!{source}" in allowed
            copy = shutil.copytree if (ROOT / source).is_dir() else shutil.copy
            copy(ROOT / source, build / target)
    _, *install = shlex.split(steps("RUN")[0])
    # The dependencies are in this environment already, at the same pins.
    subprocess.run(
        [sys.executable, *install, "--quiet", "--no-deps", "--target", installed],
        cwd=build,
        check=True,
    )
    (program,) = json.loads(steps("ENTRYPOINT")[0])
    elsewhere = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(installed)}}
    where = [sys.executable, "-c", "import stream_bayes.demo as it; print(it.__file__)"]
    assert subprocess.check_output(where, text=True, **elsewhere).startswith(str(installed))
    report = subprocess.check_output([installed / "bin" / program, "demo", "--json"], **elsewhere)
    assert json.loads(report)["models"]["phishing"]["tested"] == 1_250
